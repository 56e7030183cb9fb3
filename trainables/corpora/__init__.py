"""Read a corpus. Each reader turns one layout on disk into the same table of clips."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from trainables.corpora.audio_index import AudioIndex
from trainables.corpora.clips import NO_AUDIO, NO_LABEL, Clip, Dropped
from trainables.corpora.listings import CONTROL
from trainables.corpora.options import Options, apply_options, require_classes, with_speakers_spelled_once
from trainables.corpora.readers import (
    Reader,
    banglaser,
    cmu_mosei,
    crema_d,
    emobox,
    emodb,
    esd,
    folder,
    iemocap,
    jtes,
    lhotse,
    meld,
    msp_improv,
    msp_podcast,
    nemo,
    ravdess,
    savee,
    table,
    tess,
)
from trainables.corpora.splits import GIVEN, Split, given_split, with_plain_parts
from trainables.errors import InputError, error_context, raise_if_any

READERS = {
    "emodb": emodb.READER,
    "ravdess": ravdess.READER,
    "nemo": nemo.READER,
    "banglaser": banglaser.READER,
    "crema-d": crema_d.READER,
    "tess": tess.READER,
    "savee": savee.READER,
    "esd": esd.READER,
    "meld": meld.READER,
    "iemocap": iemocap.READER,
    "msp-improv": msp_improv.READER,
    "msp-podcast": msp_podcast.READER,
    "cmu-mosei": cmu_mosei.READER,
    "jtes": jtes.READER,
    "csv": table.READER,
    "folder": folder.READER,
    "emobox": emobox.READER,
    "lhotse": lhotse.READER,
}


@dataclass(frozen=True, eq=False)
class Corpus:
    """A corpus as it was read: its usable clips, and those that were dropped."""

    reader: Reader
    # A row for each `Clip`, with its `digest`. Screening adds the fields of `AudioInfo`.
    # A missing label or speaker is "".
    clips: pd.DataFrame
    dropped: dict[str, list[str]]  # For each reason, the names of the clips that cannot be used.
    options: Options = field(default_factory=Options)

    @property
    def found(self) -> int:
        """The number of clips to compare with the published count, which includes known bad clips."""
        bad = [names for why, names in self.dropped.items() if why not in (NO_AUDIO, NO_LABEL)]
        return len(self.clips) + sum(map(len, bad))

    def keeping(self, clips: pd.DataFrame, dropped: Mapping[str, list[str]]) -> "Corpus":
        """Return the corpus with these clips, and with more names among its dropped ones."""
        more = {why: self.dropped.get(why, []) + names for why, names in dropped.items()}
        return replace(self, clips=clips, dropped=self.dropped | more)

    def split(self, name: str, clips: pd.DataFrame) -> Split:
        return given_split(clips) if name == GIVEN else self.reader.splits[name]


def read_corpus(
    name: str, path: Path, options: Options | None = None, index: AudioIndex | None = None
) -> Corpus:
    """Read a corpus with the named reader and hash its files. `screened` then finds the unusable clips."""
    options = options or Options()
    clips, dropped = read_clips(name, path, options)
    sounds = clips["sound"].tolist()
    files = (index or AudioIndex()).digests([sound.path for sound in sounds])
    digests = [sound.digest(file) for sound, file in zip(sounds, files, strict=True)]
    return Corpus(READERS[name], clips.assign(digest=digests), dropped, options)


def read_clips(name: str, path: Path, options: Options) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Return a corpus's clips, and the names of the dropped ones by reason. No audio is opened."""
    reader = READERS[name]
    found = reader.read(path, **{key: getattr(options, key) for key in reader.takes})
    clips = [each for each in found if isinstance(each, Clip)]
    if not options.skip_unusable:
        raise_if_any(
            f"{path}: clips are listed twice, with another label, speaker or split; fix that, or give the "
            "corpus `skip_unusable: true`",
            [each.fault for each in found if isinstance(each, Dropped) and each.fault],
        )
    if not clips:
        raise InputError(f"{path} has no clips that the `{name}` reader takes")
    raise_if_any(
        "file names are not plain UTF-8 text; rename them",
        [ascii(each.clip) for each in found if CONTROL.search(each.clip)],
    )
    rows = apply_options(options, pd.DataFrame(map(vars, clips)))
    if reader.is_general:
        rows = with_plain_parts(with_speakers_spelled_once(rows))
        with error_context(str(path)):
            require_classes(rows["label"])
    dropped: dict[str, list[str]] = {}
    for each in found:
        if isinstance(each, Dropped):
            dropped.setdefault(each.why, []).append(each.clip)
    return rows, dropped
