"""The domain-adversarial baselines of Zhang et al. 2023: DAT (Wang et al. 2018) and DASL (Li et al. 2021).

DASL is an unsupervised variant: the original uses some target labels, which pseudo-labels replace here.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.methods.base import setting
from trainables.methods.source import Adapting
from trainables.training.objective import Encoded, Objective

RAMP = 10
MOMENTUM = 0.95  # Of each class's running soft label in DASL.


@dataclass(frozen=True, kw_only=True)
class Dat(Adapting):
    """An encoder that hides the domain from a second head, by gradient reversal (Wang et al. 2018)."""

    name = "dat"

    reversal: float = setting(1.0, ge=0)

    def objective(self, classes: int) -> Objective:
        return DatObjective(self)


class DomainHead(nn.Sequential):
    """A classifier that tells the target's embeddings from the source's."""

    def __init__(self, embedding: int) -> None:
        super().__init__(nn.Linear(embedding, embedding), nn.ReLU(), nn.Linear(embedding, 1))

    def loss(self, both: Tensor) -> Tensor:
        """Return its cross-entropy. The first half of `both` is the source's, and the second the target's."""
        logits = self(both)[:, 0]
        is_target = torch.arange(len(both), device=both.device) >= len(both) // 2
        return functional.binary_cross_entropy_with_logits(logits, is_target.to(logits))


def ramp(progress: Tensor) -> Tensor:
    """Return a weight that rises from 0 to 1 (Ganin & Lempitsky 2015): an untrained head only adds noise."""
    return torch.tanh(RAMP * progress / 2)


class DatObjective(Objective):
    target_views = 1

    def __init__(self, dat: Dat) -> None:
        super().__init__()
        self.reversal = dat.reversal
        self.head = DomainHead(dat.embedding)

    def forward(self, batch: Encoded) -> dict[str, Tensor]:
        both = torch.cat(batch.embeddings)
        # Gradient reversal: the values stay the same, and the gradient changes sign.
        reversed_both = both.detach() - self.reversal * ramp(batch.progress) * (both - both.detach())
        domain = self.head.loss(reversed_both)
        cross_entropy = super().forward(batch)["loss"]
        return {"loss": cross_entropy + domain, "cross_entropy": cross_entropy, "domain": domain}


@dataclass(frozen=True, kw_only=True)
class Dasl(Adapting):
    """Domain confusion, and a pull to the predicted class's soft label (after Li et al. 2021)."""

    name = "dasl"

    confusion: float = setting(0.1, ge=0)
    soft_label: float = setting(0.1, ge=0)
    temperature: float = setting(2.0, gt=0)

    def objective(self, classes: int) -> Objective:
        return DaslObjective(self, classes)


class DaslObjective(Objective):
    target_views = 1
    class_sums: Tensor

    def __init__(self, dasl: Dasl, classes: int) -> None:
        super().__init__()
        self.dasl = dasl
        self.head = DomainHead(dasl.embedding)
        self.register_buffer("class_sums", torch.zeros(classes, classes))

    def forward(self, batch: Encoded) -> dict[str, Tensor]:
        confusion, soft_label, temperature = self.dasl.confusion, self.dasl.soft_label, self.dasl.temperature
        both = torch.cat(batch.embeddings)
        domain = self.head.loss(both.detach())
        frozen = {name: weight.detach() for name, weight in self.head.named_parameters()}
        guesses = torch.func.functional_call(self.head, frozen, both)
        entropy = (functional.softplus(guesses) - guesses * guesses.sigmoid()).mean()

        source, target = (logits / temperature for logits in batch.logits)
        members = functional.one_hot(batch.labels, len(self.class_sums)).to(source)
        self.class_sums.mul_(MOMENTUM).add_(members.T @ source.detach().softmax(dim=1))
        soft_labels = functional.normalize(self.class_sums, p=1, dim=1)[target.argmax(dim=1)]
        soft = functional.cross_entropy(target, soft_labels)

        cross_entropy = super().forward(batch)["loss"]
        adaptation = ramp(batch.progress) * (soft_label * soft - confusion * entropy)
        return {
            "loss": cross_entropy + domain + adaptation,
            "cross_entropy": cross_entropy,
            "domain": domain,
            "domain_entropy": entropy,
            "soft_label": soft,
        }
