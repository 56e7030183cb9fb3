"""Scores that need no test or target label."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr


def unweighted_accuracy(labels: Sequence[int], probabilities: np.ndarray) -> float:
    """Mean recall over the classes present, in percent."""
    totals = np.bincount(labels)
    hits = np.bincount(labels, weights=probabilities.argmax(axis=1) == np.asarray(labels))
    return 100 * float(np.mean(hits[totals > 0] / totals[totals > 0]))


def information(probabilities: np.ndarray) -> float:
    """Entropy of the mean prediction minus mean entropy, in percent of the most that it can be."""
    gap = entr(probabilities.mean(axis=0)).sum() - entr(probabilities).sum(axis=1).mean()
    return 100 * float(gap / np.log(probabilities.shape[1]))
