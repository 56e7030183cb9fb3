import json
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

import grid
from analysis.report.sections.adaptation import before_after_section
from analysis.report.sections.sot import ablation_section, sensitivity_section
from analysis.sources import store
from analysis.sources.tracked import read_comparison
from analysis.statistics.ablations import contributions
from analysis.statistics.adaptation import System, gains
from analysis.statistics.searches import DERIVED
from grid import terminal
from grid.execution import scoring
from tests.helpers.invented import SOT, SOURCE, invented_adaptation, reported, words
from trainables.methods import METHODS
from trainables.methods.sot import Sot

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn")]
SEARCHED = {"select": "agreement"}


def table(report, name):
    return pd.read_csv(report / f"tables/{name}.csv")


def shown(comparison, capsys):
    terminal.show_comparison(comparison)
    return " ".join(capsys.readouterr().out.split())


def test_an_oracle_is_marked_everywhere_and_changes_no_rank(tmp_path, capsys):
    methods = {"source": SOURCE, "sot": SOT | {"skill": 0.6}, "dat": SOURCE | {"algorithm": "dat"}}
    methods["peek"] = SOT | {"select": "oracle", "skill": 2}
    study = invented_adaptation(tmp_path, methods, {name: name for name in "abc"}, seeds=1, trials=4)
    report, without = reported(study), replace(study, finals=study.finals.query("method != 'peek'"))
    ranks = pd.read_csv(report / "ranks.csv", index_col="system")
    assert ranks.iloc[-1].dropna().to_dict() == {"mean": 100}
    np.testing.assert_allclose(ranks["mean_rank"][:-1], without.comparison().ranks["mean_rank"])
    assert json.loads((report / "stats.json").read_text()) == without.comparison().stats
    for text in [shown(study.comparison(), capsys), *(path.read_text() for path in report.rglob("*.csv"))]:
        assert text.count("peek") == text.count("u + peek (oracle)")
    answer, rest = words(report).split("What is missing")
    assert "peek" not in answer and "u + sot ranks first of 3" in answer
    assert "Shown but not ranked: u + peek (oracle)." in rest and "Not ranked, for lack" not in rest
    assert (table(report, "behind-best-ua").iloc[-1, 1:] < 0).all()


@pytest.mark.parametrize(
    ("method", "settings", "if_unknown", "if_known"),
    [
        ("source", {"normalize": "source"}, False, False),
        ("source", {"normalize": "source", "adabn": True}, True, True),
        ("dat", {"normalize": "speakers"}, False, False),
        ("dat", {"normalize": "none", "components": 0}, True, True),
        ("sot", {"normalize": "speakers"}, False, False),
        ("sot", {"normalize": "speakers", "use_shares": False}, True, True),
        ("sot", {"normalize": "none", "components": 0}, True, False),
        ("sot", {"normalize": "source"}, True, False),
    ],
)
def test_which_systems_assume_the_shares(method, settings, if_unknown, if_known):
    logged = {name: str(value) for name, value in asdict(METHODS[method](**settings)).items()}
    system = System("u + m", "u", method, logged, {}, oracle=False, by_agreement=False)
    assert (system.assumes_shares(known=False), system.assumes_shares(known=True)) == (if_unknown, if_known)


def test_an_oracle_alone_is_no_answer(tmp_path):
    study = invented_adaptation(tmp_path, {"peek": SOT | {"select": "oracle"}}, {"t": "t"}, trials=4)
    assert "Every system is an oracle, so there is no ranking." in words(reported(study))


def test_gains_agree_with_a_paired_bootstrap_in_scipy(tmp_path):
    tasks = {"a-to-c": "c", "b-to-c": "c", "c-to-a": "a"}
    study = invented_adaptation(tmp_path, {"source": SOURCE, "sot": SOT | {"skill": 0.6}}, tasks, clips=400)
    rows = pd.read_parquet(tmp_path / "predictions.parquet")
    hits = (rows["label"] == rows["predicted"]).groupby(
        [rows[key] for key in ("task", "method", "speaker", "label")]
    )
    counts = hits.agg(["sum", "size"]).unstack(fill_value=0)

    def gain(task, speakers):
        sums = [counts.loc[task, method].to_numpy()[speakers].sum(axis=-2) for method in ("sot", "source")]
        return 100 * np.subtract(*[(each[..., :4] / each[..., 4:]).mean(axis=-1) for each in sums])

    def expected(statistic, corpora):
        level = 1 - 2 * stats.norm.cdf(np.sqrt(10 / 9) * stats.t.ppf(0.025, 9))
        speakers = [np.arange(10)] * corpora
        ends = stats.bootstrap(speakers, statistic, confidence_level=level, method="percentile", rng=1)
        return [statistic(*speakers, axis=-1), *ends.confidence_interval]

    by_task, mean = (each[["gain", "low", "high"]].iloc[0] for each in gains(study.comparison()))
    np.testing.assert_allclose(by_task, expected(lambda c, axis: gain("a-to-c", c), 1), atol=0.4)
    together = expected(lambda c, a, axis: (gain("a-to-c", c) + gain("b-to-c", c) + gain("c-to-a", a)) / 3, 2)
    np.testing.assert_allclose(mean, together, atol=0.3)
    runs = rows.groupby(["method", "task", "seed"])
    ua = runs.apply(lambda run: 100 * balanced_accuracy_score(run["label"], run["predicted"]))
    assert mean["gain"] == pytest.approx(ua["sot"].mean() - ua["source"].mean())
    assert words(reported(study)).split("The answer ")[1].startswith("Adaptation helps.")


