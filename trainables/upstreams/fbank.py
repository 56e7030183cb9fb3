"""Kaldi filter banks with deltas and delta-deltas: 80 × 3 values a frame."""

import torch
import torchaudio
from torch import Tensor

from trainables.audio import SAMPLE_RATE
from trainables.upstreams.base import Upstream


class Fbank:
    """Features are not normalised per clip, because that would zero the time-mean that the probe reads."""

    def __init__(self, upstream: Upstream, device: torch.device) -> None:
        self.bins = upstream.width // 3

    def __call__(self, waves: list[Tensor]) -> list[Tensor]:
        return [self._frames(wave) for wave in waves]

    def _frames(self, wave: Tensor) -> Tensor:
        energies = torchaudio.compliance.kaldi.fbank(
            wave[None], num_mel_bins=self.bins, sample_frequency=SAMPLE_RATE, dither=0.0
        ).T
        return with_deltas(energies)


def with_deltas(energies: Tensor) -> Tensor:
    """Return [frames, 1, 3 × bins] for log energies [bins, frames]."""
    deltas = torchaudio.functional.compute_deltas(energies)
    return torch.cat([energies, deltas, torchaudio.functional.compute_deltas(deltas)]).T[:, None]
