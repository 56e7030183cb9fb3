"""Scoring, which is where test labels first meet a run, and what is tracked of each outcome."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from analysis import store
from analysis.predictions import COLUMNS
from analysis.scores import accuracies, count_classes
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
    }
    details: dict[str, Any] = {"folds": len(cell.task.folds)}
    scores = {"seconds": result.seconds}
    if not result.error:
        merit = judge(run.problem, result)
        scores |= {"validation_ua": merit.validation_ua, "target_information": merit.target_information}
        if outcome.final:
            labels = cell.fold.test["label"].to_numpy()
            predicted = cell.task.predicted(cell.fold, result.probabilities["target"])
            details["class_counts"] = count_classes(labels[labels != ""], predicted[labels != ""])
            scores |= accuracies(details["class_counts"])
        else:
            scores["objective"] = merit.objective
            tags["collapsed"] = str(merit.collapsed).lower()
    if trial and not outcome.final:
        step = f"trial {trial.number}"
        details["searched"] = trial.values | run.method.derived()
        tags["winner"] = str(outcome.winner).lower()
    else:
        step = f"seed {run.seed}"
        tags["data"] = cell.task.summary
        weights = [round(weight, 6) for weight in result.layer_weights]
        model = {"model": cell.model, "protocol": cell.task.protocol, "layer_weights": weights}
        tags[store.MODEL_TAG] = json.dumps(model, ensure_ascii=False)
        tags[store.COST_TAG] = json.dumps(asdict(cost)) if cost else ""
    tags[store.DETAILS_TAG] = json.dumps(details, ensure_ascii=False)
    return Record(
        key=fingerprint(cell.coordinates, step, run.id, details.get("class_counts"), result.error),
        name=f"{cell.task.name} · {system} · fold {cell.fold.number} · {step}",
        params={"algorithm": run.method.name, **asdict(run.method), **run.method.derived(), "seed": run.seed},
        tags={name: str(value) for name, value in tags.items() if value != ""},
        scores=scores,
        result=result,
    )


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
