"""Refusing an output that would replace an input, a registry or another output."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from pathlib import Path, PurePosixPath

from headrace.errors import HeadraceError, UsageError
from headrace.storage.files import is_glob, is_hidden, matches_glob
from headrace.storage.locations import Remote, is_remote
from headrace.storage.manifest import MANIFEST
from headrace.storage.places import as_place, files_in
from headrace.storage.registry import is_registry


@dataclass(frozen=True)
class Protected:
    """A file, a folder or a glob that no output may replace."""

    name: str  # as a message calls it, such as "input 'data'"
    location: str
    companions: str = ""  # files with this extension, in or below its folder, are part of it
    is_closed: bool = False  # nothing may be added to it either, as with a registry


@dataclass(frozen=True)
class Written:
    """An output, at the very place that it will have."""

    name: str
    location: str
    is_folder: bool
    companions: str = ""
    may_hold: bool = True  # whether its folder may hold what is protected, as long as no file of that is replaced


def refuse_overwrites(
    outputs: Sequence[Written], protected: Iterable[Protected], is_repeated: Callable[[Written], bool] | None = None
) -> None:
    """Raise a UsageError if an output would harm what is protected, any registry, or another output.

    `is_repeated` says whether the same run wrote to that place before. What lies there is then no input, even inside
    an input folder.
    """
    for first, second in combinations(outputs, 2):
        if _collide(first, second) or _collide(second, first):
            raise UsageError(
                f"outputs '{first.name}' and '{second.name}' would both be written to {second.location}. Give each "
                "its own place."
            )
    protected = list(dict.fromkeys(protected))
    for output in outputs:
        for harm in _harms(output, protected, is_repeated):
            raise UsageError(f"output '{output.name}' cannot go to {output.location}, {harm}. Name another place.")


def refuse_additions(folders: Mapping[str, str], protected: Iterable[Protected]) -> None:
    """Raise a UsageError if a folder that a step adds files to is, or lies in, a registry or what is protected.

    `folders` has each location under the name that a message calls it by.
    """
    closed = [replace(item, is_closed=True) for item in protected]
    for name, location in folders.items():
        for harm in _harms(Written(name, location, is_folder=True), closed, None):
            raise UsageError(f"{name} cannot be {location}, {harm}. Name another place.")


def _collide(outer: Written, inner: Written) -> bool:
    """One output may lie inside another's folder, as a report beside a model's files."""
    outer_path = _resolved(outer.location)
    inner_path = _resolved(inner.location)
    if outer.is_folder:
        return inner_path in (outer_path, outer_path / MANIFEST)
    return inner_path.is_relative_to(outer_path)


def _harms(output: Written, protected: list[Protected], is_repeated: Callable[[Written], bool] | None) -> Iterator[str]:
    """Each thing that the output would harm, as the end of a sentence."""
    path = _resolved(output.location)
    for registry in _registries_near(output):
        yield f"which {_relation(path, _resolved(registry))} the model registry {registry}"
    for item in protected:
        item_path = _resolved(item.location)
        is_inside = path.is_relative_to(item_path)
        if output.is_folder and output.may_hold and path in item_path.parents:
            continue
        if item_path.is_relative_to(path) or _is_same_file(output.location, item.location):
            yield f"which {_relation(path, item_path)} {item.name}"
        elif is_inside and item.is_closed:
            yield f"which is inside {item.name}"
        elif is_inside:
            is_own_kind = not output.is_folder or _is_artifact(output.location)
            if not (is_repeated and is_own_kind and is_repeated(output)):
                yield from _harms_inside(output, path.relative_to(item_path), item)
        elif _is_pattern(item.location) and matches_glob(path.parts, item_path.parts):
            yield f"which {item.name} matches, as {item.location}"
        elif not (output.is_folder and output.may_hold) and _shares_files(output, path, item):
            yield f"where a file of {item.name} lies"
    if output.is_folder and os.path.isfile(output.location):
        yield "which is a file, while the output is a folder"


def _harms_inside(output: Written, relative: PurePosixPath, folder: Protected) -> Iterator[str]:
    """A new file of another sort, such as predictions among images, does an input folder no harm."""
    names = [PurePosixPath(name) for name in _files(folder.location)]
    if any(name.is_relative_to(relative) for name in names):
        yield f"which is part of {folder.name}"
    if output.is_folder or _is_artifact(folder.location):
        return
    neighbours = [name for name in names if name.parent in relative.parents and not is_hidden(Path(name))]
    if any(name.suffix.lower() == relative.suffix.lower() for name in neighbours):
        yield f"where the next run would read it as part of {folder.name}"


def _shares_files(output: Written, path: PurePosixPath, item: Protected) -> bool:
    """Whether an input reaches the output's place through a link, a glob or its companions."""
    if item.companions:
        folder = _resolved(item.location).parent
        if output.companions == item.companions and path.parent == folder:
            return True
        if path.suffix.lower() == item.companions and path.is_relative_to(folder):
            return as_place(output.location).is_file()
    if item.is_closed or is_remote(item.location) or not os.path.exists(output.location):
        return False
    real_folder = cache(os.path.realpath)
    for file in map(str, _files(item.location).values()):
        folder_name, name = os.path.split(file)
        real = os.path.realpath(file) if os.path.islink(file) else os.path.join(real_folder(folder_name), name)
        if f"{real}/".startswith(f"{path}/"):
            return True
    return False


def _registries_near(output: Written) -> Iterator[str]:
    """The registries that the output is, lies in or holds."""
    if is_remote(output.location):
        remote = Remote.parse(output.location)
        key = PurePosixPath("/", remote.key)
        folders = [f"{remote.scheme}://{remote.bucket}{folder}" for folder in (key, *key.parents)]
    else:
        path = Path(os.path.realpath(output.location))
        folders = [str(folder) for folder in (path, *path.parents)]
        if not output.may_hold:
            folders += [folder for folder, subfolders, _ in os.walk(path) if "_versions" in subfolders]
    for folder in folders:
        try:
            found = is_registry(folder)
        except (HeadraceError, PermissionError):  # the right to write below a folder may come without that to list it
            continue
        if found:
            yield folder


def _resolved(location: str) -> PurePosixPath:
    """One spelling for each place. A bucket's is relative, so that it never equals a local path."""
    if is_remote(location):
        remote = Remote.parse(location)
        return PurePosixPath(f"{remote.scheme}:/{remote.bucket}/{remote.key}")
    return PurePosixPath(os.path.realpath(location))


def _relation(path: PurePosixPath, other: PurePosixPath) -> str:
    if other in path.parents:
        return "is inside"
    return "holds" if path in other.parents else "is"


def _is_same_file(first: str, second: str) -> bool:
    """Also through a hard link, a second mount, or a disk that ignores case."""
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def _is_pattern(location: str) -> bool:
    return is_glob(Path(location))


def _is_artifact(location: str) -> bool:
    return (as_place(location) / MANIFEST).is_file()


def _files(location: str) -> dict[str, object]:
    """An input that is missing has no files to lose, and its step says what is wrong with it."""
    try:
        return dict(files_in(as_place(location)))
    except HeadraceError:
        return {}
