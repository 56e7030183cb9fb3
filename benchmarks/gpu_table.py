"""Time extraction and training on a GPU, each beside its baseline, and print the table as Markdown.

It needs no data and no network: the audio is generated, and the upstreams have their real sizes and random
weights. So it compares times, and no accuracies.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from benchmarks.gpu_steps import milliseconds, require_gpu, without_graphs
from benchmarks.speed.eager_probe import train_on_means
from benchmarks.speed.extraction import AGAINST, clip_by_clip, spread
from benchmarks.speed.harness import Measurement, interleaved, markdown
from benchmarks.speed.sot_search import SAMPLED_TRIALS, SEEDS, TRIALS, in_process, optuna_loop
from benchmarks.speed.workers import as_a_script, cached_plan
from grid.cli.demo import write_corpus
from grid.planning.plan import Plan
from trainables import audio
from trainables.devices import as_a_worker
from trainables.features.cache import FeatureStore, Means
from trainables.features.extract import Recording, extract, plan_shards, sized_for
from trainables.methods import Probe, Sot
from trainables.results import ResultStore
from trainables.runs import execute
from trainables.upstreams.registry import Upstream, resolve

WHISPER, WAV2VEC2 = "whisper-base", "wav2vec2-base"
CLIPS, SHORTEST_SECONDS, LONGEST_SECONDS = 900, 1, 6
SPEAKERS, TAKES = 10, 6  # Of each generated corpus, which has four emotions.
PROBE, FOLDS, PROBE_SEEDS = Probe(steps=2000), 5, 9  # The probe grid has 45 models on an upstream.
ECAPA = Sot(**Sot.recipes["paper"])


def write_inputs(folder: Path) -> None:
    """Write both upstreams' checkpoints, and a source and a target corpus."""
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    sizes = {"d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8, "encoder_ffn_dim": 2048}
    whisper = transformers.WhisperConfig(**sizes, decoder_layers=1, decoder_attention_heads=8)
    for name, config, preparation in [
        (WHISPER, whisper, transformers.WhisperFeatureExtractor()),
        (WAV2VEC2, transformers.Wav2Vec2Config(), transformers.Wav2Vec2FeatureExtractor(do_normalize=False)),
    ]:
        transformers.AutoModel.from_config(config).save_pretrained(folder / name)
        preparation.save_pretrained(folder / name)
    for seed, name in enumerate(["source", "target"]):
        write_corpus(folder / name, seed, telephone=bool(seed), speakers=SPEAKERS, takes=TAKES)


def _plan(folder: Path, upstream: str, task: dict, method: dict, device: torch.device) -> Plan:
    corpora = [task[side] for side in ("source", "target") if side in task]
    study = {
        "name": "gpu",
        "corpora": {name: {"reader": "csv", "path": folder / name / "clips.csv"} for name in corpora},
        "tasks": {"task": task},
        "upstreams": [str(folder / upstream)],
        "methods": {method["method"]: method},
        "seeds": SEEDS,
    }
    return cached_plan(study, device)


def _extracted(upstream: Upstream, waves: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Extract into an empty cache, as a study's worker does."""
    names = [str(row) for row in range(len(waves))]
    recordings = [
        Recording(name, audio.Sound(name), len(wave) / audio.SAMPLE_RATE)
        for name, wave in zip(names, waves, strict=True)
    ]
    with tempfile.TemporaryDirectory() as cache, as_a_worker(device.type, threads=1):
        features = FeatureStore(Path(cache), upstream, Means())
        for shard in sized_for(device.type, list(plan_shards(dict.fromkeys(recordings, (features,))))):
            extract(shard, device, [waves[int(each.digest)] for each in shard.recordings])
        return torch.stack(features.load(names))


def _extraction(model: Path, waves: list[np.ndarray], device: torch.device) -> Measurement:
    upstream, pads = resolve(str(model)), model.name == WHISPER
    states = clip_by_clip(upstream, device)

    def by_transformers(clips: list[np.ndarray]) -> Tensor:
        return torch.stack([states(wave).mean(dim=0).cpu() for wave in clips])

    def baseline() -> None:
        with as_a_script():
            by_transformers(waves)

    compared = spread(waves, 8)
    with as_a_worker(device.type, threads=1):
        expected = by_transformers(compared)
    alike = _extracted(resolve(str(model), pad=pads, whole_clips=True), compared, device)
    gap = (alike - expected).norm() / expected.norm()
    _extracted(upstream, compared, device)  # Loads the model.
    seconds, baseline_seconds = interleaved([lambda: _extracted(upstream, waves, device), baseline], device)
    return Measurement(
        work=f"Extraction, {model.name}: {len(waves)} clips of {SHORTEST_SECONDS} to {LONGEST_SECONDS} s",
        seconds=seconds,
        against=AGAINST + ", padded to 30 s" * pads,
        baseline_seconds=baseline_seconds,
        target="8×",
        accuracy=f"features differ by {gap:.0e} of their norm, with `{'pad' if pads else 'whole_clips'}`",
    )


def extraction(folder: Path, device: torch.device) -> Iterator[Measurement]:
    """Both sides start from decoded audio and a loaded model, and end with each layer's time-mean."""
    random = np.random.default_rng(0)
    lengths = random.integers(
        SHORTEST_SECONDS * audio.SAMPLE_RATE, LONGEST_SECONDS * audio.SAMPLE_RATE, CLIPS
    )
    waves = [random.standard_normal(length, np.float32) / 10 for length in lengths]
    for name in (WHISPER, WAV2VEC2):
        yield _extraction(folder / name, waves, device)


def ecapa_step(folder: Path, device: torch.device) -> Iterator[Measurement]:
    with as_a_worker(device.type, threads=1):
        graphed = milliseconds(ECAPA, 1, folder, device, repeats=3)
        with without_graphs():
            eager = milliseconds(ECAPA, 1, folder, device, repeats=1)
    yield Measurement(
        work="SOT step, ECAPA-512",
        seconds=graphed / 1000,
        against="the same without CUDA graphs",
        baseline_seconds=eager / 1000,
        target="4 ms on an H100",
        sample=f"48 crops of 3 s. A whole fit with set-up and validation, over {ECAPA.steps:,} steps.",
    )


def probe_step(folder: Path, device: torch.device) -> Iterator[Measurement]:
    method: dict[str, Any] = {"method": "probe", "steps": PROBE.steps}
    systems = _plan(folder, WAV2VEC2, {"source": "source", "folds": FOLDS}, method, device).systems
    runs = [system.run(seed) for seed in range(PROBE_SEEDS) for system in systems]
    features, problem = systems[0].features, systems[0].fold.problem

    def ours() -> None:
        with as_a_worker(device.type, threads=1):
            execute(runs, ResultStore(folder / "probes"), device)

    def baseline() -> None:
        with as_a_script():
            train_on_means(PROBE, lambda clips: torch.stack(features.load(clips)).to(device), problem, seed=0)

    seconds, baseline_seconds = interleaved([ours, baseline], device)
    yield Measurement(
        work=f"Probe step, per model in a stack of {len(runs)}",
        seconds=seconds / len(runs) / PROBE.steps,
        against="an eager loop over time-means",
        baseline_seconds=baseline_seconds / PROBE.steps,
        target="100×",
        sample=f"On {WAV2VEC2}. Whole runs with validation and prediction, over their {PROBE.steps:,} steps.",
    )


def search(folder: Path, device: torch.device) -> Iterator[Measurement]:
    method = {"method": "sot", "recipe": "paper", "encoder": "mlp", "search": {"trials": TRIALS}}
    plan = _plan(folder, WHISPER, {"source": "source", "target": "target"}, method, device)
    seconds, _ = in_process(plan, folder / "search", device)
    baseline_seconds, _ = optuna_loop(plan.systems[0], folder / "search", device)
    yield Measurement(
        work=f"SOT search, {TRIALS} trials, `encoder: mlp`, one process",
        seconds=seconds,
        against="a plain Optuna loop over the eager step",
        baseline_seconds=baseline_seconds,
        target="20×",
        sample=f"`recipe: paper` on {WHISPER}, then the winner with {SEEDS} seeds. Only sergrid prunes. "
        f"The baseline runs {SAMPLED_TRIALS} trials, and their time is scaled.",
    )


def main() -> None:
    device = require_gpu()
    measurements: list[Measurement] = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SERGRID_CACHE"] = f"{scratch}/cache"
        write_inputs(Path(scratch))
        try:
            for row in (extraction, ecapa_step, probe_step, search):
                started = time.perf_counter()
                for measurement in row(Path(scratch), device):
                    measurements.append(measurement)
                    print(measurement, file=sys.stderr)  # In case the job is killed before the table.
                print(f"{row.__name__} took {time.perf_counter() - started:.0f} s", file=sys.stderr)
        finally:  # A row that fails should not cost the minutes of those before it.
            print(markdown(measurements, device))


if __name__ == "__main__":
    main()
