"""The bundled spaces and studies by name, and the YAML reader for these and for users' files."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.reader import ReaderError

HERE = Path(__file__).parent
SPACES = {path.stem: path for path in sorted(HERE.glob("*.yaml"))}
STUDIES = {path.stem: path for path in sorted(HERE.glob("studies/*.yaml"))}
INCLUDE = "include"  # The key by which a space takes in a ready one.

MOST_BYTES = 1_000_000  # Also with every alias written out.
DEEPEST = 20


class FileError(ValueError):
    """A YAML file cannot be used. The message names the file and the cause."""


class _Constructor(SafeConstructor):
    """Keeps names and labels such as 007 and 2024-05-01 as text."""

    def number_or_id(self, node: Any) -> int | str:
        return node.value if re.fullmatch(r"0\d+|.*_.*", node.value) else self.construct_yaml_int(node)


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.number_or_id)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


def _limit(text: str | bytes, origin: object) -> None:
    """Check size and nesting on the parser's events, since a few aliases can expand to a billion values."""
    if len(text) > MOST_BYTES:
        raise FileError(f"{origin}: larger than {MOST_BYTES:,} bytes")
    size = 0
    opened: list[list[Any]] = []  # For each open collection: its anchor, the size before it, and its height.
    anchored: dict[str | None, tuple[int, int]] = {}  # Size and height.
    for event in YAML(typ="safe", pure=True).parse(text):
        height = 0
        if isinstance(event, CollectionStartEvent):
            opened.append([event.anchor, size, 1])
            anchored[event.anchor] = MOST_BYTES, 0  # An alias inside it would be recursive.
            size += 1
        elif isinstance(event, CollectionEndEvent):
            anchor, before, height = opened.pop()
            anchored[anchor] = size - before, height
        elif isinstance(event, ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1, 0
            size += len(event.value) + 1
        elif isinstance(event, AliasEvent):
            added, height = anchored.get(event.anchor, (0, 0))
            size += added
        if opened:
            opened[-1][2] = max(opened[-1][2], height + 1)
        if size > MOST_BYTES or len(opened) + height > DEEPEST:
            fault = f"its aliases expand past {MOST_BYTES:,} bytes" if size > MOST_BYTES else ""
            raise FileError(
                f"{origin}, line {event.start_mark.line + 1}: {fault or f'nested over {DEEPEST} deep'}"
            )


def _no_break_space_hint(text: str | bytes) -> str:
    """Return a hint if the text has a no-break space, as text copied from a web page often does."""
    before, space, _ = (text if isinstance(text, bytes) else text.encode(errors="replace")).partition(
        "\xa0".encode()
    )
    return f"; line {len((before + space).splitlines())} has a no-break space" if space else ""


def parse_yaml(text: str | bytes, origin: object) -> Any:
    """Parse YAML 1.2 safely: `1e-3` is a number, `no` is text, and a repeated key is an error."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        _limit(text, origin)
        return yaml.load(text)
    except FileError:
        raise
    except ReaderError as error:
        raise FileError(f"{origin}: not plain UTF-8 text at character {error.position + 1}") from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FileError(
            f"{origin}{line}: not valid YAML: {error.problem}{_no_break_space_hint(text)}"
        ) from None
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise FileError(f"{origin}: not valid YAML: {cause}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = parse_yaml(file.read(MOST_BYTES + 1), path)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
    if not isinstance(content, dict) or not content:
        raise FileError(f"{path}: expected lines of `key: value`")
    return content


def read_space(name: str, variant: str = "") -> dict[str, Any]:
    """Return the ranges of a ready space, by setting, with those of a space that it includes.

    A file of the same name in the subfolder `variant` takes the space's place.
    """
    path = HERE / variant / SPACES[name].name
    included, own = ready_and_own(read_yaml(path if path.is_file() else SPACES[name]), variant)
    return included | own


def ready_and_own(space: dict[str, Any], variant: str = "") -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the ranges of the ready space that this one includes, if any, and then its own."""
    own = dict(space)
    return read_space(own.pop(INCLUDE), variant) if isinstance(own.get(INCLUDE), str) else {}, own
