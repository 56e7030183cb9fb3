"""`Method`: the interface between a run and the classifier that it trains."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from trainables.features.cache import FeatureKind
from trainables.plugin_code import PluginCode
from trainables.problem import Curves, Problem
from trainables.training.inputs import Inputs
from trainables.training.monitor import Monitor

type Weights = dict[str, Tensor]
# Settings that were added later. At these values they stay out of a run's id, so stored runs remain valid.
UNHASHED = [("adabn", False), ("replicas", 1), ("use_shares", True)]


def setting(default: Any, **bounds: float) -> Any:
    """Declare a setting whose bounds (`gt`, `ge`, `lt`, `le`) are checked when a study is loaded."""
    return field(default=default, metadata=bounds)


@dataclass(frozen=True)
class Fitted:
    """The outcome of training one run."""

    weights: Weights
    curves: Curves
    # For the validation clips, if `weights` were trained on them or are adapted to the target.
    source_weights: Weights | None = None
    # Leave-one-out probabilities of the checked clips, if the method learned from them.
    held_out: np.ndarray | None = None
    views: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def for_source(self) -> Weights:
        return self.source_weights or self.weights


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A way to train a classifier on cached features. Its fields are its settings in a study file."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    name: ClassVar[str]
    version: ClassVar[int] = 1  # Part of a run's id: raise it with any change that alters results.
    code: ClassVar[PluginCode | None] = None  # A plug-in's source, which is also part of the id.
    stack_sizes: ClassVar[dict[str, int]] = {"cpu": 1, "cuda": 1}  # How many runs `fit` takes at once.
    unhashed: ClassVar[dict[str, Any]] = {}  # As `UNHASHED`, for this class's own settings.
    calibrates_itself: ClassVar[bool] = False
    recipes: ClassVar[dict[str, dict[str, Any]]] = {}  # Named sets of settings, for a study's `recipe`.

    adabn: bool = False

    @property
    def hashed(self) -> tuple[object, ...]:
        """The method's part of a run's id."""
        settings = {
            key: value for key, value in asdict(self).items() if (key, value) not in self.unhashed.items()
        }
        if self.code:
            return self.code.digest, self.version, settings
        return (
            self.name,
            self.version,
            {key: value for key, value in settings.items() if (key, value) not in UNHASHED},
        )

    @property
    def reads_speakers(self) -> bool:
        """Whether its weights hold a correction for each of the target's speakers."""
        return False

    @property
    def standardises_target(self) -> bool:
        """Whether it estimates the target's mean and deviation, which takes a few clips."""
        return self.adabn

    @property
    def refits(self) -> bool:
        """Whether the tested model is also trained on the validation speakers."""
        return False

    @property
    def ready_spaces(self) -> str:
        """The subfolder of `search_spaces` whose ranges suit it better than the usual ones, if any."""
        return ""

    def reads(self, problem: Problem) -> list[object]:
        """Return the parts of the problem beyond `problem.key` that it reads, for the run's id."""
        return []

    @property
    @abstractmethod
    def feature_kind(self) -> FeatureKind:
        """The kind of cached features that it trains on."""

    @property
    @abstractmethod
    def inputs(self) -> type[Inputs]:
        """The class that lays those features out on the device."""

    @abstractmethod
    def fit(self, inputs: Any, runs: Sequence[tuple[Problem, int]], monitor: Monitor) -> list[Fitted]:
        """Train a classifier for each (problem, seed). No run may influence another's result."""

    @abstractmethod
    def predict(
        self, weights: Weights, inputs: Any, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> np.ndarray:
        """Return probabilities [clips, classes]. Speakers are numbered as in the training problem."""

    @abstractmethod
    def with_statistics_of(
        self, weights: Weights, inputs: Any, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> Weights:
        """Return weights that normalise by these clips' means and variances (AdaBN; Li et al. 2016)."""

    def embed(
        self, weights: Weights, inputs: Any, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> np.ndarray:
        """Return embeddings [clips, dimensions] for the report's map. The default is the centred logits."""
        logits = np.log(self.predict(weights, inputs, clips, speakers).clip(min=1e-30))
        return logits - logits.mean(axis=1, keepdims=True)

    def embed_source(self, fitted: Fitted, inputs: Any, problem: Problem, count: int) -> np.ndarray:
        """Return the embeddings of the first training clips, in the same space as the target's."""
        return self.embed(fitted.for_source, inputs, problem.train.clips[:count])

    def views(self, weights: Weights, inputs: Any, problem: Problem) -> dict[str, np.ndarray]:
        """Return any further arrays for the report, such as a transport plan."""
        return {}

    def shortened(self, share: float) -> "Method":
        """Return the method with this share of its `steps`, if it has any. Searches prune trials by it."""
        steps = asdict(self).get("steps")
        return replace(self, **{"steps": max(1, round(share * steps))} if steps else {})

    @property
    def group_size(self) -> int:
        """The number of workers that train one run together."""
        return 1

    @property
    def fills_a_gpu(self) -> bool:
        """Whether one run keeps a GPU busy, so that workers should not share one."""
        return False

    def alone(self) -> "Method":
        """Return the method as it runs on a single worker."""
        return self

    def as_trial(self) -> "Method":
        """Return the method as a search's trials run it."""
        return self.alone()

    def derived(self) -> dict[str, float]:
        """Return values computed from the settings, to be logged beside them."""
        return {}
