"""The JSON Schema of a profile, with the keys of every installed target, for editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from headrace import events, plugins
from headrace.errors import HeadraceError
from headrace.targets.profile import Profile
from headrace.targets.target import find_target

Schema = dict[str, Any]

# The loader also reads each of these types from text of this form.
_AS_TEXT = {
    "integer": r"^[-+]?[0-9][0-9_]*$",
    "number": r"^[-+]?[0-9.][0-9._]*([eE][-+]?[0-9]+)?$",
    "boolean": r"^([01]|[yY]([eE][sS])?|[nN][oO]?|[oO]([nN]|[fF][fF])|[tT](rue|RUE)?|[fF](alse|ALSE)?)$",
    "array": "",  # a,b or JSON
    "object": r"=|^\s*\{",  # a=1,b=2 or JSON
}


def profile_schema() -> Schema:
    types = _installed_profile_types()
    models = [model for each in types.values() for model in (each, each.step_type)]
    references, schema = models_json_schema([(model, "validation") for model in models])
    by_target = {name: references[each, "validation"] for name, each in types.items()}
    for name, each in types.items():
        definition = schema["$defs"][by_target[name]["$ref"].rpartition("/")[2]]
        definition["required"] = [key for key in definition.get("required", []) if key != "target"]
        for section in ("defaults", "steps"):
            definition["properties"][section]["additionalProperties"] = dict(references[each.step_type, "validation"])
    for definition in schema["$defs"].values():
        _allow_what_the_loader_reads(definition)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Headrace profile",
        "type": "object",
        "properties": {"target": {"enum": list(types), "description": Profile.model_fields["target"].description}},
        "allOf": [
            *(
                {"if": {"required": ["target"], "properties": {"target": {"const": name}}}, "then": reference}
                for name, reference in by_target.items()
            ),
            {"if": {"not": {"required": ["target"]}}, "then": {"anyOf": list(by_target.values())}},  # for --target
        ],
        **schema,
    }


def _installed_profile_types() -> dict[str, type[Profile]]:
    """A target whose package does not load costs a warning."""
    found = {}
    for name in sorted(plugins.installed("targets")):
        try:
            found[name] = find_target(name).profile_type
        except (HeadraceError, ImportError) as error:
            events.warn(f"the schema leaves out the target '{name}': {error}")
    return found


def _allow_what_the_loader_reads(schema: Schema) -> None:
    """The loader gives text the meaning that a key's type wants, and takes a key without a value as left out."""
    values = schema.get("additionalProperties")
    for part in [*schema.get("anyOf", []), *schema.get("properties", {}).values(), schema.get("items"), values]:
        if isinstance(part, dict):
            _allow_what_the_loader_reads(part)
    for key in schema.get("properties", {}).values():
        _allow_null(key)

    kind = schema.get("type")
    if "properties" in schema or "enum" in schema or "const" in schema:
        return
    if isinstance(values, dict) and "$ref" in values:  # settings by name, which are never text
        _allow_null(values)
    elif kind == "string":
        schema["type"] = ["string", "number", "boolean"]
    elif isinstance(kind, str) and kind in _AS_TEXT:
        schema["type"] = [kind, "string"]
        if _AS_TEXT[kind]:
            schema["pattern"] = _AS_TEXT[kind]


def _allow_null(schema: Schema) -> None:
    null = {"type": "null"}
    if null not in schema.get("anyOf", []):
        notes: Schema = {key: schema.pop(key) for key in ("title", "description", "default") if key in schema}
        options = schema.get("anyOf") or [dict(schema)]
        schema.clear()
        schema.update(notes, anyOf=[*options, null])
