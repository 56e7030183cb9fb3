"""Each upstream as a function of one window, which can be traced for any length.

Fourier transforms become convolutions, because ONNX Runtime's `DFT` is slow and loses precision.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torchaudio.compliance import kaldi

from trainables.audio import SAMPLE_RATE
from trainables.upstreams import whisper
from trainables.upstreams.base import FBANK, Upstream
from trainables.upstreams.fbank import with_deltas
from trainables.upstreams.wav2vec2 import Wav2Vec2

# The defaults of `kaldi.fbank`.
FRAME, HOP, FOURIER_SAMPLES = 400, 160, 512
PRE_EMPHASIS, POVEY_POWER, LOWEST_HERTZ = 0.97, 0.85, 20.0


def window_extractor(upstream: Upstream) -> Callable[[Tensor], Tensor]:
    """Return a map from one window's samples to its [frames, layers, width]."""
    kinds: dict[str, type[_Fbank | _Whisper | Wav2Vec2]] = {FBANK: _Fbank, "whisper": _Whisper}
    return kinds.get(upstream.family, Wav2Vec2)(upstream, torch.device("cpu")).alone


class _Spectrogram:
    """Power spectra of frames after linear steps. `impulses` are what those make of each unit impulse."""

    def __init__(self, impulses: Tensor, fourier_samples: int, hop: int) -> None:
        spectra = torch.fft.rfft(impulses.double(), fourier_samples).T[:, None]
        self.kernels = [part.float().contiguous() for part in (spectra.real, spectra.imag)]
        self.hop = hop

    def __call__(self, waves: Tensor) -> Tensor:
        """Return [clips, frequencies, frames]."""
        real, imaginary = (functional.conv1d(waves[:, None], each, stride=self.hop) for each in self.kernels)
        return real * real + imaginary * imaginary


class _Whisper(whisper.Whisper):
    def __init__(self, upstream: Upstream, device: torch.device) -> None:
        super().__init__(upstream, device)
        self.spectrogram = _Spectrogram(self.window.diag(), whisper.FOURIER_SAMPLES, whisper.HOP)

    def power_spectra(self, samples: Tensor) -> Tensor:
        return self.spectrogram(samples).mT


class _Fbank:
    """The steps of `kaldi.fbank`, which itself can be traced for one length only."""

    def __init__(self, upstream: Upstream, device: torch.device) -> None:
        centred = torch.eye(FRAME, dtype=torch.float64) - 1 / FRAME
        emphasised = centred - PRE_EMPHASIS * functional.pad(centred, (1, -1), "replicate")
        windowed = emphasised * torch.hann_window(FRAME, periodic=False) ** POVEY_POWER
        self.spectrogram = _Spectrogram(windowed, FOURIER_SAMPLES, HOP)
        unwarped = {"vtln_low": 0, "vtln_high": 0, "vtln_warp_factor": 1}
        bins = upstream.width // 3
        filters, _ = kaldi.get_mel_banks(bins, FOURIER_SAMPLES, SAMPLE_RATE, LOWEST_HERTZ, 0, **unwarped)
        self.filters = functional.pad(filters, (0, 1))  # They leave out the highest frequency.

    def alone(self, wave: Tensor) -> Tensor:
        energies = self.filters @ self.spectrogram(wave[None]).squeeze(0)
        return with_deltas(energies.clamp(min=torch.finfo(torch.float32).eps).log())
