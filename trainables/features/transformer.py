"""What the transformer upstreams share: strict loading, and batches that leave each clip's features alone."""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional

from trainables.errors import InputError, refuse
from trainables.features import checkpoints
from trainables.features.upstreams import Upstream

LENGTH_STEP = 8
BATCH_FRAMES = {"cpu": 1024, "cuda": 16384}
UNUSED_TENSORS = {"masked_spec_embed"}  # Only pre-training reads it.


def load_model(model_class: Any, upstream: Upstream, device: torch.device, **options: Any) -> Any:
    """Load a checkpoint, refusing one that transformers would complete with random weights."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = checkpoints.fetch(upstream.source, upstream.revision)
    try:
        model, loading = model_class.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, **options
        )
    except Exception as error:  # Each weights format fails in its own way.
        raise InputError(f"{upstream.source}: cannot load the checkpoint ({error})") from None
    missing = sorted(set(loading["missing_keys"]) - UNUSED_TENSORS)
    refuse(f"{upstream.source}: the checkpoint lacks tensors", missing)
    return model.eval().to(device)


class TransformerExtractor(ABC):
    """Convolutions see each clip alone, since padding would change their output; attention is batched.

    A clip is padded to a length that follows from its own, so its batch changes no sum in it.
    """

    device: torch.device

    @abstractmethod
    def embed(self, wave: Tensor) -> Tensor:
        """One clip's input to the transformer: [frames, width]."""

    @abstractmethod
    def encode(self, states: Tensor, valid: Tensor) -> list[Tensor]:
        """Every hidden state of a padded batch, each [clips, frames, width]."""

    def __call__(self, waves: list[Tensor]) -> list[Tensor]:
        embedded = [self.embed(wave) for wave in waves]
        by_length = defaultdict(list)
        for index, states in enumerate(embedded):
            by_length[len(states) + -len(states) % LENGTH_STEP].append(index)
        features: dict[int, Tensor] = {}
        for length, indices in by_length.items():
            size = max(1, BATCH_FRAMES[self.device.type] // length)
            for start in range(0, len(indices), size):
                batch = indices[start : start + size]
                features.update(zip(batch, self._batch([embedded[i] for i in batch], length), strict=True))
        return [features[index] for index in range(len(waves))]

    def _batch(self, clips: list[Tensor], length: int) -> list[Tensor]:
        padded = torch.stack([functional.pad(clip, (0, 0, 0, length - len(clip))) for clip in clips])
        valid = torch.arange(length) < torch.tensor([len(clip) for clip in clips])[:, None]
        layers = torch.stack(self.encode(padded, valid.to(self.device)), dim=2)
        return [states[: len(clip)] for states, clip in zip(layers, clips, strict=True)]
