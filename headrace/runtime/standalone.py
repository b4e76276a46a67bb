"""One component run by itself from flags, as a container's entry point does."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, UsageError, require, suggest
from headrace.graph.component import Component
from headrace.graph.values import Text, ValueType, as_text
from headrace.runtime.step import artifact_outputs, check_location, execute
from headrace.storage.manifest import MANIFEST


def run_standalone(component: Component, flags: Sequence[str]) -> dict[str, Any]:
    """Run a component, put each output at its flag's path, and return the outputs."""
    arguments, targets = _read_flags(component, flags)
    for module in component.preload:
        require(module, component.name)
    kinds = artifact_outputs(component)
    with ExitStack() as cleanup:
        staged = {
            name: Path(cleanup.enter_context(_staging(targets.get(name)))) / (name + kind.extension)
            for name, kind in kinds.items()
        }
        values = execute(component, arguments, staged)
        for name, target in targets.items():
            if name in kinds:
                _publish(staged[name], target)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                (target / f"{name}.json" if target.is_dir() else target).write_text(as_text(values[name]), "utf-8")
    return {**{name: str(targets[name]) for name in kinds if name in targets}, **values}


def _read_flags(component: Component, flags: Sequence[str]) -> tuple[dict[str, Any], dict[str, Path]]:
    given, problems = _pair_flags(component, flags)
    arguments = {}
    for name, port in component.inputs.items():
        try:
            if name not in given:
                arguments[name] = port.default
                if port.required:
                    problems.append(f"{component.name} needs --{name} ({port.type_name}).")
            elif isinstance(port.type, ValueType):
                arguments[name] = port.type.parse(Text(given[name]))
            else:
                arguments[name] = Path(given[name]).absolute()
                check_location(port.type, Path(given[name]))
        except ValueError as error:
            problems.append(f"--{name} {error}")
        except HeadraceError as error:
            problems.append(f"--{name}: {error}")
    targets = {name: Path(given[name]).absolute() for name in component.outputs if name in given}
    artifacts = artifact_outputs(component)
    if artifacts and not artifacts.keys() & targets.keys():
        problems.append(f"{component.name} needs a path to write to: --{' or --'.join(artifacts)}.")
    for name, kind in artifacts.items():
        if kind.layout == "folder" and name in targets and targets[name].is_file():
            problems.append(f"--{name} is written as a folder, but {targets[name]} is a file.")
    if problems:
        raise UsageError("\n".join(problems))
    return arguments, targets


def _pair_flags(component: Component, flags: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    names = [*component.inputs, *component.outputs]
    given, problems, waiting = {}, [], list(flags)
    while waiting:
        flag, equals, value = waiting.pop(0).partition("=")
        if not flag.startswith("--"):
            problems.append(f"expected --NAME VALUE, but found '{flag}{equals}{value}'.")
            continue
        name = _flag_name(flag)
        port = component.inputs.get(name)
        if not equals and waiting and _flag_name(waiting[0]) not in names:
            value = waiting.pop(0)
        elif not equals and port and port.type_name == "bool":
            value = "true"
        elif not equals and name in names:
            problems.append(f"{flag} needs a value.")
        if name in names:
            given[name] = value
        else:
            problems.append(f"{component.name} has no flag {flag}.{suggest(name, names, 'Its flags')}")
    return given, problems


def _flag_name(word: str) -> str:
    return word[2:].partition("=")[0].replace("-", "_") if word.startswith("--") else ""


def _staging(target: Path | None) -> tempfile.TemporaryDirectory[str]:
    """A scratch folder on the target's file system, which may be a mount point."""
    if target is None:
        return tempfile.TemporaryDirectory()
    folder = target if target.is_dir() else target.parent
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix=".partial-", dir=folder)


def _publish(staged: Path, target: Path) -> None:
    if not target.is_dir():
        staged.replace(target)
    elif staged.is_file():
        staged.replace(target / staged.name)
    else:
        # The old manifest goes first and the new one comes last, so a mixture never looks whole.
        (target / MANIFEST).unlink(missing_ok=True)
        for entry in sorted(staged.iterdir(), key=lambda entry: entry.name == MANIFEST):
            if (target / entry.name).is_dir():
                shutil.rmtree(target / entry.name)
            entry.replace(target / entry.name)
