"""Describe a task's clips: the notes on its data, and the table that the terminal shows."""

import pandas as pd
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from grid.config.task import TaskSpec
from grid.planning.bandwidth import bandwidth_remarks, narrowband_share
from grid.planning.folds import Task
from trainables.corpora import Corpus
from trainables.corpora.cutting import are_stretches
from trainables.corpora.noise import NoiseFolder
from trainables.corpora.options import file_paths
from trainables.corpora.splits import Sides, Split

NAMED_DROPPED = 3  # Few, because the summary has to fit in an MLflow tag.
SIDE_NAMES = ("Train", "Validation", "Test")
UNSUITED = "Speech detection is off, also in an export, as the source does not sound like speech to it."


def show_task(task: Task, console: Console) -> None:
    """Print a table of the task's clips by class and side, followed by its notes.

    With several folds, a cell gives the range of the count over the folds.
    """
    sides = list(zip(*(fold.sizes for fold in task.folds), strict=True))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Class", overflow="fold")
    for name in SIDE_NAMES:
        table.add_column(name, justify="right", no_wrap=True)
    unscored = [""] if any("" in size.clips for size in sides[-1]) else []
    for label in task.labels + unscored:
        counts = (_range([size.clips.get(label, 0) for size in side]) for side in sides)
        table.add_row(Text(label or "(not scored)"), *counts)
    table.add_row("All clips", *(_range([sum(size.clips.values()) for size in side]) for side in sides))
    speakers = ([size.speakers for size in side] for side in sides)
    table.add_row("Speakers", *(_range(counts) if any(counts) else "unknown" for counts in speakers))

    data = ", ".join(task.sources) + f" to {task.target}" * (task.sources != [task.target])
    folds = f"; clips in each of {len(task.folds)} folds" * (len(task.folds) > 1)
    console.print(Text(f"\nTask {task.name}: {data}{folds}"), soft_wrap=True)
    console.print(Padding.indent(table, 2))
    for note in task.notes:
        console.print(Text(f"  - {note}"), soft_wrap=True)


def _range(counts: list[int]) -> str:
    return str(counts[0]) if min(counts) == max(counts) else f"{min(counts)}-{max(counts)}"


def describe_corpus(name: str, corpus: Corpus, kept: pd.DataFrame) -> list[str]:
    """Return notes on how many of the corpus's clips the task keeps, and why it leaves out the others."""
    speakers = len(set(kept["speaker"][kept["speaker_known"]].unique()) - {""})
    text = f"{name}: {len(kept)} clips" + (f" of {speakers} speakers" if speakers else "")
    others = corpus.clips["label"].drop(kept.index).replace("", "unlabelled").value_counts()
    if not others.empty:
        commonest = [f"{label:.40} {count}" for label, count in others.head(10).items()]
        text += f"; {others.sum()} more are left out ({', '.join(commonest)}{', …' * (len(others) > 10)})"
    if (published := corpus.reader.published_clips) == corpus.found:
        text += f"; {published} were found, as expected"
    elif published:
        text += f"; {corpus.found} were found where {published} are expected"
    for why, names in corpus.dropped.items():
        text += f"; {len(names)} dropped ({why}): {_first(names)}"
    stretch = are_stretches(kept)
    if corpus.reader.is_general and (cut := sum(sound.span is not None for sound in kept["sound"][~stretch])):
        text += f"; {cut} are cut from their files by a start and an end"
    if stretch.any():
        text += f"; {stretch.sum()} are cut at pauses from {len(set(file_paths(kept[stretch])))} recordings"
        if others_kept := (~stretch).sum():
            text += f", and {others_kept} are not, as they have a label, start or end"
    if renamed := [f"{old:.40} as {new:.40}" for old, new in corpus.options.label_map.items()]:
        text += f"; it reads {', '.join(renamed[:20])}{', …' * (len(renamed) > 20)}"
    notes = [f"{text}."]
    if anonymous := (~kept["speaker_known"]).sum():
        notes.append(
            f"{anonymous} of the clips are of unknown speakers: they are grouped by recording and never used "
            "for validation, but their speakers may be on both sides of a split."
        )
    return [*notes, corpus.reader.remark] if corpus.reader.remark else notes


def _first(names: list[str]) -> str:
    return ", ".join(name[-60:] for name in names[:NAMED_DROPPED]) + ", …" * (len(names) > NAMED_DROPPED)