def test_a_task_twice_is_no_more_evidence_but_another_corpus_is(tmp_path):
    comparison = invented_adaptation(tmp_path, {"source": SOURCE, "sot": SOT}, {"a": "a"}).comparison()

    def width(corpus):
        twice = replace(
            comparison,
            scores=comparison.scores.assign(b=comparison.scores["a"]),
            predictions=dict.fromkeys("ab", comparison.predictions["a"]),
            corpus_of={"a": "a", "b": corpus},
            mismatched=["a", "b"],
        )
        return np.ptp(gains(twice)[1][["low", "high"]].to_numpy())

    once = np.ptp(gains(comparison)[1][["low", "high"]].to_numpy())
    assert width("a") == pytest.approx(once) and width("b") == pytest.approx(once / np.sqrt(2), rel=0.1)


def test_the_baseline_is_the_nearest_system_that_does_not_adapt(tmp_path):
    methods = {
        "adabn": SOURCE | {"adabn": True},
        "ecapa": SOURCE | {"encoder": "ecapa"},
        "oracle": SOURCE | {"select": "oracle"},
        "mlp": SOURCE,
        "linear": {"algorithm": "linear", "adabn": False},
        "probe": {"algorithm": "probe", "adabn": False},
        "sot": SOT,
    }
    study = invented_adaptation(tmp_path, methods, {"t": "t"}, seeds=1, trials=4)
    for baseline in ("mlp", "ecapa", "linear", "probe"):
        assert gains(study.comparison())[1].set_index("system").at["u + sot", "baseline"] == f"u + {baseline}"
        if baseline == "probe":
            assert "the baseline is u + probe" in words(reported(study))
        study = replace(study, finals=study.finals[study.finals["method"] != baseline])
    assert "Gain from adaptation Left out. A gain needs" in words(reported(study))


def test_a_loss_is_not_called_a_gain_and_a_matched_task_has_neither(tmp_path):
    study = invented_adaptation(tmp_path, {"source": SOURCE, "sot": SOT | {"skill": 0}}, {"t": "t"})
    assert "Adaptation does not help here." in words(reported(study))
    matched = replace(study, finals=study.finals.assign(mismatched=False))
    assert "adaptation" not in words(reported(matched)).lower()


def test_ablations_are_described_and_only_a_like_variant_measures_the_transport(tmp_path):
    variants = {
        "source": (SOURCE, "Trained on the source alone"),
        "adabn": (
            SOURCE | {"adabn": True},
            "Trained on the source alone, then the target's batch statistics",
        ),
        "sot": (SOT, "SOT in full"),
        "hard": (SOT | {"margin": "hard", "lr": 0.1}, "SOT with a hard margin, lr=0.1"),
        "no-mot": (SOT | {"eta": 0.0}, "SOT with no transport (eta = 0)"),
        "a-wide": (SOT | {"eta": 0.0, "lr": 0.1}, "SOT with no transport (eta = 0), lr=0.1"),
        "no-ssl": (SOT | {"mu": 0.0, "margin": "none"}, "SOT with no SimSiam (mu = 0) and no margin"),
    }
    study = invented_adaptation(tmp_path, {name: each for name, (each, _) in variants.items()}, {"t": "t"})
    rows = table(report := reported(study), "ablation-1").set_index("system")
    assert rows["variant"].to_dict() == {f"u + {name}": text for name, (_, text) in variants.items()}
    ua = study.finals.groupby("method")["ua"].mean()
    assert rows.at["u + hard", "difference"] == pytest.approx(ua["hard"] - ua["sot"])
    assert f"The transport adds {ua['sot'] - ua['no-mot']:+.1f} UA" in words(report)
    assert "Not measured: margin (margin: none) and SimSiam (mu: 0)." in words(report)
    assert ablation_section(replace(study, finals=study.finals.query("method == 'sot'")).comparison()) is None
    assert sensitivity_section(study.comparison()) is None


