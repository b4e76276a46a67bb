"""A profile's file: reading it for its target, and its JSON Schema for editors."""

from pathlib import Path
from typing import Any

from pydantic.json_schema import models_json_schema

from headrace import events, plugins
from headrace.errors import HeadraceError, UsageError, suggest
from headrace.graph.faults import Faults, KeyPath
from headrace.graph.spec import Resources, read_spec
from headrace.graph.yaml_reader import MAX_BYTES, read_yaml
from headrace.targets.profile import Profile, StepProfile, example_profile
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


def load_profile(path: str | None, target: str | None) -> Profile:
    """Read and check a profile's file. Without a file, give the target's defaults."""
    if target and target not in plugins.installed("targets"):
        raise UsageError(
            f"there is no target '{target}'.{suggest(target, sorted(plugins.installed('targets')), 'Installed')}"
        )
    if path is None:
        if target is None:
            raise UsageError("give --target, or a --profile that names one.")
        return _profile_type(target).model_construct(target=target)
    if not Path(path).is_file():
        raise UsageError(f"there is no profile {path}. Examples to copy are in {example_profile('').parent}.")
    with open(path, "rb") as file:
        document, faults = read_yaml(file.read(MAX_BYTES + 1), path)
    if isinstance(document, dict) and target and document.setdefault("target", target) != target:
        faults.add(("target",), f"this profile is for {document['target']}, and --target is {target}.")
    named = str(document.get("target") or "") if isinstance(document, dict) else ""
    if not isinstance(document, dict):
        faults.add((), "the profile must be a mapping, with keys such as 'target'.")
    elif named not in plugins.installed("targets"):
        choices = suggest(named, sorted(plugins.installed("targets")), "Installed")
        faults.add(("target",) if named else (), f"the profile needs the key 'target', with a target's name.{choices}")
    faults.raise_any()
    profile = read_spec(_profile_type(named), _own_keys(document, (), named, faults), (), "the profile", faults)
    faults.raise_any()
    for section in ("defaults", "steps"):
        steps = {
            name: _step(data, (section, name), profile, faults) for name, data in getattr(profile, section).items()
        }
        setattr(profile, section, steps)
    profile.settle(faults, Path(path).parent)
    faults.raise_any()
    return profile


def _profile_type(target: str) -> type[Profile]:
    profile_type: type[Profile] = find_target(target).profile_type
    return profile_type


def _step(data: Any, path: KeyPath, profile: Profile, faults: Faults) -> StepProfile:
    data = _own_keys(data, path, profile.target, faults) if isinstance(data, dict) else data
    spec = read_spec(profile.step_type, data, path, f"'{path[1]}' of the profile", faults)
    if "resources" in spec.model_fields_set:
        spec.resources = read_spec(
            Resources, spec.resources, (*path, "resources"), f"'resources' of '{path[1]}'", faults
        )
    return spec


def _own_keys(data: dict[str, Any], path: KeyPath, target: str, faults: Faults) -> dict[str, Any]:
    """Drop the keys that belong to other targets, and add a fault for each. A `path` leads to a step's keys."""

    def has(name: str, key: str) -> bool:
        return key in (_profile_type(name).step_type if path else _profile_type(name)).model_fields

    kept = {}
    for key, value in data.items():
        owners = [] if has(target, key) else [name for name in sorted(plugins.installed("targets")) if has(name, key)]
        if owners:
            faults.add((*path, key), f"'{key}' is a key for {' and '.join(owners)}, and this profile is for {target}.")
        else:
            kept[key] = value
    return kept


def profile_schema() -> Schema:
    """Make the JSON Schema of a profile, with the keys of every installed target."""
    types = _installed_profile_types()
    models = [model for profile_type in types.values() for model in (profile_type, profile_type.step_type)]
    references, schema = models_json_schema([(model, "validation") for model in models])
    by_target = {name: references[profile_type, "validation"] for name, profile_type in types.items()}
    for name, profile_type in types.items():
        definition = schema["$defs"][by_target[name]["$ref"].rpartition("/")[2]]
        definition["required"] = [key for key in definition.get("required", []) if key != "target"]
        for section in ("defaults", "steps"):
            definition["properties"][section]["additionalProperties"] = dict(
                references[profile_type.step_type, "validation"]
            )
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
    """Give each installed target's profile class. A target whose package does not load costs a warning."""
    types = {}
    for name in sorted(plugins.installed("targets")):
        try:
            types[name] = find_target(name).profile_type
        except (HeadraceError, ImportError) as error:
            events.warn(f"the schema leaves out the target '{name}': {error}")
    return types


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
