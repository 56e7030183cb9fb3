import numpy as np
import pytest

from grid.config.loading import load_study
from grid.planning.plan import make_plan
from grid.search.generations import Search
from search_spaces import SPACES
from search_spaces.space import Space
from tests.helpers.support import edited_corpus
from trainables.errors import InputError
from trainables.methods import METHODS
from trainables.results import Result

PAPER = {"b": 1, "scale": 5, "eta": 1, "mu": 0.01, "alpha": 0.1, "beta": 0.001}


@pytest.fixture
def searched(study):
    """Run a search whose results come from `outcome(method, problem)` in place of training."""
    study["methods"]["sot"] |= {"recipe": "paper", "steps": 20}

    def run(journals, outcome, backwards=False, **changes):
        study["methods"]["sot"]["search"] = {"trials": 4, "generation": 2, "select": "information"} | changes
        results = {}
        search = Search(make_plan(load_study(study)).systems[-1], journals, results.get)
        while waiting := search.advance():
            run = waiting[-1 if backwards else 0]
            results[run] = outcome(run.method, run.problem)
        assert search.size == len(results)
        return search

    return run


def guessing(problem, target):
    validation = np.eye(4)[list(problem.validation.labels)]
    return Result(started=0, probabilities={"validation": validation, "target": target})


def in_turn(problem, shift=0):
    return np.eye(4)[(np.arange(len(problem.target)) + shift) % 4]


def confident_near_eta_of_a_tenth(method, problem):
    confidence = 1 / (1 + abs(np.log(method.eta / 0.1)))
    return guessing(problem, confidence * in_turn(problem) + (1 - confidence) / 4)


def values(search):
    return [trial.values for trial in search.trials]


def test_a_search_starts_at_the_papers_values_and_closes_in(searched, tmp_path):
    search = searched(tmp_path, confident_near_eta_of_a_tenth, trials=48, generation=8)
    assert values(search)[0].items() >= PAPER.items()
    misses = [abs(np.log(each["eta"] / 0.1)) for each in values(search)]
    assert search.winner().number == np.argmin(misses)
    assert np.median(misses[-16:]) < np.median(misses[:8]) / 2


def test_only_the_best_third_of_a_generation_runs_in_full(searched, tmp_path):
    search = searched(tmp_path, confident_near_eta_of_a_tenth, trials=6, generation=6)
    best_first = sorted(search.trials, key=lambda trial: abs(np.log(trial.values["eta"] / 0.1)))
    assert [(t.pruned, t.run.method.steps) for t in best_first] == [(False, 20)] * 2 + [(True, 5)] * 4
    whole = searched(tmp_path, confident_near_eta_of_a_tenth, trials=6, generation=6, prune=False)
    assert [trial.run.method.steps for trial in whole.trials] == [20] * 6


def test_neither_the_order_of_finishing_nor_a_later_extension_changes_it(searched, tmp_path):
    whole = searched(tmp_path / "a", confident_near_eta_of_a_tenth, trials=14, generation=4)
    searched(tmp_path / "b", confident_near_eta_of_a_tenth, trials=6, generation=4)
    extended = searched(
        tmp_path / "b", confident_near_eta_of_a_tenth, backwards=True, trials=14, generation=4
    )
    assert extended.trials == whole.trials


def test_a_stored_search_does_not_ask_the_sampler_again(searched, tmp_path, monkeypatch):
    first = searched(tmp_path, confident_near_eta_of_a_tenth)
    monkeypatch.delattr(Space, "propose")
    assert values(searched(tmp_path, confident_near_eta_of_a_tenth)) == values(first)


@pytest.mark.parametrize("kept", [0, 200])
def test_a_torn_journal_is_proposed_again(searched, tmp_path, kept):
    first = searched(tmp_path, confident_near_eta_of_a_tenth)
    [journal] = tmp_path.iterdir()
    whole = journal.read_bytes()
    journal.write_bytes(whole[:kept])
    assert searched(tmp_path, confident_near_eta_of_a_tenth).trials == first.trials
    assert journal.read_bytes() == whole


def test_diverged_and_collapsed_trials_cannot_win(searched, tmp_path):
    def collapsed(_, problem):
        return guessing(problem, np.eye(4)[[0] * len(problem.target)])

    def outcome(method, problem):
        if method.eta == PAPER["eta"]:
            result = confident_near_eta_of_a_tenth(method, problem)
            result.probabilities["validation"] = 1 - result.probabilities["validation"]
            return result
        return Result(started=0, error="diverged") if method.eta > 0.1 else collapsed(method, problem)

    assert searched(tmp_path, outcome, trials=12).winner().number == 0
    assert searched(tmp_path / "b", lambda *_: Result(started=0, error="diverged")).winner() is None
    assert searched(tmp_path / "c", collapsed).winner() is None


def test_by_default_the_trial_that_agrees_with_auto_wins_and_the_oracle_takes_the_right_one(
    searched, study, tmp_path
):
    fold = make_plan(load_study(study)).systems[-1].fold
    labels = ["neutral", "happy", "angry", "sad"]

    def outcome(method, problem):
        if method.name == "auto" or method.eta == PAPER["eta"]:
            return guessing(problem, in_turn(problem))
        return guessing(problem, np.eye(4)[[labels.index(fold.truth[clip]) for clip in problem.target]])

    label_free, oracle = (searched(tmp_path, outcome, select=select).winner() for select in (None, "oracle"))
    assert (label_free.number, label_free.objective) == (0, 100)
    assert (oracle.number, oracle.objective) == (1, 100)


def test_without_a_mismatch_validation_alone_selects(study):
    systems = [system for system in make_plan(load_study(study)).systems if system.search]
    assert {system.task.name: system.search[0].select for system in systems} == {
        "within": "validation",
        "across": "agreement",
    }


@pytest.mark.parametrize(
    ("edit", "method", "words"),
    [
        (lambda table: table.drop(columns="label"), {"search": {"select": "oracle"}}, "it has none"),
        (lambda table: table[:7], {"search": {"select": "agreement"}}, "needs 8 clips, and it has 7$"),
        (lambda table: table[:1], {"normalize": "source", "adabn": True}, "needs 8 clips, and it has 1$"),
        (lambda table: table[:7], {}, "needs 8 clips, and it has 7; `normalize: source` uses the source's"),
    ],
)
def test_a_target_that_cannot_serve_is_refused(study, tmp_path, edit, method, words):
    study["corpora"]["phone"] = edited_corpus(study["corpora"]["phone"], tmp_path, edit)
    with pytest.raises(InputError, match=words):
        make_plan(load_study(study | {"methods": {"sot": method}}))


def test_every_method_has_a_space_which_takes_in_the_users_own_value(study):
    assert set(SPACES) >= set(METHODS)
    study["methods"] = {name: {"search": {}} for name in METHODS} | {"sot": {"eta": 5000, "search": {}}}
    spaces = {system.name: system.search[1] for system in make_plan(load_study(study)).systems}
    assert spaces["sot"].ranges["eta"]["high"] == spaces["sot"].start["eta"] == 5000
