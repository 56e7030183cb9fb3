"""Prediction on real speech: clips without any, timelines, adapting, and bad files."""

import io
import os
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import soundfile
from rich.console import Console

import grid
from benchmarks.timeline import joined, right_share
from grid import InputError, cli, terminal
from tests.helpers.studies import assert_agree, finish, probabilities, small
from tests.helpers.support import predictions
from trainables import audio

pytestmark = pytest.mark.slow

LABELS = {"N": "neutral", "F": "happy", "W": "angry", "T": "sad"}
COLUMNS = ["predicted", "p_neutral", "p_happy", "p_angry", "p_sad"]


def write(path, wave):
    soundfile.write(path, wave, 16000, "FLOAT")
    return str(path)


def hiss(seconds):
    return np.random.default_rng(0).normal(0, 0.001, 16000 * seconds).astype(np.float32)


def corpus(table, path):
    table.to_csv(path, index=False)
    return {"reader": "csv", "path": str(path)}


@pytest.fixture(scope="module")
def emodb(shared):
    files = sorted(file for file in (shared / "data/emodb").rglob("*.wav") if file.stem[5] in LABELS)
    rows = [(str(file), LABELS[file.stem[5]], f"s{file.stem[:2]}") for file in files]
    return pd.DataFrame(rows, columns=["path", "label", "speaker"])


@pytest.fixture(scope="module")
def target(emodb, tmp_path_factory):
    """Clips of three speakers, with a repeat, one that has a long pause, and one without speech."""
    folder = tmp_path_factory.mktemp("target")
    clips = emodb[emodb["speaker"] >= "s14"].iloc[::4]
    paused = np.concatenate([audio.load(audio.Sound(emodb["path"].iloc[-1])), hiss(4)])
    others = [write(folder / "paused.wav", paused), write(folder / "hiss.wav", hiss(2))]
    others.append(str(shutil.copy(clips["path"].iloc[0], folder / "copy.wav")))
    table = pd.concat([clips, pd.DataFrame({"path": others, "speaker": "s14"})], ignore_index=True)
    table[["path", "speaker"]].to_csv(folder / "speakers.csv", index=False)
    table[["path", "label"]][:6].to_csv(folder / "checked.csv", index=False)
    return table, folder


@pytest.fixture(scope="module")
def done(emodb, target, tmp_path_factory):
    table, folder = target
    corpora = {
        "first": corpus(emodb[emodb["speaker"] <= "s09"].iloc[::3], folder / "first.csv"),
        "second": corpus(emodb[emodb["speaker"].between("s10", "s13")].iloc[::3], folder / "second.csv"),
        "new": corpus(table[["path", "speaker"]], folder / "new.csv"),
        "nameless": corpus(table[["path"]], folder / "nameless.csv"),
        "fewer": corpus(table[["path", "speaker"]][8:], folder / "fewer.csv"),
    }
    across = {"source": ["first", "second"], "target": "new"}
    tasks = {
        "inferred": across,
        "nameless": across | {"target": "nameless", "shares": {"angry": 0.5}},
        "checked": across | {"shares": "even", "checked": str(folder / "checked.csv")},
        "fewer": across | {"target": "fewer", "shares": {"neutral": 0.7}},
    }
    return finish(small(corpora, None, {"auto": {}, "linear": {}}, tasks=tasks), tmp_path_factory.mktemp("s"))


@pytest.fixture(scope="module")
def auto(done, tmp_path_factory):
    grid.export(done, out := tmp_path_factory.mktemp("auto"), task="inferred")
    return out


@pytest.fixture(scope="module")
def call(emodb, tmp_path_factory):
    """A recording of six utterances, which take turns on two channels."""
    wave, truth = joined(emodb[emodb["label"] != "sad"].iloc[::45][:6], np.full(6, 1.0))
    second = truth["start"].searchsorted(np.arange(len(wave)) / 16000, "right") % 2 == 0
    channels = np.stack([wave * ~second, wave * second], axis=1)
    return write(tmp_path_factory.mktemp("call") / "call $1$.wav", channels), truth


