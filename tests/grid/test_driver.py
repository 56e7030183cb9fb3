"""Whole studies in this process, as with `--local`. `test_on_ray.py` runs them on Ray."""

import logging
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import grid
from analysis.sources import store
from grid.cli import main
from grid.execution import worker
from grid.search import criteria
from grid.storage.folder import StudyFolder
from tests.helpers.support import (
    edited_corpus,
    fill_in,
    predictions,
    tiny_checkpoint,
    tracked,
    trials,
    write_noise,
    write_study,
)
from trainables.features.cache import FeatureStore
from trainables.features.extract import Shard
from trainables.methods import METHODS, Source
from trainables.runs import Run

pytestmark = [pytest.mark.usefixtures("in_process"), pytest.mark.slow]
FINALS, TRIALS, SEARCHES = 3 * 2 * 2, 3 * 4, 3


@pytest.fixture(scope="module")
def _first_run():
    return {}


@pytest.fixture
def finished(study, in_process, _first_run, tmp_path_factory):
    """Return a function that copies the study's folder to a place, and returns its results. It runs once."""
    if not _first_run:
        folder = tmp_path_factory.mktemp("finished")
        _first_run.update(results=grid.run(study, out=folder), folder=folder)

    def copied(out):
        shutil.copytree(_first_run["folder"], out, dirs_exist_ok=True)
        return _first_run["results"].copy()

    return copied


def test_the_outputs_agree_with_the_predictions(finished, tmp_path):
    results = finished(tmp_path).set_index(["task", "upstream", "method", "fold", "seed"])
    table = predictions(tmp_path)
    assert len(results) == len(pd.read_csv(tmp_path / "results.csv")) == FINALS
    assert list(table.columns[5:]) == [
        "clip",
        "speaker",
        "label",
        "predicted",
        "p_neutral",
        "p_happy",
        "p_angry",
        "p_sad",
    ]
    assert (table.filter(like="p_").idxmax(axis="columns") == "p_" + table["predicted"]).all()
    assert (table.groupby(["task", "speaker"])["fold"].nunique() == 1).all()
    assert (table.groupby(["task", "method", "seed"])["clip"].nunique() == 32).all()
    for key, run in table.groupby(list(results.index.names)):
        assert results.loc[key, "wa"] == pytest.approx(100 * accuracy_score(run["label"], run["predicted"]))
    pooled = table.groupby(["method", "task", "seed"]).apply(
        lambda run: balanced_accuracy_score(run["label"], run["predicted"])
    )
    ranks = pd.read_csv(tmp_path / "report/ranks.csv", index_col="system")
    assert ranks.loc["fbank + sot", "mean"] == pytest.approx(100 * pooled["sot"].mean())

    searched = trials(tmp_path)
    assert len(searched) == TRIALS and {"b", "scale", "eta", "mu", "alpha", "beta", "b_over_alpha"} < set(
        searched
    )
    assert (
        searched.groupby(["task", "fold"])["objective"].idxmax().tolist()
        == searched.index[searched["winner"]].tolist()
    )

    assert len(tracked(tmp_path)) == FINALS + TRIALS + SEARCHES
    [winner] = tracked(tmp_path, "tags.task = 'across' and tags.winner = 'true'")
    [final] = tracked(
        tmp_path, "tags.task = 'across' and tags.method = 'sot' and tags.kind = 'final' and tags.seed = '1'"
    )
    for name, value in (final.data.params | {"seed": "0", "refit": "False"}).items():
        assert value == winner.data.params[name] or float(value) == float(winner.data.params[name])
    assert "ua" in final.data.metrics and "ua" not in winner.data.metrics
    client = store.MlflowClient(store.folder_uri(tmp_path))
    assert len(client.get_metric_history(final.info.run_id, "curve/matched_weight")) == 10


def test_a_repeat_computes_nothing_and_a_new_seed_only_itself(study, finished, tmp_path, in_process):
    first = finished(out := tmp_path / "moved é #?%20")
    in_process.clear()
    pd.testing.assert_frame_equal(grid.run(out / "study.yaml", out=out), first)
    assert not in_process and len(tracked(out)) == FINALS + TRIALS + SEARCHES

    grid.run(study | {"seeds": 3}, out=out)
    assert [(run.seed, run.keep_model) for run in in_process] == [(2, True)] * 6
    assert len(tracked(out)) == FINALS + TRIALS + SEARCHES + 6


