"""Tracking a study whose results are invented, so that no test has to train."""

import json
import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import Engine, NullPool, Pool, create_engine, event

from analysis import SourceError
from analysis.sources import DATABASE, store
from analysis.sources.tracked import read_comparison, read_study
from grid.cli import ui
from grid.config.loading import load_study
from grid.execution.scoring import predictions
from grid.execution.state import StudyState
from grid.planning.plan import make_plan
from grid.storage.folder import StudyFolder
from grid.tracking import experiments, records, tracking
from grid.tracking.writer import Writer
from tests.helpers.servers import free_port, serving
from trainables.files import fingerprint
from trainables.results import Result

pytestmark = pytest.mark.slow
FINALS, TRIALS = 4, 4


class Killed(BaseException):
    pass


@pytest.fixture(scope="module", autouse=True)
def _mlflow_settings():
    """These tests also use the client outside `tracking`."""
    with store.session():
        yield


@pytest.fixture
def state_of(study, tmp_path):
    """Return a function that opens the study in a named folder, as a newly started driver would."""
    study["tasks"].pop("within")
    study["name"] = tmp_path.name

    def opened(name, **changes):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        return StudyState(make_plan(load_study(study | changes)), StudyFolder(folder)), folder

    return opened


@pytest.fixture
def finish(state_of):
    def finished(name, **changes):
        state, folder = state_of(name, **changes)
        with tracking(state, folder) as tracker:
            for _ in working(state):
                tracker.update(state.advanced_systems())
        return folder

    return finished


@pytest.fixture(scope="module")
def _references():
    return {}


@pytest.fixture
def calm(finish, _references):
    """The `contents` of the study after a run without incident."""
    if not _references:
        _references["calm"] = contents(finish("calm"))
    return _references["calm"]


def curves_of(run, points=3):
    return {"loss": [(step, run.method.steps / step) for step in range(1, points + 1)]}


def store_result(state, run, started=1):
    draw = np.random.default_rng(int(run.id, 16))
    sizes = {"validation": len(run.problem.validation.clips), "target": len(run.problem.target)}
    probabilities = {name: draw.dirichlet(np.ones(4), size) for name, size in sizes.items()}
    curves = curves_of(run) if run.method.name != "auto" else {}
    state.store.save(
        run.id, Result(started=started, seconds=2, curves=curves, probabilities=probabilities), {}
    )
    state.close([run], "")


def first_trials(state):
    """Finish the run of `auto` that the search is scored against, and return the trials that follow."""
    store_result(state, *state.waiting_trials())
    return state.waiting_trials()


def working(state):
    """Run the study, and yield after each change. Each run goes back to a checkpoint once."""
    while waiting := state.waiting_trials() or state.waiting_finals():
        for points in (2, 1, 3) if waiting[0].method.name != "auto" else ():
            state.watch(waiting[0], curves_of(waiting[0], points))
            yield waiting[0]
        store_result(state, waiting[0])
        yield waiting[0]


def syncer(state, folder, before_request=lambda: None):
    """Return a function that writes the state to the folder's database on this thread."""
    experiments.prepare_database(folder / DATABASE)
    tracker = records.Tracker(state, store.folder_uri(folder))
    client = store.MlflowClient(tracker.uri)
    experiment = experiments.in_folder(state.plan.study, folder, client)
    writer = Writer(lambda: before_request() or client, experiment, folder)
    tracker.update()

    def sync():
        tracker.update(state.advanced_systems())
        writer.sync(tracker.records)

    return sync


def opened(place, name=None):
    client = store.MlflowClient(store.folder_uri(place) if isinstance(place, Path) else place)
    [experiment] = [each for each in store.studies(client) if name in (None, each.name)]
    return client, experiment


def runs_in(place, where="", name=None):
    client, experiment = opened(place, name)
    return store.all_runs(client, experiment.experiment_id, where)


