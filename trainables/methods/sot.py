"""SOT (Zhang et al. 2023): margin-regularised transport between the domains, and SimSiam on the target."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from trainables.methods.base import setting
from trainables.methods.source import Source
from trainables.networks.loop import Encoded, Objective
from trainables.networks.replay import OnHost
from trainables.networks.transport import distances, exact_plan, margin_weights


@dataclass(frozen=True, kw_only=True)
class Sot(Source):
    """An encoder adapted to the unlabelled target by optimal transport and SimSiam (Zhang et al. 2023)."""

    name = "sot"

    b: float = setting(1.0, ge=0)
    scale: float = setting(5.0, ge=0)
    eta: float = setting(1.0, ge=0)
    mu: float = setting(0.01, ge=0)
    alpha: float = setting(0.1, ge=0)
    beta: float = setting(0.001, ge=0)
    margin: Literal["soft", "hard", "none"] = "soft"
    # `weighted` is Eq. 7 to the letter; it pairs the farthest clips.
    plan: Literal["cost", "weighted"] = "cost"

    def objective(self) -> Objective:
        return SotObjective(self)

    def derived(self) -> dict[str, float]:
        """The six values have one redundant direction; these four do not move along it."""
        if self.alpha == 0:
            return {}
        return {
            "eta_times_alpha": self.eta * self.alpha,
            "b_over_alpha": self.b / self.alpha,
            "scale_times_alpha": self.scale * self.alpha,
            "beta_over_alpha": self.beta / self.alpha,
        }


class SotObjective(Objective):
    target_views = 2  # The first serves the transport as well.

    def __init__(self, sot: Sot) -> None:
        super().__init__()
        self.sot = sot
        self.predictor = nn.Sequential(
            nn.Linear(sot.embedding, sot.embedding), nn.ReLU(), nn.Linear(sot.embedding, sot.embedding)
        )

    def forward(self, batch: Encoded, on_host: OnHost) -> dict[str, Tensor]:
        sot = self.sot
        source, first, second = batch.embeddings
        outputs = distances(batch.logits[0].softmax(dim=1), batch.logits[1].softmax(dim=1))
        cost = sot.alpha * distances(source, first) + sot.beta * outputs
        weights = margin_weights(cost, sot.margin, sot.b, sot.scale)
        matched = weights * on_host(exact_plan, cost * weights if sot.plan == "weighted" else cost)
        transport = (matched * cost).sum()
        simsiam = -(self._agreement(first, second) + self._agreement(second, first)) / 2
        cross_entropy = super().forward(batch, on_host)["loss"]
        return {
            "loss": cross_entropy + sot.eta * transport + sot.mu * simsiam,
            "cross_entropy": cross_entropy,
            "transport": transport,
            "simsiam": simsiam,
            "matched_weight": matched.sum(),  # Near 0 the transport is off; near 1 the margin is.
        }

    def _agreement(self, view: Tensor, other: Tensor) -> Tensor:
        return functional.cosine_similarity(self.predictor(view), other.detach()).mean()