def speech_notes(target: pd.DataFrame) -> list[str]:
    """Return notes on the target's clips that have no speech, and on those that have long pauses."""
    notes = []
    if names := target["clip"][~target["speech"]].tolist():
        notes.append(
            f"{len(names)} target clips have no speech ({_first(names)}). No method adapts to them, "
            "and they get a prediction only if they have a label to be scored on."
        )
    if paused := target["pauses"].map(bool).sum():
        notes.append(f"{paused} target clips have long pauses, which are cut out.")
    return notes


def no_speakers_note(source: str, spec: TaskSpec) -> str:
    if spec.target is not None:
        return f"{source} has no speakers, so its validation clips are drawn at random."
    how = "its split is not checked for shared speakers" if spec.split else "its clips are split at random"
    return (
        f"{source} has no speakers, so {how}: one person may be on both sides, "
        "and the scores are then higher than on new speakers."
    )


def compare_with_paper(
    split: Split, sides: Sides, clips: pd.DataFrame, labels: list[str]
) -> tuple[str, bool]:
    """Return a note on the split's clip counts, and whether its labels and counts match the paper's."""
    assert split.published
    offered = clips["part"].isin([*split.train, *split.validation]).drop(sides.test.index).sum()
    text = f"That is {offered} clips to train and validate on, and {len(sides.test)} to test"
    same_labels = {label.casefold() for label in labels} == set(split.labels)
    same_counts = (offered, len(sides.test)) == split.published
    if not same_labels:
        text += f"; the paper's classes are {', '.join(split.labels)}"
    elif same_counts:
        text += ", as published"
    else:
        text += f", where {split.published[0]} and {split.published[1]} are published"
    if unused := len(clips) - offered - len(sides.test):
        text += f"; {unused} are unused"
    used = len(sides.train) + (0 if sides.validation is None else len(sides.validation))
    if used < offered:
        parts = " and ".join(split.overlapping)
        text += f". {offered - used} clips of {parts} are left out of training, as their speakers are tested"
    return f"{text}.", same_labels and same_counts


def transfer_notes(
    spec: TaskSpec, source: pd.DataFrame, target: pd.DataFrame, test: pd.DataFrame
) -> list[str]:
    """Return the notes for a task whose target is another corpus."""
    spoken = test[test["speech"]]
    notes = bandwidth_remarks(narrowband_share(source), narrowband_share(spoken), "the target's clips")
    if len(test) < len(target):
        notes.append(
            "The target's other emotions stay in for adaptation, and are not scored."
            if spec.keep_other_emotions
            else "The target's labels serve only to leave out its other emotions, and to score."
        )
    if unlabelled := (spoken["label"] == "").sum():
        notes.append(f"{unlabelled} target clips have no label: they get a prediction, and no score.")
    if namesakes := len(set(source["speaker"].unique()) & set(test["speaker"].unique()) - {""}):
        notes.append(
            f"{namesakes} speaker ids occur in source and target, and are taken to be different people."
        )
    return notes


def shares_words(labels: list[str], shares: tuple[float, ...]) -> str:
    """Describe class shares, as "even" or as in "neutral 85%, sad 15%"."""
    if len(set(shares)) == 1:
        return "even"
    return ", ".join(
        f"{label:.40} {share:.0%}" for label, share in list(zip(labels, shares, strict=True))[:20]
    )


def mismatch_notes(spec: TaskSpec, noise: NoiseFolder | None) -> list[str]:
    """Return notes on how the test clips are degraded, and on which clips methods adapt."""
    notes = []
    if spec.shorten_to:
        notes.append(f"The tested side's clips are cut to their middle {spec.shorten_to:g} s.")
    if spec.noise and noise:
        sounds = len(set().union(*noise.pools.values()))
        notes.append(
            f"The tested side has {' or '.join(noise.pools)} added at {spec.noise.snr_db:g} dB SNR, "
            f"from {sounds} sounds in {noise.root.name}."
        )
    if spec.adapt_on:
        notes.append(
            f"Adapting methods see {spec.adapt_on:.0%} of the tested side's speakers, unlabelled, "
            "and all methods are tested on the other speakers."
        )
    else:
        notes.append("Adapting methods see the test clips, unlabelled, and are tested on them.")
    return notes
