"""Search spaces and ready studies, as YAML files in this package, and their loader."""

from search_spaces.files import (
    INCLUDE,
    SPACES,
    STUDIES,
    FileError,
    parse_yaml,
    read_space,
    read_yaml,
    ready_and_own,
)

__all__ = [
    "INCLUDE",
    "SPACES",
    "STUDIES",
    "FileError",
    "parse_yaml",
    "read_space",
    "read_yaml",
    "ready_and_own",
]
