import gc
import os
import shutil

import pytest
import torch
from huggingface_hub import constants
from hypothesis import settings

from tests.helpers.support import SHARED, edited_corpus
from trainables import devices
from trainables.methods import sot

gc.set_threshold(200_000)  # As the command does: torch and MLflow make a million lasting objects.
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--kills", type=int, default=0, help="kill this many workers, nodes and drivers at random"
    )


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["SERGRID_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    for name in ("SERGRID_STORAGE", "SERGRID_TRACKING"):  # A user's own are not for tests to write to.
        os.environ.pop(name, None)
    # Python refuses to wait on a socket for as long as some machines tell the hub's client to.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 600)
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(constants.HF_HUB_ETAG_TIMEOUT)
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (Or Ray's workers starve beside other tests.)
    devices.prepare("cpu", threads=1)
    # With the tests' small batches, the report's view of the transport would take longer than training.
    sot.VIEW_DRAWS = 64


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the recordings and reference tables in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def corpora(tmp_path_factory):
    """Two generated corpora, as a study's `corpora`."""
    from grid.cli.demo import write_corpus

    folder = tmp_path_factory.mktemp("corpora")
    return {
        name: {
            "reader": "csv",
            "path": str(write_corpus(folder / name, seed, bool(seed), speakers=4, takes=2)),
        }
        for seed, name in enumerate(["studio", "phone"])
    }


@pytest.fixture(scope="session")
def hall(tmp_path_factory):
    """A third corpus. It has no sad clip, and its speakers have the names of the studio's."""
    from grid.cli.demo import write_corpus

    folder = tmp_path_factory.mktemp("hall")
    whole = {"path": write_corpus(folder / "studio", 2, speakers=4, takes=3)}
    return edited_corpus(whole, folder, lambda table: table[table["label"] != "sad"])


@pytest.fixture
def pooled(study, hall):
    """A study with two sources for one target."""
    study["corpora"]["hall"] = hall
    tasks = {"across": {"source": ["studio", "hall"], "target": "phone"}}
    return study | {"tasks": tasks, "methods": {"linear": {}, "auto": {}}, "seeds": 1}


@pytest.fixture(scope="session")
def chromium():
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    return browser or pytest.skip("needs Chromium on the PATH")


@pytest.fixture
def study(corpora):
    small = {"channels": 16, "embedding": 8, "steps": 10, "batch_size": 16}
    return {
        "name": "small",
        "corpora": dict(corpora),
        "tasks": {
            "within": {"source": "studio", "folds": 2},
            "across": {"source": "studio", "target": "phone"},
        },
        "upstreams": ["fbank"],
        "methods": {
            "probe": {"steps": 30, "lr": 0.01, "validate_every": 10},
            "sot": small | {"search": {"trials": 4, "generation": 2}},
        },
        "seeds": 2,
        "device": "cpu",
    }


@pytest.fixture(scope="session")
def s3():
    from tests.helpers.clusters import s3_server

    with s3_server() as server:
        yield server


@pytest.fixture
def undrawn(monkeypatch):
    """Figures take longer than a small study, so a test that is not about them gets blank ones."""
    from analysis.report import drawing

    monkeypatch.setattr(drawing, "render", lambda chart: drawing.Picture(b"<svg/>", b"", inches=1))


@pytest.fixture
def in_process(monkeypatch, undrawn):
    """Run every study as with `--local`. Returns the runs and shards that are computed."""
    from grid import driver
    from grid.execution.stages import compute_locally
    from grid.execution.worker import Worker

    computed, attempt, attempt_extraction = [], Worker.attempt, Worker.attempt_extraction
    monkeypatch.setattr(Worker, "attempt", lambda *given: computed.extend(given[1]) or attempt(*given))
    monkeypatch.setattr(
        Worker, "attempt_extraction", lambda *given: computed.append(given[1]) or attempt_extraction(*given)
    )
    monkeypatch.setattr(
        driver, "compute", lambda state, shards, *rest: compute_locally(state, shards, rest[-1])
    )
    return computed
