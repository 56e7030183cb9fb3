import io
import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy
import soundfile
import torch
from safetensors.torch import load_file

import grid
from grid import InputError, cli
from grid.config.loading import load_study
from grid.exports import training, write
from grid.exports.bundling import bundle_checkpoint
from grid.planning import plan
from grid.planning.missing_features import missing_shards
from grid.search.generations import Search
from grid.storage.features import SharedCache
from grid.storage.folder import StudyFolder
from grid.storage.remote import Remote
from tests.helpers.checkpoints import tiny_model
from tests.helpers.studies import (
    ACROSS,
    WITHIN,
    assert_agree,
    assert_reproduced,
    finish,
    paths,
    probabilities,
    small,
)
from tests.helpers.support import edited_corpus, predictions, tiny_checkpoint, write_noise
from trainables import audio
from trainables.devices import as_a_worker
from trainables.features.cache import FeatureStore, Means, cache_root
from trainables.methods import METHODS
from trainables.methods.source import Source
from trainables.runs import execute
from trainables.upstreams.registry import resolve

pytestmark = pytest.mark.slow

ENCODER = {"channels": 16, "embedding": 8, "steps": 3, "batch_size": 4}
EVERY_METHOD = {name: ENCODER if issubclass(kind, Source) else {} for name, kind in METHODS.items()} | {
    "probe": {"steps": 30, "lr": 0.01, "validate_every": 5, "hidden": 16},
    "dasl": ENCODER | {"crop_seconds": 0.3, "refit": False},
    "sot": ENCODER | {"search": {"trials": 3, "generation": 3, "prune": False}},
}
ORACLE = {"method": "linear", "search": {"trials": 2, "select": "oracle"}}