def contents(place, name=None):
    """Return all that MLflow's client shows of each run, except its id and times."""
    client, runs = opened(place, name)[0], runs_in(place, name=name)
    names = {run.info.run_id: run.info.run_name for run in runs}
    described = []
    for run in runs:
        run_id, tags = run.info.run_id, run.data.tags
        tags = tags | {
            "mlflow.parentRunId": names.get(tags.get("mlflow.parentRunId")),
            "sergrid.artifacts": "",
        }
        curves = {
            metric: sorted((each.step, each.value) for each in client.get_metric_history(run_id, metric))
            for metric in run.data.metrics
            if metric.startswith("curve/")
        }
        files = sorted(each.path for each in client.list_artifacts(run_id))
        files += sorted(each.dataset.name + each.dataset.digest for each in run.inputs.dataset_inputs)
        described.append(
            [names[run_id], run.info.status, tags, run.data.params, run.data.metrics, curves, files]
        )
    return sorted(described, key=lambda each: json.dumps(each, sort_keys=True))


def test_trials_nest_under_a_search_that_shows_its_winner(finish, study):
    study["methods"]["sot"]["search"]["select"] = "oracle"
    folder = finish("a")
    [search] = runs_in(folder, "tags.kind = 'search'")
    [winner] = runs_in(folder, "tags.winner = 'true'")
    children = runs_in(folder, f"tags.mlflow.parentRunId = '{search.info.run_id}'")
    assert [run.data.tags["kind"] for run in children] == ["trial"] * TRIALS
    assert search.data.metrics == {"objective": winner.data.metrics["objective"]}
    assert search.data.params.pop("algorithm") == "sot" and "eta" in search.data.params
    for name, value in search.data.params.items():
        assert value == winner.data.params[name] or float(value) == float(winner.data.params[name])
    assert {"curve/short/loss", "curve/loss"} <= winner.data.metrics.keys()
    for run in runs_in(folder):
        assert ("(oracle)" in run.info.run_name) == (run.data.tags["method"] == "sot")
    tracked = read_study(store.folder_uri(folder))
    assert (len(tracked.results), len(tracked.trials)) == (FINALS, TRIALS)
    for trial in tracked.searched.itertuples():
        assert trial.ranges["eta"]["low"] <= trial.searched["eta"] <= trial.ranges["eta"]["high"]


@pytest.mark.parametrize("prune", [True, False])
def test_every_trial_has_an_objective_at_the_same_budget(state_of, study, prune):
    space = {"eta": {"low": 1e-7, "high": 1e-5, "log": True}}
    study["methods"]["sot"]["search"] = {"space": space, "trials": 5, "select": "validation", "prune": prune}
    state, folder = state_of("a", methods={"sot": study["methods"]["sot"]}, seeds=1)
    diverged, collapsed, *_ = first = state.waiting_trials()
    state.store.save(diverged.id, Result(started=1, error="diverged: the loss is not finite"), {})
    sizes = {"validation": len(collapsed.problem.validation.clips), "target": len(collapsed.problem.target)}
    one_class = {name: np.eye(4)[[0] * size] for name, size in sizes.items()}
    state.store.save(collapsed.id, Result(started=1, probabilities=one_class), {})
    list(working(state))
    syncer(state, folder)()
    trials = sorted(runs_in(folder, "tags.kind = 'trial'"), key=lambda run: run.info.run_name)
    sound = [run.problem.validation.ua(state.result(run).probabilities["validation"]) for run in first[2:]]
    assert [run.data.metrics["common_objective"] for run in trials] == [0, 0, *sound]
    outcomes = [run.data.tags["outcome"] for run in trials]
    assert outcomes[:2] == ["failed", "collapsed"]
    assert sorted(outcomes[2:]) == ["complete", "pruned" if prune else "complete", "winner"]
    for run, trial in zip(first, trials, strict=True):
        eta, logarithm = (trial.data.params[name] for name in ("eta", "log10 eta"))
        assert eta.startswith("0.0000") and float(eta) == run.method.eta
        assert 10 ** float(logarithm) == pytest.approx(run.method.eta, rel=0.002)


def test_names_begin_with_what_differs_unless_a_user_chose_them(finish):
    def names():
        return sorted(run.info.run_name for run in runs_in(folder, "tags.current = 'true'"))

    folder = finish("a", methods={"probe": {}})
    assert names() == [f"seed {seed} · probe · fbank · across · fold 0" for seed in (0, 1)]
    opened(folder)[0].update_run(runs_in(folder, "tags.seed = '1'")[0].info.run_id, name="mine")
    finish("a", methods={"probe": {}, "auto": {}})
    rest = "fbank · across · fold 0"
    assert names() == [
        f"auto · seed 0 · {rest}",
        f"auto · seed 1 · {rest}",
        "mine",
        f"probe · seed 0 · {rest}",
    ]


