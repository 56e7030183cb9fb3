"""What MLflow should hold for each search, trial and final run: tags, parameters, metrics and artifacts."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from html import escape
from typing import Any

import numpy as np

from analysis.sources import store
from analysis.sources.tracked import ORACLE_MARK
from grid import environment
from grid.config.study import Study
from grid.execution.scoring import score
from grid.execution.state import Outcome, StudyState, Underway
from grid.planning.folds import Fold, Task
from grid.planning.plan import Plan, SystemOnFold
from grid.search.generations import Candidate, Search, Trial
from trainables.features.cache import Cost, FeatureStore
from trainables.files import fingerprint
from trainables.problem import Curves
from trainables.runs import Run

REFRESH_SECONDS = 1
LONGEST_ERROR, LONGEST_DATASET_NAME = 2000, 500
SOURCE_TAGS = {"mlflow.source.name": "sergrid run", "mlflow.source.type": "LOCAL"}
MATRIX_HEAD = """<!doctype html><meta charset="utf-8"><title>Confusion matrix</title>
<style>body{font:14px sans-serif;background:#fff;color:#000}table{border-collapse:collapse}
td,th{padding:8px 14px;text-align:right}small{display:block}</style>
<p>Rows are true labels and columns are predictions. Cells show clips, and their share of the row.</p>"""


@dataclass(frozen=True)
class Dataset:
    """The clips on one side of a fold."""

    side: str
    name: str
    digest: str
    clips: int


@dataclass(frozen=True, kw_only=True)
class Record:
    """One MLflow run. MLflow cannot change a parameter or a point, so a run's later records only add them."""

    work: str  # Identifies the run from before it starts.
    key: str = ""  # Identifies a stored result and its scores. If those change, MLflow keeps both runs.
    parent: str = ""  # The `work` of a trial's search.
    name: str
    status: str
    started: float
    ended: float | None = None
    tags: dict[str, Any]  # None and "" stand for no tag.
    params: dict[str, str]
    datasets: tuple[Dataset, ...] = ()
    scores: dict[str, float] = field(default_factory=dict)
    curves: Curves = field(default_factory=dict)
    artifacts: dict[str, str] = field(default_factory=dict)  # Each file's text, by its name.


class Tracker:
    """Turns the study's state into `records` on the caller's thread. Other threads read only those."""

    def __init__(self, state: StudyState, uri: str) -> None:
        self._state, self.uri, self._due = state, uri, 0.0
        self.records: list[Record] = []
        self._by_system: dict[SystemOnFold, list[Record]] = {}
        self._scored: dict[tuple[object, ...], Record] = {}  # So that each result is scored once.
        self._cost_of = cache(FeatureStore.cost)  # It reads the header of every shard.
        self._datasets_of = cache(_datasets)
        self._began = time.time()

    def refresh(self) -> None:
        """Update the systems that have advanced. Calls are skipped, to take at most a fifth of the time."""
        if (start := time.monotonic()) >= self._due:
            self.update(self._state.advanced_systems())
            self._due = time.monotonic() + max(REFRESH_SECONDS, 4 * (time.monotonic() - start))

    def update(
        self, systems: list[SystemOnFold] | None = None, running: bool = True, costs: bool = True
    ) -> None:
        """Update these systems, or all. `costs` may be read only once the features are extracted."""
        for system in self._state.plan.systems if systems is None else systems:
            datasets = self._datasets_of(system.task, system.fold)
            self._by_system[system] = [
                replace(
                    record,
                    status="KILLED" if record.status == "RUNNING" and not running else record.status,
                    datasets=datasets,
                )
                for record in self._of_system(system, costs)
            ]
        self.records = [record for records in self._by_system.values() for record in records]

    def _of_system(self, system: SystemOnFold, costs: bool) -> Iterator[Record]:
        state = self._state
        outcomes, underway = list(state.outcomes_in(system)), list(state.underway_in(system))
        if (search := state.search(system)) and (outcomes or underway):
            yield _of_search(state, system, search, outcomes, underway)
        yield from (_of_underway(state, each) for each in underway)
        for outcome in outcomes:
            cost = self._cost_of(system.features) if outcome.final and costs else None
            number = outcome.trial.number if outcome.trial else None
            identity = system, number, outcome.run.id, outcome.winner, outcome.result.error, cost
            if identity not in self._scored:
                self._scored[identity] = _of_outcome(state, outcome, cost, self._began)
            yield self._scored[identity]


def _of_search(
    state: StudyState, system: SystemOnFold, search: Search, outcomes: list[Outcome], underway: list[Underway]
) -> Record:
    winner, halt = search.winner(), state.halt(search)
    results = [each.result for each in outcomes if not each.final] or [each.result for each in outcomes]
    status = "FAILED" if halt else "RUNNING" if search.advance() else "FINISHED"
    values = winner.values | winner.run.method.derived() if winner else {}
    name, tags = _name_and_tags(state.plan, system, "search", "search", halt or "")
    return Record(
        work=fingerprint(system.coordinates, search.key),
        name=name,
        status=status,
        started=min([each.started for each in results] + [each.started for each in underway]),
        ended=max(each.started + each.seconds for each in results) if status == "FINISHED" else None,
        tags=tags | {"trial": winner.number if winner else None},
        params={"algorithm": system.method.name} | {name: str(value) for name, value in values.items()},
        scores={"objective": winner.objective} if winner else {},
    )


def _of_underway(state: StudyState, underway: Underway) -> Record:
    """Return the record of a run that has no outcome yet. `_of_outcome` completes it."""
    system, run, trial, error = underway.system, underway.run, underway.candidate, underway.error
    search, task, short = state.search(system), system.task, trial and trial.short
    step = f"trial {trial.number}" if trial else f"seed {run.seed}"
    parent = fingerprint(system.coordinates, search.key) if search else ""
    # A final run's `work` must not depend on the settings that its search will choose.
    base = trial.full.id if trial else [system.run(run.seed).id, system.search and system.search[0].trials]
    name, tags = _name_and_tags(state.plan, system, "trial" if trial else "final", step, error)
    attempts = [state.result(each) for each in (short, run) if each and error]
    traceback = "".join(result.traceback for result in attempts if result)
    tags |= {"seed": run.seed, "run_id": run.id, "traceback": traceback[-store.LONGEST_TAG :]}
    final = {"data": task.summary[: store.LONGEST_TAG], "mismatched": task.mismatched, "block": task.block}
    # A trial's short run has its own learning-rate schedule, so it is not the start of the full one.
    runs = {"curve/short/": short} if short else {}
    runs |= {"curve/": run} if run != short else {}
    # The UI's Compare plots the metric that was logged first, so a point holds that place until it is known.
    first = {store.COMMON_OBJECTIVE: [(-1, math.nan)]} if trial else {}
    return Record(
        work=fingerprint(system.coordinates, step, parent, base),
        parent=parent if trial else "",
        name=name,
        status="FAILED" if error else "RUNNING",
        started=underway.started,
        tags=tags | ({"trial": trial.number} if trial else final),
        # A trial's number of steps is not known until it is pruned or promoted.
        params=dict(_params(run).items() & _params(short or run).items()) | _searched(system, trial),
        curves=first
        | {
            prefix + re.sub(r"[^\w -]", "_", curve): points  # MLflow refuses most other characters.
            for prefix, each in runs.items()
            for curve, points in state.curves(each).items()
        },
    )


def _of_outcome(state: StudyState, outcome: Outcome, cost: Cost | None, began: float) -> Record:
    """Without a `cost`, the MLflow run keeps the one it has, so deleting the feature cache loses nothing.

    It also keeps its environment if it was trained before this command `began`, perhaps on another machine.
    """
    system, run, result, scores = outcome.system, outcome.run, outcome.result, score(outcome)
    trial = None if outcome.final else outcome.trial
    record = _of_underway(state, Underway(system, run, trial, result.started, result.error))
    details = {"folds": len(system.task.folds), **scores.details}
    tags = record.tags | {"device": result.device, "trial": outcome.trial and outcome.trial.number}
    metrics = {"seconds": result.seconds, **scores.metrics}
    params = _params(run) | _searched(system, trial)
    if trial:
        details["searched"] = trial.values | run.method.derived()
        tags |= {"pruned": trial.pruned, "winner": outcome.winner, "collapsed": scores.collapsed}
        tags["outcome"] = _outcome_of(trial, outcome.winner, scores.collapsed)
        metrics[store.COMMON_OBJECTIVE] = _common_objective(trial)
    else:
        weights = [round(weight, 6) for weight in result.layer_weights]
        model = {"model": system.model, "protocol": system.task.protocol, "layer_weights": weights}
        tags |= store.json_tags(store.MODEL_TAG, model)
        tags |= store.json_tags(store.COST_TAG, asdict(cost)) if cost else {}
        tags |= _environment_tags() if result.started >= began and not outcome.crashed else {}
    step = f"trial {trial.number}" if trial else f"seed {run.seed}"
    key = fingerprint(system.coordinates, step, run.id, scores.basis, result.error)
    return replace(
        record,
        key="" if outcome.crashed else key,
        status="FAILED" if result.error else "FINISHED",
        ended=result.started + result.seconds,
        tags=tags | store.json_tags(store.DETAILS_TAG, details),
        params={"algorithm": run.method.name, "seed": str(run.seed)} if outcome.halted else params,
        scores={} if outcome.crashed else metrics,
        curves={} if outcome.halted else record.curves,
        artifacts={} if trial or outcome.crashed else _artifacts(state.plan.study, outcome),
    )


def _outcome_of(trial: Trial, winner: bool, collapsed: bool | None) -> str:
    if trial.objective < 0:
        return "collapsed" if collapsed else "failed"
    return "winner" if winner else "pruned" if trial.pruned else "complete"


def _common_objective(trial: Trial) -> float:
    """Return the objective after the training that every trial gets, or 0 if it collapsed or failed.

    The search's own penalty of 200 would leave the sound trials one colour in a plot.
    """
    objective = trial.objective if trial.screened is None else trial.screened
    return objective if min(objective, trial.objective) >= 0 else 0.0


def _searched(system: SystemOnFold, trial: Candidate | None) -> dict[str, str]:
    """Return a trial's searched values as parameters, and the logarithms of those on a logarithmic range."""
    params = {}
    for name, value in trial.values.items() if trial else ():
        if isinstance(value, float):  # A narrow column would cut off an exponent.
            params[name] = np.format_float_positional(value, trim="0")
        if system.search and system.search[1].ranges[name].get("log"):
            params[store.LOG_PREFIX + name] = f"{math.log10(value):.3f}"
    return params


def _datasets(task: Task, fold: Fold) -> tuple[Dataset, ...]:
    source, target = fold.problem.source, fold.problem.target + fold.problem.unseen
    sources = ", ".join(task.sources)[:LONGEST_DATASET_NAME]
    return (
        Dataset("source", sources, fingerprint(source.clips, source.labels)[:8], len(source.clips)),
        Dataset("target", task.target, fingerprint(target)[:8], len(target)),
    )


def _environment_tags() -> dict[str, Any]:
    commit = environment.commit()
    facts = {"versions": environment.versions(), "commit": commit, "machine": environment.machine()}
    return {**store.json_tags(store.ENVIRONMENT_TAG, facts), "mlflow.source.git.commit": commit}


def _name(plan: Plan, system: SystemOnFold, kind: str, step: str) -> str:
    """Name a run, beginning with what tells it from its neighbours, as the UI cuts long names short."""
    study, oracle = plan.study, bool(system.search and system.search[0].select == "oracle")
    parts = [
        (system.name + ORACLE_MARK * oracle, len(study.methods) > 1 or oracle),
        (system.upstream, len(study.upstreams) > 1),
        (system.task.name, len(plan.tasks) > 1),
        (f"fold {system.fold.number}", len(system.task.folds) > 1),
    ]
    parts = [*parts, (step, len(study.seeds) > 1)] if kind == "final" else [(step, True), *parts]
    return " · ".join(text for text, _ in sorted(parts, key=lambda part: not part[1]))


def _name_and_tags(
    plan: Plan, system: SystemOnFold, kind: str, step: str, error: str
) -> tuple[str, dict[str, Any]]:
    task, label = system.task, f"{system.upstream} + {system.name}"
    select = system.search[0].select if system.search else "none"
    tags = {"kind": kind, "current": True, "system": label, "select": select, "error": error[:LONGEST_ERROR]}
    tags |= store.json_tags(store.RANGES_TAG, system.search[1].ranges) if system.search else {}
    tags |= SOURCE_TAGS | {"source": ", ".join(task.sources), "target": task.target}
    return _name(plan, system, kind, step), system.coordinates | tags


def _params(run: Run) -> dict[str, str]:
    values = {"algorithm": run.method.name, **asdict(run.method), **run.method.derived(), "seed": run.seed}
    return {name: str(value) for name, value in values.items()}


def _artifacts(study: Study, outcome: Outcome) -> dict[str, str]:
    """Return a final run's config, and its confusion matrix as a page that the MLflow UI displays."""
    system, run, task, fold = outcome.system, outcome.run, outcome.system.task, outcome.system.fold
    spec = study.tasks[task.name].model_dump(mode="json", exclude_none=True)
    [upstream] = [entry for entry in study.upstreams if entry.name == system.upstream]
    config = {
        "run_id": run.id,
        "task": {"name": task.name, **spec, "labels": task.labels},
        "fold": fold.number,
        "seed": run.seed,
        "upstream": upstream.model_dump(mode="json", exclude_none=True)
        | {"revision": system.features.upstream.revision, "whole_clips": study.whole_clips},
        "method": {"name": system.name, "method": run.method.name, **asdict(run.method)},
    }
    files = {"config.json": json.dumps(config, indent=2, ensure_ascii=False) + "\n"}
    if not outcome.result.error and any(truth := fold.test["label"].tolist()):
        predicted = task.predicted(fold, outcome.result.probabilities["target"]).tolist()
        files["confusion-matrix.html"] = _matrix(task.labels, Counter(zip(truth, predicted, strict=True)))
    return files


def _matrix(labels: list[str], pairs: Counter[tuple[str, str]]) -> str:
    parts = [MATRIX_HEAD, "<table><tr><td>", *(f"<th>{escape(label)}" for label in labels)]
    for label in labels:
        counts = [pairs[label, predicted] for predicted in labels]
        if total := sum(counts):
            parts.append(f"\n<tr><th>{escape(label)}")
            for count in counts:
                style = f"background:rgba(8,81,156,{count / total:.2f})" + ";color:#fff" * (
                    count > 0.6 * total
                )
                parts.append(f'<td style="{style}">{count}<small>{count / total:.0%}</small>')
    return "".join([*parts, "</table>\n"])
