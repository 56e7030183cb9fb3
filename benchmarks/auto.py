"""The methods on uneven targets, what thirty checked clips tell, and every method's calibration.

python -m benchmarks.auto [uneven] [one_source] [coverage] [calibration] [encoders] [--upstream NAME]

It resamples the targets of `open-pooled`, whose corpora must be in $SERGRID_DATA.
"""

import argparse
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations, product
from typing import Any

import numpy as np
import pandas as pd
import torch

from analysis.statistics.scores import accuracies, count_classes, macro_f1
from analysis.statistics.uncertainty import exact_interval
from grid.config.loading import load_study
from grid.planning.missing_features import missing_shards
from grid.planning.plan import SystemOnFold, make_plan
from search_spaces import STUDIES, read_yaml
from trainables import devices
from trainables.calibration import fitted_factor, sharpened
from trainables.features.extract import extract
from trainables.methods import Auto, Linear, Method
from trainables.methods.base import Fitted, Weights
from trainables.problem import Labelled, Problem
from trainables.training.inputs import TimeMeans
from trainables.training.monitor import Monitor

NEUTRAL, ANGRY = 0, 2
DRAWS, CHECKED_CLIPS, COVERAGE_DRAWS = 4, 30, 50
FAINT = 0.4  # The fraction of the distance between the emotions that a faint target keeps.
BINS = 10
ENCODERS = "source", "adabn", "sot"
ENCODER_TARGETS = (
    "even",
    "70% neutral",
    "90% neutral",
    "all neutral",
    "one emotion per speaker",
    "even, no speaker ids",
)
PAPER = {"recipe": "paper", "encoder": "mlp"}
CALIBRATED = {
    "linear": {},
    "standardize": {},
    "coral": {},
    "probe": {"steps": 2000},
    **{f"{name}-paper": {"method": name} | PAPER for name in ["source", "adabn", "dat", "dasl", "sot"]},
}
CPU = torch.device("cpu")


class CachingAuto(Auto):
    """`auto`, computing what depends only on the source once for all of a task's targets."""

    def on_source(self, inputs: TimeMeans, side: Labelled, classes: int) -> Weights:
        return _once(("source", side), lambda: Auto.on_source(self, inputs, side, classes))

    def unadapted(self, inputs: TimeMeans, problem: Problem) -> Weights:
        return _once(("linear", problem.train), lambda: Auto.unadapted(self, inputs, problem))

    def calibration_factor(self, on_train: Weights, inputs: TimeMeans, problem: Problem) -> float:
        key = "factor", problem.train, bool(problem.target_speakers)
        return _once(key, lambda: Auto.calibration_factor(self, on_train, inputs, problem))


AUTO = CachingAuto()
_computed: dict[object, Any] = {}


def _once(key: object, compute: Callable[[], Any]) -> Any:
    if key not in _computed:
        _computed[key] = compute()
    return _computed[key]


@dataclass(frozen=True)
class Target:
    kind: str
    problem: Problem  # With nothing stated.
    labels: np.ndarray
    shares: tuple[float, ...]  # As a user who knows the recordings would state them.
    inputs: TimeMeans

    def checked(self, draw: int) -> Problem:
        rows = np.sort(np.random.default_rng(draw).choice(len(self.labels), CHECKED_CLIPS, replace=False))
        return replace(
            self.problem, checked=Labelled(self.problem.target, tuple(self.labels.tolist())).at(rows)
        )

    def by_auto(self, problem: Problem) -> tuple[Fitted, np.ndarray]:
        fitted = AUTO.solve(self.inputs, problem)
        return fitted, AUTO.predict(fitted.weights, self.inputs, problem.target, problem.target_speakers)

    def scores(self, probabilities: np.ndarray, problem: Problem) -> dict[str, float]:
        labels, scored = (
            np.delete(each, problem.checked_rows, axis=0) for each in (self.labels, probabilities)
        )
        predicted = scored.argmax(axis=1)
        by_confidence = np.array_split(np.argsort(scored.max(axis=1)), BINS)
        gaps = (scored.max(axis=1) - (predicted == labels)).take
        return accuracies(count_classes(labels, predicted)) | {
            "f1": macro_f1(labels, predicted),
            "ece": 100 * sum(abs(gaps(rows).sum()) for rows in by_confidence) / len(labels),
            "overconfidence": 100 * float(np.mean(scored.max(axis=1) - (predicted == labels))),
        }


def dominated(label: int, share: float) -> tuple[float, ...]:
    return tuple(share if n == label else (1 - share) / 3 for n in range(4))