def test_datasets_name_the_corpora_and_no_path(finish, study):
    [run] = runs_in(finish("a", methods={"probe": {}}, seeds=1))
    sides = {each.tags[0].value: each.dataset for each in run.inputs.dataset_inputs}
    assert {side: dataset.name for side, dataset in sides.items()} == {"source": "studio", "target": "phone"}
    for dataset in sides.values():
        table = pd.read_csv(study["corpora"][dataset.name]["path"])
        assert json.loads(dataset.profile) == {"num_rows": len(table)} and "/" not in dataset.source
    assert run.data.tags["mlflow.source.name"] == "sergrid run"


def test_a_run_keeps_the_environment_that_trained_it(state_of, monkeypatch):
    for seeds in (1, 2):
        state, folder = state_of("a", methods={"probe": {}}, seeds=seeds)
        with tracking(state, folder):
            for run in state.waiting_finals():
                store_result(state, run, started=time.time())
        monkeypatch.setattr("grid.environment.versions", lambda: {"numpy": "next"})
    first, second = read_study(store.folder_uri(folder)).finals["environment"]
    assert (first["versions"]["numpy"], second["versions"]["numpy"]) == (np.__version__, "next")
    assert first["machine"]["cores"] == os.cpu_count()


def test_a_live_run_shows_its_curves_and_is_completed_in_place(state_of):
    state, folder = state_of("a")
    seen, sync = {}, syncer(state, folder)
    for run in working(state):
        sync()
        if run.method.name != "auto" and state.result(run) is None:
            live = runs_in(folder, "status = 'RUNNING' and tags.kind != 'search'")
            name = "curve/short/loss" if run.method.steps < 10 else "curve/loss"
            assert any(name in each.data.metrics for each in live)
            seen |= {each.info.run_id: "FINISHED" for each in live}
    ended = {run.info.run_id: run.info.status for run in runs_in(folder, "tags.kind != 'search'")}
    assert ended == seen and len(ended) == FINALS + TRIALS


def test_any_history_of_kills_and_crashes_leaves_the_same_runs(finish, state_of, calm):
    chance = random.Random(0)
    expected = {name: (params, metrics) for name, _, _, params, metrics, *_ in calm}

    def maybe_kill():
        if chance.random() < 0.15:
            raise Killed

    for _ in range(30):
        state, folder = state_of("rough")
        with suppress(Killed):
            sync = syncer(state, folder, maybe_kill)
            sync()
            for run in working(state):
                if crashes := chance.random() < 0.05:
                    state.close([run], "its worker was lost")
                sync()
                if crashes:
                    break
        for run in runs_in(folder, "status = 'FINISHED'"):  # None of them is half written.
            assert (run.data.params, run.data.metrics) == expected[run.info.run_name]
    assert contents(finish("rough")) == calm


def test_a_kill_inside_a_batch_leaves_no_point_missing_or_repeated(finish, state_of, monkeypatch):
    """MLflow commits a batch's parameters, metrics and tags one after the other."""
    log_batch = store.MlflowClient.log_batch
    for share in (0, 0.5, 1):

        def partly(client, run_id, metrics, params, tags, share=share):
            log_batch(client, run_id, metrics[: int(share * len(metrics))], params)
            raise Killed

        state, folder = state_of("rough", methods={"probe": {}}, seeds=1)
        list(working(state))
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(store.MlflowClient, "log_batch", partly)
            syncer(state, folder)()
        assert read_study(store.folder_uri(folder)).results.empty
    rough, calm = (finish(name, methods={"probe": {}}, seeds=1) for name in ("rough", "calm"))
    assert contents(rough) == contents(calm)


