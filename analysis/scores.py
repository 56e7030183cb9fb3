"""UA and WA, and a system's score on a task."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from analysis.ranks import rank

ClassCounts = dict[str, list[int]]  # Label -> [clips recognised, clips].


@dataclass(frozen=True)
class Comparison:
    """All that a report shows. Scores have a row per system and a column per task."""

    title: str
    scores: pd.DataFrame
    metric: str = "score"
    description: str = ""
    cells: pd.DataFrame | None = None  # As `task_scores` gives them.
    corpus_of: dict[str, str] = field(default_factory=dict)  # Task -> the corpus that it tests on.
    data: dict[str, str] = field(default_factory=dict)  # Task -> words on its clips.
    winners: list[dict] = field(default_factory=list)
    failures: list[dict] = field(default_factory=list)

    @cached_property
    def blocks(self) -> pd.DataFrame:
        """A column per tested corpus: tasks that share their test clips are not independent evidence."""
        scored = self.scores.dropna(axis="columns", how="all")
        return scored.T.groupby(lambda task: self.corpus_of.get(task, task), sort=False).mean(skipna=False).T

    @cached_property
    def ranks(self) -> pd.DataFrame:
        return rank(self.blocks)


def count_classes(labels: Iterable[str], predicted: Iterable[str]) -> ClassCounts:
    pairs = Counter(zip(labels, predicted, strict=True))
    totals = Counter(label for label, _ in pairs.elements())
    return {label: [pairs[label, label], total] for label, total in sorted(totals.items())}


def accuracies(*folds: ClassCounts) -> dict[str, float]:
    """UA over the classes present, and WA, of the folds' pooled predictions, in percent."""
    hits: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    for counts in folds:
        for label, (recognised, clips) in counts.items():
            hits[label] += recognised
            totals[label] += clips
    if not totals:
        return {}
    recalls = [hits[label] / totals[label] for label in totals]
    return {"ua": 100 * sum(recalls) / len(recalls), "wa": 100 * hits.total() / totals.total()}


def task_scores(finals: pd.DataFrame) -> pd.DataFrame:
    """By system and task: folds pooled for each seed, then the mean and deviation over the seeds.

    A seed counts only if all its folds finished. Its other folds alone would be another test set.
    """
    rows = []
    for (system, task), runs in finals.groupby(["system", "task"]):
        finished = runs[runs["status"] == "finished"].groupby("seed")
        whole = [folds for _, folds in finished if len(folds) == folds["folds"].iloc[0]]
        seeds = pd.DataFrame([accuracies(*folds["class_counts"]) for folds in whole], columns=["ua", "wa"])
        seeds = seeds.astype(float)
        rows.append(
            {"system": system, "task": task, **seeds.mean(), "ua_std": seeds["ua"].std()}
            | {"seeds": len(seeds), "seeds_tried": runs["seed"].nunique()}
        )
    return pd.DataFrame(rows).set_index(["system", "task"])
