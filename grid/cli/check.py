"""`sergrid check`: validate a study and decode its audio, without training."""

import pandas as pd
from rich.filesize import decimal

from grid import terminal
from grid.config.study import Study
from grid.execution.on_ray.cluster import require_device
from grid.planning.missing_features import needed_clips, recordings, uncached
from grid.planning.plan import make_plan, show_plan
from grid.planning.speech import heard
from trainables.corpora.speech_index import SpeechIndex
from trainables.errors import InputErrors
from trainables.features.cache import cache_root
from trainables.upstreams.weights import check_weights
from trainables.writable import require_writable_cache

LISTED_SPEAKERS = 100
LISTED_LABELS = 12
LISTED_CLIPS = 50


def check(study: Study) -> None:
    """Print the study's clips, tasks, runs and cache size, or raise an error that lists its problems."""
    require_device(study)
    speech = SpeechIndex(cache_root())
    plan = make_plan(study, speech)
    needed = needed_clips(plan.systems)
    missing = uncached(needed)
    extracted = [features for features, clips in missing.items() if clips]
    if not study.storage:  # With a storage, other machines may extract, so this cache may be read-only.
        for features in extracted:
            require_writable_cache(features.folder)
    errors = InputErrors()
    for upstream in dict.fromkeys(features.upstream for features in extracted):
        with errors.gathered():
            check_weights(upstream)
    errors.raise_if_any()
    seconds = {clip: recording.seconds for clip, recording in recordings(plan).items()}

    for name, corpus in plan.corpora.items():
        _show_counts(name, corpus.clips)
        for why, names in corpus.dropped.items():
            terminal.say(f"Dropped, {len(names)} ({why}): {_first(names)}")
        is_target = any(task.target == name for task in study.tasks.values())
        if study.detect_speech and (is_target or corpus.reader.is_general):
            _show_speech(heard(name, corpus.clips.dropna(subset="seconds"), speech))
    terminal.say()
    show_plan(plan, console=terminal.out)
    total, lacking = (
        sum(f.kind.size(f.upstream, seconds[clip]) for f, clips in part.items() for clip in clips)
        for part in (needed, missing)
    )
    sizes = f"{decimal(round(total))}, with {decimal(round(lacking))} to extract"
    terminal.say(f"Feature cache: {sizes}, in {cache_root()}")
    terminal.say("The study is ready to run.")


def _first(names: list[str]) -> str:
    return ", ".join(names[:LISTED_CLIPS]) + ", …" * (len(names) > LISTED_CLIPS)


def _show_speech(clips: pd.DataFrame) -> None:
    """Print which clips have no speech, and how many have long pauses."""
    names = clips["clip"][~clips["speech"]].tolist()
    terminal.say(f"Without speech, {len(names)} of {len(clips)}" + f": {_first(names)}" * bool(names))
    terminal.say(f"With long pauses, {clips['pauses'].map(bool).sum()} of {len(clips)}")


def _show_counts(name: str, clips: pd.DataFrame) -> None:
    """Print a corpus's clip counts by speaker and label."""
    common = clips["label"].isin(clips["label"].value_counts().index[:LISTED_LABELS])
    named = clips.assign(label=clips["label"].where(common, "(other)"))[["speaker", "label"]]
    counts = named.replace("", "(none)").groupby(["speaker", "label"]).size().unstack(fill_value=0)
    rows = list(counts.itertuples(name=None))
    if len(rows) > LISTED_SPEAKERS + 1:
        others = counts.iloc[LISTED_SPEAKERS:]
        rows[LISTED_SPEAKERS:] = [(f"({len(others)} more)", *others.sum())]
    rows.append(("(all)", *counts.sum()))
    terminal.show_table([name, *counts.columns, "(all)"], [(*row, sum(row[1:])) for row in rows])
