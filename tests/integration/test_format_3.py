"""A study folder and an export of format 3, which detected no speech, open in this release."""

import json
from pathlib import Path

import pytest

from grid.config.loading import load_study
from grid.execution.state import StudyState
from grid.planning.plan import make_plan
from grid.storage.folder import StudyFolder
from tests.helpers.releases import assert_exported_alike, assert_predicted_as_before, run_release
from tests.helpers.studies import ACROSS, finish, small
from trainables.audio import speech

pytestmark = pytest.mark.slow
RELEASE = "7f3a8ef"


def test_its_folder_and_export_open_whole(corpora, tmp_path, monkeypatch):
    study, folder = small(corpora, ACROSS, {"auto": {}}), Path("study")
    run_release(RELEASE, tmp_path, {"study": study}, ["auto"], tracked=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "cache"))
    assert json.loads(Path("study/sergrid.json").read_text()) == {"format": 3}

    # With this detector, any clip that it heard would change.
    monkeypatch.setattr(speech, "suits", lambda waves: True)
    monkeypatch.setattr(speech, "listen", lambda wave: speech.Heard(True, ((0, 0.5),)))
    assert "32 target clips have long pauses" in make_plan(load_study(study)).tasks[0].summary

    assert not StudyState(make_plan(load_study("study/study.yaml")), StudyFolder(folder)).unfinished_systems()
    assert_exported_alike("auto")
    for export in ("auto", "new-auto"):
        assert_predicted_as_before(finish(f"{export}/study.yaml", Path(f"{export}-again")), folder)
