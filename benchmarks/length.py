"""Whether a clip's length changes its label: short clips against the same speech joined into long ones.

python -m benchmarks.length UPSTREAM CORPUS [--whole-clips]

The corpus must be in $SERGRID_DATA. Its five speaker-disjoint folds are pooled.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch

from grid.config.loading import load_study
from grid.planning.missing_features import missing_shards
from grid.planning.plan import Plan, SystemOnFold, make_plan
from trainables import audio, devices
from trainables.features.extract import extract
from trainables.metrics import unweighted_accuracy
from trainables.problem import Labelled, Problem
from trainables.training.monitor import Monitor

SECONDS = (10, 25, 60)
METHODS = {"linear": {}, "probe": {"steps": 2000}, "source": {"recipe": "paper", "encoder": "mlp"}}
CPU = torch.device("cpu")


def write_joined(clips: pd.DataFrame, seconds: int, folder: Path) -> Path:
    """Join each speaker's speech of one emotion into clips of this length, repeating it if too short."""
    rows, samples = [], seconds * audio.SAMPLE_RATE
    for (speaker, label), own in clips.groupby(["speaker", "label"]):
        speech = np.concatenate(list(map(audio.load, own["sound"])))
        for number, wave in enumerate(np.resize(speech, (max(1, round(len(speech) / samples)), samples))):
            rows.append(
                {"path": f"{seconds}-{speaker}-{label}-{number}.wav", "label": label, "speaker": speaker}
            )
            soundfile.write(folder / rows[-1]["path"], wave, audio.SAMPLE_RATE)
    pd.DataFrame(rows).to_csv(table := folder / f"{seconds}.csv", index=False)
    return table


def predicted(system: SystemOnFold, problem: Problem, tests: dict[str, Labelled]) -> dict[str, np.ndarray]:
    clips = problem.clips.union(*(test.clips for test in tests.values()))
    inputs = system.method.inputs(system.features, sorted(clips), CPU)
    [fitted] = system.method.fit(inputs, [(problem, 0)], Monitor())
    return {name: system.method.predict(fitted.weights, inputs, test.clips) for name, test in tests.items()}


def compare(plan: Plan) -> pd.DataFrame:
    task = plan.tasks[0]
    tables = {
        name: corpus.clips[corpus.clips["label"].isin(task.labels)] for name, corpus in plan.corpora.items()
    }
    # There are few long clips, so training on them is also compared with equally few short ones.
    tables["as few short"] = tables["short"].groupby(["speaker", "label"]).sample(1, random_state=0)
    speaker_of = tables["short"].set_index("digest")["speaker"]

    def of_speakers(name: str, like: tuple[str, ...]) -> Labelled:
        clips = tables[name][tables[name]["speaker"].isin(speaker_of[list(like)])]
        return Labelled(tuple(clips["digest"]), tuple(clips["label"].map(task.labels.index)))

    folds = defaultdict(list)
    for system in (system for system in plan.systems if system.task is task):
        whole = system.fold.problem
        for trained in tables:
            train, validation = (of_speakers(trained, side.clips) for side in (whole.train, whole.validation))
            names = plan.corpora if trained == "short" else ["short"]
            tests = {name: of_speakers(name, whole.target) for name in names}
            for name, found in predicted(
                system, replace(whole, train=train, validation=validation), tests
            ).items():
                folds[trained, name, system.name].append((tests[name].labels, found))
    scores = {
        key: unweighted_accuracy(*map(np.concatenate, zip(*parts, strict=True)))
        for key, parts in folds.items()
    }
    return pd.Series(scores).rename_axis(["trained on", "tested on", None]).unstack(sort=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream")
    parser.add_argument("corpus")
    parser.add_argument("--whole-clips", action="store_true")
    arguments = parser.parse_args()
    devices.prepare("cpu", threads=1)
    study = {"upstreams": [arguments.upstream], "whole_clips": arguments.whole_clips, "methods": METHODS}
    own = load_study(study | {"corpora": [arguments.corpus], "tasks": {"all": {"source": arguments.corpus}}})
    clips = make_plan(own).corpora[arguments.corpus].clips.query("label in @own.labels")
    with tempfile.TemporaryDirectory() as folder:
        corpora = {"short": own.corpora[arguments.corpus].model_dump(include={"reader", "path"})}
        corpora |= {
            f"{n} s": {"reader": "csv", "path": write_joined(clips, n, Path(folder))} for n in SECONDS
        }
        tasks = {name: {"source": name} for name in corpora}
        plan = make_plan(load_study(study | {"corpora": corpora, "tasks": tasks}))
        for shard in missing_shards(plan, plan.systems):
            extract(shard, CPU)
    print(compare(plan).round(1).to_string())


if __name__ == "__main__":
    main()
