"""The two adaptation steps of `auto`: removing speakers' means, and self-training a linear classifier."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainables.problem import UNKNOWN_SPEAKER
from trainables.shares import evenness
from trainables.training.memory import pieces
from trainables.training.ridge import Ridge

# Thresholds on the between-speaker fraction of the variance of the source classifier's scores on the target.
# Up to the first, speakers' means are taken to be their voices, and removed. From the second, their emotions.
VOICE_SHARE, EMOTION_SHARE = 0.15, 0.4
HALF_TRUSTED_CLIPS = 5  # A speaker with this many clips has half of their mean removed.
SHARPNESS = 4.0  # Scales scores of unit deviation to logits, if the classes are even.
FADE = 0.93  # The factor by which the anchor's weight decays in each round.
FEW_CLIPS = 30  # With no more than these, the source's scores keep as much weight as the target's own.
LEAST_EVENNESS = 0.1
NEARLY_EVEN = 0.8
SCALING_ROUNDS = 15
ABSENT = 1e-7  # The share of a class that has none: too little for any clip, with a finite logarithm.
SMALLEST = 1e-6


def speaker_offsets(rows: Tensor, scores: Tensor, speakers: Tensor, how_even: float) -> Tensor:
    """Return what to subtract from each known speaker's rows: [speakers, features].

    A speaker's mean is their voice only if they show a mix of emotions. Where the scores differ mostly
    between speakers, it is their emotion, and removing it would leave nothing to recognise.
    """
    named = speakers != UNKNOWN_SPEAKER
    ids, scores = speakers[named], scores[named] / deviation(scores, 0)
    if len(ids.unique()) == len(ids):
        return rows[:0]
    sums, counts = _sums(scores, ids)
    within = (scores - (sums / counts)[ids]).square().sum().item() / (len(ids) - len(counts))
    between = max(scores.var(dim=0).sum().item() - within, 0)
    # Where one class is common, a speaker's clips differ little, and the voices would seem large beside that.
    share = between / (between + within / max(how_even, LEAST_EVENNESS) + SMALLEST)
    return speaker_means(rows, speakers, float(np.interp(share, [VOICE_SHARE, EMOTION_SHARE], [1, 0])))


def speaker_means(rows: Tensor, speakers: Tensor, factor: float = 1.0) -> Tensor:
    """Return each known speaker's mean times `factor`, shrunk towards zero if they have few clips."""
    sums, counts = _sums(rows, speakers)
    trust = (counts - 1) / (counts + HALF_TRUSTED_CLIPS - 2)
    return factor * trust * sums / counts


def _sums(rows: Tensor, speakers: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sum of each known speaker's rows [speakers, features], and their number [speakers, 1]."""
    named = (speakers != UNKNOWN_SPEAKER).nonzero()[:, 0]
    counts = speakers[named].bincount().to(rows)[:, None]
    total = rows.new_zeros(len(counts), rows.shape[1])
    for piece in pieces(len(named), max(total.shape)) if len(named) else ():
        total += functional.one_hot(speakers[named[piece]], len(counts)).to(rows).T @ rows[named[piece]]
    return total, counts


class SelfTraining:
    """Self-training on centred `rows`. Only the first `trained` features are fitted to the target."""

    def __init__(self, rows: Tensor, trained: int, penalty: float) -> None:
        self._rows, self._ridge = rows, Ridge(rows[:, :trained])
        self._factor = self._ridge.factor(penalty * trained)
        self._leverages = self._ridge.leverages(self._factor)

    def classifier(
        self, direction: Tensor, anchor: float, rounds: int, shares: np.ndarray, known: Mapping[int, int]
    ) -> tuple[Tensor, Tensor]:
        """Return weights and bias, starting from the source's weights `direction` and any `known` labels.

        Each round fits the target's soft labels and scores a clip by the fit to all the others, so no clip
        confirms its own label. The source's scores are added as an anchor, which fades.
        """
        rows, trained = self._rows, self._ridge.rows
        direction = direction / deviation(rows @ direction, 0)
        scores = source_scores = rows @ direction
        lasting = FEW_CLIPS / (len(rows) * max(evenness(shares), LEAST_EVENNESS))
        fixed = torch.eye(len(shares)).to(rows)[list(known.values())]
        weight, learned = anchor, rows.new_zeros(trained.shape[1], len(shares))
        for done in range(rounds):
            sharpness, bias = to_logits(scores, shares)
            labels = (sharpness * scores + bias).softmax(dim=1)
            labels[list(known)] = fixed
            labels -= labels.mean(dim=0)
            weight, learned = lasting + anchor * FADE**done, self._ridge.solve(self._factor, labels)
            by_others = (trained @ learned - self._leverages * labels) / (1 - self._leverages)
            scores = weight * source_scores + by_others
        weights = weight * direction
        weights[: len(learned)] += learned
        sharpness, bias = to_logits(rows @ weights, shares)
        # Soft labels keep a rare class from growing on its own mistakes. Predictions need no such caution.
        softened = max(evenness(shares), LEAST_EVENNESS) ** 0.5
        return sharpness * weights / softened, bias / softened


def to_logits(scores: Tensor, shares: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return the factor and bias that turn a target's centred scores into logits with these class shares.

    Even shares are not enforced, as few corpora are exactly even: the scores are only shifted so that a
    frequent class does not pull the boundary towards itself. Uneven shares are enforced, or many clips of
    the common class would be assigned to the rare ones.
    """
    how_even = max(evenness(shares), LEAST_EVENNESS)
    sharpness = SHARPNESS * how_even**0.5 / deviation(scores)
    logits = sharpness * scores
    labels = logits.softmax(dim=1)
    bias = -(labels.T @ logits / (labels.sum(dim=0)[:, None] + 1)).mean(dim=0)
    slack = float(np.interp(how_even, [NEARLY_EVEN, 1], [0, 1]))
    stated = torch.from_numpy(shares).to(scores)
    wanted = torch.where(stated > 0, stated.lerp((logits + bias).softmax(dim=1).mean(dim=0), slack), ABSENT)
    wanted /= wanted.sum()
    for _ in range(SCALING_ROUNDS):  # Sinkhorn's scaling.
        bias += (wanted / (logits + bias).softmax(dim=1).mean(dim=0).clamp(min=ABSENT**2)).log()
    return sharpness, bias


def deviation(scores: Tensor, dim: int | None = None) -> Tensor:
    return scores.std(dim=dim, correction=0).clamp(min=SMALLEST)
