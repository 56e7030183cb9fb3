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
        self.hidden: list[Tensor] = []
        for layer in self.model.encoder.layers:
            layer.register_forward_pre_hook(lambda _, inputs: self.hidden.append(inputs[0]))

    def embed(self, wave: Tensor) -> Tensor:
        convolved = self.model.feature_extractor(wave[None].to(self.device)).transpose(1, 2)
        return _first(self.model.feature_projection(convolved))[0]

    def encode(self, states: Tensor, valid: Tensor) -> list[Tensor]:
        # As in s3prl, the last state is the encoder's output: in a pre-norm model, after its final norm.
        self.hidden = []
        last = self.model.encoder(states, attention_mask=valid).last_hidden_state
        return [*self.hidden, last]


def _first(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """The families differ in which of their modules return more than the states."""
    return output[0] if isinstance(output, tuple) else output
