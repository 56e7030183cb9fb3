"""An encoder trained on the source alone: the baseline, and the base of the adapting methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from trainables.errors import unknown
from trainables.features.cache import Frames
from trainables.methods.base import Fitted, Method, Weights, setting
from trainables.networks.classifier import ENCODERS, Classifier
from trainables.networks.inputs import Crops
from trainables.networks.loop import Objective, train
from trainables.problem import Problem, Progress


@dataclass(frozen=True, kw_only=True)
class Source(Method):
    """An encoder trained on the source alone, with no adaptation."""

    name = "source"

    encoder: str = "ecapa"
    channels: int = setting(512, ge=1, le=8192)
    embedding: int = setting(192, ge=2, le=8192)
    layers: Literal["mean", "learned"] | int = "mean"
    crop_seconds: float = setting(3.0, gt=0, le=60)
    steps: int = setting(1000, ge=1, le=1_000_000)
    batch_size: int = setting(16, ge=2, le=1024)  # From each domain.
    lr: float = setting(1e-3, gt=0)
    weight_decay: float = setting(4e-6, ge=0)

    def __post_init__(self) -> None:
        if self.encoder not in ENCODERS:
            raise ValueError(unknown("encoder", self.encoder, ENCODERS))

    @property
    def form(self) -> Frames:
        return Frames("all" if self.layers == "learned" else self.layers)

    @property
    def inputs(self) -> type[Crops]:
        return ENCODERS[self.encoder][1]

    def objective(self) -> Objective:
        return Objective()

    def fit(self, inputs: Crops, runs: Sequence[tuple[Problem, int]], progress: Progress) -> list[Fitted]:
        [(problem, seed)] = runs
        # Weights start on the CPU, so a seed gives the same start on every device.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model, objective = self._model(inputs, problem.classes), self.objective().to(inputs.device)
        curves = train(
            model,
            objective,
            inputs,
            problem,
            seed=seed,
            steps=self.steps,
            batch_size=self.batch_size,
            crop_seconds=self.crop_seconds,
            lr=self.lr,
            weight_decay=self.weight_decay,
            progress=progress,
        )
        return [Fitted(model.state_dict(), curves)]

    def predict(self, weights: Weights, inputs: Crops, clips: Sequence[str]) -> np.ndarray:
        model = self._model(inputs, classes=len(weights["classify.bias"]))
        model.load_state_dict(weights)
        return model.probabilities(inputs, clips)

    def _model(self, inputs: Crops, classes: int) -> Classifier:
        encoder = ENCODERS[self.encoder][0](inputs.width, self.channels)
        return Classifier(encoder, inputs.layers, self.embedding, classes).to(inputs.device)
