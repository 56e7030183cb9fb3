"""`auto`, the recommended method for an unlabelled target. docs/methods.md describes its steps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from trainables.calibration import fitted_factor
from trainables.methods.base import Fitted, Weights, setting
from trainables.methods.closed_form import ClosedForm, scaled_rows
from trainables.methods.linear import Linear
from trainables.methods.on_means import scaling
from trainables.problem import UNKNOWN_SPEAKER, Labelled, Problem
from trainables.shares import after_checking, evenness, inferred_shares
from trainables.training.inputs import TimeMeans
from trainables.training.memory import pieces
from trainables.training.ridge import BalancedRidge
from trainables.training.self_training import (
    SHARPNESS,
    SMALLEST,
    SelfTraining,
    deviation,
    speaker_offsets,
    to_logits,
)

USED_DEPTH = 0.7  # The fraction of the layers that the source's classifier reads.
UNKNOWN_EVENNESS = 1 / 3  # Assumed while the shares are inferred: that of 86% in one of four classes.
CHECKED_FOLDS = 5
CALIBRATION_CLIPS = 600  # The most clips of a source that stand in for the target.
CAUTIOUS_FACTOR = 0.4  # Scales the logits if there is no second source to calibrate on.
UNCLEAR_FACTOR = 0.25  # Scales them further if the shares are neither stated nor clear from the scores.
PULL = 0.5  # The strength of the prior in `fitted_factor`.


@dataclass(frozen=True, kw_only=True)
class Auto(ClosedForm):
    """Recommended without target labels: per-domain and per-speaker normalisation, then self-training."""

    name = "auto"
    version = 2
    calibrates_itself = True

    adabn: Literal[True] = True
    penalty: float = setting(0.003, ge=1e-6)
    use_speakers: bool = True
    rounds: int = setting(30, ge=0, le=1000)
    anchor: float = setting(0.5, gt=0)
    target_penalty: float = setting(0.5, ge=0.01)

    @property
    def reads_speakers(self) -> bool:
        return self.use_speakers

    def reads(self, problem: Problem) -> list[object]:
        checked = problem.checked.clips, problem.checked.labels
        return [problem.target_speakers, problem.source_speakers, problem.shares, checked]

    def solve(self, inputs: TimeMeans, problem: Problem) -> Fitted:
        source, on_train = (
            self.on_source(inputs, side, problem.classes) for side in (problem.source, problem.train)
        )
        expected, clarity = np.array(problem.shares), 1.0
        if not problem.shares:
            expected, clarity = self.inferred_shares(source, inputs, problem)
        known = dict(zip(problem.checked_rows, problem.checked.labels, strict=True))
        shares = after_checking(expected, problem.checked.labels)
        target = Target(self, source, inputs, problem.target, problem.target_speakers, shares)
        views = {"shares": shares} | self._source_agreement(target, inputs, problem, shares)

        factor, held_out = self.calibration_factor(on_train, inputs, problem), None
        if known:
            logits = target.held_out(expected, known)
            beliefs = np.eye(problem.classes)[list(known.values())]
            factor = fitted_factor(_probabilities(logits), beliefs, prior=factor, pull=PULL)
            held_out = _probabilities(factor * logits)
        else:
            factor *= UNCLEAR_FACTOR ** (1 - clarity)
        weight, bias = (factor * part for part in target.classifier(shares, known))
        return Fitted(target.weights(weight, bias), {}, on_train, held_out, views)

    def on_source(self, inputs: TimeMeans, side: Labelled, classes: int) -> Weights:
        """Fit a classifier to each layer and sum them, which transfers better than one fit to all layers."""
        scale = scaling(inputs, side.clips)
        rows = scaled_rows(scale, inputs, side.clips)
        weight, bias = rows.new_zeros(inputs.layers, inputs.width, classes), rows.new_zeros(classes)
        # The first layer holds mostly the microphone and the room, and the last ones the words.
        for layer in range(min(1, inputs.layers - 1), math.ceil(USED_DEPTH * inputs.layers)):
            ridge = BalancedRidge(rows.split(inputs.width, dim=1)[layer], side, classes)
            weight[layer], own_bias = ridge.solve(self.penalty)
            bias += own_bias
        weight = weight.flatten(0, 1)
        sharpness = SHARPNESS / deviation(rows @ weight)
        return scale | {"weight": sharpness * weight, "bias": sharpness * bias}

    def unadapted(self, inputs: TimeMeans, problem: Problem) -> Weights:
        return Linear().solve(inputs, problem).weights

    def speakers(self, speakers: Sequence[int], inputs: TimeMeans, clips: int) -> Tensor:
        used = speakers if self.use_speakers and speakers else [UNKNOWN_SPEAKER] * clips
        return torch.tensor(used, device=inputs.device)

    def inferred_shares(
        self, source: Weights, inputs: TimeMeans, problem: Problem
    ) -> tuple[np.ndarray, float]:
        """Return the target's class shares as the `source` classifier's scores show them, and how clearly."""
        scores = scaled_rows(source, inputs, problem.target) @ source["weight"] / SHARPNESS
        scores -= scores.mean(dim=0)
        _centre_speakers(
            scores,
            scores,
            self.speakers(problem.target_speakers, inputs, len(scores)),
            UNKNOWN_EVENNESS,
        )

        def unadapted() -> np.ndarray:
            predicted = self.predict(self.unadapted(inputs, problem), inputs, problem.target)
            return np.bincount(predicted.argmax(axis=1), minlength=problem.classes) / len(predicted)

        return inferred_shares(scores.double().cpu().numpy(), unadapted)

    def calibration_factor(self, on_train: Weights, inputs: TimeMeans, problem: Problem) -> float:
        """Return the factor that calibrates the logits when each source in turn is the others' target.

        With one source there are only its validation speakers. They are easier than a real target, so
        they may lower the cautious factor but never raise it.
        """
        source, speakers = problem.source, np.array(problem.source_speakers)
        by_speaker = len(speakers) and knows_speakers(problem)

        def factor_on(classifier: Weights, indices: np.ndarray) -> float:
            indices = indices[:CALIBRATION_CLIPS]
            side = source.at(indices)
            beliefs = np.eye(problem.classes)[list(side.labels)]
            ids = _renumbered(speakers[indices]) if by_speaker else ()
            target = Target(self, classifier, inputs, side.clips, ids, beliefs.mean(axis=0))
            logits = target.logits(beliefs.mean(axis=0), {})
            return fitted_factor(_probabilities(logits), beliefs, prior=CAUTIOUS_FACTOR, pull=PULL)

        corpora = set(source.corpora)
        factors = [
            factor_on(classifier, np.flatnonzero(np.array(source.corpora) == left_out))
            for left_out in sorted(corpora)
            for classifier in self._on_each(inputs, problem, [source.of(corpora - {left_out})])
        ]
        if factors:
            return float(np.exp(np.log(factors).mean()))
        validation = np.arange(len(problem.train.clips), len(source.clips))
        return min(CAUTIOUS_FACTOR, factor_on(on_train, validation))

    def _source_agreement(
        self, target: "Target", inputs: TimeMeans, problem: Problem, shares: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return, for each pair of sources, the share of target clips on which their classifiers agree."""
        source, labels = problem.source, []
        for classifier in self._on_each(
            inputs, problem, [source.of([n]) for n in sorted(set(source.corpora))]
        ):
            scores = target.rows @ classifier["weight"]
            scores /= deviation(scores, 0)
            sharpness, bias = to_logits(scores, shares)
            labels.append((sharpness * scores + bias).argmax(dim=1).cpu().numpy())
        alike = [np.mean(first == second) for first, second in combinations(labels, 2)]
        return {"source_agreement": np.array(alike)} if alike else {}

    def _on_each(self, inputs: TimeMeans, problem: Problem, sides: list[Labelled]) -> Iterator[Weights]:
        """Yield a classifier for each of `sides` that has every class."""
        whole = (side for side in sides if len(set(side.labels)) == problem.classes)
        return (self.on_source(inputs, side, problem.classes) for side in whole)


