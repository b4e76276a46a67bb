"""From a pipeline document to a Graph, gathering every fault on the way."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from headrace.errors import UsageError
from headrace.graph import expressions
from headrace.graph.catalog import read_pin
from headrace.graph.command import Command, read_command
from headrace.graph.component import Component, Port
from headrace.graph.expressions import Condition
from headrace.graph.faults import COMMAND_LINE, Faults, KeyPath, PipelineError
from headrace.graph.masking import declaring, masking_output, step_masker
from headrace.graph.model import EXIT_STEP, Graph, Loop
from headrace.graph.nesting import Nested, flatten
from headrace.graph.query_checks import check_queries
from headrace.graph.spec import (
    FORMAT_VERSION,
    PARAM_TYPES,
    ParamSpec,
    PipelineSpec,
    Resources,
    ScheduleSpec,
    StepSpec,
    read_spec,
)
from headrace.graph.values import ValueType
from headrace.graph.wiring import Wiring

_MAX_STEPS = 2_000

# Finds a step's component from its `use`, the folder that a path in `use` starts at, and the step's inputs.
_Finder = Callable[[Any, Path, dict[str, Any]], Component]


def build_graph(document: Any, faults: Faults, base: Path, default_name: str, find: _Finder) -> Graph:
    """Check a document and return its graph, or raise PipelineError with all that is wrong."""
    _refuse_newer(document, faults)
    spec = read_spec(PipelineSpec, document, (), "the pipeline", faults)
    steps = getattr(spec, "steps", None)  # unset if it is missing or faulty
    if steps is not None and not 0 < len(steps) <= _MAX_STEPS:
        faults.add(("steps",), f"a pipeline needs between 1 and {_MAX_STEPS:,} steps; this has {len(steps):,}.")
        steps = None
    graph = Graph(spec.name or default_name, spec.description, faults.origins)
    for name, data in spec.params.items():
        _add_param(graph, name, data, faults)

    wiring = Wiring(graph, faults, declared_params=list(spec.params))
    _add_steps(wiring, steps or {}, spec.on_exit, base, find)
    wiring.check_steps()
    wiring.check_outputs(spec.outputs)
    if spec.schedule is not None:
        graph.schedule = read_spec(ScheduleSpec, spec.schedule, ("schedule",), "the schedule", faults)
        wiring.check_schedule(graph.schedule.inputs)
    wiring.sort_steps()
    faults.raise_any()

    if _size_when_flattened(graph) > _MAX_STEPS:
        faults.add(("steps",), f"with the pipelines that it uses, this one has more than {_MAX_STEPS:,} steps.")
    else:
        flatten(graph, base, faults)
        check_queries(graph, faults)
    faults.raise_any()
    return graph


def _size_when_flattened(graph: Graph) -> int:
    """Count the steps, with those inside nested pipelines and without `on_exit`."""
    components = (step.component for step in graph.steps.values() if not step.at_exit)
    return sum(len(component.graph.steps) if isinstance(component, Nested) else 1 for component in components)


def _secret_variables(steps: list[Any]) -> list[str]:
    """List the variables that steps declare as secrets. The steps are unchecked, and may have any shape."""
    declared = (step.get("secrets") for step in steps if isinstance(step, dict))
    names = {str(name) for secrets in declared if isinstance(secrets, dict) for name in secrets}
    return sorted(filter(str.isidentifier, names))


def _refuse_newer(document: Any, faults: Faults) -> None:
    """Raise that the document's format is too new, if it is, in place of every other fault."""
    version = str(document.get("version")) if isinstance(document, dict) else ""
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        faults.found.clear()
        faults.add(
            ("version",),
            f"this pipeline has format version {version}, and this Headrace reads version "
            f"{FORMAT_VERSION}. Upgrade Headrace.",
        )
        faults.raise_any()


def _check_name(name: str, path: KeyPath, what: str, faults: Faults) -> None:
    if not re.fullmatch(expressions.NAME, name) or len(name) > 100:
        rule = "up to 100 letters, digits, '_' and '-', starting with a letter"
        faults.add(path, f"'{name}' cannot name a {what}: use {rule}.")


