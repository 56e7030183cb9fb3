"""The built-in upstreams by name, and resolving a study's `model` to an `Upstream`."""

import math
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from trainables.audio import SAMPLE_RATE
from trainables.errors import InputError, unknown
from trainables.plugin_code import is_plugin_name
from trainables.upstreams import pretrained, pretrained_file
from trainables.upstreams.base import FBANK, MODEL_TYPES, PLUGIN, USUAL_HOP, WINDOW_SECONDS, Upstream
from trainables.upstreams.plugin import resolve_plugin


class HubModel(NamedTuple):
    source: str
    layers: int
    width: int
    # Whether the original was trained on normalised waveforms. For some, the hub's own setting differs.
    normalize: bool = False


class S3prlModel(NamedTuple):
    family: str
    source: str
    layers: int
    width: int
    sha256: str = ""  # For a file outside the hub, if it is published.


CHECKPOINTS = {
    "whisper-tiny": HubModel("openai/whisper-tiny", 5, 384),
    "whisper-base": HubModel("openai/whisper-base", 7, 512),
    "whisper-small": HubModel("openai/whisper-small", 13, 768),
    "whisper-medium": HubModel("openai/whisper-medium", 25, 1024),
    "whisper-large-v3": HubModel("openai/whisper-large-v3", 33, 1280),
    "wav2vec2-base": HubModel("facebook/wav2vec2-base", 13, 768),
    "wav2vec2-base-960h": HubModel("facebook/wav2vec2-base-960h", 13, 768),
    "wav2vec2-large": HubModel("facebook/wav2vec2-large-lv60", 25, 1024, normalize=True),
    "wav2vec2-xlsr": HubModel("facebook/wav2vec2-large-xlsr-53", 25, 1024, normalize=True),
    "hubert-base": HubModel("facebook/hubert-base-ls960", 13, 768),
    "hubert-large": HubModel("facebook/hubert-large-ll60k", 25, 1024, normalize=True),
    "unispeech-sat-base": HubModel("microsoft/unispeech-sat-base", 13, 768),
    "unispeech-sat-base-plus": HubModel("microsoft/unispeech-sat-base-plus", 13, 768),
    "unispeech-sat-large": HubModel("microsoft/unispeech-sat-large", 25, 1024, normalize=True),
    "wavlm-base": HubModel("microsoft/wavlm-base", 13, 768),
    "wavlm-base-plus": HubModel("microsoft/wavlm-base-plus", 13, 768),
    "wavlm-large": HubModel("microsoft/wavlm-large", 25, 1024, normalize=True),
}

_TERA = "hf://s3prl/tera/tera_logMelBase_T_F_M_AdamW_b32_1m_960hr_drop1/states-1000000.ckpt"
_MOCKINGJAY = "https://www.dropbox.com/s/7f9z6dzc7oix6qv/states-1000000.ckpt?dl=1"
_CPC = "https://dl.fbaipublicfiles.com/librilight/CPC_checkpoints/60k_epoch4-d0f474de.pt"
_CPC_SHA256 = "d0f474de968c7243c20f43dee1626681618f2f150d3e638e82b79e22563b17f1"
S3PRL_CHECKPOINTS = {
    "apc": S3prlModel("apc", "hf://leo19941227/apc_series/apc_960hr.ckpt", 3, 512),
    "vq-apc": S3prlModel("apc", "hf://leo19941227/apc_series/vq_apc_960hr.ckpt", 3, 512),
    "npc": S3prlModel("npc", "hf://leo19941227/apc_series/npc_960hr.ckpt", 9, 512),
    "mockingjay": S3prlModel("mockingjay", _MOCKINGJAY, 4, 768),
    "tera": S3prlModel("mockingjay", _TERA, 4, 768),
    "modified-cpc": S3prlModel("cpc", _CPC, 2, 256, _CPC_SHA256),
    "wav2vec": S3prlModel("wav2vec", "hf://s3prl/converted_ckpts/wav2vec_large.pt", 13, 512),
    "vq-wav2vec": S3prlModel("wav2vec", "hf://s3prl/converted_ckpts/vq-wav2vec_kmeans.pt", 13, 512),
}
SHORT_NAMES = [FBANK, *CHECKPOINTS, *S3PRL_CHECKPOINTS]
INSTALL_S3PRL = "In sergrid's clone, run: pip install -e '.[s3prl]'"

