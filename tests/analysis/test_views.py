"""The saved views of MLflow's UI. `tests/grid/cli/test_ui.py` opens them in a browser."""

import json
from types import SimpleNamespace
from unittest.mock import Mock

from analysis.sources import store, views
from grid.cli import ui

OWN_VIEW = {"mlflow.sharedViewState.mine": "{}"}


def searches(folds, params=None, metrics=None):
    """Return a search with one trial for each fold, as MLflow's client gives them."""
    runs = {}
    for fold in range(folds):
        tags = {"current": "true", "system": "u + it's \"`%", "task": "t", "fold": str(fold)}
        runs[f"s{fold}"] = SimpleNamespace(tags=tags | {"kind": "search", "sergrid.work": f"{fold:08}"})
        details = json.dumps({"searched": {"eta": 1, "eta_times_alpha": 2}})
        tags |= {"kind": "trial", "mlflow.parentRunId": f"s{fold}", "sergrid.details": details}
        runs[f"t{fold}"] = SimpleNamespace(tags=tags, params=params or {}, metrics=metrics or {})
    return runs


def saved(runs, study=None):
    study = study or SimpleNamespace(experiment_id="1", creation_time=5, tags=dict(OWN_VIEW))
    client = Mock()
    views.save_views(lambda: client, study, runs)
    return study, client


def test_many_searches_flood_neither_the_terminal_nor_the_menu():
    study, client = saved(searches(50))
    few, every = (ui.links(client, study, "http://host", all_links) for all_links in (False, True))
    assert len(few) < 15 and "3 of 50 searches" in few[-1]
    assert "Trials of u + it's \"`% on t, fold 0" in few
    assert len({line for line in every if "Plot:" in line}) == 50
    assert sum("createdAt" in view for view in study.tags.values()) == 1 + views.MOST_IN_MENU


def test_only_the_views_that_changed_are_written_and_a_users_own_stay():
    study, _ = saved(runs := searches(3))
    runs["s2"].tags["current"] = "false"
    _, client = saved(runs, study)
    assert [call[0] for call in client.method_calls] == ["delete_experiment_tag"]
    assert len(views.search_links(study)) == 2 and OWN_VIEW.items() <= study.tags.items()


def test_an_earlier_releases_trials_are_compared_by_their_short_runs(monkeypatch):
    runs = searches(1, {"eta": "1.2345678901234e-05"}, {"screened": 50, "objective": 60})
    found = [SimpleNamespace(info=SimpleNamespace(run_id=key), data=run) for key, run in runs.items()]
    monkeypatch.setattr(store, "all_runs", lambda *_: found)
    study, client = SimpleNamespace(experiment_id="1", creation_time=5, tags={}), Mock()
    client.set_experiment_tag.side_effect = store.MlflowException("attempt to write a readonly database")
    assert ui.links(client, study, "", False) == [f"Runs: {store.runs_page('1')}"]

    assert "Trials of u + it's \"`% on t" in ui.links(Mock(), study, "", False)
    state = json.loads(json.loads(study.tags["mlflow.sharedViewState.sergrid-00000000"])["state"])
    [plot] = state["compareRunCharts"]
    assert (plot["selectedParams"], plot["selectedMetrics"]) == (["eta"], ["screened"])
    assert state["columnWidths"]["params.`eta`"] > 150  # The exponent shows.
