"""Finding and downloading a checkpoint's files, in a folder or on the Hugging Face hub."""

import json
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from trainables.errors import InputError, first_line
from trainables.files import file_digest, fingerprint
from trainables.upstreams import pretrained_file
from trainables.upstreams.pretrained_file import HUB_SECONDS

CONFIG = "config.json"
PROCESSORS = ("processor_config.json", "preprocessor_config.json")  # As of transformers 5, and before.
WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # In transformers' order of preference.
COPY = "sergrid-copy.json"  # In a copy of a checkpoint: its own revision, and the original's.


def identify(source: str) -> tuple[Path, str]:
    """Return the folder with the checkpoint's configuration, and its revision.

    A hub model stays at the revision already on this machine, so that a study neither
    contacts the hub again nor changes under its user.
    """
    if Path(source).is_absolute():
        folder = fetch(source, "")
        return folder, fingerprint([file_digest(file) for file in [folder / CONFIG, *_weight_files(folder)]])
    folder = _cached(source, None) or _download(source, None, [CONFIG, *PROCESSORS])
    return folder, folder.name


def mark_as_copy(folder: Path, original: str) -> None:
    """Record that this folder gives the same features as the revision `original`."""
    (folder / COPY).write_text(json.dumps({"revision": identify(str(folder))[1], "original": original}))


def original_of(folder: Path, revision: str) -> str:
    """Return the revision that this folder was copied from. It has none if its files have changed since."""
    stated = settings(folder / COPY) if (folder / COPY).exists() else {}
    return str(stated.get("original", "")) if stated.get("revision") == revision else ""


def fetch(source: str, revision: str) -> Path:
    """Return the checkpoint's folder or its single file, downloading it if needed."""
    if pretrained_file.is_file(source):
        return pretrained_file.fetch(source, revision)
    if Path(source).is_absolute():
        folder = Path(source)
    else:
        folder = _cached(source, revision) or _download(source, revision, [CONFIG, *PROCESSORS])
        # Many repositories hold the same weights twice; one copy is enough.
        for name in WEIGHTS:
            if not _weight_files(folder):
                _download(source, revision, [name, f"{name}.index.json", name.replace(".", "-*.")])
    if not (folder / CONFIG).is_file() or not _weight_files(folder):
        raise InputError(f"{source} is not a model: it needs {CONFIG}, and {' or '.join(WEIGHTS)}")
    return folder


def is_at_hand(source: str, revision: str) -> bool:
    """Return whether a transformers checkpoint's weights are already on this machine."""
    folder = Path(source) if Path(source).is_absolute() else _cached(source, revision)
    return bool(folder and _weight_files(folder))


def files(source: str, revision: str) -> list[Path]:
    """Return every file that loading the checkpoint reads."""
    place = fetch(source, revision)
    if place.is_file():
        return [place]
    stated = [place / name for name in (CONFIG, *PROCESSORS, *(f"{name}.index.json" for name in WEIGHTS))]
    return [file for file in stated if file.exists()] + _weight_files(place)


def waveform_settings(source: str, folder: Path) -> dict:
    """Return the settings of the checkpoint's feature extractor, which are empty if it has none."""
    if not Path(source).is_absolute() and _may_lack_processor(source, folder):
        try:
            _download(source, folder.name, list(PROCESSORS))
        except InputError as error:
            raise InputError(
                f"cannot tell whether {source} takes normalised waveforms, as {' or '.join(PROCESSORS)} "
                f"is not in the cache: {first_line(error)}\n"
                "Run once with a connection to the hub, or give the upstream `normalize: true` or `false`."
            ) from None
    return _feature_extractor(folder)


def settings(path: Path) -> dict:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: not a readable model configuration ({error})") from None


def _feature_extractor(folder: Path) -> dict:
    """Read the feature extractor's settings from the file that transformers would prefer."""
    nested, own = (settings(folder / name) if (folder / name).exists() else {} for name in PROCESSORS)
    return nested.get("feature_extractor") or nested.get("audio_processor") or own


def _may_lack_processor(hub_id: str, folder: Path) -> bool:
    """Return whether the repository may have settings that its cached folder lacks, without a request."""
    # A file that the hub is known not to have gets a marker, not None.
    unseen = {
        name
        for name in PROCESSORS
        if huggingface_hub.try_to_load_from_cache(hub_id, name, revision=folder.name) is None
    }
    try:
        return any(
            f.path in unseen for f in huggingface_hub.get_cached_repo_tree(hub_id, revision=folder.name)
        )
    except CachedRepoTreeNotFoundError:  # transformers fills the cache file by file, with no listing.
        return bool(unseen) and not _feature_extractor(folder)


def _weight_files(folder: Path) -> list[Path]:
    """Return the files of one complete set of weights, or an empty list."""
    for name in WEIGHTS:
        index = folder / f"{name}.index.json"
        shards = set(settings(index).get("weight_map", {}).values()) if index.exists() else {name}
        files = [folder / shard for shard in sorted(shards)]
        if files and all(file.is_file() for file in files):
            return files
    return []


def _cached(hub_id: str, revision: str | None) -> Path | None:
    config = huggingface_hub.try_to_load_from_cache(hub_id, CONFIG, revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def _download(hub_id: str, revision: str | None, patterns: list[str]) -> Path:
    try:
        # Asked first because it has a time limit: the download alone waits for ever on a silent hub.
        huggingface_hub.model_info(hub_id, revision=revision, timeout=HUB_SECONDS)
        # One worker reuses that connection, and is enough: nearly all of a checkpoint is one file.
        return Path(
            huggingface_hub.snapshot_download(
                hub_id, revision=revision, allow_patterns=patterns, max_workers=1
            )
        )
    except Exception as error:  # The hub's client has no common base for its HTTP, cache and name errors.
        raise InputError(
            f"cannot fetch {hub_id} from the Hugging Face hub ({first_line(error)})\n"
            "Check the name and the connection, or give a folder that holds the model."
        ) from None