def test_a_crash_shows_its_cause_and_traceback_until_the_run_is_repeated(finish, state_of, calm):
    state, folder = state_of("a")
    traceback = "a deep stack\n" * 1000 + "MemoryError: no room"
    with tracking(state, folder):
        *_, sibling, crashed = first_trials(state)
        state.watch(sibling, curves_of(sibling))
        final = next(run for run in state.waiting_finals() if run.method.name == "probe")
        state.close([crashed, final], "MemoryError: no room", traceback)
    failed = runs_in(folder, "status = 'FAILED' and tags.error LIKE '%no room'")
    assert sorted(run.data.tags["kind"] for run in failed) == ["final"] * 3 + ["search", "trial"]
    tracebacks = {
        (run.data.tags["kind"], run.data.tags["method"]): run.data.tags.get("traceback") for run in failed
    }
    assert tracebacks["trial", "sot"] == tracebacks["final", "probe"] == traceback[-8000:]
    assert len(runs_in(folder, "status = 'KILLED'")) == 1
    assert read_study(store.folder_uri(folder)).trials.empty
    assert contents(finish("a")) == calm


def test_a_killed_trial_continues_as_the_same_run(finish, state_of):
    state, folder = state_of("a")
    state.watch(trial := first_trials(state)[0], curves_of(trial))
    syncer(state, folder)()
    [before] = runs_in(folder, "tags.kind = 'trial'")
    assert np.isnan(before.data.metrics["common_objective"])
    list(working(state))
    after = opened(finish("a"))[0].get_run(before.info.run_id)
    assert after.info.lifecycle_stage == "active" and after.data.metrics["common_objective"] >= 0


def test_a_running_run_that_the_study_has_dropped_is_killed(finish, state_of):
    state, folder = state_of("a")
    state.watch(first_trials(state)[-1], {"loss": [(1, float("nan"))]})
    syncer(state, folder)()
    assert len(runs_in(folder, "status = 'RUNNING'")) == 2
    finish("a", methods={"probe": {}})
    assert [run.info.status for run in runs_in(folder, "tags.current = 'false'")] == ["KILLED"] * 2


def test_a_run_whose_file_was_lost_keeps_its_mlflow_run(finish, calm):
    shutil.rmtree(finish("a") / "runs")
    assert contents(finish("a")) == calm


def test_each_result_is_scored_once(finish, monkeypatch):
    scored, score = [], records.score
    monkeypatch.setattr(records, "score", lambda outcome: scored.append(outcome) or score(outcome))
    finish("a")
    assert FINALS + TRIALS <= len(scored) <= FINALS + TRIALS + 1  # The winner again, once it has won.


def test_artifacts_hold_the_config_and_confusions_and_follow_a_copy(finish, state_of, tmp_path):
    original = finish("a")
    before = sorted(original.rglob("*"))
    shutil.copytree(original, tmp_path / "b é#")
    folder = finish("b é#", seeds=3)
    assert sorted(original.rglob("*")) == before
    shutil.rmtree(original)
    client, table = opened(folder)[0], predictions(state_of("b é#", seeds=3)[0].outcomes())
    finals = runs_in(folder, "tags.kind = 'final' and tags.method = 'sot'")
    assert len(finals) == 3
    for run in finals:
        files = Path(client.download_artifacts(run.info.run_id, ""))
        config = json.loads((files / "config.json").read_text())
        assert str(config["method"]["eta"]) == run.data.params["eta"] and config["task"]["target"] == "phone"
        rows, labels = table.query(f"method == 'sot' and seed == {config['seed']}"), config["task"]["labels"]
        counts = pd.crosstab(rows["label"], rows["predicted"]).reindex(labels, columns=labels, fill_value=0)
        shown = re.findall(r">(\d+)<small>", (files / "confusion-matrix.html").read_text())
        assert list(map(int, shown)) == counts.to_numpy().ravel().tolist()


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_torn_database_is_refused_by_the_report_and_rebuilt_by_a_run(finish, kept):
    expected, database = contents(folder := finish("a", methods={"probe": {}})), folder / DATABASE
    database.write_bytes(torn := database.read_bytes()[: int(kept * database.stat().st_size)])
    with pytest.raises(SourceError, match="is damaged"):
        read_comparison(str(folder))
    assert contents(finish("a", methods={"probe": {}})) == expected
    assert [path.read_bytes() for path in folder.glob("mlflow.db.damaged-*")] == [torn]


