"""`sergrid check`: validate a study and decode its audio, without training."""

import pandas as pd
from rich.filesize import decimal

from grid import terminal
from grid.needs import measure, needed_clips, uncached
from grid.plan import make_plan
from grid.runtime.cluster import require_device
from grid.study import Study
from trainables import audio
from trainables.features.cache import cache_root

LISTED_SPEAKERS = 100
LISTED_DROPPED = 5


def check(study: Study) -> None:
    require_device(study)
    plan = make_plan(study)
    needed = needed_clips(plan.cells)
    missing = uncached(needed)
    unseen = set().union(*missing.values())
    with terminal.waiting("Reading the audio"):
        # Cached features prove that their audio decodes.
        recordings = measure(plan, set().union(*needed.values()) - unseen, audio.duration)
        recordings |= measure(plan, unseen, lambda sound: len(audio.load(sound)) / audio.SAMPLE_RATE)

    for name, corpus in plan.corpora.items():
        clips = corpus.clips
        counts = pd.crosstab(
            clips["speaker"].replace("", "(none)"),
            clips["label"].replace("", "(none)"),
            margins=True,
            margins_name="(all)",
        )
        rows = list(counts.itertuples())
        if len(rows) > LISTED_SPEAKERS + 2:
            others = counts.iloc[LISTED_SPEAKERS:-1]
            rows[LISTED_SPEAKERS:-1] = [(f"({len(others)} more)", *others.sum())]
        terminal.show_table([name, *counts.columns], rows)
        for why, names in corpus.dropped.items():
            first = ", ".join(names[:LISTED_DROPPED]) + ", …" * (len(names) > LISTED_DROPPED)
            terminal.say(f"Dropped, {len(names)} ({why}): {first}")
    terminal.say()
    terminal.show_plan(plan, console=terminal.out)
    total, lacking = (
        sum(f.form.size(f.upstream, recordings[clip].seconds) for f, clips in part.items() for clip in clips)
        for part in (needed, missing)
    )
    sizes = f"{decimal(round(total))}, with {decimal(round(lacking))} to extract"
    terminal.say(f"Feature cache: {sizes}, in {cache_root()}")
    terminal.say("The study is ready to run.")