def weights(export):
    return (export / "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def done(corpora, tmp_path_factory):
    """Every method, within a corpus and across two."""
    tasks = {"within": WITHIN, "across": ACROSS}
    study = small(corpora, None, EVERY_METHOD, tasks=tasks, seeds=[5, 2], workers=3)
    return finish(study, tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def auto(done, tmp_path_factory):
    out = tmp_path_factory.mktemp("auto")
    grid.export(done, out, task="across")
    return out


@pytest.fixture
def clip(corpora):
    return Path(corpora["phone"]["path"]).with_name("phone0_sad_0.wav")


@pytest.mark.parametrize("method", METHODS)
def test_a_transfer_export_predicts_as_the_study_did_and_reproduces(done, corpora, method, tmp_path):
    grid.export(done, tmp_path / "e", task="across", method=method)
    rows = predictions(done).query("task == 'across' and method == @method")
    pd.testing.assert_frame_equal(predictions(tmp_path / "e"), rows.reset_index(drop=True), check_exact=True)
    rows = rows.query("seed == 5")
    assert_agree(grid.predict(tmp_path / "e", paths(corpora["phone"], rows), speaker=rows["speaker"]), rows)
    assert_reproduced(tmp_path / "e", tmp_path / "again")


@pytest.mark.parametrize("method", METHODS)
def test_a_refit_learns_from_every_speaker_and_reproduces(done, corpora, method, tmp_path):
    provenance = grid.export(done, tmp_path / "e", task="within", method=method)
    assert provenance["data"]["labelled_clips"] == 32
    assert set(predictions(tmp_path / "e")["fold"]) == {0, 1}
    assert_reproduced(tmp_path / "e", tmp_path / "again")
    grid.export(tmp_path / "again", tmp_path / "second")
    assert weights(tmp_path / "second") == weights(tmp_path / "e")


def test_a_refit_validates_on_no_clip_that_it_trains_on(done, tmp_path, monkeypatch):
    executed = []
    monkeypatch.setattr(
        training, "execute", lambda runs, *rest: (executed.extend(runs), execute(runs, *rest))
    )
    grid.export(done, tmp_path / "probe", task="within", method="probe")
    for method in ("linear", "dat"):
        grid.export(done, tmp_path / method, task="within", method=method)
    probe, *refitting = executed
    assert len(set(probe.problem.train.clips)) == 32 and probe.method.validate_every == probe.method.steps
    assert [(len(run.problem.source.clips), len(run.problem.clips)) for run in refitting] == [(32, 32)] * 2


def test_every_fold_gets_the_first_folds_winning_values(corpora, tmp_path, monkeypatch):
    def another_in_each_fold(search):
        return None if search.advance() else search.trials[-1 - search._system.fold.number]

    monkeypatch.setattr(Search, "winner", another_in_each_fold)
    study = finish(small(corpora, WITHIN, {"sot": EVERY_METHOD["sot"]}, seeds=2), tmp_path / "study")
    search = grid.export(study, tmp_path / "e")["choice"]["search"]
    fixed = load_study(tmp_path / "e/study.yaml")
    assert (search["fold"], search["trial"]) == (0, 2) and "optimistic" in fixed.description
    assert fixed.methods["sot"].search is None and fixed.methods["sot"].settings.lr == search["values"]["lr"]
    same = (probabilities(predictions(study)) == probabilities(predictions(tmp_path / "e"))).all(axis=1)
    assert list(same) == list(predictions(study)["fold"] == 0)
    assert_reproduced(tmp_path / "e", tmp_path / "again")


def test_from_run_to_export_to_run(corpora, in_process, tmp_path):
    results = grid.run(small(corpora, WITHIN, {"linear": {}, "coral": {}}, workers=2), tmp_path / "study")
    elsewhere = ["--set", "storage=/nowhere", "--set", "tracking=http://127.0.0.1:9"]
    assert cli.main(["export", str(tmp_path / "study"), "--out", str(tmp_path / "e"), *elsewhere]) == 0
    text = (tmp_path / "e/study.yaml").read_text()
    assert not any(key in text for key in ("storage", "tracking", "phone"))
    assert load_study(tmp_path / "e/study.yaml").workers == 2
    provenance = json.loads((tmp_path / "e/provenance.json").read_text())
    means = results.groupby("method")[["validation_ua", "ua"]].mean()
    assert provenance["choice"]["validation_ua"] == pytest.approx(
        means["validation_ua"].add_prefix("fbank + ").to_dict()
    )
    assert means["validation_ua"][provenance["method"]] == means["validation_ua"].max()
    assert provenance["scores"]["ua"] == pytest.approx(means["ua"][provenance["method"]])
    assert_reproduced(tmp_path / "e", tmp_path / "again")


def test_permuted_test_labels_change_the_scores_and_not_the_choice(done, tmp_path, monkeypatch):
    def export_both(out):
        return [grid.export(done, out / task, task=task) for task in ("within", "across")]

    def permuted(*arguments):
        task = build_task(*arguments)
        tests = [fold.test.assign(label=np.roll(fold.test["label"], 2)) for fold in task.folds]
        folds = [replace(fold, test=test, truth={}) for fold, test in zip(task.folds, tests, strict=True)]
        return replace(task, folds=folds)

    before, build_task = export_both(tmp_path / "a"), plan.build_task
    monkeypatch.setattr(plan, "build_task", permuted)
    for honest, misled in zip(before, export_both(tmp_path / "b"), strict=True):
        assert honest["choice"] == misled["choice"] and honest["sha256"] == misled["sha256"]
        assert honest["scores"]["ua"] > misled["scores"]["ua"]
    assert len(before[0]["choice"]["validation_ua"]) == len(METHODS) and before[1]["method"] == "auto"


@pytest.mark.parametrize("task", [WITHIN, ACROSS])
def test_an_oracle_is_exported_only_by_name(corpora, task, tmp_path):
    study = finish(small(corpora, task, {"peek": ORACLE, "coral": {}}), tmp_path / "study")
    chosen = grid.export(study, tmp_path / "a")
    assert chosen["method"] == "coral" and list(chosen["choice"]["passed_over"]) == ["fbank + peek"]
    assert not chosen["choice"]["steered_by_test_labels"]
    assert grid.export(study, tmp_path / "b", method="peek")["choice"]["steered_by_test_labels"]
    assert "Test labels steered" in load_study(tmp_path / "b/study.yaml").description
    with pytest.raises(InputError, match="--method peek"):
        grid.export(study, tmp_path / "c", overrides=[f"methods={json.dumps({'peek': ORACLE})}"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "--task within\n  --task across"),
        ({"task": "acros"}, "did you mean 'across'"),
        ({"task": "across", "upstream": "wavlm"}, "unknown upstream"),
        ({"task": "across", "overrides": ["methods=[linear, coral]"]}, "--upstream fbank --method coral"),
        (
            {"task": "across", "overrides": ["methods={linear: {}, sot: {search: {}}}"]},
            r"--method linear\n.*--method sot  \(the winner of its search\)",
        ),
        ({"task": "across", "overrides": ["seeds=[77]"]}, "not all finished"),
        ({"task": "across", "overrides": ["corpora.phone.path=gone.csv"]}, "does not exist"),
    ],
)
def test_an_export_that_cannot_be_chosen_says_why(done, options, words, tmp_path):
    with pytest.raises(InputError, match=words):
        grid.export(done, tmp_path / "e", **options)
    assert not list(tmp_path.iterdir())


def test_an_export_that_is_not_the_winner_says_how_to_take_the_winner(done, tmp_path, capsys):
    assert (
        grid.export(done, tmp_path / "my model", task="across", overrides=["seeds=[2]"])["method"] == "auto"
    )
    said = capsys.readouterr().out.partition("This is not a search's winner: auto has no search")[2]
    assert cli.main(shlex.split(said.splitlines()[1])[1:]) == 0
    winner = json.loads((tmp_path / "my model-winner/provenance.json").read_text())
    assert (winner["method"], winner["seeds"]) == ("sot", [2])
    said = capsys.readouterr().out
    assert f"its search's winner, trial {winner['choice']['search']['trial']}." in said
    assert "not a search's winner" not in said


def test_an_unfinished_system_is_passed_over(done, tmp_path):
    changes = ["methods={linear: {shrinkage: 7}, coral: {}}"]
    chosen = grid.export(done, tmp_path / "e", task="within", overrides=changes)
    assert chosen["method"] == "coral" and list(chosen["choice"]["passed_over"]) == ["fbank + linear"]


def test_a_seed_that_a_fold_lacks_is_left_out_and_named(done, tmp_path, capsys):
    study = shutil.copytree(done, tmp_path / "study")
    system = plan.make_plan(load_study(study / "study.yaml", methods=["linear"])).systems[1]
    StudyFolder(study).results.path(system.run(2).id).unlink()
    grid.export(study, tmp_path / "e", task="within", method="linear")
    assert "did not finish: 2." in capsys.readouterr().out
    assert_reproduced(tmp_path / "e", tmp_path / "again")


def test_an_export_overwrites_nothing_and_leaves_no_half(done, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    for taken in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(InputError, match="overwrites nothing"):
            grid.export(done, taken, task="across")
    with pytest.raises(InputError, match="not a study's folder"):
        grid.export(tmp_path, tmp_path / "e")
    monkeypatch.setattr(write, "save_study", lambda *_: Path("/dev/null/full").touch())
    with pytest.raises(OSError):
        grid.export(done, tmp_path / "e", task="across")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("notes.txt", "mine")]


def test_a_degraded_task_agrees_on_the_degraded_audio(corpora, tmp_path):
    noise = {"path": str(write_noise(tmp_path / "noise/a.wav").parent), "snr_db": 5}
    task = ACROSS | {"noise": noise, "shorten_to": 0.8, "adapt_on": 0.5}
    study = finish(small(corpora, task, {"auto": {}}), tmp_path / "study")
    grid.export(study, tmp_path / "e")
    [fold] = plan.make_plan(load_study(study / "study.yaml")).tasks[0].folds
    for digest in fold.problem.unseen:
        soundfile.write(tmp_path / f"{digest}.wav", audio.load(fold.sounds[digest]), 16000, "FLOAT")
    files = [tmp_path / f"{(fold.problem.target + fold.problem.unseen)[row]}.wav" for row in fold.test["row"]]
    assert_agree(grid.predict(tmp_path / "e", files, speaker=fold.test["speaker"]), predictions(study))
    assert_reproduced(tmp_path / "e", tmp_path / "again")


def test_a_refit_extracts_what_the_cache_has_lost_on_the_studys_threads(corpora, tmp_path, monkeypatch):
    noise = {"path": str(write_noise(tmp_path / "noise/a.wav").parent), "snr_db": 5}
    task = WITHIN | {"noise": noise, "adapt_on": 0.5}
    study = finish(small(corpora, task, {"auto": {}}, threads=2), tmp_path / "study")
    monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "empty"))
    threads = []
    monkeypatch.setattr(torch, "set_num_threads", threads.append)  # Real ones crawl on a busy machine.
    assert grid.export(study, tmp_path / "e")["data"]["target_clips"] == 32
    assert threads == [2, torch.get_num_threads()] * 2  # For the refit, and for what --adapt needs.
    assert load_study(tmp_path / "e/study.yaml").threads == 2


