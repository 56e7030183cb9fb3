"""Decode a corpus's clips before training, to find those that cannot be used."""

from collections import defaultdict

import pandas as pd

from trainables.audio import AudioInfo
from trainables.audio.sound import repaired_digest
from trainables.corpora import Corpus
from trainables.corpora.audio_index import AudioIndex

TWO_LABELS = "the same audio with two labels"

type Faults = dict[str, list[str]]  # The descriptions of a corpus's faults, by kind.


def unusable_as(kind: str) -> str:
    """Return the reason under which clips with this kind of fault are listed as dropped."""
    return f"unusable: {kind}"


def screened(
    corpus: Corpus, wanted: pd.Series, index: AudioIndex, keep_silent: bool = False
) -> tuple[Corpus, Faults]:
    """Decode the `wanted` clips, and add their `AudioInfo` as columns.

    Return the corpus without its unusable clips, and their faults. With `keep_silent`, a silent clip without
    a label stays, as one of 0 seconds, for the speech detector to reject.
    """
    # A row whose file is missing is a fault whatever its label. It may be no clip at all, such as a total.
    files = index.digests([sound.path for sound in corpus.clips["sound"]])
    clips = corpus.clips[wanted | (pd.Series(files, corpus.clips.index) == "")]
    infos, faults, unusable = {}, defaultdict(list), defaultdict(list)
    for row, outcome in zip(clips.index, index.examine_all(clips["sound"].tolist()), strict=True):
        if isinstance(outcome, AudioInfo):
            infos[row] = outcome
        elif keep_silent and outcome.kind == "silent" and not clips["label"][row]:
            infos[row] = AudioInfo(0, clips["digest"][row], repaired=False, narrowband=False)
        else:
            faults[outcome.kind].append(str(outcome))
            unusable[outcome.kind].append(row)
    measured = pd.DataFrame(infos.values(), index=list(infos), columns=AudioInfo._fields)
    clips = corpus.clips.join(measured)
    repaired = [row for row, each in infos.items() if each.repaired]
    clips.loc[repaired, "digest"] = list(map(repaired_digest, clips["digest"][repaired]))

    if not corpus.reader.has_relabelled_copies:
        labelled = clips[clips["samples"].notna() & (clips["label"] != "")]
        relabelled = labelled.drop_duplicates(["samples", "label"])["samples"]
        for _, same in labelled[labelled["samples"].isin(relabelled[relabelled.duplicated()])].groupby(
            "samples"
        ):
            copies = [f"{each.sound} ({each.label})" for each in same.itertuples()]
            faults[TWO_LABELS].append(" and ".join(copies))
            unusable[TWO_LABELS] += list(same.index)
    skipped = {unusable_as(kind): clips["clip"][rows].tolist() for kind, rows in unusable.items()}
    kept = clips.drop([row for rows in unusable.values() for row in rows])
    return corpus.keeping(kept, skipped), faults
