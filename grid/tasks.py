"""A task's clips, parted into what a method may see and the labels that only scoring sees."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from grid.study import Study, TaskSpec
from trainables.corpora import READERS
from trainables.corpora.splits import assign_folds, hold_out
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
    target: str  # The source again, for a task with folds.
    labels: list[str]
    folds: list[Fold]
    summary: str
    protocol: str = ""  # The reader's name, if the task is the paper's own on the whole corpus.

    def predicted(self, fold: Fold, probabilities: np.ndarray) -> np.ndarray:
        return np.array(self.labels)[probabilities[fold.test["row"]].argmax(axis=1)]


def build_task(name: str, study: Study, corpora: Mapping[str, pd.DataFrame]) -> Task:
    spec = study.tasks[name]
    labels = spec.labels or study.labels
    source = _spelled_as(labels, corpora[spec.source])
    labelled = source[source["label"].isin(labels)]
    if absent := [label for label in labels if label not in set(labelled["label"])]:
        found = ", ".join(sorted(set(source["label"]) - {""})) or "none"
        raise InputError(f"{spec.source} has no clip labelled {', '.join(absent)}; its labels are: {found}")
    refuse(
        f"speaker-disjoint splits need a speaker for each clip of {spec.source}, but these have none",
        list(labelled["clip"][labelled["speaker"] == ""]),
    )
    words = [_census(study, spec.source, source, labelled)]
    if spec.target is None:
        assert spec.folds is not None
        fold_of = assign_folds(labelled["speaker"], spec.folds)
        folds = []
        for number in range(spec.folds):
            test = labelled[fold_of == number]
            seen = source[source["speaker"].isin(test["speaker"])] if spec.keep_other_emotions else test
            folds.append(_fold(number, labelled[fold_of != number], test, seen, labels, spec.validation))
        words.append(
            f"{spec.folds} speaker-disjoint folds. Adapting methods see a fold's test clips, unlabelled."
        )
    else:
        target = _spelled_as(labels, corpora[spec.target])
        test = target[target["label"].isin([*labels, ""])]
        if test.empty:
            found = ", ".join(sorted(set(target["label"])))
            raise InputError(f"{spec.target} has no clip with the task's labels; its labels are: {found}")
        folds = [
            _fold(0, labelled, test, target if spec.keep_other_emotions else test, labels, spec.validation)
        ]
        words += [_census(study, spec.target, target, test), *_transfer_remarks(spec, labelled, target, test)]
    summary = " ".join([f"Classes: {', '.join(labels)}.", *words])
    return Task(name, spec.source, spec.target or spec.source, labels, folds, summary)


def _spelled_as(labels: list[str], clips: pd.DataFrame) -> pd.DataFrame:
    spelling = {label.casefold(): label for label in labels}
    return clips.assign(label=[spelling.get(label.casefold(), label) for label in clips["label"]])


def _fold(
    number: int,
    training: pd.DataFrame,
    test: pd.DataFrame,
    seen: pd.DataFrame,
    labels: list[str],
    share: float,
) -> Fold:
    index_of = {label: index for index, label in enumerate(labels)}
    if absent := index_of.keys() - set(training["label"]):
        raise InputError(
            f"fold {number} tests every speaker who has clips labelled {', '.join(sorted(absent))}"
        )
    train, validation = hold_out(training, share)
    sides = pd.concat([side.drop_duplicates("digest") for side in (train, validation, seen)])
    shared = sides[sides["digest"].duplicated(keep=False)].groupby("digest")["path"]
    refuse("the same audio is on both sides of a split", [" and ".join(paths) for _, paths in shared])

    def labelled(clips: pd.DataFrame) -> Labelled:
        ordered = clips.sort_values(["digest", "label"])
        return Labelled(tuple(ordered["digest"]), tuple(index_of[label] for label in ordered["label"]))

    target = sorted(set(seen["digest"]))
    problem = Problem(len(index_of), labelled(train), labelled(validation), tuple(target))
    rows = pd.Index(target).get_indexer(test["digest"])
    return Fold(number, problem, test[["clip", "speaker", "label"]].assign(row=rows))


def _census(study: Study, name: str, corpus: pd.DataFrame, kept: pd.DataFrame) -> str:
    speakers = len(set(kept["speaker"]) - {""})
    words = f"{name}: {len(kept)} clips" + (f" of {speakers} speakers" if speakers else "")
    others = corpus["label"].drop(kept.index).replace("", "unlabelled").value_counts()
    if not others.empty:
        commonest = [f"{label:.40} {count}" for label, count in others.head(10).items()]
        words += f"; {others.sum()} more are left out ({', '.join(commonest)}{', …' * (len(others) > 10)})"
    if (published := READERS[study.corpora[name].reader].published_clips) not in (None, len(corpus)):
        words += f"; {len(corpus)} were found where {published} are expected"
    return f"{words}."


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
