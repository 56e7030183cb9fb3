"""The two stages of a prediction that PyTorch converts: a window's features, and a clip's probabilities."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from onnxscript import ir
from onnxscript import opset20 as op
from torch import Tensor, nn

from grid.exports.onnx.classifiers import blank_features, classifier_class, reads_frames
from grid.exports.onnx.extractors import window_extractor
from grid.exports.stored import StoredModel
from trainables.calibration import LEAST_PROBABILITY
from trainables.features.cache import Means

OPSET = op.version
TRACED_SAMPLES = 20_011  # A multiple of no hop, so that tracing meets no special case.
LEAST_LOGIT = math.log(LEAST_PROBABILITY)  # It shows when the factor is small.


class Window(nn.Module):
    """Returns a window's frames or their sum, and their number. `mean` and `variance` are the clip's."""

    def __init__(self, model: StoredModel) -> None:
        super().__init__()
        self.upstream, self.method = model.upstream, model.method
        self.extract = window_extractor(self.upstream)

    def forward(self, window: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        if self.upstream.normalize:
            window = (window - mean) / (variance + self.upstream.variance_floor).sqrt()
        states, kind = self.extract(window.squeeze(0)), self.method.feature_kind
        frames = (states if isinstance(kind, Means) else kind.reduce(states))[None]
        count = torch.full((), frames.shape[1], dtype=torch.float64)
        if reads_frames(self.method):
            return frames, count
        # In float32, a sum loses digits even within a window. As a product, ONNX Runtime computes it faster.
        ones = torch.ones(1, frames.shape[1], dtype=torch.float64)
        return (ones @ frames.double().flatten(2)).view(1, *frames.shape[2:]), count


class Head(nn.Module):
    """Returns the calibrated probabilities for a clip's features."""

    def __init__(self, model: StoredModel) -> None:
        super().__init__()
        self.classifier, self.factor = classifier_class(model.method)(model), model.logit_factor

    def forward(self, features: Tensor) -> Tensor:
        logits = self.classifier(features).log_softmax(dim=1).clamp(min=LEAST_LOGIT)
        return (self.factor * logits).softmax(dim=1)


class _Both(nn.Module):
    """The stages side by side, since each call of the exporter costs seconds."""

    def __init__(self, model: StoredModel) -> None:
        super().__init__()
        self.window, self.head = Window(model), Head(model)

    def forward(self, window: Tensor, mean: Tensor, variance: Tensor, features: Tensor) -> tuple[Tensor, ...]:
        return *self.window(window, mean, variance), self.head(features)


def converted_stages(model: StoredModel) -> dict[str, ir.Graph]:
    """Return the graphs of `Window` and `Head`, by name."""
    examples = torch.zeros(1, TRACED_SAMPLES), torch.zeros(()), torch.ones(()), blank_features(model)
    frames = {1: "clip_frames"} if reads_frames(model.method) else None
    with torch.no_grad(), _quiet():
        program = torch.onnx.export(
            _Both(model).eval(),
            examples,
            dynamic_shapes=({1: "window_samples"}, None, None, frames),
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.matmul.default: _matmul},
            verbose=False,
        )
    both = cast(torch.onnx.ONNXProgram, program).model.graph
    return {
        "Window": ir.convenience.extract(both, both.inputs[:-1], both.outputs[:-1]),
        "Head": ir.convenience.extract(both, both.inputs[-1:], both.outputs[-1:]),
    }


def _matmul(self: Any, other: Any) -> Any:
    """Make a vector a column. ONNX Runtime 1.32 miscomputes a transposed matrix times a plain vector."""
    if len(other.shape) > 1:
        return op.MatMul(self, other)
    last = op.Constant(value_ints=[-1])
    return op.Squeeze(op.MatMul(self, op.Unsqueeze(other, last)), last)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter's remarks, such as that torchvision is not installed."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