class Target:
    """Clips to adapt to: standardised by themselves, and with their speakers centred where that is safe."""

    def __init__(
        self,
        auto: Auto,
        source: Weights,
        inputs: TimeMeans,
        clips: Sequence[str],
        speakers: Sequence[int],
        shares: np.ndarray,
    ) -> None:
        self._auto, self._direction = auto, source["weight"]
        self.scale = scaling(inputs, clips)
        rows = scaled_rows(self.scale, inputs, clips)
        used = auto.speakers(speakers, inputs, len(rows))
        voices = _centre_speakers(rows, rows @ self._direction, used, evenness(shares))
        # The last row stays zero, for UNKNOWN_SPEAKER.
        self.offsets = rows.new_zeros(max(speakers, default=UNKNOWN_SPEAKER) + 2, rows.shape[1])
        self.offsets[: len(voices)] = voices
        spread, self.centre = torch.std_mean(rows, dim=0, correction=0)
        self.gain = unit_gain(inputs, spread)
        self.rows = rows.sub_(self.centre).mul_(self.gain)
        # The upper layers hold the words, by which self-training would group the clips.
        self._lower = (inputs.layers + 1) // 2 * inputs.width

    @cached_property
    def _training(self) -> SelfTraining:
        return SelfTraining(self.rows, self._lower, self._auto.target_penalty)

    def classifier(self, shares: np.ndarray, known: dict[int, int]) -> tuple[Tensor, Tensor]:
        return self._training.classifier(self._direction, self._auto.anchor, self._auto.rounds, shares, known)

    def logits(self, shares: np.ndarray, known: dict[int, int]) -> Tensor:
        weight, bias = self.classifier(shares, known)
        return self.rows @ weight + bias

    def held_out(self, expected: np.ndarray, known: dict[int, int]) -> Tensor:
        """Return cross-validated logits of the known rows. A row's label reaches neither fit nor shares."""
        rows = list(known)
        logits = self.rows.new_empty(len(self.rows), len(expected))
        for fold in range(min(CHECKED_FOLDS, len(rows))):
            held = rows[fold::CHECKED_FOLDS]
            others = {row: label for row, label in known.items() if row not in held}
            logits[held] = self.logits(after_checking(expected, list(others.values())), others)[held]
        return logits[rows]

    def weights(self, weight: Tensor, bias: Tensor) -> Weights:
        """Fold the normalisation of `rows` into a classifier, so that it applies to any clip."""
        weight = weight * self.gain[:, None]
        speaker_bias = -self.offsets @ weight
        return self.scale | {
            "weight": weight,
            "bias": bias - self.centre @ weight,
            "speaker_bias": speaker_bias,
        }


