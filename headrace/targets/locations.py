"""The outside locations that a step reads or writes, and whether it can reach them from the platform."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from headrace import events
from headrace.errors import HeadraceError
from headrace.graph.binding import Binding
from headrace.graph.component import Port
from headrace.graph.expressions import Reference, Template, follow, references_in, substitute
from headrace.graph.model import Step
from headrace.graph.values import ANY, OPTIONAL_TEXT, ValueType, database_file
from headrace.storage.paths import BucketPath, is_remote
from headrace.targets.arguments import scheduled_values
from headrace.targets.packaging import BUILD_HINT, has_own_image
from headrace.targets.profile import Profile
from headrace.targets.program import Job, OutsideLocation, Unsupported, capabilities_of
from headrace.usercode import split_reference


def find_locations(job: Job, binding: Binding, profile: Profile) -> list[OutsideLocation]:
    """List the outside locations that a job uses, and refuse any that it could not reach from the platform."""
    step = job.step
    turns = binding.turns(step, {}) if step.loop and binding.knows(step.loop.items) else [step]
    locations: list[OutsideLocation] = []
    for turn in turns:
        for name in turn.inputs:
            locations += _input_locations(job, turn, name, binding, profile)
    return locations


def _input_locations(job: Job, turn: Step, name: str, binding: Binding, profile: Profile) -> Iterator[OutsideLocation]:
    """Give the locations that one input names, in a run started by hand and in a scheduled one."""
    port = turn.component.inputs[name]
    value = turn.inputs[name]
    owner = binding.describe(turn, name)
    kind = port.type if isinstance(port.type, ValueType) else ANY
    if not (port.is_artifact or kind.is_code or kind.may_be_folder or kind.is_location or kind.is_database):
        return
    mounted = any(argument.kind == "outside" and argument.flag == name for argument in job.arguments)
    scheduled = binding.params | scheduled_values(binding.graph)
    paths = dict.fromkeys([*_known_paths(port, value, binding.params), *_known_paths(port, value, scheduled)])
    if kind.is_database:
        for file in filter(None, map(database_file, paths)):
            _check_local(job, port, file, owner, profile)
        return
    for path in paths:
        if path in kind.choices:
            continue
        if not (mounted or is_remote(path)):
            _check_local(job, port, path, owner, profile)
            continue
        if not (mounted or kind.may_be_folder):  # the latter may name a model on a hub
            _check_readable(job, path, owner, profile)
        yield OutsideLocation(split_reference(path)[0] if kind.is_code else path, owner, kind.is_location, mounted)
    parameters = {reference.field for reference in references_in(value) if reference.source == "params"}
    if not kind.choices and parameters - scheduled.keys():  # only a run will have a value
        yield OutsideLocation("", owner, kind.is_location, mounted)


def _known_paths(port: Port, value: Any, values: Mapping[str, Any]) -> list[str]:
    """List the paths in an input's value, with * for each part that only the run will know."""

    def fill(reference: Reference) -> Any:
        is_known = reference.source == "params" and reference.field in values
        return follow(values[reference.field], reference) if is_known else reference

    value = substitute(value, fill)
    paths = []
    for item in value if port.many and isinstance(value, list) else [value]:
        if isinstance(item, Template) and isinstance(item.parts[0], str):
            item = "".join(part if isinstance(part, str) else "*" for part in item.parts)
        if isinstance(item, str):
            item = (port.type if isinstance(port.type, ValueType) else OPTIONAL_TEXT).read(item)
        if item and isinstance(item, str):
            paths.append(item)
    return paths


def _check_readable(job: Job, uri: str, owner: str, profile: Profile) -> None:
    try:
        BucketPath.parse(uri)
    except HeadraceError as error:
        raise Unsupported(job.step, profile.target, f"it cannot read {owner}: {error}") from None


def _check_local(job: Job, port: Port, path: str, owner: str, profile: Profile) -> None:
    """Refuse a path that only this machine has."""
    step = job.step
    kind = port.type if isinstance(port.type, ValueType) else None
    if kind and kind.may_be_folder and not os.path.isdir(path):
        return
    in_project = not os.path.isabs(path) or path.startswith("/project/")
    if has_own_image(step, profile) and in_project and not (kind and kind.is_location):
        return
    if kind and not (kind.is_location or kind.is_database):
        fix = f"{BUILD_HINT} and give the path from the project's folder; or put it at a URI"
    elif os.path.isabs(path) and capabilities_of(profile.target).sees_node_paths:
        events.warn(f"{owner} is the path {path}, which the pod of step '{step.name}' must be able to see.")
        return
    else:
        fix = "Give a database server" if kind and kind.is_database else "Give a location in a bucket"
    raise Unsupported(step, profile.target, f"{owner} is {path}, a path that only this machine has. {fix}.")
