"""wav2vec 2.0 and the families that share its architecture: HuBERT, WavLM and UniSpeech-SAT."""

import threading
import warnings
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from trainables.errors import InputError
from trainables.upstreams import pretrained
from trainables.upstreams.base import Upstream
from trainables.upstreams.transformer import TransformerExtractor, convolve, padded
from trainables.upstreams.weights import read_weights, require_tensors

# A checkpoint may lack these, which only training reads.
UNUSED_TENSORS = {"masked_spec_embed", "encoder.pos_conv_embed.batch_norm.num_batches_tracked"}
# The first convolution outputs 6.5 MB per second of audio. Short chunks fit a CPU's cache; a GPU is faster
# with few, long ones.
FRAMES_AT_ONCE = {"cpu": 50, "cuda": 1500}


class Wav2Vec2(TransformerExtractor):
    """Runs the convolutions on each clip alone, and transformers' encoder on a padded, masked batch."""

    def __init__(self, upstream: Upstream, device: torch.device) -> None:
        self.device = device
        self.model = _load(upstream).to(device)
        self.convolutions = self.model.feature_extractor.conv_layers
        self.kernels = [layer.conv.weight.detach().mT.contiguous() for layer in self.convolutions]
        self.hop, self.reach = 1, 1  # The stride and the receptive field of a frame, in samples.
        for layer in self.convolutions:
            self.reach += self.hop * (layer.conv.kernel_size[0] - 1)
            self.hop *= layer.conv.stride[0]
        seen = self._seen = threading.local()
        for layer in self.model.encoder.layers:
            layer.register_forward_pre_hook(lambda _, inputs: seen.states.append(inputs[0]))
        if upstream.batch_norm:
            # The batch norm makes the padding non-zero, which the positional convolution would mix in.
            norm = self.model.encoder.pos_conv_embed.batch_norm
            norm.register_forward_hook(
                lambda _, __, states: states if seen.valid is None else states * seen.valid[:, None]
            )

    @staticmethod
    def require_weights(upstream: Upstream) -> None:
        _load(upstream)

    def __call__(self, waves: list[Tensor]) -> list[Tensor]:
        # At a low frame rate, the receptive field can be longer than a clip.
        return super().__call__([w if len(w) >= self.reach else padded([w], self.reach)[0] for w in waves])

    def alone(self, wave: Tensor) -> Tensor:
        length = cast(int, torch.sym_max(wave.shape[0], self.reach))
        wave = self.upload(padded([wave], length)[0])
        convolved = self._convolved_chunk(wave, self._parameters(wave))
        return torch.stack(self._hidden_states(convolved[None], None), dim=2).squeeze(0)

    def frames(self, samples: int) -> int:
        return (samples - self.reach) // self.hop + 1

    def encode(self, waves: list[Tensor], valid: Tensor) -> list[Tensor]:
        convolved = padded([self._convolved(self.upload(wave)) for wave in waves], valid.shape[1])
        return self._hidden_states(convolved, valid)

    def _hidden_states(self, convolved: Tensor, valid: Tensor | None) -> list[Tensor]:
        projected = self.model.feature_projection(convolved)
        states = projected[0] if isinstance(projected, tuple) else projected  # The families differ.
        self._seen.states, self._seen.valid = [], valid
        try:
            # As in s3prl, the last state is the encoder's output: in a pre-norm model, after its final norm.
            last = self.model.encoder(states, attention_mask=valid).last_hidden_state
            return [*self._seen.states, last]
        finally:
            del self._seen.states, self._seen.valid

    def _convolved(self, wave: Tensor) -> Tensor:
        """Return one clip's [frames, channels]. In a batch, padding would change the first group norm."""
        parameters, step = self._parameters(wave), FRAMES_AT_ONCE[self.device.type] * self.hop
        starts = range(0, len(wave) - self.reach + 1, step)
        chunks = (wave[start : start + step - self.hop + self.reach] for start in starts)
        return torch.cat([self._convolved_chunk(chunk, parameters) for chunk in chunks])

    def _parameters(self, wave: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return each convolution's weight and bias for this clip."""
        parameters = [
            (kernel, layer.conv.bias) for kernel, layer in zip(self.kernels, self.convolutions, strict=True)
        ]
        if isinstance(self.convolutions[0].layer_norm, nn.GroupNorm):
            parameters[0] = _normalised_over_time(self.convolutions[0], wave)
        return parameters

    def _convolved_chunk(self, chunk: Tensor, parameters: list[tuple[Tensor, Tensor]]) -> Tensor:
        states = chunk[:, None]
        for layer, (kernel, bias) in zip(self.convolutions, parameters, strict=True):
            states = convolve(states, kernel, bias, layer.conv.stride[0])
            if isinstance(getattr(layer, "layer_norm", None), nn.LayerNorm):
                states = layer.layer_norm(states)
            states = layer.activation(states)
        return states


def _normalised_over_time(layer: Any, wave: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first convolution's weight and bias, with its group norm over this clip folded in.

    The clip can then be convolved in chunks. The convolution is linear, so its outputs' means and variances
    follow from the mean and covariance of its input windows.
    """
    conv, norm = layer.conv, layer.layer_norm
    windows = wave.double().unfold(0, conv.kernel_size[0], conv.stride[0])
    weight, mean = conv.weight[:, 0].double(), windows.mean(dim=0)
    centred = windows - mean
    variance = (weight @ (centred.T @ centred / centred.shape[0]) * weight).sum(dim=1)
    weight = weight * (norm.weight / (variance + norm.eps).sqrt())[:, None]
    return weight[..., None].float(), (norm.bias - weight @ mean).float()


def _load(upstream: Upstream) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")  # About WavLM's own code.
    folder = pretrained.fetch(upstream.source, upstream.revision)
    weights = read_weights(upstream)  # With PyTorch 2.16, transformers cannot read the pre-1.6 format.
    try:
        config = transformers.AutoConfig.from_pretrained(folder)
        model, loading = transformers.MODEL_MAPPING[type(config)].from_pretrained(
            None, config=config, state_dict=weights, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:  # transformers has no common base class for its errors.
        raise InputError(f"{upstream.source}: cannot load the checkpoint ({error})") from None
    require_tensors(upstream.source, set(loading["missing_keys"]) - UNUSED_TENSORS)
    positions = model.encoder.pos_conv_embed.conv
    if parametrize.is_parametrized(positions):  # Otherwise the weight norm is computed for every batch.
        parametrize.remove_parametrizations(positions, "weight")
    return model.eval()
