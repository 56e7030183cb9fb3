"""Whisper's encoder, on the clip's own length unless `pad` asks for its usual 30 s.

It is written out here because transformers' encoder takes neither a padding mask nor another length. The
tests compare the two.
"""

import re
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.audio import SAMPLE_RATE
from trainables.errors import InputError, unknown
from trainables.upstreams import pretrained
from trainables.upstreams.base import Upstream
from trainables.upstreams.transformer import TransformerExtractor, convolve, padded
from trainables.upstreams.weights import read_weights, require_tensors

FOURIER_SAMPLES, HOP = 400, 160
PADDED_SAMPLES = 30 * SAMPLE_RATE
ENCODER_PREFIX = re.compile(r"^(model\.)?encoder\.")
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"gelu": functional.gelu, "relu": functional.relu}


class Whisper(TransformerExtractor):
    def __init__(self, upstream: Upstream, device: torch.device) -> None:
        self.device, self.pad = device, upstream.pad
        self.encoder = _load(upstream, device)
        self.window = torch.hann_window(FOURIER_SAMPLES).to(device)
        self.mel_filters = _mel_filters(self.encoder.conv1.in_channels).to(device)

    @staticmethod
    def require_weights(upstream: Upstream) -> None:
        _load(upstream, torch.device("meta"))

    def __call__(self, waves: list[Tensor]) -> list[Tensor]:
        states = super().__call__(list(padded(waves, PADDED_SAMPLES)) if self.pad else waves)
        # Drop the frames of the padding to 30 s.
        return [frames[: self.frames(len(wave))] for frames, wave in zip(states, waves, strict=True)]

    def alone(self, wave: Tensor) -> Tensor:
        heard = padded([wave], PADDED_SAMPLES)[0] if self.pad else wave
        valid = torch.ones(1, self.frames(heard.shape[0]), dtype=torch.bool, device=self.device)
        return torch.stack(self.encode([heard], valid), dim=2).squeeze(0)[: self.frames(wave.shape[0])]

    def frames(self, samples: int) -> int:
        return (samples // HOP + 1) // 2

    def encode(self, waves: list[Tensor], valid: Tensor) -> list[Tensor]:
        steps = self.within([wave.shape[0] // HOP for wave in waves], 2 * valid.shape[1])[..., None]
        return self.encoder(self._log_mel(waves, steps), steps, valid)

    def power_spectra(self, samples: Tensor) -> Tensor:
        """Return [clips, steps, frequencies]."""
        return torch.fft.rfft(samples.unfold(1, FOURIER_SAMPLES, HOP) * self.window).abs().square()

    def _log_mel(self, waves: list[Tensor], steps: Tensor) -> Tensor:
        """Return [clips, steps, bands]. Reflection padding and the level's floor apply to each clip alone."""
        mirrored = [functional.pad(wave[None], (FOURIER_SAMPLES // 2,) * 2, "reflect")[0] for wave in waves]
        samples = self.upload(padded(mirrored, (steps.shape[1] - 1) * HOP + FOURIER_SAMPLES))
        level = (self.power_spectra(samples) @ self.mel_filters * steps).clamp(min=1e-10).log10()
        return (level.maximum(level.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4


class _Layer(nn.Module):
    def __init__(self, width: int, config: dict) -> None:
        super().__init__()
        self.heads = config["encoder_attention_heads"]
        self.activation = ACTIVATIONS[config["activation_function"]]
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.self_attn = nn.ModuleDict(
            {f"{name}_proj": nn.Linear(width, width, bias=name != "k") for name in ("q", "k", "v", "out")}
        )
        self.fc1 = nn.Linear(width, config["encoder_ffn_dim"])
        self.fc2 = nn.Linear(config["encoder_ffn_dim"], width)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        normal = self.self_attn_layer_norm(states)
        query, key, value = (
            self.self_attn[f"{name}_proj"](normal).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for name in "qkv"
        )
        attended = functional.scaled_dot_product_attention(query, key, value, mask)
        states = self.self_attn["out_proj"](attended.transpose(1, 2).flatten(2)).add_(states)
        return self.fc2(self.activation(self.fc1(self.final_layer_norm(states)))).add_(states)


class _Encoder(nn.Module):
    """The attribute names match the tensor names in transformers' checkpoints."""

    def __init__(self, upstream: Upstream, config: dict) -> None:
        super().__init__()
        width = upstream.width
        self.conv1 = nn.Conv1d(config["num_mel_bins"], width, 3)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2)
        self.embed_positions = nn.ParameterDict(
            {"weight": torch.empty(config["max_source_positions"], width)}
        )
        self.layers = nn.ModuleList(_Layer(width, config) for _ in range(upstream.layers - 1))
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, states: Tensor, steps: Tensor, valid: Tensor) -> list[Tensor]:
        for conv in (self.conv1, self.conv2):
            # Zero the batch's padding, so that it equals the convolution's own padding of a lone clip.
            edged = functional.pad(states * steps, (0, 0, 1, 1))
            states = functional.gelu(convolve(edged, conv.weight.mT, conv.bias, conv.stride[0]))
        states = states + padded([self.embed_positions["weight"]], valid.shape[1])
        mask = torch.where(valid, 0.0, -torch.inf)[:, None, None]
        hidden = []
        for layer in self.layers:
            hidden.append(states)
            states = layer(states, mask)
        return [*hidden, self.layer_norm(states)]


def _load(upstream: Upstream, device: torch.device) -> _Encoder:
    config = pretrained.settings(pretrained.fetch(upstream.source, upstream.revision) / pretrained.CONFIG)
    config = {"activation_function": "gelu", "num_mel_bins": 80, "max_source_positions": 1500} | config
    if (activation := config["activation_function"]) not in ACTIVATIONS:
        raise InputError(f"{upstream.source}: {unknown('activation', activation, ACTIVATIONS)}")
    saved = {ENCODER_PREFIX.sub("", name): tensor for name, tensor in read_weights(upstream).items()}
    try:
        with torch.device("meta"):
            encoder = _Encoder(upstream, config)
        require_tensors(upstream.source, encoder.state_dict().keys() - saved.keys())
        # Copy them: a mapped file could change, and its tensors may be badly aligned for the kernels.
        weights = {name: saved[name].to(device, torch.float32, copy=True) for name in encoder.state_dict()}
        encoder.load_state_dict(weights, assign=True)
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{upstream.source}: cannot load the checkpoint ({error})") from None
    return encoder


def _mel_filters(bands: int) -> Tensor:
    """Return Slaney's mel filters, [frequencies, bands]. torchaudio's, in float32, match Whisper's worse."""
    knee_mel, knee_hertz, log_step = 15, 1000, np.log(6.4) / 27  # Linear below the knee, logarithmic above.
    mels = np.linspace(0, knee_mel + np.log(SAMPLE_RATE / 2 / knee_hertz) / log_step, bands + 2)
    edges = knee_hertz * np.where(mels < knee_mel, mels / knee_mel, np.exp(log_step * (mels - knee_mel)))
    hertz = np.fft.rfftfreq(FOURIER_SAMPLES, 1 / SAMPLE_RATE)
    triangles = [
        np.interp(hertz, corners, [0, 2 / np.ptp(corners), 0])
        for corners in np.lib.stride_tricks.sliding_window_view(edges, 3)
    ]
    return torch.from_numpy(np.stack(triangles, axis=1)).float()
