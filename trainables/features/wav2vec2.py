"""wav2vec 2.0 and the families that share its architecture: HuBERT, WavLM and UniSpeech-SAT."""

import torch
from torch import Tensor
from transformers import AutoModel

from trainables.features.transformer import TransformerExtractor, load_model
from trainables.features.upstreams import Upstream


class Wav2Vec2(TransformerExtractor):
    def __init__(self, upstream: Upstream, device: torch.device) -> None:
        self.device = device
        self.model = load_model(AutoModel, upstream, device)
        self.layer_inputs: list[Tensor] = []
        for layer in self.model.encoder.layers:
            layer.register_forward_pre_hook(lambda _, inputs: self.layer_inputs.append(inputs[0]))

    def embed(self, wave: Tensor) -> Tensor:
        convolved = self.model.feature_extractor(wave[None].to(self.device)).transpose(1, 2)
        projected = self.model.feature_projection(convolved)
        return (projected[0] if isinstance(projected, tuple) else projected)[0]

    def encode(self, states: Tensor, valid: Tensor) -> list[Tensor]:
        self.layer_inputs.clear()
        last = self.model.encoder(states, attention_mask=valid).last_hidden_state
        return [*self.layer_inputs, last]
