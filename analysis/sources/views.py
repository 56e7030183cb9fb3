"""Saved views for MLflow's UI: one of a study's final runs, and one of each search's trials.

A view is an experiment tag, in the form in which the UI's own "Save view" stores it. Filters name runs by
id, since MLflow's filters cannot quote every name.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from analysis.sources import store
from analysis.sources.tracked import ORACLE_MARK
from analysis.statistics.searches import DERIVED

VIEW_TAG, PREFIX = "mlflow.sharedViewState.", "sergrid-"
FINALS = PREFIX + "finals"
MOST_IN_MENU = 30  # With 40, the UI would let users save none of their own.
NAME, DATE = "attributes.`Run Name`", "runDateAndNestInfo"  # The UI always shows these columns first.
NARROWEST = 72  # Pixels.
PLACE = ("method", "upstream", "task", "fold", "seed")


class RunData(Protocol):
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[str, float]


@dataclass(frozen=True)
class Link:
    """The paths of a search's view in the UI."""

    name: str
    table: str
    plot: str


def save_views(
    client: Callable[[], store.MlflowClient],
    experiment: store.entities.Experiment,
    runs: Mapping[str, RunData],
) -> None:
    """Make the experiment's views match its runs, which are given by id. Its `tags` are updated too."""
    wanted = {VIEW_TAG + key: view for key, view in _views(runs, experiment.creation_time).items()}
    for tag in [tag for tag in experiment.tags if tag.startswith(VIEW_TAG + PREFIX) and tag not in wanted]:
        client().delete_experiment_tag(experiment.experiment_id, tag)
        del experiment.tags[tag]
    for tag, view in wanted.items():
        if experiment.tags.get(tag) != view:
            client().set_experiment_tag(experiment.experiment_id, tag, view)
            experiment.tags[tag] = view


def has_views(experiment: store.entities.Experiment) -> bool:
    return VIEW_TAG + FINALS in experiment.tags


def page(experiment_id: str, view: str = FINALS) -> str:
    return f"{store.runs_page(experiment_id)}&viewStateShareKey={view}"


def search_links(experiment: store.entities.Experiment) -> list[Link]:
    links = []
    for tag, view in experiment.tags.items():
        if tag.startswith(VIEW_TAG + PREFIX) and (key := tag.removeprefix(VIEW_TAG)) != FINALS:
            table = page(experiment.experiment_id, key)
            links.append(Link(json.loads(view)["name"], table, f"{table}&compareRunsMode=CHART"))
    return sorted(links, key=lambda link: link.name)


def _views(runs: Mapping[str, RunData], created: int) -> dict[str, str]:
    """Return each view's JSON by its key. That of the final runs is last, so `has_views` vouches for all."""
    current = {run_id: run for run_id, run in runs.items() if run.tags.get("current") == "true"}
    finals, trials = [], defaultdict(list)
    for run in current.values():
        if run.tags.get("kind") == "final":
            finals.append(run)
        elif run.tags.get(store.PARENT_TAG) in current:
            trials[run.tags[store.PARENT_TAG]].append(run)
    folded = {run.tags.get("task") for run in current.values() if run.tags.get("fold", "0") != "0"}
    names = {search: _name(current[search].tags, folded) for search in trials}
    views = {}
    for place, search in enumerate(sorted(trials, key=names.__getitem__)):
        state = _of_trials(search, trials[search])
        # A bare state opens from its link, but stays out of the menu.
        view = {"createdAt": created, "state": json.dumps(state)} if place < MOST_IN_MENU else state
        views[PREFIX + current[search].tags[store.WORK_TAG][:8]] = {"name": names[search], **view}
    # The menu lists the newest first.
    views[FINALS] = {"name": "Final runs", "createdAt": created + 1, "state": json.dumps(_of_finals(finals))}
    return {key: json.dumps(view) for key, view in views.items()}


def _name(tags: dict[str, str], folded: set[str | None]) -> str:
    fold = f", fold {tags['fold']}" * (tags["task"] in folded)
    return f"{tags['system']}{ORACLE_MARK * (tags.get('select') == 'oracle')} on {tags['task']}{fold}"


def _of_finals(runs: list[RunData]) -> dict[str, Any]:
    scored = any("ua" in run.metrics for run in runs)
    scores = ["ua", "wa", "f1", "validation_ua"] if scored else ["validation_ua", "target_information"]
    varied = [tag for tag in PLACE if len({run.tags.get(tag) for run in runs}) > 1]
    columns = {NAME: 260, DATE: 40, **_columns("metrics", scores), **_columns("tags", varied)}
    columns |= {"attributes.`Dataset`": 440, "attributes.`Source`": 120}
    return _table("tags.kind = 'final'", scores[0], columns)


def _of_trials(search: str, trials: list[RunData]) -> dict[str, Any]:
    ended = [trial for trial in trials if store.DETAILS_TAG in trial.tags]
    metric, states = store.COMMON_OBJECTIVE, {"tags.`outcome`": _width("collapsed")}
    if not all(metric in trial.metrics for trial in ended):  # An earlier release logged them.
        metric = "screened" if any("screened" in trial.metrics for trial in ended) else "objective"
        states = _columns("tags", ["trial", "winner"])
    tags = (ended or trials)[0].tags
    searched = store.from_json_tags(store.DETAILS_TAG, tags).get("searched", {})
    names = store.from_json_tags(store.RANGES_TAG, tags) or sorted(searched.keys() - DERIVED)
    values = sorted(names, key=lambda name: _width(name) > NARROWEST)  # So that the most fit on the screen.
    columns = {NAME: 100, DATE: 40, **_columns("metrics", [metric])}
    for name in values:
        shown = [_leading_digits(trial.params.get(name, "")) for trial in trials]
        columns[f"params.`{name}`"] = max(map(_width, [name, *shown]))
    columns |= states | _columns("metrics", ["objective"])
    # The plot's axes are linear.
    axes = [
        store.LOG_PREFIX * all(store.LOG_PREFIX + name in trial.params for trial in ended or trials) + name
        for name in values
    ]
    plot = {"uuid": "trials", "type": "PARALLEL", "metricSectionId": "search", "showAllRuns": True}
    section = {"uuid": "search", "name": "Search", "display": True, "columns": 1, "cardHeight": 340}
    return _table(f"tags.`{store.PARENT_TAG}` = '{search}'", metric, columns) | {
        "compareRunCharts": [plot | {"selectedParams": axes, "selectedMetrics": [metric]}],
        "compareRunSections": [section],
        "isAccordionReordered": True,  # Otherwise the sections of the curves come first.
        "runListHidden": True,
    }


def _columns(kind: str, names: list[str]) -> dict[str, int]:
    """Return the columns' widths by their ids."""
    return {f"{kind}.`{name}`": _width(name) for name in names}


def _width(text: str) -> int:
    """Return the width in pixels of a column that shows this text."""
    return max(NARROWEST, 35 + 7 * len(text))


def _leading_digits(value: str) -> str:
    """Return a decimal number up to its second significant digit, and any other value whole."""
    number = re.fullmatch(r"(-?(?:0\.0*\d\d?|\d+\.\d))\d*", value)
    return number[1] if number else value


def _table(where: str, metric: str, columns: dict[str, int]) -> dict[str, Any]:
    return {
        "searchFilter": f"tags.current = 'true' and {where}",
        "orderByKey": f"metrics.`{metric}`",
        "orderByAsc": False,
        "selectedColumns": [column for column in columns if column not in (NAME, DATE)],
        "columnOrder": list(columns),
        "columnWidths": columns,
    }
