"""A task and its folds. A fold separates what a method may see from the labels that only scoring sees."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.statistics.scores import ClassCounts, count_classes
from grid.config.task import TaskSpec
from grid.planning.checked import Checked
from trainables.audio import Sound
from trainables.corpora.noise import NoiseFolder
from trainables.corpora.splits import Sides, first_speakers
from trainables.errors import InputError
from trainables.problem import UNKNOWN_SPEAKER, Labelled, Problem

SHOWN = ["clip", "speaker", "label", "speech"]


@dataclass(frozen=True)
class SideSize:
    """The size of a fold's training, validation or test set."""

    clips: dict[str, int]  # By label. Clips that are not scored have the label "".
    speakers: int  # Known speakers only.


@dataclass(frozen=True, eq=False)
class Fold:
    """One split of a task's clips. Methods receive only `problem`."""

    number: int
    problem: Problem
    # `clip, speaker, label, speech`, and each clip's `row` in the target's probabilities.
    test: pd.DataFrame
    sounds: dict[str, Sound]  # The audio of the tested side, by digest, with any noise.
    truth: dict[str, str]  # The labels of the tested side, by digest. Only scoring and the report read them.
    speakers: tuple[str, ...]  # The speaker id of each number in `problem.target_speakers`.
    sizes: tuple[SideSize, ...]  # Training, validation and test.
    unpredicted: pd.DataFrame  # `clip, speaker, label, speech` of the clips with neither speech nor a label.
    renamed: dict[str, str]  # The digests of the clips whose long pauses are cut out, by their earlier ones.


@dataclass(frozen=True, eq=False)
class Task:
    """A task of the study, resolved against the data."""

    name: str
    sources: list[str]
    target: str  # For a task within one corpus, this is the source.
    labels: list[str]
    folds: list[Fold]
    notes: list[str]  # What a reader should know about the task's data, a sentence or two each.
    mismatched: bool  # Whether the test clips are from another corpus, noisy or shortened.
    protocol: str = ""  # The reader's name, if the split, labels and clip counts all match the paper's.
    noise: NoiseFolder | None = None
    checked: Checked | None = None
    tested_audio: frozenset[str] = frozenset()  # Hashes of the samples, before any noise.
    block: str = ""  # Tasks whose test clips overlap share a block, which counts once in the ranks.
    detects_speech: bool = (
        False  # Whether its target, and its export, give no emotion to clips without speech.
    )

    @property
    def has_clips_without_speech(self) -> bool:
        return any(len(fold.unpredicted) or not fold.test["speech"].all() for fold in self.folds)

    @property
    def summary(self) -> str:
        """The classes and the notes as one paragraph, for MLflow, the report and exports."""
        return " ".join([f"Classes: {', '.join(self.labels)}.", *self.notes])

    def predicted(self, fold: Fold, probabilities: np.ndarray) -> np.ndarray:
        """Return the most probable label of each of the fold's test clips."""
        return np.array(self.labels)[probabilities[fold.test["row"]].argmax(axis=1)]

    def class_counts(self, fold: Fold, probabilities: np.ndarray) -> ClassCounts:
        """Count the predictions against the labels, over the test clips that have one."""
        labels = fold.test["label"].to_numpy()
        return count_classes(labels[labels != ""], self.predicted(fold, probabilities)[labels != ""])