def test_each_part_is_measured_against_a_system_that_is_searched_alike(tmp_path):
    variants = {"transport": {"eta": 0.0}, "margin": {"margin": "none"}, "SimSiam": {"mu": 0.0}}
    variants["transport and SimSiam"] = {"eta": 0.0, "mu": 0.0}
    methods = {"a-sweep": SOT | SEARCHED, "hard": SOT | {"margin": "hard"}, "sot": SOT | {"skill": 0.7}}
    methods |= {f"no {part}": SOT | change for part, change in variants.items()}
    methods["swept-ssl"] = SOT | SEARCHED | {"eta": 0.0}
    study = invented_adaptation(tmp_path, methods, {"a": "a", "b": "b"}, seeds=1, trials=4)
    by_task, means = contributions(study.comparison())
    pairs = [["u + sot", part, f"u + no {part}"] for part in variants]
    pairs.append(["u + a-sweep", "transport", "u + swept-ssl"])
    assert means[["system", "part", "without"]].to_numpy().tolist() == pairs
    ua = study.finals.set_index(["system", "task"])["ua"]
    expected = [ua[whole, task] - ua[without, task] for whole, _, without in pairs for task in "ab"]
    np.testing.assert_allclose(by_task["gain"], expected)
    np.testing.assert_allclose(means["gain"], np.reshape(expected, (-1, 2)).mean(axis=1))
    text, margin = words(reported(study)), means.iloc[1]
    assert 0 < margin["low"] < margin["gain"] < margin["high"]
    assert (
        "The margin adds {gain:+.1f} UA (95% interval {low:+.1f} to {high:+.1f})".format_map(margin) in text
    )
    assert "the difference from u + sot" in text and "only u + a-sweep and u + swept-ssl had a search" in text


@pytest.mark.parametrize(
    ("source", "sot", "remarks"),
    [
        (
            {},
            SEARCHED,
            ["It had a search and its baseline had none", "sot had a search, and source had none"],
        ),
        (SEARCHED, {}, ["Its baseline had a search", "u + sot had no search and the baseline had one"]),
        (SEARCHED, SEARCHED, []),
    ],
)
def test_a_search_on_one_side_only_is_remarked_on(tmp_path, source, sot, remarks):
    study = invented_adaptation(tmp_path, {"source": SOURCE | source, "sot": SOT | sot}, {"t": "t"}, trials=4)
    text = words(reported(study))
    assert all(remark in text for remark in remarks) and ("had a search" in text) == bool(remarks)


def test_the_page_says_what_was_run(tmp_path):
    methods = {"sot": SOT, "big": SOT | {"encoder": "ecapa"}, "sweep": SOT | SEARCHED, "lost": SOURCE}
    study = invented_adaptation(tmp_path, methods, {"t": "t"}, trials=4)
    finals = study.finals.assign(status=np.where(study.finals["method"] == "lost", "failed", "finished"))
    finals.loc[0, "environment"] = None
    text = words(report := reported(replace(study, finals=finals)))
    for said in [
        "The encoder of big is ecapa. The encoder of sot and sweep is mlp.",
        "encoder: mlp adabn: false eta: 1.0 lr: 0.001 margin: soft mu: 0.01 plan: cost",
        "As u + sot, but encoder: ecapa u + sweep",
        "search of 4 trials, by agreement, over eta: 0.01 to 10, log",
        "u (org/u)",
        "6 final runs on a CPU",
        "Xeon, 2 cores, 8 GiB, Linux x86_64 (5 final runs)",
        "python 3.14.1 and torch 2.16.0; sergrid's commit abc123",
        "not recorded for 1 final run",
    ]:
        assert said in text
    settings = table(report, "settings").set_index(["system", "setting"])
    assert settings.at[("u + lost", "encoder"), "value"] == "mlp"
    assert settings.loc["u + sweep", "eta"].dropna().to_dict() == {"range": "0.01 to 10, log"}


def test_a_curve_joins_only_systems_that_differ_in_its_value(tmp_path):
    methods = {f"eta-{eta}": SOT | {"eta": eta, "eta_times_alpha": eta / 10} for eta in (0.0, 0.1, 1.0)}
    study = invented_adaptation(tmp_path, methods | {"other": SOT | {"eta": 3.0, "lr": 0.1}}, {"t": "t"})
    points = sensitivity_section(study.comparison())["table"]
    assert list(points.data["value"]) == [0, 0.1, 1]
    np.testing.assert_allclose(points.data["ua"], study.finals.groupby("method")["ua"].mean()[list(methods)])