@pytest.mark.parametrize("pooled_and_checked", [pytest.param(False, marks=pytest.mark.extended), True])
def test_permuting_the_targets_labels_changes_no_trial_winner_or_prediction(
    study, hall, tmp_path, pooled_and_checked
):
    study["tasks"].pop("within")
    if pooled_and_checked:
        study["corpora"]["hall"] = hall
        study["tasks"]["across"] |= {"source": ["studio", "hall"], "checked": str(tmp_path / "checked.csv")}
        drawing = ["--clips", "10", "--out", str(tmp_path / "checked.csv")]
        assert main(["sample", str(write_study(study, tmp_path / "mine.yaml")), *drawing]) == 0
        fill_in(tmp_path / "checked.csv")
    small = {key: value for key, value in study["methods"]["sot"].items() if key != "search"} | {"steps": 4}
    settings = {name: small if issubclass(method, Source) else {} for name, method in METHODS.items()}
    settings["probe"] = study["methods"]["probe"] | {"steps": 12, "validate_every": 4}
    study["methods"] = {name: each | {"search": {"trials": 2}} for name, each in settings.items()}
    study["methods"]["sot"]["search"] = {"trials": 12, "generation": 4}
    study["seeds"] = 1
    phone = study["corpora"]["phone"]
    edits = {
        "true": lambda table: table,
        "permuted": lambda table: table.assign(label=np.random.default_rng(0).permutation(table["label"]))[
            ::-1
        ],
        "none": lambda table: table.drop(columns="label"),
    }
    results, guesses = {}, {}
    for name, edit in edits.items():
        study["corpora"]["phone"] = edited_corpus(phone, tmp_path / name, edit)
        results[name] = grid.run(study, out=tmp_path / name)
        table = predictions(tmp_path / name).drop(columns=["label", "speaker"])
        guesses[name] = table.sort_values(["method", "seed", "clip"], ignore_index=True)
        pd.testing.assert_frame_equal(guesses[name], guesses["true"], check_exact=True)
        pd.testing.assert_frame_equal(trials(tmp_path / name), trials(tmp_path / "true"), check_exact=True)
    assert set(guesses["true"]["method"]) == set(METHODS)
    assert not results["permuted"]["ua"].equals(results["true"]["ua"])
    assert results["none"]["ua"].isna().all() and (results["none"]["status"] == "finished").all()


def test_a_folds_test_labels_do_not_reach_that_fold(study, finished, tmp_path):
    study["tasks"].pop("across")
    before = finished(tmp_path / "a").query("task == 'within'").reset_index(drop=True)
    tested = set(predictions(tmp_path / "a").query("task == 'within' and fold == 0")["speaker"])

    def relabel(table):
        return table.assign(
            label=table["label"].where(~table["speaker"].isin(tested), np.roll(table["label"], 2))
        )

    study["corpora"]["studio"] = edited_corpus(study["corpora"]["studio"], tmp_path / "b", relabel)
    after = grid.run(study, out=tmp_path / "b")
    assert ((before["run_id"] == after["run_id"]) == (before["fold"] == 0)).all()


def test_a_changed_study_keeps_its_old_runs_out_of_the_ranks(study, tmp_path, in_process):
    study["methods"] = {"probe": {"steps": 2}}
    first = grid.run(study, out=tmp_path)
    changed = grid.run(study | {"name": "renamed"}, out=tmp_path, overrides=["methods.probe.steps=5"])
    assert len(changed) == 6 and not set(changed["run_id"]) & set(first["run_id"])
    assert len(tracked(tmp_path, "tags.current = 'false'")) == 6
    in_process.clear()
    pd.testing.assert_frame_equal(grid.run(study, out=tmp_path), first)
    assert not in_process and len(tracked(tmp_path)) == 12


def test_replaced_audio_is_extracted_and_its_runs_repeated(study, tmp_path, in_process):
    study["methods"] = {"probe": {"steps": 2}}
    phone = shutil.copytree(Path(study["corpora"]["phone"]["path"]).parent, tmp_path / "phone")
    study["corpora"]["phone"] = {"reader": "csv", "path": phone / "clips.csv"}
    grid.run(study, out=tmp_path / "out")
    in_process.clear()
    write_noise(phone / "phone0_sad_0.wav", seed=123)
    grid.run(study, out=tmp_path / "out")
    assert [type(job) for job in in_process] == [Shard, Run, Run, Run]  # The last calibrates the two seeds.
    assert len(in_process[0].recordings) == 1


def test_other_emotions_are_counted_and_can_stay_in_for_adaptation(study, tmp_path, in_process):
    study |= {"labels": ["Happy", "Sad"], "methods": {"probe": {"steps": 5}}, "seeds": 1}
    study["tasks"] = {"kept": {"source": "studio", "target": "phone", "keep_other_emotions": True}}
    grid.run(study, out=tmp_path)
    assert len(in_process[-1].problem.target) == 32
    assert predictions(tmp_path)["label"].value_counts().to_dict() == {"Happy": 8, "Sad": 8}
    assert (
        "phone: 16 clips of 4 speakers; 16 more are left out" in (tmp_path / "report/index.html").read_text()
    )


