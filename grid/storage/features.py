"""The feature cache in the storage. Each node copies to its own cache the shards that it reads."""

from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from safetensors import SafetensorError

from grid.storage.remote import Remote, at_once
from trainables.features.cache import FeatureStore, cache_root, total_cost
from trainables.tensor_files import TensorFile, read_header
from trainables.upstreams import pretrained
from trainables.upstreams.registry import Upstream


@dataclass(frozen=True)
class Header:
    clips: frozenset[str]
    metadata: dict[str, str]


@cache
def _header(shard: Remote, size: int) -> Header:
    """Read a shard's header without its tensors, which may be gigabytes. An incomplete one has no clips."""
    try:
        with shard.open() as file:
            clips, metadata = read_header(file, size)
    except (ValueError, FileNotFoundError):
        return Header(frozenset(), {})
    return Header(frozenset(clips), metadata)


@dataclass(frozen=True)
class SharedCache:
    root: Remote

    def offer(self, features: FeatureStore, clips: Set[str]) -> set[str]:
        """Upload any of these clips that only this machine has, and return all that the storage now has."""
        stored = {clip for header in self._headers(features).values() for clip in header.clips}
        lacking = clips - stored
        shards = [
            (shard.path, shard.names) for shard in features.shards() if not lacking.isdisjoint(shard.names)
        ]
        at_once(lambda shard: self.put(features, shard[0]), shards)
        return stored.union(*(names for _, names in shards))

    def put(self, features: FeatureStore, shard: Path) -> None:
        (self._folder(features) / shard.name).put(shard)

    def get(self, features: FeatureStore, clips: Set[str]) -> None:
        """Download the shards with those of these clips that this machine lacks."""
        if not (lacking := clips - features.cached()):
            return

        def copy(shard: Remote) -> None:
            path = features.folder / shard.name
            try:
                if shard.get(path):
                    TensorFile(path).under()
            except SafetensorError:  # Without it, the next command extracts its clips again.
                path.unlink(missing_ok=True)
                shard.remove()

        at_once(copy, [shard for shard, header in self._headers(features).items() if header.clips & lacking])

    def note_cost(self, features: FeatureStore) -> None:
        """Copy the extraction time into this machine's cache, where the report reads it."""
        if cost := total_cost(header.metadata for header in self._headers(features).values()):
            with suppress(OSError):  # A read-only cache only costs the report that figure.
                features.add({}, cost)

    def put_model(self, upstream: Upstream) -> None:
        """Upload an upstream's files, so that workers need neither the hub nor the user's folder."""
        folder = self.root / "models" / upstream.revision
        stored = {name: info.size for name, info in folder.listing().items()}
        for file in pretrained.files(upstream.source, upstream.revision):
            if stored.get(file.name) != file.stat().st_size:
                (folder / file.name).put(file)

    def get_model(self, upstream: Upstream) -> Upstream:
        """Download an upstream's files, and return it with that copy as its source."""
        folder = (self.root / "models" / upstream.revision).mirrored(cache_root() / "copies")
        source = folder if (folder / pretrained.CONFIG).exists() else next(folder.glob("[!.]*"))
        return replace(upstream, source=str(source))

    def _folder(self, features: FeatureStore) -> Remote:
        return self.root / features.folder.relative_to(features.root)

    def _headers(self, features: FeatureStore) -> dict[Remote, Header]:
        folders = map(self._folder, features.readable)
        sizes = {folder / name: info.size for folder in folders for name, info in folder.listing().items()}
        return dict(zip(sizes, at_once(lambda shard: _header(shard, sizes[shard]), sizes), strict=True))
