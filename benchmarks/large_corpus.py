"""A run's processor time and peak anonymous memory on random features of a large corpus. Linux only.

python -m benchmarks.large_corpus METHOD CLIPS [LAYERS WIDTH]

The features go to a temporary folder: at the default size, 100 kB a clip for means and 600 kB for frames.
"""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import torch

from trainables import devices
from trainables.features.cache import FeatureStore, Frames
from trainables.methods import Auto, Coral, Linear, Method, Probe, Sot
from trainables.problem import Labelled, Problem
from trainables.results import ResultStore
from trainables.runs import Run, execute
from trainables.upstreams.registry import Upstream

METHODS: dict[str, Method] = {
    "probe": Probe(steps=1000),
    "sot": Sot(),
    "sot-paper": Sot(**Sot.recipes["paper"] | {"encoder": "mlp"}),  # On frames.
    "linear": Linear(),
    "coral": Coral(),
    "auto": Auto(),
}
CLASSES, CLIP_FRAMES, SHARD_CLIPS, SPEAKER_CLIPS = 4, 300, 250, 50


def invent(features: FeatureStore, clips: int) -> Problem:
    """Cache random features, and split them: 60% training, 15% validation and 25% target."""
    upstream, names = features.upstream, tuple(f"{n:07}" for n in range(clips))
    centres = torch.randn(CLASSES, 1, upstream.width) / 10
    for start in range(0, clips, SHARD_CLIPS):
        numbers = range(start, min(clips, start + SHARD_CLIPS))
        if isinstance(features.kind, Frames):
            frames = torch.randn(CLIP_FRAMES, 1, upstream.width)
            shard = [(frames + centres[n % CLASSES]).half() for n in numbers]
        else:
            shard = [torch.randn(upstream.layers, upstream.width) + centres[n % CLASSES] for n in numbers]
        features.add({names[n]: tensor for n, tensor in zip(numbers, shard, strict=True)})
    labels, held, tested = tuple(n % CLASSES for n in range(clips)), clips * 3 // 5, clips * 3 // 4
    train, validation = (Labelled(names[part], labels[part]) for part in (slice(held), slice(held, tested)))
    source, target = (tuple(n // SPEAKER_CLIPS for n in range(size)) for size in (tested, clips - tested))
    return Problem(CLASSES, train, validation, names[tested:], target, source_speakers=source)


def anonymous_bytes() -> int:
    """Return the resident memory without mapped files, whose pages the system can reclaim."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=METHODS)
    parser.add_argument("clips", type=int)
    parser.add_argument("layers", type=int, nargs="?", default=25)
    parser.add_argument("width", type=int, nargs="?", default=1024)
    arguments = parser.parse_args()
    method, device = METHODS[arguments.method], devices.prepare("cpu", threads=1)
    upstream = Upstream(family="wavlm", layers=arguments.layers, width=arguments.width, frames_per_second=50)
    peak = 0

    def watch() -> None:
        nonlocal peak
        while True:
            peak = max(peak, anonymous_bytes())
            time.sleep(0.02)

    with tempfile.TemporaryDirectory() as folder:
        features = FeatureStore(Path(folder), upstream, method.feature_kind)
        run = Run(method, features, invent(features, arguments.clips), seed=0)
        threading.Thread(target=watch, daemon=True).start()
        started = time.process_time()
        execute([run], ResultStore(Path(folder)), device)
        seconds = time.process_time() - started
    print(f"{arguments.method}, {arguments.clips:,} clips: {seconds:.0f} s, {peak / 2**30:.2f} GiB")


if __name__ == "__main__":
    main()
