from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.report.sections import searches, trials
from analysis.report.sections.effects import effects_section
from analysis.statistics.importance import Sweep
from analysis.statistics.searches import ranges_of
from tests.helpers.invented import SOT, invented_adaptation, reported, words

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn")]
METHODS = {"sot": SOT | {"select": "agreement"}}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return invented_adaptation(tmp_path_factory.mktemp("sweep"), METHODS, {"t": "t"}, seeds=1, trials=40)


@pytest.fixture(scope="module")
def tried(study):
    return study.comparison().trials


def test_importance_finds_the_setting_that_matters(tried):
    effects = Sweep(tried, short=True).effects
    assert set(effects.index) == {"eta", "mu", "lr", "layers"} and effects.at["eta", "importance"] > 60
    assert effects["importance"].sum() == pytest.approx(100) and list(effects.index[effects["clear"]]) == [
        "eta"
    ]
    pd.testing.assert_frame_equal(effects, Sweep(tried[::-1], short=True).effects)
    quarters = np.digitize(
        etas := np.log([values["eta"] for values in tried["searched"]]),
        np.linspace(min(etas), max(etas), 5)[1:-1],
    )
    scores = tried["screened"].fillna(0).clip(lower=0).groupby(quarters)
    assert effects.at["eta", "p_holm"] == pytest.approx(4 * stats.kruskal(*(own for _, own in scores)).pvalue)


def test_a_choice_can_matter_and_an_earlier_store_needs_no_ranges(tried):
    by_choice = tried.assign(screened=[50 + 9 * (values["layers"] == 2) for values in tried["searched"]])
    effects = Sweep(by_choice.assign(ranges=None), short=True).effects
    assert effects.index[0] == "layers" and effects["clear"].tolist() == [True, False, False, False]
    etas = [values["eta"] for values in tried["searched"]]
    assert ranges_of(tried.assign(ranges=None))["eta"].items() > {"low": min(etas), "high": max(etas)}.items()


def test_short_and_whole_runs_are_never_mixed(study, tried):
    comparison = study.comparison()
    [part] = effects_section(comparison)["parts"]
    short, whole = (chart.draw.args[0]["score"].dropna() for chart in part["charts"])
    pd.testing.assert_series_equal(short, tried["screened"].drop([1, 2]), check_names=False)
    pd.testing.assert_series_equal(whole, tried["objective"].dropna(), check_names=False)
    [(_, history)] = searches.history_section(comparison)["chart"].draw.args[0]
    pd.testing.assert_series_equal(history["score"].dropna(), whole)
    [unpruned] = Sweep.of(tried[~tried["pruned"]].assign(screened=np.nan))
    assert unpruned.p_holm.equals(part["whole"].p_holm)


def test_too_few_trials_get_a_table_and_no_curve(tmp_path):
    report = reported(invented_adaptation(tmp_path, METHODS, {"t": "t"}, seeds=1, trials=5))
    assert "Too few trials to tell which settings matter" in words(report) and "there are 3" in words(report)
    assert not [*report.glob("figures/objective*"), *report.glob("tables/importance*")]
    assert len(pd.read_csv(report / "tables/trials-1.csv")) == 5


def test_the_same_values_on_other_tasks_are_no_more_trials(tried):
    repeated = pd.concat([tried[3:6].assign(task=task) for task in "abcdef"], ignore_index=True)
    assert Sweep(repeated, short=True).distinct == 3 and Sweep(repeated, short=True).effects is None


@pytest.mark.parametrize(("screened", "said"), [(50.0, "score the same"), (-150.0, "there are 0")])
def test_trials_that_tie_or_all_collapse_have_no_importance(study, screened, said):
    flat = replace(study, searched=study.searched.assign(screened=screened))
    assert said in words(reported(flat))


def test_the_page_lists_the_best_trials_and_the_file_all(study, tried, monkeypatch):
    twice = pd.concat([study.searched, study.searched.assign(fold=1)], ignore_index=True)
    monkeypatch.setattr(trials, "MOST_SEARCHES", 1)
    text = words(report := reported(replace(study, searched=twice)))
    assert (
        "u + sot on t, fold 0: the best 30 of 40 trials" in text and "1 more search is in the files" in text
    )
    rows = pd.read_csv(report / "tables/trials-1.csv").query("fold == 1").set_index("trial")
    assert rows["outcome"].iloc[0] == "winner" and rows.loc[[1, 2], "outcome"].tolist() == [
        "failed",
        "collapsed",
    ]
    assert rows["objective"].dropna().is_monotonic_decreasing and rows.index[-2:].isin([1, 2]).all()
    np.testing.assert_allclose(rows.sort_index()["values.mu"], [values["mu"] for values in tried["searched"]])
    np.testing.assert_allclose(rows.sort_index()["screened"][3:], tried["screened"][3:])
