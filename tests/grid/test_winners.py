import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from grid import cli
from grid.config.loading import load_study
from grid.execution.state import StudyState
from grid.planning.plan import make_plan
from grid.storage.folder import StudyFolder
from grid.winners import show_winners
from tests.helpers.studies import ACROSS
from trainables.methods import METHODS
from trainables.results import Result

SEARCH = {"trials": 2, "prune": False, "select": "validation"}
SWEEP = {"method": "sot", "eta": 7, "search": SEARCH | {"space": {"eta": {"low": 0.01, "high": 3}}}}


@pytest.fixture
def shown(study, tmp_path, capsys):
    """Invent searches that the second trial wins. Return the state, and the cells of each printed line."""

    def show(folder=Path("out"), **changes):
        state = StudyState(make_plan(load_study(study | changes)), StudyFolder(tmp_path))
        for search, run in state.waiting_by_search():
            right = np.eye(4)[list(run.problem.validation.labels)]
            probabilities = {
                "validation": right if search.config(run)["trial"] else 1 - right,
                "target": np.eye(4)[np.arange(len(run.problem.target)) % 4],
            }
            state.store.save(run.id, Result(started=0, probabilities=probabilities), {})
        capsys.readouterr()
        show_winners(state, folder)
        return state, [re.split(r" {2,}", line.strip()) for line in capsys.readouterr().out.splitlines()]

    return show


def test_the_winner_is_beside_the_paper_and_its_command_survives_a_shell(shown):
    task, method = "it's $HOME", "-a [b]; c"
    state, lines = shown(Path("-my results"), tasks={task: ACROSS}, methods={method: SWEEP})
    assert lines[0] == [f"The winner of {method} on {task}, fbank: trial 1"]
    assert lines[2] == ["Setting", "Paper", "First trial", "Winner"]
    paper, won = METHODS["sot"].recipes["paper"]["eta"], state.searches[0].trials[1].values["eta"]
    assert list(map(float, lines[4][1:])) == pytest.approx([paper, 3, won], rel=0.005)
    [command] = [cells[0].partition(": ")[2] for cells in lines if "sergrid export" in cells[0]]
    parsed = cli._parser().parse_args(shlex.split(command)[1:])
    assert (parsed.folder, parsed.task, parsed.method) == (Path("-my results"), task, method)


def test_many_searches_stay_short(shown):
    methods = {f"m{n}": {"method": "linear", "shrinkage": n + 1, "search": SEARCH} for n in range(5)}
    _, lines = shown(methods=methods)
    names = [cells[0] for cells in lines]
    assert names.count("within, fbank, fold 0: trial 1") == names.count("across, fbank: trial 1") == 3
    assert "trials.csv has the winners of all 15 searches." in names
    assert "Paper" not in names and len(lines) < 30


def test_a_study_without_a_search_shows_nothing(shown):
    assert shown(methods=["linear"])[1] == []
