"""A task's clips, parted into what a method may see and the labels that only scoring sees."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from grid.study import Study, TaskSpec
from trainables.corpora import Corpus
from trainables.corpora.splits import Sides, Split, assign_folds, hold_out
from trainables.errors import InputError, refuse
from trainables.problem import Labelled, Problem


@dataclass(frozen=True, eq=False)
class Fold:
    number: int
    problem: Problem
    test: pd.DataFrame  # `clip, speaker, label`, and each clip's `row` in `problem.target`.


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    source: str
    target: str  # The source again, for a task within one corpus.
    labels: list[str]
    folds: list[Fold]
    summary: str
    protocol: str = ""  # The reader's name, if the task is the paper's in split, labels and counts.

    def predicted(self, fold: Fold, probabilities: np.ndarray) -> np.ndarray:
        return np.array(self.labels)[probabilities[fold.test["row"]].argmax(axis=1)]


def build_task(name: str, study: Study, corpora: Mapping[str, Corpus]) -> Task:
    spec = study.tasks[name]
    labels = spec.labels or study.labels
    source = _spelled_as(labels, corpora[spec.source].clips)
    labelled = source[source["label"].isin(labels)]
    if absent := _absent(labels, labelled):
        found = ", ".join(sorted(set(source["label"]) - {""})) or "none"
        raise InputError(f"{spec.source} has no clip labelled {absent}; its labels are: {found}")
    refuse(
        f"speaker-disjoint splits need a speaker for each clip of {spec.source}, but these have none",
        list(labelled["clip"][labelled["speaker"] == ""]),
    )
    words = [_census(spec.source, corpora[spec.source], labelled)]
    protocol = ""
    if spec.target is not None:
        target = _spelled_as(labels, corpora[spec.target].clips)
        test = target[target["label"].isin([*labels, ""])]
        if test.empty:
            found = ", ".join(sorted(set(target["label"])))
            raise InputError(f"{spec.target} has no clip with the task's labels; its labels are: {found}")
        parted = [(Sides(labelled, test), target)]
        words += [
            _census(spec.target, corpora[spec.target], test),
            *_transfer_remarks(spec, labelled, target, test),
        ]
    else:
        if spec.split is not None:
            split = corpora[spec.source].reader.splits[spec.split]
            parted = [(split.sides(labelled, part), source[source["part"] == part]) for part in split.tests]
            words.append(split.words)
            if split.published:
                remark, as_published = _against_the_paper(split, parted[0][0], labelled, labels)
                words.append(remark)
                protocol = study.corpora[spec.source].reader if as_published else ""
        else:
            assert spec.folds is not None
            fold_of = assign_folds(labelled["speaker"], spec.folds)
            each = [Sides(labelled[fold_of != n], labelled[fold_of == n]) for n in range(spec.folds)]
            parted = [(sides, source[source["speaker"].isin(sides.test["speaker"])]) for sides in each]
            words.append(f"{spec.folds} speaker-disjoint folds.")
        words.append("Adapting methods see a fold's test clips, unlabelled.")
    folds = [
        _fold(
            number, sides, all_emotions if spec.keep_other_emotions else sides.test, labels, spec.validation
        )
        for number, (sides, all_emotions) in enumerate(parted)
    ]
    summary = " ".join([f"Classes: {', '.join(labels)}.", *words])
    return Task(name, spec.source, spec.target or spec.source, labels, folds, summary, protocol)


def _spelled_as(labels: list[str], clips: pd.DataFrame) -> pd.DataFrame:
    spelling = {label.casefold(): label for label in labels}
    return clips.assign(label=[spelling.get(label.casefold(), label) for label in clips["label"].tolist()])


def _absent(labels: list[str], clips: pd.DataFrame) -> str:
    present = set(clips["label"].unique())
    return ", ".join(label for label in labels if label not in present)


def _fold(number: int, sides: Sides, seen: pd.DataFrame, labels: list[str], share: float) -> Fold:
    train, validation, test = sides.train, sides.validation, sides.test
    if absent := _absent(labels, train):
        raise InputError(
            f"fold {number} leaves out of training every speaker who has clips labelled {absent}"
        )
    if validation is None:
        # A clip of an unknown speaker could be a training speaker's.
        _, validation = hold_out(train[train["speaker_known"]], share)
        train = train.drop(validation.index)
    clips = pd.concat([side.drop_duplicates("digest") for side in (train, validation, seen)])
    shared = clips[clips["digest"].duplicated(keep=False)].groupby("digest")["sound"]
    refuse("the same audio is on both sides of a split", [" and ".join(map(str, same)) for _, same in shared])
    index_of = {label: index for index, label in enumerate(labels)}

    def labelled(clips: pd.DataFrame) -> Labelled:
        ordered = clips.sort_values(["digest", "label"])
        return Labelled(tuple(ordered["digest"].tolist()), tuple(ordered["label"].map(index_of).tolist()))

    target = sorted(set(seen["digest"].tolist()))
    problem = Problem(len(index_of), labelled(train), labelled(validation), tuple(target))
    rows = pd.Index(target).get_indexer(test["digest"])
    return Fold(number, problem, test[["clip", "speaker", "label"]].assign(row=rows))


def _census(name: str, corpus: Corpus, kept: pd.DataFrame) -> str:
    speakers = len(set(kept["speaker"][kept["speaker_known"]].unique()) - {""})
    words = f"{name}: {len(kept)} clips" + (f" of {speakers} speakers" if speakers else "")
    others = corpus.clips["label"].drop(kept.index).replace("", "unlabelled").value_counts()
    if not others.empty:
        commonest = [f"{label:.40} {count}" for label, count in others.head(10).items()]
        words += f"; {others.sum()} more are left out ({', '.join(commonest)}{', …' * (len(others) > 10)})"
    if (published := corpus.reader.published_clips) == corpus.found:
        words += f"; {published} were found, as expected"
    elif published:
        words += f"; {corpus.found} were found where {published} are expected"
    words += "".join(f"; {len(names)} dropped ({why})" for why, names in corpus.dropped.items())
    if anonymous := (~kept["speaker_known"]).sum():
        words += (
            f". {anonymous} of the clips are of unknown speakers: they are grouped by recording and never "
            "validate, but their speakers may be on both sides of a split"
        )
    return f"{words}. {corpus.reader.remark}".strip()


def _against_the_paper(
    split: Split, sides: Sides, clips: pd.DataFrame, labels: list[str]
) -> tuple[str, bool]:
    """Words for the split's counts, and whether it is the task that was published."""
    assert split.published
    offered = clips["part"].isin([*split.train, *split.validation]).drop(sides.test.index).sum()
    words = f"That is {offered} clips to train and validate on, and {len(sides.test)} to test"
    same_labels = {label.casefold() for label in labels} == set(split.labels)
    same_counts = (offered, len(sides.test)) == split.published
    if not same_labels:
        words += f"; the paper's classes are {', '.join(split.labels)}"
    elif same_counts:
        words += ", as published"
    else:
        words += f", where {split.published[0]} and {split.published[1]} are published"
    if unused := len(clips) - offered - len(sides.test):
        words += f"; {unused} are unused"
    used = len(sides.train) + (0 if sides.validation is None else len(sides.validation))
    if used < offered:
        parts = " and ".join(split.overlapping)
        words += f". {offered - used} clips of {parts} are left out of training, as their speakers are tested"
    return f"{words}.", same_labels and same_counts


def _transfer_remarks(
    spec: TaskSpec, source: pd.DataFrame, target: pd.DataFrame, test: pd.DataFrame
) -> list[str]:
    remarks = ["Adapting methods see the target's clips, unlabelled, and are tested on them."]
    if len(test) < len(target):
        remarks.append(
            "The target's other emotions stay in for adaptation, and are not scored."
            if spec.keep_other_emotions
            else "The target's labels serve only to leave out its other emotions, and to score."
        )
    if unlabelled := (test["label"] == "").sum():
        remarks.append(f"{unlabelled} target clips have no label: they get a prediction, and no score.")
    if namesakes := len(set(source["speaker"]) & set(test["speaker"])):
        remarks.append(
            f"{namesakes} speaker ids occur in both corpora, and are taken to be different people."
        )
    return remarks
