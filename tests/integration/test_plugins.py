"""Plug-ins in whole studies, starting from those in examples/."""

import io
import json
import shutil
import sys

import jsonschema
import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import NearestCentroid

import grid
from grid import InputError
from grid.cli import main
from grid.config.loading import load_study
from grid.config.schema import study_schema
from grid.planning.missing_features import missing_shards
from grid.planning.plan import make_plan
from search_spaces import read_yaml
from tests.helpers.studies import (
    ACROSS,
    CPU,
    WITHIN,
    assert_agree,
    assert_reproduced,
    finish,
    paths,
    small,
)
from tests.helpers.support import ROOT, predictions, write_study
from trainables.features.extract import extract

pytestmark = pytest.mark.slow

CENTROIDS, SPECTRUM = {"method": "centroids:Centroids"}, {"name": "spectrum", "model": "spectrum:Spectrum"}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def study_beside_examples(folder, corpora, task=ACROSS, method=CENTROIDS):
    shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
    return write_study(small(corpora, task, {"mine": method}, upstreams=[SPECTRUM]), folder / "s.yaml")


@pytest.fixture
def study_file(tmp_path, corpora):
    return study_beside_examples(tmp_path / "code", corpora)


@pytest.fixture(scope="module")
def export(corpora, tmp_path_factory):
    """Its plug-ins' own folder is gone, and importing them from the export creates the file `imported`."""
    root = tmp_path_factory.mktemp("plugins")
    study_file = study_beside_examples(root / "code", corpora)
    for name in ("centroids.py", "spectrum.py"):
        with (root / "code" / name).open("a") as file:
            file.write("\nimport pathlib\npathlib.Path(__file__).parents[1].joinpath('imported').touch()\n")
    grid.export(finish(study_file, root / "study"), root / "export")
    shutil.rmtree(root / "code")
    return root / "export"


def test_the_examples_are_searched_reported_and_exported(corpora, undrawn, tmp_path, capsys):
    """`test_on_ray.py` has them on Ray's workers."""
    code, out = shutil.copytree(ROOT / "examples", tmp_path / "code"), tmp_path / "out"
    overrides = [f"corpora={json.dumps({'emodb': corpora['studio']})}", "tasks.emodb.folds=2"]
    overrides += ["methods.centroids.search.trials=2", "device=cpu"]
    narrowed = {"upstreams": ["spectrum"], "methods": ["centroids"]}
    results = grid.run(code / "plugins.yaml", out, overrides=overrides, local=True, **narrowed)
    assert len(results) == 2 and results["ua"].mean() > 50
    assert len(pd.read_csv(out / "trials.csv")) == 4
    assert main(["export", str(out), "--out", str(tmp_path / "e")]) == 0

    shutil.rmtree(code)
    assert main(["report", str(out), "--out", str(tmp_path / "report")]) == 0
    assert "spectrum + centroids" in (tmp_path / "report/index.html").read_text()
    capsys.readouterr()
    files = list(map(str, paths(corpora["studio"], predictions(out))))
    assert main(["predict", "--trust-code", str(tmp_path / "e"), *files]) == 0
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))["predicted"]
    assert (predicted == predictions(out)["label"]).mean() > 0.5


def test_the_example_is_short_and_fits_the_schema():
    assert len((ROOT / "examples/centroids.py").read_text().splitlines()) < 40
    jsonschema.validate(read_yaml(ROOT / "examples/plugins.yaml"), study_schema())


def test_the_example_method_is_scikit_learns_nearest_centroid(corpora, tmp_path):
    study_file = study_beside_examples(tmp_path / "code", corpora, method=CENTROIDS | {"floor": 1e-9})
    found = predictions(finish(study_file, tmp_path / "out"))
    [system] = make_plan(load_study(study_file)).systems
    problem = system.fold.problem
    train, target = (
        np.stack(system.features.load(clips)).reshape(len(clips), -1)
        for clips in (problem.train.clips, problem.target)
    )
    reference = NearestCentroid().fit((train - train.mean(0)) / train.std(0), problem.train.labels)
    expected = reference.predict((target - target.mean(0)) / train.std(0))[system.fold.test["row"]]
    assert list(found["predicted"]) == [system.task.labels[number] for number in expected]


def test_editing_a_plug_in_changes_the_ids_that_depend_on_it(study_file, tmp_path):
    def ids(study_file):
        [system] = make_plan(load_study(study_file)).systems
        return system.features.key, system.run(0).id

    first = ids(study_file)
    assert ids(shutil.copytree(study_file.parent, tmp_path / "moved") / study_file.name) == first
    edit(study_file.with_name("centroids.py"), "np.square", "np.abs")
    second = ids(study_file)
    edit(study_file.with_name("spectrum.py"), "1e-4", "1e-5")
    third = ids(study_file)
    assert first[0] == second[0] != third[0] and len({first[1], second[1], third[1]}) == 3


def test_an_export_predicts_and_reproduces_from_its_own_copy_of_the_code(export, corpora, tmp_path):
    moved, rows = shutil.copytree(export, tmp_path / "moved"), predictions(export)
    assert_agree(grid.predict(moved, paths(corpora["phone"], rows), trust_code=True), rows)
    assert (moved / "imported").exists()
    assert_reproduced(moved, tmp_path / "again", trust_code=True)
    edit(moved / "plugins/centroids.py", "np.square", "np.abs")
    with pytest.raises(InputError, match=r"plugins/centroids\.py is .*altered"):
        grid.predict(moved, paths(corpora["phone"], rows), trust_code=True)