def of_study(done, task):
    return predictions(done).query("task == @task and method == 'auto'")


def shown(capsys):
    return pd.read_csv(io.StringIO(capsys.readouterr().out), keep_default_na=False)


def test_only_speech_gets_an_emotion(auto, emodb, shared, tmp_path, capsys):
    chainsaw = str(min((shared / "data/noise/chainsaw").iterdir()))
    noises = [chainsaw, write(tmp_path / "hiss.wav", hiss(2)), write(tmp_path / "zeros.wav", np.zeros(9000))]
    table = grid.predict(auto, [*noises, emodb["path"][0]])
    assert list(table) == ["clip", *COLUMNS, "note"] and list(table["note"]) == ["no speech"] * 3 + [""]
    assert list(table["predicted"][:3]) == [""] * 3 and np.isnan(probabilities(table[:3])).all()
    assert "No label for 3 clips without speech" in capsys.readouterr().err
    alone = grid.predict(auto, emodb["path"][0])
    assert list(alone) == ["clip", *COLUMNS]
    assert_agree(table[3:], alone)
    assert list(grid.predict(auto, noises[1])["note"]) == ["no speech"]
    assert grid.predict(auto, chainsaw, detect_speech=False)["predicted"][0] in LABELS.values()


def test_long_pauses_do_not_dilute_a_clip(auto, emodb, tmp_path):
    wave = audio.load(audio.Sound(emodb["path"][0]))
    # The pauses are whole frames of the detector, so that it cuts each clip at the same samples.
    padded = [write(tmp_path / f"{n}.wav", np.pad(wave, 512 * n)) for n in (100, 300)]
    for detect_speech in (None, False):
        brief, long = probabilities(grid.predict(auto, padded, detect_speech=detect_speech))
        assert np.allclose(brief, long, atol=1e-4) == (detect_speech is None)


def test_the_studys_target_gets_the_studys_predictions(auto, done, target):
    table, folder = target
    found = grid.predict(auto, table["path"], speaker_table=folder / "speakers.csv")
    assert_agree(found, of_study(done, "inferred").fillna({"predicted": ""}))


@pytest.mark.parametrize(
    ("task", "first", "options"),
    [
        ("inferred", 0, {}),
        ("nameless", 0, {"speaker": None, "shares": {"angry": "50%"}}),
        ("fewer", 8, {"shares": {"neutral": 0.7}}),
    ],
)
def test_adapting_equals_a_study_of_those_clips(
    auto, done, target, task, first, options, tmp_path, monkeypatch
):
    monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "none"))
    table = target[0][first:][::-1]
    found = grid.predict(auto, table["path"], **{"speaker": table["speaker"], "adapt": True} | options)
    assert_agree(found[::-1], of_study(done, task).fillna({"predicted": ""}))
    assert not (tmp_path / "none").exists()


def test_what_a_study_was_told_holds_for_its_own_clips_only(done, target, tmp_path, capsys):
    grid.export(done, tmp_path / "e", task="checked")
    table = target[0]
    found = grid.predict(tmp_path / "e", table["path"], speaker=table["speaker"], adapt=True)
    assert_agree(found, of_study(done, "checked").fillna({"predicted": ""}))
    assert "of 3 speakers, 6 of them checked in the study" in capsys.readouterr().err
    grid.predict(tmp_path / "e", table["path"][6:-1], adapt=True)
    assert "without speaker ids. The classes' shares, as inferred" in capsys.readouterr().err


def test_too_few_clips_are_not_adapted_to(auto, emodb, capsys):
    paths = list(emodb["path"][:5]) * 5
    assert_agree(grid.predict(auto, paths, adapt=True), grid.predict(auto, paths))
    assert "Not adapted: too few clips" in capsys.readouterr().err


