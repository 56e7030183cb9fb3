"""The feature cache: a folder per upstream and feature kind, of immutable shards with a tensor per clip."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn import functional

from trainables.errors import InputError
from trainables.files import fingerprint
from trainables.tensor_files import TensorFile, TensorSpool
from trainables.upstreams.base import EMBEDDINGS, Upstream

FORMAT = "1"


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "sergrid")
    return Path(os.environ.get("SERGRID_CACHE") or default).expanduser().resolve()


@dataclass(frozen=True)
class Means:
    """A time-mean per layer: float32 [layers, width]."""

    name = "means"

    # Those that a method will pick, for the store to check. All are stored, so it tells no stores apart.
    layers: Literal["mean", "middle", "all"] | int = field(default="all", compare=False)

    def reduce(self, states: Tensor) -> Tensor:
        return states.mean(dim=0)

    def size(self, upstream: Upstream, seconds: float) -> float:
        return 4 * upstream.layers * upstream.width


@dataclass(frozen=True)
class Frames:
    """Layer-normalised frames: float16 [frames, layers kept, width]."""

    layers: Literal["mean", "middle", "all"] | int

    @property
    def name(self) -> str:
        return f"frames-{self.layers}"

    def reduce(self, states: Tensor) -> Tensor:
        # Normalising makes layers comparable. A single layer needs none, and fbank would lose loudness.
        if states.shape[1] > 1:
            states = functional.layer_norm(states, states.shape[-1:])
        return self.select(states).half()

    def select(self, states: Tensor) -> Tensor:
        """Return the layers to keep of `states`, which are [any, layers, width]."""
        if self.layers == "mean":
            return states.mean(dim=1, keepdim=True)
        if self.layers == "middle":
            return states[:, middle_layers(states.shape[1])]
        return states[:, self.layers, None] if isinstance(self.layers, int) else states

    def size(self, upstream: Upstream, seconds: float) -> float:
        kept = self.select(torch.empty(0, upstream.layers, 0)).shape[1]
        return 2 * kept * upstream.width * upstream.frames_per_second * seconds


def middle_layers(layers: int) -> list[int]:
    """Return the layers at a third, half and two thirds of the depth, below those that hold the words."""
    return sorted({round((layers - 1) * depth) for depth in (1 / 3, 1 / 2, 2 / 3)})


FeatureKind = Means | Frames


@dataclass(frozen=True)
class Cost:
    """The time that extraction took for some audio, excluding decoding and loading the model."""

    hardware: str
    seconds: float
    audio_seconds: float


def total_cost(headers: Iterable[Mapping[str, str]]) -> Cost | None:
    """Sum the shards' costs on the hardware that extracted the most audio. None if no shard was timed."""
    timed = defaultdict(list)
    for header in headers:
        if stated := header.get("cost"):
            cost = Cost(**json.loads(stated))
            timed[cost.hardware].append(cost)
    totals = [
        Cost(hardware, sum(cost.seconds for cost in costs), sum(cost.audio_seconds for cost in costs))
        for hardware, costs in timed.items()
    ]
    return max(totals, key=lambda total: total.audio_seconds, default=None)


@dataclass(frozen=True)
class FeatureStore:
    """One upstream's cached features of one kind. Clips are named by the digest of their audio."""

    root: Path
    upstream: Upstream
    kind: FeatureKind

    def __post_init__(self) -> None:
        if self.upstream.family == EMBEDDINGS and isinstance(self.kind, Frames):
            raise InputError(
                "the method trains on frames, and `embeddings` hold one vector per clip; "
                "use a method on time-means, such as `linear`, `auto` or `probe`"
            )
        layer = self.kind.layers
        if isinstance(layer, int) and not 0 <= layer < self.upstream.layers:
            raise InputError(f"there is no layer {layer}: the layers are 0 to {self.upstream.layers - 1}")

    @property
    def key(self) -> str:
        return f"{self.upstream.key}/{self.kind.name}"

    @property
    def folder(self) -> Path:
        return self.root / f"features-v{FORMAT}" / self.key

    @property
    def readable(self) -> list["FeatureStore"]:
        """This store and, for a copy of a checkpoint, the original's, to which it never adds."""
        original = replace(self.upstream, revision=self.upstream.copy_of, copy_of="")
        return [self, replace(self, upstream=original)] if self.upstream.copy_of else [self]

    def cached(self) -> set[str]:
        return {clip for shard in self.shards() for clip in shard.names}

    def load(self, clips: Sequence[str]) -> list[Tensor]:
        """Return the clips' tensors, memory-mapped from the shards."""
        wanted = set(clips)
        tensors: dict[str, Tensor] = {}
        for shard in self.shards():
            if names := wanted.intersection(shard.names):
                try:
                    tensors |= {name: shard.read(name) for name in names}
                except SafetensorError as error:
                    shard.path.unlink(missing_ok=True)
                    raise OSError(f"{error}; the same command extracts its features again") from None
                if isinstance(self.kind, Frames):
                    # Map the file again, so that the pages read for the checksums can be released.
                    untouched = TensorFile(shard.path, "pt")
                    tensors |= {name: untouched.unchecked(name) for name in names}
        if missing := wanted - tensors.keys():
            raise FileNotFoundError(f"{len(missing)} clips have gone from the feature cache {self.folder}")
        return [tensors[clip] for clip in clips]

    def cost(self) -> Cost | None:
        return total_cost(shard.metadata for shard in self.shards())

    def add(self, tensors: Mapping[str, Tensor], cost: Cost | None = None) -> Path:
        with TensorSpool(self.folder) as spool:
            for clip, tensor in tensors.items():
                spool.append(clip, tensor.numpy())
            return self.add_spooled(spool, cost)

    def add_spooled(self, spool: TensorSpool, cost: Cost | None) -> Path:
        path = self.folder / f"{fingerprint(sorted(spool.entries))}.safetensors"
        spool.save(path, {"format": FORMAT} | ({"cost": json.dumps(vars(cost))} if cost else {}))
        return path

    def shards(self) -> Iterator[TensorFile]:
        # Path.is_dir raises without permission.
        folders = filter(os.path.isdir, (store.folder for store in self.readable))
        for path in sorted(path for folder in folders for path in folder.glob("*.safetensors")):
            with suppress(SafetensorError):  # Skip a truncated shard; its clips are extracted again.
                yield TensorFile(path, "pt")
