import io
import json
import os
import shutil
import signal
import site
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pandas as pd
import pytest
import torch

import grid
from grid.cli import main
from grid.config.loading import load_study
from grid.execution.on_ray.cluster import connected
from grid.planning.missing_features import missing_shards
from grid.planning.plan import make_plan
from tests.helpers.support import (
    assert_refused,
    imports_of,
    predictions,
    sergrid,
    write_study,
)
from trainables import devices
from trainables.features.extract import extract


def test_help_imports_nothing_heavy():
    done, imported = imports_of("--help")
    assert "demo" in done.stdout and "grid.cli" in imported
    assert not imported & {"torch", "ray", "mlflow", "pandas", "numpy", "pydantic"}


def test_list(capsys):
    assert main(["list"]) == 0
    assert {"nemo", "wavlm-large", "probe", "sot", "open-benchmark"} < set(capsys.readouterr().out.split())


@pytest.mark.slow
def test_check_counts_and_extracts_nothing(study, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    study["methods"].pop("sot")
    assert main(["check", str(write_study(study, tmp_path / "s.yaml"))]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "studio3 2 2 2 2 8" in shown and "Final runs: 6." in shown
    assert "61.4 kB to extract" in shown  # 64 clips of 240 float32 values.
    assert {path.name for path in tmp_path.glob("*")} == {"s.yaml", "cache"}
    assert {path.name for path in tmp_path.glob("cache/*")} == {"audio-v2", "speech-v1"}


@pytest.fixture
def run(study, tmp_path, capsys):
    """Call `sergrid run` in this process, and return what `subprocess.run` would."""

    def run(*options):
        path = write_study(study, tmp_path / "s.yaml")
        status = main(["run", str(path), "--out", str(tmp_path / "out"), *options])
        return subprocess.CompletedProcess(options, status, *capsys.readouterr())

    return run


def test_a_missing_corpus(run, tmp_path):
    assert_refused(
        run("--set", "corpora.phone.path=gone"), f"corpora.phone: {tmp_path / 'gone'} does not exist"
    )


def test_a_gpu_where_there_is_none(run, monkeypatch, request):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    devices.usable_gpus.cache_clear()
    request.addfinalizer(devices.usable_gpus.cache_clear)
    assert_refused(run("--set", "device=cuda"), "asks for a GPU")


@pytest.mark.slow
@pytest.mark.extended
def test_an_address_where_no_ray_runs(study, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = sergrid("run", write_study(study, tmp_path / "s.yaml"), "--address", address, cwd=tmp_path)
    assert_refused(done, f"cannot join Ray at {address}")


class NotFound(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    do_HEAD = do_GET


@pytest.mark.slow
@pytest.mark.parametrize("hub", ["lacks it", "is down", "never answers"])
def test_a_model_that_cannot_be_fetched(run, tmp_path, monkeypatch, hub):
    with ThreadingHTTPServer(("127.0.0.1", 0), NotFound) as server:
        if hub == "lacks it":
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        elif hub == "is down":
            server.server_close()
        client = huggingface_hub.HfApi(f"http://127.0.0.1:{server.server_port}")
        for name in ("model_info", "snapshot_download"):
            monkeypatch.setattr(huggingface_hub, name, getattr(client, name))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("trainables.upstreams.pretrained.HUB_SECONDS", 0.3)
        done = run("--set", "upstreams=[hubert-base]")
        if hub == "lacks it":
            server.shutdown()
    assert_refused(done, "cannot fetch facebook/hubert-base-ls960")


@pytest.mark.parametrize("command", ["run", "check", "report", "ui"])
def test_a_path_that_does_not_exist(command, tmp_path, capsys):
    assert main([command, str(tmp_path / "gone.x")]) == 2
    assert "gone.x" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_narrowing_needs_nothing_that_it_leaves_out(study, tmp_path, in_process):
    study["corpora"]["phone"] = {"reader": "csv", "path": "gone.csv"}
    study["upstreams"] = ["./gone", {"name": "banks", "model": "fbank"}, "fbank"]
    study |= {"seeds": 1, "methods": study["methods"] | {"probe": {"steps": 1}}}
    narrowing = ["--tasks", "within", "--upstreams", "fbank, banks", "--methods", "probe"]
    path = write_study(study, tmp_path / "s.yaml")
    assert main(["check", str(path), *narrowing]) == 0
    assert main(["run", str(path), "--out", str(tmp_path / "out"), *narrowing]) == 0
    ran = predictions(tmp_path / "out").groupby(["task", "upstream", "method"]).groups
    assert list(ran) == [("within", "banks", "probe"), ("within", "fbank", "probe")]


@pytest.mark.parametrize(
    ("option", "names", "words"),
    [
        ("--tasks", "emodb,ravdes", "unknown task 'ravdes'; did you mean 'ravdess'"),
        ("--upstreams", "hubert-large", "among the study's own: unknown upstream 'hubert-large'"),
        ("--methods", "", "unknown method ''"),
    ],
)
def test_narrowing_to_what_the_study_lacks(option, names, words, capsys):
    assert main(["check", "open-benchmark", option, names]) == 2
    assert words in capsys.readouterr().err


def test_data_on_standard_output_is_utf_8(monkeypatch):
    table = pd.DataFrame(
        {"clip": pd.Series(["caf\udce9.wav"], dtype=object), "predicted": "生气", "p_生气": 1}
    )
    monkeypatch.setattr(grid, "predict", lambda *_, on_rows, **__: on_rows(table))
    monkeypatch.setattr("grid.config.schema.schema_text", lambda: "η")
    for command, expected in (
        (["predict", "export", "audio"], "clip,predicted,p_生气\ncaf\\udce9.wav,生气,1\n"),
        (["schema"], "η"),
    ):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
        assert main(command) == 0
        assert sys.stdout.buffer.getvalue().decode() == expected


@pytest.fixture
def stand_in_ray(monkeypatch):
    """Replace Ray's start and shutdown by functions that only change the SIGTERM handler, as Ray's do."""
    import ray

    former = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(ray, "init", lambda **_: signal.signal(signal.SIGTERM, lambda *_: sys.exit(1)))
    monkeypatch.setattr(ray, "shutdown", lambda **_: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    yield ray
    signal.signal(signal.SIGTERM, former)


@pytest.mark.parametrize("address", [None, "auto"])
@pytest.mark.parametrize("own", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_a_caller_keeps_its_handler_of_sigterm(study, stand_in_ray, address, own):
    signal.signal(signal.SIGTERM, own)
    with connected(load_study(study), address):
        assert signal.getsignal(signal.SIGTERM) == (own or signal.default_int_handler)
    assert signal.getsignal(signal.SIGTERM) == own


def test_sigterm_while_ray_starts(study, stand_in_ray, monkeypatch):
    init = stand_in_ray.init
    monkeypatch.setattr(stand_in_ray, "init", lambda **_: (init(), signal.raise_signal(signal.SIGTERM)))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), connected(load_study(study), None):
        pytest.fail("it went on")


@contextmanager
def closed(home, mode):
    folders = [*filter(Path.is_dir, home.rglob("*")), home]
    for folder in folders:
        folder.chmod(mode)
    try:
        yield
    finally:
        for folder in reversed(folders):
            folder.chmod(0o755)


# Each command with its own home folder, up to where it would start Ray. They share the imports.
UNTIL_RAY = """
import contextlib, io, json, os, sys
import grid.driver
from grid.cli import main

grid.driver.compute = lambda *_: sys.exit(99)
ends = []
for os.environ["HOME"], *arguments in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(said := io.StringIO()):
        try:
            ends.append([main(arguments), said.getvalue()])
        except SystemExit as end:
            ends.append([end.code, said.getvalue()])
print("", json.dumps(ends), sep="\\n")
"""


@pytest.mark.slow
def test_a_closed_home_is_named_unless_its_cache_holds_everything(study, tmp_path, monkeypatch):
    # Permissions do not bind root until it gives up its rights.
    bound = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    if bound and (not shutil.which("setpriv") or subprocess.run([*bound, "true"]).returncode):
        pytest.skip("root needs setpriv to give up its rights")
    hidden, empty, full = (tmp_path / name for name in ("hidden", "empty", "full"))
    hidden.mkdir()
    empty.mkdir()
    monkeypatch.setenv("SERGRID_CACHE", str(full / ".cache/sergrid"))
    plan = make_plan(load_study(study))
    for shard in missing_shards(plan, plan.systems):
        extract(shard, torch.device("cpu"))
    write_study(study, tmp_path / "s.yaml")
    commands = [
        [str(home), name, "s.yaml"] for home, name in [(hidden, "check"), (empty, "run"), (full, "run")]
    ]
    environment = {k: v for k, v in os.environ.items() if k not in ("SERGRID_CACHE", "XDG_CACHE_HOME")}
    environment |= {"HOME": str(hidden), "PYTHONUSERBASE": site.getuserbase()}
    with closed(hidden, 0o000), closed(empty, 0o555), closed(full, 0o555):
        done = subprocess.run(
            [*bound, sys.executable, "-c", UNTIL_RAY, json.dumps(commands)],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    *refused, served = (
        subprocess.CompletedProcess([], status, "", said)
        for status, said in json.loads(done.stdout.splitlines()[-1])
    )
    for home, each in zip((hidden, empty), refused, strict=True):
        assert_refused(each, str(home / ".cache/sergrid"), "SERGRID_CACHE")
    assert served.returncode == 99, served.stderr
