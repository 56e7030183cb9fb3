"""Speaker-disjoint folds and validation. Neither depends on a seed or on the order of the clips."""

import pandas as pd

from trainables.errors import InputError
from trainables.storage import fingerprint


def assign_folds(speakers: pd.Series, folds: int) -> pd.Series:
    """Each clip's fold: the speaker with the most clips goes to the emptiest fold, and so on."""
    sizes = speakers.value_counts()
    if folds > len(sizes):
        raise InputError(f"{folds} folds need {folds} speakers, but there are {len(sizes)}")
    loads = [0] * folds
    fold_of = {}
    for speaker in sorted(sizes.index, key=lambda speaker: (-sizes[speaker], fingerprint(speaker))):
        fold_of[speaker] = loads.index(min(loads))
        loads[fold_of[speaker]] += sizes[speaker]
    return speakers.map(fold_of)


def hold_out(clips: pd.DataFrame, share: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training and validation clips. A speaker whose leaving would take a class from training stays."""
    counts = pd.crosstab(clips["speaker"], clips["label"])
    wanted = max(1, round(share * len(counts)))
    remaining = counts.sum()
    held: list[str] = []
    for speaker in sorted(counts.index, key=lambda speaker: fingerprint("validation", speaker)):
        if len(held) < wanted and (remaining > counts.loc[speaker]).all():
            held.append(speaker)
            remaining -= counts.loc[speaker]
    if not held:
        raise InputError(
            f"none of the {len(counts)} training speaker(s) can be held out for validation "
            "without leaving training short of a class; more speakers are needed"
        )
    validating = clips["speaker"].isin(held)
    return clips[~validating], clips[validating]
