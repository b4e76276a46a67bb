"""What a step reads besides its inputs. A cached result holds only while all of that is unchanged.

A `ReadWatcher` finds it out in two ways, and gives it as `Reads`:

- It hears of each file, variable, connection and process that the user's code turns to. Python's audit events tell of
  most. For the rest, three of Python's functions are wrapped for as long as the step runs.
- Afterwards it surveys that code for what cannot be heard: compiled libraries, the clock, and files that it names.
"""

import glob
import inspect
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, Literal

import headrace
from headrace.errors import HeadraceError
from headrace.graph.command import Command
from headrace.graph.component import Component
from headrace.graph.masking import declared_secrets
from headrace.graph.values import ValueType
from headrace.runtime.key_fields import digest
from headrace.runtime.run_context import Context
from headrace.runtime.step import telling_of_calls
from headrace.storage.files import files_in
from headrace.storage.fingerprint import fingerprint_file
from headrace.storage.paths import as_path, is_remote
from headrace.usercode import is_users, load_object

MOST_FILES = 10_000  # more are data, and belong in an input
ALTERED = "altered"  # the stamp of a path that changed while the step ran, which matches nothing

# How a path was read: as one file or for whether it exists, for the names in a folder, or for all the files that a
# folder or a glob stands for.
Use = Literal["file", "names", "all"]

# The first three are the uses of a path that is read. "code" is a module that is run.
Access = Literal[
    "file", "names", "all", "write", "append", "temporary", "variable", "network", "program", "database", "code"
]
_Listener = Callable[[Access, Any, FrameType], None]  # takes what was accessed, and the frame that did it

_AUDIT_EVENTS: dict[str, Access] = {
    "os.listdir": "names",
    "os.scandir": "names",
    "tempfile.mkdtemp": "temporary",
    "tempfile.mkstemp": "temporary",
    "socket.connect": "network",
    "socket.sendto": "network",
    "sqlite3.connect": "database",
    "subprocess.Popen": "program",
    "os.posix_spawn": "program",
    "os.system": "program",
    "exec": "code",
}
_TABLE_LIBRARIES = ("polars", "pyarrow", "pandas")

_listener: _Listener | None = None
_usual_stat = os.stat
_usual_expanduser = os.path.expanduser
_UsualEnvironment: Any = type(os.environ)

# Packages with compiled code that find their files by way of Python, where `ReadWatcher` hears of it.
_WATCHABLE = {"headrace", "numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn", "PIL", "matplotlib", "yaml"}
_CLOCK = {"now", "utcnow", "today", "localtime", "gmtime"}

_HEADRACE = os.path.dirname(headrace.__file__)
_RUNNERS = tuple(os.path.join(_HEADRACE, name, "") for name in ("runtime", "local", "cli"))
_IMPORTING = ("<frozen importlib", "<frozen zipimport", "importlib/metadata", "importlib_metadata")
_NO_DATA = ("/proc/", "/sys/", "/dev/")
_MACHINE_PROBES = {"ldconfig", "lscpu", "uname", "fc-list", "nvidia-smi"}  # programs that libraries run as they start


@dataclass(frozen=True)
class Reads:
    """What one run of a step depended on, apart from its inputs and its code.

    Attributes:
        paths: For each path that it read: the use, the path, and a stamp of what was there.
        variables: A stamp for each environment variable that it read.
        unseen: What else it did that no stamp can cover, as words that follow "it". Empty if there is nothing.
        shards: The names of the files that its outputs refer to but do not hold, by their folder.
    """

    paths: list[tuple[Use, str, str]] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    unseen: str = ""
    shards: dict[str, list[str]] = field(default_factory=dict)

    def in_environment(self, environment: Mapping[str, str]) -> "Reads":
        """Make a copy whose variables are stamped with their values where the step was started."""
        return replace(self, variables={name: digest(environment.get(name)) for name in self.variables})

    def first_change(self, is_trusted: bool) -> str | None:
        """Say why the step must run again, or give None. With `is_trusted`, the user vouches for what is unseen."""
        if self.unseen and not is_trusted:
            return f"it {self.unseen}, which the cache cannot check"
        for name, earlier in self.variables.items():
            if digest(os.environ.get(name)) != earlier:
                return f"variable changed: {name}"
        for use, path, earlier in self.paths:
            if earlier == ALTERED or _stamp_now(use, path) != earlier:
                return f"file changed: {Path(path).name or path}"
        for folder, names in self.shards.items():
            if not _names_in(folder).issuperset(names):
                return f"shards are gone from {folder}"
        return None


