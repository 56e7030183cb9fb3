"""An export's files and format. The folder is written atomically, and verified before it is used."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from grid.storage.folder import PROVENANCE
from trainables.errors import InputError, raise_if_any
from trainables.files import file_sha256

FORMAT = 4
MODEL = "model.json"
WEIGHTS = "model.safetensors"
SOURCE = "source.safetensors"
UPSTREAM = "upstream"
PLUGINS = "plugins"


def require_vacant(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists, and an export overwrites nothing; remove it or choose another --out")


@contextmanager
def building(out: Path) -> Iterator[Path]:
    """Yield a scratch folder that is renamed to `out` once it is complete and flushed to disk."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".sergrid-", suffix=".part", dir=out.parent) as scratch:
        folder = Path(scratch, "export")  # The temporary folder itself is readable by its owner only.
        folder.mkdir()
        yield folder
        for path in filter(Path.is_file, folder.rglob("*")):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        folder.rename(out)  # It fails if files have appeared there meanwhile.


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def hashes(folder: Path) -> dict[str, str]:
    """Hash the files that predictions depend on. `study.yaml` is left out, so its paths may be edited."""
    files = [folder / MODEL, folder / WEIGHTS, folder / SOURCE, *sorted((folder / UPSTREAM).glob("[!.]*"))]
    files += sorted(file for file in (folder / PLUGINS).rglob("[!.]*") if file.suffix != ".pyc")
    return {file.relative_to(folder).as_posix(): file_sha256(file) for file in files if file.is_file()}


def verify(folder: Path) -> None:
    """Raise unless the folder is an export of a known format, whose files match their recorded hashes."""
    if not (folder / PROVENANCE).is_file():
        raise InputError(f"{folder} is not an export: it has no {PROVENANCE}. `sergrid export` makes one.")
    try:
        provenance = json.loads((folder / PROVENANCE).read_bytes())
        newer = provenance["format"] > FORMAT
        stated = {} if newer else dict(provenance["sha256"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / PROVENANCE} is damaged; copy the export again") from None
    if newer:
        raise InputError(f"{folder} was exported by a newer sergrid; upgrade to use it")
    found = hashes(folder)
    raise_if_any(
        f"{folder} is not as it was exported; copy or export it again",
        [f"{name} is missing" for name in sorted({MODEL, WEIGHTS, *stated} - found.keys())]
        + [
            f"{name} is torn or altered" if name in stated else f"{name} was added"
            for name in found
            if found[name] != stated.get(name)
        ],
    )
