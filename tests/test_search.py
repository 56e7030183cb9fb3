from dataclasses import replace

import numpy as np
import pytest

from grid.plan import make_plan
from grid.search import Search
from grid.study_file import load_study
from search_spaces.space import Space
from trainables.results import Result
from trainables.runs import Run

PAPER = {"b": 1, "scale": 5, "eta": 1, "mu": 0.01, "alpha": 0.1, "beta": 0.001}


@pytest.fixture
def searched(study):
    """Run a search whose results come from `outcome(method, problem)` in place of training."""
    cell = make_plan(load_study(study)).cells[-1]
    spec, space = cell.search

    def run(journals, outcome, backwards=False, **changes):
        results, base = {}, Run(cell.method, cell.features, cell.fold.problem, 0)
        search = Search(
            base, spec.model_copy(update=changes), space, journals, lambda run: results.get(run.id)
        )
        while waiting := search.advance():
            trial = waiting[-1 if backwards else 0]
            results[trial.run.id] = outcome(trial.run.method, base.problem)
        return search

    return run


def confident_near_eta_of_a_tenth(method, problem):
    confidence = 1 / (1 + abs(np.log(method.eta / 0.1)))
    target = confidence * np.eye(4)[np.arange(len(problem.target)) % 4] + (1 - confidence) / 4
    return Result(
        started=0, probabilities={"validation": np.eye(4)[list(problem.validation.labels)], "target": target}
    )


def values(search):
    return [trial.values for trial in search.trials]


def test_a_search_starts_at_the_papers_values_and_closes_in(searched, tmp_path):
    search = searched(tmp_path, confident_near_eta_of_a_tenth, trials=48, generation=8)
    assert values(search)[0] == PAPER
    misses = [abs(np.log(each["eta"] / 0.1)) for each in values(search)]
    assert search.winner().number == np.argmin(misses)
    assert np.median(misses[-16:]) < np.median(misses[:8]) / 2


def test_neither_the_order_of_finishing_nor_a_later_extension_changes_it(searched, tmp_path):
    whole = searched(tmp_path / "a", confident_near_eta_of_a_tenth, trials=14, generation=4)
    searched(tmp_path / "b", confident_near_eta_of_a_tenth, trials=6, generation=4)
    extended = searched(
        tmp_path / "b", confident_near_eta_of_a_tenth, backwards=True, trials=14, generation=4
    )
    assert values(extended) == values(whole)


def test_a_stored_search_does_not_ask_the_sampler_again(searched, tmp_path, monkeypatch):
    first = searched(tmp_path, confident_near_eta_of_a_tenth)
    monkeypatch.delattr(Space, "propose")
    assert values(searched(tmp_path, confident_near_eta_of_a_tenth)) == values(first)


def test_diverged_and_collapsed_trials_lose_to_a_poor_one(searched, tmp_path):
    def outcome(method, problem):
        result = confident_near_eta_of_a_tenth(method, problem)
        if method.eta == PAPER["eta"]:
            result.probabilities["validation"] = 1 - result.probabilities["validation"]
            return result
        result.probabilities["target"][:] = [1, 0, 0, 0]
        return replace(result, error="diverged") if method.eta > 1 else result

    assert searched(tmp_path, outcome, trials=12).winner().number == 0
    assert searched(tmp_path / "b", lambda *_: Result(started=0, error="diverged")).winner() is None
