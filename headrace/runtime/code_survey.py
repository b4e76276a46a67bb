"""What a user's code shows of itself: the libraries, the clock and the files that it names."""

import os
import sys
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from headrace.graph.component import Component
from headrace.usercode import is_users

# Packages with compiled code that find their files by way of Python, where `ReadWatcher` hears of it.
_WATCHABLE = {"headrace", "numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn", "PIL", "matplotlib", "yaml"}
_CLOCK = {"now", "utcnow", "today", "localtime", "gmtime"}


class CodeSurvey:
    """The code of some functions and of the user's functions that they name, and the global values that they use."""

    def __init__(self, functions: Iterable[Any]) -> None:
        self._code: set[CodeType] = set()
        self._globals: list[Any] = []
        self._components: set[str] = set()  # the names of those in the same files, which are other steps' code
        for function in functions:
            self._add(function)

    def _add(self, function: Any) -> None:
        if not isinstance(function, FunctionType) or function.__code__ in self._code:
            return
        blocks = list(_nested(function.__code__))
        self._code.update(blocks)
        self._components |= {name for name, value in function.__globals__.items() if isinstance(value, Component)}
        names = {name for code in blocks for name in code.co_names}
        modules = [module for name in names if _is_users_module(module := sys.modules.get(name))]
        for namespace in (function.__globals__, *map(vars, modules)):
            for value in (namespace[name] for name in names & namespace.keys()):
                self._globals.append(value)
                inner = getattr(value, "__dict__", {}).get("__wrapped__", value)  # as of a component
                if isinstance(inner, FunctionType) and is_users(inner.__code__.co_filename):
                    self._add(inner)

    @property
    def reads_the_date(self) -> bool:
        """Whether it asks `datetime` or `time` for the date. A timer, such as `time.time()`, does not count."""
        used = [set(code.co_names) for code in self._code]
        return any(names & _CLOCK or names >= {"time", "strftime"} for names in used)

    def named_files(self) -> set[str]:
        """The files that its texts name, from the working directory or from the folder of its source."""
        constants = [*self._globals, *(constant for code in self._code for constant in code.co_consts)]
        texts = {os.fspath(constant) for constant in constants if isinstance(constant, str | Path)}
        texts |= {quoted for text in texts for quoted in text.split("'")[1::2]}  # as in SQL's read_csv('a.csv')
        folders = {"", *(os.path.dirname(code.co_filename) for code in self._code)}
        paths = (os.path.join(folder, text) for folder in folders for text in texts if "." in text)
        return set(filter(os.path.isfile, paths))

    def unwatchable_library(self, modules: Iterable[CodeType]) -> str | None:
        """A library that it uses and that may read files unseen. `modules` are the user's files that were loaded."""
        blocks = [*self._code, *(code for module in modules for code in _nested(module, self._components))]
        names = [name for code in blocks for name in code.co_names]
        names += [_module_name(value) for value in self._globals]
        packages = {name.partition(".")[0] for name in names} & sys.modules.keys()
        return next(filter(_reads_unseen, sorted(packages - _WATCHABLE - sys.stdlib_module_names)), None)


def _nested(code: CodeType, skipped: Container[str] = ()) -> Iterator[CodeType]:
    """A block of code and those inside it, except the functions whose names are `skipped`."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and constant.co_qualname not in skipped:
            yield from _nested(constant)


def _module_name(value: Any) -> str:
    return value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))


def _is_users_module(module: ModuleType | None) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and is_users(file)


def _reads_unseen(package: str) -> bool:
    """Whether a package has compiled code of its own, or is Keras, which reads through TensorFlow's."""
    module = vars(sys.modules[package]) if isinstance(sys.modules[package], ModuleType) else {}
    if _is_users_module(sys.modules[package]):
        return False
    if package == "keras" or f"_{package}" in sys.modules or str(module.get("__file__")).endswith(".so"):
        return True
    return any(any(Path(folder).rglob("*.so")) for folder in module.get("__path__", ()))


def unheard_work(module_names: Iterable[str]) -> str | None:
    """What a step has done unheard if it has loaded these modules, as words that follow "it"."""
    for name in module_names:
        is_driver = "apilevel" in getattr(sys.modules.get(name), "__dict__", ()) or name == "connectorx"
        if is_driver and not name.startswith("sqlite3"):  # which, unlike the others, says when it connects
            return "opens a database"
        if ".popen_" in name and not name.endswith("_fork"):  # of multiprocessing or joblib. A fork is heard
            return "starts another process"
    return None
