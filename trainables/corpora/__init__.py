"""Corpora: each reader turns one layout into the same table of clips."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from trainables.corpora import emodb, nemo, ravdess, table
from trainables.corpora.clips import Clip
from trainables.errors import InputError, refuse
from trainables.storage import file_digest


@dataclass(frozen=True)
class Reader:
    read: Callable[[Path], list[Clip]]
    published_clips: int | None = None


READERS = {
    "emodb": Reader(emodb.read, 535),
    "ravdess": Reader(ravdess.read, 1440),
    "nemo": Reader(nemo.read, 4481),
    "csv": Reader(table.read),
}


def read_corpus(reader: str, path: Path) -> pd.DataFrame:
    """A row per clip: `clip, path, label, speaker, digest`. An unknown label or speaker is ""."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    rows, problems = [], []
    for clip in READERS[reader].read(path):
        try:
            rows.append({**vars(clip), "digest": file_digest(clip.path)})
        except OSError as error:
            problems.append(f"{clip.path}: {error.strerror}")
    refuse("some audio files cannot be opened", problems)
    if not rows:
        raise InputError(f"{path} lists no clips that the `{reader}` reader takes")
    return pd.DataFrame(rows)
