"""Making an MLflow experiment match a study's records, through the client.

Only differences are written, and a run's status is written last. So a run that has ended is complete, and
after a kill or an error a new `Writer` continues from whatever the store holds.
"""

import json
import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from analysis.sources import store
from analysis.sources.store import MlflowClient, entities
from analysis.sources.views import save_views
from grid.tracking.records import SOURCE_TAGS, Dataset, Record
from trainables.files import fingerprint

WORK, KEY, PARENT = store.WORK_TAG, store.KEY_TAG, store.PARENT_TAG  # See `Record`.
RUN_NAME = "mlflow.runName"
ARTIFACTS_TAG = "sergrid.artifacts"  # A hash of the files that a server has received.
REMOVABLE_TAGS = {"error", "traceback", "trial"}  # Any other tag that a record lacks may be a user's.


@dataclass
class _Run:
    """What the store holds of a run."""

    id: str
    status: str
    started: int
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[str, float]
    datasets: set[tuple[str, str]]  # Each one's name and digest.
    points: set[tuple[str, int]] | None = None  # Each point's metric and step, read when first needed.

    @classmethod
    def of(cls, run: entities.Run) -> "_Run":
        info, data = run.info, run.data
        inputs = run.inputs.dataset_inputs if run.inputs else []
        datasets = {(each.dataset.name, each.dataset.digest) for each in inputs}
        return cls(info.run_id, info.status, info.start_time, data.tags, data.params, data.metrics, datasets)

    def contradicts(self, record: Record) -> bool:
        """Return whether a value would have to change, as when an extended search has a new winner."""
        known = {name: value for name, value in self.metrics.items() if not math.isnan(value)}
        pairs = (self.params, record.params), (known, record.scores)
        return any(old.get(name, value) != value for old, new in pairs for name, value in new.items())


