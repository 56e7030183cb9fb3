import os

import pytest
import torch
from hypothesis import settings

from tests.support import SHARED
from trainables import devices

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["SERGRID_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    devices.prepare("cpu", threads=1)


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
    from grid.demo import write_corpus

    folder = tmp_path_factory.mktemp("corpora")
    return {
        name: {
            "reader": "csv",
            "path": str(write_corpus(folder / name, seed, bool(seed), speakers=4, takes=2)),
        }
        for seed, name in enumerate(["studio", "phone"])
    }


@pytest.fixture
def study(corpora):
    small = {"encoder": "mlp", "channels": 16, "embedding": 8, "steps": 20}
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


@pytest.fixture
def undrawn(monkeypatch):
    """Figures take longer than a small study, so a test that is not about them gets blank ones."""
    from analysis.report import drawing

    monkeypatch.setattr(drawing, "render", lambda chart: drawing.Picture(b"<svg/>", b"", inches=1))


@pytest.fixture
def in_process(monkeypatch, undrawn):
    """Do the workers' jobs in this process, in place of Ray. Returns the runs and shards that they get."""
    from grid import driver
    from grid.runtime.worker import attempt
    from trainables.features.extract import extract

    computed = []

    def compute(study, address, ledger, shards, sync):
        for shard in shards:
            extract(shard, torch.device("cpu"))
            computed.append(shard)
        while waiting := ledger.waiting_trials() or ledger.waiting_finals():
            for run in waiting:
                ledger.close([run], attempt([run], ledger.store, "cpu", 1, lambda _: None))
                computed.append(run)

    monkeypatch.setattr(driver, "_compute", compute)
    return computed
