"""What a compiled file says of where it came from: which Headrace, which code, and which components."""

import json
import os
import sys
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from headrace import __version__
from headrace.containers import is_own_image
from headrace.errors import shorten
from headrace.graph.binding import Binding
from headrace.graph.catalog import editable_folder, installed_name, package_of
from headrace.graph.command import Command
from headrace.graph.component import Component
from headrace.graph.model import Step
from headrace.runtime.bundles import local_files, own_files
from headrace.runtime.code_version import CODE_VERSION_VARIABLE, last_commit_of
from headrace.storage.fingerprint import fingerprint_bytes, fingerprint_file
from headrace.usercode import is_users

_COMPONENTS = "headrace-components"
# Azure ML allows a job 50 tags of 1,000 characters. A value in SageMaker's `Metadata` may have 1,024.
_LONGEST_VALUE = 1_000
_MOST_VALUES = 30


def describe_origin(binding: Binding) -> dict[str, str]:
    """Describe a pipeline in a few short texts by name, which every platform takes as annotations, tags or metadata."""
    sources: set[Path] = set()
    for file in map(Path, binding.graph.files):
        sources |= _with_imports(file)
    names_by_version: dict[str, set[str]] = {}
    for step in binding.graph.steps.values():
        if step.component.is_stock:
            continue
        version, files = _version_and_files(step)
        names_by_version.setdefault(version, set()).add(_name(step))
        sources |= files

    origin = {"headrace-version": __version__, "headrace-code": _code(sources, binding.base)}
    entries = [f"{version} ({', '.join(sorted(names))})" for version, names in sorted(names_by_version.items())]
    parts = textwrap.wrap("; ".join(entries), _LONGEST_VALUE, max_lines=_MOST_VALUES, break_on_hyphens=False)
    for number, part in enumerate(parts, 1):
        origin[_COMPONENTS if number == 1 else f"{_COMPONENTS}-{number}"] = part
    return origin


def _code(sources: set[Path], folder: Path) -> str:
    """The last commit that changed the sources, and not the newest, so that committing the result changes nothing."""
    files = f"files {_fingerprint(sources)}"
    stated = os.environ.get(CODE_VERSION_VARIABLE, "").split()
    if stated:
        return f"{shorten(' '.join(stated), 200)}, {files}"
    commit = last_commit_of([file for file in sources if is_users(str(file))], folder)
    return f"commit {commit}, {files}" if commit else files


def _name(step: Step) -> str:
    """What the pipeline calls a step's component. A command has only the name of its step."""
    if isinstance(step.component, Command):
        return step.name
    return installed_name(step.component) or step.component.name


def _version_and_files(step: Step) -> tuple[str, set[Path]]:
    """The version of a step's component in words, and the files of the project that make it up."""
    component = step.component
    if isinstance(component, Command):
        files = local_files(component, is_own_image(step.image))
        return f"command {_fingerprint(files, [component.dump(), component.image, component.env])}", files
    package = package_of(component)
    if package and not editable_folder(package):
        return f"{package.name} {package.version}", set()
    files = _python_files(component)
    if package:
        label = f"{package.name} {package.version}"
    elif Path(component.file).name == "__init__.py":
        label = Path(component.file).resolve().parent.name
    else:
        label = Path(component.file).name
    return f"{label} {_fingerprint(files)}", files


def _python_files(component: Component) -> set[Path]:
    """A component's file with what it imports from its folder, or else all of the package that it lies in."""
    top_module = sys.modules.get(component.function.__module__.partition(".")[0])
    folders = getattr(top_module, "__path__", ())
    in_package = {file for folder in folders for file in Path(folder).rglob("*.py") if file.is_file()}
    return in_package or _with_imports(Path(component.file).resolve())


def _with_imports(file: Path) -> set[Path]:
    if file.suffix == ".py":
        with suppress(SyntaxError, ValueError):  # Python will say so itself, if a step ever imports that file
            return own_files(file)
    return {file} if file.is_file() else set()


def _fingerprint(files: Iterable[Path], settings: object = None) -> str:
    """Fingerprint files by their names and contents, so that it does not matter where they lie."""
    contents = sorted([file.name, fingerprint_file(file)] for file in files)
    return fingerprint_bytes(json.dumps([contents, settings]).encode())[:12]
