"""The study file's keys. A validated study has every default filled in and every path absolute."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PydanticUserError,
    ValidationInfo,
    WithJsonSchema,
    create_model,
    field_validator,
    model_serializer,
    model_validator,
)

from grid.config import shorthands
from grid.config.search import SearchSpec
from grid.config.task import TaskSpec, one_per_target
from grid.config.values import (
    Labels,
    Name,
    Pattern,
    Place,
    Section,
    Seeds,
    absolute,
    adapter,
    distinct,
    from_environment,
    plain,
    require,
    server,
)
from trainables.corpora import READERS
from trainables.corpora.options import PATTERNS, Options
from trainables.corpora.readers.table import Column
from trainables.errors import InputError
from trainables.methods import METHODS, method_class
from trainables.methods.base import Method
from trainables.plugin_code import is_plugin_name, untrusted
from trainables.upstreams.registry import SHORT_NAMES

MOST_RUNS = 1_000_000  # Including search trials.
DEVICES = ["auto", "cpu", "cuda"]
PLAIN_SETTINGS = "a setting must be a number, text, a boolean or None"
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def _one_of(kind: str, names: Collection[str]) -> Any:
    """Annotate text as one of these names, for both the validator and the JSON Schema."""

    def known(name: str) -> str:
        require(kind, name, names)
        return name

    return Annotated[str, AfterValidator(known), WithJsonSchema({"enum": list(names)})]


def _corpus_option(option: Any) -> tuple[Any, Any]:
    """Return the study file's type and default for a field of `Options`."""
    validated: dict[Any, Any] = {
        Path | None: Place,
        str | None: Pattern if option.name in PATTERNS else Name,
        Mapping[str, str]: dict[Name, Name],
        Mapping[str, str | None]: dict[Column, Name | None],
    }
    return (
        (validated[option.type] | None, None) if option.type in validated else (option.type, option.default)
    )


if TYPE_CHECKING:

    class _CorpusKeys(Section):
        def __getattr__(self, key: str) -> Any: ...

else:
    _CorpusKeys = create_model(
        "_CorpusKeys",
        __base__=Section,
        reader=_one_of("reader", READERS),
        path=Place,
        **{option.name: _corpus_option(option) for option in fields(Options)},
    )


class CorpusSpec(_CorpusKeys):
    """A corpus: its reader, its path, and the options for reading it."""

    @field_validator("columns", mode="before")
    @classmethod
    def _known_columns(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            require("key", key, get_args(Column), key)
        return given

    @field_validator("label_map")
    @classmethod
    def _mapped_once(cls, label_map: dict[str, str] | None) -> dict[str, str] | None:
        distinct(list(label_map or ()))
        return label_map

    @model_validator(mode="after")
    def _keys_fit(self) -> Self:
        reader = READERS[self.reader]
        strays = [key for each in READERS.values() for key in each.takes if key not in reader.takes]
        if not reader.is_general:
            strays += [*PATTERNS, "cut_at_pauses"]
        if stray := next((key for key in strays if getattr(self, key)), None):
            raise ValueError(f"the `{self.reader}` reader takes no `{stray}`")
        if self.no_speakers and self.speaker_pattern:
            raise ValueError("give either `speaker_pattern` or `no_speakers`")
        if self.channels_as_speakers and not self.cut_at_pauses:
            raise ValueError("`channels_as_speakers` needs `cut_at_pauses: true`")
        if self.channels_as_speakers and self.no_speakers:
            raise ValueError("give either `channels_as_speakers` or `no_speakers`")
        return self


def _findable_model(model: str, info: ValidationInfo) -> str:
    folder = absolute(model, info)
    if model not in SHORT_NAMES and os.path.isdir(folder):  # noqa: PTH112 (It never raises.)
        return str(folder)
    if is_plugin_name(model):
        _plugin_path(model, info)
    elif not HUB_ID.fullmatch(model):
        if "/" in model:
            raise ValueError(f"there is no folder {folder}")
        require("upstream", model, SHORT_NAMES)
    return model


def _plugin_path(name: str, info: ValidationInfo) -> Path:
    """Return the folder in which to look for a plug-in. Raise if the study may not import any."""
    assert info.context is not None
    if not info.context["may_import"]:
        raise untrusted([name])
    return info.context["plugin_path"]


class UpstreamSpec(Section):
    name: Annotated[str, AfterValidator(plain)]
    model: Annotated[str, AfterValidator(_findable_model), Field(examples=SHORT_NAMES)] | None = None
    embeddings: Place | None = None
    normalize: bool | None = None
    pad: bool = False

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.model is None) == (self.embeddings is None):
            raise ValueError("give either a `model` or `embeddings`")
        if self.embeddings and (self.normalize is not None or self.pad):
            raise ValueError("`embeddings` are precomputed, so they take neither `normalize` nor `pad`")
        return self


def _validated(kind: type[Method], settings: dict[str, Any]) -> Method:
    try:
        method = adapter(kind).validate_python(settings)
    except PydanticUserError:  # A plug-in's setting has a type that pydantic does not know.
        raise ValueError(f"{kind.name}: {PLAIN_SETTINGS}") from None
    for name, value in asdict(method).items():
        if not isinstance(value, int | float | str | None):  # Settings are hashed, and stored as JSON.
            raise ValueError(f"{kind.name}: {PLAIN_SETTINGS}, but `{name}` is a {type(value).__name__}")
    return method


