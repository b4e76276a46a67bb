"""`Pipeline`: one document, written in YAML or built in Python, and checked the same way."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, UsageError, suggest
from headrace.graph.build import build_graph
from headrace.graph.catalog import find_component, is_installed, stock_pipelines
from headrace.graph.component import Component
from headrace.graph.expressions import ITEM, Reference, escape
from headrace.graph.faults import COMMAND_LINE, Fault, Faults, KeyPath, Origin, PipelineError
from headrace.graph.kubeflow_files import is_kubeflow_component, read_kubeflow_component
from headrace.graph.model import Graph
from headrace.graph.nesting import Nested
from headrace.graph.values import Text
from headrace.graph.yaml_reader import MAX_BYTES, read_yaml
from headrace.usercode import load_file, load_object

_REQUIRED: Any = object()
_MAX_NESTING = 10


class Pipeline:
    """A DAG of steps, with parameters and outputs.

    Attributes:
        item: The reference to the current item, for a step that has `for_each`.
    """

    item = ITEM

    def __init__(self, name: str, description: str = "") -> None:
        self._default_name = name
        self._document: Any = {"name": name, "description": description, "steps": {}}
        self._faults = Faults({(): _caller()})
        self.base = Path.cwd()  # where the document's relative paths start
        self._files: set[str] = set()  # those that it was loaded from

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Pipeline":
        """Load a YAML file, a stock pipeline by name, or a Pipeline built in FILE.py or FILE.py:NAME."""
        name = os.fspath(source)
        if name.endswith(".py") or name.rpartition(":")[0].endswith(".py"):
            pipeline = _load_python(name)
            python_file = name if name.endswith(".py") else name.rpartition(":")[0]
            pipeline._files.add(os.path.abspath(python_file))
            return pipeline
        stock = stock_pipelines()
        path = Path(name)
        if not path.is_file():
            if name not in stock:
                nearby = [*stock, *(str(other) for other in path.parent.glob("*.y*ml"))]
                raise UsageError(f"'{name}' is neither a file nor a stock pipeline.{suggest(name, nearby, 'Here are')}")
            path = stock[name]
        pipeline = cls(path.stem)
        with path.open("rb") as file:
            pipeline._document, pipeline._faults = read_yaml(file.read(MAX_BYTES + 1), name)
        pipeline.base = path.resolve().parent
        pipeline._files.add(os.path.abspath(path))
        return pipeline

    def param(
        self,
        name: str,
        type: str | type = "str",
        default: Any = _REQUIRED,
        *,
        choices: list[Any] | None = None,
        description: str = "",
    ) -> Reference:
        """Declare a parameter, and return the reference to it. Without a `default` it is required.

        `type` is "uri", str, int, float, bool, list, dict, or a typed list such as `list[str]`.
        """
        spec: dict[str, Any] = {"type": _type_name(type), "choices": choices, "description": description}
        if default is not _REQUIRED:
            spec["default"] = _literal(default)
        self._declare("params", name, spec)
        return Reference("params", name)

    def step(self, name: str, use: "Component | Pipeline | str", /, **inputs: Any) -> "StepHandle":
        """Add a step. Its outputs are attributes of the handle that is returned."""
        if not isinstance(name, str) or not isinstance(use, Component | Pipeline | str):
            raise UsageError("Pipeline.step takes the step's name, then a function that has @component.")
        spec = {"use": use, "with": {key: _literal(value) for key, value in inputs.items()}}
        self._declare("steps", name, spec)
        return StepHandle(name, spec)

    def command(
        self,
        name: str,
        words: Sequence[Any],
        /,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        image: str | None = None,
        **given: Any,
    ) -> "StepHandle":
        """Add a program as a step. `inputs` and `outputs` have a type for each name, such as File or int."""
        spec: dict[str, Any] = {"image": image, "with": {key: _literal(value) for key, value in given.items()}}
        texts = (os.fspath(word) if isinstance(word, os.PathLike) else word for word in words)
        spec["command"] = words if isinstance(words, str) else list(texts)
        for side, types in (("inputs", inputs), ("outputs", outputs)):
            spec[side] = {key: _type_name(annotation) for key, annotation in (types or {}).items()}
        self._declare("steps", name, spec)
        return StepHandle(name, spec)

    def on_exit(self, use: Component | str, /, **inputs: Any) -> "StepHandle":
        """Set the step that runs last, also after a failure."""
        spec = {"use": use, "with": {key: _literal(value) for key, value in inputs.items()}}
        self._document["on_exit"] = spec
        self._faults.origins["on_exit",] = _caller()
        return StepHandle("on_exit", spec)

    def run_fact(self, name: str) -> Reference:
        """A reference to the run's "id", "date" or "time".

        The `on_exit` step can also use "status", "failed_step" and "error".
        """
        return Reference("run", name)

    def output(self, name: str, value: Reference) -> None:
        """Publish a step's output as one of the pipeline's."""
        self._declare("outputs", name, escape(value))

    def set(self, path: str, value: Any) -> None:
        """Override one value of the document, as `--set steps.train.with.epochs=5` does."""
        keys = tuple(path.split("."))
        parent = self._document
        for depth, key in enumerate(keys):
            if not isinstance(parent, dict):
                raise UsageError(f"cannot set {path}: '{'.'.join(keys[:depth])}' is not a mapping.")
            if depth == 1 and len(keys) > 2 and keys[0] in ("steps", "params") and key not in parent:
                raise UsageError(f"cannot set {path}: '{keys[0]}' has no '{key}'.{suggest(key, parent, 'It has')}")
            if depth < len(keys) - 1:
                if parent.get(key) is None:
                    parent[key] = {}
                    self._faults.origins[keys[: depth + 1]] = COMMAND_LINE
                parent = parent[key]
        parent[keys[-1]] = value if isinstance(value, Text) else _literal(value)
        # Whatever stood at or below the path is gone, and so are its origins.
        origins = {known: origin for known, origin in self._faults.origins.items() if known[: len(keys)] != keys}
        self._faults.origins = origins | {keys: COMMAND_LINE}

    def check(self) -> Graph:
        """Raise a HeadraceError that lists every fault, if there is any."""
        return self._build(0, {})

    def _build(self, depth: int, built: dict[Any, Nested]) -> Graph:
        """Build the graph of a pipeline that is nested `depth` deep. `built` has the nested ones so far, by source."""
        files = set(self._files)

        def find(use: Any, folder: Path, given: dict[str, Any]) -> Component:
            if isinstance(use, Component):
                return use
            source = use if isinstance(use, Pipeline) else _pipeline_source(str(use), folder)
            if source is None:
                return find_component(str(use), folder)
            if isinstance(source, Path) and is_kubeflow_component(source):
                files.add(os.path.abspath(source))
                return read_kubeflow_component(source, given)
            if depth == _MAX_NESTING:
                raise UsageError(f"pipelines use each other in a circle, or more than {_MAX_NESTING} deep.")
            if source not in built:
                inner = source if isinstance(source, Pipeline) else Pipeline.load(source)
                built[source] = Nested(inner._build(depth + 1, built), inner.base)
            files.update(built[source].graph.files)
            return built[source]

        faults = Faults(dict(self._faults.origins), list(self._faults.found))
        graph = build_graph(self._document, faults, self.base, self._default_name, find)
        graph.files = files
        return graph

    def _declare(self, section: str, name: str, spec: Any) -> None:
        """Add a named entry to a section of the document, and note the caller's line for messages."""
        entries = self._document.get(section) or {}
        self._document[section] = entries
        path: KeyPath = (section, name)
        if name in entries:
            message = f"duplicate name '{name}' in {section}; it is first given at {self._faults.origin(path)}."
            self._faults.found.append(Fault(_caller(), message))
        else:
            entries[name] = spec
            self._faults.origins[path] = _caller()


