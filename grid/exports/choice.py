"""Choose which of a study's systems to export. Nothing here reads a test label or a test score."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from grid import terminal
from grid.config.loading import load_study
from grid.config.study import MethodSpec, Study
from grid.execution.state import Outcome, StudyState
from grid.exports.format_1 import as_stored
from grid.planning.plan import Plan, make_plan
from grid.search.criteria import judge
from grid.storage.folder import STUDY, StudyFolder, stored_format
from search_spaces import FileError, read_yaml
from trainables.errors import InputError, error_list, unknown
from trainables.methods.auto import Auto

PRECOMPUTED = "precomputed `embeddings` give an export no way to turn new audio into features"

type System = tuple[str, str]  # The names of an upstream and a method in the study.


@dataclass(frozen=True)
class Choice:
    """The system to export, and why it was chosen."""

    plan: Plan
    outcomes: list[Outcome]  # The system's finished final runs, by fold and then by seed.
    reason: str
    validation_ua: dict[str, float]  # Of each system that was compared.
    passed_over: dict[str, str]  # The systems that were not compared, with the reason.

    @property
    def first_seed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.run.seed == self.plan.study.seeds[0]]


@dataclass(frozen=True)
class Entries:
    """The names in a folder's study, read without validating it."""

    tasks: list[str]
    upstreams: list[str]
    methods: list[str]
    searched: list[str]  # The methods that have a search.


def read_entries(folder: Path) -> Entries:
    StudyFolder(folder).require_readable()
    try:
        saved = read_yaml(folder / STUDY)
        tasks, methods = list(saved["tasks"]), list(saved["methods"])
        searched = [name for name in methods if "search" in saved["methods"][name]]
        return Entries(tasks, [entry["name"] for entry in saved["upstreams"]], methods, searched)
    except (FileError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is damaged ({error}); run its study again") from None


def read_study(
    folder: Path, task: str | None, upstream: str | None, method: str | None, overrides: Sequence[str]
) -> Study:
    """Load the folder's study, narrowed to one task and to what is named. The rest need not exist."""
    saved = read_entries(folder)
    if task is None and len(saved.tasks) > 1:
        raise error_list(
            "the study has several tasks; choose one", [_options(task=name) for name in saved.tasks]
        )
    only: dict[str, Any] = {}
    for kind, name, valid in (
        ("task", task, saved.tasks),
        ("upstream", upstream, saved.upstreams),
        ("method", method, saved.methods),
    ):
        if name is not None:
            if name not in valid:
                raise InputError(unknown(kind, name, valid))
            only[f"{kind}s"] = [name]
    return load_study(folder / STUDY, overrides, **only)


def choose(study: Study, folder: StudyFolder, method_named: bool) -> Choice:
    """Choose among the systems of a study that has one task."""
    [task] = study.tasks.values()
    oracles = [name for name, spec in study.methods.items() if is_oracle(spec) and not method_named]
    passed_over = {
        _name((upstream.name, name)): "test labels steered its search"
        for upstream in study.upstreams
        for name in oracles
    }
    models = [upstream for upstream in study.upstreams if not upstream.embeddings]
    if not models:
        raise InputError(f"{PRECOMPUTED}. To export such a system, make its model a plug-in upstream")
    passed_over |= {
        _name((upstream.name, name)): PRECOMPUTED
        for upstream in study.upstreams
        for name in study.methods
        if upstream.embeddings
    }
    study = study.model_copy(update={"upstreams": models})
    methods = [name for name in study.methods if name not in oracles]
    if not methods:
        options = [_options(method=name) for name in oracles]
        raise error_list("test labels steered every search (`select: oracle`), so name the method", options)
    reason = "it was named" if method_named else "it is the only one to choose from"
    if task.target is not None and len(study.upstreams) * len(methods) > 1:
        methods, reason = [_recommended(study, methods)], "`auto` is the default for a transfer task"
    plan = make_plan(study.model_copy(update={"methods": {name: study.methods[name] for name in methods}}))
    plan = as_stored(plan) if stored_format(folder.path) == 1 else plan
    finished, unfinished = _final_runs(plan, folder)
    if not finished:
        causes = [f"{name}: {why}" for name, why in unfinished.items()]
        raise error_list("there is no model to export; run the study again", causes)
    merits = {
        pair: fmean(judge(each.run.problem, each.result).validation_ua for each in outcomes)
        for pair, outcomes in finished.items()
    }
    if len(finished) + len(unfinished) > 1:
        reason = f"it has the best validation UA of {len(finished)}"
    best = max(merits, key=merits.__getitem__)
    compared = {_name(pair): merit for pair, merit in merits.items()}
    return Choice(plan, finished[best], reason, compared, passed_over | unfinished)


def is_oracle(method: MethodSpec) -> bool:
    return method.search is not None and method.search.select == "oracle"


def _name(pair: System) -> str:
    return " + ".join(pair)


def _recommended(study: Study, methods: list[str]) -> str:
    """Return the one `auto` of a transfer task. Validation on the source cannot rank its systems."""
    autos = [name for name in methods if isinstance(study.methods[name].settings, Auto)]
    autos = [Auto.name] if Auto.name in autos else autos
    if len(autos) == len(study.upstreams) == 1:
        return autos[0]
    raise error_list(
        "nothing but the target's labels could rank the systems of a transfer task, so name one",
        [
            _options(upstream=upstream.name, method=name)
            + "  (the winner of its search)" * bool(study.methods[name].search)
            for name in dict.fromkeys(autos + methods)
            for upstream in study.upstreams
        ],
    )


def _options(**values: str) -> str:
    return shlex.join(terminal.options(**values))


def _final_runs(plan: Plan, folder: StudyFolder) -> tuple[dict[System, list[Outcome]], dict[str, str]]:
    """Return the final runs of each finished system, and the reason why each other one is not finished.

    A comparison needs every seed. A single system needs only the first, and keeps those that every fold has.
    """
    outcomes = defaultdict(list)
    for outcome in StudyState(plan, folder).outcomes():
        if outcome.final:
            outcomes[outcome.system.upstream, outcome.system.name].append(outcome)
    pairs = dict.fromkeys((system.upstream, system.name) for system in plan.systems)
    seeds = plan.study.seeds if len(pairs) > 1 else plan.study.seeds[:1]
    finished, unfinished = {}, {}
    for pair in pairs:
        needed = [outcome.result for outcome in outcomes[pair] if outcome.run.seed in seeds]
        if errors := [result.error for result in needed if result.error]:
            unfinished[_name(pair)] = f"a run failed ({errors[0]})"
        elif len(needed) < len(seeds) * len(plan.tasks[0].folds):
            unfinished[_name(pair)] = (
                "its runs have not all finished, or its audio, upstream or code has changed"
            )
        else:
            sound = [outcome for outcome in outcomes[pair] if not outcome.result.error]
            folds = Counter(outcome.run.seed for outcome in sound)
            finished[pair] = [each for each in sound if folds[each.run.seed] == len(plan.tasks[0].folds)]
    return finished, unfinished
