"""Studies on several nodes that share only an S3 server, while workers, nodes and the driver are killed.

`--kills 50` runs longer studies instead, with ten kills each.
"""

import random
import sys
import time
from collections import Counter

import pandas as pd
import psutil
import pytest

import grid
from tests.helpers.clusters import Cluster
from tests.helpers.servers import kill_tree, until
from tests.helpers.support import predictions, tracked, trials, write_study

pytestmark = pytest.mark.ray
KILLS_PER_STUDY = 10
VICTIMS = ["worker", "node", "driver"]
RUNS = "lab/studies/out/runs"
# The command, with blank figures as under the fixture `undrawn`.
UNDRAWN = """
from analysis.report import drawing
from grid.__main__ import start

drawing.render = lambda chart: drawing.Picture(b"<svg/>", b"", inches=1)
start()
"""


def pytest_generate_tests(metafunc):
    if "plan" in metafunc.fixturenames:
        plans = {"all three": VICTIMS}
        if kills := metafunc.config.getoption("kills"):
            victims = [VICTIMS[n % 3] for n in range(kills)]
            plans = {f"from {n}": victims[n : n + KILLS_PER_STUDY] for n in range(0, kills, KILLS_PER_STUDY)}
        metafunc.parametrize("plan", plans.items(), ids=plans)


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("machines")) as started:
        started.add_node()
        yield started


class Driver:
    def __init__(self, cluster, study, name, *options):
        self.home, self.environment = cluster.machine(name)
        path = write_study(study, self.home / "s.yaml")
        self.command = [sys.executable, "-P", "-c", UNDRAWN, "run", path, "--out", "out"]
        self.command += ["--address", cluster.address, *options]
        self.start()

    def start(self):
        with (self.home / "log").open("a") as log:
            self.process = psutil.Popen(
                self.command, cwd=self.home, env=self.environment, stdout=log, stderr=log
            )

    def ended(self):
        return self.process.poll() is not None

    def finish(self):
        try:
            until(self.ended, 600)
        finally:
            kill_tree(self.process)
        return self.process.returncode, (self.home / "log").read_text()


def mlflow_runs(out):
    return Counter((run.info.run_name, run.info.status, run.data.tags["current"]) for run in tracked(out))


def test_kills_change_nothing(plan, cluster, s3, study, tmp_path, undrawn):
    name, victims = plan
    study["tasks"].pop("within")
    study["methods"]["sot"] |= {"steps": 100}
    study["methods"]["probe"] |= {"steps": 400, "validate_every": 100}
    study |= {"seeds": len(victims), "checkpoint_seconds": 0.5}
    grid.run(study, out=tmp_path, local=True)
    runs = len(list(tmp_path.glob("runs/*")))

    bucket, chance = s3.bucket(), random.Random(name)
    driver = Driver(cluster, study, name, "--storage", f"s3://{bucket}/lab")

    def stored():
        return s3.count(bucket, RUNS)

    try:
        until(lambda: cluster.workers() or driver.ended())
        if len(cluster.nodes) < 2:
            cluster.add_node()  # It joins late.
        for victim, after in zip(
            victims, sorted(chance.sample(range(runs - len(victims) + 1), len(victims))), strict=True
        ):
            until(lambda: stored() >= after or driver.ended())  # noqa: B023
            time.sleep(chance.uniform(0, 1))
            workers = until(lambda: driver.ended() or cluster.workers())
            assert not driver.ended(), driver.finish()
            print(f"killing a {victim} after {stored()} of {runs} runs")
            worker = chance.choice(list(workers))
            if victim == "worker":
                worker.kill()
            elif victim == "node":
                cluster.kill_node(workers[worker])
                cluster.add_node()
            else:
                driver.process.kill()
                driver.process.wait()
                driver.start()
    finally:
        status, shown = driver.finish()
    assert status == 0, shown

    out = driver.home / "out"
    pd.testing.assert_frame_equal(trials(out), trials(tmp_path), check_exact=True)
    pd.testing.assert_frame_equal(predictions(out), predictions(tmp_path), check_exact=True)
    # A run's file holds the time at which it started, so a repeat would have written other bytes.
    assert [len(contents) for contents in s3.contents(bucket, RUNS).values()] == [1] * runs
    assert mlflow_runs(out) == mlflow_runs(tmp_path)
    assert len([*cluster.folder.glob("node-*/cache/features-v1")]) >= 2
    assert "lab/studies/out/report/index.html" in s3.contents(bucket)


@pytest.mark.extended
def test_a_node_that_cannot_reach_the_storage_is_reported_before_training(cluster, s3, study):
    bucket = s3.bucket()
    elsewhere = f"{s3.url}/{s3.bucket()}"
    cluster.add_node(AWS_ENDPOINT_URL=elsewhere, AWS_ENDPOINT_URL_S3=elsewhere)
    try:
        status, shown = Driver(cluster, study, "refused", "--storage", f"s3://{bucket}").finish()
    finally:
        cluster.kill_node(cluster.nodes[-1])
    assert status == 2 and "some nodes cannot work" in shown and f"s3://{bucket}" in shown, shown
    assert "Traceback" not in shown and not [key for key in s3.contents(bucket) if "safetensors" in key]


@pytest.mark.extended
def test_a_node_that_fails_every_job_fails_no_run(cluster, s3, study, tmp_path, undrawn):
    study["tasks"].pop("within")
    grid.run(study, out=tmp_path, local=True)
    cluster.add_node(SERGRID_CACHE=str(tmp_path / "results.csv"))  # It cannot keep a copy of the features.
    try:
        driver = Driver(cluster, study, "broken", "--storage", f"s3://{s3.bucket()}")
        status, shown = driver.finish()
    finally:
        cluster.kill_node(cluster.nodes[-1])
    assert status == 0, shown
    pd.testing.assert_frame_equal(predictions(driver.home / "out"), predictions(tmp_path), check_exact=True)
