"""The keys of a method's `search`, and the forms in which its space is written."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from grid.config.values import Section, Seed, absolute, adapter, distinct, require
from search_spaces import INCLUDE, SPACES
from trainables.plugin_code import is_plugin_name

Criterion = Literal["agreement", "validation", "information", "oracle"]
Bound = Annotated[float, Field(allow_inf_nan=False)]
Names = Annotated[list[str], Field(min_length=1), AfterValidator(distinct)]
A_RANGE = "{low: 0.01, high: 3, log: true} or {choices: [...]}"
NO_READY_SPACE = (
    "a plug-in has no ready space; give the path of a .yaml file, "
    "or ranges, as in `space: {name: {low: 0, high: 1}}`"
)


class Interval(Section):
    low: Bound
    high: Bound
    log: bool = False

    @model_validator(mode="after")
    def _bounds_fit(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"`low`, {self.low:g}, is above `high`, {self.high:g}")
        if self.log and self.low <= 0:
            raise ValueError(f"with `log: true`, `low` must be above 0, not {self.low:g}")
        return self


def _choice(given: Any) -> Any:
    if not isinstance(given, int | float | str | None):
        raise ValueError("expected a number, text, a boolean or null")
    return given


class Choices(Section):
    choices: list[
        Annotated[Any, PlainValidator(_choice, json_schema_input_type=float | str | bool | None)]
    ] = Field(min_length=1)


def _range(given: Any) -> Any:
    """Check a range, and keep its numbers as written: a search's key hashes 1 unlike 1.0."""
    if not isinstance(given, dict):
        raise ValueError(f"expected {A_RANGE}")
    read = (Choices if "choices" in given else Interval).model_validate(given)
    return {key: getattr(read, key) if isinstance(value, str) else value for key, value in given.items()}


Range = Annotated[Any, PlainValidator(_range, json_schema_input_type=Interval | Choices)]
Ranges = Annotated[dict[str, Range], Field(min_length=1)]


def checked_ranges(given: dict[str, Any]) -> dict[str, Any]:
    """Check the ranges of a study or a space file, and any ready space that they include."""
    own = dict(given)
    if isinstance(own.get(INCLUDE), str):
        require("space", own.pop(INCLUDE), SPACES, INCLUDE)
    return given | adapter(Ranges).validate_python(own) if own or not given else given


def _space(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, dict):
        return checked_ranges(given)
    if isinstance(given, list):
        return adapter(Names).validate_python(given)
    if not isinstance(given, str):
        raise ValueError("expected a ready space, a list of its settings, ranges by setting, or a .yaml file")
    if given.endswith((".yaml", ".yml")):
        return str(absolute(given, info))
    if is_plugin_name(given):
        raise ValueError(NO_READY_SPACE)
    require("space", given, SPACES)
    return given


_SpaceForms = (
    Annotated[str, Field(examples=list(SPACES))]
    | Names
    | Annotated[Ranges, Field(json_schema_extra={"properties": {INCLUDE: {"enum": [*SPACES]}}})]
)


class SearchSpec(Section):
    space: Annotated[
        str | list[str] | dict[str, Any], PlainValidator(_space, json_schema_input_type=_SpaceForms)
    ]
    trials: int = Field(30, ge=1, le=100_000)
    generation: int = Field(8, ge=1, le=1024)
    seed: Seed = 0
    hold: list[str] = Field([])
    select: Criterion | None = None  # None leaves it to the task.
    prune: bool = True