def pickled_wavlm(folder):
    """It asks for normalised waves in a file that is not bundled, and offers code of its own."""
    model = tiny_checkpoint(folder, "wavlm", auto_map={"AutoModel": "trap.Model"})
    (folder / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    (folder / "preprocessor_config.json").write_text('{"do_normalize": true}')
    (folder / "trap.py").write_text("raise SystemExit")
    return str(folder)


@pytest.mark.parametrize("name", ["whisper-tiny", "pickled-wavlm", "apc"])
def test_an_export_stands_alone(corpora, name, tmp_path, monkeypatch):
    monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "gone/cache"))
    model = tmp_path / "gone/model"
    model = pickled_wavlm(model) if name == "pickled-wavlm" else tiny_model(name, model)
    upstreams = [{"name": "mine", "model": model}]
    ecapa = ENCODER | {"encoder": "ecapa", "layers": "learned", "crop_seconds": 0.3, "steps": 1}
    methods = {"source": ecapa} if name == "whisper-tiny" else {"linear": {}}
    study = finish(small(corpora, ACROSS, methods, upstreams=upstreams), tmp_path / "gone/study")
    grid.export(study, tmp_path / "e")
    rows, again = predictions(study), plan.make_plan(load_study(tmp_path / "e/study.yaml"))
    assert not missing_shards(again, again.systems)
    shutil.rmtree(tmp_path / "gone")
    moved = (tmp_path / "e").rename(tmp_path / "moved")
    assert_agree(grid.predict(moved, paths(corpora["phone"], rows)), rows)
    assert not cache_root().exists()
    assert_reproduced(moved, tmp_path / "again")
    if name != "apc":
        files = {file.name for file in (moved / "upstream").iterdir()}
        assert files == {"config.json", "model.safetensors", "sergrid-copy.json"}
        assert not any("decoder" in key for key in load_file(moved / "upstream/model.safetensors"))
    (moved / "upstream/adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match=r"adapter_config\.json was added"):
        grid.predict(moved, paths(corpora["phone"], rows))


def test_a_bundled_upstream_reads_the_originals_features_while_it_is_unchanged(tmp_path):
    def store(model, machine="here"):
        return FeatureStore(tmp_path / machine, resolve(str(tmp_path / model)), Means())

    tiny_model("whisper-tiny", tmp_path / "original")
    bundle_checkpoint(store("original").upstream, tmp_path / "copy")
    bundle_checkpoint(store("copy").upstream, tmp_path / "second")
    shared = SharedCache(Remote(str(tmp_path / "storage")))
    shared.put(store("original"), store("original").add({"old": torch.ones(1)}))
    store("copy").add({"new": torch.zeros(1)})
    assert store("original").cached() == {"old"}
    assert store("copy").cached() == store("second").cached() == {"old", "new"}

    assert shared.offer(store("copy", "node"), {"old"}) == {"old"}
    shared.get(store("copy", "node"), {"old"})
    assert store("copy", "node").load(["old"]) == [torch.ones(1)]

    file = tmp_path / "copy/model.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + b"1234")
    assert not store("copy").cached()


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("model.safetensors", lambda content: content[:-9], "model.safetensors is torn or altered"),
        ("model.safetensors", lambda content: content[:-4] + b"1234", "model.safetensors is torn or altered"),
        ("model.json", lambda content: content.replace(b"sad", b"glad"), "model.json is torn or altered"),
        ("model.safetensors", None, "model.safetensors is missing"),
        ("provenance.json", lambda _: b'{"format": 99}', "newer sergrid"),
        ("provenance.json", lambda content: content[:50], "damaged"),
        ("provenance.json", lambda _: b"[]", "damaged"),
        ("provenance.json", None, "not an export"),
    ],
)
def test_a_damaged_export_is_refused(auto, clip, file, change, words, tmp_path):
    path = shutil.copytree(auto, tmp_path / "e") / file
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(InputError, match=words):
        grid.predict(path.parent, clip)


