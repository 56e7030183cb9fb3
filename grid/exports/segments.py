"""Turn the files of a call into segments, each of which gets a row: whole clips, or stretches of speech."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grid.exports.clips import Clip
from trainables import audio
from trainables.audio import Sound, speech
from trainables.audio.stretches import channel_count, stretches
from trainables.corpora.files import recordings_under
from trainables.errors import UnusableAudioError, raise_if_any
from trainables.threads import in_order

DECODING_THREADS = 4  # Each holds a whole clip.
KEPT_SECONDS = 2 * 3600  # Decoded audio is kept in memory up to this much, which is 460 MB.
EXAMINING_SHARE = 0.25  # Of a file's time, for the progress bar.


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a call reads its files."""

    detect_speech: bool
    timeline: bool
    channels: bool
    skip_unusable: bool


class Segment(NamedTuple):
    clip: str
    speaker: str
    sound: Sound
    note: str = ""  # Why it gets no label.
    wave: np.ndarray | None = None
    share: float = 0  # Of a file's time, for the progress bar.


class Segments:
    """A call's segments, in order. Unless `skip_unusable` is set, every file is examined before the first."""

    def __init__(self, clips: Sequence[Clip], options: Options, advance: Callable[[float], None]) -> None:
        self._options, self._advance = options, advance
        self._files: Iterable[list[Segment]] = self._examined(clips)
        self.may_have_notes = True
        if not options.skip_unusable:
            self._files = list(_keeping_some(self._files))
            notes = [segment for file in self._files for segment in file if segment.note]
            faults = [f"{each.clip}: {each.note}" for each in notes if each.note != speech.NO_SPEECH]
            raise_if_any("some audio cannot be used", faults)
            self.may_have_notes = bool(notes)

    def __iter__(self) -> Iterator[Segment]:
        """Yield the segments with their audio. A long file's are decoded as they are needed."""
        for file in self._files:
            waves = audio.load_each(each.sound for each in file if _lacks_wave(each))
            for segment in file:
                wave = next(waves)[1] if _lacks_wave(segment) else segment.wave
                yield segment._replace(wave=wave, share=segment.share * (1 - EXAMINING_SHARE))

    def _examined(self, clips: Sequence[Clip]) -> Iterator[list[Segment]]:
        """Yield the segments of each file, or of each of its channels."""
        if self._options.timeline:
            for clip in clips:
                yield from self._timelines(clip)
            return
        with ThreadPoolExecutor(DECODING_THREADS) as threads:
            for segment in in_order(threads, self._whole, clips, DECODING_THREADS):
                self._advance(EXAMINING_SHARE)
                yield [segment]

    def _whole(self, clip: Clip) -> Segment:
        sound = Sound(clip.path)
        try:
            _require_file(sound)
            wave = audio.load(sound)  # A header does not show every fault.
            if audio.is_silent(wave) and not self._options.detect_speech:
                raise UnusableAudioError(sound, "silent")
        except UnusableAudioError as error:
            return _noted(clip, sound, error.cause)
        heard = speech.listen(wave) if self._options.detect_speech else speech.Heard(True, ())
        if not heard.speech:
            return _noted(clip, sound, speech.NO_SPEECH)
        wave = speech.without(wave, heard.pauses)
        return Segment(clip.path, clip.speaker, replace(sound, pauses=heard.pauses), wave=wave, share=1)

    def _timelines(self, clip: Clip) -> list[list[Segment]]:
        sound = Sound(clip.path)
        try:
            _require_file(sound)
            channels = range(channel_count(clip.path)) if self._options.channels else [None]
            return [self._timeline(clip, replace(sound, channel=n), 1 / len(channels)) for n in channels]
        except UnusableAudioError as error:
            return [[_noted(clip, sound, error.cause)]]

    def _timeline(self, clip: Clip, sound: Sound, share: float) -> list[Segment]:
        spans = stretches(
            sound.path, sound.channel, lambda part: self._advance(part * share * EXAMINING_SHARE)
        )
        speaker = clip.speaker if sound.channel is None else str(sound)
        return [
            Segment(str(sound), speaker, replace(sound, span=(start, end)), share=share / len(spans))
            for start, end in spans
        ] or [_noted(clip, sound, speech.NO_SPEECH)._replace(share=share)]


def _noted(clip: Clip, sound: Sound, note: str) -> Segment:
    return Segment(str(sound).encode(errors="backslashreplace").decode(), clip.speaker, sound, note, share=1)


def _lacks_wave(segment: Segment) -> bool:
    return segment.wave is None and not segment.note


def _require_file(sound: Sound) -> None:
    path = Path(sound.path)
    if path.is_dir():
        kind = "in place of a file" if recordings_under(path) else "with no audio in it"
        raise UnusableAudioError(sound, f"a folder {kind}")
    if not path.is_file():
        raise UnusableAudioError(sound, "no such file")
    if sound.path != sound.path.encode(errors="replace").decode():  # A table of results could not hold it.
        raise UnusableAudioError(sound, "its name is not valid text")


def _keeping_some(files: Iterable[list[Segment]]) -> Iterator[list[Segment]]:
    """Yield the files' segments, without their audio once it exceeds `KEPT_SECONDS`."""
    samples = 0
    for file in files:
        samples += sum(len(each.wave) for each in file if each.wave is not None)
        yield file if samples <= KEPT_SECONDS * audio.SAMPLE_RATE else [e._replace(wave=None) for e in file]
