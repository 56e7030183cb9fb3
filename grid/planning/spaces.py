"""Resolve a search's `space`, in any of its forms, into ranges and the values of the first trial."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from grid.config.loading import describe
from grid.config.search import NO_READY_SPACE, SearchSpec, checked_ranges
from grid.config.values import adapter
from search_spaces import SPACES, read_space, read_yaml, ready_and_own
from search_spaces.space import Space, nearest, widened
from trainables.errors import InputError, error_list, unknown
from trainables.methods.base import Method


def resolve_space(method: Method, search: SearchSpec) -> Space:
    """Ready ranges stretch to the method's own values. The user's stay, and the first trial moves instead."""
    name = f"the space {search.space}" if isinstance(search.space, str) else "its space"
    settings = asdict(method)
    try:
        ready, own = _ranges(method, search.space)
        for names, valid in ((search.hold, ready | own), (ready | own, settings)):
            if strangers := [each for each in names if each not in valid]:
                raise ValueError(unknown("setting", strangers[0], valid))
        ranges = {
            key: own[key] if key in own else widened(key, ready[key], settings[key])
            for key in ready | own
            if key not in search.hold
        }
        if not ranges:
            raise ValueError("`hold` leaves nothing to search")
        space = Space(ranges, {key: nearest(key, given, settings[key]) for key, given in ranges.items()})
        _require_allowed(method, space)
    except ValidationError as error:
        raise error_list(f"{name} has values that are not allowed", describe(error)) from None
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    return space


def _ranges(method: Method, space: str | list[str] | dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the ranges that come from a ready space, and those that the user wrote."""
    variant = method.ready_spaces
    if isinstance(space, dict):
        return ready_and_own(space, variant)
    if isinstance(space, str):
        return (
            (read_space(space, variant), {})
            if space in SPACES
            else ready_and_own(checked_ranges(read_yaml(Path(space))), variant)
        )
    if method.code:
        raise ValueError(NO_READY_SPACE)
    ready = read_space(method.name, variant)
    for name in space:
        if name not in asdict(method):
            raise ValueError(unknown("setting", name, ready))
        if name not in ready:
            raise ValueError(
                f"`{name}` has no ready range, unlike {', '.join(ready)}; "
                f"write the ranges out, as in `space: {{{name}: {{choices: [...]}}}}`"
            )
    return {name: ready[name] for name in space}, {}


def _require_allowed(method: Method, space: Space) -> None:
    """Raise unless the space's extremes are valid settings on the same features."""
    for name, value in space.extremes():
        extreme = adapter(type(method)).validate_python(asdict(method) | {name: value})
        read = getattr(extreme, name)
        if read != value:  # A trial would get it unconverted, and the text `no` is true.
            raise ValueError(f"{name}: write {value!r} as {str(read).lower()}")
        if extreme.feature_kind != method.feature_kind:
            raise ValueError(f"{name} chooses the features, so it cannot be searched; list a method for each")
