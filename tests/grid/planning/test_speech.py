"""A study hears its target as `predict` hears files. A stand-in detector serves to test the plumbing."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from grid import InputError
from grid.cli import main
from grid.config.loading import load_study
from grid.execution import scoring
from grid.execution.state import StudyState
from grid.planning.plan import make_plan
from grid.storage.folder import StudyFolder
from tests.helpers.studies import ACROSS, WITHIN, finish, small
from tests.helpers.support import edited_corpus, predictions, write_noise, write_study
from trainables import audio
from trainables.audio import speech
from trainables.files import file_digest

HISS_SAMPLES, PAUSE_SAMPLES = 8000, 48000


@pytest.fixture
def heard(monkeypatch, tmp_path):
    """Stand in for the detector, which then knows hiss and pauses by a clip's length. Returns its calls."""
    calls = []

    def listen(wave):
        calls.append("listen")
        return speech.Heard(len(wave) != HISS_SAMPLES, ((0, 3.0),) if len(wave) > PAUSE_SAMPLES else ())

    monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "cache"))  # No other test may find its answers.
    monkeypatch.setattr(speech, "listen", listen)
    monkeypatch.setattr(speech, "suits", lambda waves: calls.append("suits") or True)
    return calls


@pytest.fixture
def target(corpora, heard, tmp_path):
    """Return a builder of studies, whose target has hiss with these labels, and pauses in its first clips."""

    def target(hiss=(), paused=0, labelled=True, methods=("auto",), **keys):
        def edit(table):
            for row, path in table["path"][:paused].items():
                table.loc[row, "path"] = str(file := tmp_path / Path(path).name)
                soundfile.write(file, np.r_[np.zeros(PAUSE_SAMPLES), soundfile.read(path)[0]], 16000)
            added = [
                {"path": write_noise(tmp_path / f"hiss{n}.wav", HISS_SAMPLES, n), "label": label}
                | {"speaker": ("phone0", "nobody")[n % 2]}
                for n, label in enumerate(hiss)
            ]
            return pd.concat([pd.DataFrame(added), table if labelled else table.assign(label="")])

        phone = edited_corpus(corpora["phone"], tmp_path / "phone", edit)
        return small(corpora | {"phone": phone}, ACROSS | keys, list(methods))

    return target


def task_of(study, *overrides):
    return make_plan(load_study(study, overrides)).tasks[0]


def problem_of(study, *overrides):
    return task_of(study, *overrides).folds[0].problem


@pytest.mark.parametrize("keys", [{}, {"shorten_to": 0.5}, {"adapt_on": 0.5}, {"keep_other_emotions": True}])
def test_clips_without_speech_are_not_in_what_methods_fit(target, keys):
    plain = problem_of(target(**keys), "detect_speech=false")
    assert problem_of(target(**keys)) == plain
    assert problem_of(target(["", "", "bored"], **keys)) == plain
    labelled = problem_of(target(["", "sad"], **keys))
    assert len(labelled.unseen) == len(plain.unseen) + 1 and replace(labelled, unseen=plain.unseen) == plain


@pytest.mark.slow
def test_a_labelled_clip_without_speech_is_scored_and_steers_nothing(target, tmp_path):
    sot = {"channels": 16, "embedding": 8, "steps": 4, "search": {"trials": 2, "prune": False}}
    plain, noisy = (
        predictions(finish(target(hiss) | {"methods": {"auto": {}, "sot": sot}}, tmp_path / str(len(hiss))))
        for hiss in ([], ["sad", ""])
    )
    spoken = noisy[noisy["note"].isna()].drop(columns="note").reset_index(drop=True)
    pd.testing.assert_frame_equal(spoken, plain, check_exact=True)
    assert noisy.columns[-1] == "note" and list(noisy["note"][:2]) == ["no speech"] * 2
    answers = noisy.filter(regex="^(predicted|p_)")
    assert answers.loc[0].notna().all() and answers.loc[1].isna().all() and noisy.at[1, "speaker"] == "nobody"


