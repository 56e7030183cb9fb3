"""Load a study with its overrides, and save it."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML

from grid.config import shorthands
from grid.config.study import Study, adapter
from grid.config.task import left_out_name
from grid.storage.folder import PROVENANCE, STUDY, stored_defaults, stored_recipe
from search_spaces import STUDIES, FileError, parse_yaml, read_yaml
from search_spaces.files import DEEPEST
from trainables.errors import InputError, error_list, unknown
from trainables.files import atomic

HEADER = "# Written by sergrid on every run of this folder: the study, with its defaults filled in.\n"


def load_study(
    source: str | PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    trust_code: bool = False,
    **only: Sequence[str] | None,
) -> Study:
    """Load and validate a study from a file, a ready study's name or a mapping.

    `only` names the `tasks`, `upstreams` or `methods` to keep; the others need not be valid. The study
    inside an export may name plug-ins only with `trust_code`.
    """
    may_import, recipe = True, None
    try:
        if isinstance(source, Mapping):
            origin, base, content = "the study", Path.cwd(), {"name": "study", **source}
        else:
            path = _find(source)
            origin, content = str(source), {"name": path.stem, **read_yaml(path)}
            if path.name == STUDY:
                recipe = stored_recipe(path.parent)
                content = stored_defaults(path.parent) | content
            may_import = trust_code or not any(
                (each.parent / PROVENANCE).exists() for each in (path, path.resolve())
            )
            base = Path.cwd() if path in STUDIES.values() else path.absolute().parent
        for override in overrides:
            key, equals, value = override.partition("=")
            if not equals:
                raise InputError(f"--set {override}: expected KEY=VALUE")
            if key.count(".") >= DEEPEST:
                raise InputError(f"--set {key:.60}: keys nest {DEEPEST} deep at most")
            content = _with(content, key.strip().split("."), parse_yaml(value, f"--set {key}"), key)
    except FileError as error:
        raise InputError(str(error)) from None
    wanted = {key: [names] if isinstance(names, str) else names for key, names in only.items()}
    for key, names in wanted.items():
        if names is not None and isinstance(content.get(key), dict | list):
            content[key] = _narrowed(content[key], names, key)
    study = validated(Study, content, f"{origin} is not a valid study", base, may_import, recipe)
    if tasks := wanted.get("tasks"):
        named = {*tasks, *(each for name in tasks for each in _tasks_in(name, content["tasks"].get(name)))}
        study.tasks = {name: task for name, task in study.tasks.items() if name in named}
    return study


def validated[T](
    kind: type[T], content: Any, heading: str, base: Path, may_import: bool = True, recipe: str | None = None
) -> T:
    """Validate a study or a part of one, whose relative paths start at `base`.

    `recipe` is that of each method which has one of this name, and names none itself.
    """
    context = {"base": base, "plugin_path": base, "may_import": may_import, "recipe": recipe}
    try:
        return adapter(kind).validate_python(content, context=context)
    except ValidationError as error:
        raise error_list(heading, describe(error)) from None


def describe(error: ValidationError) -> list[str]:
    """Return a line for each problem, with its key and its cause."""
    lines = []
    for problem in error.errors():
        place = ".".join(map(str, [*problem["loc"], *problem.get("ctx", {}).get("place", ())]))
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            cause = "this key is required"
        elif problem["type"] in ("model_type", "dict_type"):
            cause = "expected keys with values, as in {key: value}"
        elif problem["type"] not in ("unknown", "value_error") and isinstance(
            problem["input"], str | int | float
        ):
            cause += f", not {problem['input']!r:.60}"
        lines.append(f"{place}: {cause}" if place else cause)
    return lines


def save_study(study: Study, path: Path, header: str = HEADER) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write(header)
        YAML().dump(study.model_dump(mode="json", exclude_none=True), file)


def _find(source: str | PathLike[str]) -> Path:
    path = Path(source)
    if str(source) in STUDIES and not path.is_file():
        return STUDIES[str(source)]
    if not path.exists() and not path.suffix:
        raise InputError(f"no such file, and an {unknown('ready study', source, STUDIES)}")
    return path


def _narrowed(entries: dict[Any, Any] | list[Any], names: Sequence[str], key: str) -> Any:
    def name_of(entry: Any) -> str:
        entry = shorthands.UPSTREAM.expand(entry) if key == "upstreams" else entry
        return str(entry.get("name") if isinstance(entry, dict) else entry).strip()

    def names_in(entry: Any) -> list[str]:
        return [name_of(entry), *(_tasks_in(entry, entries[entry]) if isinstance(entries, dict) else ())]

    valid = [name for entry in entries for name in names_in(entry)]
    if strangers := [name for name in names if name not in valid]:
        raise InputError(f"--{key} chooses among the study's own: {unknown(key[:-1], strangers[0], valid)}")
    kept = [entry for entry in entries if set(names_in(entry)) & set(names)]
    return {name: entries[name] for name in kept} if isinstance(entries, dict) else kept


def _tasks_in(name: object, entry: Any) -> list[str]:
    """Return the names of the tasks into which an unvalidated `leave_one_out` expands."""
    corpora = entry.get("leave_one_out") if isinstance(entry, dict) else None
    return [left_out_name(name, corpus) for corpus in corpora] if isinstance(corpora, list) else []


def _with(content: Any, keys: list[str], value: Any, whole_key: str) -> Any:
    """Return a copy with one value set, so that a part shared by a YAML alias changes in one place only."""
    if not keys:
        return value
    if not isinstance(content, dict | None):
        raise InputError(f"--set {whole_key}: what holds '{keys[0]}' has no keys; set it as a whole")
    content = content or {}
    return content | {keys[0]: _with(content.get(keys[0]), keys[1:], value, whole_key)}
