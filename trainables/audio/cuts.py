"""Cut any number of clips out of a file in one pass, and mix each down to mono."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainables.audio.sound import Sound
from trainables.audio.stream import Block, FileFaultError, Stream
from trainables.errors import UnusableAudioError

SHORTEST_MILLISECONDS = 25  # One analysis window.
LONGEST_SECONDS = 3600
MOST_SAMPLES = 2**30  # Counted over all channels.
PADDING_SECONDS = 0.03  # A codec may add this much to the length that the header states.
CANCELLED_POWER = 0.25  # Channels cancel if their mean has less than this share of its power in phase.
LOUDEST = 1e12  # Floats on the scale of any integers are far below it. Above, an upstream would overflow.


class Mono(NamedTuple):
    wave: np.ndarray
    rate: int
    repaired: bool  # Whether it runs past the length in the header, or its channels were out of phase.


@dataclass(eq=False)
class _Cut:
    """Collects one sound's samples as the file's blocks go by."""

    sound: Sound
    pieces: list[np.ndarray] = field(default_factory=list)
    samples: int = 0
    end: int = 0  # Where the collected samples end, counted from the start of the file.

    def take(self, block: Block, rate: int) -> bool:
        """Keep the part of the block that lies within the sound. Return whether the cut needs no more."""
        channels, length = block.channels.shape
        first, last = (max(0, round(min(time * rate, 2**62)) - block.start) for time in self.sound.times)
        if piece := range(length)[first:last]:
            self.pieces.append(block.channels[:, first:last])
            self.samples, self.end = self.samples + len(piece), block.start + piece.stop
        return last <= length or self.samples > _most_samples(rate, channels)

    def mono(self, stream: Stream, ends: float | None = None) -> Mono | UnusableAudioError:
        """Return the collected samples as mono, or the reason why they are unusable.

        `ends` is the file's length in seconds, if decoding has reached its end.
        """
        sound, rate = self.sound, stream.rate or 1
        if not self.samples and sound.span and ends is not None:
            advice = f"the file ends at {ends:.2f} s; `start` and `end` are seconds"
            return UnusableAudioError(sound, "too short", advice)
        kept = min(self.samples, math.ceil(sound.longest * rate)) if sound.longest else self.samples
        if 1000 * kept < SHORTEST_MILLISECONDS * rate:
            least = f"{1000 * kept / rate:.1f} ms; the least is {SHORTEST_MILLISECONDS} ms"
            return UnusableAudioError(sound, "too short", least)
        count = len(self.pieces[0])
        if self.samples > _most_samples(rate, count):
            limit = f"the most is {LONGEST_SECONDS} s and {MOST_SAMPLES:,} samples"
            return UnusableAudioError(sound, "too long", limit)
        try:
            wave, flipped = as_mono(self.pieces, sound.channel)
        except FileFaultError as fault:
            return UnusableAudioError(sound, *fault.args)
        beyond_header = self.end / rate > stream.header_seconds + PADDING_SECONDS
        return Mono(wave[(self.samples - kept) // 2 :][:kept], rate, flipped or beyond_header)


def decode(sounds: Iterable[Sound]) -> Iterator[tuple[Sound, Mono | UnusableAudioError]]:
    """Yield each of one file's sounds as soon as it is decoded, at the file's rate and without noise."""
    waiting = deque(_Cut(sound) for sound in sorted(sounds, key=lambda sound: sound.times))
    begun: list[_Cut] = []
    stream = Stream(Path(waiting[0].sound.path))
    try:
        for block in stream.blocks(waiting[0].sound.times[0]):
            while waiting and waiting[0].sound.times[0] < stream.seconds:
                begun.append(waiting.popleft())
            for cut in [cut for cut in begun if cut.take(block, stream.rate)]:
                stream.require_intact(stream.seconds)
                begun.remove(cut)
                yield cut.sound, cut.mono(stream)
            if not (waiting or begun):
                return
    except FileFaultError as fault:
        yield from ((cut.sound, UnusableAudioError(cut.sound, *fault.args)) for cut in (*begun, *waiting))
    else:
        yield from ((cut.sound, cut.mono(stream, stream.seconds)) for cut in (*begun, *waiting))


def as_mono(pieces: list[np.ndarray], channel: int | None) -> tuple[np.ndarray, bool]:
    """Return one channel of the pieces or the mix of all, and whether the mix had to invert some."""
    if channel is not None:
        if not 0 <= channel < len(pieces[0]):
            raise FileFaultError("missing", f"the file has {len(pieces[0])} channel(s)")
        pieces = [piece[[channel]] for piece in pieces]
    if not all(np.abs(piece).max(initial=0) < LOUDEST for piece in pieces):
        raise FileFaultError("not finite", "some samples are NaN, infinite or far beyond full scale")
    return _mixed(pieces)


def _most_samples(rate: int, channels: int) -> int:
    return min(LONGEST_SECONDS * rate, MOST_SAMPLES // channels)


def _mixed(pieces: list[np.ndarray]) -> tuple[np.ndarray, bool]:
    """Return the mean of the channels, and whether some had to be inverted so as not to cancel the rest."""
    if len(pieces[0]) == 1:
        return np.concatenate([piece[0] for piece in pieces]), False
    centred = (piece - piece.mean(axis=1, keepdims=True) for piece in pieces)
    covariance = np.sum([each @ each.T for each in centred], axis=0, dtype=np.float64)
    signs = np.where(covariance[covariance.diagonal().argmax()] < 0, np.float32(-1), np.float32(1))
    signs *= signs[0]
    if flipped := bool(covariance.sum() < CANCELLED_POWER * (signs @ covariance @ signs)):
        pieces = [piece * signs[:, None] for piece in pieces]
    return np.concatenate([piece.mean(axis=0) for piece in pieces]), flipped
