"""`sergrid sample`: draw target clips at random, and write a table and a web page for labelling them."""

import base64
import io
import os
import shlex
from dataclasses import replace
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
import soundfile

from analysis.tables import csv_text
from grid import terminal
from grid.config.loading import load_study
from grid.config.study import Study
from grid.planning.checked import UNSURE, clip_path
from grid.planning.corpora import Data
from grid.planning.tasks import build_task
from grid.storage.folder import STUDY, StudyFolder
from trainables import audio
from trainables.errors import InputError, InputErrors, error_context, error_list, unknown
from trainables.files import fingerprint

MOST_CLIPS = 1000
LONGEST_SECONDS = 120  # The page embeds its audio, so longer clips are cut to their middle.
OTHER = "other"


def write_sample(source: Path, task: str | None, clips: int, out: Path, overrides: list[str]) -> None:
    """Write the table `out` and its page. `source` is a study's folder or file.

    A larger sample begins with the clips of a smaller one.
    """
    page = out.with_suffix(".html")
    if out.suffix.lower() != ".csv":
        raise InputError(f"--out names a CSV file, as in checked.csv, not {out}")
    if not 1 <= clips <= MOST_CLIPS:
        raise InputError(f"--clips is from 1 to {MOST_CLIPS}")
    if taken := next((path for path in (out, page) if os.path.lexists(path)), None):
        raise InputError(f"{taken} exists, and sample overwrites nothing; choose another --out")
    if source.is_dir():
        StudyFolder(source).require_readable()
    study = load_study(source / STUDY if source.is_dir() else source, overrides)
    task = _with_a_target(study, task)
    labels, sounds, answers = _drawn(study, task, clips)

    rows = [
        {"path": clip_path(sound, out.parent), "label": answer}
        for sound, answer in zip(sounds, answers, strict=True)
    ]
    with terminal.waiting("Encoding the clips"):
        text = _page(task, labels, rows, sounds, out.name)
    out.parent.mkdir(parents=True, exist_ok=True)
    for path, content in ((page, text), (out, csv_text(pd.DataFrame(rows)))):
        with path.open("x", encoding="utf-8", newline="") as file:
            file.write(content)
    terminal.say(f"Drew {len(rows)} clips of the target of {task}. The page holds their audio.")
    terminal.say(f"1. Open {page} in a browser, label the clips, and save the table over {out}.")
    terminal.say(f"2. Give the task `checked: {out.resolve()}` in the study, and run it again.")


def _with_a_target(study: Study, task: str | None) -> str:
    """Return the named task, or else the study's only task that has a target."""
    if task is not None and task not in study.tasks:
        raise InputError(unknown("task", task, study.tasks))
    suited = [name for name, spec in study.tasks.items() if spec.target and task in (None, name)]
    if not suited:
        raise InputError(f"{task or 'the study'} has no `target` to draw clips from")
    if len(suited) > 1:
        options = [f"--task {shlex.quote(name)}" for name in suited]
        raise error_list("the study has several targets; choose one", options)
    return suited[0]


def _drawn(study: Study, name: str, clips: int) -> tuple[list[str], list[audio.Sound], list[str]]:
    """Draw the clips. Return the task's labels, the sounds, and any answers already in its `checked`."""
    spec, errors = study.tasks[name], InputErrors()
    with Data(study.model_copy(update={"tasks": {name: spec}})) as data:
        corpora = data.corpora(errors)
        errors.raise_if_any()
        if spec.checked is not None and not data.here(spec.checked).exists():
            spec.checked = None  # It may be the very file that is to be written.
        with error_context(f"tasks.{name}"):
            task = build_task(name, study, corpora, data.noise_folder, data.here, data.speech)
    [fold] = task.folds
    sound_of = [fold.sounds[digest] for digest in fold.problem.target + fold.problem.unseen]
    tested = fold.test.assign(samples=corpora[task.target].clips["samples"]).sort_values("clip")
    tested = tested[tested["speech"]].drop_duplicates("samples")
    if clips >= len(tested):
        count = f"{len(tested)} clips" + " with speech" * task.has_clips_without_speech
        raise InputError(f"the target has only {count}; draw fewer with --clips, or label them all")
    drawn = tested.sort_values(
        "samples", key=lambda hashes: hashes.map(lambda each: fingerprint("sample", each))
    )[:clips]
    answers = task.checked.answers if task.checked else {}
    return (
        task.labels,
        [sound_of[row] for row in drawn["row"]],
        [answers.get(each, "") for each in drawn["samples"]],
    )


def _page(
    task: str, labels: list[str], rows: list[dict[str, str]], sounds: list[audio.Sound], file: str
) -> str:
    """Render the labelling page, with the audio embedded."""
    sounds = [replace(each, longest=min(each.longest or LONGEST_SECONDS, LONGEST_SECONDS)) for each in sounds]

    def playable(wave: np.ndarray) -> str:
        encoded = io.BytesIO()
        soundfile.write(encoded, wave.clip(-1, 1), audio.SAMPLE_RATE, format="MP3")  # Every browser plays it.
        return f"data:audio/mpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"

    sources = {
        sound: playable(wave)
        for cuts in audio.by_file(sounds).values()
        for sound, wave in audio.load_all(cuts).items()
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    other = next(name for name in (OTHER, "none of these", "none of the task's") if name not in labels)
    sample = {
        "id": fingerprint(rows, labels),
        "file": file,
        "labels": labels,
        "other": other,
        "unsure": UNSURE,
        "clips": [row | {"audio": sources[sound]} for row, sound in zip(rows, sounds, strict=True)],
    }
    return templates.get_template("page.html").render(task=task, sample=sample, longest=LONGEST_SECONDS)