@pytest.mark.parametrize(
    "command",
    [
        "predict . a.wav",
        "run study.yaml",
        "check study.yaml",
        "check study.yaml --set methods=[linear]",
        "check study.yaml --set upstreams=[fbank]",
        "sample study.yaml",
    ],
)
def test_no_command_imports_an_exports_code_without_consent(export, command, monkeypatch, capsys):
    monkeypatch.chdir(export)
    assert main(command.split()) == 2
    assert "--trust-code" in capsys.readouterr().err and not (export / "imported").exists()


def test_mlflow_needs_consent_too(export, corpora, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow.pyfunc

    copy, rows = shutil.copytree(export, tmp_path / "copy"), predictions(export)[:3]
    with pytest.raises(InputError, match="SERGRID_TRUST_CODE=1"):
        mlflow.pyfunc.load_model(str(copy))
    assert not (copy / "imported").exists()
    monkeypatch.setenv("SERGRID_TRUST_CODE", "1")
    assert_agree(mlflow.pyfunc.load_model(str(copy)).predict(paths(corpora["phone"], rows)), rows)


def test_an_installed_subclass_of_a_built_in_method_is_refitted_and_exported(corpora, tmp_path, monkeypatch):
    (package := tmp_path / "site/installed_plugin").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "methods.py").write_text(
        "from trainables.methods.linear import Linear\nclass Same(Linear): ..."
    )
    methods = {"linear": {}, "same": {"method": "installed_plugin.methods:Same"}}
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path, str(package.parent)])
        out = finish(small(corpora, WITHIN, methods), tmp_path / "out")
        for name in methods:
            grid.export(out, tmp_path / name, method=name)
    files = paths(corpora["studio"], predictions(out)[:4])
    assert grid.predict(tmp_path / "same", files, trust_code=True).equals(
        grid.predict(tmp_path / "linear", files)
    )


def test_an_upstreams_files_are_hashed_checked_by_workers_and_exported(study_file, corpora, tmp_path):
    (weights := study_file.with_name("weights.bin")).write_text("first")
    edit(study_file.with_name("spectrum.py"), "layers = 2", "layers = 2\n    files = ['weights.bin']")
    plan = make_plan(load_study(study_file))
    weights.write_text("second")
    with pytest.raises(InputError, match="`files` here differ"):
        extract(missing_shards(plan, plan.systems)[0], CPU)
    assert make_plan(load_study(study_file)).systems[0].features.key != plan.systems[0].features.key
    grid.export(finish(study_file, tmp_path / "out"), tmp_path / "e")
    weights.unlink()
    with pytest.raises(InputError, match="no such file"):
        make_plan(load_study(study_file))
    rows = predictions(tmp_path / "e")[:2]
    assert_agree(grid.predict(tmp_path / "e", paths(corpora["phone"], rows), trust_code=True), rows)


def test_global_generators_follow_the_runs_seed_and_are_restored(study_file, tmp_path):
    edit(
        study_file.with_name("centroids.py"), "np.stack(centroids)", "np.stack(centroids) * np.random.rand()"
    )
    state = np.random.get_state()[1].copy()
    first = predictions(finish(study_file, tmp_path / "a", overrides=["seeds=2"]))
    assert (np.random.get_state()[1] == state).all() and first.groupby("seed")["p_sad"].sum().is_unique
    np.random.rand()
    assert first.equals(predictions(finish(study_file, tmp_path / "b", overrides=["seeds=2"])))


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("centroids.py", "(PluginMethod)", "", "not a subclass of trainables.plugins.PluginMethod"),
        ("centroids.py", "def classify", "def other", "does not define classify"),
        ("centroids.py", "@dataclass(frozen=True, kw_only=True)", "", "decorate Centroids"),
        ("centroids.py", "floor", "seed", "cannot be named `seed`"),
        ("centroids.py", "float = setting(0.1, gt=0)", "tuple = (1, 2)", "`floor` is a tuple"),
        ("centroids.py", "float = setting(0.1, gt=0)", "np.ndarray = None", "must be a number, text"),
        ("centroids.py", '"scale": scale', '"scale": None', "`train` must return a dict.*'scale' is None"),
        ("centroids.py", "return weights |", "weights |", "`adapt` must return a dict.*returned None"),
        ("centroids.py", "axis=1), axis=1)", "axis=1), axis=1).T", r"here \[32, 4\].*shape \[4, 32\]"),
        (
            "centroids.py",
            "softmax(-np.stack(distances, axis=1), axis=1)",
            "np.stack(distances, 1)",
            "softmax",
        ),
        ("spectrum.py", "(PluginUpstream)", "", "not a subclass of trainables.plugins.PluginUpstream"),
        ("spectrum.py", "width =", "wide =", "must set the class attribute `width`"),
        ("spectrum.py", "dim=1)", "dim=0)", r"here \[frames, 2, 129\].*shape \[2, 101, 129\]"),
        ("spectrum.py", "self.window,", "self.windows,", r"AttributeError.*spectrum.py, line 21"),
        ("spectrum.py", "1e-4", "torch.rand(1)", "different features for the same audio"),
        ("s.yaml", 'Centroids"', 'Centroids", "flor": 1', "mine.flor: .*did you mean 'floor'"),
        ("s.yaml", 'Centroids"', 'Centroids", "floor": 0', "mine.floor: .*greater than 0"),
        ("s.yaml", 'Centroids"', 'Centroids", "search": {}', "give the path of a .yaml file"),
    ],
)
def test_a_mistake_in_a_plug_in_is_named(study_file, tmp_path, file, old, new, message):
    edit(study_file.with_name(file), old, new)
    with pytest.raises(InputError, match=message):
        finish(study_file, tmp_path / "out")
