"""Cached features, laid out on the device so that a batch is one gather.

Features that do not fit are read from the cache's mapped files instead, which gives the same values.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor

from trainables.features.cache import FeatureStore
from trainables.problem import UNKNOWN_SPEAKER, Labelled
from trainables.training.alignment import Alignment, alignment, floored
from trainables.training.memory import can_hold, pieces, scratch

FULL_CLIP_FRAMES = {"cpu": 1024, "cuda": 32768}  # Per batch of uncropped clips. A CPU's should fit its cache.
LEAST_VALID_SHARE = 0.8  # The least fraction of a padded clip that is not padding.
STEPS_CUT_AT_ONCE = 8
MEAN_TABLES = 4  # How many tables of transformed time-means a run may hold at once.

# A batch of uncropped clips: their indices into the rows asked for, their features, and any unpadded lengths.
type FullClips = tuple[Tensor, Tensor, Tensor | None]
# Maps features [clips, ..., layers, width] to others, given each clip's speaker.
type Transform = Callable[[Tensor, Tensor], Tensor]


class Inputs(ABC):
    """The features of some clips. Methods address a clip by its row, which `rows` looks up."""

    _alignment: Alignment | None = None

    def __init__(self, features: FeatureStore, clips: Sequence[str], device: torch.device) -> None:
        self.device = device
        self.upstream = features.upstream
        self.memo: dict[
            Any, Any
        ] = {}  # For what a method derives from them, and needs again in the next run.
        self._row_of = {clip: row for row, clip in enumerate(clips)}
        self._mapped = features.load(clips)
        self.layers, self.width = self._mapped[0].shape[-2:]
        if self.lay_out(self._mapped):
            self._mapped = []

    @abstractmethod
    def lay_out(self, tensors: list[Tensor]) -> bool:
        """Copy the features to the device if they fit, and return whether they did."""

    def rows(self, clips: Sequence[str]) -> Tensor:
        return torch.tensor([self._row_of[clip] for clip in clips], device=self.device)

    @abstractmethod
    def time_means(self, rows: Tensor) -> Tensor:
        """Return each clip's mean over time: [rows, layers, width]."""

    def aligned(self, pool: Labelled | None) -> Self:
        """Return a view in which the corpora of `pool` share one mean and deviation."""
        if pool is None:
            return self
        view = copy(self)
        view._alignment = alignment(pool, self.rows(pool.clips), len(self._row_of), self.time_means)
        return view

    def as_means(
        self, clips: Sequence[str], transform: Transform, speakers: Sequence[int] = ()
    ) -> "ClipMeans":
        """Return these clips' time-means, transformed once and for all. Large ones stay off a GPU."""
        rows, ids = self.rows(clips), _speaker_ids(speakers, len(clips), self.device)
        means = ClipMeans.__new__(ClipMeans)
        means.device, means.upstream, means.memo, means._mapped = self.device, self.upstream, {}, []
        means._row_of = {clip: row for row, clip in enumerate(clips)}
        for piece in pieces(len(clips), self.layers * self.width):
            values = transform(self.time_means(rows[piece]), ids[piece])
            if piece.start == 0:
                means.layers, means.width = values.shape[1:]
                shape = means.layers, len(clips), means.width
                held = not values.is_cuda or can_hold(MEAN_TABLES * 4 * math.prod(shape), self.device)
                means.table = scratch(*shape, like=values if held else values[:0].cpu())
            means.table[:, piece] = values.transpose(0, 1)
        if not held:
            means._mapped = list(means.table.unbind(dim=1))
        return means

    def floored(self, deviation: Tensor) -> Tensor:
        """Apply `floored`, except to whole-clip features, whose stored runs were computed without it."""
        return deviation if self.upstream.hears_whole_clips else floored(deviation)

    def _align(self, values: Tensor, rows: Tensor, layers: int | slice = slice(None)) -> Tensor:
        """Align `values` in place. They have the shape of `rows`, followed by [layers, width]."""
        if self._alignment:
            corpus_of, scale, shift = self._alignment
            values.mul_(scale[:, layers][corpus_of[rows]]).add_(shift[:, layers][corpus_of[rows]])
        return values