@pytest.mark.parametrize("method", ["auto", "sot"])
def test_only_a_known_speaker_changes_a_prediction(done, corpora, clip, method, tmp_path, capsys):
    grid.export(done, tmp_path, task="across", method=method)
    capsys.readouterr()
    known = grid.predict(tmp_path, clip, speaker="phone0")
    assert not capsys.readouterr().err
    nobody, stranger = grid.predict(tmp_path, clip), grid.predict(tmp_path, clip, speaker="new")
    assert capsys.readouterr().err.count("no correction for the voice") == 2
    assert nobody.equals(stranger) and not nobody.equals(known)
    everyone = grid.predict(tmp_path, clip.parent, speaker_table=corpora["phone"]["path"])
    assert_agree(everyone[everyone["clip"] == str(clip)], known)


def test_speakers_that_do_not_fit_the_clips_are_refused(auto, corpora, clip, tmp_path):
    nameless = edited_corpus(corpora["phone"], tmp_path, lambda table: table.drop(columns="speaker"))
    for options, words in [
        ({"speaker": ["a", "b"]}, "2 speakers for 1 paths"),
        ({"speaker_table": corpora["studio"]["path"]}, f"no row for:\n.*{clip.name}"),
        ({"speaker_table": nameless["path"]}, "names no speaker"),
        ({"speaker_table": nameless["path"], "speaker": "a"}, "either"),
    ]:
        with pytest.raises(InputError, match=words):
            grid.predict(auto, clip, **options)


