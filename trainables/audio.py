"""Audio files to 16 kHz mono."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import scipy
import soundfile

from trainables.errors import InputError
from trainables.storage import fingerprint

SAMPLE_RATE = 16_000
SHORTEST_SAMPLES = 400  # One 25 ms analysis window.
LONGEST_SECONDS = 3600
WHOLE_SHARE = 0.9  # Of the length in the header, which for an MP3 is an estimate.
STREAMED_BYTES = 0x7FFF0000  # A WAV written to a pipe claims at least this, for want of its real size.
SILENT_LEVEL = 1e-4  # −80 dB: padding, or what a codec leaves of it.
SUFFIXES = (".wav", ".flac", ".aiff", ".aif", ".ogg", ".opus", ".mp3")  # Lossless first.


@dataclass(frozen=True)
class Excerpt:
    """As much of a file as a clip is long. A shorter file is repeated."""

    path: str
    digest: str
    position: float  # Of its start, from 0 to 1.


@dataclass(frozen=True)
class Noise:
    """Excerpts of equal power, whose sum has `snr_db` less power than the clip."""

    excerpts: tuple[Excerpt, ...]
    snr_db: float


@dataclass(frozen=True)
class Sound:
    """What to load for a clip."""

    path: str
    span: tuple[float, float] | None = None  # Start and end in seconds. An end past the file's is the file's.
    longest: float | None = None  # Seconds to keep, from the middle.
    noise: Noise | None = None

    def __str__(self) -> str:
        return f"{self.path}#t={self.span[0]},{self.span[1]}" if self.span else self.path

    def digest(self, of_file: str) -> str:
        """The clip's name in the cache and in run ids."""
        return fingerprint(of_file, self.span) if self.span else of_file

    def degraded(self, digest: str, longest: float | None, noise: Noise | None) -> tuple["Sound", str]:
        """The sound shortened and with noise, and the digest that takes the place of its own."""
        added = noise and ([(each.digest, each.position) for each in noise.excerpts], noise.snr_db)
        return replace(self, longest=longest, noise=noise), fingerprint(digest, longest, added)


@contextmanager
def _opened(sound: Sound) -> Iterator[tuple[soundfile.SoundFile, range]]:
    """The file, and the frames of it that are the sound."""
    try:
        with soundfile.SoundFile(sound.path) as file:
            frames = range(file.frames)
            if sound.span:
                start, end = (max(0, round(time * file.samplerate)) for time in sound.span)
                frames = frames[start:end]
            if sound.longest:
                kept = math.ceil(sound.longest * file.samplerate)
                frames = frames[max(0, len(frames) - kept) // 2 :][:kept]
            seconds = len(frames) / file.samplerate
            if len(frames) * SAMPLE_RATE < SHORTEST_SAMPLES * file.samplerate:
                raise InputError(f"{sound}: too short ({seconds * 1000:.1f} ms; the least is 25 ms)")
            if seconds > LONGEST_SECONDS:
                raise InputError(f"{sound}: longer than {LONGEST_SECONDS} s, or its header is damaged")
            # libsndfile reads a cut-off WAV without complaint, and says so only in its log.
            cut = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
            if cut and int(cut[2]) < WHOLE_SHARE * int(cut[1]) and int(cut[1]) < STREAMED_BYTES:
                raise InputError(f"{sound}: truncated ({cut[2]} of {cut[1]} bytes)")
            yield file, frames
    except soundfile.LibsndfileError as error:
        raise InputError(f"{sound}: not readable as audio ({error.error_string.rstrip('.')})") from None


def duration(sound: Sound) -> float:
    """Seconds, from the header alone."""
    with _opened(sound) as (file, frames):
        return len(frames) / file.samplerate


def load(sound: Sound) -> np.ndarray:
    wave = _decoded(sound)
    if sound.noise is None:
        return wave
    noise = np.sum([_excerpt(excerpt, len(wave)) for excerpt in sound.noise.excerpts], axis=0)
    return wave + noise * (_level(wave) / _level(noise) / 10 ** (sound.noise.snr_db / 20))


def _level(wave: np.ndarray) -> float:
    return math.sqrt(np.square(wave, dtype=np.float64).mean())


def _excerpt(excerpt: Excerpt, samples: int) -> np.ndarray:
    """At unit power. Where the file is silent at that place, from its loudest moment on."""
    whole, seconds = Sound(excerpt.path), samples / SAMPLE_RATE + 0.01
    start = excerpt.position * max(0, duration(whole) - seconds)
    wave = np.resize(_decoded(Sound(excerpt.path, (start, start + seconds))), samples)
    if _level(wave) < SILENT_LEVEL:
        wave = _decoded(whole)
        wave = np.resize(np.roll(wave, -np.abs(wave).argmax()), samples)
    if not wave.any():
        raise InputError(f"{excerpt.path}: silent, so it cannot serve as noise")
    return wave / _level(wave)


def _decoded(sound: Sound) -> np.ndarray:
    with _opened(sound) as (file, frames):
        if frames.start:
            file.seek(frames.start)
        wave = file.read(len(frames), dtype="float32", always_2d=True).mean(axis=1)
        rate, promised = file.samplerate, len(frames)
    if len(wave) < WHOLE_SHARE * promised:
        raise InputError(f"{sound}: truncated ({len(wave)} of {promised} samples)")
    if not np.isfinite(wave).all():
        raise InputError(f"{sound}: holds samples that are not finite")
    return wave if rate == SAMPLE_RATE else scipy.signal.resample_poly(wave, SAMPLE_RATE, rate)
