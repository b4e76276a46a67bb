"""A Kubeflow component's file, in the v2 format or the older one, as a Command."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from headrace.errors import UsageError, shorten
from headrace.graph.command import EXECUTOR_OUTPUT, VALUES, Command, Slot, Word, make_port
from headrace.graph.component import Port
from headrace.graph.references import references_in
from headrace.graph.values import ValueType, as_text
from headrace.graph.yaml_source import MAX_BYTES

_SIGN = re.compile(rb"""^(\{? *")?(implementation|deploymentSpec)"? *:""", re.MULTILINE)
_VALUE_TYPES = {
    **dict.fromkeys(["string", "str", "text", "gcspath", "gcpprojectid", "uri", "url", "date"], "str"),
    **dict.fromkeys(["integer", "int", "number_integer"], "int"),
    **dict.fromkeys(["float", "double", "number_double"], "float"),
    **dict.fromkeys(["boolean", "bool"], "bool"),
    **dict.fromkeys(["list", "jsonarray"], "list"),
    **dict.fromkeys(["dict", "jsonobject", "struct"], "dict"),
}
_PLACEHOLDER = re.compile(r"\{\{\$([^{}]*)\}\}")
_PORT = re.compile(r"""\.(inputs|outputs)\.(parameters|artifacts)\[['"](.+?)['"]\](|\.path|\.uri|\.output_file)""")
_MOST_WORDS = 10_000


def is_kubeflow_component(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_SIGN.search(file.read(MAX_BYTES).removeprefix(b"\xef\xbb\xbf")))


def read_kubeflow_component(path: Path, given: Mapping[str, Any]) -> Command:
    """What depends on whether an input is present is settled here, by what the step is `given`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
        document, *platform = yaml.safe_load_all(path.read_bytes())
        if any(each and each.get("platforms") for each in platform):
            raise ValueError("it has settings for Kubernetes. Give those as the step's keys, or in the profile")
        return (_Older if "implementation" in document else _Newer)(document, given).command(path.stem)
    except ValueError as error:
        raise UsageError(f"cannot import the Kubeflow component {path}: {str(error).rstrip('.')}.") from None
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else shorten(" ".join(str(error).split()), 200)
        raise UsageError(f"{path} is not a valid Kubeflow component: {cause}.") from None


class _Reader:
    """Ports are kept by the file's names, which may hold spaces."""

    container: dict[str, Any]

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given, self.seen = given, 0
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}

    def command(self, name: str) -> Command:
        if not self.container.get("command"):
            raise ValueError("it has no `command`, and a platform does not look up an image's entry point")
        words = self.words([*self.container["command"], *(self.container.get("args") or [])])
        command = Command(name, self.inputs.values(), self.outputs.values(), words, None)
        if len({*command.inputs, *command.outputs}) < len(self.inputs) + len(self.outputs):
            raise ValueError("two of its inputs and outputs have the same name")
        env = self.container.get("env") or {}
        pairs = env.items() if isinstance(env, dict) else ((each["name"], each.get("value", "")) for each in env)
        command.image, command.env = str(self.container["image"]), {key: as_text(value) for key, value in pairs}
        return command

    def words(self, items: Any) -> list[Word]:
        items = items if isinstance(items, list) else [] if items is None else [items]
        self.seen += len(items)
        if self.seen > _MOST_WORDS:
            raise ValueError(f"its command has more than {_MOST_WORDS:,} parts")
        return [word for item in items for word in self.expand(item)]

    def expand(self, item: Any) -> list[Word]:
        raise NotImplementedError

    def joined(self, items: Any) -> list[Word]:
        return [tuple(part for word in self.words(items) for part in word)]

    def value(self, name: str) -> Any:
        port = self.inputs[name]
        return self.given.get(port.name, port.default)

    def is_present(self, name: str) -> bool:
        return self.inputs[name].required or self.value(name) is not None

    def port(self, name: str, type_name: str, *default: Any) -> Port:
        """Named as the Kubeflow SDK names it in Python."""
        plain = (
            name
            if isinstance(self, _Newer) and name.isidentifier()
            else re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
        )
        try:
            return make_port(plain, type_name, *default)
        except ValueError as error:
            raise ValueError(f"'{name}' {error}") from None


class _Older(_Reader):
    def __init__(self, document: dict[str, Any], given: Mapping[str, Any]) -> None:
        super().__init__(given)
        if "container" not in document["implementation"]:
            raise ValueError("it is a graph of components. Import each of them as a step")
        self.container = document["implementation"]["container"]
        as_values = self._passed_as_values([self.container.get("command"), self.container.get("args")], set())
        for each in document.get("inputs") or []:
            name, type_name = each["name"], _VALUE_TYPES.get(str(each.get("type")).lower())
            has_default = each.get("default") is not None
            default = [each["default"]] if has_default else [None] if each.get("optional") else []
            is_value = name in as_values or has_default or type_name is not None
            self.inputs[name] = self.port(name, (type_name or "str") if is_value else "Artifact", *default)
        for each in document.get("outputs") or []:
            self.outputs[each["name"]] = self.port(
                each["name"], _VALUE_TYPES.get(str(each.get("type")).lower(), "Untyped")
            )

    def _passed_as_values(self, item: Any, visited: set[int]) -> set[str]:
        if not isinstance(item, list | dict) or id(item) in visited:
            return set()
        visited.add(id(item))
        own = {item["inputValue"]} if isinstance(item, dict) and "inputValue" in item else set()
        inner = item.values() if isinstance(item, dict) else item
        return own.union(*(self._passed_as_values(each, visited) for each in inner))

    def expand(self, item: Any) -> list[Word]:
        match item:
            case {"inputValue": name} | {"inputPath": name} | {"inputUri": name}:
                is_file = "inputValue" not in item and not self.inputs[name].is_artifact
                return [(Slot(self.inputs[name].name, "file" if is_file else "text"),)] if self.is_present(name) else []
            case {"outputPath": name} | {"outputUri": name}:
                return [(Slot(self.outputs[name].name),)]
            case {"concat": parts}:
                return self.joined(parts)
            case {"if": choice}:
                return self.words(choice.get("then" if self._holds(choice["cond"]) else "else"))
            case dict() | list():
                raise ValueError(f"it uses {shorten(json.dumps(item, default=str))}, which only Kubeflow can fill in")
        return [] if item is None else [(as_text(item),)]

    def _holds(self, condition: Any) -> bool:
        if isinstance(condition, dict) and "isPresent" in condition:
            return self.is_present(condition["isPresent"])
        value = self.value(condition["inputValue"]) if isinstance(condition, dict) else condition
        if any(references_in(value)):
            raise ValueError(f"its command depends on '{condition['inputValue']}', which must then be true or false")
        return bool(value and ValueType(bool).parse(value))


class _Newer(_Reader):
    def __init__(self, document: dict[str, Any], given: Mapping[str, Any]) -> None:
        super().__init__(given)
        components, executors = document["components"], document["deploymentSpec"]["executors"]
        if len(components) != 1 or "container" not in next(iter(executors.values())):
            raise ValueError("it is a pipeline of several components. Import each of them as a step")
        (component,), self.container = components.values(), next(iter(executors.values()))["container"]
        inputs, outputs = (component.get(side) or {} for side in ("inputDefinitions", "outputDefinitions"))
        for name, each in inputs.get("parameters", {}).items():
            default = [each.get("defaultValue")] if each.get("isOptional") or "defaultValue" in each else []
            self.inputs[name] = self.port(name, self._value_type(name, each), *default)
        for name, each in outputs.get("parameters", {}).items():
            self.outputs[name] = self.port(name, self._value_type(name, each))
        self._artifacts = inputs.get("artifacts", {}) | outputs.get("artifacts", {})
        if lists := [name for name, each in self._artifacts.items() if each.get("isArtifactList")]:
            raise ValueError(f"'{lists[0]}' is a list of artifacts")
        for name, each in inputs.get("artifacts", {}).items():
            self.inputs[name] = self.port(name, "Artifact", *([None] if each.get("isOptional") else []))
        self._written = list(outputs.get("artifacts", {}))
        for name in self._written:
            title = self._artifacts[name]["artifactType"].get("schemaTitle", "")
            if not title.endswith("Metrics"):  # those are only metadata, for Kubeflow's UI
                self.outputs[name] = self.port(name, "Report" if title == "system.HTML" else "Untyped")

    def _value_type(self, name: str, definition: dict[str, Any]) -> str:
        if not (found := _VALUE_TYPES.get(str(definition.get("parameterType") or definition.get("type")).lower())):
            raise ValueError(f"'{name}' has a type that only Kubeflow can fill in")
        return found

    def expand(self, item: Any) -> list[Word]:
        if item.startswith('{"Concat"'):
            return self.joined(json.loads(item)["Concat"])
        if item.startswith('{"IfPresent"'):
            choice = json.loads(item)["IfPresent"]
            return self.words(choice.get("Then" if self.is_present(choice["InputName"]) else "Else"))
        pieces = _PLACEHOLDER.split(item)
        return [tuple(part for at, each in enumerate(pieces) for part in (self._fill(each) if at % 2 else [each]))]

    def words(self, items: Any) -> list[Word]:
        listed = items if isinstance(items, list) else [] if items is None else [items]
        return super().words([as_text(each) for each in listed])

    def _fill(self, placeholder: str) -> Word:
        if not placeholder:
            return self._executor_input()
        if placeholder == ".outputs.output_file":
            return Slot(VALUES), f"/{EXECUTOR_OUTPUT}"
        if not (found := _PORT.fullmatch(placeholder)):
            raise ValueError(f"it uses {{{{${placeholder}}}}}, which only Kubeflow can fill in")
        if found[1] == "outputs":
            return (Slot(self.outputs[found[3]].name),) if found[3] in self.outputs else (Slot(VALUES), f"/{found[3]}")
        if not self.is_present(found[3]):
            raise ValueError(f"its command needs the input '{found[3]}'")
        return (Slot(self.inputs[found[3]].name),)

    def _executor_input(self) -> Word:
        """The JSON from which a Python component learns its inputs and outputs."""
        places: list[Word] = []

        def mark(*word: str | Slot) -> str:
            places.append(word)
            return f"\0{len(places) - 1}"

        def artifact(name: str) -> dict[str, Any]:
            port = self.inputs.get(name) or self.outputs.get(name)
            uri = mark(Slot(port.name, "json")) if port else mark('"', Slot(VALUES), f'/{name}"')
            return {
                "artifacts": [{"name": name, "type": self._artifacts[name]["artifactType"], "uri": uri, "metadata": {}}]
            }

        present = {name: port for name, port in self.inputs.items() if self.is_present(name)}
        values = {name: port for name, port in self.outputs.items() if not port.is_artifact}
        content = {
            "inputs": {
                "parameterValues": {
                    name: mark(Slot(port.name, "json")) for name, port in present.items() if not port.is_artifact
                },
                "artifacts": {name: artifact(name) for name, port in present.items() if port.is_artifact},
            },
            "outputs": {
                "parameters": {name: {"outputFile": mark(Slot(port.name, "json"))} for name, port in values.items()},
                "artifacts": {name: artifact(name) for name in self._written},
                "outputFile": mark('"', Slot(VALUES), f'/{EXECUTOR_OUTPUT}"'),
            },
        }
        pieces = re.split(r'"\\u0000(\d+)"', json.dumps(content).replace("}", " }"))
        return tuple(part for at, each in enumerate(pieces) for part in (places[int(each)] if at % 2 else [each]))