@pytest.mark.slow
def test_the_account_of_a_target_counts_only_speech(target, tmp_path):
    study = target(["", "", ""], labelled=False)
    plan = make_plan(load_study(study))
    [outcome] = StudyState(plan, StudyFolder(finish(study, tmp_path / "out"))).outcomes()
    assert sum(scoring.score(outcome).details["predicted_counts"].values()) == 32
    assert "32 target clips have no label" in plan.tasks[0].summary
    assert "3 target clips have no speech" in plan.tasks[0].summary


def test_a_silent_clip_is_one_without_speech_unless_it_has_a_label(target, tmp_path, monkeypatch):
    def with_silence(label):
        study = target([label])
        soundfile.write(tmp_path / "hiss0.wav", np.zeros(HISS_SAMPLES), 16000)
        return study

    [fold] = task_of(with_silence("")).folds
    assert len(fold.problem.target) == 32 and len(fold.unpredicted) == 1
    with pytest.raises(InputError, match=r"hiss0\.wav: silent"):
        task_of(with_silence("sad"))
    monkeypatch.setattr("grid.planning.tasks.suits", lambda *_: False)
    with pytest.raises(InputError, match=r"hiss0\.wav: silent"):
        task_of(with_silence(""))


def test_a_checked_emotion_outranks_the_detector(target, tmp_path):
    study = target(["", "", ""], labelled=False, checked=tmp_path / "checked.csv")
    (tmp_path / "checked.csv").write_text("path,label\nhiss0.wav,sad\nhiss1.wav,can't tell\n")
    [fold] = task_of(study).folds
    assert fold.problem.checked.clips == (file_digest(tmp_path / "hiss0.wav"),)
    assert len(fold.problem.target) == 33 and len(fold.problem.checked_rows) == 1
    assert [Path(clip).name for clip in fold.unpredicted["clip"]] == ["hiss1.wav", "hiss2.wav"]


@pytest.mark.slow
def test_a_sample_has_no_clip_without_speech(target, tmp_path, capsys):
    file = str(write_study(target(["sad", ""] * 20), tmp_path / "s.yaml"))
    assert main(["sample", file, "--clips", "8", "--out", str(tmp_path / "drawn.csv")]) == 0
    assert not pd.read_csv(tmp_path / "drawn.csv")["path"].str.contains("hiss").any()
    assert main(["sample", file, "--clips", "32", "--out", str(tmp_path / "all.csv")]) == 2
    assert "only 32 clips with speech" in capsys.readouterr().err


def test_a_target_without_any_speech_is_refused(corpora, heard, tmp_path):
    folder = write_noise(tmp_path / "new/a.wav", HISS_SAMPLES).parent
    study = small(corpora | {"phone": {"reader": "folder", "path": folder}}, ACROSS, ["linear"])
    with pytest.raises(InputError, match=r"no speech is heard in phone.*`detect_speech: false`"):
        task_of(study)
    assert not task_of(study, "detect_speech=false").detects_speech


def test_long_pauses_are_cut_out_and_the_order_stays_that_of_the_files(target, corpora):
    task = task_of(target(paused=6))
    [fold] = task.folds
    sounds = [fold.sounds[digest] for digest in fold.problem.target]
    files = [file_digest(sound.path) for sound in sounds]
    assert files == sorted(files) and len(set(fold.problem.target) - set(files)) == 6
    for sound in sounds:
        original = Path(corpora["phone"]["path"]).with_name(Path(sound.path).name)
        np.testing.assert_array_equal(audio.load(sound), soundfile.read(original, dtype="float32")[0])
    assert "6 target clips have long pauses" in task.summary


def test_the_detector_hears_a_clip_before_it_is_degraded(target, tmp_path):
    noise = {"path": write_noise(tmp_path / "sounds/a.wav").parent, "snr_db": 0}
    [fold] = task_of(target(paused=1, shorten_to=HISS_SAMPLES / 16000, noise=noise)).folds
    [paused] = [sound for sound in fold.sounds.values() if sound.pauses]
    assert len(fold.problem.target) == 32 and len(audio.load(paused)) == HISS_SAMPLES