def targets(system: SystemOnFold, draws: int = DRAWS) -> Iterator[Target]:
    whole = system.fold.problem
    inputs = TimeMeans(system.features, sorted(whole.clips), CPU).aligned(whole.pool)
    labels = pd.Index(system.task.labels).get_indexer([system.fold.truth[clip] for clip in whole.target])
    speakers, everything, even = np.array(whole.target_speakers), np.arange(len(labels)), dominated(0, 0.25)

    def target(kind: str, rows: np.ndarray, shares: tuple[float, ...], told: bool = True) -> Target:
        rows = np.sort(rows)
        ids = tuple(pd.factorize(speakers[rows])[0].tolist()) if told else ()
        problem = replace(
            whole, target=tuple(np.take(whole.target, rows).tolist()), target_speakers=ids, shares=()
        )
        return Target(kind, problem, labels[rows], shares, inputs)

    def mostly(label: int, share: float, random: np.random.Generator) -> np.ndarray:
        common, others = everything[labels == label], everything[labels != label]
        return np.r_[common, random.choice(others, round(len(common) * (1 - share) / share), replace=False)]

    yield target("even", everything, even)
    for draw in range(draws):
        random = np.random.default_rng(draw)
        yield target("90% neutral", rows := mostly(NEUTRAL, 0.9, random), dominated(NEUTRAL, 0.85))
        yield target("90% neutral, stated as 70%", rows, dominated(NEUTRAL, 0.7))
        yield target("90% neutral, no speaker ids", rows, dominated(NEUTRAL, 0.85), told=False)
        yield target("70% neutral", rows := mostly(NEUTRAL, 0.7, random), dominated(NEUTRAL, 0.7))
        yield target("70% neutral, stated as 90%", rows, dominated(NEUTRAL, 0.9))
        yield target("70% neutral, stated as 50%", rows, dominated(NEUTRAL, 0.5))
        yield target("70% angry", mostly(ANGRY, 0.7, random), dominated(ANGRY, 0.7))
        yield target("a class is absent", everything[labels != draw], dominated(draw, 0))
        shown = random.permutation(speakers.max() + 1) % 4
        yield target("one emotion per speaker", everything[labels == shown[speakers]], even)
    yield target("all neutral", everything[labels == NEUTRAL], dominated(NEUTRAL, 1))
    yield target("even, no speaker ids", everything, even, told=False)
    yield replace(target("even, faint", everything, even), inputs=_fainter(inputs, whole.target, labels))


def _fainter(inputs: TimeMeans, clips: tuple[str, ...], labels: np.ndarray) -> TimeMeans:
    """Move each emotion's mean towards the others', as a stand-in for natural speech."""
    faint, rows = copy(inputs), inputs.rows(clips)
    faint.table = inputs.table.clone()
    centre = inputs.table[:, rows].mean(dim=1, keepdim=True)
    for own in (rows[labels == label] for label in set(labels)):
        faint.table[:, own] -= (1 - FAINT) * (inputs.table[:, own].mean(dim=1, keepdim=True) - centre)
    return faint


@cache
def systems(upstream: str, pooled: bool, methods: tuple[str, ...] = ("auto",)) -> list[SystemOnFold]:
    study = read_yaml(STUDIES["open-pooled"])
    study |= {"upstreams": [upstream], "methods": {name: CALIBRATED.get(name, {}) for name in methods}}
    if not pooled:
        pairs = permutations(study["corpora"], 2)
        study["tasks"] = {
            f"{source}-to-{target}": {"source": source, "target": target} for source, target in pairs
        }
    plan = make_plan(load_study(study))
    for shard in missing_shards(plan, plan.systems):
        extract(shard, CPU)
    return plan.systems


def _show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.astype(float).round(1).to_string()}", flush=True)


def uneven(upstream: str, pooled: bool = True) -> None:
    rows = []
    for system in systems(upstream, pooled):
        for number, target in enumerate(targets(system)):
            problems = {}
            if pooled or "," not in target.kind:
                problems["stated"] = replace(target.problem, shares=target.shares)
            if "stated as" not in target.kind and problems:
                problems |= {"linear": target.problem, "nothing stated": target.problem}
                problems |= {"30 checked": target.checked(number)} if pooled else {}
            for name, problem in problems.items():
                if name == "linear":
                    found = Linear().predict(
                        AUTO.unadapted(target.inputs, problem), target.inputs, problem.target
                    )
                else:
                    found = target.by_auto(problem)[1]
                rows.append(
                    {"kind": target.kind, "task": system.task.name, "system": name}
                    | target.scores(found, problem)
                )
    means = pd.DataFrame(rows).groupby(["kind", "task", "system"], sort=False).mean()
    for score in ("wa", "f1", "ua", "ece"):
        _show(
            f"{score}, mean of the tasks",
            means[score].groupby(["kind", "system"], sort=False).mean().unstack(),
        )
    gains = (means.xs("nothing stated", level="system") - means.xs("linear", level="system"))[["wa", "f1"]]
    _show(
        "With nothing stated, the lesser gain over linear in wa and f1", gains.min(axis="columns").unstack(0)
    )
    _show("By task", means.loc[["even", "90% neutral"]].query("system != 'linear'").sort_index())