class ReadWatcher:
    """Collects what the user's code reads. What Headrace reads, and what Python reads to import, does not count."""

    def __init__(self, scratch: Path) -> None:
        self._start = ""  # the folder that relative paths start at
        self._private = {str(scratch)}  # places that the cache key covers, or that only this step has
        self._input_globs: list[str] = []
        self._read: dict[tuple[Use, str], Any] = {}  # with each path's quick stamp from when it was first read
        self._texts: dict[str, Any] = {}  # the same, for the paths that were given as text
        self._written: dict[str, bool] = {}  # whether the file was only added to
        self._variables: set[str] = set()
        self._modules: list[CodeType] = []
        self._loaded_before = set(sys.modules)
        self._unseen = ""
        self._component: Component | None = None
        self._step = Context()
        self._functions: list[str] = []  # each as FILE.py:FUNCTION

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the block. The loading of a component's file belongs inside, since that may read too."""
        self._start = self._start or os.getcwd()
        with telling_of_calls(self._begin_call), _reporting_to(self._hear):
            yield

    def _begin_call(self, component: Component, arguments: Mapping[str, Any], step: Context) -> None:
        """Learn which paths are the step's own, and which it was given as text."""
        self._component = component
        self._step = step
        folders = [step.checkpoints, *(path.parent for path in step.outputs.values())]
        self._private.update(str(folder) for folder in folders if folder)
        texts = _command_texts(component) if isinstance(component, Command) else []
        for name, port in component.inputs.items():
            kind = port.type
            value = arguments[name]
            if not isinstance(kind, ValueType):
                for location in map(str, port.locations(value)):
                    self._add_input(os.path.dirname(location) if kind.companions else location)
            elif kind.names_code(value):
                self._functions.append(value)
            elif kind.may_be_folder and value:
                self._add_input(value)
            elif not component.is_stock or _takes_any_mapping(kind):
                texts += _texts_in(value)
        base = component.base if isinstance(component, Command) else None
        for text in dict.fromkeys(texts):
            self._add_text(text, base or "")
        if component.is_stock and not self._functions:  # none of the user's code will run
            _stop_reporting()

    def _add_input(self, location: str) -> None:
        if os.path.exists(location):
            self._private |= {location, os.path.realpath(location)}
        elif glob.has_magic(location):
            self._input_globs.append(location)

    def _add_text(self, text: str, base: Path | str) -> None:
        """Compiled code may open it unheard, so a text counts as read if anything has that path."""
        text = text.removeprefix("file://")
        if is_remote(text):
            self._cannot_see("is given a URI as text")
        elif any(map(str.isalnum, text)) and "\0" not in text:  # "/" and "." are more often separators
            path = os.path.join(base, os.path.expanduser(text))
            if (os.path.exists(path) or glob.has_magic(text)) and self._counts(path):
                self._texts[path] = _quick_stamp("all", path)

    def _hear(self, access: Access, subject: Any, caller: FrameType) -> None:
        """Take note of one access, if it was made for the user's code."""
        if access == "temporary":
            self._private.add(os.path.abspath(os.fsdecode(subject)))
        elif access == "code":
            if isinstance(subject, CodeType) and is_users(subject.co_filename):
                self._modules.append(subject)
        elif not self._is_for_the_user(caller):
            return
        elif access == "variable":
            self._hear_variable(subject)
        elif access == "network":
            self._cannot_see("uses the network")
        elif access == "program":
            if os.path.basename(subject) not in _MACHINE_PROBES:
                self._cannot_see("starts another process")
        elif access == "database":
            if subject not in ("", ":memory:") and self._counts(os.fsdecode(subject)):
                self._cannot_see("opens a database")
        else:
            self._hear_path(access, os.fsdecode(subject))

    def _hear_variable(self, name: str) -> None:
        if name in declared_secrets():  # not even a secret's fingerprint is stored
            self._cannot_see("uses a secret")
        elif name != "PATH":  # which only finds programs, and differs between a terminal and a schedule
            self._variables.add(name)

    def _hear_path(self, access: Any, path: str) -> None:
        if is_remote(path):
            self._cannot_see("reads a URI")
            return
        if os.getcwd() != self._start:
            path = os.path.abspath(path)
        path = os.path.normpath(path)
        if not self._counts(path):
            return
        if access in ("write", "append"):
            self._written.setdefault(path, access == "append")
        elif len(self._read) >= MOST_FILES:
            self._cannot_see(f"reads over {MOST_FILES:,} files that are not its inputs")
        elif (access, path) not in self._read:
            self._read[access, path] = _quick_stamp(access, path)

    def _cannot_see(self, what: str) -> None:
        self._unseen = self._unseen or what

    def _is_for_the_user(self, frame: FrameType | None) -> bool:
        """Whether the user's code is among the callers, nearer than an import or the code that runs the step."""
        component = self._component if self._component and not self._component.is_stock else None
        own_file = component.file if component else None
        is_library_thread = True
        while frame:
            file = frame.f_code.co_filename
            if file.startswith(_RUNNERS) or any(name in file for name in _IMPORTING):
                return False
            if file == own_file or is_users(file):
                return True
            is_library_thread &= not file.startswith(_HEADRACE)
            frame = frame.f_back
        return is_library_thread and component is not None

    def _counts(self, path: str) -> bool:
        """Whether a path may hold data that the cache key does not cover. Python files are covered as code."""
        path = os.path.abspath(path)
        folder = os.path.join(path, "")
        if path.endswith((".py", ".pyc")) or folder.startswith(_NO_DATA) or not is_users(folder):
            return False
        if not self._private.isdisjoint([path, *map(str, Path(path).parents)]):
            return False
        return not any(fnmatchcase(path, pattern) for pattern in self._input_globs)

    def reads(self) -> Reads:
        """Give all that the step has read, once it has ended. The variables still lack their stamps."""
        try:
            stamps = self._stamp_paths(self._survey())
        except Exception as error:  # the step has succeeded, and only must not be cached
            self._cannot_see(f"could not be examined ({type(error).__name__})")
            stamps = [("file", "what it read", ALTERED)]
        return Reads(stamps, dict.fromkeys(sorted(self._variables), ""), self._unseen, self._step.shards)

    def _stamp_paths(self, survey: "_CodeSurvey") -> list[tuple[Use, str, str]]:
        paths = dict(self._read)
        for file in survey.named_files():
            if self._counts(file) and not self._wrote_at(file):
                paths.setdefault(("file", file), _quick_stamp("file", file))
        for path, before in self._texts.items():
            if not self._wrote_at(path):  # then it names where the step writes, and not what it reads
                paths["all", path] = before
        for path, was_added_to in self._written.items():  # so that the step restores it, if it is lost or changed
            if not was_added_to and not os.path.abspath(path).startswith(os.path.join(tempfile.gettempdir(), "")):
                paths.setdefault(("file", path), _quick_stamp("file", path))
        return [
            (use, path, self._stamp(use, path, before))
            for (use, path), before in paths.items()
            if not (use == "file" and self._leads_to_own_folder(path))
        ]

    def _survey(self) -> "_CodeSurvey":
        """Examine the user's code, for what it may have done unheard."""
        component = self._component
        assert component
        if isinstance(component, Command):
            self._cannot_see("is a command")
            return _CodeSurvey([])
        functions = [] if component.is_stock else [inspect.unwrap(component.function)]
        for reference in self._functions:
            with suppress(HeadraceError):  # the component may have had no use for it
                functions.append(load_object(reference))
        survey = _CodeSurvey(functions)
        if survey.reads_the_date:
            self._cannot_see("reads the date")
        if not component.is_stock:  # a model function has to use Keras
            library = survey.unwatchable_library(self._modules)
            if library:
                self._cannot_see(f"may read files through {library}")
            work = _unheard_work([*component.preload, *sorted(sys.modules.keys() - self._loaded_before)])
            if work:
                self._cannot_see(work)
        return survey

    def _stamp(self, use: Use, path: str, before: Any) -> str:
        if use == "all" and len(_files_at(path)) > MOST_FILES:
            self._cannot_see(f"is given over {MOST_FILES:,} files as text")
            return ALTERED
        after = _stamp_now(use, path)
        return after if _quick_stamp(use, path) == before else ALTERED

    def _wrote_at(self, path: str) -> bool:
        return any(Path(os.path.abspath(file)).is_relative_to(os.path.abspath(path)) for file in self._written)

    def _leads_to_own_folder(self, path: str) -> bool:
        """Whether it is a folder above one of the step's own, which the next run has under another name."""
        folder = os.path.join(os.path.abspath(path), "")
        return any(place.startswith(folder) for place in self._private)


