"""`auto` on uneven targets, and the choice of its recipe with one corpus left out.

python benchmarks/auto.py [UPSTREAM] [--recipes]

It resamples the targets of `open-transfer`, whose corpora must be in $SERGRID_DATA.
"""

import argparse
from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from grid.needs import missing_shards
from grid.plan import Cell, make_plan
from grid.study_file import load_study
from search_spaces import STUDIES, read_yaml
from trainables import devices
from trainables.features.extract import extract
from trainables.methods import Auto, Standardize
from trainables.metrics import unweighted_accuracy
from trainables.networks.inputs import TimeMeans

DRAWS = 4
FAINT = 0.4  # Of the distance between the emotions, what is left in a faint target.
TOLERANCE = 2
RECIPES = {
    "no self-training": Auto(rounds=0),
    "no speakers": Auto(use_speakers=False),
    **{f"anchor {anchor}": Auto(anchor=anchor) for anchor in (0.1, 0.5, 1)},
    "target_penalty 1": Auto(target_penalty=1),
    "penalty 0.01": Auto(penalty=0.01),
}


def targets(cell: Cell) -> Iterator[tuple[str, pd.DataFrame]]:
    """Tables of `clip, speaker, label`. Other emotions have the label -1."""
    problem, classes = cell.fold.problem, cell.fold.problem.classes
    labels = pd.Index(cell.task.labels).get_indexer([cell.fold.truth[clip] for clip in problem.target])
    everything = pd.DataFrame({"clip": problem.target, "speaker": problem.target_speakers, "label": labels})
    clips = everything.query("label >= 0")
    neutral, emotional = clips.query("label == 0"), clips.query("label > 0")
    yield "as it is", clips
    yield "no speaker ids", clips.assign(speaker=0)
    yield "other emotions kept", everything
    for draw in range(DRAWS):
        yield "70% neutral", pd.concat([neutral, emotional.sample(len(neutral) * 3 // 7, random_state=draw)])
        yield "a class is absent", clips[clips["label"] != draw % classes]
        shown = np.random.default_rng(draw).permutation(clips["speaker"].max() + 1) % classes
        yield "one emotion per speaker", clips[clips["label"] == shown[clips["speaker"]]]
    yield "faint", clips
    yield "faint, no speaker ids", clips.assign(speaker=0)


def fainter(inputs: TimeMeans, table: pd.DataFrame) -> TimeMeans:
    """The clips with each emotion's mean drawn towards the others: a stand-in for natural speech."""
    faint = copy(inputs)
    faint.table = inputs.table.clone()
    centre = inputs.table[:, inputs.rows(list(table["clip"]))].mean(dim=1, keepdim=True)
    for _, clips in table.groupby("label")["clip"]:
        rows = inputs.rows(list(clips))
        faint.table[:, rows] -= (1 - FAINT) * (inputs.table[:, rows].mean(dim=1, keepdim=True) - centre)
    return faint


def scores(cell: Cell, recipes: dict[str, Auto], device: torch.device) -> Iterator[dict[str, object]]:
    whole = cell.fold.problem
    inputs = TimeMeans(cell.features, sorted(whole.clips), device)
    control = Standardize()
    unadapted = control.solve(inputs, whole).weights
    directions = {name: auto.on_source(inputs, whole.source, whole.classes) for name, auto in recipes.items()}
    for kind, table in targets(cell):
        clips, scored = tuple(table["clip"]), table["label"].to_numpy() >= 0
        speakers = () if "no speaker ids" in kind else tuple(pd.factorize(table["speaker"])[0].tolist())
        problem = replace(whole, target=clips, target_speakers=speakers)
        seen = fainter(inputs, table) if "faint" in kind else inputs
        models = {name: auto.adapt(directions[name], seen, problem) for name, auto in recipes.items()}
        models["standardize"] = control.with_statistics_of(unadapted, seen, clips)
        for name, weights in models.items():
            probabilities = control.predict(weights, seen, clips, speakers)[scored]
            ua = unweighted_accuracy(table["label"][scored].tolist(), probabilities)
            yield {
                "source": cell.task.source,
                "target": cell.task.target,
                "kind": kind,
                "method": name,
                "ua": ua,
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", nargs="?", default="whisper-base")
    parser.add_argument("--recipes", action="store_true")
    arguments = parser.parse_args()
    device = devices.prepare("cuda" if torch.cuda.is_available() else "cpu", threads=1)
    study = read_yaml(STUDIES["open-transfer"]) | {"upstreams": [arguments.upstream], "methods": ["auto"]}
    for task in study["tasks"].values():
        task["keep_other_emotions"] = True
    plan = make_plan(load_study(study))
    for shard in missing_shards(plan, plan.cells):
        extract(shard, device)
    recipes = {"auto": Auto()} | (RECIPES if arguments.recipes else {})
    rows = pd.DataFrame(row for cell in plan.cells for row in scores(cell, recipes, device))
    table = rows.pivot_table("ua", ["kind", "source", "target"], "method", sort=False)
    least_gain = (table["auto"] - table["standardize"]).groupby("kind", sort=False).min()
    print(table.groupby("kind", sort=False).mean().assign(least_gain=least_gain).round(1).to_string())
    for corpus in plan.corpora if arguments.recipes else ():
        others = table.query("source != @corpus and target != @corpus")
        gains = others[list(recipes)].sub(others["standardize"], axis="index")
        # The best on average of those that never lose much; failing that, the one that loses least.
        safe = gains.loc[:, gains.min() >= -TOLERANCE]
        chosen = (gains.min() if safe.empty else safe.mean()).idxmax()
        held = table.query("target == @corpus")[list({"auto": 0, chosen: 0, "standardize": 0})]
        print(f"\nWithout {corpus}, the choice is `{chosen}`. On {corpus}:")
        print(held.groupby("kind", sort=False).mean().round(1).to_string())


if __name__ == "__main__":
    main()
