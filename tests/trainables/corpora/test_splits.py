"""The corpora's own splits, and the study that runs on them."""

from dataclasses import replace
from itertools import product

import pandas as pd
import pytest

import grid
from grid.cli import main
from grid.config.loading import load_study
from grid.planning.plan import make_plan
from grid.planning.tasks import build_task
from tests.helpers import miniatures
from tests.helpers.support import write_study
from trainables.corpora import READERS, Corpus, read_corpus
from trainables.errors import InputError


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return miniatures.write_all(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def data(written, monkeypatch):
    monkeypatch.setenv("SERGRID_DATA", str(written))
    return written


def paper_study(name, *overrides):
    return load_study("atmaja-2022", overrides, tasks=[name], upstreams=["fbank"])


def sides_of(name, *overrides):
    """A task, and for each fold the clips that train, validate and test."""
    plan = make_plan(paper_study(name, *overrides))
    clips, [task] = plan.corpora[name].clips, plan.tasks
    problems = [fold.problem for fold in task.folds]
    return task, [
        [clips[clips["digest"].isin(side)] for side in (each.train.clips, each.validation.clips, each.target)]
        for each in problems
    ]


@pytest.mark.parametrize(
    ("name", "trained", "tested", "sizes"),
    [
        ("iemocap", {"Session1", "Session2", "Session3", "Session4"}, "Session5", (40, 10)),
        ("msp-improv", {f"session{n}" for n in range(1, 6)}, "session6", (40, 8)),
        ("msp-podcast", {"Train", "Test2"}, "Test1", (28, 8)),
        ("cmu-mosei", {"train", "dev"}, "test", (24, 12)),
        ("jtes", {"train"}, "test", (24, 8)),
    ],
)
def test_the_papers_split(name, trained, tested, sizes):
    task, [(train, validation, test)] = sides_of(name)
    assert ({*train["part"], *validation["part"]}, set(test["part"])) == (trained, {tested})
    assert (len(train) + len(validation), len(test)) == sizes
    speakers = [speaker for side in (train, validation, test) for speaker in set(side["speaker"])]
    assert len(speakers) == len(set(speakers)) and len(validation)
    assert task.folds[0].number == 0 and task.protocol == "" and "are published" in task.summary


def test_iemocap_leaves_out_each_session_in_turn():
    _, folds = sides_of("iemocap", "tasks.iemocap.split=sessions")
    assert [set(test["part"]) for *_, test in folds] == [{f"Session{n}"} for n in range(1, 6)]
    assert [len(train) + len(validation) for train, validation, _ in folds] == [40] * 5


def test_other_emotions_of_the_tested_part_can_stay_in_for_adaptation():
    task, [(*_, seen)] = sides_of("iemocap", "tasks.iemocap.keep_other_emotions=true")
    assert (len(seen), len(task.folds[0].test), set(seen["part"])) == (14, 10, {"Session5"})


def test_mosei_validates_on_dev_and_says_that_videos_are_not_speakers():
    task, [(_, validation, _)] = sides_of("cmu-mosei")
    assert set(validation["part"]) == {"dev"} and "each video counts as a speaker" in task.summary


def test_podcast_keeps_unknown_speakers_in_training_and_tested_ones_out():
    task, [(train, validation, _)] = sides_of("msp-podcast", "tasks.msp-podcast.validation=0.9")
    assert validation["speaker_known"].all() and (~train["speaker_known"]).sum() == 8
    assert "8 of the clips are of unknown speakers" in task.summary
    assert "4 clips of Test2 are left out of training" in task.summary


def test_a_speaker_on_both_sides_is_refused_by_name(tmp_path):
    labels = miniatures.msp_podcast(tmp_path) / "Labels/labels_concensus.csv"
    labels.write_text(labels.read_text().replace(",12,", ",31,"))
    with pytest.raises(InputError, match=r"both sides of the split.*\n  31, in Train and Test1"):
        sides_of("msp-podcast", f"corpora.msp-podcast.path={tmp_path}")


def test_a_split_whose_test_session_is_absent(data):
    with pytest.raises(InputError, match=r"tasks\.iemocap: the split needs .*Session5"):
        sides_of("iemocap", f"corpora.iemocap.path={data / 'iemocap/Session1'}")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tasks.jtes.folds=3", "tasks.jtes: `split` .* neither `folds` nor `target`"),
        ("tasks.jtes.target=iemocap", "tasks.jtes: `split` .* neither `folds` nor `target`"),
        ("tasks.jtes.split=sessions", "tasks.jtes.split: unknown jtes split 'sessions'.* Valid: paper"),
        ("corpora.jtes.reader=emodb", "tasks.jtes.split: the `emodb` reader has no splits"),
    ],
)
def test_a_split_that_cannot_be(override, message):
    with pytest.raises(InputError, match=message):
        paper_study("jtes", override)


