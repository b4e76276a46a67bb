"""Whether an earlier result can stand for a step, and if not, why the step must run."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from headrace import __version__
from headrace.containers.engine import is_own_image
from headrace.errors import HeadraceError, listing, shorten
from headrace.graph.artifacts import Artifact, File
from headrace.graph.command import Command
from headrace.graph.model import Step
from headrace.graph.values import ValueType, as_text
from headrace.local.history import History
from headrace.local.imports import Places, code_files, first_changed
from headrace.local.records import StepRecord
from headrace.local.serialization import code_fingerprint
from headrace.runtime.command_files import is_program, local_files
from headrace.runtime.staging import fit_location
from headrace.runtime.step import artifact_outputs
from headrace.storage.fingerprint import fingerprint, fingerprint_bytes
from headrace.storage.locations import is_remote
from headrace.storage.remote import list_remote
from headrace.usercode import is_users, split_reference

# Keyed by "input:NAME", "code", "image" and the like. Each has an "id" for the key and a "label" for people.
Ingredients = dict[str, dict[str, str]]


class Cache:
    def __init__(self, history: History, pipeline: str, enabled: bool) -> None:
        self._history = history
        self._pipeline = pipeline
        self._enabled = enabled

    def find(self, step: Step, record: StepRecord, code: Places) -> tuple[StepRecord | None, str]:
        """An earlier result for the record's key, or else the reason to run."""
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
        return None, _differences(previous.ingredients, record.ingredients) or "did not finish last time"


def gather_ingredients(
    step: Step,
    packed: dict[str, str],
    arguments: dict[str, Any],
    known: dict[str, str],
    container: dict[str, Any] | None,
) -> Ingredients:
    """All that decides a step's result. `known` holds the fingerprints of this run's artifacts, by path."""
    component = step.component
    found = {
        "headrace": {"id": __version__, "label": __version__},
        "code": _code(step, packed),
        "env": {"id": _digest(step.env), "label": ""},
        "mounts": {"id": _digest(step.mounts), "label": ""},
        "image": {"id": container["id"], "label": container["image"]} if container else {"id": "", "label": "none"},
    }
    if step.resources.workers > 1:
        found["workers"] = {"id": str(step.resources.workers), "label": ""}
    for name, value in arguments.items():
        wanted = component.inputs[name].type
        if not isinstance(wanted, ValueType):
            places = component.inputs[name].locations(value)
            contents = ((not wanted.companions and known.get(each)) or _content(each, wanted) for each in places)
            entry = {
                "id": ",".join(contents),
                "label": listing(Path(each).name for each in places if each not in known),
            }
        elif wanted.may_be_folder and value and Path(value).is_dir():
            entry = {"id": fingerprint(Path(value)), "label": Path(value).name}
        elif wanted.names_code(value):
            file, function = split_reference(value)
            entry = {"id": function + _content(file, File), "label": f"{Path(file).name}:{function}"}
        else:
            entry = {"id": _digest(value), "label": shorten(as_text(value), 30), "value": "yes"}
        found[f"input:{name}"] = entry
    return found


def _code(step: Step, packed: dict[str, str]) -> dict[str, str]:
    component = step.component
    if not isinstance(component, Command):
        label = Path(packed["file"]).name if "file" in packed else component.name
        return {"id": component.name + code_fingerprint(component, packed), "label": label}
    files = sorted(local_files(component, is_own_image(step.image)))
    contents = {os.path.relpath(file, component.base): fingerprint(file) for file in files}
    return {"id": _digest([component.dump(), contents]), "label": listing(contents, 3) or "the command"}


def code_places(step: Step, arguments: dict[str, Any]) -> Places:
    kinds = {name: port.type for name, port in step.component.inputs.items() if isinstance(port.type, ValueType)}
    named = (arguments[name] for name, kind in kinds.items() if kind.names_code(arguments[name]))
    files = [step.component.file, *(split_reference(each)[0] for each in named if not is_remote(each))]
    folders = [os.path.dirname(os.path.abspath(file)) for file in files]
    if isinstance(step.component, Command) and step.component.base:
        folders.append(str(step.component.base))
    return Places([*folders, os.getcwd()], [os.path.abspath(entry) for entry in sys.path])


def users_code(step: Step, arguments: dict[str, Any], record: StepRecord) -> set[str]:
    """The user's files of code that made a step's result."""
    component = step.component
    if isinstance(component, Command):
        return {str(file) for file in local_files(component, is_own_image(step.image)) if is_program(file)}
    files = code_files(record.imports, code_places(step, arguments))
    return files | {component.file} if is_users(component.file) else files


def output_fingerprint(step: Step, name: str, path: Path) -> str:
    return fingerprint(path, artifact_outputs(step.component)[name].companions)


def cache_key(ingredients: Ingredients) -> str:
    return _digest({name: entry["id"] for name, entry in sorted(ingredients.items())})


def files_changed(step: Step, ingredients: Ingredients) -> bool:
    """Whether a command's files are no longer those that its key was made from."""
    return isinstance(step.component, Command) and _code(step, {}) != ingredients["code"]


def check_inputs_unchanged(step: Step, arguments: dict[str, Any], ingredients: Ingredients) -> None:
    """A result made from half of the old content and half of the new must not be kept."""
    for name, port in step.component.inputs.items():
        if isinstance(port.type, ValueType):
            continue
        contents = (_content(each, port.type) for each in port.locations(arguments[name]))
        if ",".join(contents) != ingredients[f"input:{name}"]["id"]:
            raise HeadraceError(f"its input '{name}' ({arguments[name]}) changed while the step was running.")


def _content(location: str, kind: type[Artifact]) -> str:
    if is_remote(location):
        return list_remote(location, kind.companions).identity
    path = Path(location)
    return fingerprint(fit_location(kind, path) if kind.companions else path, kind.companions)


def _digest(value: Any) -> str:
    return fingerprint_bytes(json.dumps(value).encode())


def _first_damaged(step: Step, earlier: StepRecord) -> str | None:
    for name, expected in earlier.fingerprints.items():
        try:
            if output_fingerprint(step, name, Path(earlier.outputs[name])) != expected:
                return f"cached {name} was altered"
        except HeadraceError:
            return f"cached {name} is gone"
    return None


def _differences(before: Ingredients, now: Ingredients) -> str:
    changes = []
    absent = {"workers": {"id": "1", "label": ""}}
    for name, entry in (absent | now).items():
        old = (absent | before).get(name)
        if old and old["id"] != entry["id"]:
            detail = f"{old['label']} → {entry['label']}" if "value" in entry else entry["label"]
            changes.append(f"{name.removeprefix('input:')} changed" + (f": {detail}" if detail else ""))
    more = f"; {len(changes) - 3} more" if len(changes) > 3 else ""
    return "; ".join(changes[:3]) + more
