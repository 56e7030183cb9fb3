"""Check a written graph against PyTorch, on generated clips."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from grid.exports.stored import StoredModel
from trainables.audio import SAMPLE_RATE, Sound
from trainables.errors import InputError

TOLERANCE = 1e-3
# A model may be sure about generated sound, or calibrated to be unsure. Only its logits then show a fault.
LOGIT_TOLERANCE, SMALLEST = 0.05, 1e-25


def require_agreement(model: StoredModel, graph: Path) -> None:
    """Raise an `InputError` unless the graph predicts as PyTorch does, on one short window and on two."""
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    waves = [_buzz(SAMPLE_RATE // 2), _buzz(model.upstream.window_seconds * SAMPLE_RATE + 321)]
    found = np.concatenate([session.run(None, {"audio": wave[None]})[0] for wave in waves])
    expected = _in_pytorch(model, waves)
    logits = np.log(np.clip([found, expected], SMALLEST, None)) / model.logit_factor
    logits -= logits.max(axis=2, keepdims=True)
    difference = np.abs(found - expected).max()
    if not (difference <= TOLERANCE and np.allclose(logits[0], logits[1], rtol=0.01, atol=LOGIT_TOLERANCE)):
        raise InputError(
            "the ONNX graph does not predict as PyTorch does: on generated audio, its probabilities differ "
            f"by up to {difference:.2g}, and its logits by {np.ptp(logits, axis=0).max():.2g}; "
            "export without --onnx"
        )


def _buzz(samples: int) -> np.ndarray:
    """Return a gliding sawtooth in faint noise, in bursts with digital silence between them."""
    seconds = np.arange(samples) / SAMPLE_RATE
    sawtooth = (150 * seconds + 10 * np.sin(3 * seconds)) % 1 - 0.5
    noise = np.random.default_rng(0).normal(0, 0.01, samples)
    return ((0.3 * sawtooth + noise) * np.clip(np.sin(9 * seconds) + 0.8, 0, 1)).astype(np.float32)


def _in_pytorch(model: StoredModel, waves: list[np.ndarray]) -> np.ndarray:
    clips = {str(row): (Sound("generated audio"), wave) for row, wave in enumerate(waves)}
    with tempfile.TemporaryDirectory(prefix="sergrid-") as cache:
        model.extract(clips, Path(cache), torch.device("cpu"))
        return model.probabilities(dict.fromkeys(clips, ""), Path(cache), torch.device("cpu"))
