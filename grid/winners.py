"""The end of a search in the terminal: its winner's values, and the command that exports it."""

import json
from pathlib import Path
from typing import Any

from grid import terminal
from grid.execution.state import StudyState
from grid.planning.plan import SystemOnFold
from grid.search.generations import Trial
from search_spaces.space import Values

MOST_METHODS, MOST_WINNERS = 3, 12


def show_winners(state: StudyState, folder: Path) -> None:
    """Print the first few searches in the study's order, as a choice by rank would depend on test labels."""
    winners = {
        system: winner
        for system in state.plan.systems
        if (search := state.search(system)) and (winner := search.winner())
    }
    by_method: dict[str, list[SystemOnFold]] = {}
    for system in winners:
        if system.fold is system.task.folds[0]:  # An export takes that fold's values.
            by_method.setdefault(system.name, []).append(system)
    methods = list(by_method.values())[:MOST_METHODS]
    tables = [systems[: MOST_WINNERS // len(methods)] for systems in methods]
    for systems in tables:
        _show_values({system: winners[system] for system in systems})
    shown = [system for systems in tables for system in systems]
    if len(winners) > len(shown):
        terminal.say(f"trials.csv has the winners of all {len(winners)} searches.")
    precomputed = [entry.name for entry in state.plan.study.upstreams if entry.embeddings]
    if first := next((system for system in shown if system.upstream not in precomputed), None):
        command = terminal.export_command(folder, first.task.name, first.upstream, first.name, "winner")
        terminal.say(f"To export {'the winner' if len(shown) == 1 else 'a winner'}: {command}")
    if winners:
        terminal.say()


def _show_values(winners: dict[SystemOnFold, Trial]) -> None:
    """Print one method's winners beside its first trial's values, and the paper's where it has any."""
    first = next(iter(winners))
    assert first.search
    start, paper = first.search[1].start, first.method.recipes.get("paper", {})
    compared = ({"Paper": paper} if paper.keys() & start else {}) | {"First trial": start}
    won = {_place(system, trial): trial.values for system, trial in winners.items()}
    if len(won) == 1:  # With a row per setting, any number of them fits the terminal.
        [(place, values)] = won.items()
        terminal.say(f"The winner of {first.name} on {place}")
        compared["Winner"] = values
        terminal.show_table(["Setting", *compared], _by_setting(start, compared))
    else:
        terminal.say(f"The winners of {first.name}")
        terminal.show_wide([*compared, *won], _by_setting(start, compared | won), heading="")
    terminal.say()


def _place(system: SystemOnFold, trial: Trial) -> str:
    fold = f", fold {system.fold.number}" * (len(system.task.folds) > 1)
    return f"{system.task.name}, {system.upstream}{fold}: trial {trial.number}"


def _by_setting(settings: Values, compared: dict[str, Values]) -> list[list[str]]:
    return [
        [name, *(_text(values[name]) if name in values else "" for values in compared.values())]
        for name in settings
    ]


def _text(value: Any) -> str:
    """Write a value as a study does, and round a fraction to three digits."""
    if isinstance(value, float):
        return f"{float(f'{value:.3g}'):g}"
    return value if isinstance(value, str) else json.dumps(value)
