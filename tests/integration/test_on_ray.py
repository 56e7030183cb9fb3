"""Whole studies on a real, private Ray."""

import logging
import os
import shutil
import signal
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_address

import pandas as pd
import psutil
import pytest
import torch

import grid
from grid.config.loading import load_study
from grid.execution import failures, state
from grid.execution.on_ray.cluster import connected
from grid.execution.worker import Worker
from grid.planning.plan import make_plan
from tests.helpers.servers import until
from tests.helpers.studies import finish
from tests.helpers.support import (
    ROOT,
    SERGRID,
    imports_of,
    predictions,
    tiny_checkpoint,
    tracked,
    trials,
    write_study,
)
from tests.helpers.workers import first_one_broken

pytestmark = pytest.mark.ray


class Family:
    """Every process and address that a process and its descendants are seen to have."""

    def __init__(self, root):
        self.root, self.processes, self.addresses = root, {}, set()

    def look(self, title=""):
        with suppress(psutil.Error):
            titles = {
                each: " ".join(each.cmdline()) for each in [self.root, *self.root.children(recursive=True)]
            }
            pids = {each.pid for each in titles if titles[each].startswith(title)}
            # One look at all sockets costs far less than a look for each process.
            sockets = [each for each in psutil.net_connections() if each.pid in pids]
            self.addresses |= {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
            self.processes |= {
                each: seen for each, seen in titles.items() if seen and "ray::IDLE" not in seen
            }

    def named(self, title):
        return [process for process, seen in self.processes.items() if title in seen]

    def on_loopback(self):
        hosts = [ip_address(address.removeprefix("::ffff:")) for address in self.addresses]
        return hosts and all(host.is_loopback for host in hosts)

    def survivors(self):
        alive = psutil.wait_procs(self.processes, timeout=10)[1]
        return [self.processes[process] for process in alive if process.status() != psutil.STATUS_ZOMBIE]


class Watched(Family):
    """A command, started at once."""

    def __init__(self, *arguments, cwd, **environment):
        self.log = cwd / "log"
        with self.log.open("w") as log:
            command = [*SERGRID, *map(str, arguments)]
            # A shell's background job ignores Ctrl-C, and would pass that on.
            former = signal.signal(signal.SIGINT, signal.default_int_handler)
            self.driver = psutil.Popen(
                command, cwd=cwd, env=os.environ | environment, stdout=log, stderr=log, process_group=0
            )
            signal.signal(signal.SIGINT, former)
        super().__init__(self.driver)

    def watch(self, until=lambda: False):
        for _ in range(600):
            if self.driver.poll() is not None or until():
                return
            self.look()
            time.sleep(1)
        self.driver.kill()
        pytest.fail(f"it hangs:\n{self.log.read_text()}")


def test_the_demo_is_private_quiet_and_keeps_its_workers_warm(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "analysis.py").write_text("raise SystemExit('a script of the user')")
    demo = Watched("demo", "--out", "out", cwd=tmp_path, HOME=str(tmp_path / "home"), CUDA_VISIBLE_DEVICES="")
    demo.watch()
    shown = demo.log.read_text()
    assert demo.driver.returncode == 0, shown
    assert (
        "audio is generated" in shown
        and "audio is generated" in (tmp_path / "out/report/index.html").read_text()
    )
    assert "fbank + sot" in shown and not {"INFO", "WARNING", "Tune", "Ray"} & set(shown.split())
    assert (pd.read_csv(tmp_path / "out/results.csv").query("task == 'studio'")["ua"] > 35).all()

    assert demo.on_loopback()
    assert not demo.survivors() and not list((tmp_path / "home").rglob("*ray*"))
    assert 1 <= len(demo.named("ray::ImplicitFunc")) <= os.cpu_count()
    assert 1 <= len(demo.named("ray::RayTrainWorker")) <= os.cpu_count()

    runs = len(tracked(tmp_path / "out"))
    again, imported = imports_of("demo", "--out", tmp_path / "out")
    assert again.returncode == 0 and "mlflow" in imported and not imported & {"ray", "transformers"}
    assert len(tracked(tmp_path / "out")) == runs


@pytest.mark.parametrize(
    ("method", "worker", "stop"),
    [
        pytest.param("probe", "ray::RayTrainWorker", signal.SIGINT, marks=pytest.mark.extended),
        ("sot", "ray::ImplicitFunc", signal.SIGTERM),
    ],
)
def test_a_signal_to_the_process_group_leaves_no_process(study, tmp_path, method, worker, stop):
    if stop == signal.SIGTERM and sys.platform != "linux":
        pytest.skip("elsewhere Ray shares the command's process group")
    study |= {"methods": {method: study["methods"][method] | {"steps": 100_000}}, "workers": 1}
    run = Watched("run", write_study(study, tmp_path / "s.yaml"), cwd=tmp_path)
    run.watch(until=lambda: run.named(worker))
    os.killpg(run.driver.pid, stop)
    run.watch()
    shown = run.log.read_text()
    assert run.driver.returncode == 130 and shown.splitlines()[-1].startswith("sergrid: stopped"), shown
    assert "Traceback" not in shown and "SIGTERM" not in shown
    assert not run.survivors()


class TestOnOneRay:
    """Starting Ray takes longer than a small study, so these share one, as a caller's own."""

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def ray(cls, corpora):
        study = {"corpora": corpora, "tasks": {"task": {"source": "studio"}}, "upstreams": ["fbank"]}
        with connected(load_study(study | {"methods": ["linear"], "workers": 3, "device": "cpu"}), None):
            import ray

            cls.filters = list(warnings.filters)
            yield ray

    @pytest.fixture
    def beside_examples(self, tmp_path):
        """Write a study next to the example plug-ins, where no worker can import them from."""
        folder = shutil.copytree(ROOT / "examples", tmp_path / "code")
        return lambda study: write_study(study, folder / "s.yaml")

    @pytest.fixture
    def study(self, study, undrawn):
        study["tasks"].pop("within")
        return study | {"workers": 3}

    def test_two_workers_of_which_one_fails_every_job_give_what_one_process_gives(
        self, ray, study, beside_examples, tmp_path, monkeypatch
    ):
        from ray import tune

        def fail():
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

        tiny_checkpoint(tmp_path / "model", "wavlm")
        study |= {"upstreams": [str(tmp_path / "model")], "workers": 2}
        study["methods"]["sot"]["search"] = {"trials": 8, "generation": 4}
        search = {"space": "centroids-space.yaml", "trials": 2}
        study["methods"]["plug-in"] = {"method": "centroids:Centroids", "search": search}
        study = beside_examples(study)
        grids, fit = [], tune.Tuner.fit
        with monkeypatch.context() as patch:
            patch.setenv("SERGRID_CACHE", str(tmp_path / "cache"))
            patch.setattr(state, "Worker", first_one_broken(tmp_path, fail))
            patch.setattr(tune.Tuner, "fit", lambda tuner: grids.append(fit(tuner)))
            results = grid.run(study, out=tmp_path / "ray")
        assert (results["status"] == "finished").all()
        assert len(failed := (tmp_path / "failed").read_text().split()) >= len(set(failed)) == 3
        assert failed.count("RayTrainWorker") == failed.count("ImplicitFunc") == 1
        until(lambda: ray.available_resources().get("CPU") == 3, seconds=60)

        grid.run(study, out=tmp_path / "local", local=True)
        for table in (trials, predictions):
            pd.testing.assert_frame_equal(
                table(tmp_path / "ray"), table(tmp_path / "local"), check_exact=True
            )
        # A trial's full run follows its short one.
        of_sot = [
            each for each in grids[0] if each.config["stage"] == "trial" and "eta" in each.config["values"]
        ]
        in_tune = {each.config["trial"]: each for each in of_sot}
        searched = trials(tmp_path / "ray")
        assert searched["method"].value_counts().to_dict() == {"sot": 8, "plug-in": 2}
        for row in searched.query("method == 'sot'").itertuples():
            assert in_tune[row.trial].config["values"]["eta"] == pytest.approx(row.eta)
            assert in_tune[row.trial].metrics["objective"] == pytest.approx(
                row.screened if row.pruned else row.objective
            )

    def test_the_callers_logging_and_warnings_work_meanwhile(self, caplog):
        logging.getLogger("mine").warning("a message")
        assert caplog.messages == ["a message"]
        assert ("ignore", None, Warning, None, 0) not in self.filters

    @pytest.mark.extended
    def test_a_run_that_always_fails_keeps_its_traceback_and_stops_no_other(
        self, study, tmp_path, monkeypatch, capsys
    ):
        class FailsSeed1(Worker):
            def _train(self, runs, report):
                if runs[0].seed == 1:
                    raise ZeroDivisionError("a bug in a method")
                super()._train(runs, report)

        monkeypatch.setattr(state, "Worker", FailsSeed1)
        monkeypatch.setattr(
            "grid.execution.on_ray.training.RETRIES", 0
        )  # Each retry starts new workers, which takes seconds.
        monkeypatch.setattr(failures, "RETRIES", 1)
        source = {"channels": 4, "embedding": 2, "steps": 2, "batch_size": 4}
        results = grid.run(study | {"methods": {"source": source}, "seeds": 3, "workers": 1}, out=tmp_path)
        assert list(results["status"]) == ["finished", "failed", "finished"]
        file = tmp_path / "failures" / f"{results['run_id'][1]}.txt"
        assert f"Traceback: {file}" in capsys.readouterr().err
        assert 'raise ZeroDivisionError("a bug in a method")' in file.read_text()

    def test_two_replicas_train_one_run_on_loopback_on_a_plug_ins_features(
        self, study, beside_examples, tmp_path, monkeypatch
    ):
        def features_in(cache):
            monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / cache))
            [system, _] = make_plan(load_study(tmp_path / "code/s.yaml")).systems
            return system.features.load(system.fold.problem.clips)

        sot = {"channels": 16, "embedding": 8, "steps": 6, "batch_size": 16, "lr": 0.001}
        study |= {"tasks": {"within": {"source": "studio", "folds": 2}}, "seeds": 1, "workers": 2}
        study["upstreams"] = [{"name": "spectrum", "model": "spectrum:Spectrum"}]
        monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "here"))
        finish(beside_examples(study | {"methods": {"sot": sot}}), tmp_path / "alone")
        monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "on-ray"))
        replicated = beside_examples(study | {"methods": {"sot": sot | {"replicas": 2}}})
        ray_processes = Family(psutil.Process())
        with ThreadPoolExecutor(1) as thread:
            run = thread.submit(grid.run, replicated, tmp_path / "two")
            until(lambda: ray_processes.look(title="ray::") or time.sleep(1) or run.done(), seconds=600)
            run.result()
        assert ray_processes.on_loopback() and len(ray_processes.named("ray::RayTrainWorker")) == 2
        two, alone = (predictions(tmp_path / name).filter(regex="^p_") for name in ("two", "alone"))
        pd.testing.assert_frame_equal(two, alone, atol=0.01)
        torch.testing.assert_close(features_in("on-ray"), features_in("here"))

    @pytest.mark.extended
    def test_two_drivers_share_the_ray_and_a_fresh_cache(self, ray, study, tmp_path):
        study["methods"]["sot"]["search"] = {"trials": 4, "prune": False}
        write_study(study, tmp_path / "s.yaml")
        runs = {}
        for name in study["methods"]:
            (tmp_path / name).mkdir()
            arguments = [
                "--methods",
                name,
                "--out",
                "out",
                "--address",
                ray.get_runtime_context().gcs_address,
            ]
            runs[name] = Watched(
                "run", "../s.yaml", *arguments, cwd=tmp_path / name, SERGRID_CACHE="../cache"
            )
        grid.run(study, out=tmp_path / "local", local=True)
        for name, expected in predictions(tmp_path / "local").groupby("method"):
            runs[name].watch()
            assert runs[name].driver.returncode == 0, runs[name].log.read_text()
            pd.testing.assert_frame_equal(
                predictions(tmp_path / name / "out"), expected.reset_index(drop=True)
            )
