"""The code of a step: telling another process which component to run, and telling whether that code has changed.

A cache key covers only the component's own file. What the step turned out to load is noted afterwards, as stamps: a
text for each file, package or missing module, by its path or name. A cached result holds only while they all still fit.
"""

import base64
import io
import json
import os
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from headrace.errors import HeadraceError
from headrace.graph.command import Command
from headrace.graph.component import Component
from headrace.runtime.read_watcher import Reads
from headrace.storage.fingerprint import fingerprint_bytes, fingerprint_file
from headrace.usercode import MODULE_PREFIX, is_users, load_file, package_folders

_INSTALLED = "installed:"
SOUGHT = "sought:"  # before a module's name. Its stamp lists the folders that did not have it
_IMPORT_PATHS = "places"
_READS = "reads"


def pack(component: Component) -> dict[str, str]:
    """Name a component by its module; one from a script, a notebook or a function's body goes by value."""
    if isinstance(component, Command):
        return {"command": json.dumps(component.dump()), "base": str(component.base or "")}
    module = sys.modules.get(component.function.__module__)
    file = getattr(module, "__file__", None)
    if module and file and module.__name__ != "__main__":
        for name, value in vars(module).items():
            # A closure made by a factory holds values that the module's text does not show.
            if value is component and "<locals>" not in component.function.__qualname__:
                return {"module": module.__name__, "file": file, "name": name}
    try:
        return {"pickle": base64.b64encode(pickled(component)).decode()}
    except HeadraceError as error:
        raise HeadraceError(f"component '{component.name}' {error}") from error


def pickled(value: Any) -> bytes:
    """Pickle a value for another process. What a user's file defines goes by value."""
    for name, loaded in list(sys.modules.items()):
        if name.startswith(MODULE_PREFIX):
            cloudpickle.register_pickle_by_value(loaded)
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise HeadraceError(
            f"cannot be sent to another process ({error}). Define it at the top level of a file of its own."
        ) from error


def unpack(packed: dict[str, str]) -> Component:
    """Load the component that `pack` has described."""
    if "command" in packed:
        return Command.load(json.loads(packed["command"]), Path(packed["base"]) if packed["base"] else None)
    if "pickle" in packed:
        component = cloudpickle.loads(base64.b64decode(packed["pickle"]))
    elif packed["module"].startswith(MODULE_PREFIX):
        component = getattr(load_file(Path(packed["file"])), packed["name"])
    else:
        component = getattr(import_module(packed["module"]), packed["name"])
    assert isinstance(component, Component)
    return component


def code_fingerprint(component: Component, packed: dict[str, str]) -> str:
    """Fingerprint a component's own file or, if it goes by value, its code and all that this refers to.

    What it imports is not covered here, but by the stamps of an `ImportWatcher`.
    """
    if "file" in packed:
        return fingerprint_file(Path(packed["file"]))
    return stable_fingerprint(component.function)


def stable_fingerprint(function: Any) -> str:
    """Fingerprint a function and all that it refers to, to the same result in each run of a script."""
    stream = io.BytesIO()
    _StablePickler(stream).dump(function)
    return fingerprint_bytes(stream.getvalue())


class _StablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what differs between two runs of one script: class ids, set order, file names and lines."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return ["code", value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, set | frozenset):
            return ["set", sorted(map(repr, value))]
        if isinstance(value, type) and not _importable(value):
            simple = (FunctionType, str, int, float, tuple, list, dict)
            members = {
                name: getattr(member, "__func__", getattr(member, "fget", member))
                for name, member in vars(value).items()
                if not name.startswith("_") or isinstance(member, FunctionType | classmethod | staticmethod)
            }
            seen = self.__dict__.setdefault("classes", set())
            if value in seen:
                return value.__qualname__
            seen.add(value)
            kept = {
                name: member if isinstance(member, simple) else type(member).__name__
                for name, member in members.items()
            }
            return [value.__qualname__, value.__bases__, kept]
        return None


def _importable(cls: type) -> bool:
    return not (cls.__module__.startswith(("__main__", MODULE_PREFIX)) or "<locals>" in cls.__qualname__)


@dataclass(frozen=True)
class ImportPaths:
    """The folders in which a step's code finds other code. In a copy of the project, they are the copy's."""

    folders: list[str]  # of its component's file and its model files, and last the working directory
    path: list[str]

    def stamp(self) -> dict[str, str]:
        """Give these paths as one more of a step's stamps."""
        return {_IMPORT_PATHS: json.dumps([self.folders, self.path])}

    def moved_to(self, now: "ImportPaths", path: str) -> list[str]:
        """List where a file would lie in a copy of the project with the paths `now`, if anything has moved."""
        moves = [(old, new) for old, new in zip(self.folders, now.folders, strict=False) if old != new]
        return [os.path.normpath(os.path.join(new, os.path.relpath(path, old))) for old, new in moves]


