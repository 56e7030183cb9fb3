"""Cached features laid out on the device, so that a batch is one gather."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from trainables.features.cache import Features

WHOLE_CLIP_FRAMES = 8192


def shuffled_batches(random: np.random.Generator, clips: int, steps: int, size: int) -> Tensor:
    """Indices [steps, size] that pass over all clips again and again, each time in a new order."""
    epochs = [random.permutation(clips) for _ in range(steps * size // clips + 1)]
    return torch.from_numpy(np.concatenate(epochs)[: steps * size].reshape(steps, size))


class Inputs(ABC):
    def __init__(self, features: Features, clips: Sequence[str], device: torch.device) -> None:
        self.device = device
        self.frames_per_second = features.upstream.frames_per_second
        self._row_of = {clip: row for row, clip in enumerate(clips)}
        tensors = features.load(clips)
        self.layers, self.width = tensors[0].shape[-2:]
        self.hold(tensors)

    @abstractmethod
    def hold(self, tensors: list[Tensor]) -> None: ...

    def rows(self, clips: Sequence[str]) -> Tensor:
        return torch.tensor([self._row_of[clip] for clip in clips], device=self.device)


class TimeMeans(Inputs):
    def hold(self, tensors: list[Tensor]) -> None:
        self.table = torch.stack(tensors, dim=1).to(self.device)  # [layers, clips, width]

    def take(self, rows: Tensor) -> Tensor:
        """Rows [models, batch] -> means [models, layers, batch, width]."""
        starts = torch.arange(self.layers, device=self.device)[:, None] * self.table.shape[1]
        return torch.embedding(self.table.flatten(0, 1), rows[:, None] + starts)


class Crops(Inputs):
    """Every clip's frames, end to end."""

    def hold(self, tensors: list[Tensor]) -> None:
        self.lengths = torch.tensor([len(clip) for clip in tensors], device=self.device)
        self.starts = self.lengths.cumsum(0) - self.lengths

    def frames_in(self, seconds: float) -> int:
        return max(1, round(seconds * self.frames_per_second))

    @abstractmethod
    def cut(self, rows: Tensor, positions: Tensor, frames: int) -> Tensor:
        """A crop of each row, placed by a number in [0, 1)."""

    @abstractmethod
    def whole(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Uncropped clips in batches, each with its places in `rows`."""


class FrameCrops(Crops):
    """Crops as [clips, frames, layers, width]. A short clip is repeated, from a random offset."""

    def hold(self, tensors: list[Tensor]) -> None:
        super().hold(tensors)
        self.frames = torch.cat(tensors).to(self.device)

    def cut(self, rows: Tensor, positions: Tensor, frames: int) -> Tensor:
        lengths = self.lengths[rows]
        choices = torch.where(lengths > frames, lengths - frames + 1, lengths)
        return self._gather(rows, (positions * choices).long(), frames)

    def whole(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        lengths = self.lengths[rows]
        for length in lengths.unique().tolist():
            for places in (lengths == length).nonzero()[:, 0].split(max(1, WHOLE_CLIP_FRAMES // length)):
                yield places, self._gather(rows[places], torch.zeros_like(places), length)

    def _gather(self, rows: Tensor, offsets: Tensor, frames: int) -> Tensor:
        times = (offsets[:, None] + torch.arange(frames, device=self.device)) % self.lengths[rows, None]
        return self.frames[self.starts[rows, None] + times].float()


class MeanCrops(Crops):
    """The means of crops, [clips, layers, width], from running sums.

    A crop covers at most half of its clip: with more, two views would have nearly the same mean.
    """

    def hold(self, tensors: list[Tensor]) -> None:
        super().hold(tensors)
        self.starts += torch.arange(len(tensors), device=self.device)  # Each clip's sums begin with a zero.
        self.sums = torch.zeros(int(self.lengths.sum()) + len(tensors), self.layers, self.width)
        for start, clip in zip(self.starts.tolist(), tensors, strict=True):
            torch.cumsum(clip.float(), dim=0, out=self.sums[start + 1 : start + 1 + len(clip)])
        self.sums = self.sums.to(self.device)

    def cut(self, rows: Tensor, positions: Tensor, frames: int) -> Tensor:
        lengths = self.lengths[rows]
        spans = (lengths // 2).clamp(1, frames)
        choices = lengths - spans + 1
        return self._mean(self.starts[rows] + (positions * choices).long() % choices, spans)

    def whole(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        yield torch.arange(len(rows), device=self.device), self._mean(self.starts[rows], self.lengths[rows])

    def _mean(self, firsts: Tensor, spans: Tensor) -> Tensor:
        return (self.sums[firsts + spans] - self.sums[firsts]) / spans[:, None, None]