@pytest.mark.parametrize("shares", ["neutral=0.7", " Neutral = 70% ,", "{neutral: 0.7}"])
def test_shares_can_be_typed_in_several_ways(auto, shares, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "grid.exports.adaptation.Adapter.probabilities", lambda self, *_: seen.append(self._shares)
    )
    assert cli.main(["predict", str(auto), "none.wav", "--skip-unusable", "--adapt", "--shares", shares]) == 0
    assert seen == [(0.7, 0.1, 0.1, 0.1)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--adapt --shares nuetral=0.5", "did you mean 'neutral'"),
        ("--adapt --shares neutral=85", "from 0 to 1"),
        ("--adapt --shares neutral=0.8,sad=0.8", "add up to 1.6"),
        ("--adapt --shares neutral=0,8", "names each class once"),
        ("--adapt --shares most", "expected `even`"),
        ("--shares even", "needs `adapt`"),
        ("--channels", "need `timeline`"),
        ("--timeline --no-detect-speech", "cannot be off"),
        ("--timeline --channels --speaker a", "each channel is a speaker"),
        ("--timeline --label-track other.wav", "ends in .txt"),
        ("--timeline --picture a.bmp", "ends in .png"),
        ("b.wav --timeline --label-track a.txt", "2 recordings"),
    ],
)
def test_options_that_cannot_work_are_refused(auto, options, words, capsys):
    assert cli.main(["predict", str(auto), "a.wav", *options.split()]) == 2
    assert words in capsys.readouterr().err


