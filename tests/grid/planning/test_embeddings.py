"""Precomputed embeddings, and `grid.features`, which computes them here."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import torchaudio

import grid
from grid import InputError
from grid.config.loading import load_study
from grid.exports import time_means
from grid.planning.missing_features import missing_shards
from grid.planning.plan import make_plan
from tests.helpers.studies import ACROSS, WITHIN, finish, small
from tests.helpers.support import predictions, tiny_checkpoint, write_noise


@pytest.fixture(scope="module")
def files(corpora):
    return [file for corpus in corpora.values() for file in sorted(Path(corpus["path"]).parent.glob("*.wav"))]


@pytest.fixture(scope="module")
def table(files):
    vectors = pd.DataFrame(grid.features(files, "fbank")[:, 0]).add_prefix("x")
    return pd.concat([pd.DataFrame({"path": list(map(str, files))}), vectors], axis=1)


@pytest.fixture
def study_of(corpora, tmp_path):
    def study_of(table, file="v.parquet", task=ACROSS, method="linear", **options):
        (table.to_parquet if file.endswith("parquet") else table.to_csv)(tmp_path / file, **options)
        return small(corpora, task, [method], upstreams=[{"name": "saved", "embeddings": tmp_path / file}])

    return study_of


def key(study):
    return make_plan(load_study(study)).systems[0].features.key


@pytest.mark.slow
def test_a_table_of_fbank_means_gives_fbanks_predictions_and_is_not_exported(study_of, table, tmp_path):
    study = study_of(table, task=WITHIN)
    plan = make_plan(load_study(study))
    assert not missing_shards(plan, plan.systems) and not plan.systems[0].features.upstream.uses_gpu
    study["upstreams"].append("fbank")
    out = finish(study, tmp_path / "out")
    saved, fbank = (rows.filter(regex="^p_").to_numpy() for _, rows in predictions(out).groupby("upstream"))
    np.testing.assert_array_equal(saved, fbank)
    with pytest.raises(InputError, match="make its model a plug-in"):
        grid.export(out, tmp_path / "e", upstream="saved")
    chosen = grid.export(out, tmp_path / "e")
    assert chosen["upstream"] == "fbank" and list(chosen["choice"]["passed_over"]) == ["saved + linear"]


@pytest.mark.slow
def test_sot_on_a_table_of_fbank_means_gives_fbanks_predictions(study_of, table, study, tmp_path):
    study = study_of(table) | {"methods": {"sot": study["methods"]["sot"] | {"search": None}}}
    study["upstreams"].append("fbank")
    by_upstream = predictions(finish(study, tmp_path / "out")).groupby("upstream")
    np.testing.assert_array_equal(*(rows.filter(regex="^p_").to_numpy() for _, rows in by_upstream))


@pytest.mark.slow
def test_the_key_follows_the_content_and_not_the_form(study_of, table, tmp_path):
    table = table.iloc[:, :4]
    relative = table.assign(path=[os.path.relpath(path, tmp_path) for path in table["path"]])
    in_corpus = table.assign(path=[Path(path).name for path in table["path"]])
    further = pd.concat([table, table[:1], table[:1].assign(path="other.wav")])
    expected = key(study_of(table))
    for same in (table[::-1], table.set_index("path"), relative, in_corpus, further):
        assert key(study_of(same)) == expected
    assert key(study_of(table, "v.csv")) == expected
    assert key(study_of(relative, "v.csv", index=False, sep=";", decimal=",")) == expected
    assert key(study_of(table.assign(x0=table["x0"] + 1))) != expected
    assert key(study_of(table.assign(path=np.roll(table["path"], 1)))) != expected
    assert key(study_of(table, task=WITHIN)) == key(study_of(table[:32], task=WITHIN))


def test_a_name_that_two_corpora_share_is_refused(study_of, table, corpora, tmp_path):
    twin = shutil.copytree(Path(corpora["studio"]["path"]).parent, tmp_path / "twin")
    for seed, file in enumerate(sorted(twin.glob("*.wav"))):
        write_noise(file, seed=seed)
    study = study_of(table.assign(path=[Path(path).name for path in table["path"]]))
    twin_corpus = {"reader": "csv", "path": twin / Path(corpora["studio"]["path"]).name}
    with pytest.raises(InputError, match="fit several corpora"):
        key(study | {"corpora": corpora | {"phone": twin_corpus}})


def with_cell(table, value):
    return table.assign(x1=table["x1"].astype(object).where(table.index != 2, value))


@pytest.mark.parametrize(
    ("change", "file", "message"),
    [
        (lambda t: t[1:], "v.parquet", r"no row for these clips.*\n.*studio0_angry_0.wav$"),
        (lambda t: pd.concat([t, t[:1].assign(x0=0)]), "v.parquet", "appear twice.*\n.*rows 1 and 65"),
        (lambda t: with_cell(t, "high"), "v.csv", "row 4, column 'x1': 'high'"),
        (lambda t: with_cell(t, ""), "v.csv", "row 4, column 'x1': ''"),
        (lambda t: with_cell(t, np.nan), "v.parquet", "row 3, column 'x1': 'nan'"),
        (lambda t: with_cell(t, 1e300), "v.parquet", "row 3, column 'x1': '1e\\+300'"),
        (lambda t: with_cell(t, "1,234"), "v.csv", "one decimal mark"),
        (lambda t: t.assign(Label=1), "v.csv", "remove these:\n +label"),
        (lambda t: t.rename(columns={"path": "file"}), "v.parquet", "one column named `path`"),
        (lambda t: t.rename(columns={"path": "file"}), "v.csv", "header with the column `path`"),
        (lambda t: t[["path"]], "v.csv", "a number per column"),
        (lambda t: t.assign(path=t["path"].where(t.index != 2)), "v.parquet", "no path:\n +row 3"),
    ],
)
def test_a_faulty_table_is_named(study_of, table, change, file, message):
    with pytest.raises(InputError, match=message):
        key(study_of(change(table.iloc[:, :4]), file))


def test_a_study_that_needs_more_than_a_vector_per_clip_is_refused(study_of, table):
    study = study_of(table)
    for faulty, message in [
        (
            study | {"methods": {"sot": {"encoder": "ecapa"}}},
            "methods.sot on saved: the method trains on frames",
        ),
        (study_of(table, task=ACROSS | {"shorten_to": 0.5}), "change the audio"),
        (study | {"upstreams": [{"embeddings": "gone.parquet"}]}, "gone.parquet does not exist"),
        (study | {"upstreams": [{"embeddings": "v.csv", "model": "fbank"}]}, "either a `model` or"),
        (study | {"upstreams": [{"embeddings": "v.csv", "normalize": True}]}, "neither `normalize`"),
    ]:
        with pytest.raises(InputError, match=message):
            key(faulty)


def test_features_are_kaldis_means_in_order_and_share_a_studys_cache(files, table, corpora, monkeypatch):
    monkeypatch.setattr(time_means, "extract", None)  # `table` has put them all into the cache.
    chosen = [files[5], files[0], files[5]]
    means = grid.features(chosen, {"model": "fbank"})
    assert means.shape == (3, 1, 240) and means.dtype == np.float32
    for file, found in zip(chosen, means, strict=True):
        wave = torch.tensor(soundfile.read(file, dtype="float32")[0])[None]
        expected = torchaudio.compliance.kaldi.fbank(wave, num_mel_bins=80).mean(dim=0)
        np.testing.assert_allclose(found[0, :80], expected, atol=1e-4)
    plan = make_plan(load_study(small(corpora, ACROSS, ["linear"])))
    assert not missing_shards(plan, plan.systems)
    assert grid.features([], "fbank").shape == (0, 1, 240)


@pytest.mark.slow
def test_features_of_a_model_in_a_folder(files, tmp_path):
    tiny_checkpoint(tmp_path, "whisper")
    assert grid.features(files[0], tmp_path).shape == (1, 3, 32)


def test_features_name_what_cannot_be_used(files, tmp_path):
    (tmp_path / "text.wav").write_text("no audio")
    for audio, upstream, message in [
        ([files[0], tmp_path / "text.wav", "gone.wav"], "fbank", r"text.wav.*\n.*gone.wav: missing"),
        (files, "fbnak", "did you mean 'fbank'"),
        (files, {"embeddings": "v.csv"}, "cannot be computed from audio"),
    ]:
        with pytest.raises(InputError, match=message):
            grid.features(audio, upstream)
