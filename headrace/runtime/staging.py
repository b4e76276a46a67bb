"""Bringing a step's inputs to local paths: in place if they are here, downloaded or unpacked if not."""

import fcntl
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, listing
from headrace.graph.artifacts import Artifact, Model
from headrace.graph.component import Component
from headrace.graph.values import ValueType
from headrace.storage.downloads import download, find_archive, local_path, unpack
from headrace.storage.files import is_glob, is_hidden, list_files, list_remote
from headrace.storage.fingerprint import fingerprint_bytes
from headrace.storage.manifest import EMPTY, INCOMPLETE
from headrace.storage.paths import is_remote
from headrace.storage.registry import live_model
from headrace.usercode import split_reference

_LINKS = "headrace-mounts"


def stage_inputs(
    component: Component, arguments: Mapping[str, Any], downloads: Path, scratch: Path, mounts: Collection[str]
) -> dict[str, Any]:
    """Give the arguments with every artifact and model file as an absolute local path.

    One that the component reads in its bucket stays a URI, unless it is among `mounts`.
    """

    def stage(kind: type[Artifact], location: str) -> str:
        location = live_model(location) if issubclass(kind, Model) else location
        path = local_path(location, downloads, kind.companions)
        if (path / EMPTY).is_file() and os.listdir(path) == [EMPTY]:
            path = Path(tempfile.mkdtemp(dir=scratch))
        path = fit_location(kind, Path(os.path.abspath(path)))
        archive = find_archive(path) if issubclass(kind, Model) else None
        return str(unpack(archive, Path(tempfile.mkdtemp(dir=scratch))) if archive else path)

    staged = dict(arguments)
    in_place = set(component.reads_in_place(arguments)) - set(mounts)
    for name, port in component.inputs.items():
        value = arguments[name]
        if name in in_place and is_remote(value):
            continue
        if not isinstance(port.type, ValueType):
            staged[name] = port.map(partial(stage, port.type), value)
        elif port.type.names_code(value) and is_remote(value):
            file, function = split_reference(value)
            staged[name] = f"{download(list_remote(file), downloads)}:{function}"
    return staged


def pin_models(component: Component, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each registry that is given as a model with the version that is live now."""
    models = (
        port for port in component.inputs.values() if isinstance(port.type, type) and issubclass(port.type, Model)
    )
    return {**arguments, **{port.name: port.map(live_model, arguments[port.name]) for port in models}}


def fit_location(kind: type[Artifact], location: Path) -> Path:
    """Check that a path is laid out as `kind` needs, and return it.

    Platforms mount even one file as a folder, so for a folder with one file this may return that file.
    """
    if not (location.is_dir() or location.is_file()):
        list_files(location)
    if (location / INCOMPLETE).exists():
        raise HeadraceError(f"{location} was not written whole, or is still being written.")
    if kind.layout == "file" and not location.is_file():
        beside = sorted(location.iterdir()) if location.is_dir() else list_files(location)[1]
        files = [path for path in beside if path.is_file() and not is_hidden(Path(path.name))]
        if kind.companions:
            files = [path for path in files if path.suffix.lower() not in (kind.companions, ".md", ".txt")]
        if len(files) != 1:
            raise HeadraceError(
                f"{location} is not one file: it holds {listing(path.name for path in files) or 'none'}."
            )
        return files[0]
    if kind.layout == "folder" and not location.is_dir() and not (issubclass(kind, Model) and find_archive(location)):
        raise HeadraceError(f"{location} is not a folder.")
    return location


def mount_source(kind: type[Artifact], path: Path, scratch: Path) -> tuple[Path, str]:
    """Give what to put at a mount path, and the input's name inside that if it is not the whole."""
    if kind.companions:
        return path.parent, path.name
    if not is_glob(path):
        return path, ""
    root, files = list_files(path)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for file in files:
        (folder / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        (folder / file.relative_to(root)).symlink_to(file)
    return folder, ""


@contextmanager
def mounted(
    component: Component, arguments: Mapping[str, Any], mounts: Mapping[str, str], scratch: Path
) -> Iterator[dict[str, Any]]:
    """Make inputs appear at the paths that the step asks for, as links that last as long as it runs."""
    placed = dict(arguments)
    with ExitStack() as links:
        for name, wanted in sorted(mounts.items(), key=lambda item: os.path.abspath(item[1])):
            kind = component.inputs[name].type
            mount_path = Path(os.path.abspath(wanted))
            assert not isinstance(kind, ValueType)
            source, inner = mount_source(kind, Path(arguments[name]), scratch)
            links.enter_context(_locked(mount_path))
            if not (mount_path.exists() and mount_path.samefile(source)):
                links.enter_context(_link(source, mount_path, scratch / _LINKS / name))
            placed[name] = str(mount_path / inner)
        yield placed


@contextmanager
def _locked(mount_path: Path) -> Iterator[None]:
    """Steps on one machine that want the same path take turns."""
    name = f"headrace-mount-{os.getuid()}-{fingerprint_bytes(bytes(mount_path))}.lock"
    with Path("/tmp", name).open("a") as lock:  # not TMPDIR, which differs for each step
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _link(source: Path, mount_path: Path, relay: Path) -> Iterator[None]:
    # The link goes by way of the step's scratch folder, which tells one left by a killed step from the user's own.
    if mount_path.is_symlink() and mount_path.readlink().parent.name == _LINKS:
        mount_path.unlink()
    was_empty = mount_path.is_dir() and not mount_path.is_symlink() and not any(mount_path.iterdir())
    if os.path.lexists(mount_path) and not was_empty:
        raise HeadraceError(f"cannot mount an input at {mount_path}: something else is there.")
    made = [parent for parent in mount_path.parents if not parent.exists()]
    try:
        relay.parent.mkdir(parents=True, exist_ok=True)
        relay.symlink_to(source)
        mount_path.parent.mkdir(parents=True, exist_ok=True)
        if was_empty:
            mount_path.rmdir()
        mount_path.symlink_to(relay)
    except OSError as error:
        raise HeadraceError(f"cannot mount an input at {mount_path}: {error.strerror}.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            mount_path.unlink()
            if was_empty:
                mount_path.mkdir()
            for parent in made:
                parent.rmdir()
