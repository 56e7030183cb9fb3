"""The JSON Schema of a study file: pydantic's schema of `Study`, plus each method's settings."""

import json
from typing import Any

from grid.config.study import Study
from grid.config.values import adapter
from search_spaces import INCLUDE, read_space
from trainables.methods import METHODS

type Schema = dict[str, Any]

PLUGIN_NAME = r"^[^:/]+:[^:/]+$"


def schema_text() -> str:
    return json.dumps(study_schema(), indent=1) + "\n"


def study_schema() -> Schema:
    schema = Study.model_json_schema()
    parts, keys = schema["$defs"], schema["properties"]
    del parts["MethodSpec"]
    for section, implied in (
        (schema, {"name"}),
        (parts["CorpusSpec"], {"reader", "path"}),
        (parts["UpstreamSpec"], {"name", "model"}),
        (parts["SearchSpec"], {"space"}),
    ):
        section["required"] = [key for key in section["required"] if key not in implied]
    for section in (schema, *parts.values()):
        section["additionalProperties"] = False

    # The first form of each is the mapping, in which an entry may be empty.
    corpora, methods = (keys[key]["anyOf"][0] for key in ("corpora", "methods"))
    corpora["additionalProperties"] = _or_nothing(_part("CorpusSpec"))

    for name in METHODS:
        parts[f"method-{name}"] = method = _method(name)
        parts |= method.pop("$defs", {})  # References start at the top of the schema.
    stated = [{"if": _states(name), "then": _part(f"method-{name}")} for name in METHODS]
    parts["StatedMethod"] = {
        "type": "object",
        "required": ["method"],
        "properties": {
            "method": _either({"enum": list(METHODS)}, {"type": "string", "pattern": PLUGIN_NAME})
        },
        "allOf": stated,
    }
    named = {
        name: {
            "if": {"type": "object", "required": ["method"]},
            "then": _part("StatedMethod"),
            "else": _or_nothing(_part(f"method-{name}")),
        }
        for name in METHODS
    }
    methods |= {"properties": named, "additionalProperties": _part("StatedMethod")}
    methods["patternProperties"] = {PLUGIN_NAME: _or_nothing({"type": "object"})}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "A sergrid study"}


def _method(name: str) -> Schema:
    schema = adapter(METHODS[name]).json_schema()
    schema["properties"] |= {"method": {"const": name}, "search": _or_nothing(_search(name, schema))}
    if recipes := METHODS[name].recipes:
        schema["properties"]["recipe"] = {"enum": [*recipes, None]}
    return schema | {"description": METHODS[name].__doc__, "additionalProperties": False}


def _search(method: str, settings: Schema) -> Schema:
    """A space lists settings of the method's ready space, or gives ranges for any of its settings."""
    kind = METHODS[method]
    variants = [kind(**recipe).ready_spaces for recipe in ({}, *kind.recipes.values())]
    space = {
        "items": {"enum": sorted({name for variant in variants for name in read_space(method, variant)})},
        "propertyNames": {"enum": [*settings["properties"], INCLUDE]},
    }
    return _part("SearchSpec") | {"properties": {"space": space}}


def _states(method: str) -> Schema:
    return {"type": "object", "required": ["method"], "properties": {"method": {"const": method}}}


def _part(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _or_nothing(schema: Schema) -> Schema:
    return _either(schema, {"type": "null"})


def _either(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}
