"""Predict with an export. Unless it adapts, a clip's probabilities never depend on the other clips."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from grid.exports.stored import Waves, read_model
from trainables.audio import SAMPLE_RATE
from trainables.devices import as_a_worker, worker_threads
from trainables.errors import InputError, unknown
from trainables.threads import in_order

DEVICES = ("cpu", "cuda")
# Segments are predicted in groups. The first is small, to show soon, and later ones grow, to batch well.
FIRST_GROUP_SECONDS, GROUP_SECONDS, GROUP_ROWS = 60, 480, 400
TIMELINE_GROUP_SECONDS = 120  # Larger groups of stretches were no faster, and took half a GiB more.
FEW_CLIPS = 50  # So many need no progress bar.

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
        model, remarks, tables = self._model, Remarks(), []
        options = Options(
            detect_speech=model.detect_speech if detect_speech is None else detect_speech,
            timeline=timeline,
            channels=channels,
            skip_unusable=skip_unusable,
        )
        adapter = Adapter(model, shares) if adapt else None
        threads = torch.get_num_threads() if self._device == "cpu" else 1
        with (
            terminal.advancing("Predicting", len(clips), timeline or len(clips) > FEW_CLIPS) as advance,
            tempfile.TemporaryDirectory(prefix="sergrid-") as scratch,
            # One thread computes each batch, so the results do not depend on the number of threads.
            as_a_worker(self._device, threads=1) as device,
            worker_threads(self._device, threads) as for_batches,
            worker_threads(self._device, threads) as for_groups,
        ):
            segments = Segments(clips, options, advance)

            def predicted(group: Group) -> tuple[Group, np.ndarray]:
                with tempfile.TemporaryDirectory(dir=scratch) as cache:
                    model.extract(_waves(group), Path(cache), device, for_batches.map)
                    return group, model.probabilities(_speakers(group), Path(cache), device)

            def extracted(group: Group) -> tuple[Group, None]:
                model.extract(_waves(group), Path(scratch), device, for_batches.map)
                return group, None

            def show(group: Group, probabilities: np.ndarray) -> None:
                tables.append(_table(group, probabilities, model.labels, timeline, segments.may_have_notes))
                on_rows(tables[-1])

            waiting: Group = {}
            work = extracted if adapter else predicted
            groups = _groups(segments, TIMELINE_GROUP_SECONDS if timeline else GROUP_SECONDS)
            for group, probabilities in in_order(for_groups, work, groups, threads):
                remarks.count(group.values())
                advance(sum(segment.share for segment in group.values()))
                if probabilities is None:
                    waiting |= {name: segment._replace(wave=None) for name, segment in group.items()}
                else:
                    show(group, probabilities)
            adapted = None
            if adapter:
                adapted = adapter.probabilities(_spoken(waiting), model.features(Path(scratch)), device)
                if adapted is None:
                    show(waiting, model.probabilities(_speakers(waiting), Path(scratch), device))
                else:
                    show(waiting, adapted)
        remarks.say(model.narrowband_share, model.speakers if adapted is None else [])
        return pd.concat(tables, ignore_index=True)


def _table(
    group: Group, probabilities: np.ndarray, labels: list[str], times: bool, notes: bool
) -> pd.DataFrame:
    """Return a row for each segment, given the probabilities of those without a note."""
    segments = list(group.values())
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


def _waves(group: Group) -> Waves:
    return {name: (each.sound, each.wave) for name, each in group.items() if each.wave is not None}


def _speakers(group: Group) -> dict[str, str]:
    return {name: segment.speaker for name, segment in _spoken(group).items()}


def _spoken(group: Group) -> Group:
    return {name: segment for name, segment in group.items() if not segment.note}


def _groups(segments: Iterable[Segment], most_seconds: int) -> Iterator[Group]:
    """Yield the segments in order, in groups. There is at least one group, so that a table has its header."""
    group: Group = {}
    samples, number, seconds = 0, 0, min(FIRST_GROUP_SECONDS, most_seconds)
    for number, segment in enumerate(segments, 1):
        group[str(number)] = segment
        samples += 0 if segment.wave is None else len(segment.wave)
        if samples >= seconds * SAMPLE_RATE or len(group) == GROUP_ROWS:
            yield group
            group, samples, seconds = {}, 0, min(2 * seconds, most_seconds)
    if group or not number:
        yield group