class TimeMeans(Inputs):
    """Each clip's mean over time in each layer."""

    table: Tensor  # [layers, clips, width], if the device holds them.

    def lay_out(self, tensors: list[Tensor]) -> bool:
        if not can_hold(len(tensors) * tensors[0].nbytes, self.device):
            return False
        self.table = torch.empty(self.layers, len(tensors), self.width, device=self.device)
        for piece in pieces(len(tensors), tensors[0].numel()):
            self.table[:, piece] = torch.stack(tensors[piece], dim=1)
        return True

    def take(self, rows: Tensor, out: Tensor | None = None) -> Tensor:
        """Gather the means of rows [models, batch], as [models, layers, batch, width]."""
        if out is None:
            out = torch.empty(len(rows), self.layers, rows.shape[1], self.width, device=self.device)
        if self._mapped:
            for means, batch in zip(out, rows.tolist(), strict=True):
                means.copy_(torch.stack([self._mapped[row] for row in batch], dim=1))
        else:
            starts = torch.arange(self.layers, device=self.device)[:, None] * self.table.shape[1]
            indices = (rows[:, None] + starts).flatten()
            torch.index_select(self.table.flatten(0, 1), 0, indices, out=out.view(-1, self.width))
        self._align(out.transpose(1, 2), rows)
        return out

    def time_means(self, rows: Tensor) -> Tensor:
        return self.take(rows[None])[0].transpose(0, 1)

    def layer(self, number: int, rows: Tensor) -> Tensor:
        """Return one layer's means: [rows, width]."""
        if self._mapped:
            means = torch.stack([self._mapped[row][number] for row in rows.tolist()]).to(self.device)
        else:
            means = self.table[number].index_select(0, rows)
        return self._align(means, rows, number)


class MeanMatrix(TimeMeans):
    """Time-means for closed-form methods, which make copies of them. If those exceed the GPU, use the CPU."""

    def lay_out(self, tensors: list[Tensor]) -> bool:
        if not can_hold(3 * len(tensors) * tensors[0].nbytes, self.device):
            self.device = torch.device("cpu")
        return super().lay_out(tensors)


class Crops(Inputs):
    """Features from which an encoder's training cuts random crops."""

    @abstractmethod
    def transformed(
        self, clips: Sequence[str], transform: Transform, speakers: Sequence[int] = ()
    ) -> "Crops":
        """Return a view of these clips in which every crop has passed through `transform`."""

    def frames_in(self, seconds: float) -> int:
        return max(1, round(seconds * self.upstream.frames_per_second))

    @abstractmethod
    def cut(self, rows: Tensor, positions: Tensor, frames: int) -> Tensor:
        """Return a crop of each row. Its position, in [0, 1), chooses where it starts."""

    def cut_each(self, rows: Tensor, positions: Tensor, frames: int) -> Iterator[Tensor]:
        """Yield a batch of crops for each step of `rows` and `positions`, which are [steps, batch]."""
        return (self.cut(rows[step], positions[step], frames) for step in range(len(rows)))

    def full_clips(self, rows: Tensor) -> Iterator[FullClips]:
        """Yield the uncropped clips in batches."""
        indices = torch.arange(len(rows), device=self.device)
        for piece in pieces(len(rows), self.layers * self.width):
            yield indices[piece], self.time_means(rows[piece]), None


class ClipMeans(TimeMeans, Crops):
    """Time-means for an encoder: every crop is the whole clip's mean, [clips, layers, width]."""

    def transformed(self, clips: Sequence[str], transform: Transform, speakers: Sequence[int] = ()) -> Crops:
        return self.as_means(clips, transform, speakers)

    def cut(self, rows: Tensor, positions: Tensor, frames: int) -> Tensor:
        return self.time_means(rows)


class FromFrames(Crops):
    """Frame-level features, stored clip after clip."""

    _transform: tuple[Transform, Tensor] | None = None  # With each row's speaker.

    def lay_out(self, tensors: list[Tensor]) -> bool:
        self.lengths = torch.tensor([len(clip) for clip in tensors], device=self.device)
        self.starts = self.lengths.cumsum(0) - self.lengths
        return False

    def transformed(self, clips: Sequence[str], transform: Transform, speakers: Sequence[int] = ()) -> Crops:
        rows, view = self.rows(clips), copy(self)
        view.memo = {}  # Ours may come to hold the view, and the cycle would keep the frames in memory.
        speaker_of = torch.full_like(self.lengths, UNKNOWN_SPEAKER)
        view._transform = (
            transform,
            speaker_of.index_put_([rows], _speaker_ids(speakers, len(rows), self.device)),
        )
        view.layers, view.width = view.time_means(rows[:1]).shape[1:]
        return view

    def _transformed(self, values: Tensor, rows: Tensor) -> Tensor:
        return self._transform[0](values, self._transform[1][rows]) if self._transform else values


