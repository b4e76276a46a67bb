"""The model registry: numbered, immutable versions, laid out for TensorFlow Serving. The highest number is live.

    N/saved_model.pb, variables/    what TensorFlow Serving reads, beside the model's other files
    N/records/                      the verdict, evaluation and reports of the run that made it
    _versions/N.json                metrics, lineage and each file's fingerprint
    _incoming/TOKEN/                a version on its way to N/

Creating `_versions/N.json`, which only one writer can do, is what makes a version live. Its files are whole in
`_incoming` before that, so whoever comes next can finish the move for a writer that died.
"""

import json
import os
import random
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, listing
from headrace.migrations import upgrade_version
from headrace.storage.downloads import ARCHIVE_SUFFIXES, local_path
from headrace.storage.fingerprint import fingerprint_file
from headrace.storage.manifest import MANIFEST, SERVING_COPY, VERSIONS, parse_manifest, read_manifest, write_manifest
from headrace.storage.paths import AnyPath, BucketPath, as_path, child_names, is_remote
from headrace.storage.store import Store, in_parallel

VERSIONS_FOLDER = "_versions"
_INCOMING = "_incoming"
_GRAPH = "saved_model.pb"  # TensorFlow Serving cannot load a version without it, so it is written last
_RUN_RECORDS = "records"
_TRAINING_CURVES = "tensorboard"  # no part of what is served, so users may clear it away
_ATTEMPTS = 8
_FIRST_PAUSE_SECONDS = 0.2

Version = dict[str, Any]  # the content of _versions/N.json


class Registry:
    """The registry in a folder or under a prefix, which need not exist yet."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location).rstrip("/")
        self._root = as_path(self.location)
        if isinstance(self._root, Path) and self._root.is_file():
            raise HeadraceError(f"{self.location} is a file, and a registry is a folder.")

    def numbers(self) -> list[int]:
        """Return the numbers of all versions, in rising order."""
        stems = (name.removesuffix(".json") for name in child_names(self._root / VERSIONS_FOLDER))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def version(self, number: int) -> Version:
        """Return the version with this number, or raise if there is none."""
        name = _version_file(number)
        if not (self._root / name).is_file():
            raise HeadraceError(
                f"{self.location} has no version {number}. It has: {listing(self.numbers()[::-1], 10) or 'none'}."
            )
        return parse_manifest((self._root / name).read_bytes(), f"{self.location}/{name}")

    def live(self) -> Version | None:
        """Return the live version, or None if the registry is empty."""
        numbers = self.numbers()
        return self.version(numbers[-1]) if numbers else None

    def model_location(self, version: Version) -> str:
        """Return the folder in which a version's model lies whole: its own, or the one that it is still moving from."""
        folder = version["number"] if self._is_settled(version) else _incoming(version)
        return f"{self.location}/{folder}/"

    def publish(
        self, model: Path, after: int, facts: dict[str, Any], records: Mapping[str, Path] | None = None
    ) -> Version | None:
        """Make `model` live as the version after `after`, or return None if that one is no longer live.

        `facts` go into the version's JSON file, and `records` are files to keep with it, by name. Without them, it
        keeps those that it has as an earlier version.
        """
        live = self.live()
        live_number = live["number"] if live else 0
        if live_number != after:
            return None
        if live:
            self.settle(live)
        self._refuse_foreign_folders()
        number = after + 1
        version = _new_version(number, model, facts)
        incoming = self._root / _incoming(version)
        with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
            local_copy = _copy_for_serving(model, records, Path(scratch, "version"))
            version["files"] = _fingerprints(local_copy)
            try:
                _copy_folder(local_copy, incoming, _last_file(version))
            except BaseException as error:
                _discard(incoming)
                if isinstance(error, Exception) and number in self.numbers():  # the winner has cleared it away
                    return None
                raise
            # Whatever else is on its way aims at this number or an earlier one: its writer is dead, or will lose.
            other_tokens = set(child_names(self._root / _INCOMING)) - {version["token"]}
            if not create_exclusively(self._root / _version_file(number), json.dumps(version, indent=1).encode()):
                _discard(incoming)
                return None
            self.settle(version, local_copy)
        for token in other_tokens:
            if token.isalnum():
                _discard(self._root / _INCOMING / token)
        return version

    def settle(self, version: Version, local_copy: Path | None = None) -> None:
        """Move a version's files from `_incoming` to its numbered folder, unless that is done.

        A prefix cannot be renamed, so in a bucket they are uploaded again. `local_copy` spares downloading them first.
        """
        if self._is_settled(version):
            return
        incoming = self._root / _incoming(version)
        if isinstance(incoming, Path):
            with suppress(FileNotFoundError):  # another process has moved it
                incoming.rename(Path(self.location, str(version["number"])))
            return
        try:
            local_copy = local_copy or local_path(f"{incoming}/")
        except HeadraceError:
            if self._is_settled(version):  # another process has moved it
                return
            raise
        if not self._is_settled(version):
            _copy_folder(local_copy, self._root / str(version["number"]), _last_file(version))
        _discard(incoming)

    def roll_back(self, number: int | None, check_model: Callable[[Path, str], None] | None = None) -> Version:
        """Publish an earlier model again. By default, the one that was promoted before the live one.

        Its files must be those that were promoted. Where the record cannot prove that, `check_model` is given the
        folder and the fingerprint of the weights, and raises unless the model works.
        """
        live = self.live()
        if not live:
            raise HeadraceError(f"{self.location} has no versions.")
        if not number:
            first_promoted_as = live.get("restores") or live["number"]
            number = int(self.version(first_promoted_as)["replaces"])
        if not number:
            raise HeadraceError(f"no model was live in {self.location} before the one that is now.")
        earlier = upgrade_version(self.version(number))
        if earlier["model"] == live["model"]:
            raise HeadraceError(f"the model of version {number} is already live.")
        try:
            folder = local_path(self.model_location(earlier))
            if not _is_proven_whole(folder, earlier) and check_model:
                check_model(folder, earlier["model"])
        except HeadraceError as error:
            raise HeadraceError(
                f"version {number} cannot go live: {error} Version {live['number']} stays live. To restore another, "
                "give --to."
            ) from None
        facts = {key: value for key, value in earlier.items() if key not in ("format", "version", "number")}
        facts |= {"restores": earlier.get("restores", number), "replaces": live["number"]}
        restored = self.publish(folder, live["number"], facts)
        if not restored:
            raise HeadraceError("another version went live meanwhile. Look at `headrace models list`, and try again.")
        return restored

    def discard(self) -> None:
        """Delete a registry that was only a trial, as far as this process has the right to."""
        _discard(self._root)

    def _is_settled(self, version: Version) -> bool:
        return (self._root / str(version["number"]) / _last_file(version)).is_file()

    def _refuse_foreign_folders(self) -> None:
        folders = {int(name) for name in child_names(self._root) if name.isdecimal()}
        foreign = sorted(folders - set(self.numbers()))
        if foreign:
            raise HeadraceError(
                f"{self.location} holds numbered folders that Headrace did not write: {listing(foreign)}."
            )