def test_searches_are_counted_and_judged_after_the_fact(tmp_path, capsys):
    methods = {"sot": SOT | SEARCHED, "stuck": SOURCE | SEARCHED | {"hopeless": True}}
    study = invented_adaptation(tmp_path, methods, {"t": "t"}, seeds=1, folds=2, trials=30)
    report, whole = reported(study), study.searched.query("method == 'sot' and not pruned")
    losses = [
        fold["hindsight_ua"].max() - fold.at[fold["objective"].idxmax(), "hindsight_ua"]
        for _, fold in whole.groupby("fold")
    ]
    np.testing.assert_allclose(table(report, "winners")["loss"], [*losses, np.nan, np.nan])
    assert any(losses) and f"lost {np.mean(losses):.1f} UA to the oracle" in words(report)
    assert table(report, "trials").iloc[:, 1:].to_numpy().tolist() == [[20, 36, 2, 2], [0, 0, 58, 2]]
    for text in (words(report), shown(study.comparison(), capsys)):
        assert (
            "u + stuck has no winner on t (fold 0) and t (fold 1)" in text and "method's own values" in text
        )
    halted = replace(study, finals=study.finals.assign(status="failed"))
    assert "own values" not in words(reported(halted))


def test_the_derived_values_are_sots():
    assert set(Sot().derived()) == DERIVED


def test_a_map_of_other_runs_is_not_drawn(tmp_path):
    study = invented_adaptation(tmp_path, {"source": SOURCE, "sot": SOT}, {"t": "t"})
    points = pd.read_parquet(path := tmp_path / "embedding-map.parquet")
    points.assign(run_id=points["run_id"].mask(points["method"] == "sot", "earlier")).to_parquet(path)
    assert before_after_section(study.comparison())["unmapped"] == ["u + sot on t"]
    for spoil, reason in [
        (lambda: points.assign(run_id="earlier").to_parquet(path), "holds none of the runs"),
        (lambda: pd.DataFrame().to_parquet(path), "holds none of the runs"),
        (lambda: path.write_text("torn"), "cannot be read"),
        (path.unlink, "There is no embedding-map.parquet"),
    ]:
        spoil()
        comparison = study.comparison()
        assert reason in comparison.why_no_maps and before_after_section(comparison)["map"] is None


def test_transport_across_emotions_and_its_chance():
    labels, truth = ["a", "b", "c"], ["a", "a", "b", "", "c"]
    mass = np.random.default_rng(0).random((5, 3))
    fold = SimpleNamespace(truth=truth, problem=SimpleNamespace(target=range(5)))
    system = SimpleNamespace(fold=fold, task=SimpleNamespace(labels=labels))
    outcome = SimpleNamespace(system=system, result=SimpleNamespace(views={"transported": mass}))
    moves = [(labels[c], truth[t], share) for (t, c), share in np.ndenumerate(mass) if truth[t]]
    total = sum(share for *_, share in moves)
    across = sum(share for sent, received, share in moves if sent != received) / total
    chance = sum(x * y for (sent, _, x), (_, received, y) in product(moves, moves) if sent != received)
    expected = {"negative_transport": 100 * across, "chance_transport": 100 * chance / total**2}
    assert scoring._negative_transport(outcome) == pytest.approx(expected)


@pytest.mark.usefixtures("in_process")
def test_an_unlabelled_target_gets_shares_and_no_score(study, tmp_path, capsys):
    clips = pd.read_csv(listed := Path(study["corpora"]["phone"]["path"])).drop(columns="label")
    clips.assign(path=[listed.parent / name for name in clips["path"]]).to_csv(
        tmp_path / "c.csv", index=False
    )
    study["corpora"]["phone"] = {"reader": "csv", "path": str(tmp_path / "c.csv")}
    study["tasks"].pop("within")
    study["methods"]["sot"]["search"] = {"trials": 2, "select": "information"}
    grid.run(study, out=tmp_path / "out")
    report, rows = tmp_path / "out/report", pd.read_parquet(tmp_path / "out/predictions.parquet")
    expected = 100 * pd.crosstab(rows["method"], rows["predicted"], normalize="index")
    np.testing.assert_allclose(table(report, "predicted-1")[expected.columns], expected)
    assert "The answer The target of across has no labels, so there is no score" in words(report)
    assert (report / "figures/embedding-map.svg").exists() and not (report / "tables/scores-ua.csv").exists()
    text = capsys.readouterr().out
    assert "predictions.parquet for across" in text and "Mean rank" not in text
    assert "hindsight_ua" not in pd.read_csv(tmp_path / "out/trials.csv")

    client = store.MlflowClient(store.folder_uri(tmp_path / "out"))
    for run in store.all_runs(client, store.studies(client)[0].experiment_id):
        for tag in {"select", "mismatched"} & run.data.tags.keys():
            client.delete_tag(run.info.run_id, tag)
    untagged = read_comparison(str(tmp_path / "out"))
    assert untagged.mismatched == ["across"] and untagged.searches[0]["select"] == "information"