@pytest.mark.slow
def test_all_of_jtes_gives_the_published_counts(tmp_path, monkeypatch):
    everything = product("fm", range(1, 51), ["neu", "joy", "ang", "sad"], range(1, 51))
    names = [tmp_path / "{}{:02}_{}_{:02}.wav".format(*fields) for fields in everything]
    monkeypatch.setattr("trainables.corpora.files.files_under", lambda *_: names)
    corpus = read_corpus("jtes", tmp_path)
    corpus = replace(
        corpus, clips=corpus.clips.assign(digest=corpus.clips["clip"], samples=corpus.clips["clip"])
    )

    def task(corpus, *overrides):
        return build_task("jtes", paper_study("jtes", "detect_speech=false", *overrides), {"jtes": corpus})

    whole = task(corpus)
    assert whole.protocol == "jtes" and list(whole.folds[0].test["label"].value_counts()) == [100] * 4
    assert "20000 were found, as expected" in whole.summary
    assert "14400 clips to train and validate on, and 400 to test, as published; 5200 are" in whole.summary
    assert task(corpus, "labels=[Sad, Angry, Happy, Neutral]").protocol == "jtes"
    assert not task(corpus, "labels=[sad, angry]").protocol
    assert not task(corpus, "tasks.jtes={source: jtes, folds: 2}").protocol
    assert not task(replace(corpus, clips=corpus.clips[1:])).protocol


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("iemocap", {f"Session{n}": size for n, size in enumerate([1085, 1023, 1151, 1031, 1241], 1)}),
        ("msp-podcast", {"Train": 28601, "Validation": 4772, "Test1": 9304, "Test2": 3483}),
        ("cmu-mosei", {"train": 16327, "dev": 1871, "test": 4662}),
    ],
)
def test_partitions_of_the_published_sizes_make_the_papers_task(name, sizes):
    labels = READERS[name].splits["paper"].labels
    rows = [
        (f"{part} {n}", labels[n % len(labels)], f"{part} {n // 15}", part)
        for part in sizes
        for n in range(sizes[part])
    ]
    clips = pd.DataFrame(rows, columns=["clip", "label", "speaker", "part"])
    clips = clips.assign(digest=clips["clip"], sound=clips["clip"], samples=clips["clip"], speaker_known=True)
    study = paper_study(name, "detect_speech=false")
    assert build_task(name, study, {name: Corpus(READERS[name], clips, {})}).protocol == name


@pytest.mark.slow
def test_the_papers_tasks_can_be_learned_on_the_miniatures(tmp_path, in_process):
    results = grid.run(
        "atmaja-2022", tmp_path, overrides=["seeds=1", "methods=[linear]"], upstreams=["fbank"]
    )
    assert len(results) == 5 and (results["ua"] > 70).all()


def test_check_reports_found_dropped_and_expected(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("grid.cli.check.LISTED_SPEAKERS", 2)
    study = {
        "corpora": ["msp-podcast", "crema-d"],
        "tasks": {"across": {"source": "msp-podcast", "target": "crema-d"}},
        "upstreams": ["fbank"],
        "methods": ["probe"],
    }
    assert main(["check", str(write_study(study, tmp_path / "s.yaml"))]) == 0
    shown = capsys.readouterr().out
    assert "62 were found where 7442 are expected; 1 dropped (known to be silent)" in shown
    assert "Dropped, 1 (known to be silent): 1076_MTI_SAD_XX" in shown
    assert "(3 more) 6 6 6 6 6 7 37 (all) 10 10 10 10 10 11 61" in " ".join(shown.split())


def test_all_missing_corpora_are_named_with_how_to_get_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SERGRID_DATA", str(tmp_path))
    assert main(["run", "atmaja-2022", "--upstreams", "fbank"]) == 2
    assert main(["check", "open-transfer"]) == 2
    shown = capsys.readouterr().err
    assert shown.count("does not exist") == 8 and "`sergrid download nemo`" in shown
    assert f"https://sail.usc.edu/iemocap/ and put it in {tmp_path / 'iemocap'}" in shown
