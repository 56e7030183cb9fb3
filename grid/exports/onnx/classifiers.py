"""The trained classifier of each kind of method, from one clip's features to its logits.

Features are [1, layers, width], or [1, frames, layers, width] for a method that reads frames. The speaker is
unknown.
"""

from typing import cast

import torch
from torch import Tensor, nn

from grid.exports.stored import StoredModel
from trainables.errors import InputError
from trainables.methods.base import Method
from trainables.methods.closed_form import ClosedForm
from trainables.methods.probe import Probe
from trainables.methods.source import Source
from trainables.problem import UNKNOWN_SPEAKER
from trainables.training.inputs import FrameCrops


def reads_frames(method: Method) -> bool:
    """Return whether the method's classifier reads a clip's frames, and not their mean."""
    return issubclass(method.inputs, FrameCrops)


def blank_features(model: StoredModel, frames: int = 7) -> Tensor:
    """Return zeros in the shape of a clip's features."""
    reduced = model.method.feature_kind.reduce(torch.zeros(1, model.upstream.layers, model.upstream.width))
    return torch.zeros(1, *[frames] * reads_frames(model.method), *reduced.shape[-2:])


class _Linear(nn.Module):
    def __init__(self, model: StoredModel) -> None:
        super().__init__()
        self.weights = model.weights

    def forward(self, means: Tensor) -> Tensor:
        scaled = (means - self.weights["centre"][:, 0]) * self.weights["gain"][:, 0]
        return scaled.flatten(1) @ self.weights["weight"] + self.weights["bias"]


class _Probe(nn.Module):
    def __init__(self, model: StoredModel) -> None:
        super().__init__()
        self.probe, self.weights = cast(Probe, model.method), model.weights

    def forward(self, means: Tensor) -> Tensor:
        return self.probe.logits(self.weights, means.transpose(0, 1).clone())


class _Encoder(nn.Module):
    def __init__(self, model: StoredModel) -> None:
        super().__init__()
        method = cast(Source, model.method)
        self.transform = method.transform(model.weights, torch.device("cpu"))
        self.speakers = torch.tensor([UNKNOWN_SPEAKER])
        layers, width = self.transform(blank_features(model), self.speakers).shape[-2:]
        self.model = method.trained_model(model.weights, layers, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.model(self.transform(features, self.speakers))[1]


def classifier_class(method: Method) -> type[nn.Module]:
    """Return the module for this method. A plug-in has one if it inherits a built-in method's `predict`."""
    classes = {ClosedForm.predict: _Linear, Probe.predict: _Probe, Source.predict: _Encoder}
    if type(method).predict not in classes:
        raise InputError(
            f"--onnx cannot convert the plug-in {method.name}, which predicts with its own Python code; "
            "export without --onnx, or name another --method"
        )
    return classes[type(method).predict]
