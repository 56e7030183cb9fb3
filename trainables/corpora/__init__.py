"""Corpora: each reader turns one layout into the same table of clips."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from trainables.corpora import (
    cmu_mosei,
    crema_d,
    emodb,
    iemocap,
    jtes,
    msp_improv,
    msp_podcast,
    nemo,
    ravdess,
    table,
)
from trainables.corpora.clips import NO_AUDIO, NO_LABEL, Clip, Dropped, Found
from trainables.corpora.splits import Split
from trainables.errors import InputError, refuse
from trainables.storage import file_digest


@dataclass(frozen=True)
class Reader:
    read: Callable[[Path], Found]
    published_clips: int | None = None
    splits: Mapping[str, Split] = field(default_factory=dict)
    remark: str = ""  # What anyone who reads a score on this corpus should know.


READERS = {
    "emodb": Reader(emodb.read, 535),
    "ravdess": Reader(ravdess.read, 1440),
    "nemo": Reader(nemo.read, 4481),
    "crema-d": Reader(crema_d.read, 7442),
    "iemocap": Reader(iemocap.read, 10039, iemocap.SPLITS),
    "msp-improv": Reader(msp_improv.read, 8438, msp_improv.SPLITS),
    "msp-podcast": Reader(msp_podcast.read, 73042, msp_podcast.SPLITS),
    "cmu-mosei": Reader(cmu_mosei.read, 23259, cmu_mosei.SPLITS, cmu_mosei.REMARK),
    "jtes": Reader(jtes.read, 20000, jtes.SPLITS),
    "csv": Reader(table.read),
}


@dataclass(frozen=True, eq=False)
class Corpus:
    reader: Reader
    clips: pd.DataFrame  # A row per `Clip`, with its `digest`. A missing label or speaker is "".
    dropped: dict[str, list[str]]  # The names of the clips that cannot be used, by the reason.

    @property
    def found(self) -> int:
        """The count to set against the published one, which includes the clips that are known to be bad."""
        bad = [names for why, names in self.dropped.items() if why not in (NO_AUDIO, NO_LABEL)]
        return len(self.clips) + sum(map(len, bad))


def read_corpus(reader: str, path: Path) -> Corpus:
    found = READERS[reader].read(path)
    clips = [each for each in found if isinstance(each, Clip)]
    if not clips:
        raise InputError(f"{path} lists no clips that the `{reader}` reader takes")
    digests, problems = {}, []
    for file in dict.fromkeys(clip.sound.path for clip in clips):
        try:
            digests[file] = file_digest(file)
        except OSError as error:
            problems.append(f"{file}: {error.strerror}")
    refuse("some audio files cannot be opened", problems)
    rows = [{**vars(clip), "digest": clip.sound.digest(digests[clip.sound.path])} for clip in clips]
    dropped: dict[str, list[str]] = {}
    for each in found:
        if isinstance(each, Dropped):
            dropped.setdefault(each.why, []).append(each.clip)
    return Corpus(READERS[reader], pd.DataFrame(rows), dropped)