def test_the_sample_rate_and_channels_hardly_matter(auto, clip, tmp_path):
    # Neither is at 16 kHz. Resampling dulls the top bands, which in generated clips never vary otherwise.
    wave, files = soundfile.read(clip)[0], [tmp_path / "mono.wav", tmp_path / "stereo.flac"]
    for file, rate, channels in zip(files, (48000, 44100), (1, 2), strict=True):
        resampled = scipy.signal.resample(wave, round(len(wave) * rate / 16000))
        soundfile.write(file, np.stack([resampled] * channels, axis=1), rate)
    mono, stereo = probabilities(grid.predict(auto, files))
    np.testing.assert_allclose(mono, stereo, atol=0.02)


def test_every_bad_file_is_named_at_once(auto, clip, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.wav").write_text("no audio")
    write_noise(tmp_path / "short.wav", samples=399)
    soundfile.write(tmp_path / "nan.wav", np.full(800, np.nan), 16000, "FLOAT")
    soundfile.write(tmp_path / "silent.wav", np.zeros(800), 16000)
    bad = ["empty", "silent.wav", "text.wav", "short.wav", "nan.wav", "absent.wav"]
    with pytest.raises(InputError) as refusal:
        grid.predict(auto, [clip, *(tmp_path / name for name in bad)])
    assert [Path(line.split(":")[0]).name for line in str(refusal.value).splitlines()[1:]] == bad


def test_rows_keep_their_order_across_groups(auto, clip, monkeypatch):
    whole = grid.predict(auto, [clip, clip.parent, clip])
    monkeypatch.setattr("grid.exports.model.GROUP_SECONDS", 10)
    assert_agree(grid.predict(auto, [clip, clip.parent, clip]), whole)
    assert list(whole["clip"]) == list(map(str, [clip, *sorted(clip.parent.glob("*.wav")), clip]))


def test_predictions_depend_on_neither_the_threads_nor_the_audio_kept(auto, clip, monkeypatch):
    monkeypatch.setattr("grid.exports.model.GROUP_SECONDS", 10)
    alone = grid.predict(auto, clip.parent)
    monkeypatch.setattr("grid.exports.segments.KEPT_SECONDS", 5)
    with as_a_worker("cpu", threads=3):
        pd.testing.assert_frame_equal(grid.predict(auto, clip.parent), alone, check_exact=True)
        assert torch.get_num_threads() == 3


def test_the_command_prints_a_safe_csv(auto, clip, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(clip, "=1+1.wav")
    assert cli.main(["predict", str(auto), "=1+1.wav", "--speaker", "phone0"]) == 0
    shown = capsys.readouterr().out
    assert shown.startswith("clip,predicted,p_neutral,p_happy,p_angry,p_sad\n'=1+1.wav,")
    assert_agree(pd.read_csv(io.StringIO(shown)), grid.predict(auto, clip, speaker="phone0"))


# One process for both commands, since importing PyTorch takes most of its time.
PREDICT_THEN_EXPORT = """
import sys
from grid.cli import main
export, clip, study, out = sys.argv[1:]
assert main(["predict", export, clip]) == 0
assert "torch" in sys.modules and not sys.modules.keys() & {"ray", "mlflow", "matplotlib", "optuna"}
assert main(["export", study, "--task", "within", "--out", out]) == 0
assert "ray" not in sys.modules
"""


def test_predict_and_export_import_little(auto, clip, done, tmp_path):
    command = [sys.executable, "-P", "-c", PREDICT_THEN_EXPORT, auto, clip, done, tmp_path / "e"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0 and "best validation UA of 10" in finished.stdout, finished.stderr


def test_storage_and_tracking_options_are_the_studys_keys(done, tmp_path, monkeypatch):
    def loaded(*options):
        arguments = cli._parser().parse_args(["run", str(done / "study.yaml"), *options])
        return load_study(arguments.study, arguments.set)

    monkeypatch.chdir(tmp_path)
    uri = "s3://bucket/x?endpoint_override=127.0.0.1:9&scheme=http #1"
    study = loaded("--storage", uri, "--tracking", "http://127.0.0.1:9")
    assert (study.storage, study.tracking) == (uri, "http://127.0.0.1:9")
    assert str(loaded("--storage", "shared").storage) == str(tmp_path / "shared")
