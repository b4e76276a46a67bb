"""Tables of keys, from the fields of a pydantic model."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

from reference_pages.markdown import table

_WORDS = {
    "string": "text",
    "integer": "integer",
    "number": "number",
    "boolean": "boolean",
    "array": "list",
    "object": "mapping",
}


def key_table(model: type[BaseModel], links: Mapping[str, str], without: Collection[str] = ()) -> str:
    """`links` has, for some keys, a Markdown link to more about them."""
    schema = model.model_json_schema()
    rows = []
    for key, field in schema["properties"].items():
        if key not in without:
            default = "required" if key in schema.get("required", []) else _default(field)
            more = f" See {links[key]}." if key in links else ""
            rows.append((f"`{key}`", _type(field), default, field["description"] + more))
    return table(("Key", "Type", "Default", "Meaning"), rows)


def _default(field: dict[str, Any]) -> str:
    value = field.get("default")
    if value in (None, "") or isinstance(value, list | dict):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _type(field: dict[str, Any]) -> str:
    if "anyOf" in field:
        return " or ".join(_type(each) for each in field["anyOf"] if each.get("type") != "null")
    if "$ref" in field:
        return "mapping"
    if "enum" in field or "const" in field:
        return ", ".join(f"`{each}`" for each in field.get("enum") or [field["const"]])
    if "type" not in field:
        return ""
    if isinstance(field["type"], list):
        return " or ".join(_WORDS[each] for each in field["type"])
    return _WORDS[field["type"]] + _limits(field)


def _limits(field: dict[str, Any]) -> str:
    if "maximum" in field:
        return f", {field['minimum']:,} to {field['maximum']:,}"
    most = field.get("maxItems") or field.get("maxProperties")
    return f" of up to {most}" if most else ""