class ImportWatcher:
    """Sees what `sys.modules` does not show: files that are run by their path, and imports that fail."""

    def __init__(self) -> None:
        self._files: set[str] = set()
        self._sought: dict[str, list[str]] = {}
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            self._files.add(os.path.abspath(getattr(arguments[0], "co_filename", "")))
        elif event == "open" and str(arguments[0]).endswith(".py") and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._files.add(os.path.abspath(arguments[0]))

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        """Note where the user's code looks for a module, and leave the finding to Python's other finders."""
        frame: Any = sys._getframe(1)
        while frame.f_back and "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        if is_users(frame.f_code.co_filename):
            self._sought[name] = [os.path.abspath(folder) for folder in (sys.path if path is None else path)]

    def stamps(self, since_ns: int) -> dict[str, str]:
        """Stamp each file of the user's, each installed package, and each module that the user's code asked for.

        A file written after `since_ns` may differ from what was loaded, so its stamp never matches.
        """
        stamps = {}
        files = set(filter(is_users, list(self._files)))
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str):
                if not file.startswith(package_folders()):
                    files.add(file)
                elif "." not in name:
                    stamps[file] = _stamp(file, installed=True)
        # Libraries generate modules in the step's temporary folder, as TensorFlow's autograph does.
        ignored_folders = (tempfile.gettempdir() + os.sep, _standard_library())
        for file in files:
            if os.path.isabs(file) and os.path.isfile(file) and not file.startswith(ignored_folders):
                stamps[file] = "edited" if os.stat(file).st_ctime_ns > since_ns else _stamp(file, installed=False)
        for name, folders in self._sought.items():
            position = next((index for index, folder in enumerate(folders) if _has(folder, name)), len(folders))
            stamps[SOUGHT + name] = json.dumps(folders[:position])
        return stamps


def stamp_reads(reads: Reads) -> dict[str, str]:
    """Give what a step read by itself as one more of its stamps."""
    return {_READS: json.dumps(asdict(reads))}


def code_files(stamps: dict[str, str], now: ImportPaths) -> set[str]:
    """Return the user's files that a step loaded, as they lie in this copy of the project."""
    then = ImportPaths(*json.loads(stamps[_IMPORT_PATHS]))
    files = (key for key in stamps if os.path.isabs(key) and is_users(key))
    return {next(filter(os.path.isfile, then.moved_to(now, file)), file) for file in files}


def first_changed(stamps: dict[str, str], now: ImportPaths, is_trusted: bool) -> str | None:
    """Say what has changed since the stamps were taken, if anything."""
    if _READS not in stamps:
        return "made by an earlier release"
    then = ImportPaths(*json.loads(stamps[_IMPORT_PATHS]))
    reads = Reads(**json.loads(stamps[_READS]))
    if reads.paths and then.folders != now.folders:  # the same code may now find other files
        return "it reads files by itself, and ran in another folder"
    return _first_changed_code(stamps, then, now) or reads.first_change(is_trusted)


def _first_changed_code(stamps: dict[str, str], then: ImportPaths, now: ImportPaths) -> str | None:
    """Say which module would not be loaded as it was when the stamps were taken, if any."""

    def with_copies(folders: list[str]) -> list[str]:
        return [*folders, *(copy for folder in folders for copy in then.moved_to(now, folder))]

    new_folders = set(now.path) - set(with_copies(then.path))
    for key, stamp in stamps.items():
        if key.startswith(SOUGHT):
            name = key.removeprefix(SOUGHT)
            lacking_folders = with_copies(json.loads(stamp))
            if any(_has(folder, name) for folder in [*lacking_folders, *new_folders]):
                return f"{name} would be imported from elsewhere"
        elif stamp.startswith(_INSTALLED):
            if _stamp(key, installed=True) != stamp:
                return f"library changed: {_name(key)}"
        elif key not in (_IMPORT_PATHS, _READS) and _file_has_changed(key, stamp, then, now):
            return f"code changed: {_name(key)}"
    return None


def _file_has_changed(file: str, stamp: str, then: ImportPaths, now: ImportPaths) -> bool:
    """Say whether one of the user's files differs from its stamp, where it was or in this copy of the project."""
    copies = [copy for copy in then.moved_to(now, file) if os.path.isfile(copy)]
    left_folders = [folder for folder in then.folders[:-1] if folder not in now.folders]
    if not copies and any(Path(file).is_relative_to(folder) for folder in left_folders):
        return True  # this copy of the project lacks it
    originals = [file] if os.path.isfile(file) or not copies else []
    return any(_stamp(path, installed=False) != stamp for path in [*copies, *originals])


def _name(file: str) -> str:
    return Path(file).parent.name if file.endswith("__init__.py") else Path(file).name


def _has(folder: str, name: str) -> bool:
    """Whether a folder holds a module, or a namespace package with some Python file in it."""
    sys.path_importer_cache.pop(folder, None)  # which remembers what the folder held
    spec = PathFinder.find_spec(name.rpartition(".")[2], [folder])
    if spec is None:
        return False
    return bool(spec.origin) or any(any(Path(part).glob("*.py")) for part in spec.submodule_search_locations or ())


@cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib") + os.sep


def _stamp(file: str, installed: bool) -> str:
    try:
        # An upgrade rewrites a package's files, which is cheaper to see than its content.
        return f"{_INSTALLED}{os.stat(file).st_mtime_ns}" if installed else fingerprint_file(Path(file))
    except (OSError, HeadraceError):
        return "absent"
