"""A step's own files, packed as text so that they can travel in a compiled step where no image holds them.

A Python component's files are its own and those that it imports from its folder. A command's are the local files that
it names, and the scripts that those use in turn.
"""

import ast
import base64
import json
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from headrace.errors import UsageError
from headrace.graph.command import FILES, Command, CommandSlot, Word

_SCRIPT = re.compile(r"(?<![\w./-])[\w./-]{0,500}[\w-]\.(?:py|sh|bash|[Rr]|sql|js|pl|rb|jl|awk)\b")
_SYSTEM = ("/bin", "/dev", "/etc", "/lib", "/opt", "/proc", "/sbin", "/sys", "/usr", sys.prefix, sys.base_prefix)
_LARGEST_SCRIPT = 1 << 20


def bundle(files: Iterable[Path], root: Path) -> str:
    """Pack files into one text, each under its path from `root`."""
    contents = {path.relative_to(root).as_posix(): path.read_bytes().decode("latin-1") for path in files}
    return compress(json.dumps(contents, sort_keys=True))


def unbundle(text: str, folder: Path) -> None:
    """Write a bundle's files into a folder."""
    for name, content in json.loads(decompress(text)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode("latin-1"))
        (folder / name).chmod(0o755)  # it may be a command's program


def compress(text: str) -> str:
    """Shorten a text, into characters that every platform leaves alone."""
    return base64.b64encode(zlib.compress(text.encode(), 9)).decode()


def decompress(text: str) -> str:
    """Restore a text that `compress` has shortened."""
    return zlib.decompress(base64.b64decode(text)).decode()


def own_files(file: Path) -> set[Path]:
    """Find a Python file and all that it imports from its own folder, however indirectly."""
    root = file.parent
    files = set()
    waiting = [file]
    while waiting:
        path = waiting.pop()
        if path.is_file() and path not in files:
            files.add(path)
            for module in _imported(path, root):
                waiting += [root.joinpath(*module).with_suffix(".py"), root.joinpath(*module, "__init__.py")]
    return files


def outside_imports(file: Path, function: str) -> set[str]:
    """Find the packages that the component named `function` cannot run without."""
    files = own_files(file)
    names = set()
    for path in files:
        for node in _needed_nodes(ast.parse(path.read_bytes()), function):
            if isinstance(node, ast.Import):
                names |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module.partition(".")[0])
    return names - {path.relative_to(file.parent).parts[0].removesuffix(".py") for path in files}


@dataclass(frozen=True)
class Travelling:
    """A command that names no path of this machine, and its files."""

    command: Command
    files: str = ""  # a bundle
    start: str | None = None  # the folder among them that it starts in


def travelling(command: Command, own_image: bool, most_bytes: int | None = None) -> Travelling:
    """Pack a command with the files that it names, so that it can run in a container or on a platform."""
    files = local_files(command, own_image)
    if not files:
        return Travelling(command.with_words(command.words, None))
    assert command.base
    largest = max(files, key=lambda file: file.stat().st_size)
    root = Path(os.path.commonpath([command.base, *files]))
    if most_bytes and (largest.stat().st_size > 20 * most_bytes or len(bundle(files, root)) > most_bytes):
        raise UsageError(
            f"the files that it names, above all {largest.name}, are too large to travel in a compiled pipeline. Make "
            "data an input with a URI, and put large code in an image, with `headrace image build`."
        )
    words: list[Word] = list(command.words)
    for at, word in enumerate(command.words):
        named = _named(command, at, own_image)
        if named and (own_image or os.path.isabs(str(word[0]).removeprefix(named[0]))):
            words[at] = (named[0], CommandSlot(FILES), f"/{named[1].relative_to(root).as_posix()}")
    start = None if own_image else command.base.relative_to(root).as_posix()
    return Travelling(command.with_words(words, None), bundle(files, root), start)


def arrived(command: Command, folder: Path, start: str | None) -> Command:
    """Point a packed command at its files, once they have been unpacked into `folder`."""
    words = [tuple(str(folder) if part == CommandSlot(FILES) else part for part in word) for word in command.words]
    if start:
        (folder / start).mkdir(parents=True, exist_ok=True)
    return command.with_words(words, folder / start if start else None)


