"""Work out which features a plan needs and the cache lacks."""

from collections import defaultdict
from collections.abc import Iterable

import torch

from grid.planning.plan import Plan, SystemOnFold
from grid.storage.features import SharedCache
from trainables.features.cache import FeatureStore
from trainables.features.extract import Recording, Shard, plan_shards
from trainables.upstreams.base import Upstream


def needed_clips(systems: Iterable[SystemOnFold]) -> dict[FeatureStore, set[str]]:
    """Return the digests of the clips that these systems read from each store."""
    needed: dict[FeatureStore, set[str]] = defaultdict(set)
    # Many methods read the same features of the same fold.
    pairs = [
        (each.features, system.fold)
        for system in systems
        for each in (system, system.reference, system.calibrator)
        if each
    ]
    for features, fold in dict.fromkeys(pairs):
        needed[features] |= fold.problem.clips
    return needed


def uncached(
    needed: dict[FeatureStore, set[str]], shared: SharedCache | None = None
) -> dict[FeatureStore, set[str]]:
    """Return the needed clips that are not cached. With a `shared` cache, first upload the local ones."""
    return {
        features: clips - (shared.offer(features, clips) if shared else features.cached())
        for features, clips in needed.items()
    }


def recordings(plan: Plan) -> dict[str, Recording]:
    """Return every usable clip by its digest, along with the versions that tasks have altered."""
    found, seconds = {}, {}
    for corpus in plan.corpora.values():
        clips = corpus.clips.dropna(subset="seconds")
        for digest, sound, length in zip(
            *(clips[key].tolist() for key in ("digest", "sound", "seconds")), strict=True
        ):
            found[digest] = Recording(digest, sound, length)
            seconds[sound.path, sound.span] = length
    for task in plan.tasks:
        for fold in task.folds:
            for digest, sound in fold.sounds.items():
                if digest not in found:
                    found[digest] = Recording(digest, sound, sound.seconds(seconds[sound.path, sound.span]))
    return found


def missing_shards(
    plan: Plan, systems: Iterable[SystemOnFold], shared: SharedCache | None = None
) -> list[Shard]:
    """Return the shards to extract for these systems, ordered by upstream.

    Precomputed embeddings need neither audio nor a worker, so they are copied into the cache right here.
    """
    missing = uncached(needed_clips(systems), shared)
    for features in [each for each in missing if each.upstream in plan.embeddings]:
        vectors = plan.embeddings[features.upstream]
        if clips := missing.pop(features):
            file = features.add({clip: torch.tensor(vectors[clip])[None] for clip in sorted(clips)})
            if shared:
                shared.put(features, file)
    recording_of = recordings(plan) if any(missing.values()) else {}
    lacking: dict[Upstream, dict[Recording, list[FeatureStore]]] = defaultdict(lambda: defaultdict(list))
    for features, clips in missing.items():
        for clip in clips:
            lacking[features.upstream][recording_of[clip]].append(features)
    return [shard for stores in lacking.values() for shard in plan_shards(stores)]
