"""Studies whose predictions are drawn at random, for tests of the report that need no training."""

import numpy as np
import pandas as pd

from analysis.scores import accuracies, count_classes
from analysis.tracked import TrackedStudy

EMOTIONS = ["neutral", "happy", "angry", "sad"]


def invented_study(folder, upstreams, tasks, labels=EMOTIONS, seeds=2, failed=lambda upstream, task: False):
    """`tasks` maps a name to its numbers of speakers and clips. Later upstreams are better and slower."""
    random = np.random.default_rng(0)
    runs, tables = [], []
    for task, (speakers, clips) in tasks.items():
        truth = np.arange(clips) % len(labels)
        speaker = random.permutation(clips) % max(speakers, 1)
        ease = random.normal(0, 0.06, max(speakers, 1))[speaker] + random.normal(0, 0.1, len(labels))[truth]
        test = pd.DataFrame({"clip": [f"{n}.wav" for n in range(clips)], "label": np.array(labels)[truth]})
        test["speaker"] = pd.array([f"s{n}" if speakers else None for n in speaker], dtype="str")
        for index, upstream in enumerate(upstreams):
            skill = 0.3 + 0.4 * index / len(upstreams) + random.normal(0, 0.03)
            for seed in range(seeds):
                place = {"task": task, "upstream": upstream, "method": "probe", "fold": 0, "seed": seed}
                run = place | {"kind": "final", "system": f"{upstream} + probe", "folds": 1, "target": task}
                run |= {"algorithm": "probe", "model": upstream, "protocol": task, "data": f"{clips} clips."}
                if failed(upstream, task):
                    runs.append(run | {"status": "failed", "error": "MemoryError: no room"})
                    continue
                guess = np.where(random.random(clips) < skill + ease, truth, random.permutation(truth))
                predicted = np.array(labels)[guess]
                counts = count_classes(test["label"].to_numpy(), predicted)
                run |= {"status": "finished", "class_counts": counts, **accuracies(counts)}
                run["layer_weights"] = list(random.dirichlet(np.full((13, 25, 1, 4)[index % 4], 50)))
                run["cost"] = {"hardware": "2 CPU threads", "seconds": 1.4**index, "audio_seconds": 900}
                runs.append(run)
                tables.append(test.assign(**place, predicted=predicted))
    folder.mkdir(parents=True, exist_ok=True)
    if tables:
        table = pd.concat(tables, ignore_index=True)
        chances = pd.DataFrame(np.float32(0), index=table.index, columns=[f"p_{label}" for label in labels])
        table.join(chances).to_parquet(folder / "predictions.parquet")
    return TrackedStudy.of("invented", "Predictions drawn at random.", runs, folder)
