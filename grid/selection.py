"""How a trial is judged, with no test or target label."""

from dataclasses import dataclass

import numpy as np

from trainables.metrics import information, unweighted_accuracy
from trainables.problem import Problem
from trainables.results import Result

COLLAPSED_SHARE = 0.98
BEST_OBJECTIVE = 200
FAILED_OBJECTIVE = -BEST_OBJECTIVE - 1.0  # What the sampler is told, so that it keeps away.


@dataclass(frozen=True)
class Merit:
    validation_ua: float
    target_information: float
    collapsed: bool

    @property
    def objective(self) -> float:
        """A collapsed trial falls below every other."""
        return self.validation_ua + self.target_information - BEST_OBJECTIVE * self.collapsed


def judge(problem: Problem, result: Result) -> Merit:
    target = result.probabilities["target"].astype(np.float64)
    return Merit(
        validation_ua=unweighted_accuracy(problem.validation.labels, result.probabilities["validation"]),
        target_information=information(target),
        collapsed=bool(np.bincount(target.argmax(axis=1)).max() >= COLLAPSED_SHARE * len(target)),
    )
