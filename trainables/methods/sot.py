"""SOT (Zhang et al. 2023): margin-regularised transport between the domains, and SimSiam on the target."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.errors import DivergedError
from trainables.methods.base import Weights, setting
from trainables.methods.source import Adapting, Source
from trainables.problem import Problem
from trainables.training.batches import shuffled_batches, source_batches
from trainables.training.graphs import on_host
from trainables.training.inputs import Crops
from trainables.training.loop import forward_full_clips
from trainables.training.objective import Encoded, Objective

VIEW_CLIPS, VIEW_DRAWS = 1000, 1600


@dataclass(frozen=True, kw_only=True)
class Sot(Adapting):
    """An encoder adapted to the unlabelled target by optimal transport and SimSiam (Zhang et al. 2023)."""

    name = "sot"
    unhashed: ClassVar = Source.unhashed | {"ramp": 0.0, "compare": "predictions"}
    recipes: ClassVar = {
        "paper": Source.recipes["paper"]
        | unhashed
        | {"b": 1.0, "scale": 5.0, "eta": 1.0, "mu": 0.01, "alpha": 0.1, "beta": 0.001}
    }

    components: int = setting(64, ge=0, le=1024)
    noise: float = setting(1.0, ge=0)
    lr: float = setting(1e-2, gt=0)
    b: float = setting(1.0, ge=0)
    scale: float = setting(5.0, ge=0)
    eta: float = setting(25.0, ge=0)
    mu: float = setting(0.01, ge=0)
    alpha: float = setting(0.01, ge=0)
    beta: float = setting(1.0, ge=0)
    ramp: float = setting(0.3, ge=0, le=1)  # The fraction of the steps over which `eta` rises from 0.
    # What stands for a source clip in `beta`'s term. A prediction can move to meet the target's, and a label
    # cannot: with a large `eta` and `beta`, all predictions would end up alike.
    compare: Literal["labels", "predictions"] = "labels"
    margin: Literal["soft", "hard", "none"] = "soft"
    # `weighted` follows Eq. 7 literally, which pairs the farthest clips.
    plan: Literal["cost", "weighted"] = "cost"
    use_shares: bool = True  # False draws source batches as the paper does, with the source's shares.

    def objective(self, classes: int) -> "SotObjective":
        return SotObjective(self)

    @property
    def follows_shares(self) -> bool:
        """With other shares than the target's, the plan must pair different classes."""
        return self.use_shares

    def views(self, weights: Weights, inputs: Crops, problem: Problem) -> dict[str, np.ndarray]:
        """Return the mass that each target clip receives from each source class, over random batches."""
        shares, _, _, domains = self.prepared(inputs, problem)
        model, random = self.restored(weights, domains.target), np.random.default_rng(0)
        shown = problem.train.at(range(len(problem.train.clips))[:VIEW_CLIPS])
        source, source_logits = forward_full_clips(model, domains.source, shown.clips)
        target, target_logits = forward_full_clips(model, domains.target, problem.target[:VIEW_CLIPS])
        labels = torch.tensor(shown.labels, device=inputs.device)
        objective = self.objective(problem.classes).to(inputs.device)
        mass = np.zeros((len(target), problem.classes), np.float32)
        steps = math.ceil(VIEW_DRAWS / self.batch_size)
        batches = (
            source_batches(random, shown, steps, self.batch_size, shares),
            shuffled_batches(random, len(target), steps, self.batch_size),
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
    target_views = 2  # SimSiam compares the two. The transport pulls the first.

    def __init__(self, sot: Sot) -> None:
        super().__init__()
        self.sot = sot
        self.predictor = nn.Sequential(
            nn.Linear(sot.embedding, sot.embedding), nn.ReLU(), nn.Linear(sot.embedding, sot.embedding)
        )

    def couple(self, batch: Encoded, view: int = 1) -> tuple[Tensor, Tensor]:
        """Return the [source, target] cost matrix of a view, and its plan times the margin's weights."""
        sot = self.sot
        cost = self._cost(batch, batch.embeddings[view][None], batch.logits[view][None])
        weights = margin_weights(cost, sot.margin, sot.b, sot.scale)
        return cost, weights * on_host(exact_plan, cost * weights if sot.plan == "weighted" else cost)

    def _cost(self, batch: Encoded, embeddings: Tensor, logits: Tensor) -> Tensor:
        """Return each source clip's costs to target clips, given as [1, target, ...] or [source, 1, ...]."""
        if self.sot.compare == "labels":
            source = torch.eye(logits.shape[-1], device=logits.device)[batch.labels]
        else:
            source = batch.logits[0].softmax(dim=1)
        outputs = distances(source, logits.softmax(dim=-1))
        return self.sot.alpha * distances(batch.embeddings[0], embeddings) + self.sot.beta * outputs

    def forward(self, batch: Encoded) -> dict[str, Tensor]:
        _, first, second = batch.embeddings
        if self.sot.noise:
            # The clean view chooses each source clip's partner, and the noisy one is pulled to it. If one
            # view did both, every clip would be pulled to where it already is.
            with torch.no_grad():
                weights, partners = self.couple(batch, view=2)[1].max(dim=1, keepdim=True)
            cost, matched = self._cost(batch, first[partners], batch.logits[1][partners]), weights
        else:
            cost, matched = self.couple(batch)
        transport = (matched * cost).sum()
        ramp = (batch.progress / self.sot.ramp).clamp(max=1).square() if self.sot.ramp else 1
        simsiam = -(self._agreement(first, second) + self._agreement(second, first)) / 2
        cross_entropy = super().forward(batch)["loss"]
        return {
            "loss": cross_entropy + ramp * self.sot.eta * transport + self.sot.mu * simsiam,
            "cross_entropy": cross_entropy,
            "transport": transport,
            "simsiam": simsiam,
            "matched_weight": matched.sum(),  # Near 0 the transport is idle; near 1 the margin is.
        }

    def _agreement(self, view: Tensor, other: Tensor) -> Tensor:
        return functional.cosine_similarity(self.predictor(view), other.detach()).mean()


def distances(source: Tensor, target: Tensor) -> Tensor:
    """Return Euclidean distances. `torch.cdist` loses precision by using a matrix product."""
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
