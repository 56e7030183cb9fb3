"""Predict with an export. Unless it adapts, a clip's probabilities never depend on the other clips."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from grid import terminal
from grid.exports.adaptation import Adapter
from grid.exports.clips import Clip
from grid.exports.remarks import Remarks
from grid.exports.segments import Options, Segment, Segments
from grid.exports.stored import read_model
from trainables.audio import SAMPLE_RATE
from trainables.calibration import sharpened
from trainables.devices import as_a_worker, worker_threads
from trainables.errors import InputError, unknown
from trainables.features.cache import FeatureStore
from trainables.features.extract import Map, Recording, Shard, extract
from trainables.problem import UNKNOWN_SPEAKER
from trainables.threads import in_order

DEVICES = ("cpu", "cuda")
# Segments are predicted in groups of this size: large enough to batch well, and small enough to show soon.
GROUP_SECONDS, GROUP_ROWS = 120, 200
CLIPS_WITHOUT_A_BAR = 50

type Group = dict[str, Segment]  # By a name that is unique in the call.


def require_device(device: str) -> None:
    if device not in DEVICES:
        raise InputError(unknown("device", device, DEVICES))
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("the device `cuda` is a GPU, and PyTorch finds none on this machine")


class ExportedModel:
    """A verified export. Nothing that it names is imported unless `trust_code` is given."""

    def __init__(self, folder: Path, device: str = "cpu", trust_code: bool = False) -> None:
        require_device(device)
        self._model, self._device = read_model(folder.expanduser(), trust_code), device
        self._speakers = {speaker: number for number, speaker in enumerate(self._model.speakers)}

    def predict(
        self,
        clips: Sequence[Clip],
        *,
        skip_unusable: bool = False,
        detect_speech: bool | None = None,
        timeline: bool = False,
        channels: bool = False,
        adapt: bool = False,
        shares: Any = None,
        on_rows: Callable[[pd.DataFrame], None] = lambda _: None,
    ) -> pd.DataFrame:
        """Return a row per clip, or per stretch of speech. `grid.predict` describes the options."""
        options = Options(
            detect_speech=self._model.detect_speech if detect_speech is None else detect_speech,
            timeline=timeline,
            channels=channels,
            skip_unusable=skip_unusable,
        )
        adapter = Adapter(self._model, shares) if adapt else None
        tables: list[pd.DataFrame] = []
        remarks = Remarks()
        count = torch.get_num_threads() if self._device == "cpu" else 1
        with ExitStack() as stack:
            shown = timeline or len(clips) > CLIPS_WITHOUT_A_BAR
            advance = stack.enter_context(terminal.advancing("Predicting", len(clips), shown))
            # One thread computes each batch, so the results do not depend on the number of threads.
            device = stack.enter_context(as_a_worker(self._device, threads=1))
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sergrid-")))
            for_batches, for_groups = (stack.enter_context(worker_threads(self._device, count)) for _ in "12")
            segments = Segments(clips, options, advance)

            def computed(group: Group) -> tuple[Group, np.ndarray | None]:
                if adapter:
                    self._extract(group, scratch, device, for_batches.map)
                    return group, None
                with tempfile.TemporaryDirectory(dir=scratch) as cache:
                    features = self._extract(group, Path(cache), device, for_batches.map)
                    return group, self._probabilities(group, features, device)

            def show(group: Group, probabilities: np.ndarray) -> None:
                tables.append(self._table(group, probabilities, timeline, segments.may_have_notes))
                on_rows(tables[-1])

            waiting: Group = {}
            for group, probabilities in in_order(for_groups, computed, _groups(segments), count):
                remarks.count(group.values())
                advance(sum(segment.share for segment in group.values()))
                if probabilities is None:
                    waiting |= {name: segment._replace(wave=None) for name, segment in group.items()}
                else:
                    show(group, probabilities)
            adapted = None
            if adapter:
                features = self._features(scratch)
                adapted = adapter.probabilities(_spoken(waiting), features, device)
                show(waiting, self._probabilities(waiting, features, device) if adapted is None else adapted)
        remarks.say(self._model.narrowband_share, self._model.speakers if adapted is None else [])
        return pd.concat(tables, ignore_index=True)

    def _features(self, cache: Path) -> FeatureStore:
        return FeatureStore(cache, self._model.upstream, self._model.method.feature_kind)

    def _extract(self, group: Group, cache: Path, device: torch.device, each: Map) -> FeatureStore:
        """Extract a group's features. A temporary cache gives them exactly a study's steps."""
        features = self._features(cache)
        waves = {name: segment.wave for name, segment in group.items() if segment.wave is not None}
        if names := sorted(waves, key=lambda name: -len(waves[name])):  # Similar lengths batch well.
            recordings = (
                Recording(name, group[name].sound, len(waves[name]) / SAMPLE_RATE) for name in names
            )
            extract(Shard((features,), tuple(recordings)), device, [waves[name] for name in names], each=each)
        return features

    def _probabilities(self, group: Group, features: FeatureStore, device: torch.device) -> np.ndarray:
        """Return those of the group's segments that have no note."""
        model, spoken = self._model, _spoken(group)
        if not spoken:
            return np.empty((0, len(model.labels)), np.float32)
        speakers = [self._speakers.get(segment.speaker, UNKNOWN_SPEAKER) for segment in spoken.values()]
        inputs = model.method.inputs(features, list(spoken), device)
        return sharpened(
            model.method.predict(model.weights, inputs, list(spoken), speakers), model.logit_factor
        )

    def _table(self, group: Group, probabilities: np.ndarray, times: bool, notes: bool) -> pd.DataFrame:
        segments, labels = list(group.values()), self._model.labels
        spoken = np.array([not segment.note for segment in segments], bool)
        filled = np.full((len(segments), len(labels)), np.nan, np.float32)
        filled[spoken] = probabilities
        spans = np.array([segment.sound.span or (np.nan, np.nan) for segment in segments]).reshape(-1, 2)
        return pd.DataFrame(
            {
                "clip": pd.Series([segment.clip for segment in segments], dtype=str),
                **({"start": spans[:, 0], "end": spans[:, 1]} if times else {}),
                "predicted": np.where(spoken, np.array(labels)[filled.argmax(axis=1)], ""),
                **{f"p_{label}": filled[:, index] for index, label in enumerate(labels)},
                **({"note": pd.Series([segment.note for segment in segments], dtype=str)} if notes else {}),
            }
        )


def _spoken(group: Group) -> Group:
    return {name: segment for name, segment in group.items() if not segment.note}


def _groups(segments: Iterable[Segment]) -> Iterator[Group]:
    """Yield the segments in order, in groups. There is at least one group, so that a table has its header."""
    group: Group = {}
    samples = number = 0
    for number, segment in enumerate(segments, 1):
        group[str(number)] = segment
        samples += 0 if segment.wave is None else len(segment.wave)
        if samples >= GROUP_SECONDS * SAMPLE_RATE or len(group) == GROUP_ROWS:
            yield group
            group, samples = {}, 0
    if group or not number:
        yield group
