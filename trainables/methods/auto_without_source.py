"""`auto` in two halves: learn all that it needs from the source, and adapt to any target without it."""

from dataclasses import asdict, dataclass, field, replace

import torch

from trainables.methods.auto import Auto, knows_speakers
from trainables.methods.base import Weights
from trainables.problem import Labelled, Problem
from trainables.training.inputs import TimeMeans


def learned_from_source(auto: Auto, inputs: TimeMeans, problem: Problem) -> Weights:
    """Return the source's two classifiers, and the calibration for a target without and with speakers."""
    on_train = auto.on_source(inputs, problem.train, problem.classes)
    factors = [
        auto.calibration_factor(on_train, inputs, replace(problem, target_speakers=speakers))
        for speakers in ((), (0,))
    ]
    classifiers = {
        "source": auto.on_source(inputs, problem.source, problem.classes),
        "unadapted": auto.unadapted(inputs, problem),
    }
    named = {f"{name}.{key}": each for name, weights in classifiers.items() for key, each in weights.items()}
    return named | {"factors": torch.tensor(factors, dtype=torch.float64)}


@dataclass(frozen=True, kw_only=True)
class AutoWithoutSource(Auto):
    """Solves a problem that has only a target. Each step that would read the source reads `learned`."""

    learned: Weights = field(default_factory=dict)

    @classmethod
    def of(cls, auto: Auto, learned: Weights) -> "AutoWithoutSource":
        return cls(**asdict(auto), learned=learned)

    def on_source(self, inputs: TimeMeans, side: Labelled, classes: int) -> Weights:
        return self._classifier("source.", inputs)

    def unadapted(self, inputs: TimeMeans, problem: Problem) -> Weights:
        return self._classifier("unadapted.", inputs)

    def calibration_factor(self, on_train: Weights, inputs: TimeMeans, problem: Problem) -> float:
        return self.learned["factors"][int(knows_speakers(problem))].item()

    def _classifier(self, prefix: str, inputs: TimeMeans) -> Weights:
        return {
            name.removeprefix(prefix): tensor.to(inputs.device)
            for name, tensor in self.learned.items()
            if name.startswith(prefix)
        }
