"""Write a commented study file for the guessed corpora, and the JSON Schema beside it."""

import io
import os
import re
import shlex
from collections import Counter
from contextlib import suppress
from functools import cache
from itertools import chain, count
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from ruamel.yaml import YAML

from grid import terminal
from grid.cli.init.guess import Guess, Hints, guess_source, guess_target, some
from grid.cli.init.roles import emotion_of
from grid.config.schema import schema_text
from grid.config.task import DEFAULT_FOLDS
from grid.config.values import MOST_LABELS
from trainables.audio.stream import FileFaultError, Stream
from trainables.corpora import READERS
from trainables.corpora.sheets import casefolded
from trainables.corpora.splits import GIVEN, given_split
from trainables.errors import InputError, error_list

SCHEMA = "study.schema.json"
TEMPLATE = Path(__file__).with_name("study.yaml.jinja")
FEWEST_SPEAKERS = 3  # One each to train, validate and test.
NARROW = "Narrow `labels` to those that the target can have: an absent class still attracts predictions."
LONG_SECONDS = 60
CUT = "A recording gets one label. `cut_at_pauses: true` cuts long ones into stretches of speech."


def write_starter_study(paths: list[Path], out: Path, target_path: Path | None, hints: Hints) -> None:
    """Write a study for the labelled corpora at `paths` and any target, and tell the user what was found."""
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and init overwrites nothing; choose another --out")
    given = [*paths, *filter(None, [target_path])]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("the same labelled recordings are given twice")
    spelling: dict[str, str] = {}
    sources = [_spelled_alike(guess_source(path, hints), spelling) for path in paths]
    labels, rare = _labels(sources[0]) if len(sources) == 1 else _shared_labels(sources)
    guesses = [
        *sources,
        *([_spelled_alike(guess_target(target_path, labels), spelling)] if target_path else []),
    ]

    corpora: list[dict[str, Any]] = []
    for guess, path in zip(guesses, given, strict=True):
        corpora.append(
            _corpus(guess, path, out, taken=[each["name"] for each in corpora] + ["new"] * (not target_path))
        )
    names = [corpus["name"] for corpus in corpora[: len(sources)]]
    target, pooled = corpora[-1] if target_path else None, len(sources) > 1
    why_rare = "too rare in all but one corpus" if pooled else "too rare to train, validate and test on"
    task = {"leave_one_out": names} if pooled else {"source": names[0], **_split(sources[0], labels)}
    has_long_target = target is not None and _has_a_long_recording(guesses[-1])
    text = _template().render(
        schema=SCHEMA,
        file=shlex.quote(out.name),
        results=f"results/{names[0]}",
        sources=corpora[: len(sources)],
        pool=names if pooled else names[0],
        target=target,
        adapts=pooled or target is not None,
        transfer=f"{names[0]}-" * bool(target and not pooled) + f"to-{target['name'] if target else 'new'}",
        target_audio=_relative(_audio_folder(guesses[-1]), out) if target else "new-recordings",
        labels=labels,
        common=next((label for label in labels if casefolded(label) == "neutral"), labels[0]),
        narrow=NARROW,
        has_long_target=has_long_target,
        rare=some(rare),
        why_rare=why_rare,
        scored="left-out" if pooled else names[0],
        task=task,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("x", encoding="utf-8") as file:
        file.write(text)
    with suppress(FileExistsError), out.with_name(SCHEMA).open("x") as file:
        file.write(schema_text())

    terminal.say(f"Wrote {out}. Its labels: {some(labels)}.")
    if rare:
        terminal.say(f"Left out, as {why_rare}: {some(rare)}.")
    if target:
        terminal.say(NARROW)
    if has_long_target:
        terminal.say(CUT)
    for guess in guesses:
        terminal.say(" ".join([_found(guess), *guess.remarks]))
    if "folds" in task and _has_a_split(sources[0]):
        terminal.say("Its own split is not used, as it does not test on new speakers.")
    if "validation_by" in task:
        terminal.say("With two speakers, each is tested in turn, while the other both trains and validates.")
    if any(corpus["nameless"] for corpus in corpora[: len(sources)]):
        terminal.say(f"Before it runs, say in {out} who speaks, or `no_speakers: true` to split at random.")
    terminal.say(f"Next:  sergrid run {shlex.quote(str(out))}")


def _spelled_alike(guess: Guess, spelling: dict[str, str]) -> Guess:
    """Add a `label_map` so that each emotion has the same label as in the first corpus that has it.

    `spelling` collects those labels by emotion. Within one corpus, only forms of the same word are merged,
    such as anger and angry, since it may mean to tell anxiety from fear.
    """
    renamed: dict[str, str] = {}
    own: dict[str, str] = {}
    for label in guess.clips["label"].value_counts().index:
        if (emotion := emotion_of(label)) and casefolded(own.setdefault(emotion, label))[:3] == casefolded(
            label
        )[:3]:
            renamed[label] = spelling.setdefault(emotion, label)
    return guess.changed(
        label_map={old: new for old, new in renamed.items() if casefolded(old) != casefolded(new)}
    )


def _labelled(source: Guess) -> tuple[pd.DataFrame, str]:
    """Return the clips that have a label, and the column that a split would group them by."""
    clips = source.clips[source.clips["label"] != ""]
    return clips, "speaker" if (clips["speaker"] != "").any() else "clip"


def _labels(source: Guess) -> tuple[list[str], list[str]]:
    """Return the labels that have enough speakers for a study, and those that are too rare."""
    clips, by = _labelled(source)
    spread = clips.groupby("label")[by].nunique()
    if not 2 <= len(spread) <= MOST_LABELS:
        raise source.question(f"it has {len(spread)} labels, and needs 2 to {MOST_LABELS}", "label")
    fewest = 2 if clips[by].nunique() == 2 and by == "speaker" else FEWEST_SPEAKERS
    usable = spread >= fewest
    if usable.sum() < 2:
        problem = f"it needs two labels that {fewest} {by}s have each"
        if not READERS[source.reader].is_general:
            raise InputError(f"{source.path}: {problem}")
        raise source.question(problem, "label", "speaker")
    return list(spread.index[usable]), list(spread.index[~usable])


def _shared_labels(sources: list[Guess]) -> tuple[list[str], list[str]]:
    """Return the labels that at least two corpora can use, so that any one can be left out, and the rest."""
    own = [_labels(source) for source in sources]
    corpora_with = Counter(casefolded(label) for usable, _ in own for label in usable)
    spelled = {casefolded(label): label for usable, rare in reversed(own) for label in usable + rare}
    shared = [label for key, label in sorted(spelled.items()) if corpora_with[key] > 1]
    if any(len(set(map(casefolded, usable)) & set(map(casefolded, shared))) < 2 for usable, _ in own):
        raise error_list(
            "each corpus needs two labels that another has too. Run init on those that do, and add the "
            "others to the study with a `label_map`",
            [f"{source.path}: {some(usable)}" for source, (usable, _) in zip(sources, own, strict=True)],
        )
    return shared, [label for _, label in sorted(spelled.items()) if label not in shared]


def _split(source: Guess, labels: list[str]) -> dict[str, Any]:
    """Return a task's keys: the corpus's own split if it is speaker-disjoint, or else folds."""
    clips, by = _labelled(source)
    clips = clips[clips["label"].isin(labels)]
    if _has_a_split(source):
        with suppress(InputError):
            split = given_split(clips)
            for tested in split.tests:
                split.sides(clips, tested)
            return {"split": GIVEN}
    folds = min(DEFAULT_FOLDS, clips[by].nunique())
    return {"folds": folds} | ({"validation_by": "clip"} if folds < FEWEST_SPEAKERS else {})


def _has_a_split(source: Guess) -> bool:
    return GIVEN in READERS[source.reader].split_names and source.has("part")


def _corpus(guess: Guess, given: Path, out: Path, taken: list[str]) -> dict[str, Any]:
    """Return what the template needs for a corpus, with a name that is not `taken`."""
    path = given.resolve()
    name = re.sub(r"[^\w-]+", "-", path.name if path.is_dir() else path.name.partition(".")[0])
    name = name[:50].strip("-") or "recordings"
    options = {key: value for key, value in vars(guess.options).items() if value}
    settings = {"reader": guess.reader, "path": guess.path, **options}
    return {
        "name": next(each for each in chain([name], (f"{name}-{n}" for n in count(2))) if each not in taken),
        "nameless": _labelled(guess)[1] == "clip" and not guess.options.no_speakers,
        "settings": {k: _relative(v, out) if isinstance(v, Path) else v for k, v in settings.items()},
        "speakers": some(sorted(guess.clips["speaker"].unique())),
    }


def _has_a_long_recording(guess: Guess) -> bool:
    """Return whether there is a long recording that `cut_at_pauses` would cut. Only the largest is opened."""
    sounds = guess.clips["sound"][guess.clips["label"] == ""]
    files = [Path(sound.path) for sound in sounds if sound.span is None]
    largest = max(filter(Path.is_file, files), key=lambda file: file.stat().st_size, default=None)
    with suppress(FileFaultError):  # `check` reports it.
        return largest is not None and Stream(largest).stated_seconds() > LONG_SECONDS
    return False


def _audio_folder(guess: Guess) -> Path:
    return Path(os.path.commonpath([Path(sound.path).absolute().parent for sound in guess.clips["sound"]]))


def _relative(path: Path, out: Path) -> str:
    """Return a path relative to the study, so that both can move together. A distant one stays absolute."""
    relative = Path(os.path.relpath(path.resolve(), out.resolve().parent))
    return (path.resolve() if relative.parts.count("..") > 1 else relative).as_posix()


def _found(guess: Guess) -> str:
    """Describe the clips and speakers that were found."""
    speakers = sorted(set(guess.clips["speaker"].unique()) - {""})
    known = "" if READERS[guess.reader].is_general else f", read as `{guess.reader}`"
    words = f"{guess.path}{known}: {len(guess.clips)} clips, and {len(speakers) or 'no'} speakers"
    words += f" ({some(speakers)})." if speakers else "."
    return words + " Check them: they come from the files' paths." * bool(guess.options.speaker_pattern)


def _on_one_line(value: object) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = True, 1 << 30
    yaml.dump({"key": value}, text)  # A bare value would be followed by YAML's end-of-document line.
    return text.getvalue().removeprefix("{key: ").removesuffix("}\n")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"yaml": _on_one_line, "shell": shlex.quote}
    return environment.from_string(TEMPLATE.read_text(encoding="utf-8"))
