"""SOT (Zhang et al. 2023): margin-regularised transport between the domains, and SimSiam on the target."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.errors import DivergedError
from trainables.methods.base import Weights, setting
from trainables.methods.source import Source
from trainables.problem import Problem
from trainables.shares import known_shares
from trainables.training.batches import shuffled_batches, source_batches
from trainables.training.graphs import on_host
from trainables.training.inputs import Crops
from trainables.training.loop import forward_full_clips
from trainables.training.objective import Encoded, Objective

VIEW_CLIPS, VIEW_STEPS = 1000, 100


@dataclass(frozen=True, kw_only=True)
class Sot(Source):
    """An encoder adapted to the unlabelled target by optimal transport and SimSiam (Zhang et al. 2023)."""

    name = "sot"
    recipes: ClassVar = {
        "paper": {"b": 1.0, "scale": 5.0, "eta": 1.0, "mu": 0.01, "alpha": 0.1, "beta": 0.001}
    }

    b: float = setting(1.0, ge=0)
    scale: float = setting(5.0, ge=0)
    eta: float = setting(1.0, ge=0)
    mu: float = setting(0.01, ge=0)
    alpha: float = setting(0.1, ge=0)
    beta: float = setting(0.001, ge=0)
    margin: Literal["soft", "hard", "none"] = "soft"
    # `weighted` follows Eq. 7 literally, which pairs the farthest clips.
    plan: Literal["cost", "weighted"] = "cost"
    use_shares: bool = True  # False draws source batches as the paper does, with the source's shares.

    def objective(self, classes: int) -> "SotObjective":
        return SotObjective(self)

    def batch_shares(self, problem: Problem) -> tuple[float, ...]:
        """Return the target's shares if known. With other shares, the plan must pair different classes."""
        return known_shares(problem) if self.use_shares else ()

    def views(self, weights: Weights, inputs: Crops, problem: Problem) -> dict[str, np.ndarray]:
        """Return the mass that each target clip receives from each source class, over random batches."""
        model, random = self.restored(weights, inputs), np.random.default_rng(0)
        shown = problem.train.at(range(len(problem.train.clips))[:VIEW_CLIPS])
        sides = shown.clips, problem.target[:VIEW_CLIPS]
        (source, source_logits), (target, target_logits) = (
            forward_full_clips(model, inputs, side) for side in sides
        )
        labels = torch.tensor(shown.labels, device=inputs.device)
        objective = self.objective(problem.classes).to(inputs.device)
        mass = np.zeros((len(target), problem.classes), np.float32)
        batches = (
            source_batches(random, shown, VIEW_STEPS, self.batch_size, self.batch_shares(problem)),
            shuffled_batches(random, len(target), VIEW_STEPS, self.batch_size),
        )
        for s, t in zip(*batches, strict=True):
            batch = Encoded(
                (source[s], target[t]), (source_logits[s], target_logits[t]), labels[s], torch.ones(())
            )
            members = functional.one_hot(labels[s], problem.classes).to(source)
            np.add.at(mass, t.numpy(), (objective.couple(batch)[1].T @ members).cpu().numpy())
        return {"transported": mass}

    def derived(self) -> dict[str, float]:
        """Return four values that do not change when the cost is rescaled, which leaves the loss the same."""
        if self.alpha == 0:
            return {}
        return {
            "eta_times_alpha": self.eta * self.alpha,
            "b_over_alpha": self.b / self.alpha,
            "scale_times_alpha": self.scale * self.alpha,
            "beta_over_alpha": self.beta / self.alpha,
        }


class SotObjective(Objective):
    target_views = 2  # SimSiam compares the two. The transport uses the first.

    def __init__(self, sot: Sot) -> None:
        super().__init__()
        self.sot = sot
        self.predictor = nn.Sequential(
            nn.Linear(sot.embedding, sot.embedding), nn.ReLU(), nn.Linear(sot.embedding, sot.embedding)
        )

    def couple(self, batch: Encoded) -> tuple[Tensor, Tensor]:
        """Return the [source, target] cost matrix, and the transport plan times the margin's weights."""
        sot = self.sot
        outputs = distances(batch.logits[0].softmax(dim=1), batch.logits[1].softmax(dim=1))
        cost = sot.alpha * distances(*batch.embeddings[:2]) + sot.beta * outputs
        weights = margin_weights(cost, sot.margin, sot.b, sot.scale)
        return cost, weights * on_host(exact_plan, cost * weights if sot.plan == "weighted" else cost)

    def forward(self, batch: Encoded) -> dict[str, Tensor]:
        _, first, second = batch.embeddings
        cost, matched = self.couple(batch)
        transport = (matched * cost).sum()
        simsiam = -(self._agreement(first, second) + self._agreement(second, first)) / 2
        cross_entropy = super().forward(batch)["loss"]
        return {
            "loss": cross_entropy + self.sot.eta * transport + self.sot.mu * simsiam,
            "cross_entropy": cross_entropy,
            "transport": transport,
            "simsiam": simsiam,
            "matched_weight": matched.sum(),  # Near 0 the transport is idle; near 1 the margin is.
        }

    def _agreement(self, view: Tensor, other: Tensor) -> Tensor:
        return functional.cosine_similarity(self.predictor(view), other.detach()).mean()


def distances(source: Tensor, target: Tensor) -> Tensor:
    """Return pairwise Euclidean distances. `torch.cdist` loses precision by using a matrix product."""
    return torch.linalg.vector_norm(source[:, None] - target, dim=2)


def margin_weights(cost: Tensor, margin: str, b: float, scale: float) -> Tensor:
    """Return each pair's weight, detached: with a gradient, the loss falls by pushing the domains apart."""
    cost = cost.detach()
    if margin == "soft":
        return torch.sigmoid(-scale * (cost - b))
    return (cost <= b).to(cost) if margin == "hard" else torch.ones_like(cost)


def exact_plan(cost: np.ndarray) -> np.ndarray:
    """Return the optimal transport plan with uniform marginals."""
    import ot  # It takes a second, and only SOT needs it.

    if not np.isfinite(cost).all():
        raise DivergedError("the transport cost is not finite")
    marginals = (np.full(size, 1 / size) for size in cost.shape)
    plan, log = ot.emd(
        *marginals, cost.astype(np.float64), log=True, check_marginals=False, center_dual=False
    )
    if log["warning"]:
        raise DivergedError(f"the transport solver failed: {log['warning']}")
    return plan
