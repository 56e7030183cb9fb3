"""The files that ship here by name, and the one way YAML is read."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

HERE = Path(__file__).parent
SPACES = {path.stem: path for path in sorted(HERE.glob("*.yaml"))}
STUDIES = {path.stem: path for path in sorted(HERE.glob("studies/*.yaml"))}


class FileError(ValueError):
    """A YAML file cannot be used. The message names it, and the cause."""


def parse_yaml(text: str | bytes, origin: object) -> Any:
    """YAML 1.2: `1e-3` is a number, `no` is text, and a repeated key is an error."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FileError(f"{origin}{line}: not valid YAML: {error.problem}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise FileError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = parse_yaml(path.read_bytes(), path)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
    if not isinstance(content, dict) or not content:
        raise FileError(f"{path}: expected lines of `key: value`")
    return content
