"""Tell speech from everything else, with Silero's voice activity detector."""

import os
import threading
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

VERSION = 1  # Raise this with any change to what `listen` or `stretches` returns.
NO_SPEECH = "no speech"
SAMPLE_CLIPS = 20  # How many clips `suits` needs.

RATE, FRAME_SAMPLES = 16_000, 512  # The detector gives a probability for each frame of 32 ms.
FRAME_SECONDS = FRAME_SAMPLES / RATE
# Each block is heard afresh, after the end of the one before. So threads can share a recording.
BLOCK_SECONDS, LEAD_IN_FRAMES = 16, 30
# Speech goes on while it is possible, but must be likely for some frames: knocks and engines rarely are.
POSSIBLE, LIKELY, CERTAIN = 0.3, 0.7, 0.95
LEAST_FRAMES = 4
PHRASE_GAP_FRAMES = 13  # A shorter gap lies within a phrase.
MARGIN_FRAMES = 3  # Kept around speech, for its faint first and last sounds.
LONG_PAUSE_SECONDS = 2  # Acted corpora have over a second of silence around each sentence.
SUITED_SHARE = 0.7
# A block is heard a second time if it has loud frames that are not speech: those within 15 dB of the loudest.
LOUD_FRAMES, LOUD_SHARE = 10, 0.03
SLOWER, USUAL_LEVEL = Fraction(4, 3), 0.05
LIKELY_AGAIN = 0.9  # The second hearing must be surer, or noise would get two chances.

type Spans = tuple[tuple[float, float], ...]

_loading = threading.Lock()


class Heard(NamedTuple):
    speech: bool
    pauses: Spans  # The long ones, in seconds from the clip's start.


def listen(wave: np.ndarray) -> Heard:
    """Return whether a 16 kHz clip has any speech, and the long pauses before, within and after it."""
    found = phrases(_probabilities(wave))
    if not found:
        return Heard(False, ())
    length = len(wave) / RATE
    edges = [0, *(FRAME_SECONDS * frame for frame in chain.from_iterable(found)), length]
    margin = MARGIN_FRAMES * FRAME_SECONDS
    pauses = [
        (round(start + margin * (start > 0), 3), end if end == length else round(end - margin, 3))
        for start, end in zip(edges[::2], edges[1::2], strict=True)
        if end - start >= LONG_PAUSE_SECONDS
    ]
    return Heard(True, tuple(pauses))


def without(wave: np.ndarray, pauses: Spans) -> np.ndarray:
    """Return a 16 kHz clip with these pauses cut out."""
    edges = [round(RATE * time) for time in chain.from_iterable(pauses)]
    return np.concatenate(np.split(wave, edges)[::2]) if pauses else wave


def suits(waves: Iterable[np.ndarray]) -> bool:
    """Return whether most of these clips are clearly speech, unlike laughter, cries or generated tones."""
    clear = [(_probabilities(wave[: BLOCK_SECONDS * RATE]) > CERTAIN).sum() >= LEAST_FRAMES for wave in waves]
    return bool(sum(clear) >= SUITED_SHARE * len(clear))


def phrases(probabilities: np.ndarray) -> list[tuple[int, int]]:
    """Return the first frame and the end of each run of speech."""
    return [
        (first, end)
        for first, end in runs(probabilities, PHRASE_GAP_FRAMES)
        if (probabilities[first:end] > LIKELY).sum() >= LEAST_FRAMES
    ]


def runs(probabilities: np.ndarray, gap: int) -> list[tuple[int, int]]:
    """Return the first frame and the end of each run of possible speech that has no gap of so many frames."""
    possible = np.flatnonzero(probabilities > POSSIBLE)
    parts = np.split(possible, np.flatnonzero(np.diff(possible) > gap) + 1)
    return [(int(part[0]), int(part[-1]) + 1) for part in parts if len(part)]


def with_lead_ins(blocks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pair each block with the end of the one before, for `block_probabilities`."""
    for before, block in pairwise(chain([np.zeros(0, np.float32)], blocks)):
        yield before[-LEAD_IN_FRAMES * FRAME_SAMPLES :], block


def block_probabilities(pair: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Return the probability of speech in each frame of a block."""
    wave = np.concatenate(pair)
    with _loading:
        detector = _detector()
    wave /= max(1, np.abs(wave).max())  # A file of floats may exceed full scale, even as 16-bit integers do.
    heard = detector.audio_forward(wave)
    power = np.add.reduceat(np.square(wave), range(0, len(wave), FRAME_SAMPLES))
    if ((heard < LIKELY) & (power > LOUD_SHARE * power.max())).sum() >= LOUD_FRAMES:
        # The detector misses screams and high, sobbing voices, but knows them once they are slowed down.
        slowed = scipy.signal.resample_poly(wave, SLOWER.numerator, SLOWER.denominator)
        again = detector.audio_forward(slowed * np.float32(USUAL_LEVEL / slowed.std().clip(min=1e-6)))
        at = (np.arange(len(heard)) + 0.5) * float(SLOWER) - 0.5
        again = np.interp(again, [0, POSSIBLE, LIKELY_AGAIN, 1], [0, POSSIBLE, LIKELY, 1])
        heard = np.maximum(heard, np.interp(at, range(len(again)), again))
    return heard[len(pair[0]) // FRAME_SAMPLES :]


def _probabilities(wave: np.ndarray) -> np.ndarray:
    blocks = np.split(wave, range(BLOCK_SECONDS * RATE, len(wave), BLOCK_SECONDS * RATE))
    return np.concatenate([block_probabilities(pair) for pair in with_lead_ins(blocks)])


@cache
def _detector() -> Any:
    import torch

    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would report to Microsoft.
    threads = torch.get_num_threads()
    from silero_vad import load_silero_vad

    torch.set_num_threads(threads)  # That import sets it to one.
    return load_silero_vad(sequence=True)
