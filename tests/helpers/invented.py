"""Studies whose predictions are drawn at random, for tests of the report that need no training."""

import html
import re
from itertools import product

import numpy as np
import pandas as pd

from analysis.report import write_report
from analysis.sources.tracked import TrackedStudy
from analysis.statistics.scores import accuracies, count_classes

EMOTIONS = ["neutral", "happy", "angry", "sad"]
SOURCE = {"algorithm": "source", "adabn": False, "encoder": "mlp", "lr": 0.001}
SOT = SOURCE | {"algorithm": "sot", "eta": 1.0, "mu": 0.01, "margin": "soft", "plan": "cost"}
WIDE, LAYERS = {"low": 0.01, "high": 10, "log": True}, {"choices": ["mean", 2, "<b>&"]}
ENVIRONMENT = {
    "versions": {"python": "3.14.1", "torch": "2.16.0"},
    "commit": "abc123",
    "machine": {"system": "Linux x86_64", "cpu": "Xeon", "cores": 2, "memory_gib": 8},
}


def invented_study(folder, upstreams, tasks, labels=EMOTIONS, seeds=2, failed=lambda upstream, task: False):
    """`tasks` maps a name to its numbers of speakers and clips. Later upstreams are better and slower."""
    random = np.random.default_rng(0)
    runs, tables = [], []
    for task, (speakers, clips) in tasks.items():
        test = _test_clips(random, speakers, clips, labels)
        for index, upstream in enumerate(upstreams):
            skill = 0.3 + 0.4 * index / len(upstreams) + random.normal(0, 0.03)
            for seed in range(seeds):
                place = {"task": task, "upstream": upstream, "method": "probe", "fold": 0, "seed": seed}
                run = place | {"kind": "final", "system": f"{upstream} + probe", "folds": 1, "target": task}
                run |= {"algorithm": "probe", "model": upstream, "protocol": task, "data": f"{clips} clips."}
                run["settings"] = {}
                if failed(upstream, task):
                    runs.append(run | {"status": "failed", "error": "MemoryError: no room"})
                    continue
                predicted = _guesses(random, test, skill)
                counts = count_classes(test["label"].to_numpy(), predicted)
                run |= {"status": "finished", "class_counts": counts, **accuracies(counts)}
                run["layer_weights"] = list(random.dirichlet(np.full((13, 25, 1, 4)[index % 4], 50)))
                run["cost"] = {"hardware": "2 CPU threads", "seconds": 1.4**index, "audio_seconds": 900}
                runs.append(run)
                tables.append(test.assign(**place, predicted=predicted))
    _write_predictions(folder, tables, labels)
    return TrackedStudy.of("invented", "Predictions drawn at random.", runs, folder)


