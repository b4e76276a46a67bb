"""Whether an earlier result can stand for a step, and if not, why the step must run."""

import os
import secrets
import sys
from pathlib import Path
from typing import Any

from headrace import __version__
from headrace.containers import is_own_image
from headrace.errors import HeadraceError, listing
from headrace.graph.command import Command
from headrace.graph.model import Step
from headrace.graph.values import ValueType
from headrace.local.child import ContainerSpec
from headrace.local.history import RunHistory
from headrace.local.step_code import ImportPaths, code_files, code_fingerprint, first_changed
from headrace.runtime.bundles import is_program, local_files
from headrace.runtime.key_fields import (
    INPUT,
    KeyField,
    KeyFields,
    digest,
    has_changed,
    input_field,
    names_bucket_folder,
)
from headrace.runtime.records import StepRecord
from headrace.runtime.step import artifact_outputs
from headrace.storage.fingerprint import fingerprint
from headrace.storage.paths import is_remote
from headrace.usercode import is_users, split_reference


class Cache:
    """Finds earlier results for the steps of one pipeline, in the run history."""

    def __init__(self, history: RunHistory, pipeline: str, enabled: bool) -> None:
        self._history = history
        self._pipeline = pipeline
        self._enabled = enabled

    def find(self, step: Step, record: StepRecord, code: ImportPaths) -> tuple[StepRecord | None, str]:
        """Return an earlier result for the record's key, or else None and the reason why the step must run."""
        if not self._enabled:
            return None, "cache off"
        if step.why_never_reused:
            return None, step.why_never_reused
        objections = []
        for earlier in self._history.results(record.key):
            objection = first_changed(earlier.imports, code, step.is_trusted) or _first_damaged(step, earlier)
            if objection is None:
                return earlier, ""
            objections.append(objection)
        if objections:
            return None, objections[0]
        previous = self._history.previous(self._pipeline, step.name)
        if previous is None:
            return None, "first run"
        return None, _differences(previous.key_fields, record.key_fields) or "did not finish last time"


def key_fields_of(
    step: Step,
    packed: dict[str, str],
    arguments: dict[str, Any],
    known: dict[str, str],
    container: ContainerSpec | None,
) -> KeyFields:
    """Fingerprint all that decides a step's result. `known` holds the fingerprints of this run's artifacts, by path."""
    fields: KeyFields = {
        "headrace": {"id": __version__, "label": __version__},
        "code": _code_field(step, packed),
        "env": {"id": digest(step.env), "label": ""},
        "mounts": {"id": digest(step.mounts), "label": ""},
        "image": {"id": container["id"], "label": container["image"]} if container else {"id": "", "label": "none"},
    }
    if step.resources.workers > 1:
        fields["workers"] = {"id": str(step.resources.workers), "label": ""}
    for name, value in arguments.items():
        port = step.component.inputs[name]
        try:
            fields[INPUT + name] = input_field(port, value, known)
        except HeadraceError:
            if not names_bucket_folder(port, value):
                raise
            # The step's own library may still reach it. So the step runs, under a key that matches no other.
            fields[INPUT + name] = {"id": secrets.token_hex(16), "label": f"{value} cannot be listed"}
    return fields


def _code_field(step: Step, packed: dict[str, str]) -> KeyField:
    component = step.component
    if not isinstance(component, Command):
        label = Path(packed["file"]).name if "file" in packed else component.name
        return {"id": component.name + code_fingerprint(component, packed), "label": label}
    files = sorted(local_files(component, is_own_image(step.image)))
    contents = {os.path.relpath(file, component.base): fingerprint(file) for file in files}
    return {"id": digest([component.dump(), contents]), "label": listing(contents, 3) or "the command"}


def import_paths_of(step: Step, arguments: dict[str, Any]) -> ImportPaths:
    """Give the folders in which a step's code would find other code now."""
    kinds = {name: port.type for name, port in step.component.inputs.items() if isinstance(port.type, ValueType)}
    named = (arguments[name] for name, kind in kinds.items() if kind.names_code(arguments[name]))
    files = [step.component.file, *(split_reference(code)[0] for code in named if not is_remote(code))]
    folders = [os.path.dirname(os.path.abspath(file)) for file in files]
    if isinstance(step.component, Command) and step.component.base:
        folders.append(str(step.component.base))
    return ImportPaths([*folders, os.getcwd()], [os.path.abspath(entry) for entry in sys.path])


def users_code(step: Step, arguments: dict[str, Any], record: StepRecord) -> set[str]:
    """Return the user's files of code that made a step's result."""
    component = step.component
    if isinstance(component, Command):
        return {str(file) for file in local_files(component, is_own_image(step.image)) if is_program(file)}
    files = code_files(record.imports, import_paths_of(step, arguments))
    return files | {component.file} if is_users(component.file) else files


def output_fingerprint(step: Step, name: str, path: Path) -> str:
    """Fingerprint one of a step's artifacts, with the files that belong beside it."""
    return fingerprint(path, artifact_outputs(step.component)[name].companions)


def files_changed(step: Step, key_fields: KeyFields) -> bool:
    """Whether a command's files are no longer those that its key was made from."""
    return isinstance(step.component, Command) and _code_field(step, {}) != key_fields["code"]


def folders_changed(step: Step, arguments: dict[str, Any], key_fields: KeyFields) -> bool:
    """Whether a folder that a value names, such as a `backbone`, may differ from what the key was made from."""
    ports = [
        port for port in step.component.inputs.values() if isinstance(port.type, ValueType) and port.type.may_be_folder
    ]
    try:
        return any(has_changed(port, arguments[port.name], key_fields) for port in ports)
    except HeadraceError:  # its bucket cannot be listed
        return True


def check_inputs_unchanged(step: Step, arguments: dict[str, Any], key_fields: KeyFields) -> None:
    """Raise an error if one of a step's input artifacts has changed since its key was made."""
    for name, port in step.component.inputs.items():
        if port.is_artifact and has_changed(port, arguments[name], key_fields):
            raise HeadraceError(f"its input '{name}' ({arguments[name]}) changed while the step was running.")


def _first_damaged(step: Step, earlier: StepRecord) -> str | None:
    """Say which of an earlier result's artifacts is no longer as it was made, if any."""
    for name, expected in earlier.fingerprints.items():
        try:
            if output_fingerprint(step, name, Path(earlier.outputs[name])) != expected:
                return f"cached {name} was altered"
        except HeadraceError:
            return f"cached {name} is gone"
    return None


def _differences(before: KeyFields, now: KeyFields) -> str:
    """Say which fields have changed, in words for the user. It is empty if none has."""
    defaults: KeyFields = {"workers": {"id": "1", "label": ""}}
    before = defaults | before
    changes = []
    for name, new in (defaults | now).items():
        old = before.get(name)
        if not old or old["id"] == new["id"]:
            continue
        change = f"{name.removeprefix(INPUT)} changed"
        detail = f"{old['label']} → {new['label']}" if "value" in new else new["label"]
        changes.append(f"{change}: {detail}" if detail else change)
    more = f"; {len(changes) - 3} more" if len(changes) > 3 else ""
    return "; ".join(changes[:3]) + more
