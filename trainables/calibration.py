"""Temperature scaling (Guo et al. 2017): one factor on a classifier's logits, which changes no label."""

import numpy as np
from scipy.special import softmax

FACTORS = np.logspace(-2.5, 1, 141)
MOST_CLIPS = 5000
LEAST_PROBABILITY = 1e-30


def sharpened(probabilities: np.ndarray, factor: float) -> np.ndarray:
    """Return the probabilities after multiplying their logits by `factor`."""
    if factor == 1:
        return probabilities
    return softmax(factor * _logits(probabilities), axis=1).astype(probabilities.dtype)


def fitted_factor(
    probabilities: np.ndarray, beliefs: np.ndarray, prior: float = 1.0, pull: float = 0.0
) -> float:
    """Return the factor with which the top probability best predicts being right, by least squares.

    `beliefs` [clips, classes] are the labels, one-hot, or their probabilities. `pull` weighs the squared
    logarithm of the distance from `prior`, so that a few clips cannot move the factor far.
    """
    logits = _logits(probabilities[:MOST_CLIPS])
    right = beliefs[np.arange(len(logits)), logits.argmax(axis=1)]
    logits -= logits.max(axis=1, keepdims=True)
    errors = [np.square(1 / np.exp(factor * logits).sum(axis=1) - right).sum() for factor in FACTORS]
    return float(FACTORS[np.argmin(errors + pull * np.log(FACTORS / prior) ** 2)])


def _logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.astype(np.float64).clip(min=LEAST_PROBABILITY))