def knows_speakers(problem: Problem) -> bool:
    return any(speaker != UNKNOWN_SPEAKER for speaker in problem.target_speakers)


def unit_gain(inputs: TimeMeans, spread: Tensor) -> Tensor:
    """Return the factors that standardise features with these deviations. A constant feature gets zero."""
    spread = inputs.floored(spread.view(inputs.layers, -1)).flatten()
    return torch.where(spread > SMALLEST, 1 / spread, 0.0)


def _centre_speakers(rows: Tensor, scores: Tensor, speakers: Tensor, how_even: float) -> Tensor:
    """Subtract each known speaker's offset from `rows` in place, and return the offsets."""
    voices = speaker_offsets(rows, scores, speakers, how_even)
    offsets = torch.cat([voices, rows.new_zeros(1, rows.shape[1])])
    for piece in pieces(*rows.shape) if len(voices) else ():
        rows[piece] -= offsets[speakers[piece]]
    return voices


def _renumbered(speakers: np.ndarray) -> tuple[int, ...]:
    ids = np.unique(speakers[speakers != UNKNOWN_SPEAKER])
    return tuple(np.where(speakers == UNKNOWN_SPEAKER, UNKNOWN_SPEAKER, ids.searchsorted(speakers)).tolist())


def _probabilities(logits: Tensor) -> np.ndarray:
    return logits.softmax(dim=1).cpu().numpy()