class MethodSpec(BaseModel):
    """In the file, a method's settings stand beside `method` and `search`."""

    settings: Any
    search: SearchSpec | None

    @model_validator(mode="before")
    @classmethod
    def _split_settings(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            raise ValueError("expected settings, as in {steps: 2000}, or {} for the defaults")
        settings = dict(given)
        name, search = settings.pop("method"), settings.pop("search", None)
        if is_plugin_name(name):
            kind = method_class(name, _plugin_path(name, info))
        else:
            require("method", name, METHODS, "method")
            kind = METHODS[name]
        keys = ["method", "search", *["recipe"] * bool(kind.recipes), *(field.name for field in fields(kind))]
        for key in settings:
            require("key", key, keys, key)
        if kind.recipes and (recipe := settings.pop("recipe", None)) is not None:
            require("recipe", str(recipe), kind.recipes, "recipe")
            settings = kind.recipes[recipe] | settings
        settings = kind.recipes.get((info.context or {}).get("recipe") or "", {}) | settings
        if isinstance(search, dict):
            search = {"space": name} | search
        return {"settings": _validated(kind, settings), "search": search}

    @model_serializer
    def _join_settings(self) -> dict[str, Any]:
        method: Method = self.settings
        search = {"search": self.search.model_dump(exclude_none=True)} if self.search else {}
        return {"method": method.name, **asdict(method), **search}


class Study(Section):
    name: Name
    description: Annotated[str, BeforeValidator(lambda given: given or "")] = Field("", max_length=4000)
    labels: Labels = Field(["neutral", "happy", "angry", "sad"])
    corpora: Annotated[dict[Name, CorpusSpec], Field(min_length=1), shorthands.CORPORA]
    tasks: dict[Name, TaskSpec] = Field(min_length=1)
    plugin_path: Path | None = Field(None, validate_default=True)  # Must precede the keys that name plug-ins.
    upstreams: list[Annotated[UpstreamSpec, shorthands.UPSTREAM]] = Field(min_length=1)
    whole_clips: bool = False
    detect_speech: bool = True
    methods: Annotated[dict[Name, MethodSpec], Field(min_length=1), shorthands.METHODS]
    seeds: Annotated[Seeds, shorthands.SEEDS] = Field([0, 1, 2])
    device: str = Field("auto", json_schema_extra={"enum": [*DEVICES]})
    workers: Annotated[int, Field(ge=1, le=4096)] | None = None
    threads: int = Field(1, ge=1, le=1024)
    checkpoint_seconds: float = Field(60, gt=0, allow_inf_nan=False)
    storage: Place | None = from_environment("SERGRID_STORAGE")
    tracking: Annotated[str, AfterValidator(server)] | None = from_environment("SERGRID_TRACKING")

    @field_validator("plugin_path")
    @classmethod
    def _share_plugin_path(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        assert info.context is not None
        info.context["plugin_path"] = absolute(path or ".", info)
        return path and info.context["plugin_path"]

    @field_validator("tasks")
    @classmethod
    def _expand_leave_one_out(cls, tasks: dict[str, TaskSpec]) -> dict[str, TaskSpec]:
        return one_per_target(tasks)

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if device == "gpu":
            raise ValueError("unknown device 'gpu'; did you mean 'cuda'?")
        require("device", device, DEVICES)
        return device

    @field_validator("upstreams")
    @classmethod
    def _distinct_names(cls, upstreams: list[UpstreamSpec]) -> list[UpstreamSpec]:
        distinct([upstream.name for upstream in upstreams])
        return upstreams

    @model_validator(mode="after")
    def _tasks_fit(self) -> Self:
        for name, task in self.tasks.items():
            for source in task.sources:
                require("corpus", source, self.corpora, "tasks", name, "source")
            require("corpus", task.tested, self.corpora, "tasks", name, "target")
            task.class_shares(task.labels or self.labels, "tasks", name, "shares")
            if task.split is not None:
                reader = self.corpora[task.tested].reader
                if not READERS[reader].split_names:
                    raise ValueError(f"tasks.{name}.split: the `{reader}` reader has no splits; use `folds`")
                require(f"{reader} split", task.split, READERS[reader].split_names, "tasks", name, "split")
        self.limit_runs(sum(task.folds or 1 for task in self.tasks.values()))
        return self

    @model_validator(mode="after")
    def _keep_plugin_path(self, info: ValidationInfo) -> Self:
        """The study is saved in another folder, from which its plug-ins must still be found."""
        assert info.context is not None
        methods = [method.settings.name for method in self.methods.values()]
        if any(map(is_plugin_name, [*methods, *(upstream.model for upstream in self.upstreams)])):
            self.plugin_path = info.context["plugin_path"]
        return self

    def limit_runs(self, folds: int) -> None:
        """Raise if the study is too large, given the number of folds in all its tasks."""
        trials = sum(method.search.trials for method in self.methods.values() if method.search)
        runs = folds * len(self.upstreams) * (len(self.methods) * len(self.seeds) + trials)
        if runs > MOST_RUNS:
            raise InputError(f"it has {runs:,} runs and trials, and the most is {MOST_RUNS:,}; split it up")
