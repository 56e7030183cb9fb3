"""A study folder and exports of format 2, whose encoder methods had other defaults, open in this release."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import grid
from grid.cli import main
from grid.config.loading import load_study
from grid.storage.folder import FORMAT, stored_format
from tests.helpers.releases import assert_exported_alike, assert_predicted_as_before, run_release
from tests.helpers.studies import ACROSS, assert_reproduced, finish, small
from tests.helpers.support import tracked, trials

pytestmark = pytest.mark.slow
RELEASE = "9551275"
ENCODER = {"encoder": "mlp", "channels": 16, "embedding": 8, "steps": 8}
METHODS = {
    "sot": ENCODER | {"search": {"trials": 4, "generation": 2}},
    "dat": ENCODER | {"search": {"trials": 2}},
    "no-margin": ENCODER | {"method": "sot", "margin": "none"},
    "whole": ENCODER | {"method": "sot"},
}


def test_its_folder_and_exports_open_whole(corpora, in_process, tmp_path, monkeypatch):
    study, folder = small(corpora, ACROSS | {"shares": {"neutral": 0.4}}, METHODS), Path("study")
    run_release(RELEASE, tmp_path, {"study": study}, ["sot", "dat"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "cache"))
    assert json.loads(Path("study/sergrid.json").read_text()) == {"format": 2}
    old = Path(shutil.copytree(folder, "old"))

    assert main(["report", "study"]) == 0
    assert Path("study/report/ranks.csv").read_text() == Path("old/report/ranks.csv").read_text()
    for method in ("sot", "dat"):
        assert_exported_alike(method)
    assert_predicted_as_before(finish("sot/study.yaml", Path("again")), Path("sot"))
    assert_reproduced(Path("new-dat"), Path("new-again"))

    runs = {run.info.run_id for run in tracked(folder)}
    upgraded = {name: settings | {"recipe": "paper"} for name, settings in METHODS.items()}
    for source in ("study/study.yaml", study | {"methods": upgraded}):
        grid.run(source, folder)
        assert not in_process and stored_format(folder) == FORMAT
        assert load_study("study/study.yaml").detect_speech == isinstance(source, dict)
        assert {run.info.run_id for run in tracked(folder, "tags.current = 'true'")} == runs
        assert_predicted_as_before(folder, old)
        pd.testing.assert_frame_equal(trials(folder), trials(old), check_exact=True)

    # A system that is added now is compared with the old ones, whose runs were logged with fewer settings.
    added = {"no-transport": upgraded["whole"] | {"eta": 0}}
    grid.run(study | {"methods": upgraded | added}, folder)
    assert set(pd.read_csv("study/report/tables/parts-mean.csv")["part"]) == {"transport", "margin"}
