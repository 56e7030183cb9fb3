"""What every method provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from trainables.features.cache import Form
from trainables.networks.inputs import Inputs
from trainables.problem import Curves, Problem, Progress

Weights = dict[str, Tensor]


def setting(default: Any, **bounds: float) -> Any:
    """A field with bounds (`gt`, `ge`, `lt`, `le`) that a study file is held to."""
    return field(default=default, metadata=bounds)


@dataclass(frozen=True)
class Fitted:
    weights: Weights
    curves: Curves


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A method's fields are its settings in a study file."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    name: ClassVar[str]
    version: ClassVar[int] = 1  # Part of a run's id: raise it with any change that alters results.
    stack_sizes: ClassVar[dict[str, int]] = {"cpu": 1, "cuda": 1}  # How many runs `fit` takes at once.

    @property
    @abstractmethod
    def form(self) -> Form:
        """The cached features that it reads."""

    @property
    @abstractmethod
    def inputs(self) -> type[Inputs]:
        """How it holds them on the device."""

    @abstractmethod
    def fit(self, inputs: Any, runs: Sequence[tuple[Problem, int]], progress: Progress) -> list[Fitted]:
        """A classifier for each (problem, seed), which the other runs do not influence."""

    @abstractmethod
    def predict(self, weights: Weights, inputs: Any, clips: Sequence[str]) -> np.ndarray:
        """Probabilities: [clips, classes]."""

    def derived(self) -> dict[str, float]:
        """Values that follow from the settings and are worth reporting beside them."""
        return {}
