"""Loading the user's Python files, named as FILE.py:NAME."""

import hashlib
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import headrace
from headrace.errors import HeadraceError, suggest, without_stack_traces

MODULE_PREFIX = "_headrace_user_"


@cache
def package_folders() -> tuple[str, ...]:
    """List where packages are installed, including another environment's folder that is on Python's path."""
    borrowed = [entry for entry in sys.path if os.path.basename(entry) == "site-packages" and os.path.isabs(entry)]
    return (*site.getsitepackages(), site.getusersitepackages(), *borrowed)


@cache
def _libraries() -> tuple[str, ...]:
    """List the folders whose code is not the user's, each with a slash at its end."""
    headrace_folders = list(headrace.__path__)
    for package in ("headrace.components", "headrace.pipelines"):  # in a source folder, these lie beside the rest
        headrace_folders += getattr(find_spec(package), "submodule_search_locations", ())
    folders = (*package_folders(), sysconfig.get_path("stdlib"), *headrace_folders)
    return tuple(os.path.join(folder, "") for folder in folders)


def is_users(file: str) -> bool:
    """Whether a file of code is the user's, and not Python's, an installed package's or Headrace's."""
    return not file.startswith(("<", *_libraries()))


def ignore_stale_bytecode() -> Callable[[], None]:
    """Compile the user's modules from source, and return what undoes that.

    A .pyc file is trusted by size and second, so a quick edit to a helper could go unseen.
    """
    _libraries()
    usual = SourceFileLoader.get_code

    def get_code(loader: Any, name: str) -> Any:
        path = loader.get_filename(name)
        return loader.source_to_code(loader.get_data(path), path) if is_users(path) else usual(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment]
    return lambda: setattr(SourceFileLoader, "get_code", usual)


def split_reference(reference: str) -> tuple[str, str]:
    """Split FILE.py:NAME into the file and the name."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise HeadraceError(f"'{reference}' should have the form FILE.py:FUNCTION.")
    return file, name


def load_file(path: Path) -> ModuleType:
    """Run a Python file as a module that can import its neighbours."""
    if not path.is_file():
        near = suggest(path.name, (other.name for other in path.parent.glob("*.py")))
        raise HeadraceError(f"there is no file {path}.{near}")
    path = path.resolve()
    source = path.read_bytes()
    # Named by content and compiled from source, so an edit is never hidden by a stale module or .pyc file.
    name = MODULE_PREFIX + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]
    folder = str(path.parent)
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    module = ModuleType(name)
    sys.modules[name] = module
    module.__file__ = str(path)
    undo = ignore_stale_bytecode()
    try:
        with redirect_stdout(sys.stderr):  # standard output may be carrying --json
            exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise HeadraceError(f"cannot load {describe_exception(error, str(path))}") from error
    finally:
        undo()
    return module


def load_object(reference: str, base: Path = Path()) -> Any:
    """Load what FILE.py:NAME names. A relative file starts at `base`."""
    file, name = split_reference(reference)
    module = load_file(base / file)
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise HeadraceError(f"{file} has no '{name}'.{suggest(name, defined, 'It defines')}")
    return getattr(module, name)


def describe_exception(error: BaseException, file: str | None) -> str:
    """Describe an exception in one line, placed at the last line of `file` that it passed through."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{Path(error.filename).name}:{error.lineno}: SyntaxError: {error.msg}"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f"{Path(file).name}:{lines[-1]}: " if file and lines else ""
    if isinstance(error, HeadraceError):
        return f"{place}{error}"
    return f"{place}{type(error).__name__}: {without_stack_traces(str(error))}".removesuffix(": ")