def test_only_auto_adapts(done, auto, tmp_path):
    grid.export(done, tmp_path / "e", task="inferred", method="linear")
    with pytest.raises(InputError, match="this one has `linear`"):
        grid.predict(tmp_path / "e", [], adapt=True)
    (shutil.copytree(auto, tmp_path / "torn") / "source.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match=r"source\.safetensors is torn"):
        grid.predict(tmp_path / "torn", [], adapt=True)


@pytest.mark.parametrize("timeline", [False, True])
def test_a_bad_file_gets_a_row_and_stops_no_other(auto, emodb, timeline, tmp_path, capsys):
    good = emodb["path"][0]
    (tmp_path / "text.wav").write_text("no audio")
    (tmp_path / "empty").mkdir()
    write(tmp_path / "nan.wav", np.full(800, np.nan))
    write(tmp_path / "huge.wav", 1e30 * audio.load(audio.Sound(good)))
    shutil.copy(good, tmp_path / os.fsdecode(b"\xff.wav"))
    causes = {"text.wav": "not readable", "empty": "no audio in it", "nan.wav": "not finite"}
    causes |= {
        "absent.wav": "no such file",
        os.fsdecode(b"\xff.wav"): "not valid text",
        "huge.wav": "full scale",
    }
    command = ["predict", str(auto), good, *(str(tmp_path / name) for name in causes), good]
    assert cli.main([*command, "--skip-unusable", *["--timeline"] * timeline]) == 0
    table = shown(capsys)
    assert list(table)[-1] == "note" and list(table["predicted"] != "") == [
        True,
        *[False] * len(causes),
        True,
    ]
    assert all(cause in note for cause, note in zip(causes.values(), table["note"][1:], strict=False))
    assert cli.main([*command, *["--timeline"] * timeline]) == 2
    refusal = capsys.readouterr()
    assert not refusal.out and all(cause in refusal.err for cause in causes.values())


def test_rows_are_printed_before_the_last_file_is_read(auto, emodb, monkeypatch, capsys):
    def load(sound):
        printed.append(sys.stdout.getvalue().count("\n"))
        return audio.load_all([sound])[sound]

    printed = []
    monkeypatch.setattr(audio, "load", load)
    monkeypatch.setattr("grid.exports.model.GROUP_ROWS", 2)
    monkeypatch.setattr("grid.exports.model.FEW_CLIPS", 0)
    monkeypatch.setattr(terminal, "err", Console(file=io.StringIO(), force_terminal=True))
    assert cli.main(["predict", str(auto), *emodb["path"][:14], "--skip-unusable"]) == 0
    assert printed[-1] > 1 and list(shown(capsys)["clip"]) == list(emodb["path"][:14])
    assert "Predicting" in terminal.err.file.getvalue()


def test_a_timeline_labels_each_stretch_as_the_clip_that_it_is(auto, call, tmp_path):
    path, truth = call
    table = grid.predict(auto, path, timeline=True)
    assert list(table) == ["clip", "start", "end", *COLUMNS] and set(table["clip"]) == {path}
    np.testing.assert_allclose(table[["start", "end"]], truth[["start", "end"]], atol=0.25)
    spans = table[["start", "end"]].to_numpy().tolist()
    cuts = [write(tmp_path / f"{span}.wav", audio.load(audio.Sound(path, tuple(span)))) for span in spans]
    assert_agree(table, grid.predict(auto, cuts))
    [silent] = grid.predict(auto, write(tmp_path / "hiss.wav", hiss(3)), timeline=True).to_dict("records")
    assert (silent["predicted"], silent["note"]) == ("", "no speech") and np.isnan(silent["start"])


def test_channels_are_labelled_apart_drawn_and_written_for_audacity(auto, call, tmp_path, capsys):
    path, truth = call
    files = ["--picture", str(tmp_path / "a.svg"), "--label-track", str(tmp_path / "a.txt")]
    assert cli.main(["predict", str(auto), path, "--timeline", "--channels", *files]) == 0
    table = shown(capsys).sort_values("start")
    assert list(table["clip"]) == [f"{path}#channel={number % 2}" for number in range(6)]
    np.testing.assert_allclose(table[["start", "end"]], truth[["start", "end"]], atol=0.25)
    track = pd.read_csv(tmp_path / "a.txt", sep="\t", names=["start", "end", "text"])
    np.testing.assert_allclose(track[["start", "end"]], table[["start", "end"]], atol=1e-3)
    assert list(track["text"]) == [f"channel {n % 2}: {label}" for n, label in enumerate(table["predicted"])]
    words = "".join(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert "call $1$.wav#channel=1" in words and words.count("angry") == 2


def test_a_recording_without_speech_is_drawn_too(auto, tmp_path):
    files = {"picture": tmp_path / "a.png", "label_track": tmp_path / "a.txt"}
    grid.predict(auto, write(tmp_path / "hiss.wav", hiss(3)), timeline=True, **files)
    assert files["picture"].read_bytes().startswith(b"\x89PNG") and files["label_track"].read_text() == ""


def test_adapting_on_a_timeline_equals_a_study_that_cuts_the_recordings(auto, target, call, tmp_path):
    first, _ = soundfile.read(call[0])
    calls = [write(tmp_path / f"{n}.wav", np.roll(first, 100 * n, axis=0) / n) for n in range(1, 5)]
    corpora = {name: {"reader": "csv", "path": target[1] / f"{name}.csv"} for name in ("first", "second")}
    corpora["calls"] = corpus(pd.DataFrame({"path": calls}), tmp_path / "calls.csv")
    corpora["calls"] |= {"cut_at_pauses": True, "channels_as_speakers": True}
    task = {"source": ["first", "second"], "target": "calls", "shares": "even"}
    expected = predictions(finish(small(corpora, task, {"auto": {}}), tmp_path / "study"))
    assert_agree(grid.predict(auto, calls, timeline=True, channels=True, adapt=True, shares="even"), expected)


@pytest.mark.hub
@pytest.mark.extended
def test_a_timeline_is_right_for_most_of_the_speech_of_unseen_speakers(emodb, tmp_path):
    unseen = emodb["speaker"] >= "s15"
    corpora = {"studio": corpus(emodb[~unseen], tmp_path / "others.csv")}
    study = small(corpora, {"source": "studio", "folds": 2}, {"linear": {}}, upstreams=["whisper-base"])
    grid.export(finish(study, tmp_path / "study"), tmp_path / "e")
    wave, truth = joined(emodb[unseen].sample(60, random_state=1), np.linspace(0.5, 2, 60))
    assert (
        right_share(grid.predict(tmp_path / "e", write(tmp_path / "a.wav", wave), timeline=True), truth)
        > 0.85
    )