def live_model(location: str) -> str:
    """Return the location of the live version if `location` is a registry, and otherwise `location` itself."""
    if location.endswith(ARCHIVE_SUFFIXES) or not _may_be_folder(location):
        return location
    registry = Registry(location)
    live = registry.live()
    return registry.model_location(live) if live else location


def is_registry(location: str) -> bool:
    """Whether a folder or a prefix holds at least one version."""
    return _may_be_folder(location) and bool(Registry(location).numbers())


def is_registry_or_empty(location: str) -> bool:
    """Whether a folder or a prefix is a registry, or holds nothing else and so may become one."""
    if location.endswith(ARCHIVE_SUFFIXES) or os.path.isfile(location):
        return False
    names = {name for name in child_names(as_path(location)) if name and not name.startswith(".")}
    return VERSIONS_FOLDER in names or names <= {_INCOMING, "lost+found"}


def is_saved_model(version: Version) -> bool:
    """Whether a version is a SavedModel, which TensorFlow Serving can load."""
    return bool(version.get("saved_model", True))


def _may_be_folder(location: str) -> bool:
    return is_remote(location) or os.path.isdir(location)


def _new_version(number: int, model: Path, facts: dict[str, Any]) -> Version:
    version = {"format": "registry", "version": VERSIONS["registry"], "number": number, **facts}
    version["created"] = datetime.now(UTC).isoformat(timespec="seconds")
    version["token"] = secrets.token_hex(8)
    if not read_manifest(model, "model").get("saved_model"):
        version["saved_model"] = False
    return version


def _version_file(number: int) -> str:
    return f"{VERSIONS_FOLDER}/{number}.json"


def _last_file(version: Version) -> str:
    """The file that is written last, and so shows that a version's folder is whole."""
    return _GRAPH if is_saved_model(version) else MANIFEST


def _incoming(version: Version) -> str:
    if not str(version["token"]).isalnum():
        raise HeadraceError(f"the record of version {version['number']} is damaged.")
    return f"{_INCOMING}/{version['token']}"


