"""Putting a report in place of an earlier one, in a folder that may also hold a user's files."""

import hashlib
import json
from pathlib import Path

MANIFEST = "sergrid-report.json"
FORMAT = 1
ALWAYS_REPLACED = {"index.html", "ranks.csv", "stats.json"}


def replace_report(out: Path, files: dict[str, bytes]) -> None:
    """Earlier files that no longer apply are removed, unless someone has changed them since."""
    earlier = _listed(out / MANIFEST)
    for name, content in files.items():
        path = out / name
        if name not in ALWAYS_REPLACED | earlier.keys() and path.exists() and path.read_bytes() != content:
            raise FileExistsError(f"the report would overwrite {path}; move it, or choose another --out")
    for name in earlier.keys() - files.keys():
        path = out / name
        if path.is_file() and _digest(path.read_bytes()) == earlier[name]:
            path.unlink()
    # Listed first, so that an interrupted report's files are not taken for a user's.
    manifest = {"format": FORMAT, "files": {name: _digest(content) for name, content in files.items()}}
    for name, content in ({MANIFEST: json.dumps(manifest, indent=2).encode()} | files).items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(content)


def _listed(manifest: Path) -> dict[str, str]:
    try:
        listed = dict(json.loads(manifest.read_bytes())["files"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}
    inside = manifest.parent.resolve()
    return {name: digest for name, digest in listed.items() if inside in (inside / name).resolve().parents}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
