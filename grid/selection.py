"""How a search judges a trial. Only `oracle` lets a test label steer it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trainables.metrics import information, unweighted_accuracy
from trainables.problem import Problem
from trainables.results import Result

Criterion = Literal["agreement", "validation", "information", "oracle"]

COLLAPSED_SHARE = 0.98
BEST_OBJECTIVE = 200
FAILED_OBJECTIVE = -BEST_OBJECTIVE - 1.0  # What the sampler is told, so that it keeps away.


@dataclass(frozen=True)
class Merit:
    validation_ua: float
    target_information: float
    collapsed: bool


def judge(problem: Problem, result: Result) -> Merit:
    target = _adapted_on(problem, result)
    return Merit(
        validation_ua=unweighted_accuracy(problem.validation.labels, result.probabilities["validation"]),
        target_information=information(target),
        collapsed=bool(np.bincount(target.argmax(axis=1)).max() >= COLLAPSED_SHARE * len(target)),
    )


def agreement(problem: Problem, result: Result, reference: Result) -> float:
    """The UA that the result would have if the reference's probabilities were right."""
    beliefs = _adapted_on(problem, reference)
    chosen = np.eye(problem.classes)[_adapted_on(problem, result).argmax(axis=1)]
    return 100 * float(np.mean((beliefs * chosen).sum(axis=0) / beliefs.sum(axis=0)))


def _adapted_on(problem: Problem, result: Result) -> np.ndarray:
    return result.probabilities["target"][: len(problem.target)].astype(np.float64)
