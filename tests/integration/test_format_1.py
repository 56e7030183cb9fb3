"""A study folder, a cache, a storage and exports, made by the code of format 1, open in this release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import grid
from analysis.sources import store
from analysis.sources.tracked import read_study
from analysis.tables import csv_text
from grid.cli import main
from grid.exports.layout import FORMAT
from tests.helpers import recordings
from tests.helpers.checkpoints import tiny_model
from tests.helpers.releases import assert_exported_alike, run_release
from tests.helpers.support import predictions, tracked
from trainables.features.extract import Shard

pytestmark = pytest.mark.slow
RELEASE = "86db274"
DECODED_WRONGLY = {"piped.mp3", "stale.wav", "opposed.wav"}


def write_calls(folder):
    """Write the files that format 1 decoded wrongly, and some that it decoded correctly."""

    def wave(seed):
        return recordings.babble(3, seed=seed)

    folder.mkdir()
    recordings.encode(folder / "piped.mp3", wave(0), "mp3", "libmp3lame", piped=True, vbr=True)
    recordings.restate(recordings.encode(folder / "stale.wav", wave(1)), 32000)
    soundfile.write(folder / "opposed.wav", np.c_[wave(2), -wave(2) + wave(3) / 100], 16000)
    recordings.encode(folder / "constant.mp3", wave(4), "mp3", "libmp3lame", piped=True)
    recordings.encode(folder / "variable.mp3", wave(5), "mp3", "libmp3lame", vbr=True)
    recordings.encode(folder / "streamed.wav", wave(6), piped=True)
    recordings.encode(folder / "voice.opus", wave(7), "ogg", "libopus")
    soundfile.write(folder / "stereo.flac", np.c_[wave(8), wave(9)], 44100)
    return {"reader": "folder", "path": str(folder), "unlabelled": True}


@pytest.fixture(scope="module")
def made(corpora, tmp_path_factory):
    """Run two studies and export two systems with the old code. Return the folder and the studies."""
    home = tmp_path_factory.mktemp("format-1")
    sot = {"encoder": "mlp", "channels": 16, "embedding": 8, "steps": 8}
    sot["search"] = {"trials": 4, "generation": 2}
    common = {"tasks": {"across": {"source": "studio", "target": "phone"}}, "seeds": 1, "device": "cpu"}
    study = common | {
        "name": "old",
        "corpora": corpora,
        "upstreams": [tiny_model("whisper-tiny", home / "whisper")],
        "methods": {"probe": {"steps": 30, "lr": 0.01, "validate_every": 10}, "sot": sot, "auto": {}},
        "storage": str(home / "storage"),
    }
    calls = common | {"name": "calls", "upstreams": ["fbank"], "methods": ["linear"]}
    calls["corpora"] = corpora | {"phone": write_calls(home / "audio")}
    studies = {"study": study, "calls": calls}
    run_release(RELEASE, home, studies, ["auto", "sot"])
    assert json.loads((home / "study/sergrid.json").read_text()) == {"format": 1}
    return home, studies


@pytest.fixture
def studies(made, tmp_path, monkeypatch):
    """Work on a copy of what the old code made. Return the studies."""
    home, studies = made
    shutil.copytree(home, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("release*"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "cache"))
    study = studies["study"]
    methods = study["methods"] | {"sot": study["methods"]["sot"] | {"recipe": "paper"}}
    return studies | {"study": study | {"whole_clips": True, "methods": methods, "storage": None}}


def assert_continues(study, folder, computed):
    """Run the study again. It must extract nothing, and keep the probe's result and every MLflow run."""
    before, runs = predictions(Path("study")), {run.info.run_id: run for run in tracked(Path("study"))}
    results = grid.run(study, folder)
    assert not [job for job in computed if isinstance(job, Shard) or job.method.name == "probe"]
    assert results["f1"].notna().all()
    old, new = (table.query("method == 'probe'")["predicted"] for table in (before, predictions(folder)))
    assert new.equals(old)
    after = {run.info.run_id: run for run in tracked(folder)}
    for run_id, run in runs.items():
        assert (after[run_id].data.params, after[run_id].data.metrics) == (run.data.params, run.data.metrics)
    [probe] = tracked(folder, "tags.method = 'probe'")
    assert probe.info.run_id in runs and probe.data.tags["current"] == "true"
    assert Path.from_uri(probe.info.artifact_uri).is_relative_to(folder.resolve())


def test_its_study_folder_and_cache_open(studies, in_process):
    read = read_study(store.folder_uri(Path("study")))
    for name, table in (("results", read.results.drop(columns="f1")), ("trials", read.trials)):
        assert csv_text(table) == Path(f"study/{name}.csv").read_text()
    ranks = pd.read_csv("study/report/ranks.csv")
    assert main(["report", "study"]) == 0 and pd.read_csv("study/report/ranks.csv").equals(ranks)
    assert_continues(studies["study"], Path("study"), in_process)
    assert grid.export("study", "newest")["format"] == FORMAT


def test_its_storage_continues_the_study_on_another_machine(studies, in_process, tmp_path):
    shutil.rmtree("cache")
    assert_continues(studies["study"] | {"storage": str(tmp_path / "storage")}, Path("new/study"), in_process)


def test_its_exports_predict_the_same_and_can_be_made_again(studies, in_process):
    for method in ("auto", "sot"):
        assert_exported_alike(method)
    grid.run("sot/study.yaml", "again")
    assert predictions(Path("again"))["predicted"].equals(predictions(Path("sot"))["predicted"])


def test_only_what_it_decoded_wrongly_is_extracted_again(studies, in_process):
    before = predictions(Path("calls")).set_index("clip")["predicted"]
    assert main(["report", "calls"]) == 0
    grid.run(studies["calls"], "calls")
    extracted = [each for job in in_process if isinstance(job, Shard) for each in job.recordings]
    assert {Path(each.sound.path).name for each in extracted} == DECODED_WRONGLY
    assert all(each.seconds > 2.9 for each in extracted)
    after = predictions(Path("calls")).set_index("clip")["predicted"]
    assert after.drop(DECODED_WRONGLY).equals(before.drop(DECODED_WRONGLY))
