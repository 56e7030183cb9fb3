"""The validated types of a study file's values: names, paths, patterns, seeds and sections."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from trainables.corpora.listings import CONTROL
from trainables.corpora.options import extractor
from trainables.corpora.sheets import casefolded
from trainables.errors import LONGEST_NAME, unknown

MOST_SEEDS = 1000
MOST_LABELS = 100

adapter: Callable[[Any], TypeAdapter] = cache(TypeAdapter)


def require(kind: str, name: object, valid: Iterable[str], *place: object) -> None:
    """Raise a validation error unless `name` is valid. `place` is appended to the error's location."""
    choices = list(valid)
    if name not in choices:
        raise PydanticCustomError(
            "unknown", "{words}", {"words": unknown(kind, name, choices), "place": place}
        )


def distinct(values: list[Any]) -> list[Any]:
    first: dict[str, int] = {}
    for index, value in enumerate(values):
        if first.setdefault(casefolded(str(value)), index) != index:
            raise ValueError(f"'{value}' appears twice")
    return values


def plain(text: str) -> str:
    if CONTROL.search(text):
        raise ValueError(f"{text!a:.60} holds a line break or another control character")
    return text


def _pattern(pattern: str) -> str:
    extractor(pattern)
    return pattern


def absolute(path: Path | str, info: ValidationInfo) -> Path:
    """Resolve a path against the study file's folder."""
    assert info.context is not None
    # pathlib would raise for `~name` if there is no such user.
    return info.context["base"] / os.path.expanduser(plain(str(path)).replace("\\", "/"))  # noqa: PTH111


def _without_password(uri: str) -> str:
    if urlsplit(uri).password is not None:
        raise ValueError("a password here would be saved with the study; give it in the environment")
    return uri


def server(uri: str) -> str:
    if urlsplit(uri).scheme not in ("http", "https") or not urlsplit(uri).hostname:
        raise ValueError("expected an MLflow server's address, as in http://127.0.0.1:5000")
    return _without_password(uri)


def _path_or_uri(place: object, info: ValidationInfo) -> Path | str:
    if not isinstance(place, str | os.PathLike):
        raise ValueError("expected a path or a URI")
    return _without_password(str(place)) if "://" in str(place) else absolute(Path(place), info)


def from_environment(name: str) -> Any:
    return Field(default_factory=lambda: os.environ.get(name) or None, validate_default=True)


Place = Annotated[
    Path | str,
    PlainValidator(_path_or_uri, json_schema_input_type=str),
    PlainSerializer(str, when_used="json"),
]  # A local `Path`, or a URI as `str`.
Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_NAME),
    BeforeValidator(lambda given: str(given).lower() if isinstance(given, bool) else given),
    AfterValidator(plain),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
Pattern = Annotated[str, Field(max_length=1000), AfterValidator(plain), AfterValidator(_pattern)]
Labels = Annotated[list[Name], Field(min_length=2, max_length=MOST_LABELS), AfterValidator(distinct)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Seeds = Annotated[list[Seed], Field(min_length=1, max_length=MOST_SEEDS), AfterValidator(distinct)]


class Section(BaseModel):
    # A mapping in the study file. An unknown key is an error that suggests the nearest known one.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            require("key", key, cls.model_fields, key)
        return given
