"""Load an export and predict with it. A clip's probabilities never depend on the other clips."""

import json
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load

from grid import terminal
from grid.exports import layout
from grid.exports.clips import Clip, check_audio
from grid.planning.bandwidth import bandwidth_remarks
from grid.storage.folder import stored_format, stored_recipe
from trainables.audio import Sound
from trainables.calibration import sharpened
from trainables.devices import as_a_worker, worker_threads
from trainables.errors import InputError, unknown
from trainables.features.cache import FeatureStore
from trainables.features.extract import Map, Recording, Shard, extract, plan_shards
from trainables.methods import method_class
from trainables.methods.base import Method
from trainables.plugin_code import is_plugin_name, untrusted
from trainables.problem import UNKNOWN_SPEAKER
from trainables.upstreams.base import FBANK, Upstream
from trainables.upstreams.registry import resolve

DEVICES = ("cpu", "cuda")
LISTED_SPEAKERS = 5


def require_device(device: str) -> None:
    if device not in DEVICES:
        raise InputError(unknown("device", device, DEVICES))
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("the device `cuda` is a GPU, and PyTorch finds none on this machine")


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


class ExportedModel:
    """A verified export. Nothing that it names is imported unless `trust_code` is given."""

    def __init__(self, folder: Path, device: str = "cpu", trust_code: bool = False) -> None:
        require_device(device)
        folder = folder.expanduser()
        layout.verify(folder)
        model = json.loads((folder / layout.MODEL).read_bytes())
        if stored_format(folder) == 1:
            model = model | {"upstream": model["upstream"] | {"whole_clips": True}, "logit_factor": 1}
        plugins = list(filter(is_plugin_name, [model["method"], model["upstream"]["model"]]))
        if plugins and not trust_code:
            raise untrusted(plugins)
        self._method, self._upstream = _load_method(folder, model), _load_upstream(folder, model["upstream"])
        self._logit_factor = model["logit_factor"]
        self._narrowband = model.get("narrowband_share")  # Older exports lack it.
        self._weights = load((folder / layout.WEIGHTS).read_bytes())
        self._labels: list[str] = model["labels"]
        self._speakers = {speaker: number for number, speaker in enumerate(model["speakers"])}
        self._device = device

    def predict(self, clips: Sequence[Clip]) -> pd.DataFrame:
        """Return a row per clip: `clip,predicted,p_<label>...`."""
        checked = check_audio(clips)
        recordings = [
            Recording(str(row), Sound(clip.path), each.seconds)
            for row, (clip, each) in enumerate(zip(clips, checked, strict=True))
        ]
        self._remark_on_speakers(clips)
        narrow = sum(each.narrowband for each in checked) / max(1, len(checked))
        for remark in bandwidth_remarks(self._narrowband, narrow, "the clips") if checked else ():
            terminal.say(remark, terminal.err)
        speakers = np.array([self._speakers.get(clip.speaker, UNKNOWN_SPEAKER) for clip in clips])
        probabilities = np.empty((len(clips), len(self._labels)), np.float32)
        shards = list(plan_shards(dict.fromkeys(recordings, ())))
        bar = terminal.progress("Predicting", len(shards)) if len(shards) > 1 else nullcontext(lambda _: None)
        count = torch.get_num_threads() if self._device == "cpu" else 1
        # One thread computes each batch, so the results do not depend on the number of threads.
        with (
            as_a_worker(self._device, threads=1) as device,
            worker_threads(self._device, count) as for_shards,
            worker_threads(self._device, count) as for_batches,
            bar as update,
        ):

            def fill(shard: Shard) -> None:
                rows = [int(recording.digest) for recording in shard.recordings]
                waves = [checked[row].wave() for row in rows]
                probabilities[rows] = self._probabilities(
                    shard, waves, speakers[rows].tolist(), device, for_batches.map
                )

            for done, _ in enumerate(for_shards.map(fill, shards), 1):
                update(done)
        calibrated = sharpened(probabilities, self._logit_factor)
        return pd.DataFrame(
            {
                "clip": [clip.path for clip in clips],
                "predicted": np.array(self._labels)[probabilities.argmax(axis=1)],
                **{f"p_{label}": calibrated[:, index] for index, label in enumerate(self._labels)},
            }
        )

    def _probabilities(
        self, shard: Shard, waves: list[np.ndarray], speakers: list[int], device: torch.device, each: Map
    ) -> np.ndarray:
        """Predict one shard. A temporary cache gives it exactly a study's steps, and is then deleted."""
        names = [recording.digest for recording in shard.recordings]
        with tempfile.TemporaryDirectory(prefix="sergrid-") as cache:
            features = FeatureStore(Path(cache), self._upstream, self._method.feature_kind)
            extract(replace(shard, stores=(features,)), device, waves, each=each)
            inputs = self._method.inputs(features, names, device)
            return self._method.predict(self._weights, inputs, names, speakers)

    def _remark_on_speakers(self, clips: Sequence[Clip]) -> None:
        unknown_ids = [clip.speaker for clip in clips if clip.speaker not in self._speakers]
        if self._speakers and unknown_ids:
            known = ", ".join(sorted(self._speakers)[:LISTED_SPEAKERS])
            known += ", …" * (len(self._speakers) > LISTED_SPEAKERS)
            cause = "a speaker that the model does not know" if any(unknown_ids) else "no speaker id"
            terminal.say(
                f"Clips with {cause} get no correction for the voice: {len(unknown_ids)} of {len(clips)}. "
                f"Known ids, for --speaker or --speaker-table: {known}",
                terminal.err,
            )
