"""The feature cache: a folder per upstream and form, of immutable shards with a tensor per clip."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional

from trainables.errors import InputError
from trainables.features.upstreams import Upstream
from trainables.storage import atomic, fingerprint

FORMAT = "1"


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "sergrid")
    return Path(os.environ.get("SERGRID_CACHE") or default).expanduser().resolve()


@dataclass(frozen=True)
class Means:
    """A time-mean per layer: float32 [layers, width]."""

    name = "means"

    def reduce(self, states: Tensor) -> Tensor:
        return states.mean(dim=0)

    def size(self, upstream: Upstream, seconds: float) -> float:
        return 4 * upstream.layers * upstream.width


@dataclass(frozen=True)
class Frames:
    """Layer-normalised frames: float16 [frames, layers kept, width]."""

    layers: Literal["mean", "all"] | int

    @property
    def name(self) -> str:
        return f"frames-{self.layers}"

    def reduce(self, states: Tensor) -> Tensor:
        # Normalising makes layers comparable. A lone layer needs none, and fbank would lose its loudness.
        if states.shape[1] > 1:
            states = functional.layer_norm(states, states.shape[-1:])
        if isinstance(self.layers, int):
            states = states[:, self.layers, None]
        elif self.layers == "mean":
            states = states.mean(dim=1, keepdim=True)
        return states.half()

    def size(self, upstream: Upstream, seconds: float) -> float:
        kept = upstream.layers if self.layers == "all" else 1
        return 2 * kept * upstream.width * upstream.frames_per_second * seconds


Form = Means | Frames


@dataclass(frozen=True)
class Cost:
    """The time that an upstream took for some audio, without decoding it or loading the model."""

    hardware: str
    seconds: float
    audio_seconds: float


@dataclass(frozen=True)
class Features:
    """One upstream's output in one form. Clips are named by the digest of their audio."""

    root: Path
    upstream: Upstream
    form: Form

    def __post_init__(self) -> None:
        layer = self.form.layers if isinstance(self.form, Frames) else None
        if isinstance(layer, int) and not 0 <= layer < self.upstream.layers:
            raise InputError(f"there is no layer {layer}: the layers are 0 to {self.upstream.layers - 1}")

    @property
    def key(self) -> str:
        return f"{self.upstream.key}/{self.form.name}"

    @property
    def folder(self) -> Path:
        return self.root / f"features-v{FORMAT}" / self.key

    def cached(self) -> set[str]:
        return {clip for shard in self._shards() for clip in shard.offset_keys()}

    def load(self, clips: Sequence[str]) -> list[Tensor]:
        """Tensors that map the shards' files, so only what is read takes memory."""
        shard_of = {clip: shard for shard in self._shards() for clip in shard.offset_keys()}
        if missing := set(clips) - shard_of.keys():
            raise FileNotFoundError(f"{len(missing)} clips have gone from the feature cache {self.folder}")
        return [shard_of[clip].get_tensor(clip) for clip in clips]

    def cost(self) -> Cost | None:
        """Summed over the shards of the hardware that extracted the most. None if no shard was timed."""
        timed = defaultdict(list)
        for shard in self._shards():
            if stated := shard.metadata().get("cost"):
                cost = Cost(**json.loads(stated))
                timed[cost.hardware].append(cost)
        totals = [
            Cost(hardware, sum(cost.seconds for cost in costs), sum(cost.audio_seconds for cost in costs))
            for hardware, costs in timed.items()
        ]
        return max(totals, key=lambda total: total.audio_seconds, default=None)

    def add(self, tensors: Mapping[str, Tensor], cost: Cost | None = None) -> None:
        metadata = {"format": FORMAT} | ({"cost": json.dumps(vars(cost))} if cost else {})
        with atomic(self.folder / f"{fingerprint(sorted(tensors))}.safetensors") as scratch:
            scratch.write_bytes(save(dict(tensors), metadata=metadata))

    def _shards(self) -> Iterator[Any]:
        for path in sorted(self.folder.glob("*.safetensors")):
            with suppress(SafetensorError):  # A torn copy holds nothing, so its clips are extracted again.
                yield safe_open(path, framework="pt")
