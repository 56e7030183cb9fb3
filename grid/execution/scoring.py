"""Scoring finished runs against the test labels, which the runs themselves never see."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from analysis.sources.predictions import COLUMNS
from analysis.statistics.scores import accuracies, macro_f1
from grid.execution.calibration import calibration
from grid.execution.state import Outcome
from grid.planning.plan import Plan
from grid.planning.task_summary import shares_words
from grid.search.criteria import judge
from trainables.audio.speech import NO_SPEECH
from trainables.calibration import sharpened
from trainables.corpora.cutting import are_stretches
from trainables.corpora.options import file_paths

NOTE = "note"


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)  # Used only by the report.
    basis: object = None  # What the metrics depend on besides the run. It is part of the MLflow key.
    collapsed: bool | None = None  # Only for trials.


def score(outcome: Outcome) -> Scores:
    task, fold, result, trial = outcome.system.task, outcome.system.fold, outcome.result, outcome.trial
    if result.error:
        return Scores()
    merit = judge(outcome.run.problem, result)
    metrics = {"validation_ua": merit.validation_ua, "target_information": merit.target_information}
    counts = task.class_counts(fold, result.probabilities["target"])
    if trial and not outcome.final:
        metrics |= {} if trial.pruned else {"objective": trial.objective}
        metrics |= {} if trial.screened is None else {"screened": trial.screened}
        # A trial's test UA is not logged as a metric, which would invite selecting by it.
        hindsight = {"hindsight_ua": None if trial.pruned else accuracies(counts).get("ua")}
        return Scores(metrics, hindsight, (trial.objective, trial.screened), merit.collapsed)
    predicted, labels = task.predicted(fold, result.probabilities["target"]), fold.test["label"].to_numpy()
    details: dict[str, Any] = {"class_counts": counts, **_negative_transport(outcome)}
    if counts:
        # Also in the details, because a completed MLflow run gains no new metric.
        metrics["f1"] = details["f1"] = macro_f1(labels[labels != ""], predicted[labels != ""])
    if not counts or task.checked:
        clips = Counter(predicted[fold.test["speech"].to_numpy()])
        details["predicted_counts"] = {label: clips[label] for label in task.labels}
    return Scores(metrics | accuracies(counts), details | _on_the_target(outcome), counts)


def _on_the_target(outcome: Outcome) -> dict[str, Any]:
    """Return what was assumed about the target, and what is known of it without test labels."""
    task, problem, result = outcome.system.task, outcome.run.problem, outcome.result
    facts: dict[str, Any] = {}
    if problem.shares:
        facts["stated_shares"] = shares_words(task.labels, problem.shares)
    if "shares" in result.views:
        facts["used_shares"] = shares_words(task.labels, tuple(result.views["shares"].tolist()))
    if "source_agreement" in result.views:
        facts["source_agreement"] = 100 * float(result.views["source_agreement"].mean())
    if task.checked:
        held_out = result.probabilities.get("checked", result.probabilities["target"][problem.checked_rows])
        right = int(np.sum(held_out.argmax(axis=1) == np.array(problem.checked.labels)))
        facts["checked"] = {"right": right, "clips": len(held_out), "words": task.checked.words}
    return facts


def _negative_transport(outcome: Outcome) -> dict[str, float | None]:
    """Return the percent of the mass sent to labelled target clips that comes from another emotion.

    The chance level keeps the mass that each class sends and receives, but pairs them independently.
    """
    unknown: dict[str, float | None] = {"negative_transport": None}
    if (mass := outcome.result.views.get("transported")) is None:
        return unknown
    fold = outcome.system.fold
    truth = np.array([fold.truth[clip] for clip in fold.problem.target[: len(mass)]])
    between = (truth[:, None] == outcome.system.task.labels).T @ mass.astype(np.float64)
    if not between.any():
        return unknown
    between /= between.sum()
    return {
        "negative_transport": float(100 - 100 * between.trace()),
        "chance_transport": float(100 - 100 * between.sum(axis=0) @ between.sum(axis=1)),
    }


def embedding_map(outcomes: Iterable[Outcome]) -> pd.DataFrame:
    """Return 2-D points of both domains, from each system's first finished run on each mismatched task."""
    tables = {}
    for outcome in outcomes:
        system, views, problem = outcome.system, outcome.result.views, outcome.run.problem
        key = system.task.name, system.upstream, system.name
        if system.task.mismatched and "source_map" in views and key not in tables:
            source, target = views["source_map"], views["target_map"]
            x, y = np.concatenate([source, target]).T
            labels = [system.task.labels[label] for label in problem.train.labels[: len(source)]]
            labels += [system.fold.truth[clip] for clip in problem.target[: len(target)]]
            domain = ["source"] * len(source) + ["target"] * len(target)
            point = {"seed": outcome.run.seed, "domain": domain, "label": labels, "x": x, "y": y}
            tables[key] = pd.DataFrame(system.coordinates | {"run_id": outcome.run.id} | point)
    return pd.concat(tables.values(), ignore_index=True) if tables else pd.DataFrame()