def _fingerprints(folder: Path) -> dict[str, str]:
    """The fingerprint of each file of a version, by its name."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {name.as_posix(): fingerprint_file(folder / name) for name in names if name.parts[0] != _TRAINING_CURVES}


def _is_proven_whole(folder: Path, version: Version) -> bool:
    """Whether every file is there as it was promoted. A file that has changed is an error.

    A version may record no fingerprints, and a model may work without some of its files.
    """
    recorded = version["files"]
    present = _fingerprints(folder)
    changed = [name for name in recorded if name in present and present[name] != recorded[name]]
    if changed:
        raise HeadraceError(f"{listing(changed)} changed or got cut short after it was promoted.")
    return bool(recorded) and recorded.keys() <= present.keys()


def _copy_for_serving(model: Path, records: Mapping[str, Path] | None, folder: Path) -> Path:
    """Copy the model to `folder`, with its SavedModel at the top and its records beside it."""
    manifest = read_manifest(model, "model")
    has_subfolder = manifest.get("saved_model") not in (None, ".")
    left_out = shutil.ignore_patterns("saved_model", SERVING_COPY, MANIFEST)
    shutil.copytree(model, folder, copy_function=shutil.copyfile, ignore=left_out)
    if has_subfolder:
        shutil.copytree(model / "saved_model", folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
        manifest["saved_model"] = "."
    if records is not None:
        shutil.rmtree(folder / _RUN_RECORDS, ignore_errors=True)  # those of another registry's version
        (folder / _RUN_RECORDS).mkdir()
        for name, file in records.items():
            shutil.copyfile(file, folder / _RUN_RECORDS / name)
    write_manifest(folder, "model", manifest)
    return folder


def _copy_folder(source: Path, folder: AnyPath, last_file: str) -> None:
    """Copy a version's files to lasting storage. In a bucket, `last_file` appears after all the others."""
    if isinstance(folder, Path):
        shutil.copytree(source, folder, copy_function=shutil.copyfile)
        for file in filter(Path.is_file, folder.rglob("*")):
            _flush_to_disk(file)
        return
    store = folder.store

    def upload(name: str) -> None:
        store.upload(source / name, folder.prefix + name)

    names = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    in_parallel(upload, names - {last_file}, "writing to the registry")
    upload(last_file)


def _discard(folder: AnyPath) -> None:
    """Delete what can be deleted of a folder. A writer needs no right to delete, and another may have come first."""
    if isinstance(folder, BucketPath):
        for entry in list(folder.store.list(folder.prefix)):
            with suppress(HeadraceError):
                folder.store.delete(entry.key)
    else:
        shutil.rmtree(folder, ignore_errors=True)


# Creating a file so that only one of several writers succeeds


def create_exclusively(file: AnyPath, content: bytes) -> bool:
    """Write a file only if nothing has its name, and return whether this writer won.

    No other writer may have the same content.
    """
    if isinstance(file, Path):
        return _create_file(file, content)
    # A request that was repeated may have succeeded the first time.
    return _create_object(file.store, file.key, content) or file.read_bytes() == content


def _flush_to_disk(file: Path) -> None:
    """Wait until a file's content would outlast a power cut."""
    with file.open("rb") as opened:
        os.fsync(opened.fileno())


def _create_file(file: Path, content: bytes) -> bool:
    """A link appears whole, and only where nothing has the name."""
    partial = file.with_name(f".{secrets.token_hex(8)}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial.write_bytes(content)
        _flush_to_disk(partial)
        os.link(partial, file)
    except FileExistsError:
        return False
    finally:
        partial.unlink(missing_ok=True)
    return True


def _create_object(store: Store, key: str, content: bytes) -> bool:
    """Create an object with a conditional write.

    Some S3 servers, such as older releases of MinIO, take `If-None-Match: *` and overwrite the object all the same.
    There, writers take turns: each leaves a claim, and writes only if a listing then shows no other claim. Of two
    writers that overlap, the one that claimed later always sees the other.
    """
    claims = f"{key}.claims/"
    token = secrets.token_hex(8)
    claim = claims + token
    for attempt in range(_ATTEMPTS):
        try:
            store.create(token.encode(), claim)
            ignores_condition = store.create(token.encode(), claim)  # a sound server refuses the second
            if not ignores_condition:
                return store.create(content, key)
            is_alone = [entry.key for entry in store.list(claims)] == [claim]
            # Only after the listing, since a winner writes its object before it withdraws its claim.
            if store.stat(key):
                return False
            if is_alone:
                return store.create(content, key)
        finally:
            with suppress(HeadraceError):
                store.delete(claim)
        time.sleep(random.uniform(0, _FIRST_PAUSE_SECONDS * 2**attempt))
    raise HeadraceError(
        f"{key} was not written: the server ignores conditional writes, and another writer has claimed it. "
        f"If no other run is writing there, that writer has died: delete what is under {claims}, and try again."
    )
