"""The loss that a method with an encoder minimises."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Encoded:
    """The model's outputs for one batch. Item 0 is the source's; the others are views of the target clips."""

    embeddings: tuple[Tensor, ...]  # Each [batch, embedding].
    logits: tuple[Tensor, ...]  # Each [batch, classes].
    labels: Tensor  # Of the source clips.
    progress: Tensor  # The fraction of the steps that is done.


class Objective(nn.Module):
    """Cross-entropy on the source. An adapting method subclasses it and adds terms.

    An objective is an ordinary module, made anew for each run. Its parameters are trained with the model's,
    and its parameters and buffers are checkpointed. Only sergrid's own objectives are captured in CUDA
    graphs: any other's `forward` is called at every step, so it may use Python values freely.
    """

    target_views = 0  # How many crops of each target clip a batch holds. Only the first gets `noise`.

    def forward(self, batch: Encoded) -> dict[str, Tensor]:
        """Return scalar terms by name. `loss` is minimised, and each term is logged as a curve."""
        return {"loss": functional.cross_entropy(batch.logits[0], batch.labels)}