def test_failed_runs_are_listed_and_only_they_are_repeated(study, tmp_path, in_process, monkeypatch, capsys):
    study["tasks"].pop("within")
    study["methods"]["sot"]["eta"] = 7  # The first trial's.
    command = ["run", str(write_study(study, tmp_path / "mine.yaml")), "--out", str(tmp_path)]
    execute = worker.execute

    def flaky(runs, *rest):
        for run in runs:
            if run.seed == 1 or getattr(run.method, "eta", 0) == 7:
                raise MemoryError("no room")
            execute([run], *rest)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "execute", flaky)
        assert main(command) == 1
    shown = capsys.readouterr().err
    assert "seed 1: MemoryError: no room" in shown
    traceback = Path(re.search("Traceback: (.*), and 1 more", shown)[1]).read_text()
    assert 'raise MemoryError("no room")' in traceback and "in flaky" in traceback
    assert "search halted after 0 trials" in (tmp_path / "report/index.html").read_text()
    assert list(pd.read_csv(tmp_path / "results.csv")["status"]) == ["finished", "failed", "failed", "failed"]
    in_process.clear()
    assert main(command) == 0
    assert len(in_process) == 4 + 2 + 3  # The search's short and full runs, and three of four final runs.
    assert not list(tmp_path.glob("failures/*"))


def test_report_reads_a_folder_and_a_uri(study, tmp_path):
    grid.run(study | {"methods": {"probe": {"steps": 5}}}, out=tmp_path / "s")
    for number, source in enumerate([tmp_path / "s", f"sqlite:///{tmp_path}/s/mlflow.db"]):
        assert main(["report", str(source), "--out", str(tmp_path / str(number))]) == 0
        for name in ("index.html", "ranks.csv", "stats.json"):
            assert (tmp_path / str(number) / name).read_text() == (tmp_path / "s/report" / name).read_text()


def test_the_model_and_its_cost_are_tracked_and_outlive_the_cache(study, tmp_path, monkeypatch):
    monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "cache"))
    tiny_checkpoint(tmp_path / "tiny", "hubert")
    study |= {"upstreams": [str(tmp_path / "tiny")], "methods": {"probe": study["methods"]["probe"]}}
    asked, cost = [], FeatureStore.cost
    monkeypatch.setattr(FeatureStore, "cost", lambda features: asked.append(features) or cost(features))
    out = tmp_path / "out"
    results = grid.run(study, out=out)
    [features] = asked
    timed = cost(features)
    shutil.rmtree(tmp_path / "cache")
    grid.run(study, out=out)
    assert len(tracked(out)) == len(results)

    [row] = pd.read_csv(out / "report/tables/cost.csv").itertuples()
    assert row.hardware == timed.hardware
    assert row.seconds_per_hour == pytest.approx(3600 * timed.seconds / timed.audio_seconds)
    stored = [StudyFolder(out).results.load(run) for run in results.query("task == 'within'")["run_id"]]
    weights = pd.read_csv(out / "report/tables/layer-weights.csv").query("task == 'within'")["percent"]
    np.testing.assert_allclose(
        weights, 100 * np.mean([run.layer_weights for run in stored], axis=0), atol=1e-3
    )


def test_a_users_files_are_not_overwritten(study, tmp_path):
    text = write_study(study, tmp_path / "study.yaml").read_text()
    with pytest.raises(grid.InputError, match="would overwrite"):
        grid.run(tmp_path / "study.yaml", out=tmp_path)
    assert (tmp_path / "study.yaml").read_text() == text


def test_a_second_driver_is_refused(study, tmp_path):
    with StudyFolder(tmp_path).claimed(), pytest.raises(grid.InputError, match="another sergrid"):
        grid.run(study, out=tmp_path)


def test_a_studys_name_cannot_leave_the_results_folder(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid.run(study | {"name": "../up", "methods": {"probe": {"steps": 1}}})
    assert [path.parent.parent.name for path in tmp_path.rglob("results.csv")] == ["results"]


def test_a_search_with_no_sound_trial_leaves_the_methods_own_values(study, tmp_path, monkeypatch):
    monkeypatch.setattr(criteria, "COLLAPSED_SHARE", 0)
    results = grid.run(study, out=tmp_path / "a", tasks=["across"], methods=["sot"])
    assert not trials(tmp_path / "a")["winner"].any() and results["trial"].isna().all()
    study["methods"]["sot"].pop("search")
    unsearched = grid.run(study, out=tmp_path / "b", tasks=["across"], methods=["sot"])
    assert results["run_id"].equals(unsearched["run_id"]) and results["ua"].notna().all()


def test_a_local_run_leaves_the_callers_settings_alone(study, tmp_path):
    def settings():
        return (
            torch.get_num_threads(),
            list(warnings.filters),
            logging.root.level,
            logging.root.manager.disable,
        )

    study |= {"methods": ["linear"], "threads": 2, "seeds": 1}
    study["tasks"].pop("within")
    grid.run(study, out=tmp_path / "imports", local=True)
    before = settings()
    grid.run(study, out=tmp_path / "out", local=True)
    assert settings() == before


def test_replicas_cannot_run_in_one_process(study, tmp_path):
    with pytest.raises(grid.InputError, match="--local"):
        grid.run(study | {"methods": {"sot": {"replicas": 2}}}, out=tmp_path, local=True)
