"""An encoder trained on the source alone: the baseline, and the base of the adapting methods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainables.errors import unknown
from trainables.features.cache import FeatureKind, Frames, Means
from trainables.methods.auto import Auto
from trainables.methods.base import Fitted, Method, Weights, setting
from trainables.methods.normalisation import PREFIX, normalisation_in, normalisations
from trainables.models.classifier import Classifier, Mlp
from trainables.models.ecapa import Ecapa
from trainables.problem import Problem
from trainables.shares import even, known_shares
from trainables.training.batches import shuffled_batches
from trainables.training.inputs import ClipMeans, Crops, FrameCrops, MeanCrops, Transform
from trainables.training.loop import Domains, forward_full_clips, probabilities, train
from trainables.training.monitor import Monitor
from trainables.training.objective import Objective
from trainables.training.replicas import Replicas

# An encoder's name -> its module, and the inputs from which it cuts crops.
ENCODERS: dict[str, tuple[type[Ecapa | Mlp], type[Crops]]] = {
    "ecapa": (Ecapa, FrameCrops),
    "mlp": (Mlp, MeanCrops),
}
STATISTICS_BATCH, STATISTICS_STEPS = 128, 8  # AdaBN averages at least this many batches of crops.
CROP_SECONDS = 3.0  # For an encoder that needs crops, if none is stated.

type Normalize = Literal["none", "source", "domains", "speakers"]


class Prepared(NamedTuple):
    """What all runs on one problem share, whatever their seed and however they train."""

    shares: tuple[float, ...]  # To draw source batches with. Empty means the source's own.
    source: Weights  # Each domain's normalisation.
    target: Weights
    domains: Domains


@dataclass(frozen=True, kw_only=True)
class Source(Method):
    """An encoder trained on the source alone, with no adaptation."""

    name = "source"
    unhashed: ClassVar = {"normalize": "none", "components": 0, "noise": 0.0, "refit": False}
    recipes: ClassVar = {
        "paper": unhashed
        | {"encoder": "ecapa", "channels": 512, "embedding": 192, "layers": "mean", "crop_seconds": 3.0}
        | {"steps": 1000, "batch_size": 16, "lr": 1e-3, "weight_decay": 4e-6}
    }

    encoder: str = "mlp"
    channels: int = setting(64, ge=1, le=8192)
    embedding: int = setting(32, ge=2, le=8192)
    layers: Literal["middle", "mean", "learned"] | int = "middle"
    normalize: Normalize = "source"
    components: int = setting(0, ge=0, le=1024)
    crop_seconds: float | None = setting(None, gt=0, le=60)
    noise: float = setting(1.0, ge=0)
    steps: int = setting(200, ge=1, le=1_000_000)
    batch_size: int = setting(128, ge=2, le=1024)  # From each domain.
    lr: float = setting(1e-2, gt=0)
    weight_decay: float = setting(4e-6, ge=0)
    refit: bool = True
    replicas: int = setting(1, ge=1, le=64)

    def __post_init__(self) -> None:
        if self.encoder not in ENCODERS:
            raise ValueError(unknown("encoder", self.encoder, ENCODERS))
        if self.batch_size % self.replicas or self.batch_size < 2 * self.replicas:
            raise ValueError("`replicas` must divide `batch_size` into equal parts of two clips or more")
        if self.components and self.normalize == "none":
            raise ValueError(
                "`components` need standardised inputs, so `normalize: none` needs `components: 0`"
            )

    @property
    def group_size(self) -> int:
        return self.replicas

    @property
    def fills_a_gpu(self) -> bool:
        return self.encoder == "ecapa"

    @property
    def reads_speakers(self) -> bool:
        return self.normalize == "speakers"

    @property
    def standardises_target(self) -> bool:
        return self.adabn or self._by_domain

    @property
    def refits(self) -> bool:
        return self.refit

    @property
    def ready_spaces(self) -> str:
        return "paper" if self.normalize == "none" else ""

    def alone(self) -> "Source":
        return replace(self, replicas=1)

    def as_trial(self) -> "Source":
        return replace(self.alone(), refit=False)

    @property
    def feature_kind(self) -> FeatureKind:
        return Means(self._frames.layers) if self.inputs is ClipMeans else self._frames

    @property
    def inputs(self) -> type[Crops]:
        crops = ENCODERS[self.encoder][1]
        return ClipMeans if crops is MeanCrops and self.crop_seconds is None else crops

    def objective(self, classes: int) -> Objective:
        """Return a new loss module for one run. Adapting methods override this."""
        return Objective()

    @property
    def follows_shares(self) -> bool:
        """Whether the source's batches have the target's class shares."""
        return self._by_domain

    @property
    def _by_domain(self) -> bool:
        return self.normalize in ("domains", "speakers")

    def _known_shares(self, problem: Problem) -> tuple[float, ...]:
        return known_shares(problem) if self.follows_shares else ()

    def reads(self, problem: Problem) -> list[object]:
        shares = self._known_shares(problem)
        speakers = [problem.source_speakers, problem.target_speakers] if self._by_domain else []
        return [*[shares] * bool(shares), *speakers]

    def fit(self, inputs: Crops, runs: Sequence[tuple[Problem, int]], monitor: Monitor) -> list[Fitted]:
        [(problem, seed)] = runs
        prepared = self.prepared(inputs, problem)
        source = prepared.domains.source
        # Weights are initialised on the CPU, so a seed gives the same ones on every device.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model = self._model(source.layers, source.width, problem.classes).to(source.device)
            objective = self.objective(problem.classes).to(inputs.device)
        weights, held_out, curves = train(
            model,
            objective,
            prepared.domains,
            problem,
            seed=seed,
            shares=prepared.shares,
            steps=self.steps,
            batch_size=self.batch_size,
            crop_seconds=self.crop_seconds or CROP_SECONDS,
            noise=self.noise,
            lr=self.lr,
            weight_decay=self.weight_decay,
            refit=self.refit,
            replicas=Replicas(self.replicas),
            monitor=monitor,
        )
        return [Fitted(weights | prepared.target, curves, held_out | prepared.source)]

    def prepared(self, inputs: Crops, problem: Problem) -> Prepared:
        """Normalise the domains. That takes longer than a short run, so the last result is kept."""
        key = problem, self.layers, self.normalize, self.components, self.follows_shares
        if key not in inputs.memo:
            inputs.memo.clear()
            inputs.memo[key] = self._prepare(inputs, problem)
        return inputs.memo[key]

    def _prepare(self, inputs: Crops, problem: Problem) -> Prepared:
        shares = self._known_shares(problem)
        source: Weights = {}
        target: Weights = {}
        if self.normalize != "none":
            clips = sorted({*problem.source.clips, *problem.target})
            means = (
                inputs if isinstance(inputs, ClipMeans) else inputs.as_means(clips, lambda values, _: values)
            )
            if self.normalize == "source":
                shares = shares or tuple(even(problem.classes))
            elif self.follows_shares and not shares:
                classifier = Auto().on_source(means, problem.train, problem.classes)
                shares = tuple(Auto().inferred_shares(classifier, means, problem)[0])
            # `learned` weighs the layers against each other, which components would have mixed.
            components = 0 if self.layers == "learned" else self.components
            selected = means.as_means(clips, lambda values, _: self._selected(values))
            pair = normalisations(selected, problem, shares, self.normalize, components)
            source, target = (each.weights() for each in pair)
        domains = Domains(
            self._view(source, inputs, problem.source.clips, problem.source_speakers),
            self._view(source, inputs, problem.validation.clips),
            self._view(target, inputs, problem.target, problem.target_speakers),
        )
        return Prepared(shares, source, target, domains)

    def predict(
        self, weights: Weights, inputs: Crops, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> np.ndarray:
        inputs = self._view(weights, inputs, clips, speakers)
        return probabilities(self.restored(weights, inputs), inputs, clips)

    def embed(
        self, weights: Weights, inputs: Crops, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> np.ndarray:
        inputs = self._view(weights, inputs, clips, speakers)
        return forward_full_clips(self.restored(weights, inputs), inputs, clips)[0].cpu().numpy()

    def embed_source(self, fitted: Fitted, inputs: Crops, problem: Problem, count: int) -> np.ndarray:
        clips = problem.train.clips[:count]
        weights = fitted.weights | self.prepared(inputs, problem).source
        return self.embed(weights, inputs, clips, problem.source_speakers[: len(clips)])

    def with_statistics_of(
        self, weights: Weights, inputs: Crops, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> Weights:
        inputs = self._view(weights, inputs, clips, speakers)
        model, random = self.restored(weights, inputs), np.random.default_rng(0)
        steps = max(STATISTICS_STEPS, len(clips) // STATISTICS_BATCH)
        batches = inputs.rows(clips)[shuffled_batches(random, len(clips), steps, STATISTICS_BATCH)]
        positions = torch.from_numpy(random.random(batches.shape, dtype=np.float32)).to(inputs.device)
        frames = inputs.frames_in(self.crop_seconds or CROP_SECONDS)
        crops = (inputs.cut(*batch, frames) for batch in zip(batches, positions, strict=True))
        torch.optim.swa_utils.update_bn(crops, model)
        return weights | model.state_dict()

    def restored(self, weights: Weights, inputs: Crops) -> Classifier:
        """Return the trained model with these weights, for `inputs` that are already normalised."""
        return self.trained_model(weights, inputs.layers, inputs.width).to(inputs.device)

    def trained_model(self, weights: Weights, layers: int, width: int) -> Classifier:
        """Return the model with these weights on the CPU, for normalised inputs of this shape."""
        model = self._model(layers, width, classes=len(weights["classify.bias"]))
        model.load_state_dict({name: each for name, each in weights.items() if not name.startswith(PREFIX)})
        return model

    def _model(self, layers: int, width: int, classes: int) -> Classifier:
        return Classifier(ENCODERS[self.encoder][0](width, self.channels), layers, self.embedding, classes)

    @property
    def _frames(self) -> Frames:
        return Frames("all" if self.layers == "learned" else self.layers)

    def _selected(self, values: Tensor) -> Tensor:
        """Choose the `layers` of time-means. Cached frames hold only those already."""
        return self._frames.select(values) if self.inputs is ClipMeans else values

    def _view(
        self, weights: Weights, inputs: Crops, clips: Sequence[str], speakers: Sequence[int] = ()
    ) -> Crops:
        """Return the clips as the encoder gets them, given the normalisation in `weights`."""
        transform = self.transform(weights, inputs.device)
        return inputs.transformed(clips, transform, speakers if self.reads_speakers else ())

    def transform(self, weights: Weights, device: torch.device) -> Transform:
        """Return the map from cached features to the encoder's inputs."""
        normalisation = normalisation_in(weights, device)

        def transform(values: Tensor, ids: Tensor) -> Tensor:
            values = self._selected(values)
            values = normalisation(values, ids) if normalisation else values
            return values if self.layers == "learned" else values.flatten(-2).unsqueeze(-2)

        return transform


@dataclass(frozen=True, kw_only=True)
class Adapting(Source):
    """The base of the encoder methods that see the target."""

    normalize: Normalize = "speakers"
    # An adversary is unstable at the rate that suits the source alone.
    noise: float = setting(2.0, ge=0)
    lr: float = setting(1e-3, gt=0)


@dataclass(frozen=True, kw_only=True)
class Adabn(Adapting):
    """`source`, with the target's batch statistics in place of the source's (Li et al. 2016)."""

    name = "adabn"

    adabn: Literal[True] = True
