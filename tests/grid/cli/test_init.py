"""`sergrid init`, and the way from its study to labelled clips."""

import json
import re
import shlex
import shutil
from itertools import product
from pathlib import Path

import jsonschema
import pandas as pd
import pytest

import grid
from grid.cli import main
from grid.config.loading import load_study
from grid.planning.plan import make_plan
from search_spaces import read_yaml
from tests.helpers import miniatures
from tests.helpers.support import ROOT, predictions, write_noise

PEOPLE, EMOTIONS = ["anna", "bo", "007"], ["angry", "sad"]


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(layout):
    rows = []
    for n, (speaker, label, _) in enumerate(product(PEOPLE, EMOTIONS, range(2))):
        path = Path(layout.format(n=n, speaker=speaker, label=label))
        miniatures.write_wave(path, miniatures.tone(str(path), label))
        rows.append({"File name": path.name, "Rating": label.title(), "Speaker ID": speaker})
    return pd.DataFrame(rows)


def planned(*arguments):
    assert main(["init", *arguments]) == 0
    schema = json.loads(Path("study.schema.json").read_text())
    jsonschema.Draft202012Validator(schema).validate(read_yaml(Path("study.yaml")))
    return make_plan(load_study("study.yaml", upstreams=["fbank"]))


@pytest.mark.parametrize(
    "layout",
    [
        "my data/{label}/{speaker}_{n}.wav",
        "my data/{label}/{speaker}/{n}.wav",
        "my data/{speaker}/{label}/{n}.wav",
    ],
)
def test_a_folder(layout):
    record(layout)
    plan = planned("my data")
    assert set(plan.corpora["my-data"].clips["speaker"]) == set(PEOPLE)
    assert (plan.tasks[0].labels, len(plan.tasks[0].folds)) == (EMOTIONS, 3)


@pytest.mark.parametrize("given", ["data", "data/ratings.xlsx"])
def test_a_folder_and_a_spreadsheet(given):
    record("data/wav/{speaker}/{n}.wav").to_excel("data/ratings.xlsx", index=False, startrow=2)
    Path("data/ages.csv").write_text("speaker,age\nanna,30\n")
    [spec] = planned(given).study.corpora.values()
    assert spec.columns == {"path": "File name", "label": "Rating", "speaker": "Speaker ID"}
    assert spec.audio == Path("data/wav").absolute()


def test_the_manual_shows_what_init_writes():
    table = record("calls/audio/{n}.wav").set_axis(["Recording", "Emotion", "Actor"], axis="columns")
    table.to_excel("calls/ratings.xlsx", index=False)
    record("new-recordings/{n}.wav")
    page = (ROOT / "docs/own-data.md").read_text()
    commands = [shlex.split(line, comments=True) for line in re.findall(r"^sergrid (.*)", page, re.MULTILINE)]
    assert main(commands[0]) == 0
    Path("shown.yaml").write_text(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])
    assert load_study("study.yaml") == load_study(
        "shown.yaml", ["labels=[Angry, Sad]", "tasks.calls.folds=3"]
    )
    assert all(f"sergrid {' '.join(command)}" in Path("study.yaml").read_text() for command in commands[1:])


def test_a_table_with_ids_one_odd_column_and_a_split():
    table = record("data/{n}.wav").set_axis(["path", "emotion", "speaker"], axis="columns")
    table.insert(0, "id", range(len(table)))
    table.assign(split=["train"] * 8 + ["test"] * 4).to_csv("data/clips.csv", index=False)
    study = planned("data").study
    assert (study.corpora["data"].columns, study.tasks["data"].split) == ({"label": "emotion"}, "given")


def test_a_published_corpus_gets_its_reader():
    miniatures.ravdess(Path("speech"))
    assert planned("speech").study.corpora["speech"].reader == "ravdess"


def test_only_the_user_says_that_there_are_no_speakers(capsys):
    record("data/{label}/{n}.wav")
    with pytest.raises(ValueError, match="no_speakers: true"):
        planned("data")
    assert "Before it runs" in capsys.readouterr().out
    Path("study.yaml").unlink()
    assert "split at random" in planned("data", "--no-speakers").tasks[0].summary