def _takes_any_mapping(kind: ValueType) -> bool:
    """Whether a stock component passes the input on to other code, as it does `model_args`."""
    return kind.families == ["dict"] and (kind.item is None or "any" in kind.item.families)


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _texts_in([*value, *value.values()])
    if isinstance(value, list):
        return [text for item in value for text in _texts_in(item)]
    return [value] if isinstance(value, str) else []


def _command_texts(command: Command) -> list[str]:
    """A command's literal arguments, and what follows the equals sign in each."""
    literals = [part for word in command.words[1:] for part in word if isinstance(part, str) and len(word) == 1]
    return [*literals, *(literal.partition("=")[2] for literal in literals)]


def _names_in(folder: str) -> set[str]:
    """The names of the files below a folder or a prefix, which may be gone."""
    try:
        return set(files_in(as_path(folder)))
    except HeadraceError:
        return set()


def _stamp_now(use: Use, path: str) -> str:
    """A fingerprint of what reading a path gives now."""
    try:
        if use == "names":
            return digest(sorted(os.listdir(path)))
        if use == "all":
            return digest([(file, fingerprint_file(Path(file))) for file in _files_at(path)])
        if os.path.isfile(path):
            return fingerprint_file(Path(path))
        mode = os.stat(path).st_mode
        return "folder" if stat.S_ISDIR(mode) else ALTERED  # a pipe gives something else each time
    except (OSError, HeadraceError):
        return "absent"