class Writer:
    def __init__(self, client: Callable[[], MlflowClient], experiment_id: str, folder: Path | None) -> None:
        """`client` is called before each request. `folder` holds the artifacts, unless a server does."""
        self._client, self.experiment_id, self._folder = client, experiment_id, folder
        self.has_written = False
        self._experiment = client().get_experiment(experiment_id)
        self._runs: dict[str, _Run] = {}  # By key or, without one, by work.
        self._written: dict[str, tuple[Record, str | None]] = {}  # With the parent's id, by work.
        runs = [_Run.of(run) for run in store.all_runs(client(), experiment_id)]
        begun = set()
        for run in sorted(runs, key=lambda run: (len(run.params), len(run.metrics)), reverse=True):
            identity = run.tags.get(KEY) or run.tags.get(WORK)  # A user's own run has neither.
            if identity in self._runs or (identity in begun and not run.params):
                client().delete_run(run.id)  # A request that timed out created it after the retry did.
            elif identity:
                self._runs[identity] = run
                begun.add(run.tags.get(WORK, identity))
        self._completed = {run.tags.get(WORK) for run in runs if KEY in run.tags and run.status != "RUNNING"}

    def sync(self, records: list[Record]) -> None:
        """Retire the runs that are not among the records, then write the records, parents first."""
        wanted = {record.key if record.key in self._runs else record.work for record in records}
        for run in map(self._runs.__getitem__, self._runs.keys() - wanted):
            self._log(run, {"current": "false"}, {}, [])
            self._set_status(run, "KILLED" if run.status == "RUNNING" else run.status)
        changed = []
        for record in records:
            if record.status in ("RUNNING", "KILLED") and record.work in self._completed:
                continue  # It is repeated because its file was lost, and will get its old run back.
            parent = self._runs[record.parent].id if record.parent else None
            if self._written.get(record.work) != (record, parent):
                changed.append((record, self._write(record, parent)))
                self._written[record.work] = record, parent
        save_views(self._client, self._experiment, {run.id: run for run in self._runs.values()})
        for record, run in changed:  # Last, because a server may accept runs and refuse files.
            self._save_artifacts(record.artifacts, run)

    def _write(self, record: Record, parent: str | None) -> _Run:
        tags = {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in (record.tags | {WORK: record.work, KEY: record.key, PARENT: parent}).items()
            if value not in (None, "")
        }
        run = self._runs.pop(record.key, None) or self._runs.pop(record.work, None)
        if run and KEY not in run.tags and run.contradicts(record):
            self._client().delete_run(run.id)  # MLflow cannot change a parameter.
            run = None
        if run is None:
            started = _milliseconds(record.started)
            run = _Run.of(self._client().create_run(self.experiment_id, started, tags, record.name))
        self._runs[record.key or record.work] = run
        if _words(run.tags.get(RUN_NAME, "")) == _words(record.name):  # Or else a user has renamed it.
            tags[RUN_NAME] = record.name
        complete = KEY in run.tags and run.status == record.status
        params = {name: value for name, value in record.params.items() if name not in run.params}
        params, points = ({}, []) if complete else (params, self._missing_points(record, run))
        if params or points or run.status != record.status:
            self._set_status(run, "RUNNING")  # So that readers ignore it until it is complete.
        for name in REMOVABLE_TAGS & run.tags.keys() - tags.keys():
            self._client().delete_tag(run.id, name)
            del run.tags[name]
        self._log(run, tags, params, points)
        self._log_datasets(run, record.datasets)
        self._set_status(run, record.status, record.ended)
        return run

    def _missing_points(self, record: Record, run: _Run) -> list[entities.Metric]:
        """Return the points to log. A run that resumes from a checkpoint keeps those of its first pass."""
        known = run.points or {
            (name, point.step)
            for name in run.metrics
            for point in self._client().get_metric_history(run.id, name)
        }
        series = record.curves | {name: [(0, value)] for name, value in record.scores.items()}
        points = {(name, step): value for name, curve in series.items() for step, value in curve}
        run.points = None if record.key else known | points.keys()
        run.metrics |= record.scores
        now = _milliseconds(record.ended)
        return [entities.Metric(at[0], value, now, at[1]) for at, value in points.items() if at not in known]

    def _log(self, run: _Run, tags: dict[str, str], params: dict[str, str], points: list) -> None:
        new_tags = [entities.RunTag(*pair) for pair in tags.items() - run.tags.items()]
        if new_tags or params or points:
            self._client().log_batch(run.id, points, [entities.Param(*p) for p in params.items()], new_tags)
            run.tags |= tags
            run.params |= params
            self.has_written = True

    def _log_datasets(self, run: _Run, datasets: tuple[Dataset, ...]) -> None:
        if missing := [each for each in datasets if (each.name, each.digest) not in run.datasets]:
            self._client().log_inputs(run.id, list(map(_input, missing)))
            run.datasets |= {(each.name, each.digest) for each in missing}

    def _set_status(self, run: _Run, status: str, ended: float | None = None) -> None:
        if status == "RUNNING" != run.status:
            self._client().update_run(run.id, status)
        elif status != run.status:
            self._client().set_terminated(run.id, status, max(run.started, _milliseconds(ended)))
        run.status = status

    def _save_artifacts(self, files: dict[str, str], run: _Run) -> None:
        if self._folder:  # Each start compares them, so a missing or damaged file is written again.
            for name, text in files.items():
                path = store.artifacts_of(self._folder, run.id) / name
                if not path.exists() or path.read_bytes() != text.encode():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(text.encode())
        elif files and run.tags.get(ARTIFACTS_TAG) != fingerprint(files):
            for name, text in files.items():
                self._client().log_text(run.id, text, name)
            self._log(run, {ARTIFACTS_TAG: fingerprint(files)}, {}, [])


def _words(name: str) -> list[str]:
    """Return the words of a run's name, whose order depends on the rest of the study."""
    return sorted(re.findall(r"[^\s·+]+", name))


def _input(dataset: Dataset) -> entities.DatasetInput:
    # The source names no file: a server may be shared, and a folder may move.
    source, profile = json.dumps({"tags": SOURCE_TAGS}), json.dumps({"num_rows": dataset.clips})
    return entities.DatasetInput(
        entities.Dataset(dataset.name, dataset.digest, "code", source, profile=profile),
        [entities.InputTag("mlflow.data.context", dataset.side)],
    )


def _milliseconds(seconds: float | None) -> int:
    return int(1000 * (time.time() if seconds is None else seconds))
