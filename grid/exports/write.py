"""`sergrid export`: choose a system of a study, and write it to a folder."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors.numpy import save

from analysis.sources.predictions import FILE as PREDICTIONS
from analysis.tables import listing
from grid import terminal
from grid.config.loading import save_study
from grid.config.study import MethodSpec, Study, UpstreamSpec
from grid.execution.scoring import predictions
from grid.exports import layout, pyfunc
from grid.exports.adaptation import study_target
from grid.exports.bundling import bundle_checkpoint, bundle_plugins
from grid.exports.choice import choose, is_oracle, read_entries, read_study
from grid.exports.onnx import EXAMPLE, require_convertible, write_onnx
from grid.exports.provenance import describe
from grid.exports.stored import read_model
from grid.exports.training import Trained, from_source, trained_model
from grid.planning.bandwidth import narrowband_share
from grid.planning.plan import Plan
from grid.planning.sources import labelled_sources
from grid.storage.folder import STUDY, StudyFolder
from grid.winners import MOST_METHODS

HEADER = "# Written by `sergrid export`. Running this study reproduces the predictions.parquet beside it.\n"
LONGEST_NAME, LONGEST_DESCRIPTION = 190, 3800
ORACLE = "Test labels steered the search for its settings, so its scores are optimistic."


def write_export(
    source: Path,
    out: Path,
    task: str | None,
    upstream: str | None,
    method: str | None,
    overrides: Sequence[str],
    onnx: bool = False,
) -> dict[str, Any]:
    source, out = source.expanduser(), out.expanduser()
    layout.require_vacant(out)
    study, study_folder = read_study(source, task, upstream, method, overrides), StudyFolder(source.resolve())
    choice = choose(study, study_folder, method_named=method is not None)
    if onnx:
        first = choice.first_seed[0].run
        require_convertible(first.method, first.features.upstream)
    with layout.building(out.resolve()) as folder:
        trained = trained_model(choice, study_folder.results)
        fixed = _fixed_study(study, trained)
        if trained.run.features.upstream.source:
            bundle_checkpoint(trained.run.features.upstream, folder / layout.UPSTREAM)
        bundle_plugins(trained.run, folder / layout.PLUGINS)
        (folder / layout.WEIGHTS).write_bytes(save(trained.weights))
        model = _model(fixed, trained, choice.plan)
        if learned := from_source(trained, choice.plan):
            (folder / layout.SOURCE).write_bytes(save(learned))
            model["study_target"] = study_target(trained.run.problem)
        layout.write_json(folder / layout.MODEL, model)
        save_study(fixed, folder / STUDY, HEADER)
        predictions(trained.reproduced).to_parquet(folder / PREDICTIONS, index=False)
        pyfunc.write_flavor(folder)
        provenance = {"format": layout.FORMAT, **describe(choice, trained), "sha256": layout.hashes(folder)}
        layout.write_json(folder / layout.PROVENANCE, provenance)
        if onnx:
            with terminal.waiting("Converting to ONNX"):
                write_onnx(read_model(folder, trust_code=True), folder)  # Any code is the study's own.
    _show(provenance, fixed)
    _show_winners_left(provenance, source, out, overrides)
    _show_uses(fixed, out)
    if onnx:
        terminal.say(f"Without PyTorch: python {shlex.quote(str(out / EXAMPLE))} CLIP.wav")
    return provenance


def _fixed_study(study: Study, trained: Trained) -> Study:
    """Return the study that reproduces the export: one system, with no search or storage."""
    first = trained.tested[0]
    system, upstream = first.system, first.system.features.upstream
    bundled = UpstreamSpec.model_construct(
        name=system.upstream,
        model=f"./{layout.UPSTREAM}" if upstream.source else system.model,
        normalize=upstream.normalize,
        pad=upstream.pad,
    )
    return Study.model_construct(
        # Under the study's own name, a rerun would land in the study's folder.
        name=f"{study.name[:LONGEST_NAME]}-export",
        description=" ".join([study.description[:LONGEST_DESCRIPTION], _caveat(study, trained)]).strip(),
        labels=study.labels,
        corpora={name: study.corpora[name] for name in (*system.task.sources, system.task.target)},
        tasks=study.tasks,
        plugin_path=Path(layout.PLUGINS) if upstream.code or first.run.method.code else None,
        upstreams=[bundled],
        whole_clips=study.whole_clips,
        detect_speech=study.detect_speech,
        methods={system.name: MethodSpec.model_construct(settings=first.run.method, search=None)},
        seeds=list(dict.fromkeys(outcome.run.seed for outcome in trained.reproduced)),
        device="cpu" if first.result.device == "cpu" else "auto",
        workers=study.workers,
        threads=study.threads,
        checkpoint_seconds=study.checkpoint_seconds,
        storage=None,
        tracking=None,
    )


def _caveat(study: Study, trained: Trained) -> str:
    """Return a warning for the report of a rerun, which cannot see the search behind the fixed values."""
    first = trained.tested[0]
    if is_oracle(study.methods[first.system.name]):
        return ORACLE
    if first.trial and len(trained.tested) > 1:
        return "Its settings were chosen on speakers that later folds test, so its scores are optimistic."
    return ""


def _model(fixed: Study, trained: Trained, plan: Plan) -> dict[str, Any]:
    """Return the content of model.json: all that a prediction needs besides the weights."""
    method, task = trained.run.method, trained.tested[0].system.task
    sources = labelled_sources(task.sources, task.labels, plan.corpora)
    upstream = fixed.upstreams[0].model_dump(exclude={"name", "embeddings"})
    if trained.run.features.upstream.code:
        upstream["revision"] = trained.run.features.upstream.revision
    return {
        "labels": task.labels,
        "upstream": upstream | {"whole_clips": fixed.whole_clips},
        "method": method.name,
        "settings": asdict(method),
        "narrowband_share": narrowband_share(pd.concat(sources.values())),
        "detect_speech": task.detects_speech,
        "logit_factor": trained.calibration.factor,
        "speakers": trained.fold.speakers if method.reads_speakers else [],
    }


def _show(provenance: dict[str, Any], fixed: Study) -> None:
    choice, task = provenance["choice"], provenance["task"]
    terminal.say(f"Exported {provenance['upstream']} + {provenance['method']} on {task}: {choice['reason']}.")
    if search := choice["search"]:
        fold = f" in fold {search['fold']}" * (fixed.tasks[task].target is None)
        terminal.say(
            f"Its search had no winner{fold}, so it has the method's own values."
            if search["trial"] is None
            else f"It has the values of its search's winner{fold}, trial {search['trial']}."
        )
    terminal.say(provenance["training"]["how"])
    terminal.say(f"Its probabilities are {provenance['training']['probabilities']}.")
    for passed_over, why in choice["passed_over"].items():
        terminal.say(f"Passed over {passed_over}: {why}.")
    if lacking := [str(seed) for seed in provenance["seeds"] if seed not in fixed.seeds]:
        terminal.say(
            f"Its study and scores leave out seeds that failed or did not finish: {listing(lacking)}."
        )
    if choice["steered_by_test_labels"]:
        terminal.say(ORACLE)
    if fixed.tasks[task].degraded:
        terminal.say(
            "The task degrades its test clips. Validation clips are clean, and predict alters no audio."
        )


def _show_winners_left(provenance: dict[str, Any], source: Path, out: Path, overrides: Sequence[str]) -> None:
    """If a system without a search was taken, say how to take the winners of the study's searches."""
    searched = [name for name in read_entries(source).searched if name != provenance["method"]]
    if provenance["choice"]["search"] or not searched:
        return
    terminal.say(f"This is not a search's winner: {provenance['method']} has no search. To export a winner:")
    for number, name in enumerate(searched[:MOST_METHODS], 1):
        beside = f"{out}-winner" + f"-{number}" * (len(searched) > 1)
        system = provenance["task"], provenance["upstream"], name
        terminal.say(f"  {terminal.export_command(source, *system, beside, overrides)}")
    if others := searched[MOST_METHODS:]:
        terminal.say(f"  or the same with {listing(others)}")


def _show_uses(fixed: Study, out: Path) -> None:
    consent = " --trust-code" if fixed.plugin_path else ""
    terminal.say(f"Use it:        sergrid predict{consent} {shlex.quote(str(out))} AUDIO...")
    terminal.say(f"Reproduce it:  sergrid run{consent} {shlex.quote(str(out / STUDY))}")