def test_a_full_disk_is_reported_at_the_end_and_loses_nothing(finish, state_of, calm):
    def fill_the_disk(connection, _):
        connection.execute("PRAGMA max_page_count = 1")

    state, folder = state_of("a")
    syncer(state, folder)()
    event.listen(Pool, "connect", fill_the_disk)
    try:
        with pytest.raises(SourceError, match="disk is full"), tracking(state, folder) as tracker:
            list(working(state))
            tracker.refresh()
    finally:
        event.remove(Pool, "connect", fill_the_disk)
    assert contents(finish("a")) == calm


def test_a_folder_that_is_deleted_and_used_again_gets_a_new_database(finish):
    runs_in(folder := finish("a", methods={"probe": {}}))
    shutil.rmtree(folder)
    finish("a", methods={"probe": {}}, seeds=1)
    with closing(sqlite3.connect(folder / DATABASE)) as sql:
        assert sql.execute("SELECT count(*) FROM runs").fetchone() == (1,)


def test_json_too_long_for_one_tag_is_read_whole(finish, monkeypatch):
    expected = read_study(store.folder_uri(finish("a", methods={"probe": {}}))).finals["class_counts"]
    monkeypatch.setattr(store, "LONGEST_TAG", 30)
    folder = finish("b", methods={"probe": {}})
    assert "sergrid.details.2" in runs_in(folder)[0].data.tags
    assert read_study(store.folder_uri(folder)).finals["class_counts"].equals(expected)


def test_using_mlflow_leaves_the_callers_settings_alone_and_starts_no_telemetry(tmp_path):
    script = """
import logging, os, warnings
import alembic, analysis, requests, sqlalchemy

def settings():
    loggers = map(logging.getLogger, ["", "mlflow", "alembic", "sqlalchemy.engine"])
    return dict(os.environ), [*warnings.filters], [(x.level, x.propagate, [*x.handlers]) for x in loggers]

before = settings()
from analysis.sources import store
with store.session():
    store.MlflowClient("sqlite:///mlflow.db").search_experiments()
from mlflow.telemetry import get_telemetry_client
assert settings() == before and get_telemetry_client() is None
"""
    experiments.prepare_database(tmp_path / DATABASE)
    # MLflow turns its telemetry off by itself if it sees the variables of pytest or of a CI.
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def revision_of(database):
    with closing(sqlite3.connect(database)) as sql:
        return sql.execute("SELECT version_num FROM alembic_version").fetchone()[0]


def downgrade(database, steps=3):
    """Put the database's contents into the schema that MLflow had some migrations ago."""
    from alembic import command
    from alembic.script import ScriptDirectory
    from mlflow.store.db import utils

    newer = database.rename(database.with_name("newer.db"))
    utils.InitialBase.metadata.create_all(
        create_engine(uri := store.sqlite_uri(database), poolclass=NullPool)
    )
    config = utils._get_alembic_config(uri)
    command.upgrade(config, list(ScriptDirectory.from_config(config).walk_revisions())[steps].revision)
    with closing(sqlite3.connect(database)) as sql, sql:
        sql.execute("ATTACH ? AS newer", [str(newer)])
        for table in (
            "experiments",
            "experiment_tags",
            "runs",
            "tags",
            "params",
            "metrics",
            "latest_metrics",
        ):
            columns = ", ".join(row[1] for row in sql.execute(f"PRAGMA main.table_info({table})"))
            sql.execute(f"REPLACE INTO main.{table} ({columns}) SELECT {columns} FROM newer.{table}")


def test_an_older_mlflows_store_is_migrated_even_if_the_first_try_is_killed(finish):
    database = (folder := finish("a")) / DATABASE
    opened(folder)[0].set_tag(runs_in(folder)[0].info.run_id, "mlflow.note.content", "A user's note")
    expected, results = contents(folder), read_study(store.folder_uri(folder)).results
    newest = revision_of(database)
    downgrade(database)
    before = database.read_bytes()
    assert revision_of(database) != newest
    assert read_study(store.folder_uri(folder)).results.equals(results) and database.read_bytes() == before

    def kill(connection, cursor, statement, *_):
        if statement.startswith("UPDATE alembic_version"):  # The first migration has changed the tables.
            raise Killed

    event.listen(Engine, "before_cursor_execute", kill)
    try:
        with pytest.raises(Killed):
            finish("a")
    finally:
        event.remove(Engine, "before_cursor_execute", kill)
    assert database.read_bytes() == before
    assert contents(finish("a")) == expected and revision_of(database) == newest


