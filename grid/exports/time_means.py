"""`grid.features`: the time-means of audio files, through the feature cache and without a study."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch

from grid.config import shorthands
from grid.config.loading import validated
from grid.config.study import UpstreamSpec
from grid.exports.clips import given_clips
from grid.exports.model import require_device
from grid.exports.recordings import identified
from grid.planning.plan import resolve_upstream
from trainables.audio import Sound
from trainables.corpora.audio_index import AudioIndex
from trainables.devices import as_a_worker, worker_threads
from trainables.errors import InputError
from trainables.features.cache import FeatureStore, Means, cache_root
from trainables.features.extract import extract, plan_shards
from trainables.writable import require_writable_cache

_ENTRY: Any = Annotated[UpstreamSpec, shorthands.UPSTREAM]


def time_means(audio: Any, entry: Any, whole_clips: bool, device: str) -> np.ndarray:
    """Return [clips, layers, width] for an entry of `upstreams`, extracting only what the cache lacks."""
    require_device(device)
    spec = validated(_ENTRY, entry, "the upstream is not valid", Path.cwd())
    if spec.embeddings:
        raise InputError("`embeddings` cannot be computed from audio; give a `model`")
    sounds = [Sound(str(Path(clip.path).expanduser().absolute())) for clip in given_clips(audio)]
    recordings = identified(sounds, AudioIndex.of(Path.cwd(), cache_root()))
    store = FeatureStore(cache_root(), resolve_upstream(spec, whole_clips, Path.cwd()), Means())
    cached = store.cached()
    if missing := {each.digest: each for each in recordings if each.digest not in cached}:
        require_writable_cache(store.folder)
        threads = torch.get_num_threads() if device == "cpu" else 1
        # One thread computes each batch, so the cache gets the same bits as from a study's worker.
        with as_a_worker(device, threads=1) as prepared, worker_threads(device, threads) as pool:
            for shard in plan_shards(dict.fromkeys(missing.values(), (store,))):
                extract(shard, prepared, each=pool.map)
    means = np.empty((len(recordings), store.upstream.layers, store.upstream.width), np.float32)
    for row, tensor in enumerate(store.load([each.digest for each in recordings])):
        means[row] = tensor.numpy()
    return means
