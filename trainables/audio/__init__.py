"""Load audio files as 16 kHz mono, check that they are usable, and add noise to them."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy

from trainables.audio.bandwidth import is_narrowband
from trainables.audio.cuts import Mono, decode
from trainables.audio.sound import Excerpt, Noise, Sound
from trainables.audio.speech import without
from trainables.errors import InputError, UnusableAudioError
from trainables.files import DIGEST_LENGTH

SAMPLE_RATE = 16_000
SILENT_LEVEL = 1e-4  # −80 dB: digital silence, even after a lossy codec.
# The files in a folder that count as recordings. If a clip exists in several formats, the earliest wins.
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".aiff", ".aif", ".ogg", ".opus", ".mp3", ".oga", ".caf", ".au", ".sph", ".w64"),
    *(".rf64", ".aifc", ".wv", ".ape", ".m4a", ".m4b", ".aac", ".wma", ".weba", ".mka", ".ac3", ".mp2"),
    *(".mpga", ".spx", ".amr", ".awb", ".gsm", ".g722", ".3ga", ".3gp", ".3gpp", ".3g2", ".webm"),
)
SUFFIXES = (*AUDIO_SUFFIXES, ".mp4", ".m4v", ".mov", ".mkv", ".avi", ".wmv", ".flv", ".ogv", ".mpg", ".mpeg")


class AudioInfo(NamedTuple):
    """What decoding found out about a usable sound. The audio index stores these fields by position."""

    seconds: float
    samples: str  # A hash of the samples. A copy with other tags or in another lossless format shares it.
    repaired: bool  # See `repaired_digest`.
    narrowband: bool


def by_file(sounds: Iterable[Sound]) -> dict[str, list[Sound]]:
    files: dict[str, list[Sound]] = {}
    for sound in sounds:
        files.setdefault(sound.path, []).append(sound)
    return files


def examine(sounds: Iterable[Sound]) -> Iterator[tuple[Sound, AudioInfo | UnusableAudioError]]:
    """Yield the `AudioInfo` or the fault of each of one file's sounds.

    They are fully decoded, since a header does not show every fault.
    """
    for sound, mono in decode(sounds):
        if not isinstance(mono, Mono):
            yield sound, mono
        elif is_silent(mono.wave):
            yield sound, UnusableAudioError(sound, "silent")
        else:
            wave, rate, repaired = mono
            samples = hashlib.sha256(wave.data).hexdigest()[:DIGEST_LENGTH]
            yield sound, AudioInfo(len(wave) / rate, samples, repaired, is_narrowband(wave, rate))


def reaches(path: str, seconds: float) -> bool:
    """Return whether the file has audio after that time."""
    [(_, mono)] = decode([Sound(path, (seconds, seconds + 1))])
    return isinstance(mono, Mono) or mono.kind != "too short"


def is_silent(wave: np.ndarray) -> bool:
    return bool(np.ptp(wave) < 2 * SILENT_LEVEL)


def load(sound: Sound) -> np.ndarray:
    return load_all([sound])[sound]


def load_all(sounds: Iterable[Sound]) -> dict[Sound, np.ndarray]:
    return dict(load_each(sounds))


def load_each(sounds: Iterable[Sound]) -> Iterator[tuple[Sound, np.ndarray]]:
    """Yield sounds as 16 kHz mono with any noise added, in one pass over each file."""
    # A sound with pauses is decoded whole, since it is shortened only after they are cut out.
    wanted: dict[Sound, list[Sound]] = {}
    for sound in dict.fromkeys(sounds):
        wanted.setdefault(replace(sound, longest=None) if sound.pauses else sound, []).append(sound)
    for decoded, mono in chain.from_iterable(map(decode, by_file(wanted).values())):
        if not isinstance(mono, Mono):
            raise mono
        wave = mono.wave
        if mono.rate != SAMPLE_RATE:
            wave = scipy.signal.resample_poly(wave, SAMPLE_RATE, mono.rate)
        for sound in wanted[decoded]:
            kept = _middle(without(wave, sound.pauses), sound.longest) if sound.pauses else wave
            yield sound, _with_noise(kept, sound.noise) if sound.noise else kept


def _middle(wave: np.ndarray, seconds: float | None) -> np.ndarray:
    kept = min(len(wave), math.ceil(seconds * SAMPLE_RATE)) if seconds else len(wave)
    return wave[(len(wave) - kept) // 2 :][:kept]


def _with_noise(wave: np.ndarray, noise: Noise) -> np.ndarray:
    added = np.sum([_excerpt(excerpt, len(wave)) for excerpt in noise.excerpts], axis=0)
    return wave + added * (_level(wave) / _level(added) / 10 ** (noise.snr_db / 20))


def _level(wave: np.ndarray) -> float:
    return math.sqrt(np.square(wave, dtype=np.float64).mean())


def _excerpt(excerpt: Excerpt, samples: int) -> np.ndarray:
    """Load that many samples of a noise file, at unit power.

    If the file is silent at the excerpt's position, start at its loudest sample instead.
    """
    seconds = samples / SAMPLE_RATE + 0.01
    start = excerpt.position * max(0, excerpt.seconds - seconds)
    wave = np.resize(load(Sound(excerpt.path, (start, start + seconds))), samples)
    if _level(wave) < SILENT_LEVEL:
        wave = load(Sound(excerpt.path))
        wave = np.resize(np.roll(wave, -np.abs(wave).argmax()), samples)
    if not wave.any():
        raise InputError(f"{excerpt.path}: silent, so it cannot serve as noise")
    return wave / _level(wave)