def test_nothing_is_overwritten_or_written_in_vain(capsys):
    record("data/{speaker}_{n}.wav")
    assert main(["init", "data"]) == 2 and [path.name for path in Path().iterdir()] == ["data"]
    Path("study.yaml").write_text("mine")
    assert main(["init", "data"]) == 2 and Path("study.yaml").read_text() == "mine"
    assert re.search("(?s)a subfolder for each label.*overwrites nothing", capsys.readouterr().err)


@pytest.mark.slow
def test_its_comments_say_how_to_add_a_target():
    record("data/{label}/{speaker}_{n}.wav")
    record("new-recordings/day {speaker}/{n}.wav")
    planned("data")
    text = Path("study.yaml").read_text()
    Path("study.yaml").write_text(re.sub(r"# (new|to-new|auto):", r"\1:", text))
    plan = make_plan(load_study("study.yaml", upstreams=["fbank"]))
    assert "12 target clips have no label" in plan.tasks[1].summary and "auto" in plan.study.methods


@pytest.mark.parametrize(("seconds", "offered"), [(5, False), (90, True)])
def test_it_offers_to_cut_a_target_with_a_long_recording(seconds, offered, capsys):
    record("data/{label}/{speaker}_{n}.wav")
    write_noise(Path("new/short.wav"), 100, rate=100)
    write_noise(Path("new/meeting.wav"), 100 * seconds, rate=100)
    assert main(["init", "data", "--target", "new"]) == 0
    assert ("cut_at_pauses" in capsys.readouterr().out) == offered
    Path("study.yaml").write_text(Path("study.yaml").read_text().replace("# cut_at_pauses", "cut_at_pauses"))
    assert load_study("study.yaml").corpora["new"].cut_at_pauses == offered


@pytest.mark.slow
@pytest.mark.usefixtures("in_process")
def test_from_odd_names_to_labelled_clips(capsys):
    odd = ["=1+1 <b>", "../../a'\"%_{x}: #[/red]"]
    table = record("data/={n}.wav").replace(dict(zip(["Angry", "Sad"], odd, strict=True)))
    table.drop(columns="Speaker ID").to_csv("data/calls.csv", sep=";", index=False)
    record("new/{speaker}_{n}.wav")
    shutil.copy("data/calls.csv", "new/broken_1.wav")
    assert main(["init", "data/calls.csv", "--label", "rating", "--no-speakers", "--target", "new"]) == 0
    narrowed = ["--upstreams", "fbank", "--methods", "linear,auto", "--set", "seeds=1"]
    skipping = ["--set", "corpora.new.skip_unusable=true", "--set", "tasks.calls.folds=2"]
    assert main(["run", "study.yaml", *narrowed, *skipping]) == 0
    page = Path("results/calls/report/index.html").read_text()
    assert "split at random" in page and "broken_1.wav" in page and "1+1 <b>" not in page
    assert set(predictions(Path("results/calls"))["predicted"]) == set(odd)

    Path("new/broken_1.wav").unlink()
    comments = Path("study.yaml").read_text().replace("whisper-base", "fbank")
    for command in re.findall(r"#   sergrid (export .*|predict adapted \S+)", comments):
        capsys.readouterr()
        assert main(shlex.split(command)) == 0
    labelled = grid.predict("adapted", "new")["predicted"]
    assert set(labelled) == set(odd)
    assert capsys.readouterr().out.count(",'=1+1 <b>,") == (labelled == odd[0]).sum()
    assert (
        load_study("model/study.yaml").corpora["calls"]
        == load_study("results/calls/study.yaml").corpora["calls"]
    )


@pytest.mark.slow
def test_several_corpora_are_pooled_on_the_labels_that_they_share(capsys):
    for folder in ("first/data", "second/data", "third"):
        record(folder + "/{label}/{speaker}_{n}.wav")
    for speaker in PEOPLE:
        miniatures.write_clip(Path(f"third/calm/{speaker}_0.wav"), "calm")
    record("new/{n}.wav")
    plan = planned("first/data", "second/data", "third", "--target", "new")
    assert [task.name for task in plan.tasks] == [
        "left-out-data",
        "left-out-data-2",
        "left-out-third",
        "to-new",
    ]
    assert (plan.tasks[-1].sources, plan.tasks[-1].labels) == (["data", "data-2", "third"], EMOTIONS)
    said = capsys.readouterr().out
    assert "all but one corpus: calm" in said and "Narrow `labels` to those that the target can have" in said
