"""Numbered, immutable model versions, laid out for TensorFlow Serving. The highest number is live.

    N/saved_model.pb, variables/    what TensorFlow Serving reads, beside the model's other files
    N/records/                      the verdict, evaluation and reports of the run that made it
    _versions/N.json                metrics, lineage and each file's fingerprint
    _incoming/TOKEN/                a version on its way to N/

Creating `_versions/N.json`, which only one writer can do, is what makes a version live. Its files are whole in
`_incoming` before that, so whoever comes next can finish the move for a writer that died.
"""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, listing
from headrace.storage.directories import open_directory
from headrace.storage.fingerprint import fingerprint_file
from headrace.storage.locations import is_remote
from headrace.storage.manifest import MANIFEST, SERVING_COPY, VERSIONS, parse_manifest, read_manifest, write_manifest
from headrace.storage.opening import local_path

_RECORDS, _INCOMING = "_versions", "_incoming"
_GRAPH = "saved_model.pb"  # TensorFlow Serving cannot load a version without it, so it is written last
_RUN_RECORDS = "records"
_TRAINING_CURVES = "tensorboard"  # no part of what is served, so users may clear it away

Version = dict[str, Any]


class Registry:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location).rstrip("/")
        self._directory = open_directory(self.location)

    def numbers(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in self._directory.names(_RECORDS))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def version(self, number: int) -> Version:
        if not self._directory.has(name := f"{_RECORDS}/{number}.json"):
            raise HeadraceError(
                f"{self.location} has no version {number}. It has: {listing(self.numbers()[::-1], 10) or 'none'}."
            )
        return parse_manifest(self._directory.read(name), f"{self.location}/{name}")

    def live(self) -> Version | None:
        return self.version(numbers[-1]) if (numbers := self.numbers()) else None

    def model_location(self, version: Version) -> str:
        is_in_place = self._directory.has(f"{version['number']}/{_last_file(version)}")
        return f"{self.location}/{version['number'] if is_in_place else _incoming(version)}/"

    def publish(
        self, model: Path, after: int, facts: dict[str, Any], records: Mapping[str, Path] | None = None
    ) -> Version | None:
        """Make `model` live as the version after `after`, or give None if that one is no longer live.

        `records` are files to keep with it, by name. Without them, it keeps those that it has as an earlier version.
        """
        live = self.live()
        if (live["number"] if live else 0) != after:
            return None
        if live:
            self.settle(live)
        self._refuse_strangers()
        version = {"format": "registry", "version": VERSIONS["registry"], "number": after + 1, **facts}
        version |= {"created": datetime.now(UTC).isoformat(timespec="seconds"), "token": secrets.token_hex(8)}
        version |= {} if read_manifest(model, "model").get("saved_model") else {"saved_model": False}
        with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
            folder = _for_serving(model, records, Path(scratch, "version"))
            version["files"] = _fingerprints(folder)
            try:
                self._directory.put(folder, _incoming(version), _last_file(version))
            except BaseException as error:
                self._directory.remove(_incoming(version))
                if isinstance(error, Exception) and after + 1 in self.numbers():  # the winner has cleared it away
                    return None
                raise
            # Whatever else is on its way aims at this number or an earlier one: its writer is dead, or will lose.
            others = set(self._directory.names(_INCOMING)) - {version["token"]}
            if not self._directory.create(f"{_RECORDS}/{after + 1}.json", json.dumps(version, indent=1).encode()):
                self._directory.remove(_incoming(version))
                return None
            self.settle(version)
        for token in filter(str.isalnum, others):
            self._directory.remove(f"{_INCOMING}/{token}")
        return version

    def settle(self, version: Version) -> None:
        if not self._directory.has(f"{version['number']}/{_last_file(version)}"):
            self._directory.move(_incoming(version), str(version["number"]), _last_file(version))

    def roll_back(self, number: int | None, check_model: Callable[[Path, str], None] | None = None) -> Version:
        """Publish an earlier model again. By default, the one that was promoted before the live one.

        Its files must be those that were promoted. Where the record cannot prove that, `check_model` is given the
        folder and the fingerprint of the weights, and raises unless the model works.
        """
        if not (live := self.live()):
            raise HeadraceError(f"{self.location} has no versions.")
        number = number or int(self.version(live.get("restores") or live["number"])["replaces"])
        if not number:
            raise HeadraceError(f"no model was live in {self.location} before the one that is now.")
        earlier = self.version(number)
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
        if not (made := self.publish(folder, live["number"], facts)):
            raise HeadraceError("another version went live meanwhile. Look at `headrace models list`, and try again.")
        return made

    def _refuse_strangers(self) -> None:
        folders = {int(name) for name in self._directory.names("") if name.isdecimal()}
        if strangers := sorted(folders - set(self.numbers())):
            raise HeadraceError(
                f"{self.location} holds numbered folders that Headrace did not write: {listing(strangers)}."
            )


def live_model(location: str) -> str:
    """A registry stands for its live version. Any other location is itself."""
    if location.endswith((".tar.gz", ".tgz")) or not (is_remote(location) or os.path.isdir(location)):
        return location
    registry = Registry(location)
    return registry.model_location(live) if (live := registry.live()) else location


def is_registry(location: str) -> bool:
    """Whether a folder or a prefix holds at least one version."""
    return (is_remote(location) or os.path.isdir(location)) and bool(Registry(location).numbers())


def is_saved_model(version: Version) -> bool:
    return bool(version.get("saved_model", True))


def _last_file(version: Version) -> str:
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

    Versions of earlier releases record no fingerprints, and a model may work without some of its files.
    """
    recorded = version.get("files", {})
    present = _fingerprints(folder)
    changed = [name for name in recorded if name in present and present[name] != recorded[name]]
    if changed:
        raise HeadraceError(f"{listing(changed)} changed or got cut short after it was promoted.")
    return bool(recorded) and recorded.keys() <= present.keys()


def _for_serving(model: Path, records: Mapping[str, Path] | None, folder: Path) -> Path:
    """Copy the model to `folder`, with its SavedModel at the top and its records beside it."""
    manifest = read_manifest(model, "model")
    nested = manifest.get("saved_model") not in (None, ".")
    left_out = shutil.ignore_patterns("saved_model", SERVING_COPY, MANIFEST)
    shutil.copytree(model, folder, copy_function=shutil.copyfile, ignore=left_out)
    if nested:
        shutil.copytree(model / "saved_model", folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    if records is not None:
        shutil.rmtree(folder / _RUN_RECORDS, ignore_errors=True)  # those of another registry's version
        (folder / _RUN_RECORDS).mkdir()
        for name, file in records.items():
            shutil.copyfile(file, folder / _RUN_RECORDS / name)
    write_manifest(folder, "model", {**manifest, "saved_model": "."} if nested else manifest)
    return folder