# Each family's extractor. They are named as text, so that only the one in use is imported.
FAMILIES = {
    FBANK: "trainables.upstreams.fbank:Fbank",
    PLUGIN: "trainables.upstreams.plugin:PluginExtractor",
    **MODEL_TYPES,
    **{model.family: "trainables.upstreams.s3prl:Expert" for model in S3PRL_CHECKPOINTS.values()},
}


def resolve(
    model: str,
    normalize: bool | None = None,
    pad: bool = False,
    whole_clips: bool = False,
    plugin_path: Path | None = None,
) -> Upstream:
    """Describe the upstream behind a short name, hub id, absolute folder or plug-in's name.

    Weights are downloaded only if their hash is not published. A plug-in is looked for in `plugin_path`,
    by default the working folder, and then among the installed packages.
    """
    if is_plugin_name(model):
        upstream = resolve_plugin(model, plugin_path or Path.cwd(), bool(normalize))
    elif model == FBANK:
        upstream = Upstream(
            family=FBANK, normalize=bool(normalize), layers=1, width=240, frames_per_second=100
        )
    elif checkpoint := S3PRL_CHECKPOINTS.get(model) or _s3prl_folder(model):
        upstream = _from_s3prl(checkpoint, bool(normalize))
    else:
        upstream = _pretrained(CHECKPOINTS[model].source if model in CHECKPOINTS else model, normalize, pad)
    if pad and upstream.family != "whisper":
        raise InputError(f"`pad` applies to Whisper only, not to {model}")
    if whole_clips or pad or upstream.family == FBANK:  # A filter bank's frame has no context.
        return upstream
    return replace(upstream, window_seconds=WINDOW_SECONDS)


def s3prl_installed() -> bool:
    return find_spec("s3prl") is not None


def _require_s3prl() -> None:
    if not s3prl_installed():
        raise InputError(f"this upstream needs the extra `s3prl`. {INSTALL_S3PRL}")


def _s3prl_folder(source: str) -> S3prlModel | None:
    """Describe the s3prl checkpoint in a folder. Its file name gives the family, its content the sizes."""
    folder = Path(source)
    if not folder.is_absolute() or (folder / pretrained.CONFIG).exists():
        return None
    families = {
        pretrained_file.location(model.source).name: model.family for model in S3PRL_CHECKPOINTS.values()
    }
    found = [folder / name for name in families if (folder / name).is_file()]
    if len(found) != 1:
        raise InputError(
            f"{source} is not a model: it needs {pretrained.CONFIG} with its weights, "
            f"or exactly one of {', '.join(families)}"
        )
    _require_s3prl()
    from trainables.upstreams.s3prl import load

    family = families[found[0].name]
    _, (layers, width) = load(family, found[0])
    return S3prlModel(family, str(found[0]), layers, width)


def _from_s3prl(model: S3prlModel, normalize: bool) -> Upstream:
    _require_s3prl()
    return Upstream(
        family=model.family,
        source=model.source,
        revision=model.sha256 or pretrained_file.identify(model.source),
        normalize=normalize,
        layers=model.layers,
        width=model.width,
        frames_per_second=100,
    )


def _pretrained(source: str, normalize: bool | None, pad: bool) -> Upstream:
    folder, revision = pretrained.identify(source)
    config = pretrained.settings(folder / pretrained.CONFIG)
    family = config.get("model_type")
    if family not in MODEL_TYPES:
        raise InputError(f"{source}: {unknown('model type', family, MODEL_TYPES)}")
    if normalize is None:
        normalize = {model.source: model.normalize for model in CHECKPOINTS.values()}.get(source)
    if normalize is None:
        stated = pretrained.waveform_settings(source, folder)
        normalize = stated.get("do_normalize", config.get("feat_extract_norm") == "layer")
    depth, width = (
        ("encoder_layers", "d_model") if family == "whisper" else ("num_hidden_layers", "hidden_size")
    )
    if depth not in config or width not in config:
        raise InputError(f"{source}: {pretrained.CONFIG} lacks {depth} or {width}")
    return Upstream(
        family=family,
        source=source,
        revision=revision,
        copy_of=pretrained.original_of(folder, revision),
        normalize=bool(normalize),
        pad=pad,
        pre_norm=bool(config.get("do_stable_layer_norm")),
        batch_norm=family == "hubert" and bool(config.get("conv_pos_batch_norm")),
        layers=config[depth] + 1,
        width=config[width],
        frames_per_second=SAMPLE_RATE / math.prod(config.get("conv_stride", [USUAL_HOP])),
    )
