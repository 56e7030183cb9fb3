"""The upstreams by name, and everything that decides an upstream's output."""

import json
from dataclasses import dataclass
from pathlib import Path

from trainables.errors import InputError, unknown
from trainables.features import checkpoints
from trainables.storage import fingerprint

# A checkpoint's `model_type` -> its extractor.
FAMILIES = {
    "fbank": "trainables.features.fbank:Fbank",
    "whisper": "trainables.features.whisper:Whisper",
    "wav2vec2": "trainables.features.wav2vec2:Wav2Vec2",
    "hubert": "trainables.features.wav2vec2:Wav2Vec2",
    "wavlm": "trainables.features.wav2vec2:Wav2Vec2",
    "unispeech-sat": "trainables.features.wav2vec2:Wav2Vec2",
}

# Short name -> hub id, and whether the model was trained on normalised waveforms.
# The hub's own setting is not trusted for these: for some it differs from the original's.
CHECKPOINTS = {
    "whisper-tiny": ("openai/whisper-tiny", False),
    "whisper-base": ("openai/whisper-base", False),
    "whisper-small": ("openai/whisper-small", False),
    "whisper-medium": ("openai/whisper-medium", False),
    "whisper-large-v3": ("openai/whisper-large-v3", False),
    "wav2vec2-base": ("facebook/wav2vec2-base", False),
    "wav2vec2-base-960h": ("facebook/wav2vec2-base-960h", False),
    "wav2vec2-large": ("facebook/wav2vec2-large-lv60", True),
    "wav2vec2-xlsr": ("facebook/wav2vec2-large-xlsr-53", True),
    "hubert-base": ("facebook/hubert-base-ls960", False),
    "hubert-large": ("facebook/hubert-large-ll60k", True),
    "unispeech-sat-base": ("microsoft/unispeech-sat-base", False),
    "unispeech-sat-base-plus": ("microsoft/unispeech-sat-base-plus", False),
    "unispeech-sat-large": ("microsoft/unispeech-sat-large", True),
    "wavlm-base": ("microsoft/wavlm-base", False),
    "wavlm-base-plus": ("microsoft/wavlm-base-plus", False),
    "wavlm-large": ("microsoft/wavlm-large", True),
}
SHORT_NAMES = ["fbank", *CHECKPOINTS]

# Raise this with any change to decoding or extraction that alters features.
EXTRACTION_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Upstream:
    family: str
    source: str = ""  # A hub id, or an absolute folder.
    revision: str = ""  # The hub's commit, or a hash of the folder's files.
    normalize: bool = False
    pad: bool = False
    layers: int
    width: int
    frames_per_second: int

    @property
    def key(self) -> str:
        return fingerprint(EXTRACTION_VERSION, self.family, self.revision, self.normalize, self.pad)


def resolve(model: str, normalize: bool | None = None, pad: bool = False) -> Upstream:
    """Identify a short name, hub id or absolute folder, fetching no weights."""
    if model == "fbank":
        upstream = Upstream(
            family="fbank", normalize=bool(normalize), layers=1, width=240, frames_per_second=100
        )
    else:
        upstream = _pretrained(CHECKPOINTS[model][0] if model in CHECKPOINTS else model, normalize, pad)
    if pad and upstream.family != "whisper":
        raise InputError(f"`pad` applies to Whisper only, not to {model}")
    return upstream


def _pretrained(source: str, normalize: bool | None, pad: bool) -> Upstream:
    folder, revision = checkpoints.identify(source)
    config = _settings(folder / checkpoints.CONFIG)
    family = config.get("model_type")
    if family not in FAMILIES:
        raise InputError(f"{source}: {unknown('model type', family, FAMILIES)}")
    if normalize is None:
        normalize = dict(CHECKPOINTS.values()).get(source)
    if normalize is None:
        preprocessor = folder / checkpoints.PREPROCESSOR
        stated = _settings(preprocessor) if preprocessor.exists() else {}
        normalize = stated.get("do_normalize", config.get("feat_extract_norm") == "layer")
    depth, width = (
        ("encoder_layers", "d_model") if family == "whisper" else ("num_hidden_layers", "hidden_size")
    )
    if depth not in config or width not in config:
        raise InputError(f"{source}: {checkpoints.CONFIG} lacks {depth} or {width}")
    return Upstream(
        family=family,
        source=source,
        revision=revision,
        normalize=bool(normalize),
        pad=pad,
        layers=config[depth] + 1,
        width=config[width],
        frames_per_second=50,
    )


def _settings(path: Path) -> dict:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: not a readable model configuration ({error})") from None
