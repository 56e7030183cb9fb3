"""The corpus option `cut_at_pauses`."""

import numpy as np
import pandas as pd
import pytest
import soundfile

from grid import InputError
from grid.config.loading import load_study
from grid.execution.scoring import with_further_columns
from grid.planning.plan import make_plan
from tests.helpers.recordings import halve
from tests.helpers.studies import ACROSS, finish, small
from tests.helpers.support import predictions, write_noise
from trainables import audio
from trainables.audio import speech, stretches


@pytest.fixture
def study_of(corpora, tmp_path, monkeypatch):
    """Return a builder of studies whose target is cut, from the lines of its table."""
    monkeypatch.setenv("SERGRID_CACHE", str(tmp_path / "cache"))

    def study_of(*lines, **options):
        (tmp_path / "calls.csv").write_text("\n".join(["path,speaker,label,start,end,note", *lines]))
        calls = {"reader": "csv", "path": tmp_path / "calls.csv", "cut_at_pauses": True} | options
        return small(corpora | {"phone": calls}, ACROSS, ["linear"])

    return study_of


@pytest.fixture
def searched(monkeypatch):
    """Stand in for the search for stretches. Returns the files that it was given."""
    files = []

    def found(path, channel):
        files.append(path)
        spans = [] if path.endswith("hiss.wav") else [(0.0, 1.5), (3600.0, 3602.0)]
        return [stretches.Stretch(*span) for span in spans]

    monkeypatch.setattr(stretches, "stretches", found)
    return files


def test_only_whole_recordings_without_a_label_are_cut_and_only_once(study_of, searched, tmp_path):
    write_noise(tmp_path / "long.wav", 100 * 3610, rate=100)
    for seed, name in enumerate(["hiss", "rated", "part"]):
        write_noise(tmp_path / f"{name}.wav", seed=seed)
    study = study_of("long.wav,anna,,,,", "hiss.wav,bo,,,,", "rated.wav,cy,sad,,,", "part.wav,di,,0,0.25,")
    for _ in range(2):
        plan = make_plan(load_study(study))
        assert plan.tasks[0].folds[0].test[["clip", "speaker"]].to_numpy().tolist() == [
            ["long.wav#t=0.0,1.5", "anna"],
            ["long.wav#t=3600.0,3602.0", "anna"],
            ["rated.wav", "cy"],
            ["part.wav#t=0.0,0.25", "di"],
        ]
        assert plan.corpora["phone"].dropped == {"no speech": ["hiss.wav"]} and len(searched) == 2
    assert "1 dropped (no speech): hiss.wav" in plan.tasks[0].summary
    assert "2 are cut at pauses from 1 recordings, and 2 are not" in plan.tasks[0].summary
    with pytest.raises(InputError, match=r"(?s)long\.wav: too long.*`cut_at_pauses: true`"):
        make_plan(load_study(study, ["corpora.phone.cut_at_pauses=false"]))


def test_a_stretch_is_not_heard_again(study_of, searched, tmp_path, monkeypatch):
    monkeypatch.setattr(speech, "suits", lambda waves: True)
    monkeypatch.setattr(speech, "listen", lambda wave: speech.Heard(False, ()))
    write_noise(tmp_path / "long.wav", 100 * 3610, rate=100)
    [task] = make_plan(load_study(study_of("long.wav,,,,,"))).tasks
    assert task.detects_speech and len(task.folds[0].problem.target) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [("hiss.wav,,,,,", "finds no speech in any"), ("hiss.wav,,monday,,,", "`unlabelled: true`")],
)
def test_a_corpus_that_gives_no_stretch_is_refused(study_of, searched, tmp_path, line, message):
    write_noise(tmp_path / "hiss.wav")
    with pytest.raises(InputError, match=message):
        make_plan(load_study(study_of(line)))


def test_an_unusable_recording_is_named_and_can_be_skipped(study_of, tmp_path):
    halve(write_noise(tmp_path / "torn.wav"))
    write_noise(tmp_path / "rated.wav")
    with pytest.raises(InputError, match=r"(?s)skip_unusable.*torn\.wav: truncated"):
        make_plan(load_study(study_of("torn.wav,,,,,")))
    study = study_of("torn.wav,,,,,", "gone.wav,,,,,", "rated.wav,,sad,,,", skip_unusable=True)
    dropped = make_plan(load_study(study)).corpora["phone"].dropped
    assert dropped == {"unusable: truncated": ["torn.wav"], "unusable: missing": ["gone.wav"]}


@pytest.mark.slow
def test_each_party_of_a_real_call_gets_its_own_stretches(study_of, shared, tmp_path):
    call, turns = np.zeros((20 * 16000, 3)), []
    for turn, file in enumerate(sorted(shared.glob("data/emodb/wav/*a01[NW]a.*"))[:4]):
        wave = audio.load(audio.Sound(str(file)))
        call[(5 * turn + 1) * 16000 :, turn % 2][: len(wave)] = wave
        turns.append((5 * turn + 1, 5 * turn + 1 + len(wave) / 16000))
    soundfile.write(tmp_path / "call.wav", call, 16000)
    study = study_of("call.wav,,,,,mine", channels_as_speakers=True)
    plan = make_plan(load_study(study))
    table = with_further_columns(predictions(finish(study, tmp_path / "out")), plan).sort_values("start")
    assert list(table["speaker"]) == ["call.wav#channel=0", "call.wav#channel=1"] * 2
    np.testing.assert_allclose(table[["start", "end"]], turns, atol=0.4)
    assert list(table.columns[-4:]) == ["recording", "start", "end", "note"]
    assert pd.notna(table["predicted"]).all() and set(table["recording"]) == {"call.wav"}
    assert plan.corpora["phone"].dropped == {"no speech": ["call.wav#channel=2"]}