def test_a_newer_mlflows_store_is_refused_unchanged(finish):
    database = (folder := finish("a", methods={"probe": {}})) / DATABASE
    with closing(sqlite3.connect(database)) as sql, sql:
        sql.execute("UPDATE alembic_version SET version_num = 'from-the-future'")
    before = database.read_bytes()
    for use in (lambda: finish("a"), lambda: read_comparison(str(folder)), lambda: ui.serve(folder, -1)):
        with pytest.raises(SourceError, match=r"newer MLflow.*pip install --upgrade mlflow"):
            use()
    assert database.read_bytes() == before


def released_key(run):
    tags, metrics = run.data.tags, run.data.metrics
    system = {name: tags[name] for name in ("task", "upstream", "method")} | {"fold": int(tags["fold"])}
    if tags["kind"] == "final":
        step, scores = f"seed {tags['seed']}", json.loads(tags["sergrid.details"])["class_counts"]
    else:
        step, scores = (
            f"trial {tags['trial']}",
            [metrics.get("objective", metrics["screened"]), metrics["screened"]],
        )
    return fingerprint(system, step, tags["run_id"], scores, "")


def test_an_early_store_opens_whole_and_gains_no_duplicate(finish):
    """It has no search runs, artifacts or `sergrid.work` tags, and its last run was left unfinished."""
    folder = finish("a")
    expected, ids = read_study(uri := store.folder_uri(folder)), []
    client, experiment = opened(folder)
    model = runs_in(folder, "tags.kind != 'search'")
    with closing(sqlite3.connect(folder / DATABASE)) as sql, sql:
        for table in ("tags", "params", "metrics", "latest_metrics", "runs"):
            sql.execute(f"DELETE FROM {table}")
        sql.execute("DELETE FROM experiment_tags WHERE key = 'sergrid.name'")
    shutil.rmtree(folder / "artifacts")
    for run in model:
        tags = {name: value for name, value in run.data.tags.items() if name != "sergrid.work"}
        tags.pop("mlflow.parentRunId", None)
        tags["sergrid.key"] = released_key(run)
        ids.append(client.create_run(experiment.experiment_id, 1000, tags).info.run_id)
        metrics = [store.entities.Metric(name, value, 3000, 0) for name, value in run.data.metrics.items()]
        client.log_batch(ids[-1], metrics, [store.entities.Param(*pair) for pair in run.data.params.items()])
        client.set_terminated(ids[-1])
    assert read_study(uri).results.equals(expected.results) and read_study(uri).trials.equals(expected.trials)

    client.update_run(ids[-1], "RUNNING")
    finish("a")
    assert read_study(uri).results.equals(expected.results) and read_study(uri).trials.equals(expected.trials)
    assert sorted(run.info.run_id for run in runs_in(folder, "tags.kind != 'search'")) == sorted(ids)
    finals = runs_in(folder, "tags.current = 'true' and tags.kind = 'final' and metrics.ua > 0")
    assert [len(client.list_artifacts(run.info.run_id)) for run in finals] == [2] * FINALS
    assert len(runs_in(folder, "tags.mlflow.parentRunId LIKE '%'")) == TRIALS


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    experiments.prepare_database(folder / DATABASE)
    uri = store.folder_uri(folder)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri, "--workers", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--uvicorn-opts", "--log-level critical"]
    with serving(command, port, cwd=folder, env=os.environ | ui.SETTINGS) as address:
        yield address


