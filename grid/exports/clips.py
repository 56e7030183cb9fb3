"""Find the audio to predict and its speakers."""

import os
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from trainables.corpora import read_clips
from trainables.corpora.files import recordings_under
from trainables.corpora.options import Options
from trainables.errors import InputError, raise_if_any


class Clip(NamedTuple):
    path: str  # As it was given.
    speaker: str  # Empty if unknown.


def given_clips(paths: Any, speaker: Any = None) -> list[Clip]:
    """Pair one path or many with their speakers: one for all, or one for each."""
    paths = list(paths) if _is_many(paths) else [paths]
    strays = [repr(path) for path in paths if not isinstance(path, str | PathLike) or path == ""]
    raise_if_any("expected paths of audio, not", strays)
    speakers = list(speaker) if _is_many(speaker) else [speaker] * len(paths)
    if len(speakers) != len(paths):
        raise InputError(f"there are {len(speakers)} speakers for {len(paths)} paths")
    return [Clip(os.fspath(path), _speaker_id(each)) for path, each in zip(paths, speakers, strict=True)]


def find_clips(paths: Any, speaker: Any, speaker_table: str | PathLike[str] | None) -> list[Clip]:
    """Return the clips in the order given, with each folder replaced by the audio at any depth in it."""
    if speaker is not None and speaker_table is not None:
        raise InputError("give either `speaker` or `speaker_table`")
    clips = []
    for entry in given_clips(paths, speaker):
        files = recordings_under(Path(entry.path))
        clips += [entry._replace(path=str(file)) for file in files] or [entry]
    return clips if speaker_table is None else _with_speakers(clips, Path(speaker_table))


def _is_many(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str | bytes)


def _speaker_id(given: Any) -> str:
    """Return an id as text. pandas turns a column of integers into floats if one is missing."""
    if pd.isna(given):
        return ""
    return str(int(given) if isinstance(given, float) and given.is_integer() else given).strip()


def _with_speakers(clips: list[Clip], path: Path) -> list[Clip]:
    rows = list(read_clips("csv", path, Options(columns={"start": None, "end": None}))[0].itertuples())
    if not any(row.speaker for row in rows):
        raise InputError(f"{path} names no speaker; it needs the columns path and speaker")
    speaker_of = {Path(row.sound.path).resolve(): row.speaker for row in rows}
    files = {clip.path: Path(clip.path).resolve() for clip in clips}
    raise_if_any(
        f"{path}, whose paths start at its own folder, has no row for",
        [name for name, file in files.items() if file not in speaker_of and file.is_file()],
    )
    return [clip._replace(speaker=speaker_of.get(files[clip.path], "")) for clip in clips]
