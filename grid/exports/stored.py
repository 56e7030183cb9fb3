"""The model that an export holds, read from any released format."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load

from grid.exports import layout
from grid.storage.folder import stored_format, stored_recipe
from trainables.audio import SAMPLE_RATE, Sound
from trainables.calibration import sharpened
from trainables.errors import InputError
from trainables.features.cache import FeatureStore
from trainables.features.extract import Map, Recording, Shard, extract
from trainables.methods import method_class
from trainables.methods.base import Method, Weights
from trainables.plugin_code import is_plugin_name, untrusted
from trainables.problem import UNKNOWN_SPEAKER
from trainables.upstreams.base import FBANK, Upstream
from trainables.upstreams.registry import resolve

type Waves = dict[str, tuple[Sound, np.ndarray]]  # By a name of the caller's. The sound is for errors.


@dataclass(frozen=True, kw_only=True)
class StoredModel:
    labels: list[str]
    upstream: Upstream
    method: Method
    weights: Weights
    logit_factor: float  # Calibrates the probabilities; see `trainables.calibration.sharpened`.
    speakers: list[str]  # The ids of those whose voices the weights correct for, in their order.
    narrowband_share: float | None  # Of the training clips. Older exports lack it.
    detect_speech: bool
    # For `--adapt`: what `auto` learned from the source, and what the study was told about its target.
    from_source: Weights
    study_target: dict[str, Any]

    def features(self, cache: Path) -> FeatureStore:
        return FeatureStore(cache, self.upstream, self.method.feature_kind)

    def extract(self, clips: Waves, cache: Path, device: torch.device, each: Map = map) -> None:
        """Extract the clips' features. A temporary `cache` gives them exactly a study's steps."""
        if names := sorted(clips, key=lambda name: -len(clips[name][1])):  # Similar lengths batch well.
            sounds, waves = zip(*(clips[name] for name in names), strict=True)
            recordings = map(Recording, names, sounds, (len(wave) / SAMPLE_RATE for wave in waves))
            extract(Shard((self.features(cache),), tuple(recordings)), device, waves, each=each)

    def probabilities(self, speakers: dict[str, str], cache: Path, device: torch.device) -> np.ndarray:
        """Return the calibrated probabilities of extracted clips, given each one's name and speaker id."""
        if not (names := list(speakers)):
            return np.empty((0, len(self.labels)), np.float32)
        number_of = {speaker: number for number, speaker in enumerate(self.speakers)}
        numbers = [number_of.get(speaker, UNKNOWN_SPEAKER) for speaker in speakers.values()]
        inputs = self.method.inputs(self.features(cache), names, device)
        return sharpened(self.method.predict(self.weights, inputs, names, numbers), self.logit_factor)


def read_model(folder: Path, trust_code: bool = False) -> StoredModel:
    """Verify an export and read it. Nothing that it names is imported unless `trust_code` is given."""
    layout.verify(folder)
    model = json.loads((folder / layout.MODEL).read_bytes())
    if stored_format(folder) == 1:
        model = model | {"upstream": model["upstream"] | {"whole_clips": True}, "logit_factor": 1}
    plugins = list(filter(is_plugin_name, [model["method"], model["upstream"]["model"]]))
    if plugins and not trust_code:
        raise untrusted(plugins)
    return StoredModel(
        labels=model["labels"],
        method=_load_method(folder, model),
        upstream=_load_upstream(folder, model["upstream"]),
        weights=load((folder / layout.WEIGHTS).read_bytes()),
        logit_factor=model["logit_factor"],
        speakers=model["speakers"],
        narrowband_share=model.get("narrowband_share"),
        detect_speech=model.get("detect_speech", False),
        from_source=load((folder / layout.SOURCE).read_bytes()) if "study_target" in model else {},
        study_target=model.get("study_target", {}),
    )


def _load_method(folder: Path, model: dict[str, Any]) -> Method:
    try:
        kind = method_class(model["method"], folder.resolve() / layout.PLUGINS)
        return kind(**kind.recipes.get(stored_recipe(folder) or "", {}) | model["settings"])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder} needs a newer sergrid, as this one lacks a setting ({error})") from None


def _load_upstream(folder: Path, stated: dict[str, Any]) -> Upstream:
    name, folder = stated["model"], folder.resolve()
    model = name if name == FBANK or is_plugin_name(name) else str(folder / layout.UPSTREAM)
    upstream = resolve(
        model, stated["normalize"], stated["pad"], stated["whole_clips"], folder / layout.PLUGINS
    )
    if upstream.code and upstream.revision != stated["revision"]:
        raise InputError(f"{name}: its `files` differ from those that the model was trained with")
    return upstream
