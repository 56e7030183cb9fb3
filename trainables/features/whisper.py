"""Whisper's encoder, on the clip's own length unless `pad` asks for its usual 30 s."""

import math

import torch
from torch import Tensor
from torch.nn import functional
from transformers import WhisperFeatureExtractor
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from trainables.audio import SAMPLE_RATE
from trainables.features.transformer import TransformerExtractor, load_model
from trainables.features.upstreams import Upstream


class Whisper(TransformerExtractor):
    def __init__(self, upstream: Upstream, device: torch.device) -> None:
        self.device = device
        self.padding = "max_length" if upstream.pad else "longest"
        self.encoder = load_model(WhisperEncoder, upstream, device, key_mapping={r"^(model\.)?encoder\.": ""})
        self.log_mel = WhisperFeatureExtractor(feature_size=self.encoder.config.num_mel_bins)

    def __call__(self, waves: list[Tensor]) -> list[Tensor]:
        # Frames of the 30 s padding are not the clip's.
        counts = [math.ceil(len(wave) // self.log_mel.hop_length / 2) for wave in waves]
        return [frames[:count] for frames, count in zip(super().__call__(waves), counts, strict=True)]

    def embed(self, wave: Tensor) -> Tensor:
        mel = self.log_mel(wave.numpy(), sampling_rate=SAMPLE_RATE, padding=self.padding, return_tensors="pt")
        states = functional.gelu(self.encoder.conv1(mel.input_features.to(self.device)))
        states = functional.gelu(self.encoder.conv2(states))[0].T
        return states + self.encoder.embed_positions.weight[: len(states)]

    def encode(self, states: Tensor, valid: Tensor) -> list[Tensor]:
        # The encoder's own forward takes neither a mask nor any length but 30 s.
        mask = torch.where(valid, 0.0, -torch.inf)[:, None, None]
        hidden = []
        for layer in self.encoder.layers:
            hidden.append(states)
            states = layer(states, mask)
        return [*hidden, self.encoder.layer_norm(states)]