def invented_adaptation(folder, methods, tasks, labels=EMOTIONS, seeds=2, folds=1, trials=16, clips=160):
    """`methods` maps a name to its settings, with a `skill` and, if searched, a `select`.

    `tasks` maps a name to its target corpus, which has no labels if it is named `unlabelled`. Only `eta`
    matters to a search, and every trial of a method that is `hopeless` collapses.
    """
    random = np.random.default_rng(0)
    targets = {name: _test_clips(random, 10, clips, labels) for name in dict.fromkeys(tasks.values())}
    runs, tables, maps = [], [], []
    for (task, target), (method, given), fold in product(tasks.items(), methods.items(), range(folds)):
        settings = dict(given)
        skill, select = settings.pop("skill", 0.4), settings.pop("select", "none")
        hopeless, labelled = settings.pop("hopeless", False), target != "unlabelled"
        test = targets[target][targets[target]["speaker"].str[1:].astype(int) % folds == fold]
        system = {"task": task, "upstream": "u", "method": method, "fold": fold}
        shared = system | {"system": f"u + {method}", "folds": folds, "target": target, "select": select}
        shared |= {"algorithm": settings["algorithm"], "status": "finished", "data": f"{clips} clips."}
        shared["settings"] = {name: str(value) for name, value in settings.items()}
        if select != "none":
            names = ["eta", "mu", "lr"] if settings.get("eta") else ["lr"]
            shared["ranges"] = dict.fromkeys(names, WIDE) | {"layers": LAYERS}
            runs += [shared | each for each in _trials(random, trials, names, labelled, hopeless)]
        for seed in range(seeds):
            predicted = _guesses(random, test, skill)
            counts = count_classes(test["label"], predicted) if labelled else {}
            run = {"kind": "final", "seed": seed, "run_id": str(len(runs)), "mismatched": True}
            run |= {"class_counts": counts, "layer_weights": [], **accuracies(counts)}
            run |= {"model": "org/u", "device": "cpu", "environment": ENVIRONMENT}
            if not labelled:
                run["predicted_counts"] = {label: int((predicted == label).sum()) for label in labels}
            elif settings["algorithm"] == "sot":
                run |= {"negative_transport": random.uniform(20, 60), "chance_transport": 75.0}
            runs.append(shared | run)
            seen = test if labelled else test.assign(label=None)
            tables.append(seen.assign(**system, seed=seed, predicted=predicted))
            for domain, shift in {"source": 0, "target": 4 - 5 * skill}.items() if fold == seed == 0 else ():
                angle = 2 * np.pi * test["label"].map(labels.index) / len(labels)
                x, y = random.normal([3 * np.cos(angle) + shift, 3 * np.sin(angle)])
                label = test["label"].to_numpy() if labelled or domain == "source" else ""
                point = {"seed": seed, "run_id": run["run_id"], "domain": domain, "label": label}
                maps.append(pd.DataFrame(system | point | {"x": x, "y": y}))
    _write_predictions(folder, tables, labels)
    pd.concat(maps).to_parquet(folder / "embedding-map.parquet", index=False)
    return TrackedStudy.of("invented", "Predictions drawn at random.", runs, folder)


def reported(study):
    write_report(study.comparison(), study.folder / "report")
    return study.folder / "report"


def words(report):
    page = (report / "index.html").read_text()
    page = re.sub(r"<svg/>|<(style|svg).*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page)).split())


def _trials(random, number, names, labelled, hopeless):
    """Trial 1 fails, trial 2 collapses, and of the others every third runs in full."""
    trials = []
    for index in range(number):
        values = {name: 10 ** random.uniform(-2, 1) for name in names}
        values["layers"] = LAYERS["choices"][random.integers(3)]
        merit = 70 - 8 * abs(np.log10(values.get("eta", 1)) + 1) + random.normal()
        collapsed, whole = hopeless or index == 2, index % 3 == 0
        trial = {"kind": "trial", "seed": 0, "trial": index, "pruned": not whole, "collapsed": collapsed}
        trial["searched"] = values | ({"eta_times_alpha": values["eta"] / 10} if "eta" in values else {})
        if index == 1:
            trial |= {"status": "failed", "error": "the loss is not finite", "collapsed": False}
        else:
            trial["screened"] = merit - 3 - 200 * collapsed
        if whole:
            trial["objective"] = merit - 200 * collapsed
            trial["hindsight_ua"] = merit + random.normal(-8, 3) if labelled else None
        trials.append(trial)
    max(trials, key=lambda trial: trial.get("objective", -np.inf))["winner"] = not hopeless
    return trials


def _test_clips(random, speakers, clips, labels):
    truth = np.arange(clips) % len(labels)
    speaker = random.permutation(clips) % max(speakers, 1)
    ease = random.normal(0, 0.06, max(speakers, 1))[speaker] + random.normal(0, 0.1, len(labels))[truth]
    test = pd.DataFrame({"clip": [f"{n}.wav" for n in range(clips)], "label": np.array(labels)[truth]})
    return test.assign(speaker=pd.array([f"s{n}" if speakers else None for n in speaker], "str"), ease=ease)


def _guesses(random, test, skill):
    truth = test["label"].to_numpy()
    return np.where(random.random(len(test)) < skill + test["ease"], truth, random.permutation(truth))


def _write_predictions(folder, tables, labels):
    folder.mkdir(parents=True, exist_ok=True)
    if tables:
        table = pd.concat(tables, ignore_index=True)
        chances = pd.DataFrame(np.float32(0), index=table.index, columns=[f"p_{label}" for label in labels])
        table.join(chances).to_parquet(folder / "predictions.parquet")