class StepHandle:
    """A step of a Pipeline under construction. `handle.model` and `handle["model"]` refer to an output."""

    def __init__(self, name: str, spec: dict[str, Any]) -> None:
        self._name = name
        self._spec = spec

    def __getattr__(self, output: str) -> Reference:
        if output.startswith("_"):
            raise AttributeError(output)
        return self[output]

    def __getitem__(self, output: str) -> Reference:
        return Reference(self._name, output)

    def configure(self, **settings: Any) -> "StepHandle":
        """Set the step's other keys as in YAML, such as after, when, for_each, retries, resources and version."""
        if "for_each" in settings:
            settings["for_each"] = escape(settings["for_each"])
        if isinstance(settings.get("when"), Reference):
            settings["when"] = str(settings["when"])
        if "after" in settings:
            steps = settings["after"] if isinstance(settings["after"], list | tuple) else [settings["after"]]
            settings["after"] = [step._name if isinstance(step, StepHandle) else step for step in steps]
        self._spec.update(settings)
        return self


def _pipeline_source(use: str, folder: Path) -> Path | None:
    """Return the YAML file that a `use` names, or None if it names a component.

    A name that is both a component's and a stock pipeline's is the component's.
    """
    if use.endswith((".yaml", ".yml")):
        return Path(os.path.relpath(folder / use))
    return None if is_installed(use) else stock_pipelines().get(use)


def _type_name(type: Any) -> str:
    if hasattr(type, "__origin__"):
        return f"{type.__origin__.__name__}[{', '.join(map(_type_name, type.__args__))}]"
    return str(getattr(type, "__name__", type))


def _literal(value: Any) -> Any:
    return escape(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _caller() -> Origin:
    """Return the file and line of the nearest call from outside this module."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    return Origin(Path(frame.f_code.co_filename).name, frame.f_lineno)


def _load_python(source: str) -> Pipeline:
    """Return the one Pipeline that FILE.py defines, or the one that FILE.py:NAME names."""
    try:
        values = list(vars(load_file(Path(source))).values()) if source.endswith(".py") else [load_object(source)]
    except PipelineError:
        raise
    except HeadraceError as error:
        raise UsageError(str(error)) from error
    pipelines = {id(value): value for value in values if isinstance(value, Pipeline)}
    if len(pipelines) != 1:
        raise UsageError(f"{source} gives {len(pipelines)} pipelines. Name one, as FILE.py:VARIABLE.")
    return pipelines.popitem()[1]
