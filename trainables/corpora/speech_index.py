"""Remember in the cache what the speech detector heard, so that it listens to a sound only once."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from trainables import audio
from trainables.audio import Sound, speech, stretches
from trainables.audio.speech import Heard, Spans
from trainables.corpora.audio_index import threaded_map
from trainables.errors import UnusableAudioError
from trainables.files import atomic, fingerprint


class Channel(NamedTuple):
    """One channel of a recording, or with `number` None the mix of all, and where it has speech."""

    number: int | None
    spans: Spans


class SpeechIndex:
    """The detector's answers, by the digest of what it heard. Each method takes sounds by digest.

    The answers are spread over files by the first digits of their keys, so that a corpus finds them
    wherever it has moved, and a small one reads few.
    """

    def __init__(self, cache: Path | None = None) -> None:
        self._folder = cache and cache / f"speech-v{speech.VERSION}"
        self._answers: dict[str, Any] = {}
        self._read: set[str] = set()

    def suits(self, sounds: Mapping[str, Sound]) -> bool:
        """Return whether the detector clearly hears a sample of these sounds as speech."""
        sample = sorted(sounds)[: speech.SAMPLE_CLIPS]
        key = fingerprint("suits", sample)
        if self._unknown([key]):
            with self._remembered() as new:
                waves = (wave for _, wave in audio.load_each(sounds[digest] for digest in sample))
                new[key] = bool(speech.suits(waves))
        return self._answers[key]

    def heard(self, sounds: Mapping[str, Sound]) -> dict[str, Heard]:
        """Return whether each sound has speech, and its long pauses."""
        digest_of = {sounds[digest]: digest for digest in self._unknown(sounds)}
        with self._remembered() as new:

            def listen(of_one_file: list[Sound]) -> None:
                for sound, wave in audio.load_each(of_one_file):
                    new[digest_of[sound]] = speech.listen(wave)

            threaded_map(listen, list(audio.by_file(digest_of).values()))
        stored: dict[str, tuple[bool, Any]] = {digest: self._answers[digest] for digest in sounds}
        return {digest: Heard(spoken, _spans(pauses)) for digest, (spoken, pauses) in stored.items()}

    def channels(
        self, recordings: Mapping[str, Sound], apart: bool
    ) -> dict[str, list[Channel] | UnusableAudioError]:
        """Return each whole recording's stretches of speech, or its fault. Faults are never stored."""
        keys = {digest: fingerprint("stretches", digest, apart) for digest in recordings}
        sound_of = {key: recordings[digest] for digest, key in keys.items()}
        faults = {}
        with self._remembered() as new:
            for key in self._unknown(sound_of):  # One at a time, as threads share each recording.
                try:
                    new[key] = _channels(sound_of[key], apart)
                except UnusableAudioError as fault:
                    faults[key] = fault
        return {
            digest: faults.get(key) or [Channel(n, _spans(spans)) for n, spans in self._answers[key]]
            for digest, key in keys.items()
        }

    def _unknown(self, keys: Iterable[str]) -> list[str]:
        keys = list(keys)
        for part in set(map(_part, keys)) - self._read:
            self._answers |= self._stored(part)
            self._read.add(part)
        return [key for key in keys if key not in self._answers]

    @contextmanager
    def _remembered(self) -> Iterator[dict[str, Any]]:
        """Yield a mapping for new answers, and store them afterwards, even if the command is interrupted."""
        new: dict[str, Any] = {}
        try:
            yield new
        finally:
            self._answers |= new
            self._store(new)

    def _stored(self, part: str) -> dict[str, Any]:
        if self._folder:
            with suppress(OSError, ValueError, TypeError):  # A missing or damaged file starts empty.
                return dict(json.loads((self._folder / f"{part}.json").read_bytes()))
        return {}

    def _store(self, answers: dict[str, Any]) -> None:
        if not self._folder:
            return
        parts: dict[str, dict[str, Any]] = {}
        for key, answer in answers.items():
            parts.setdefault(_part(key), {})[key] = answer
        for part, new in parts.items():
            # A read-only cache only costs time. Another command may have added to the file meanwhile.
            with suppress(OSError), atomic(self._folder / f"{part}.json") as scratch:
                scratch.write_text(json.dumps(self._stored(part) | new))


def _part(key: str) -> str:
    return key[:2]


def _spans(pairs: Iterable[Iterable[float]]) -> Spans:
    return tuple((float(start), float(end)) for start, end in pairs)


def _channels(sound: Sound, apart: bool) -> list[Channel]:
    numbers = (
        range(stretches.channel_count(sound.path)) if apart and sound.channel is None else [sound.channel]
    )
    return [Channel(number, _spans(stretches.stretches(sound.path, number))) for number in numbers]
