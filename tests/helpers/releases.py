"""Studies and exports made by the code of an earlier release, and checks that they still open."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import grid
from tests.helpers.support import ROOT, predictions, write_noise

SCRIPT = """
import json, sys
from pathlib import Path
import grid

studies, exported, tracked = json.loads(sys.argv[1])
if tracked:
    from tests import conftest
    import pytest

    patch = pytest.MonkeyPatch()
    conftest.undrawn.__wrapped__(patch)
    conftest.in_process.__wrapped__(patch, None)
    run = grid.run
else:
    from tests.helpers.studies import finish as run
for name, study in studies.items():
    run(study, Path(name))
for method in exported:
    grid.export("study", method, method=method)
    grid.predict(method, "long.wav").to_json(f"{method}.json")
"""


def run_release(commit, home, studies, exported, tracked=True):
    """With a commit's code, run the studies into `home`, and export methods of the one named `study`.

    Unless they are `tracked`, they have no MLflow database or report, which take most of the time.
    """
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", commit], cwd=ROOT, capture_output=True
    )
    if not archive or archive.returncode:
        pytest.skip("needs the repository's history")
    (home / "release.tar").write_bytes(archive.stdout)
    shutil.unpack_archive(home / "release.tar", home / "release", filter="data")
    write_noise(home / "long.wav", 9 * 16000)
    environment = os.environ | {"PYTHONPATH": str(home / "release"), "SERGRID_CACHE": str(home / "cache")}
    command = [sys.executable, "-c", SCRIPT, json.dumps([studies, exported, tracked])]
    subprocess.run(command, cwd=home, env=environment, check=True)


def assert_predicted_as_before(new, old):
    pd.testing.assert_frame_equal(predictions(new), predictions(old), check_exact=True)


def assert_exported_alike(method):
    """Export a method again. The old export and the new one must both predict as the old code did."""
    grid.export("study", f"new-{method}", method=method)
    assert_predicted_as_before(Path(f"new-{method}"), Path(method))
    expected = json.loads(Path(f"{method}.json").read_text())
    for export in (method, f"new-{method}"):
        for column, values in grid.predict(export, "long.wav").filter(regex="^p_").items():
            np.testing.assert_allclose(values, expected[column]["0"], atol=1e-6)