@pytest.fixture
def proxy(server, monkeypatch):
    """A proxy for the server. `fate(path)` says if a request passes, hangs, is refused or gets no answer."""
    monkeypatch.setattr("grid.tracking.PAUSE_SECONDS", 0.01)
    released = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            fate, body = way.fate(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if fate == "hangs":
                released.wait()
            if fate in ("hangs", "refused"):
                return
            with closing(HTTPConnection(server.removeprefix("http://"))) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                answer = connection.getresponse()
                text = answer.read()
            if fate == "passes":
                self.send_response_only(answer.status)
                self.end_headers()
                self.wfile.write(text)

        do_GET = do_POST = do_PUT = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as way:
        way.fate, way.uri = lambda _: "passes", f"http://127.0.0.1:{way.server_port}"
        threading.Thread(target=way.serve_forever, args=[0.01], daemon=True).start()
        yield way
        released.set()
        way.shutdown()


def test_a_server_gets_every_run_once_though_answers_are_lost(finish, study, server, proxy, capsys):
    asked = Counter()

    def fate(path):
        asked[kind := path.partition("?")[0]] += 1
        writes = re.search("create|log-batch|update|set-tag", kind)
        return "unanswered" if writes and asked[kind] in (1, 4) else "passes"

    proxy.fate = fate
    folder = finish("a", tracking=proxy.uri)
    assert contents(server, study["name"]) == contents(folder)
    said = capsys.readouterr()
    assert said.err.count("Cannot update") == 1 and "has every run" in said.err and not said.out
    assert read_comparison(server, study["name"]).ranks.equals(read_comparison(str(folder)).ranks)

    # Neither a rebuilt database nor a longer search, with another winner, makes a second copy.
    winner = runs_in(folder, "tags.kind = 'search'")[0].data.params
    (folder / DATABASE).unlink()
    folder.rename(folder.with_name("moved"))
    finish("moved")
    study["methods"]["sot"]["search"]["trials"] = 10
    folder = finish("moved", tracking=server)
    assert runs_in(folder, "tags.kind = 'search'")[0].data.params != winner
    assert contents(server, study["name"]) == contents(folder)


@pytest.mark.parametrize("fate", ["refused", "hangs"])
def test_a_server_that_is_away_catches_up_at_the_next_run(
    finish, study, server, proxy, fate, monkeypatch, capsys
):
    study |= {"methods": {"probe": {}}, "tracking": proxy.uri}
    proxy.fate = lambda _: fate
    with monkeypatch.context() as patch:
        patch.setattr("grid.tracking.PATIENCE_SECONDS", 0.2)
        folder = finish("a")
    assert capsys.readouterr().err.count(proxy.uri) == 1
    if fate == "refused":
        with pytest.raises(SourceError, match="cannot read MLflow"):
            read_comparison(proxy.uri)
    proxy.fate = lambda _: "passes"
    assert contents(finish("a")) == contents(server, study["name"]) and len(runs_in(folder)) == 2


def test_a_server_that_comes_back_shows_live_curves_and_drops_a_late_twin(state_of, study, server, proxy):
    refused = threading.Event()
    proxy.fate = lambda _: "passes" if refused.is_set() else refused.set() or "refused"
    state, folder = state_of("a", methods={"probe": {}}, tracking=proxy.uri)
    client = store.MlflowClient(server)
    with tracking(state, folder) as tracker:
        next(steps := working(state))
        tracker.refresh()
        for _ in range(3000):
            if client.get_experiment_by_name(study["name"]) and (
                live := runs_in(server, "status = 'RUNNING' and metrics.`curve/loss` > 0", study["name"])
            ):
                break
            time.sleep(0.1)
        client.create_run(live[0].info.experiment_id, tags=live[0].data.tags)
        list(steps)
    assert contents(server, study["name"]) == contents(folder)
    assert client.get_run(live[0].info.run_id).info.status == "FINISHED"


def test_namesakes_on_a_server_are_left_alone(finish, study, server, tmp_path):
    study |= {"methods": {"probe": {}}, "tracking": server, "seeds": 1}
    client, name = store.MlflowClient(server), study["name"]
    client.delete_experiment(stranger := client.create_experiment(name))
    before = vars(client.get_experiment(stranger))
    first = finish("first")
    assert read_study(server, name).name == name
    shutil.copytree(first, tmp_path / "copy")
    finish("copy", seeds=[5, 6])
    finish("other", seeds=[7, 8, 9])
    assert vars(client.get_experiment(stranger)) == before
    studies = [each.name for each in store.studies(client) if each.name.startswith(name)]
    seeds = sorted(read_study(server, each).results["seed"].tolist() for each in studies)
    assert seeds == [[0], [5, 6], [7, 8, 9]]
    with pytest.raises(SourceError, match="name one study"):
        read_study(server, name)
