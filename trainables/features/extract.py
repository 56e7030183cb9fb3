"""Group clips into shards, decode them, and extract their features into the cache."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainables import audio, devices
from trainables.errors import InputError
from trainables.features.cache import Cost, FeatureKind, FeatureStore, Means
from trainables.tensor_files import TensorSpool
from trainables.upstreams.windows import Extractor, batches, load_extractor, window_count

SHARD_SECONDS = 180
GPU_SHARD_SECONDS = 1320  # Four of a GPU's batches.
PASS_SECONDS = 3600  # How much of a long file is decoded at once. Its cuts wait in memory until used.

type Reduced = tuple[int, list[np.ndarray]]  # A window's number of frames, and its features of each kind.
type Map = Callable[
    [Callable[[list[Tensor]], list[Reduced]], Iterable[list[Tensor]]], Iterable[list[Reduced]]
]


@dataclass(frozen=True)
class Recording:
    digest: str
    sound: audio.Sound
    seconds: float


@dataclass(frozen=True)
class Shard:
    """A unit of extraction: some recordings, and the stores of one upstream that lack them."""

    stores: tuple[FeatureStore, ...]
    recordings: tuple[Recording, ...]

    @property
    def seconds(self) -> float:
        return sum(recording.seconds for recording in self.recordings)

    def decode(self) -> list[np.ndarray]:
        return Decoder([self]).decode(self)


class Decoder:
    """A thread-safe decoder of shards. It reads a file's cuts in one pass, even across shards."""

    def __init__(self, shards: Iterable[Shard]) -> None:
        self._passes: dict[object, _Pass] = defaultdict(_Pass)
        for shard in shards:
            for sound in (recording.sound for recording in shard.recordings if recording.sound.span):
                self._pass(shard, sound).waiting.append(sound)

    def decode(self, shard: Shard) -> list[np.ndarray]:
        sounds = (recording.sound for recording in shard.recordings)
        return [self._pass(shard, sound).take(sound) if sound.span else audio.load(sound) for sound in sounds]

    def _pass(self, shard: Shard, sound: audio.Sound) -> "_Pass":
        return self._passes[shard.stores[0].upstream, _stretch(sound)]


class _Pass:
    """The cuts of one stretch of a file, decoded together when the first is needed."""

    def __init__(self) -> None:
        self.waiting: list[audio.Sound] = []
        self._waves: dict[audio.Sound, np.ndarray] = {}
        self._lock = threading.Lock()

    def take(self, sound: audio.Sound) -> np.ndarray:
        """Return a cut's samples and forget them. A retried shard decodes them again."""
        with self._lock:
            if sound not in self._waves:
                self._waves |= audio.load_all(self.waiting or [sound])
                self.waiting = []
            return self._waves.pop(sound)


def _stretch(sound: audio.Sound) -> tuple[str, float]:
    return sound.path, sound.times[0] // PASS_SECONDS


def plan_shards(lacking: Mapping[Recording, Sequence[FeatureStore]]) -> Iterator[Shard]:
    """Group one upstream's missing clips into shards: cuts by file, and the rest by length, to batch well."""
    cuts = Counter(_stretch(recording.sound) for recording in lacking if recording.sound.span)

    def order(recording: Recording) -> tuple[object, ...]:
        stretch = _stretch(recording.sound)
        return stretch if cuts[stretch] > 1 else (), -recording.seconds, recording.digest

    groups: dict[tuple[FeatureStore, ...], list[Recording]] = {}
    for recording in sorted(lacking, key=order):
        groups.setdefault(tuple(lacking[recording]), []).append(recording)
    for stores, recordings in groups.items():
        yield from _filled(stores, recordings, SHARD_SECONDS)


def sized_for(device: str, shards: Sequence[Shard]) -> list[Shard]:
    """Return the same work in shards that fill the device's batches, which are larger on a GPU."""
    if device == "cpu":
        return list(shards)
    return [
        joined
        for stores, group in groupby(shards, lambda shard: shard.stores)
        for joined in _filled(stores, [each for one in group for each in one.recordings], GPU_SHARD_SECONDS)
    ]


def _filled(stores: tuple[FeatureStore, ...], recordings: list[Recording], least: float) -> Iterator[Shard]:
    start, seconds = 0, 0.0
    for end, recording in enumerate(recordings, 1):
        seconds += recording.seconds
        if seconds >= least or end == len(recordings):
            yield Shard(stores, tuple(recordings[start:end]))
            start, seconds = end, 0.0


def extract(
    shard: Shard, device: torch.device, decoded: Sequence[np.ndarray] = (), *, each: Map = map
) -> list[Path]:
    """Extract a shard into each of its stores, and return the files written.

    If the `decoded` audio is given, the audio files need not be on this machine.
    `each` maps a function over the batches, in order: an executor's `map` shares them among its threads.
    """
    waves = decoded or shard.decode()
    upstream = shard.stores[0].upstream
    extractor = load_extractor(upstream, device)  # Loading the model is no part of the cost.
    started = devices.clock(device)
    with ExitStack() as stack:
        spools = [stack.enter_context(TensorSpool(features.folder)) for features in shard.stores]
        reduce = partial(_reduced, extractor, [features.kind for features in shard.stores])
        reduced = chain.from_iterable(each(reduce, batches(upstream, waves, device)))
        for recording, wave in zip(shard.recordings, waves, strict=True):
            _spool_clip(recording, islice(reduced, window_count(upstream, wave)), shard.stores, spools)
        cost = Cost(devices.hardware(device), devices.clock(device) - started, shard.seconds)
        return [
            features.add_spooled(spool, cost) for features, spool in zip(shard.stores, spools, strict=True)
        ]


@torch.inference_mode()
def _reduced(extractor: Extractor, kinds: list[FeatureKind], batch: list[Tensor]) -> list[Reduced]:
    """Extract a batch and reduce it on the device. A batch that runs out of memory is halved and retried."""
    try:
        on_device = [(len(states), [kind.reduce(states) for kind in kinds]) for states in extractor(batch)]
        return [(frames, [tensor.cpu().numpy() for tensor in tensors]) for frames, tensors in on_device]
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    # Outside the handler, whose traceback keeps the failed attempt's tensors alive.
    half = len(batch) // 2
    return _reduced(extractor, kinds, batch[:half]) + _reduced(extractor, kinds, batch[half:])


def _spool_clip(
    recording: Recording,
    windows: Iterable[Reduced],
    stores: Sequence[FeatureStore],
    spools: list[TensorSpool],
) -> None:
    """Write a clip's frames window by window, and its mean with each window weighted by its frames."""
    sums: dict[TensorSpool, np.ndarray] = {}
    all_frames = 0
    for frames, arrays in windows:
        all_frames += frames
        for features, spool, array in zip(stores, spools, arrays, strict=True):
            if not np.isfinite(array).all():
                raise InputError(f"{recording.sound}: the upstream's output is not finite")
            if isinstance(features.kind, Means):
                sums[spool] = sums.get(spool, 0) + frames * array.astype(np.float64)
            else:
                spool.append(recording.digest, array)
    for spool, total in sums.items():
        spool.append(recording.digest, (total / all_frames).astype(np.float32))
