"""Scoring, which is where test labels first meet a run, and what is tracked of each outcome."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis import store
from analysis.predictions import COLUMNS
from analysis.scores import accuracies
from grid.ledger import Outcome
from grid.selection import judge
from trainables.features.cache import Cost
from trainables.results import Result
from trainables.storage import fingerprint

LONGEST_ERROR = 2000


@dataclass(frozen=True)
class Record:
    key: str  # One MLflow run per key. Under the same key, only tags may change.
    name: str
    params: dict[str, Any]
    tags: dict[str, str]
    scores: dict[str, float]
    result: Result


def record_of(outcome: Outcome, cost: Cost | None) -> Record:
    """Without a `cost`, a run keeps the one that it has, which so outlives the feature cache."""
    cell, run, result, trial = outcome.cell, outcome.run, outcome.result, outcome.trial
    system = f"{cell.upstream} + {cell.name}"
    tags: dict[str, Any] = {
        **cell.coordinates,
        "kind": "final" if outcome.final else "trial",
        "system": system,
        "seed": run.seed,
        "source": cell.task.source,
        "target": cell.task.target,
        "device": result.device,
        "error": result.error[:LONGEST_ERROR],
        "trial": trial.number if trial else "",
        "run_id": run.id,
        "select": cell.search[0].select if cell.search else "none",
    }
    details: dict[str, Any] = {"folds": len(cell.task.folds)}
    scores = {"seconds": result.seconds}
    scored_by: object = None  # What its metrics follow from, beyond the run.
    if not result.error:
        merit = judge(run.problem, result)
        scores |= {"validation_ua": merit.validation_ua, "target_information": merit.target_information}
        counts = cell.task.class_counts(cell.fold, result.probabilities["target"])
        if trial and not outcome.final:
            scores |= {} if trial.pruned else {"objective": trial.objective}
            scores |= {} if trial.screened is None else {"screened": trial.screened}
            tags["collapsed"] = str(merit.collapsed).lower()
            # No metric, which would invite choosing by it.
            details["hindsight_ua"] = None if trial.pruned else accuracies(counts).get("ua")
            scored_by = trial.objective, trial.screened
        else:
            details |= {"class_counts": counts, **_negative_transport(outcome)}
            if not counts:
                predicted = Counter(cell.task.predicted(cell.fold, result.probabilities["target"]))
                details["predicted_counts"] = {label: predicted[label] for label in cell.task.labels}
            scores |= accuracies(counts)
            scored_by = counts
    if trial and not outcome.final:
        step = f"trial {trial.number}"
        details["searched"] = trial.values | run.method.derived()
        tags["pruned"] = str(trial.pruned).lower()
        tags["winner"] = str(outcome.winner).lower()
    else:
        step = f"seed {run.seed}"
        tags |= {"data": cell.task.summary, "mismatched": str(cell.task.mismatched).lower()}
        weights = [round(weight, 6) for weight in result.layer_weights]
        model = {"model": cell.model, "protocol": cell.task.protocol, "layer_weights": weights}
        tags[store.MODEL_TAG] = json.dumps(model, ensure_ascii=False)
        tags[store.COST_TAG] = json.dumps(asdict(cost)) if cost else ""
    tags[store.DETAILS_TAG] = json.dumps(details, ensure_ascii=False)
    return Record(
        key=fingerprint(cell.coordinates, step, run.id, scored_by, result.error),
        name=f"{cell.task.name} · {system} · fold {cell.fold.number} · {step}",
        params={"algorithm": run.method.name, **asdict(run.method), **run.method.derived(), "seed": run.seed},
        tags={name: str(value) for name, value in tags.items() if value != ""},
        scores=scores,
        result=result,
    )


def _negative_transport(outcome: Outcome) -> dict[str, float | None]:
    """Of the mass that reaches labelled target clips, the percentage that comes from another emotion.

    By chance, each class would send and receive the same mass, but to and from any other.
    """
    unknown: dict[str, float | None] = {"negative_transport": None}
    if (mass := outcome.result.views.get("transported")) is None:
        return unknown
    fold = outcome.cell.fold
    truth = np.array([fold.truth[clip] for clip in fold.problem.target[: len(mass)]])
    between = (truth[:, None] == outcome.cell.task.labels).T @ mass.astype(np.float64)
    if not between.any():
        return unknown
    between /= between.sum()
    return {
        "negative_transport": float(100 - 100 * between.trace()),
        "chance_transport": float(100 - 100 * between.sum(axis=0) @ between.sum(axis=1)),
    }


def embedding_map(outcomes: Iterable[Outcome]) -> pd.DataFrame:
    """A sample of both domains, from the first finished run of each system on each task with a mismatch."""
    tables = {}
    for outcome in outcomes:
        cell, views, problem = outcome.cell, outcome.result.views, outcome.run.problem
        key = cell.task.name, cell.upstream, cell.name
        if cell.task.mismatched and views and key not in tables:
            source, target = views["source_map"], views["target_map"]
            x, y = np.concatenate([source, target]).T
            labels = [cell.task.labels[label] for label in problem.train.labels[: len(source)]]
            labels += [cell.fold.truth[clip] for clip in problem.target[: len(target)]]
            domain = ["source"] * len(source) + ["target"] * len(target)
            point = {"seed": outcome.run.seed, "domain": domain, "label": labels, "x": x, "y": y}
            tables[key] = pd.DataFrame(cell.coordinates | {"run_id": outcome.run.id} | point)
    return pd.concat(tables.values(), ignore_index=True) if tables else pd.DataFrame()


def predictions(outcomes: Iterable[Outcome]) -> pd.DataFrame:
    tables = []
    for outcome in outcomes:
        if outcome.final and not outcome.result.error:
            task, fold = outcome.cell.task, outcome.cell.fold
            target = outcome.result.probabilities["target"]
            columns = {
                **outcome.cell.coordinates,
                "seed": outcome.run.seed,
                **{name: fold.test[name].array for name in ("clip", "speaker", "label")},
                "predicted": task.predicted(fold, target),
                **{f"p_{label}": target[fold.test["row"], index] for index, label in enumerate(task.labels)},
            }
            tables.append(pd.DataFrame(columns))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)
    return table.assign(**{name: table[name].mask(table[name] == "") for name in ("speaker", "label")})
