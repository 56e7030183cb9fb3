"""sergrid's Python interface: `run`, `export` and `predict` do what those commands do, plus `features`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainables.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

__all__ = ["InputError", "export", "features", "predict", "run"]


def run(
    study: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str] | None = None,
    *,
    overrides: Sequence[str] = (),
    tasks: Sequence[str] | None = None,
    upstreams: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    address: str | None = None,
    local: bool = False,
    trust_code: bool = False,
) -> "pd.DataFrame":
    """Run, resume or extend a study, write its outputs, and return the table of `results.csv`.

    `study` is a file, a ready study's name, or a mapping with a file's keys. Each override is
    `KEY=VALUE`. `tasks`, `upstreams` and `methods` narrow the study to the entries named.
    `address` joins a running Ray, and `local` runs everything in this process, without Ray.
    `trust_code` lets the study inside an export import its plug-ins.
    Bad input raises `InputError`; a failed run is a row whose `status` is "failed".
    """
    # Both imports take seconds. They are here so that `--help` is quick, and a typo is reported early.
    from grid.config.loading import load_study

    loaded = load_study(
        study, overrides, trust_code=trust_code, tasks=tasks, upstreams=upstreams, methods=methods
    )
    from grid.driver import run_study

    return run_study(loaded, out, address, local)


def export(
    folder: str | PathLike[str],
    out: str | PathLike[str],
    *,
    task: str | None = None,
    upstream: str | None = None,
    method: str | None = None,
    overrides: Sequence[str] = (),
    onnx: bool = False,
) -> dict[str, Any]:
    """Write one system of the study in `folder` to the new folder `out`, and return its provenance.

    An `upstream` or `method` that is not named is chosen without test labels. `task` is needed if there
    are several. Each override is `KEY=VALUE`, as for a corpus that has moved since the study ran.
    `onnx` adds `model.onnx`, which runs without PyTorch.
    """
    from grid.exports.write import write_export

    return write_export(Path(folder), Path(out), task, upstream, method, overrides, onnx)


def predict(
    folder: str | PathLike[str],
    audio: str | PathLike[str] | Iterable[str | PathLike[str]],
    *,
    speaker: str | Iterable[str | None] | None = None,
    speaker_table: str | PathLike[str] | None = None,
    device: str = "cpu",
    trust_code: bool = False,
    skip_unusable: bool = False,
    detect_speech: bool | None = None,
    timeline: bool = False,
    channels: bool = False,
    picture: str | PathLike[str] | None = None,
    label_track: str | PathLike[str] | None = None,
    adapt: bool = False,
    shares: str | Mapping[str, float | str] | None = None,
    on_rows: Callable[["pd.DataFrame"], None] = lambda _: None,
) -> "pd.DataFrame":
    """Apply an export to files and folders of audio, and return `clip,predicted,p_<label>...`.

    `speaker` is one id for all the audio, or an id for each entry of it. In its place,
    `speaker_table` names a CSV with the columns `path` and `speaker`. An export that holds a plug-in
    is loaded only with `trust_code`.

    A clip without speech gets an empty `predicted`, and its cause in a last column, `note`. So does a bad
    file with `skip_unusable`. `detect_speech` overrides the export's own setting.

    `timeline` gives a row per stretch of speech, with its `start` and `end`, and `channels` labels a file's
    channels apart. `picture` and `label_track` name files to write the timeline to.

    `adapt` adapts an `auto` export to this audio, whose classes' `shares` are written as in a study file.
    `on_rows` is called with each part of the table as soon as it is computed.
    """
    from grid.exports import timeline_files
    from grid.exports.clips import find_clips

    if not timeline and (channels or picture or label_track):
        raise InputError("`channels`, `picture` and `label_track` need `timeline`")
    if timeline and detect_speech is False:
        raise InputError("a timeline is made of the speech that is detected, so detection cannot be off")
    if channels and (speaker is not None or speaker_table is not None):
        raise InputError("with `channels` each channel is a speaker, so no other can be named")
    if shares is not None and not adapt:
        raise InputError("`shares` needs `adapt`")
    clips = find_clips(audio, speaker, speaker_table)
    picture, label_track = (Path(each).expanduser() if each else None for each in (picture, label_track))
    timeline_files.require_possible(picture, label_track, len(clips))
    from grid.exports.model import ExportedModel

    table = ExportedModel(Path(folder), device, trust_code).predict(
        clips,
        skip_unusable=skip_unusable,
        detect_speech=detect_speech,
        timeline=timeline,
        channels=channels,
        adapt=adapt,
        shares=dict(shares) if isinstance(shares, Mapping) else shares,
        on_rows=on_rows,
    )
    if label_track:
        timeline_files.write_label_track(table, label_track)
    if picture:
        timeline_files.write_picture(table, picture)
    return table


def features(
    audio: str | PathLike[str] | Iterable[str | PathLike[str]],
    upstream: str | PathLike[str] | Mapping[str, Any],
    *,
    whole_clips: bool = False,
    device: str = "cpu",
) -> "np.ndarray":
    """Return the time-means of audio files, as float32 [clips, layers, width] in the order given.

    `upstream` is written like an entry of a study's `upstreams`. Features are read from the cache that
    studies use, and any missing ones are added to it.
    """
    from grid.exports.time_means import time_means

    entry = dict(upstream) if isinstance(upstream, Mapping) else str(upstream)
    return time_means(audio, entry, whole_clips, device)
