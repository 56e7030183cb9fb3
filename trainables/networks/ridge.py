"""Ridge regression in closed form, through whichever of its two Gram matrices is smaller."""

import torch
from torch import Tensor
from torch.nn import functional


class Ridge:
    """On `rows` [clips, features], with no intercept. Each penalty then costs one factorisation."""

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows
        self._dual = len(rows) < rows.shape[1]
        self._gram = rows @ rows.T if self._dual else rows.T @ rows

    def factor(self, penalty: float) -> Tensor:
        shifted = self._gram.clone()
        shifted.diagonal().add_(penalty)
        return torch.linalg.cholesky(shifted)

    def solve(self, factor: Tensor, targets: Tensor) -> Tensor:
        """Weights [features, outputs]."""
        if self._dual:
            return self.rows.T @ torch.cholesky_solve(targets, factor)
        return torch.cholesky_solve(self.rows.T @ targets, factor)

    def leverages(self, factor: Tensor) -> Tensor:
        """Each row's share in its own fitted value: [clips, 1]."""
        inverse = torch.cholesky_inverse(factor)
        left = self._gram * inverse if self._dual else (self.rows @ inverse) * self.rows
        return left.sum(dim=1, keepdim=True)


class BalancedRidge:
    """A classifier in which every class weighs the same, as it does in UA."""

    def __init__(self, rows: Tensor, labels: Tensor, classes: int) -> None:
        targets = functional.one_hot(labels, classes).to(rows)
        shares = 1 / (classes * targets.sum(dim=0))[labels, None]
        self._mean = (shares.T @ rows)[0]
        self._ridge = Ridge((rows - self._mean).mul_(shares.sqrt()))
        self._targets = (targets - 1 / classes) * shares.sqrt()

    def solve(self, penalty: float) -> tuple[Tensor, Tensor]:
        """Weights and bias. The penalty is per clip and feature, so that one value suits any size."""
        weights = self._ridge.solve(self._ridge.factor(penalty * len(self._mean)), self._targets)
        return weights, -self._mean @ weights
