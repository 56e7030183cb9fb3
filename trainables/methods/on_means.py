"""The base of the methods that read a time-mean per layer, scaled by their weights' `centre` and `gain`."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from trainables.features.cache import Means
from trainables.methods.base import Method, Weights
from trainables.training.inputs import TimeMeans


def scaling(inputs: TimeMeans, clips: Sequence[str]) -> Weights:
    """Return the `centre` and `gain` that standardise these clips: each [layers, 1, width]."""
    rows = inputs.rows(clips)
    layers = [
        torch.std_mean(inputs.layer(n, rows), dim=0, keepdim=True, correction=0) for n in range(inputs.layers)
    ]
    deviation, centre = map(torch.stack, zip(*layers, strict=True))
    deviation = inputs.floored(deviation)
    return {"centre": centre, "gain": torch.where(deviation > 1e-6, 1 / deviation, 1.0)}


@dataclass(frozen=True, kw_only=True)
class OnMeans(Method):
    @property
    def feature_kind(self) -> Means:
        return Means()

    @property
    def inputs(self) -> type[TimeMeans]:
        return TimeMeans

    def with_statistics_of(
        self, weights: Weights, inputs: TimeMeans, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> Weights:
        return weights | scaling(inputs, clips)
