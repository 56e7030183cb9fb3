"""Find the stretches of speech in a recording of any length, in one pass and in bounded memory."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

from trainables.audio import speech
from trainables.audio.cuts import as_mono
from trainables.audio.sound import Sound
from trainables.audio.speech import BLOCK_SECONDS, FRAME_SECONDS, MARGIN_FRAMES
from trainables.audio.stream import FileFaultError, Stream
from trainables.errors import UnusableAudioError
from trainables.threads import in_order

LONGEST_HOURS = 48
THREADS = min(4, os.cpu_count() or 1)
LONGEST_FRAMES = 240  # With its margins, a stretch has at most 8 s.
SHORTEST_PART_FRAMES = 64
PAUSE_FRAMES = 7  # People take turns after about so long. It leaves room for both margins.
# Speech of under a second says little on its own, so it joins a neighbour that is this near.
SHORT_FRAMES, NEAR_FRAMES = 32, 20


class Stretch(NamedTuple):
    """In seconds. `Sound(path, (start, end), channel=channel)` is its audio."""

    start: float
    end: float


def stretches(
    path: str, channel: int | None = None, advance: Callable[[float], None] = lambda _: None
) -> list[Stretch]:
    """Return the stretches of speech in a file, or in one of its channels. They end at pauses.

    `advance` is called with the share of the file that has just been heard, if the file states its length.
    """
    sound, stream = Sound(path, channel=channel), Stream(Path(path))
    heard = [np.zeros(0, np.float32)]
    with _naming(sound), ThreadPoolExecutor(THREADS) as threads:
        stated = stream.stated_seconds()
        blocks = speech.with_lead_ins(_blocks(stream, channel))
        for probabilities in in_order(threads, speech.block_probabilities, blocks, THREADS):
            heard.append(probabilities)
            advance(min(1, len(probabilities) * FRAME_SECONDS / stated) if stated else 0)
    return from_probabilities(np.concatenate(heard), stream.seconds)


def channel_count(path: str) -> int:
    with _naming(Sound(path)):
        return next((len(block.channels) for block in Stream(Path(path)).blocks()), 1)


def from_probabilities(probabilities: np.ndarray, seconds: float) -> list[Stretch]:
    """Return the stretches of a recording, given the probability of speech in each of its frames."""
    length = math.floor(1000 * seconds) / 1000
    between_pauses = [
        (start + first, start + end)
        for start, stop in speech.phrases(probabilities)
        for first, end in speech.runs(probabilities[start:stop], PAUSE_FRAMES)
    ]
    found = []
    for first, end in _joined(between_pauses):
        edges = [first - MARGIN_FRAMES, *_divisions(probabilities, first, end), end + MARGIN_FRAMES]
        times = [min(round(max(0, frame) * FRAME_SECONDS, 3), length) for frame in edges]
        found += [Stretch(*span) for span in pairwise(times)]
    return found


def _joined(phrases: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join each short phrase to its nearer neighbour, if that is near."""
    gaps = [math.inf, *(after[0] - before[1] for before, after in pairwise(phrases)), math.inf]
    closed = {
        number + (gaps[number + 1] < gaps[number])
        for number, (first, end) in enumerate(phrases)
        if end - first < SHORT_FRAMES
    }
    kept = [number for number, gap in enumerate(gaps) if number not in closed or gap > NEAR_FRAMES]
    return [(phrases[first][0], phrases[after - 1][1]) for first, after in pairwise(kept) if phrases]


def _divisions(probabilities: np.ndarray, first: int, end: int) -> Iterator[int]:
    """Yield the frames that divide long speech: at the next breath, or else where it is least clear."""
    while end - first > LONGEST_FRAMES:
        earliest = first + SHORTEST_PART_FRAMES
        latest = min(first + LONGEST_FRAMES, end - SHORTEST_PART_FRAMES)
        first = earliest + int(probabilities[earliest:latest].clip(min=speech.POSSIBLE).argmin())
        yield first


def _blocks(stream: Stream, channel: int | None) -> Iterator[np.ndarray]:
    """Yield each `BLOCK_SECONDS` as mono at the detector's rate, with silence where timestamps have a gap."""
    block, start = np.zeros(0, np.float32), 0
    for at, channels in stream.blocks():
        if stream.seconds > LONGEST_HOURS * 3600:
            raise FileFaultError("too long", f"the most is {LONGEST_HOURS} hours")
        wave, size = as_mono([channels], channel)[0], BLOCK_SECONDS * stream.rate
        while True:
            piece = wave[max(0, start + len(block) - at) : max(0, start + size - at)]
            gap = np.zeros(max(0, min(at - start, size) - len(block)), np.float32)
            block = np.concatenate([block, gap, piece])
            if len(block) < size:
                break
            yield scipy.signal.resample_poly(block, speech.RATE, stream.rate)
            block, start = block[:0], start + size
    if len(block):
        yield scipy.signal.resample_poly(block, speech.RATE, stream.rate)


@contextmanager
def _naming(sound: Sound) -> Iterator[None]:
    try:
        yield
    except FileFaultError as fault:
        raise UnusableAudioError(sound, *fault.args) from None
