"""What a study's searches did: their ranges, how each trial ended, and which one won."""

from typing import Any

import pandas as pd

SEARCH = ["task", "system", "fold"]
# These are computed from SOT's settings, and tracked with them.
DERIVED = {"eta_times_alpha", "b_over_alpha", "scale_times_alpha", "beta_over_alpha"}


def with_states(trials: pd.DataFrame) -> pd.DataFrame:
    """Add each trial's `state`: `failed`, `collapsed`, `pruned` or, if it could win, `sound`."""
    below_zero = trials["objective"].fillna(trials["screened"]) < 0
    cases = [(trials["collapsed"], "collapsed"), (below_zero | (trials["status"] == "failed"), "failed")]
    cases.append((trials["pruned"], "pruned"))
    return trials.assign(state=pd.Series("sound", trials.index).case_when(cases) if len(trials) else "")


def outcomes(trials: pd.DataFrame, finals: pd.DataFrame) -> list[dict]:
    """Return each search's winner, and how far its test UA is below that of the best unpruned trial."""
    finished = set(finals.loc[finals["status"] == "finished", SEARCH].itertuples(index=False, name=None))
    rows = []
    for place, search in trials.groupby(SEARCH):
        row: dict = dict(zip(SEARCH, place, strict=True)) | {
            "select": search["select"].iloc[0],
            "trial": None,
        }
        row |= next(iter(search[search["winner"]].to_dict("records")), {})
        # With one whole run there was no choice to get wrong.
        row["best_ua"] = search["hindsight_ua"].max() if search["hindsight_ua"].count() > 1 else float("nan")
        row["loss"] = row["best_ua"] - row.get("hindsight_ua", float("nan"))
        # A search that is halted or unfinished also has no winner, but it has no finished final run.
        row["fell_back"] = row["trial"] is None and place in finished
        rows.append(row)
    return rows


def searched_values(trials: pd.DataFrame, dtype: type | None = None) -> pd.DataFrame:
    values = pd.DataFrame(list(trials["searched"]), index=trials.index, dtype=dtype)
    return values.drop(columns=list(DERIVED), errors="ignore")


def ranges_of(trials: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return the ranges of one method's searches. An earlier store has none, so they span its values."""
    if stored := next(iter(trials["ranges"].dropna()), None):
        return dict(stored)
    ranges: dict[str, dict[str, Any]] = {}
    for name, values in searched_values(trials, dtype=object).items():
        if all(type(value) in (int, float) for value in values):
            ranges[name] = {"low": min(values), "high": max(values), "log": min(values) > 0, "seen": True}
        else:
            ranges[name] = {"choices": list({str(value): value for value in values}.values())}
    return ranges


def by_rank(trials: pd.DataFrame, ranked: pd.Index) -> list[tuple[str, pd.DataFrame]]:
    """Return each system's trials, in the order of `ranked`. A system that has no final run yet is last."""
    systems = dict(list(trials.groupby("system")))
    return [(name, systems[name]) for name in dict.fromkeys([*ranked, *systems]) if name in systems]
