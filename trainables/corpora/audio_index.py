"""An index of audio files in the cache, so that a corpus is hashed and decoded once, not by each command."""

import json
import os
import stat
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

from trainables import audio
from trainables.audio import AudioInfo, Sound
from trainables.errors import UnusableAudioError
from trainables.files import atomic, file_digest, fingerprint

FORMAT = 2  # Raise this when the file's layout changes, and also when `audio.examine` gets stricter.
THREADS = min(4, os.cpu_count() or 1)  # Few, because each thread holds a whole decoded clip.
BATCH = 64
# A file can change twice within one tick of the file system's clock and keep its timestamps. So the hash of
# a file is stored only once the file is this old.
SETTLED_NANOSECONDS = 2_000_000_000


class AudioIndex:
    """Holds each file's digest, and the `AudioInfo` of each usable sound.

    Faults are never stored, as they may be temporary. If two processes save at once, the last one wins, and
    the other's files are only read again.
    """

    def __init__(self, file: Path | None = None) -> None:
        self._file = file
        self._digests: dict[str, tuple[str, str]] = {}  # By path: the file's stamp, and its digest.
        self._infos: dict[str, AudioInfo] = {}  # By the sound's digest.
        self._seen: dict[str, tuple[str, str]] = {}  # The same, for the files that this command has checked.
        self._changed = False
        if file:
            # A missing or damaged index starts empty.
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                self._restore(json.loads(file.read_bytes()))

    @classmethod
    def of(cls, place: Path, cache: Path) -> "AudioIndex":
        """Open the index of the corpus or noise folder at `place`."""
        return cls(cache / f"audio-v{FORMAT}" / f"{fingerprint(str(place))}.json")

    def _restore(self, stored: dict) -> None:
        if stored["format"] == FORMAT:
            self._digests, self._infos = (
                {path: (str(stamp), str(digest)) for path, (stamp, digest) in stored["files"].items()},
                {key: AudioInfo(float(seconds), *rest) for key, (seconds, *rest) in stored["sounds"].items()},
            )

    def save(self) -> None:
        if self._file and self._changed:
            stored = {"format": FORMAT, "files": self._digests, "sounds": self._infos}
            with suppress(OSError), atomic(self._file) as scratch:  # A read-only cache only costs time.
                scratch.write_text(json.dumps(stored))
            self._changed = False

    def digest(self, path: str) -> str:
        """Return the file's digest, or "" if it cannot be opened. `examine_all` gives the cause."""
        return self.digests([path])[0]

    def digests(self, paths: Sequence[str]) -> list[str]:
        unknown = []
        for path in dict.fromkeys(paths):
            if path not in self._seen:
                if (known := self._digests.get(path)) and known[0] == _stamp(path):
                    self._seen[path] = known
                else:
                    unknown.append(path)
        threaded_map(self._hash, unknown)
        return [self._seen[path][1] for path in paths]

    def examine_all(self, sounds: Sequence[Sound]) -> list[AudioInfo | UnusableAudioError]:
        """Return each sound's `AudioInfo` or its fault. Only sounds that are not in the index are decoded."""
        files = self.digests([sound.path for sound in sounds])
        known = [self._infos.get(sound.digest(file)) for sound, file in zip(sounds, files, strict=True)]
        unknown = audio.by_file(sound for sound, info in zip(sounds, known, strict=True) if not info)
        examined = dict(chain.from_iterable(threaded_map(self._examine, list(unknown.values()))))
        return [info or examined[sound] for sound, info in zip(sounds, known, strict=True)]

    def _hash(self, path: str) -> None:
        self._seen[path] = "", ""
        if stamp := _stamp(path):
            with suppress(OSError):
                status = Path(path).stat()
                settled = time.time_ns() - status.st_ctime_ns > SETTLED_NANOSECONDS
                self._seen[path] = stamp, file_digest(path)
                if settled:
                    self._digests[path], self._changed = self._seen[path], True

    def _examine(self, sounds: list[Sound]) -> list[tuple[Sound, AudioInfo | UnusableAudioError]]:
        """Decode the sounds of one file, and add the usable ones to the index."""
        path = sounds[0].path
        stamp, digest = self._seen[path]
        if not digest:
            there = os.path.exists(path)  # noqa: PTH110 (Path.exists fails on a name that is too long.)
            return _all_unusable(sounds, "not a readable file" if there else "missing")
        outcomes = list(audio.examine(sounds))
        if _stamp(path) != stamp:
            return _all_unusable(sounds, "still being written")
        for sound, info in outcomes:
            if isinstance(info, AudioInfo):
                self._infos[sound.digest(digest)], self._changed = info, True
        return outcomes


def _all_unusable(sounds: list[Sound], kind: str) -> list[tuple[Sound, AudioInfo | UnusableAudioError]]:
    return [(sound, UnusableAudioError(sound, kind)) for sound in sounds]


def _stamp(path: str) -> str:
    """Return a string that changes whenever the file does, or "" if it is not a regular file.

    It includes the ctime, because a program can set a file's mtime back.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (Making a Path takes longer than the call.)
    except (OSError, ValueError):
        return ""
    regular = stat.S_ISREG(status.st_mode)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}" if regular else ""


def threaded_map[S, T](work: Callable[[S], T], items: list[S]) -> list[T]:
    size = min(BATCH, len(items) // (4 * THREADS) + 1)  # Spread even a few files: they may be long.
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    with ThreadPoolExecutor(THREADS) as threads:
        return [each for done in threads.map(lambda batch: [*map(work, batch)], batches) for each in done]
