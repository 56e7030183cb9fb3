"""A whole study through Ray on a GPU, against the same on the CPU."""

import numpy as np
import pandas as pd
import pytest
import torch

import grid
from grid.storage.folder import StudyFolder
from tests.helpers.checkpoints import tiny_model
from tests.helpers.support import predictions, sergrid, trials, write_study
from tests.helpers.workers import first_one_broken

pytestmark = [pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"), pytest.mark.ray]


def test_ray_extracts_searches_and_trains_on_the_gpu(study, tmp_path):
    study["tasks"].pop("within")
    study["upstreams"] = [tiny_model("whisper-tiny", tmp_path / "whisper")]
    ecapa = {"method": "sot", "recipe": "paper", "channels": 16, "steps": 20}
    study["methods"] |= {"linear": {}, "auto": {}, "ecapa": ecapa}
    results = {}
    for device in ("cpu", "auto"):
        file = write_study(study | {"device": device, "workers": 2}, tmp_path / "s.yaml")
        done = sergrid(
            "run", file, "--out", tmp_path / device, SERGRID_CACHE=str(tmp_path / f"{device}-cache")
        )
        assert done.returncode == 0, done.stderr
        results[device] = pd.read_csv(tmp_path / device / "results.csv").set_index("method")
    store = StudyFolder(tmp_path / "auto").results
    assert {store.load(run).device for run in results["auto"]["run_id"]} == {"cuda"}
    np.testing.assert_allclose(*(each.loc[["linear", "auto"], "ua"] for each in results.values()), atol=7)

    grid.export(tmp_path / "auto", tmp_path / "model", method="auto")
    clips = tmp_path / study["corpora"]["phone"]["path"]
    on_cpu, on_gpu = (grid.predict(tmp_path / "model", clips.parent, device=each) for each in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu.filter(regex="^p_"), on_cpu.filter(regex="^p_"), atol=0.01)


def test_a_sticky_cuda_error_retires_its_worker_and_fails_no_run(study, tmp_path, monkeypatch, undrawn):
    def read_out_of_bounds():
        torch.zeros(1, device="cuda")[torch.tensor([9], device="cuda")].item()

    study["tasks"].pop("within")
    study |= {"upstreams": [tiny_model("whisper-tiny", tmp_path / "whisper")], "device": "auto"}
    with monkeypatch.context() as patch:
        patch.setattr("grid.execution.state.Worker", first_one_broken(tmp_path, read_out_of_bounds))
        results = grid.run(study, out=tmp_path / "ray")
    assert set(results["status"]) == {"finished"} and set(results["device"]) == {"cuda"}
    assert len(set((tmp_path / "failed").read_text().split())) == 3
    assert set(grid.run(study, out=tmp_path / "local", local=True)["device"]) == {"cuda"}
    for table in (trials, predictions):
        pd.testing.assert_frame_equal(table(tmp_path / "ray"), table(tmp_path / "local"), atol=1e-3)
