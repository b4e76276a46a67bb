"""All that decides a compiled step's result, as one key."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from headrace import __version__
from headrace.graph.command import Command
from headrace.graph.component import Component, Port
from headrace.graph.values import ValueType
from headrace.runtime.bundles import own_files
from headrace.runtime.cache_entries import VERSION
from headrace.runtime.image_content import image_fingerprint
from headrace.runtime.plan import Plan
from headrace.storage.fingerprint import fingerprint, fingerprint_bytes, fingerprint_file
from headrace.storage.locations import has_store
from headrace.storage.remote import list_remote
from headrace.usercode import split_reference


def digest(value: Any) -> str:
    """The order of a mapping's keys counts, since a step can see it."""
    return fingerprint_bytes(json.dumps(value).encode())


def step_identity(use: str, component: Component, plan: Plan) -> str:
    """The part of the key that all turns of a step share."""
    named = _named_files(component) if isinstance(component, Command) else []
    return digest([__version__, VERSION, use, plan.code, plan.command, plan.setup, image_fingerprint(), named])


def input_content(port: Port, value: Any) -> Any:
    """Of a staged argument. Where it lies does not count."""
    kind = port.type
    if not isinstance(kind, ValueType):
        return port.map(partial(_content, companions=kind.companions), value)
    if kind.may_be_folder and value and os.path.isdir(value):
        return {"folder": fingerprint(Path(value))}
    if kind.may_be_folder and value and has_store(value):
        return {"objects": list_remote(value).identity}
    if kind.names_code(value):
        file, function = split_reference(value)
        return {"function": function, "code": _with_imports(Path(file))}
    return {"value": value}


def _content(location: str, companions: str) -> str:
    if has_store(location):
        return list_remote(location, companions).identity
    return fingerprint(Path(location), companions)


def cache_key(identity: str, contents: Mapping[str, Any], mounts: Mapping[str, str]) -> str:
    return digest([identity, sorted(contents.items()), sorted(mounts.items())])


def _named_files(command: Command) -> list[Any]:
    """The programs and the files that a command takes from the image, where no package may account for them."""
    texts = [part for word in command.words for part in word if isinstance(part, str)]
    names = dict.fromkeys([*texts, *re.findall(r"[\w./@+-]+", " ".join(texts))])  # also inside `sh -c`
    paths = [*((command.base or Path()) / name for name in names), *map(Path, filter(None, map(shutil.which, names)))]
    files = (path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))
    return [_with_imports(path) for path in files if not any(map(path.is_relative_to, ("/proc", "/sys")))]


def _with_imports(file: Path) -> list[str]:
    others: set[Path] = set()
    if file.suffix == ".py":
        with suppress(SyntaxError, ValueError):  # Python will say so itself
            others = own_files(file) - {file}
    return [fingerprint_file(each) for each in (file, *sorted(others))]
