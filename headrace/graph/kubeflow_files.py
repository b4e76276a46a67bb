"""Reading a Kubeflow component's file, in the v1 or the v2 format, as a Command."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from headrace.errors import UsageError, shorten
from headrace.graph.command import EXECUTOR_OUTPUT, RUN_ID, TASK_ID, VALUES, Command, CommandSlot, Word, make_port
from headrace.graph.component import Port
from headrace.graph.expressions import references_in
from headrace.graph.values import ValueType, as_text
from headrace.graph.yaml_reader import MAX_BYTES

_TOP_LEVEL_KEY = re.compile(rb"""^(\{? *")?(implementation|deploymentSpec)"? *:""", re.MULTILINE)
_VALUE_TYPES = {
    **dict.fromkeys(["string", "str", "text", "gcspath", "gcpprojectid", "uri", "url", "date"], "str"),
    **dict.fromkeys(["integer", "int", "number_integer"], "int"),
    **dict.fromkeys(["float", "double", "number_double"], "float"),
    **dict.fromkeys(["boolean", "bool"], "bool"),
    **dict.fromkeys(["list", "jsonarray"], "list"),
    **dict.fromkeys(["dict", "jsonobject", "struct"], "dict"),
}
# Other double braces are a script's own, such as those of a Python format string or a Go template.
_PLACEHOLDER = re.compile(r"\{\{(\$|\$\.(?:inputs\.|outputs\.|pipeline_|workspace_)[^{}]*|workflow\.uid|pod\.name)\}\}")
_VARIABLE = re.compile(r"(?<!\$)\$\((\w+)\)")  # which Kubernetes fills in, if the container declares it
_IDS = {
    **dict.fromkeys(["$.pipeline_job_uuid", "$.pipeline_job_name", "workflow.uid"], RUN_ID),
    **dict.fromkeys(["$.pipeline_task_uuid", "pod.name"], TASK_ID),
}
_PORT = re.compile(r"""\$\.(inputs|outputs)\.(parameters|artifacts)\[['"](.+?)['"]\](|\.path|\.uri|\.output_file)""")
# For an output that the program writes to a fixed path.
_COPY_AFTERWARDS = 'source=$0 target=$1; shift; "$@" && cp -R "$source" "$target"'
_ANY_ARTIFACT = {"schemaTitle": "system.Artifact", "schemaVersion": "0.0.1"}
_MOST_WORDS = 10_000


def is_kubeflow_component(path: Path) -> bool:
    """Whether a YAML file holds a Kubeflow component, and not a pipeline of ours."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_TOP_LEVEL_KEY.search(file.read(MAX_BYTES).removeprefix(b"\xef\xbb\xbf")))


def read_kubeflow_component(path: Path, given: Mapping[str, Any]) -> Command:
    """Read a component's file. What depends on whether an input is present is settled by what the step is `given`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
        document, *extra_documents = yaml.safe_load_all(path.read_bytes())
        if any(extra and extra.get("platforms") for extra in extra_documents):
            raise ValueError("it has settings for Kubernetes. Give those as the step's keys, or in the profile")
        reader = _V1Reader if "implementation" in document else _V2Reader
        return reader(document, given).command(path.stem)
    except ValueError as error:
        raise UsageError(f"cannot import the Kubeflow component {path}: {str(error).rstrip('.')}.") from None
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else shorten(" ".join(str(error).split()), 200)
        raise UsageError(f"{path} is not a valid Kubeflow component: {cause}.") from None


class _ComponentReader:
    """What the two formats share. Ports are kept by the names that the file's placeholders use."""

    container: dict[str, Any]

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given
        self.words_read = 0
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}
        self.variables: dict[str, str] = {}
        # Each artifact's type, as Kubeflow's executor is told it.
        self.input_types: dict[str, dict[str, Any]] = {}
        self.output_types: dict[str, dict[str, Any]] = {}

    def command(self, name: str) -> Command:
        """Return the whole component as a Command of this name."""
        if not self.container.get("command"):
            raise ValueError("it has no `command`, and a platform does not look up an image's entry point")
        for side, ports in (("inputs", self.inputs), ("outputs", self.outputs)):
            if len({port.name for port in ports.values()}) < len(ports):
                raise ValueError(f"two of its {side} have the same name")
        words = self._read_variables() + self.command_words()
        command = Command(name, self.inputs.values(), self.outputs.values(), words, None)
        command.image = str(self.container["image"])
        command.env = self.variables
        return command

    def command_words(self) -> list[Word]:
        """Read the container's `command` and `args`."""
        return self.words(self.container["command"]) + self.words(self.container.get("args"))

    def _read_variables(self) -> list[Word]:
        """Keep the variables that are plain texts, and give the start of a command that sets the others."""
        env = self.container.get("env") or {}
        if isinstance(env, list):
            env = {variable["name"]: variable.get("value", "") for variable in env}
        assignments: list[Word] = []
        for name, value in env.items():
            (word,) = self.joined(value)
            if any(isinstance(part, CommandSlot) for part in word):
                assignments.append((f"{name}=", *word))
            else:
                self.variables[name] = "".join(map(str, word))
        return [("env",), *assignments] if assignments else []

    def words(self, items: Any) -> list[Word]:
        """Read one item of a command, or a list of them."""
        if items is None:
            return []
        items = items if isinstance(items, list) else [items]
        self.words_read += len(items)
        if self.words_read > _MOST_WORDS:
            raise ValueError(f"its command has more than {_MOST_WORDS:,} parts")
        return [word for item in items for word in self.expand(item)]

    def expand(self, item: Any) -> list[Word]:
        """Read one item of a command, which may stand for any number of words."""
        raise NotImplementedError

    def joined(self, items: Any) -> list[Word]:
        """Read items as a single word."""
        return [tuple(part for word in self.words(items) for part in word) or ("",)]

    def value(self, name: str) -> Any:
        """Return what the step gives to an input, or else the input's default."""
        port = self.inputs[name]
        return self.given.get(port.name, port.default)

    def is_present(self, name: str) -> bool:
        """Whether an input will have a value."""
        return self.inputs[name].required or self.value(name) is not None

    def port(self, name: str, type_name: str, *default: Any) -> Port:
        """Make the port for a name in the file."""
        plain = self.port_name(name)
        if plain[:1].isdigit():
            plain = f"x_{plain}"
        try:
            return make_port(plain, type_name, *default)
        except ValueError as error:
            raise ValueError(f"'{name}' {error}") from None

    def port_name(self, name: str) -> str:
        """Return the name that the Kubeflow SDK gives a port in Python."""
        return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")

    def name_in_file(self, name: str, ports: Mapping[str, Any]) -> str:
        """Return the file's own name for a port, which a placeholder inside a text may spell as the SDK does."""
        if name in ports:
            return name
        return next((key for key in ports if self.port_name(key) == self.port_name(name)), name)

    def filled(self, text: str) -> Word:
        """Return a text as a word, with a slot for each placeholder in it."""
        text = _VARIABLE.sub(lambda match: self.variables.get(match[1], match[0]), text)
        parts: list[str | CommandSlot] = []
        for position, piece in enumerate(_PLACEHOLDER.split(text)):
            is_placeholder = position % 2
            parts += self._fill(piece) if is_placeholder else [piece]
        return tuple(part for part in parts if part != "") or ("",)

    def _fill(self, placeholder: str) -> Word:
        if placeholder == "$":
            return self._executor_input()
        if placeholder == "$.outputs.output_file":
            return CommandSlot(VALUES), f"/{EXECUTOR_OUTPUT}"
        if placeholder in _IDS:
            return (CommandSlot(_IDS[placeholder]),)
        match = _PORT.fullmatch(placeholder)
        if not match:
            raise ValueError("it uses {{" + placeholder + "}}, which only Kubeflow can fill in")
        if match[1] == "outputs":
            return self._output_path(self.name_in_file(match[3], self.outputs))
        name = self.name_in_file(match[3], self.inputs)
        if self.is_present(name):
            return (CommandSlot(self.inputs[name].name),)
        if self.inputs[name].is_artifact:
            raise ValueError(f"its command needs the input '{name}'")
        return ("",)  # as Kubeflow writes null

    def _output_path(self, name: str) -> Word:
        if name in self.outputs:
            return (CommandSlot(self.outputs[name].name, is_output=True),)
        return CommandSlot(VALUES), f"/{name}"  # it is dropped

    def _executor_input(self) -> Word:
        """Write the JSON from which a Python component learns its inputs and outputs."""
        marked_words: list[Word] = []

        def mark(*word: str | CommandSlot) -> str:
            """Return a text that stands for the word until the JSON is written."""
            marked_words.append(word)
            return f"\0{len(marked_words) - 1}"

        def artifact(name: str, artifact_type: dict[str, Any], uri: str) -> dict[str, Any]:
            return {"artifacts": [{"name": name, "type": artifact_type, "uri": uri, "metadata": {}}]}

        inputs: dict[str, Any] = {"parameterValues": {}, "artifacts": {}}
        for name, port in self.inputs.items():
            if not self.is_present(name):
                continue
            marker = mark(CommandSlot(port.name, "json"))
            if port.is_artifact:
                inputs["artifacts"][self.port_name(name)] = artifact(name, self.input_types[name], marker)
            else:
                inputs["parameterValues"][self.port_name(name)] = marker
        outputs: dict[str, Any] = {"parameters": {}, "artifacts": {}}
        for name, port in self.outputs.items():
            marker = mark(CommandSlot(port.name, "json", is_output=True))
            if port.is_artifact:
                outputs["artifacts"][self.port_name(name)] = artifact(name, self.output_types[name], marker)
            else:
                outputs["parameters"][self.port_name(name)] = {"outputFile": marker}
        for name, artifact_type in self.output_types.items():
            if name not in self.outputs:
                outputs["artifacts"][name] = artifact(name, artifact_type, mark('"', *self._output_path(name), '"'))
        outputs["outputFile"] = mark('"', CommandSlot(VALUES), f'/{EXECUTOR_OUTPUT}"')
        text = json.dumps({"inputs": inputs, "outputs": outputs}).replace("}", " }")
        parts: list[str | CommandSlot] = []
        for position, piece in enumerate(re.split(r'"\\u0000(\d+)"', text)):
            is_mark = position % 2
            parts += marked_words[int(piece)] if is_mark else [piece]
        return tuple(parts)


class _V1Reader(_ComponentReader):
    """Reads a file with an `implementation`, whose placeholders are mappings such as {inputValue: NAME}."""

    def __init__(self, document: dict[str, Any], given: Mapping[str, Any]) -> None:
        super().__init__(given)
        if "container" not in document["implementation"]:
            raise ValueError("it is a graph of components. Import each of them as a step")
        self.container = document["implementation"]["container"]
        self._verbatim_defaults: dict[str, str] = {}
        as_values = self._passed_as_values([self.container.get(key) for key in ("command", "args", "env")], set())
        for definition in document.get("inputs") or []:
            self._add_input(definition, definition["name"] in as_values)
        for definition in document.get("outputs") or []:
            name = definition["name"]
            self.outputs[name] = self.port(name, _v1_value_type(definition) or "Untyped")
            self.output_types[name] = _ANY_ARTIFACT

    def _add_input(self, definition: dict[str, Any], is_passed_as_value: bool) -> None:
        name = definition["name"]
        type_name = _v1_value_type(definition)
        default = definition.get("default")
        if not type_name:
            type_name = "str" if is_passed_as_value or default is not None else "Artifact"
        self.input_types[name] = _ANY_ARTIFACT
        if default is None:
            self.inputs[name] = self.port(name, type_name, *([None] if definition.get("optional") else []))
        elif not is_passed_as_value or _is_plain_default(default, type_name):
            self.inputs[name] = self.port(name, type_name, default)
        else:
            self.inputs[name] = self.port(name, type_name, None)
            self._verbatim_defaults[name] = as_text(default)

    def _passed_as_values(self, item: Any, visited: set[int]) -> set[str]:
        if not isinstance(item, list | dict) or id(item) in visited:
            return set()
        visited.add(id(item))
        names = {item["inputValue"]} if isinstance(item, dict) and "inputValue" in item else set()
        children = item.values() if isinstance(item, dict) else item
        return names.union(*(self._passed_as_values(child, visited) for child in children))

    def command_words(self) -> list[Word]:
        words = super().command_words()
        for name, path in (self.container.get("fileOutputs") or {}).items():
            words = [("sh",), ("-c",), (_COPY_AFTERWARDS,), (str(path),), self._output_path(name), *words]
        return words

    def expand(self, item: Any) -> list[Word]:
        match item:
            case {"inputValue": name} if name in self._verbatim_defaults and self.value(name) is None:
                return [self.filled(self._verbatim_defaults[name])]
            case {"inputValue": name} | {"inputPath": name} | {"inputUri": name}:
                if not self.is_present(name):
                    return []
                is_file = "inputValue" not in item and not self.inputs[name].is_artifact
                return [(CommandSlot(self.inputs[name].name, "file" if is_file else "text"),)]
            case {"outputPath": name} | {"outputUri": name}:
                return [(CommandSlot(self.outputs[name].name, is_output=True),)]
            case {"concat": parts}:
                return self.joined(parts)
            case {"if": choice}:
                return self.words(choice.get("then" if self._holds(choice["cond"]) else "else"))
            case dict() | list():
                raise ValueError(f"it uses {shorten(json.dumps(item, default=str))}, which only Kubeflow can fill in")
        return [] if item is None else [self.filled(as_text(item))]

    def _holds(self, condition: Any) -> bool:
        if isinstance(condition, dict) and "isPresent" in condition:
            return self.is_present(condition["isPresent"]) or condition["isPresent"] in self._verbatim_defaults
        value = self.value(condition["inputValue"]) if isinstance(condition, dict) else condition
        if any(references_in(value)):
            raise ValueError(f"its command depends on '{condition['inputValue']}', which must then be true or false")
        return bool(value and ValueType(bool).parse(value))


def _v1_value_type(definition: dict[str, Any]) -> str | None:
    """The type of a port that holds a value. `typing.List[str]` counts as `List`, as it does for Kubeflow."""
    name = str(definition.get("type")).removeprefix("typing.").partition("[")[0]
    return _VALUE_TYPES.get(name.lower())


def _is_plain_default(default: Any, type_name: str) -> bool:
    """Whether a default is a value of its type, without placeholders. Kubeflow passes on any other as it is written."""
    text = as_text(default)
    if _PLACEHOLDER.search(text):
        return False
    if type_name in ("list", "dict") and not text.lstrip().startswith(("[", "{")):
        return False
    try:
        make_port("default", type_name, default)
    except ValueError:
        return False
    return True


class _V2Reader(_ComponentReader):
    """Reads what version 2 of the SDK compiles: a pipeline of one container, whose placeholders are texts."""

    def __init__(self, document: dict[str, Any], given: Mapping[str, Any]) -> None:
        super().__init__(given)
        components = document["components"]
        executors = document["deploymentSpec"]["executors"]
        if len(components) != 1 or "container" not in next(iter(executors.values())):
            raise ValueError("it is a pipeline of several components. Import each of them as a step")
        (component,) = components.values()
        self.container = next(iter(executors.values()))["container"]
        self._add_inputs(component.get("inputDefinitions") or {})
        self._add_outputs(component.get("outputDefinitions") or {})

    def _add_inputs(self, definitions: dict[str, Any]) -> None:
        for name, definition in definitions.get("parameters", {}).items():
            is_optional = definition.get("isOptional") or "defaultValue" in definition
            default = [definition.get("defaultValue")] if is_optional else []
            self.inputs[name] = self.port(name, self._value_type(name, definition), *default)
        for name, definition in definitions.get("artifacts", {}).items():
            self.input_types[name] = self._artifact_type(name, definition)
            self.inputs[name] = self.port(name, "Artifact", *([None] if definition.get("isOptional") else []))

    def _add_outputs(self, definitions: dict[str, Any]) -> None:
        for name, definition in definitions.get("parameters", {}).items():
            self.outputs[name] = self.port(name, self._value_type(name, definition))
        for name, definition in definitions.get("artifacts", {}).items():
            self.output_types[name] = self._artifact_type(name, definition)
            title = self.output_types[name].get("schemaTitle", "")
            if not title.endswith("Metrics"):  # those are only metadata, for Kubeflow's UI
                self.outputs[name] = self.port(name, "Report" if title == "system.HTML" else "Untyped")

    def _value_type(self, name: str, definition: dict[str, Any]) -> str:
        type_name = _VALUE_TYPES.get(str(definition.get("parameterType") or definition.get("type")).lower())
        if not type_name:
            raise ValueError(f"'{name}' has a type that only Kubeflow can fill in")
        return type_name

    def _artifact_type(self, name: str, definition: dict[str, Any]) -> dict[str, Any]:
        if definition.get("isArtifactList"):
            raise ValueError(f"'{name}' is a list of artifacts")
        return dict(definition["artifactType"])

    def port_name(self, name: str) -> str:
        return name if name.isidentifier() else super().port_name(name)

    def expand(self, item: Any) -> list[Word]:
        text = as_text(item)
        if text.startswith('{"Concat"'):
            return self.joined(json.loads(text)["Concat"])
        if text.startswith('{"IfPresent"'):
            choice = json.loads(text)["IfPresent"]
            return self.words(choice.get("Then" if self.is_present(choice["InputName"]) else "Else"))
        return [self.filled(text)]