def predictions(outcomes: Iterable[Outcome]) -> pd.DataFrame:
    """Return the table of `predictions.parquet`: a row for each test clip of each final run.

    A clip without speech has a `note`, a column that is absent otherwise. Unless the clip has a label, it
    has no prediction.
    """
    tables = []
    for outcome in outcomes:
        if outcome.final and not outcome.result.error:
            task, fold = outcome.system.task, outcome.system.fold
            target = outcome.result.probabilities["target"]
            calibrated = sharpened(target[fold.test["row"]], calibration(outcome).factor)
            answers = {
                "predicted": task.predicted(fold, target),
                **{f"p_{label}": calibrated[:, index] for index, label in enumerate(task.labels)},
            }
            clips = (
                pd.concat([fold.test, fold.unpredicted]).sort_index() if len(fold.unpredicted) else fold.test
            )
            columns = {
                **outcome.system.coordinates,
                "seed": outcome.run.seed,
                **{name: clips[name] for name in ("clip", "speaker", "label")},
                **{name: pd.Series(values, fold.test.index) for name, values in answers.items()},
                NOTE: np.where(clips["speech"], "", NO_SPEECH),
            }
            tables.append(pd.DataFrame(columns, clips.index))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=[*COLUMNS, NOTE])
    emptied = {name: table[name].mask(table[name] == "") for name in ("speaker", "label", NOTE)}
    table = _with_last(NOTE, table.assign(**emptied))
    return table if table[NOTE].notna().any() else table.drop(columns=NOTE)


def with_further_columns(table: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Add where each stretch lies in its recording, and the other columns of the corpora's tables.

    A name that is taken gets the prefix `table_`.
    """
    has_notes = NOTE in table
    for columns_of in (_places, _table_columns):
        parts = {task.name: columns_of(plan.corpora[task.target].clips) for task in plan.tasks}
        further = pd.concat(parts, names=["task", "clip"])
        names = {
            name: "table_" * (name in table or name.startswith(("p_", "table_"))) + name for name in further
        }
        table = table.join(further.rename(columns=names), on=["task", "clip"]) if names else table
    return _with_last(NOTE, table) if has_notes else table


def _places(clips: pd.DataFrame) -> pd.DataFrame:
    stretches = clips[are_stretches(clips)]
    places = [
        {"recording": recording, "start": sound.times[0], "end": sound.times[1]}
        for recording, sound in zip(file_paths(stretches), stretches["sound"], strict=True)
    ]
    return pd.DataFrame(places, index=stretches["clip"])


def _table_columns(clips: pd.DataFrame) -> pd.DataFrame:
    further = pd.DataFrame(clips["further"].tolist(), index=clips["clip"], dtype="str")
    return further.mask(further == "")


def _with_last(column: str, table: pd.DataFrame) -> pd.DataFrame:
    return table[[*table.columns.drop(column), column]]