def make_fold(
    number: int,
    sides: Sides,
    seen: pd.DataFrame,
    labels: list[str],
    spec: TaskSpec,
    noise: NoiseFolder | None,
    checked: Checked | None = None,
) -> Fold:
    """Build a fold from its sides.

    `seen` holds the clips on the tested side that adapting methods may see without labels: the test clips,
    and with `keep_other_emotions` the clips of other emotions too. It has the columns of `heard`.

    Clips are sorted by digest, so run ids do not depend on file names or on the order of a table. That is
    the digest from before any pauses are cut out.
    """
    assert sides.validation is not None
    train, validation = (side.sort_values(["digest", "label"]) for side in (sides.train, sides.validation))
    seen = _without_pauses(_degraded(seen, spec, noise) if spec.degraded else seen)
    test, adapted = seen.loc[sides.test.index], seen[seen["speech"]]
    if checked:
        test = test.assign(label=test["label"].mask(test["samples"].isin(checked.answers), ""))
    if spec.adapt_on:
        adapted = adapted[first_speakers(adapted["speaker"], spec.adapt_on)]
        test = test[~test["speaker"].isin(adapted["speaker"]) & ~test["digest"].isin(adapted["digest"])]
        if not test["speech"].any():
            raise InputError("`adapt_on` leaves no clip with the task's labels to test")
    test, unpredicted = test[are_predicted(test)], test[~are_predicted(test)]
    adapted = adapted.sort_values(["with_pauses", "speaker"]).drop_duplicates("digest")
    target = tuple(adapted["digest"].tolist())
    unseen = tuple(sorted(set(test["digest"].tolist()) - set(target)))
    speakers, ids = speaker_numbers(adapted)
    known = checked.known(test) if checked else test[:0]
    problem = Problem(
        len(labels),
        _labelled(train, labels),
        _labelled(validation, labels),
        target,
        speakers,
        unseen,
        source_speakers=speaker_numbers(pd.concat([train, validation]))[0],
        shares=spec.class_shares(labels),
        checked=_labelled(known, labels),
    )
    rows = pd.Index(target + unseen).get_indexer(test["digest"])
    digests = seen["digest"].tolist()
    sounds, truth = (dict(zip(digests, seen[name].tolist(), strict=True)) for name in ("sound", "label"))
    sizes = tuple(map(_size, (train, validation, test)))
    renamed = {old: new for old, new in zip(seen["with_pauses"].tolist(), digests, strict=True) if old != new}
    tested = test[SHOWN].assign(row=rows)
    return Fold(number, problem, tested, sounds, truth, ids, sizes, unpredicted[SHOWN], renamed)


def are_predicted(clips: pd.DataFrame) -> pd.Series:
    """Return a mask of the clips that get a prediction. One that has a label is scored, speech or not."""
    return clips["speech"] | (clips["label"] != "")


def _size(clips: pd.DataFrame) -> SideSize:
    _, speakers = speaker_numbers(clips[clips["speaker_known"]])
    return SideSize(clips["label"].value_counts().to_dict(), len(speakers))


def _labelled(clips: pd.DataFrame, labels: list[str]) -> Labelled:
    numbers = pd.Index(labels).get_indexer(clips["label"]).tolist()
    corpora = clips["corpus"].tolist() if "corpus" in clips else ()
    return Labelled(tuple(clips["digest"].tolist()), tuple(numbers), tuple(corpora))


def speaker_numbers(clips: pd.DataFrame) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Return each clip's speaker as a number, and the speaker id of each number.

    The same id in two corpora counts as two people.
    """
    speakers = clips["speaker"].mask(clips["speaker"] == "")
    numbers, ids = pd.factorize(
        clips["corpus"].astype(str) + "/" + speakers if "corpus" in clips else speakers
    )
    return tuple(np.where(numbers < 0, UNKNOWN_SPEAKER, numbers).tolist()), tuple(ids)


def _without_pauses(clips: pd.DataFrame) -> pd.DataFrame:
    """Return the clips without their long pauses. The column `with_pauses` keeps their former digests."""
    changed = [
        sound.without(digest, pauses) if pauses else (sound, digest)
        for sound, digest, pauses in zip(
            clips["sound"], clips["digest"].tolist(), clips["pauses"], strict=True
        )
    ]
    sounds, digests = zip(*changed, strict=True)
    return clips.assign(with_pauses=clips["digest"], sound=sounds, digest=digests)


def _degraded(clips: pd.DataFrame, spec: TaskSpec, noise: NoiseFolder | None) -> pd.DataFrame:
    """Return the clips shortened and with noise added as the task asks, under new digests."""
    changed = []
    for sound, digest in zip(clips["sound"], clips["digest"].tolist(), strict=True):
        added = noise.draw(digest, spec.noise.snr_db, spec.noise.seed) if noise and spec.noise else None
        changed.append(sound.degraded(digest, spec.shorten_to, added))
    sounds, digests = zip(*changed, strict=True)
    return clips.assign(sound=sounds, digest=digests)
