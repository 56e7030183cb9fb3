"""A user's own method: the class to subclass, and loading one by name."""

import inspect
import random
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from trainables.errors import InputError
from trainables.features.cache import Means
from trainables.methods.base import Fitted, Method, Weights
from trainables.plugin_code import PluginCode, find_plugin
from trainables.problem import Problem
from trainables.training.inputs import TimeMeans
from trainables.training.monitor import Monitor

CLASSES = "sergrid_classes"  # Stored with the weights, so that predictions can be checked without a study.
# Keys of a method in the study file, and parameters of every run in MLflow.
RESERVED_SETTINGS = {"method", "search", "seed", "algorithm"}

type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """One run's data. Features are float32 time-means [clips, layers, width]; labels are class numbers."""

    classes: int
    train: np.ndarray
    train_labels: np.ndarray
    validation: np.ndarray
    validation_labels: np.ndarray
    target: np.ndarray  # The clips to be predicted. Their labels are not available.
    shares: tuple[float, ...]  # Of the target's classes. Empty unless the task states them.
    seed: int
    device: torch.device


@dataclass(frozen=True, kw_only=True)
class PluginMethod(Method):
    """A classifier on time-means. A subclass defines `train` and `classify`, and optionally `adapt`."""

    adabn: Literal[False] = False

    @abstractmethod
    def train(self, data: TrainingData) -> Mapping[str, Any]:
        """Return the weights of a classifier for the source, as arrays or tensors by name."""

    def adapt(self, weights: Arrays, data: TrainingData) -> Mapping[str, Any]:
        """Return the weights with which to predict the target. By default they are the source's."""
        return weights

    @abstractmethod
    def classify(self, weights: Arrays, features: np.ndarray) -> Any:
        """Return the probabilities [clips, classes] for time-means [clips, layers, width]."""

    @property
    def feature_kind(self) -> Means:
        return Means()

    @property
    def inputs(self) -> type[TimeMeans]:
        return TimeMeans

    def reads(self, problem: Problem) -> list[object]:
        return [problem.shares]

    def fit(self, inputs: TimeMeans, runs: Sequence[tuple[Problem, int]], monitor: Monitor) -> list[Fitted]:
        fits = []
        for problem, seed in runs:
            data = TrainingData(
                classes=problem.classes,
                train=_features(inputs, problem.train.clips),
                train_labels=np.array(problem.train.labels),
                validation=_features(inputs, problem.validation.clips),
                validation_labels=np.array(problem.validation.labels),
                target=_features(inputs, problem.target),
                shares=problem.shares,
                seed=seed,
                device=inputs.device,
            )
            with _seeded(seed, inputs.device):
                source = self._as_weights("train", self.train(data), problem.classes)
                target = self._as_weights("adapt", self.adapt(_arrays(source), data), problem.classes)
            fits.append(Fitted(target, {}, source))
        return fits

    def predict(
        self, weights: Weights, inputs: TimeMeans, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> np.ndarray:
        returned = self.classify(_arrays(weights), _features(inputs, clips))
        shape = [len(clips), int(weights[CLASSES])]
        is_array = isinstance(returned, np.ndarray | torch.Tensor)
        if not is_array or list(returned.shape) != shape:
            found = f"shape {list(returned.shape)}" if is_array else type(returned).__name__
            raise InputError(
                f"{self.name}: `classify` must return an array [clips, classes], here {shape}, "
                f"but it returned {found}"
            )
        probabilities = _tensor(returned).float().numpy()
        # NaN passes, and is then recorded as a run that diverged.
        if (probabilities < 0).any() or (abs(probabilities.sum(axis=1) - 1) > 1e-2).any():
            raise InputError(f"{self.name}: `classify` must return probabilities; apply a softmax to scores")
        return probabilities

    def with_statistics_of(
        self, weights: Weights, inputs: TimeMeans, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> Weights:
        raise InputError(f"{self.name} does not support `adabn`")

    def _as_weights(self, step: str, returned: Any, classes: int) -> Weights:
        rule = f"{self.name}: `{step}` must return a dict of numeric arrays or tensors, by name"
        if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
            raise InputError(f"{rule}, but it returned {returned!r:.60}")
        weights = {CLASSES: torch.tensor(classes)}
        for name, value in returned.items():
            try:
                weights[name] = _tensor(value)
            except (TypeError, ValueError):
                raise InputError(f"{rule}, but '{name}' is {value!r:.60}") from None
        return weights


def _features(inputs: TimeMeans, clips: Sequence[str]) -> np.ndarray:
    return inputs.time_means(inputs.rows(clips)).contiguous().cpu().numpy()


def _tensor(value: Any) -> torch.Tensor:
    """Copy an array, a tensor or a number to a contiguous tensor on the CPU."""
    array = value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value
    return torch.from_numpy(np.array(array, order="C"))


def _arrays(weights: Weights) -> Arrays:
    """Return copies, which a plug-in may change in place."""
    return {name: tensor.numpy().copy() for name, tensor in weights.items() if name != CLASSES}


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and PyTorch, and restore them afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def load_method(name: str, folder: Path) -> type[Method]:
    """Import the method `package.module:Class`, from `folder` or else from the installed packages."""
    code, plugin = find_plugin(name, folder, Method)  # type: ignore[type-abstract]
    for parent in plugin.__mro__:
        stated = [key for key, kind in inspect.get_annotations(parent).items() if "ClassVar" not in str(kind)]
        if stated and issubclass(parent, Method) and "__dataclass_fields__" not in vars(parent):
            raise InputError(
                f"{name}: decorate {parent.__name__} with @dataclass(frozen=True, kw_only=True), "
                f"so that `{stated[0]}` becomes a setting"
            )
    interface = PluginMethod if issubclass(plugin, PluginMethod) else Method
    reserved = {*RESERVED_SETTINGS, "name", *dir(interface)} - {"adabn"}
    if taken := [field.name for field in fields(plugin) if field.name in reserved]:
        raise InputError(f"{name}: a setting cannot be named `{taken[0]}`, which sergrid uses; rename it")
    return _with_code(code)


@cache
def _with_code(code: PluginCode) -> type[Method]:
    """Return a subclass that is named as in the study, and whose instances are pickled with their code."""
    plugin = code.load()

    def reduce(method: Method) -> tuple[object, ...]:
        return _unpickle, (code, {field.name: getattr(method, field.name) for field in fields(method)})

    members = {"name": code.name, "code": code, "__reduce__": reduce, "__module__": plugin.__module__}
    return type(plugin)(plugin.__name__, (plugin,), members)


def _unpickle(code: PluginCode, settings: dict[str, Any]) -> Method:
    return _with_code(code)(**settings)
