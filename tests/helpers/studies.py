"""Small studies that are computed without Ray, MLflow or a report, and comparing their predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from grid.config.loading import load_study, save_study
from grid.execution import scoring
from grid.execution.state import StudyState
from grid.planning.missing_features import missing_shards
from grid.planning.plan import make_plan
from grid.storage.folder import StudyFolder
from tests.helpers.support import predictions
from trainables.features.extract import extract
from trainables.runs import execute

CPU = torch.device("cpu")
ACROSS = {"source": "studio", "target": "phone"}
WITHIN = {"source": "studio", "folds": 2}


def small(corpora, task, methods, **changes):
    study = {"corpora": corpora, "tasks": {"t": task}, "upstreams": ["fbank"], "methods": methods}
    return study | {"seeds": 1, "device": "cpu"} | changes


def finish(study, out, **options):
    """Compute a study's runs and predictions into the folder `out`, and return it."""
    study, folder = load_study(study, **options), StudyFolder(out)
    with folder.claimed():
        state = StudyState(make_plan(study), folder)
        save_study(state.plan.study, out / "study.yaml")
        for shard in missing_shards(state.plan, state.plan.systems):
            extract(shard, CPU)
        while waiting := state.waiting_trials() or state.waiting_finals():
            for run in waiting:
                execute([run], state.store, CPU)
        scoring.predictions(state.outcomes()).to_parquet(out / "predictions.parquet")
    return out


def probabilities(table):
    return table.filter(regex="^p_").to_numpy()


def assert_agree(found, expected):
    assert list(found["predicted"]) == list(expected["predicted"])
    np.testing.assert_allclose(probabilities(found), probabilities(expected), atol=2e-5)


def assert_reproduced(export, out, **options):
    expected = predictions(export)
    pd.testing.assert_frame_equal(
        predictions(finish(export / "study.yaml", out, **options)), expected, check_exact=True
    )


def paths(corpus, rows):
    return [Path(corpus["path"]).parent / clip for clip in rows["clip"]]
