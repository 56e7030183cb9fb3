"""The base of the linear methods: deterministic classifiers on all layers' standardised time-means."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from trainables.methods.base import Fitted, Weights
from trainables.methods.on_means import OnMeans
from trainables.problem import Problem
from trainables.training.inputs import MeanMatrix, TimeMeans
from trainables.training.memory import pieces, scratch
from trainables.training.monitor import Monitor


@dataclass(frozen=True, kw_only=True)
class ClosedForm(OnMeans):
    """Its weights are `centre`, `gain`, `weight` and `bias`, and perhaps a `speaker_bias` per speaker."""

    stack_sizes: ClassVar = {"cpu": 64, "cuda": 64}  # So that a problem's seeds share one solution.

    @property
    def inputs(self) -> type[TimeMeans]:
        return MeanMatrix

    @property
    def refits(self) -> bool:
        return True

    @abstractmethod
    def solve(self, inputs: TimeMeans, problem: Problem) -> Fitted: ...

    def fit(self, inputs: TimeMeans, runs: Sequence[tuple[Problem, int]], monitor: Monitor) -> list[Fitted]:
        solved: dict[Problem, Fitted] = {}
        for done, (problem, _) in enumerate(runs):
            if problem not in solved:
                monitor.advance(done / len(runs))
                solved[problem] = self.solve(inputs, problem)
        return [solved[problem] for problem, _ in runs]

    def predict(
        self, weights: Weights, inputs: TimeMeans, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> np.ndarray:
        weights = {name: tensor.to(inputs.device) for name, tensor in weights.items()}
        parts = (
            scaled_rows(weights, inputs, clips[piece]) for piece in pieces(len(clips), len(weights["weight"]))
        )
        logits = torch.cat([rows @ weights["weight"] for rows in parts]) + weights["bias"]
        if speakers and "speaker_bias" in weights:
            logits += weights["speaker_bias"][list(speakers)]
        return logits.softmax(dim=1).cpu().numpy()


def scaled_rows(scaling: Weights, inputs: TimeMeans, clips: Sequence[str]) -> Tensor:
    """Return the clips' standardised time-means: [clips, layers × width]."""
    rows, centre, gain = inputs.rows(clips), scaling["centre"], scaling["gain"]
    scaled = scratch(len(clips), inputs.layers, inputs.width, like=centre)
    for piece in pieces(len(clips), centre.numel()):
        scaled[piece] = inputs.take(rows[None, piece])[0].sub_(centre).mul_(gain).transpose(0, 1)
    return scaled.flatten(1)
