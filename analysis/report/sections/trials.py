"""The section that lists each search's trials."""

import pandas as pd

from analysis.report.exhibits import Column, Content, Table
from analysis.statistics.scores import Comparison
from analysis.statistics.searches import SEARCH, by_rank, searched_values
from analysis.tables import counted, figure, setting_text
from analysis.wording import joint_name

MOST_SEARCHES, MOST_TRIALS = 40, 30  # On the page. The files have them all.
PLACE: dict[str, Column] = {"task": "Task", "system": "System", "fold": ("Fold", str)}
SCORES: dict[str, Column] = {
    "objective": ("Objective, whole run", figure),
    "screened": ("Objective, short run", figure),
    "hindsight_ua": ("Test UA, after the fact", figure),
}


def trials_section(comparison: Comparison) -> Content:
    """List the trials with their values and objectives, best first."""
    if comparison.trials is None or comparison.trials.empty:
        return None
    trials = comparison.trials.sort_values(["objective", "screened"], ascending=False, kind="stable")
    trials = trials.sort_values("state", key=lambda states: ~states.isin(["sound", "pruned"]), kind="stable")
    files = [
        _table(f"trials-{number}", f"All trials of {joint_name(own)}.", own, PLACE)
        for number, (_, own) in enumerate(trials.sort_values(SEARCH, kind="stable").groupby("method"), 1)
    ]
    searches = [
        search for _, own in by_rank(trials, comparison.ordered.index) for search in own.groupby(SEARCH)
    ]
    folded, shown = set(trials.loc[trials["fold"] > 0, "task"]), []
    for (task, system, fold), own in searches[:MOST_SEARCHES]:
        caption = f"{system} on {task}{f', fold {fold}' * (task in folded)}: "
        caption += f"the best {MOST_TRIALS} of " * (len(own) > MOST_TRIALS) + counted(len(own), "trial")
        shown.append(_table("", caption, own[:MOST_TRIALS], {}))
    return {
        "searches": shown,
        "unlisted": len(searches) - len(shown),
        "files": files,
        "pruned": trials["pruned"].any(),
    }


def _table(name: str, caption: str, trials: pd.DataFrame, place: dict[str, Column]) -> Table:
    # A collapsed run's objective is lowered below zero, which only serves to steer the sampler.
    scores = trials[list(SCORES)].where(lambda scores: scores >= 0)
    values = searched_values(trials, dtype=object)
    outcome = trials["state"].replace("sound", "ran in full").mask(trials["winner"], "winner")
    # A plug-in's setting may have the name of another column.
    rows = trials[[*place, "trial"]].assign(outcome=outcome).join(scores).join(values.add_prefix("values."))
    columns: dict[str, Column] = {**place, "trial": ("Trial", str), "outcome": "Outcome"}
    columns |= {key: column for key, column in SCORES.items() if scores[key].notna().any()}
    columns |= {f"values.{setting}": (setting, setting_text) for setting in values}
    return Table.of(name, caption, rows, columns)
