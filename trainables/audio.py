"""Audio files to 16 kHz mono."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import scipy
import soundfile

from trainables.errors import InputError

SAMPLE_RATE = 16_000
SHORTEST_SAMPLES = 400  # One 25 ms analysis window.
LONGEST_SECONDS = 3600
WHOLE_SHARE = 0.9  # Of the length in the header, which for an MP3 is an estimate.
STREAMED_BYTES = 0x7FFF0000  # A WAV written to a pipe claims at least this, for want of its real size.
SUFFIXES = (".wav", ".flac", ".aiff", ".aif", ".ogg", ".opus", ".mp3")  # Lossless first.


@contextmanager
def _opened(path: str) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(path) as file:
            seconds = file.frames / file.samplerate
            if file.frames * SAMPLE_RATE < SHORTEST_SAMPLES * file.samplerate:
                raise InputError(f"{path}: too short ({seconds * 1000:.1f} ms; the least is 25 ms)")
            if seconds > LONGEST_SECONDS:
                raise InputError(f"{path}: longer than {LONGEST_SECONDS} s, or its header is damaged")
            # libsndfile reads a cut-off WAV without complaint, and says so only in its log.
            cut = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
            if cut and int(cut[2]) < WHOLE_SHARE * int(cut[1]) and int(cut[1]) < STREAMED_BYTES:
                raise InputError(f"{path}: truncated ({cut[2]} of {cut[1]} bytes)")
            yield file
    except soundfile.LibsndfileError as error:
        raise InputError(f"{path}: not readable as audio ({error.error_string.rstrip('.')})") from None


def duration(path: str) -> float:
    """Seconds, from the header alone."""
    with _opened(path) as file:
        return file.frames / file.samplerate


def load(path: str) -> np.ndarray:
    with _opened(path) as file:
        wave = file.read(dtype="float32", always_2d=True).mean(axis=1)
        rate, promised = file.samplerate, file.frames
    if len(wave) < WHOLE_SHARE * promised:
        raise InputError(f"{path}: truncated ({len(wave)} of {promised} samples)")
    if not np.isfinite(wave).all():
        raise InputError(f"{path}: holds samples that are not finite")
    return wave if rate == SAMPLE_RATE else scipy.signal.resample_poly(wave, SAMPLE_RATE, rate)