class FrameCrops(FromFrames):
    """Crops as [clips, frames, layers, width]. A short clip is repeated, from a random offset."""

    def lay_out(self, tensors: list[Tensor]) -> bool:
        super().lay_out(tensors)
        if not can_hold(sum(clip.nbytes for clip in tensors), self.device):
            return False
        self.frames = tensors[0].new_empty(
            sum(map(len, tensors)), self.layers, self.width, device=self.device
        )
        for start, clip in zip(self.starts.tolist(), tensors, strict=True):
            self.frames[start : start + len(clip)] = clip
        return True

    def cut(self, rows: Tensor, positions: Tensor, frames: int) -> Tensor:
        lengths = self.lengths[rows]
        choices = torch.where(lengths > frames, lengths - frames + 1, lengths)
        return self._gather(rows, (positions * choices).long(), frames)

    def full_clips(self, rows: Tensor) -> Iterator[FullClips]:
        """Batch clips of similar lengths, each padded by repetition to the length of the longest."""
        lengths, order = self.lengths[rows].sort(descending=True, stable=True)
        start, known = 0, lengths.tolist()
        while start < len(known):
            longest = known[start]
            fitting = known[start : start + max(1, FULL_CLIP_FRAMES[self.device.type] // longest)]
            batch = slice(start, start + sum(length >= LEAST_VALID_SHARE * longest for length in fitting))
            indices, padded = order[batch], known[batch.stop - 1] < longest
            crops = self._gather(rows[indices], torch.zeros_like(indices), longest)
            yield indices, crops, lengths[batch] if padded else None
            start = batch.stop

    def _gather(self, rows: Tensor, offsets: Tensor, frames: int) -> Tensor:
        times = (offsets[:, None] + torch.arange(frames, device=self.device)) % self.lengths[rows, None]
        if self._mapped:
            wanted = zip(rows.tolist(), times.cpu(), strict=True)
            crops = torch.stack([self._mapped[row].index_select(0, at) for row, at in wanted]).to(self.device)
        else:
            crops = self.frames[self.starts[rows, None] + times]
        return self._transformed(self._align(crops.float(), rows[:, None]), rows)

    def time_means(self, rows: Tensor) -> Tensor:
        clips = (self._gather(row, torch.zeros_like(row), int(self.lengths[row])) for row in rows.split(1))
        return torch.cat([frames.mean(dim=1) for frames in clips])


class MeanCrops(FromFrames):
    """The means of crops, [clips, layers, width], from running sums.

    A crop covers at most half of its clip: with more, two views would have nearly the same mean.
    """

    def lay_out(self, tensors: list[Tensor]) -> bool:
        super().lay_out(tensors)
        shape = sum(map(len, tensors)) + len(tensors), self.layers, self.width
        if not can_hold(4 * math.prod(shape), self.device):
            return False
        self.starts += torch.arange(len(tensors), device=self.device)  # Each clip's sums begin with a zero.
        self.sums = torch.zeros(shape, device=self.device)
        for start, clip in zip(self.starts.tolist(), tensors, strict=True):
            self.sums[start + 1 : start + 1 + len(clip)] = clip.float().cumsum(dim=0)
        return True

    def cut(self, rows: Tensor, positions: Tensor, frames: int) -> Tensor:
        lengths = self.lengths[rows]
        spans = (lengths // 2).clamp(1, frames)
        choices = lengths - spans + 1
        return self._mean(rows, (positions * choices).long() % choices, spans)

    def cut_each(self, rows: Tensor, positions: Tensor, frames: int) -> Iterator[Tensor]:
        """Cut several steps' batches at once, since one is too small to be worth the calls."""
        steps = max(1, STEPS_CUT_AT_ONCE // self.layers)
        for start in range(0, len(rows), steps):
            some = slice(start, start + steps)
            yield from self.cut(rows[some].flatten(), positions[some].flatten(), frames).split(rows.shape[1])

    def time_means(self, rows: Tensor) -> Tensor:
        return self._mean(rows, torch.zeros_like(rows), self.lengths[rows])

    def _mean(self, rows: Tensor, offsets: Tensor, spans: Tensor) -> Tensor:
        if self._mapped:
            sums = torch.empty(len(rows), *self._mapped[0].shape[1:])
            for place, (row, offset, span) in enumerate(torch.stack([rows, offsets, spans], dim=1).tolist()):
                # Sums of float16 values are exact in float64, so these equal the held running sums.
                frames = self._mapped[row][: offset + span].float().double()
                before = frames[:offset].sum(dim=0)
                sums[place] = (before + frames[offset:].sum(dim=0)).float() - before.float()
            sums = sums.to(self.device)
        else:
            firsts = self.starts[rows] + offsets
            sums = self.sums.index_select(0, firsts + spans).sub_(self.sums.index_select(0, firsts))
        return self._transformed(self._align(sums.div_(spans[:, None, None].float()), rows), rows)


def _speaker_ids(speakers: Sequence[int], clips: int, device: torch.device) -> Tensor:
    return torch.tensor(speakers or [UNKNOWN_SPEAKER] * clips, device=device)
