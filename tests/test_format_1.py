"""What the release of format 1 stored, made by that release's own code, opens in this one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import grid
from grid.cli import main
from tests.checkpoints import tiny_model
from tests.support import ROOT, predictions, write_noise
from trainables.features.extract import Shard

RELEASE = "86db274"
STORE = """
import json, sys
import grid
from tests import conftest
import pytest

patch = pytest.MonkeyPatch()
conftest.undrawn.__wrapped__(patch)
conftest.in_process.__wrapped__(patch, None)
grid.run(json.loads(sys.argv[1]), "study")
for method in ("auto", "sot"):
    grid.export("study", method, method=method)
    grid.predict(method, "long.wav").to_json(f"{method}.json")
"""


@pytest.fixture
def stored(study, tmp_path, monkeypatch):
    """A working folder with `study`, and the exports `auto` and `sot` with their labels of a long clip."""
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", RELEASE], cwd=ROOT, capture_output=True
    )
    if not archive or archive.returncode:
        pytest.skip("needs the repository's history")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "cache"))
    Path("release.tar").write_bytes(archive.stdout)
    shutil.unpack_archive("release.tar", "release", filter="data")
    write_noise(Path("long.wav"), 9 * 16000)
    study["tasks"].pop("within")
    study |= {"upstreams": [tiny_model("whisper-tiny", tmp_path / "whisper")], "seeds": 1}
    study["methods"]["auto"] = {}
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "release")}
    subprocess.run([sys.executable, "-c", STORE, json.dumps(study)], env=environment, check=True)
    assert json.loads(Path("study/sergrid.json").read_text()) == {"format": 1}
    return study


def test_its_folders_exports_and_caches_open(stored, in_process):
    before = predictions(Path("study"))
    assert main(["report", "study"]) == 0
    for method in ("auto", "sot"):
        grid.export("study", f"new-{method}", method=method)
        assert predictions(Path(f"new-{method}")).equals(predictions(Path(method)))
        expected = json.loads(Path(f"{method}.json").read_text())
        for export in (method, f"new-{method}"):
            for column, values in grid.predict(export, "long.wav").filter(regex="^p_").items():
                np.testing.assert_allclose(values, expected[column]["0"], atol=1e-6)
    grid.run("sot/study.yaml", "again")
    assert predictions(Path("again"))["predicted"].equals(predictions(Path("sot"))["predicted"])

    in_process.clear()
    results = grid.run(stored | {"whole_clips": True}, "study")
    assert not [job for job in in_process if isinstance(job, Shard) or job.method.name == "probe"]
    assert results["f1"].notna().all()
    old, new = (
        table.query("method == 'probe'")["predicted"] for table in (before, predictions(Path("study")))
    )
    assert new.equals(old)
    assert grid.export("study", "newest")["format"] == 2