def test_precomputed_embeddings_serve_paused_clips_and_are_not_needed_without_speech(target, tmp_path):
    study = target([""], paused=2)
    names = [clip for corpus in study["corpora"].values() for clip in pd.read_csv(corpus["path"])["path"]]
    table = pd.DataFrame({"path": names, "x": range(len(names))})
    table[~table["path"].str.endswith("hiss0.wav")].to_csv(tmp_path / "v.csv", index=False)
    plan = make_plan(load_study(study | {"upstreams": [{"name": "v", "embeddings": tmp_path / "v.csv"}]}))
    [vectors] = plan.embeddings.values()
    assert vectors.keys() == plan.tasks[0].folds[0].problem.clips and len(vectors) == 64


def test_a_clip_is_heard_once_wherever_it_moves_and_until_the_detector_changes(
    corpora, heard, tmp_path, monkeypatch
):
    first = problem_of(small(corpora, ACROSS, ["auto"]))
    moved = shutil.copytree(Path(corpora["phone"]["path"]).parent, tmp_path / "moved") / "clips.csv"
    study = small(corpora | {"phone": {"reader": "csv", "path": moved}}, ACROSS, ["auto"])
    assert problem_of(study) == first and heard == ["suits"] + ["listen"] * 32
    monkeypatch.setattr(speech, "VERSION", speech.VERSION + 1)
    assert problem_of(study) == first and len(heard) == 2 * 33


def test_a_cache_that_is_damaged_or_cannot_be_written_only_costs_time(target, tmp_path):
    study, folder = target([""]), tmp_path / "cache" / f"speech-v{speech.VERSION}"
    first = problem_of(study)
    for number, file in enumerate(folder.iterdir()):
        file.write_text(('{"a', "[1]", "3", "")[number % 4])
    assert problem_of(study) == first
    shutil.rmtree(folder)
    folder.touch()  # Unlike permissions, a file in its place also stops the superuser.
    assert problem_of(study) == first


def test_a_task_within_a_corpus_listens_only_to_a_sample(corpora, heard):
    study = small(corpora, WITHIN, ["linear"])
    assert not task_of(study, "detect_speech=false").detects_speech and not heard
    assert task_of(study).detects_speech and heard == ["suits"]


def test_check_names_the_clips_without_speech_in_any_role(target, tmp_path, capsys):
    study = target(["sad", "happy"], paused=3, methods=["linear"])
    for task in (ACROSS, {"source": "phone", "target": "studio"}):
        assert main(["check", str(write_study(study | {"tasks": {"t": task}}, tmp_path / "s.yaml"))]) == 0
        shown = capsys.readouterr().out
        assert f"Without speech, 2 of 34: {tmp_path / 'hiss0.wav'}, {tmp_path / 'hiss1.wav'}\n" in shown
        assert "With long pauses, 3 of 34" in shown and "Without speech, 0 of 32\n" in shown


def test_detection_is_off_for_a_source_that_is_not_speech(corpora):
    study = small(corpora, ACROSS, ["auto"])
    task = task_of(study)
    assert not task.detects_speech and "Speech detection is off" in task.summary
    assert "Speech detection" not in task_of(study, "detect_speech=false").summary


@pytest.mark.slow
def test_real_noise_in_a_target_changes_no_other_prediction(shared, tmp_path):
    def corpus(name, files):
        labels = [{"W": "angry", "T": "sad"}.get(file.name[5], "") for file in files]
        table = pd.DataFrame({"path": files, "label": labels, "speaker": [file.name[:2] for file in files]})
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        return {"reader": "csv", "path": tmp_path / f"{name}.csv", "unlabelled": name != "source"}

    source, spoken = (sorted(shared.glob(f"data/emodb/wav/{who}a0?[WT]a.*")) for who in ("0[389]", "1[34]"))
    noise = [min(shared.glob(f"data/noise/{kind}/*")) for kind in ("rain", "sea", "helicopter")]
    tables = []
    for name, files in (("plain", spoken), ("noisy", spoken + noise)):
        corpora = {"studio": corpus("source", source), "phone": corpus(name, files)}
        tables.append(
            predictions(finish(small(corpora, ACROSS, ["auto"], labels=["angry", "sad"]), tmp_path / name))
        )
    plain, noisy = tables
    pd.testing.assert_frame_equal(noisy[: len(spoken)].drop(columns="note"), plain, check_exact=True)
    assert plain["predicted"].notna().all() and noisy["predicted"][len(spoken) :].isna().all()
    assert list(noisy["note"].dropna()) == ["no speech"] * 3
