"""Scores that need no test or target label."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr


def unweighted_accuracy(
    labels: Sequence[int], probabilities: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Mean recall over the classes present, in percent. `weights` are the clips'."""
    right = probabilities.argmax(axis=1) == np.asarray(labels)
    totals = np.bincount(labels, weights)
    hits = np.bincount(labels, right if weights is None else right * weights)
    return 100 * float(np.mean(hits[totals > 0] / totals[totals > 0]))


def information(probabilities: np.ndarray) -> float:
    """Entropy of the mean prediction minus mean entropy, in percent of the most that it can be."""
    gap = entr(probabilities.mean(axis=0)).sum() - entr(probabilities).sum(axis=1).mean()
    return 100 * float(gap / np.log(probabilities.shape[1]))
