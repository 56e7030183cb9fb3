"""Record where an export came from. Test scores are read only here, after the system has been chosen."""

import platform
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import pandas as pd
import torch

from analysis.statistics.scores import accuracies, count_classes
from grid import environment
from grid.execution.scoring import predictions
from grid.exports.choice import Choice, is_oracle
from grid.exports.training import Trained
from trainables.files import fingerprint


def describe(choice: Choice, trained: Trained) -> dict[str, Any]:
    first, study = choice.first_seed[0], choice.plan.study
    system, problem = first.system, trained.run.problem
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "study": study.name,
        "task": system.task.name,
        "upstream": system.upstream,
        "method": system.name,
        "choice": {
            "reason": choice.reason,
            "steered_by_test_labels": is_oracle(study.methods[system.name]),
            "validation_ua": choice.validation_ua,
            "passed_over": choice.passed_over,
            "search": system.search and {"select": system.search[0].select, **_winner(choice)},
        },
        "training": {
            "how": trained.how,
            "seed": trained.run.seed,
            "run_id": trained.run.id,
            "probabilities": trained.calibration.how,
        },
        "seeds": study.seeds,
        "scores": _test_scores(choice),
        "data": {
            "summary": system.task.summary,
            "labelled_clips": len(set(problem.source.clips)),
            "target_clips": len(problem.target),
            "hashes": {
                name: fingerprint(sorted(corpus.clips[["digest", "label", "speaker"]].to_numpy().tolist()))
                for name, corpus in choice.plan.corpora.items()
            },
        },
        "checkpoint": {
            key: value for key, value in asdict(system.features.upstream).items() if key != "code"
        },
        "versions": environment.versions(),
        "commit": environment.commit(),
        "hardware": {
            "devices": sorted({outcome.result.device for outcome in trained.tested}),
            "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
            "threads": study.threads,
        },
    }


def _winner(choice: Choice) -> dict[str, Any]:
    """Describe the winning trial. There is none if every trial diverged or collapsed."""
    first = choice.first_seed[0]
    won = {"trial": first.trial.number, "values": first.trial.values} if first.trial else {"trial": None}
    return {"fold": first.system.fold.number, **won}


def _test_scores(choice: Choice) -> dict[str, float]:
    """Score as the report does: pool the folds, then average the seeds. Empty without test labels."""
    scored = predictions(choice.outcomes).dropna(subset="label")
    seeds = [count_classes(*rows[["label", "predicted"]].to_numpy().T) for _, rows in scored.groupby("seed")]
    return pd.DataFrame(map(accuracies, seeds)).mean().to_dict()