def _quick_stamp(use: Use, path: str) -> Any:
    """A value that differs after a path has been changed, and that is found without reading any file."""
    if use == "all":
        return [(file, _quick_stamp("file", file)) for file in _files_at(path)]
    if use == "names" or not os.path.isfile(path):
        return _stamp_now(use, path)
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _files_at(path: str) -> list[str]:
    """The files that a path, a folder or a glob stands for. The search ends once there are more than `MOST_FILES`."""
    return sorted(islice(_walk(path), MOST_FILES + 1))


def _walk(path: str) -> Iterator[str]:
    for match in [path] if os.path.exists(path) else glob.iglob(path, recursive=True):
        if os.path.isfile(match):
            yield match
        for folder, _, names in os.walk(match, followlinks=True):
            yield from filter(os.path.isfile, (os.path.join(folder, name) for name in names))


@contextmanager
def _reporting_to(listener: _Listener) -> Iterator[None]:
    """Call `listener` before each access, in any thread of this process."""
    global _listener
    _install()
    _listener = listener
    os.stat = _stat
    os.path.expanduser = _expanduser
    os.environ.__class__ = _Environment
    try:
        yield
    finally:
        _stop_reporting()


def _stop_reporting() -> None:
    """End the reports, and give Python its own functions back."""
    global _listener
    _listener = None
    os.stat = _usual_stat
    os.path.expanduser = _usual_expanduser
    os.environ.__class__ = _UsualEnvironment


@cache
def _install() -> None:
    """Do what cannot be undone, once for a process."""
    sys.addaudithook(_audit)
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if _usual_stat in functions:  # shutil asks these sets what `os.stat` can do
            functions.add(_stat)


def _report(access: Access, subject: Any) -> None:
    if _listener and not isinstance(subject, int):  # a file descriptor was heard of when it was opened
        with suppress(OSError, TypeError, ValueError):  # the access itself will fail in the usual way
            _listener(access, subject, sys._getframe(2))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _AUDIT_EVENTS:
        _report(_AUDIT_EVENTS[event], "." if arguments[0] is None else arguments[0])
    elif event == "os.fork":
        _report("program", "")
    elif event == "os.rename":
        _report("write", arguments[1])
    elif event == "open":
        path, _, flags = arguments
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            _report("file", path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            _report("append" if flags & os.O_APPEND else "write", path)


def _stat(path: Any, **options: Any) -> os.stat_result:
    """Stands in for `os.stat`, by which code learns whether a file exists and how large it is."""
    _report("file", path)
    return _usual_stat(path, **options)


def _expanduser(path: Any) -> Any:
    """Stands in for `os.path.expanduser`, which table libraries call on each path that their compiled code reads."""
    expanded = _usual_expanduser(path)
    caller = sys._getframe(1).f_globals.get("__name__", "")
    if caller.startswith(_TABLE_LIBRARIES):
        _report("all", expanded)
    return expanded


class _Environment(_UsualEnvironment):  # type: ignore[misc]
    def __getitem__(self, name: str) -> str:
        _report("variable", os.fsdecode(name))  # subprocess also tries a name as bytes
        return str(super().__getitem__(name))


class _CodeSurvey:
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
        modules = [sys.modules[name] for name in names if _is_users_module(sys.modules.get(name))]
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


def _unheard_work(module_names: Iterable[str]) -> str | None:
    """What a step has done unheard if it has loaded these modules, as words that follow "it"."""
    for name in module_names:
        is_driver = "apilevel" in getattr(sys.modules.get(name), "__dict__", ()) or name == "connectorx"
        if is_driver and not name.startswith("sqlite3"):  # which, unlike the others, says when it connects
            return "opens a database"
        if ".popen_" in name and not name.endswith("_fork"):  # of multiprocessing or joblib. A fork is heard
            return "starts another process"
    return None