def local_files(command: Command, own_image: bool) -> set[Path]:
    """Find the files on this machine that a command names, and those that they use in turn.

    In an image of its own, a command starts in the image's folder, so only whole arguments can name our files.
    """
    base = command.base
    if base is None:
        return set()
    named = [_named(command, at, own_image) for at in range(len(command.words))]
    waiting = [path for _, path in filter(None, named)]
    if not own_image:
        texts = ["".join(part if isinstance(part, str) else " " for part in word) for word in command.words]
        waiting += _scripts_in(" ".join(texts), [base])
        modules = (name for flag, name in pairwise(texts) if flag == "-m" and re.fullmatch(r"\w+(\.\w+)*", name))
        for module in (base.joinpath(*name.split(".")) for name in modules):
            waiting += [module.with_suffix(".py"), *module.rglob("*.py")]
    files: set[Path] = set()
    while waiting:
        path = waiting.pop()
        if path in files or not os.path.isfile(path):
            continue
        files.add(path)
        if path.suffix == ".py":
            with suppress(SyntaxError, ValueError):  # Python will say so itself
                files |= own_files(path)
        elif _SCRIPT.fullmatch(path.name) and path.stat().st_size < _LARGEST_SCRIPT:
            waiting += _scripts_in(path.read_text("latin-1"), [base, path.parent])
    return files


def is_program(file: Path) -> bool:
    """Say whether a file that a command names is code, and not data or settings."""
    return bool(_SCRIPT.fullmatch(file.name)) or (not file.suffix and os.access(file, os.X_OK))


def _needed_nodes(node: ast.AST, function: str) -> Iterator[ast.AST]:
    """Walk a syntax tree, but skip other components, what only type checkers read, and optional imports."""
    if isinstance(node, ast.FunctionDef) and node.name != function:
        if any("component" in ast.unparse(part) for part in node.decorator_list):
            return
    elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        return
    elif isinstance(node, ast.Try):
        caught = " ".join(ast.unparse(part.type) for part in node.handlers if part.type)
        if "ImportError" in caught or "ModuleNotFoundError" in caught:
            return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _needed_nodes(child, function)


def _imported(path: Path, root: Path) -> set[tuple[str, ...]]:
    """Every module that the file may import, and each package on the way to one."""
    names: list[tuple[str, ...]] = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(root).parts[: -node.level] if node.level else ()
            names += [(*package, *filter(None, (node.module or "").split(".")), alias.name) for alias in node.names]
    return {name[:end] for name in names for end in range(1, len(name) + 1) if name[0] != "headrace"}


def _scripts_in(text: str, folders: list[Path]) -> list[Path]:
    """List the paths that the scripts which a text names would have in each of the folders.

    A leading slash is dropped, since it is most often the end of "$(dirname "$0")/".
    """
    return [Path(os.path.normpath(folder / name.lstrip("/"))) for name in _SCRIPT.findall(text) for folder in folders]


def _named(command: Command, at: int, own_image: bool) -> tuple[str, Path] | None:
    """The file that an argument is, or ends in after an equals sign, and the text before it."""
    assert command.base
    word = command.words[at]
    text = word[0] if len(word) == 1 else None
    if not isinstance(text, str):
        return None
    option = re.match(r"-[\w-]+=", text)
    name = text[option.end() if option else 0 :]
    path = Path(os.path.normpath(command.base / name))
    if os.path.isabs(name):
        is_installed = own_image or any(map(path.is_relative_to, _SYSTEM))
        if path.is_relative_to(sys.prefix) or (is_installed and not path.is_relative_to(command.base)):
            return None
    elif "/" not in name:
        is_on_the_path = at == 0 and (own_image or shutil.which(name))
        if is_on_the_path or (own_image and "." not in name):  # a word such as `train` would become a path
            return None
    return (text.removesuffix(name), path) if os.path.isfile(path) else None
