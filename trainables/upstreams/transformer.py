"""Batching for the transformer upstreams, such that a clip's features do not depend on its batch.

The ONNX export traces `alone`. Code on that path takes a length from `shape`, because `len` would fix it.
"""

from abc import ABC, abstractmethod
from collections import defaultdict

import torch
from torch import Tensor
from torch.nn import functional

from trainables.upstreams.base import Upstream

LENGTH_STEP = 8


class TransformerExtractor(ABC):
    """Pads each clip to a multiple of `LENGTH_STEP` frames, and batches only clips of one padded length."""

    device: torch.device

    @staticmethod
    @abstractmethod
    def require_weights(upstream: Upstream) -> None:
        """Raise an `InputError` if the checkpoint lacks a tensor."""

    @abstractmethod
    def frames(self, samples: int) -> int:
        """Return the number of frames for a clip of this many samples."""

    @abstractmethod
    def encode(self, waves: list[Tensor], valid: Tensor) -> list[Tensor]:
        """Return every hidden state as [clips, frames, width]. `valid` is false on padding frames."""

    @abstractmethod
    def alone(self, wave: Tensor) -> Tensor:
        """Return one clip's [frames, layers, width], by steps that are the same for every length."""

    def __call__(self, waves: list[Tensor]) -> list[Tensor]:
        counts = [self.frames(len(wave)) for wave in waves]
        by_length = defaultdict(list)
        for index, count in enumerate(counts):
            by_length[count + -count % LENGTH_STEP].append(index)
        states: dict[int, Tensor] = {}
        for length, batch in by_length.items():
            valid = self.within([counts[index] for index in batch], length)
            layers = torch.stack(self.encode([waves[index] for index in batch], valid), dim=2)
            states.update(zip(batch, layers, strict=True))
        return [states[index][:count] for index, count in enumerate(counts)]

    def within(self, counts: list[int], length: int) -> Tensor:
        """Return a mask [clips, length] that is true on each clip's first `count` frames."""
        return self.upload(torch.arange(length) < torch.tensor(counts)[:, None])

    def upload(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to the device without waiting for the kernels queued there."""
        return tensor.to(self.device, non_blocking=True)


def padded(clips: list[Tensor], length: int) -> Tensor:
    """Stack clips, each zero-padded or cut to `length` in its first dimension."""
    others = (0, 0) * (clips[0].dim() - 1)
    return torch.stack([functional.pad(clip, (*others, 0, length - clip.shape[0])) for clip in clips])


def convolve(frames: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """Convolve [..., frames, channels] with a weight [out, kernel, channels], as one matrix product.

    oneDNN's convolution would compile a kernel for each length, and round differently in each batch.
    """
    windows = frames.unfold(-2, weight.shape[1], stride).mT.flatten(-2)
    return functional.linear(windows.contiguous(), weight.flatten(1), bias)