def _add_param(graph: Graph, name: str, data: Any, faults: Faults) -> None:
    path = ("params", name)
    owner = f"parameter '{name}'"
    _check_name(name, path, "parameter", faults)
    spec = read_spec(ParamSpec, data, path, owner, faults)
    if "type" not in spec.model_fields_set:
        return
    annotation = PARAM_TYPES[spec.type]
    has_default = "default" in spec.model_fields_set
    try:
        if spec.choices:
            annotation = Literal[tuple(ValueType(annotation).parse(choice) for choice in spec.choices)]
    except ValueError as error:
        faults.add((*path, "choices"), f"each choice of {owner} {error}")
    if has_default and spec.default is None:
        annotation = annotation | None
    value_type = ValueType(annotation)
    default = None
    try:
        if has_default:
            parsed = expressions.parse(spec.default)
            if any(expressions.references_in(parsed)):
                raise ValueError("cannot hold a reference.")
            default = value_type.parse(parsed)
    except ValueError as error:
        faults.add((*path, "default"), f"the default of {owner} {error}")
    graph.params[name] = Port(name, value_type, spec.description, required=not has_default, default=default)
    if spec.type == "uri":
        graph.uri_params.add(name)


def _add_steps(wiring: Wiring, steps: dict[str, Any], on_exit: Any, base: Path, find: _Finder) -> None:
    # Adding a step loads its file, which may print a secret or fail with one.
    with declaring(_secret_variables([*steps.values(), on_exit])), masking_output():
        for name, data in steps.items():
            _add_step(wiring, name, data, base, find)
        if on_exit is None:
            return
        if EXIT_STEP in steps:
            message = f"a step cannot be named '{EXIT_STEP}' in a pipeline that has `on_exit`."
            wiring.faults.add(("steps", EXIT_STEP), message)
        else:
            _add_step(wiring, EXIT_STEP, on_exit, base, find, at_exit=True)


def _add_step(wiring: Wiring, name: str, data: Any, base: Path, find: _Finder, at_exit: bool = False) -> None:
    """Read one step's keys, load its component, and declare it to the wiring."""
    path: KeyPath = (EXIT_STEP,) if at_exit else ("steps", name)
    owner = f"step '{name}'"
    faults = wiring.faults
    _check_name(name, path, "step", faults)
    if name in expressions.RESERVED_NAMES:
        faults.add(path, f"a step cannot be named '{name}': ${name} has a meaning of its own.")
    spec = read_spec(StepSpec, data, path, owner, faults)
    resources = spec.resources
    if "resources" in spec.model_fields_set:
        resources = read_spec(Resources, resources, (*path, "resources"), f"'resources' of {owner}", faults)
    inputs = {
        key: wiring.parse(value, (*path, "with", key), f"input '{key}' of {owner}") for key, value in spec.given.items()
    }
    when: tuple[Condition, ...] = ()
    if spec.when is not None:
        try:
            when = (Condition.parse(spec.when),)
        except ValueError as error:
            faults.add((*path, "when"), f"`when` of {owner} {error}")
    loop = None
    if spec.for_each is not None:
        loop = Loop(name, wiring.parse(spec.for_each, (*path, "for_each"), f"`for_each` of {owner}"))
    component = _load_component(name, spec, path, inputs, base, find, faults) if isinstance(data, dict) else None
    keys = ("after", "retries", "timeout", "env", "mounts", "image", "secrets", "cache")
    settings = {key: getattr(spec, key) for key in keys}
    if isinstance(component, Command):
        settings |= {"image": spec.image or component.image, "env": component.env | spec.env}
    if component and spec.version is not None:
        try:
            if isinstance(component, Nested):
                raise ValueError("cannot pin a pipeline. Give `version` to the steps inside it.")
            settings["pin"] = read_pin(component, spec.version)
        except ValueError as error:
            faults.add((*path, "version"), f"`version` of {owner} {error}")
    wiring.declare(
        name, path, component, inputs, resources=resources, when=when, loop=loop, at_exit=at_exit, **settings
    )


def _load_component(
    name: str, spec: StepSpec, path: KeyPath, given: dict[str, Any], base: Path, find: _Finder, faults: Faults
) -> Component | None:
    """Return what a step's `use` or `command` names, or record a fault and return None."""
    keys = spec.model_fields_set
    if ("use" in keys) == ("command" in keys):
        not_both = ", and not both" if "use" in keys else ""
        faults.add(path, f"step '{name}' needs the key 'use', or else 'command'{not_both}.")
        return None
    if "command" in keys:
        return read_command(
            name, spec.command, spec.inputs, spec.outputs, base, lambda key, text: faults.add((*path, *key), text)
        )
    for key in keys & {"inputs", "outputs"}:
        faults.add((*path, key), f"step '{name}' can have '{key}' only beside 'command'. Give values in 'with'.")
    folder = Path() if faults.origin((*path, "use")) == COMMAND_LINE else base
    try:
        return find(spec.use, folder, given)
    except PipelineError as error:
        faults.found += error.faults
    except UsageError as error:
        faults.add((*path, "use"), f"step '{name}': {step_masker().text(str(error))}")
    return None