def one_source(upstream: str) -> None:
    uneven(upstream, pooled=False)


def coverage(upstream: str) -> None:
    rows = []
    for system in systems(upstream, True):
        for target in (each for each in targets(system, draws=1) if each.kind in ("even", "90% neutral")):
            for draw in range(COVERAGE_DRAWS):
                fitted, found = target.by_auto(problem := target.checked(draw))
                assert fitted.held_out is not None
                right = np.sum(fitted.held_out.argmax(axis=1) == problem.checked.labels)
                low, high = exact_interval(right, np.array(CHECKED_CLIPS))
                true = target.scores(found, problem)["wa"]
                measured = {
                    "covered": 100 * (low <= true <= high),
                    "bias": 100 * right / CHECKED_CLIPS - true,
                }
                rows.append({"kind": target.kind, "task": system.task.name, "width": high - low} | measured)
    table = pd.DataFrame(rows)
    _show(f"The interval from {CHECKED_CLIPS} checked clips", table.groupby(["kind", "task"]).mean())
    _show(f"Of all {len(table) // 2} draws", table.drop(columns="task").groupby("kind").mean())


def calibration(upstream: str) -> None:
    rows, everything = [], systems(upstream, True, ("auto", *CALIBRATED))
    for system in (system for system in everything if system.name == "auto"):
        for target in (each for each in targets(system, draws=1) if each.kind in ("even", "90% neutral")):
            stated = replace(target.problem, shares=target.shares)
            problems = {"stated": stated, "30 checked": target.checked(0), "nothing stated": target.problem}
            beliefs = {name: target.by_auto(problem)[1] for name, problem in problems.items()}
            for other in (each for each in everything if each.task is system.task and each is not system):
                for name, problem in problems.items():
                    found = _predicted(other, problem)
                    calibrated = sharpened(found, fitted_factor(found, beliefs[name]))
                    place = {"kind": target.kind, "method": other.name}
                    rows.append(place | {"told": name, "ece": target.scores(calibrated, problem)["ece"]})
                rows.append(place | {"told": "uncalibrated", "ece": target.scores(found, problem)["ece"]})
    _show(
        "ece, mean of the tasks",
        pd.DataFrame(rows).pivot_table("ece", "method", ["kind", "told"], sort=False),
    )


def encoders(upstream: str) -> None:
    rows, everything = [], systems(upstream, True, ("auto", *ENCODERS))
    for system in (system for system in everything if system.name == "auto"):
        others = [each for each in everything if each.task is system.task and each is not system]
        for target in (each for each in targets(system, draws=1) if each.kind in ENCODER_TARGETS):
            problems = {"stated": replace(target.problem, shares=target.shares)}
            if target.kind in ("even", "90% neutral"):
                problems["nothing stated"] = target.problem
            for (told, problem), other in product(problems.items(), others):
                place = {"kind": target.kind, "told": told, "method": other.name}
                rows.append(place | target.scores(_predicted(other, problem), problem))
    for score in ("wa", "f1"):
        table = pd.DataFrame(rows).pivot_table(score, ["kind", "told"], "method", sort=False)
        _show(f"{score}, mean of the tasks", table)


def _predicted(system: SystemOnFold, problem: Problem) -> np.ndarray:
    method: Method = system.method
    target = problem.target, problem.target_speakers

    def compute() -> np.ndarray:
        inputs = method.inputs(system.features, sorted(problem.clips), CPU).aligned(problem.pool)
        [fitted] = method.fit(inputs, [(problem, 0)], Monitor())
        weights = (
            method.with_statistics_of(fitted.weights, inputs, *target) if method.adabn else fitted.weights
        )
        return method.predict(weights, inputs, *target)

    return _once((system.name, problem.key, *method.reads(problem)), compute)


def main() -> None:
    parts = {part.__name__: part for part in (uneven, one_source, coverage, calibration, encoders)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {', '.join(parts)}")
    parser.add_argument("--upstream", default="whisper-base")
    arguments = parser.parse_args()
    devices.prepare("cpu", threads=1)
    for name in arguments.parts or parts:
        parts[name](arguments.upstream)


if __name__ == "__main__":
    main()
