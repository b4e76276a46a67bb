"""The profile's `cache`: a compiled step's results in a bucket.

A result lies at CACHE/KEY/TOKEN/outputs/NAME/..., beside CACHE/KEY/TOKEN/result.json, which is written last. Each
writer has a token of its own, so two runs of one step never mix their files. Nothing is overwritten or deleted.

The key covers what is really in the step's image. The image's name would not do, since a tag can be moved.
"""

import json
import os
import platform
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headrace import __version__, events
from headrace.errors import HeadraceError
from headrace.graph.command import Command
from headrace.graph.component import Component, Port
from headrace.graph.masking import step_masker
from headrace.graph.values import ValueType
from headrace.runtime.bundles import own_files
from headrace.runtime.contract import read_message, restore_message
from headrace.runtime.flags import StepCall
from headrace.runtime.key_fields import INPUT, KeyFields, cache_key, digest, has_changed, input_field
from headrace.runtime.plan import Plan
from headrace.runtime.read_watcher import Reads
from headrace.runtime.reporting import listening, only_a_warning
from headrace.runtime.staging import pin_models, stage_inputs
from headrace.runtime.step import artifact_outputs
from headrace.runtime.workers import Team, announcing, hear_decision
from headrace.storage.downloads import download
from headrace.storage.files import list_remote
from headrace.storage.fingerprint import fingerprint_bytes, fingerprint_file
from headrace.storage.paths import BucketPath
from headrace.storage.publish import publish, staging_folder
from headrace.storage.store import Entry, in_parallel
from headrace.usercode import is_users, split_reference

PROJECT = Path("/project")  # where `headrace image build` puts a project's files
_PACKAGE_LISTS = (
    "/var/lib/dpkg/status",
    "/lib/apk/db/installed",
    "/var/lib/rpm/rpmdb.sqlite",
    "/var/lib/rpm/Packages",
    f"{sys.base_prefix}/conda-meta/history",
)
_CODE = (".py", ".so")

Compute = Callable[[StepCall], dict[str, Any]]
_IMPORTS = "imports:"  # before an input's name, it names the field for what that input's code imports
READS = "headrace.reads"  # among the outputs that a `Compute` gives, what the step read by itself
VERSION = 2  # also a part of each key, so that no entry made under other rules is found
_RESULT = "result.json"
_MOST_TRIED = 20  # a key gains an entry each time that something which its step reads by itself has changed


@dataclass
class _CachedResult:
    """The content of a result.json: all that a step gave, apart from its artifacts' files."""

    values: dict[str, Any]
    summary: str
    warnings: list[str]
    message: str  # what the step left for its platform, such as its shapes
    reads: dict[str, Any] = field(default_factory=dict)  # the fields of its `Reads`
    files: dict[str, dict[str, str]] = field(default_factory=dict)  # for each artifact, its files' fingerprints
    version: int = VERSION


class _CacheEntries:
    """The results that are stored under one key.

    Its methods take `folders`, which has for each artifact a folder with nothing else in it.
    """

    def __init__(self, cache: str, key: str) -> None:
        self._remote = BucketPath.parse(f"{cache.rstrip('/')}/{key}")

    def fetch(self, folders: Mapping[str, Path], values: set[str], is_trusted: bool) -> _CachedResult | None:
        """Download the newest result that is whole and still holds. Without one, the folders are left empty."""
        results = (stored for stored in self._remote.store.list(self._remote.prefix) if self._token(stored))
        for entry in sorted(results, key=lambda stored: stored.key, reverse=True)[:_MOST_TRIED]:
            place = f"{self._remote}/{self._token(entry)}"
            try:
                result = self._read(entry)
                if (result.version, set(result.files), set(result.values)) != (VERSION, set(folders), values):
                    raise HeadraceError(f"its {_RESULT} does not fit this step.")
                if Reads(**result.reads).first_change(is_trusted):
                    continue
                for name, folder in folders.items():
                    _fetch(f"{place}/outputs/{name}/", folder, result.files[name])
                return result
            except (HeadraceError, OSError) as error:
                events.warn(f"the cached result at {place} is not used: {error}")
                for folder in folders.values():
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.mkdir()
        return None

    def add(self, folders: Mapping[str, Path], result: _CachedResult) -> None:
        """Upload the folders' files, and then the result with their fingerprints."""
        store = self._remote.store
        place = f"{self._remote.prefix}{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(4)}"
        result.files = {name: _fingerprints(folder) for name, folder in folders.items()}
        keys = {
            f"{place}/outputs/{name}/{file}": folders[name] / file for name in folders for file in result.files[name]
        }
        in_parallel(lambda key: store.upload(keys[key], key), keys, "writing to the cache")
        with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
            path = Path(scratch, _RESULT)
            path.write_text(json.dumps(asdict(result)))
            store.upload(path, f"{place}/{_RESULT}")

    def _token(self, entry: Entry) -> str | None:
        """Return the token of the entry whose result.json this object is, or None for any other object."""
        token, _, name = entry.key.removeprefix(self._remote.prefix).partition("/")
        return token if name == _RESULT else None

    def _read(self, entry: Entry) -> _CachedResult:
        try:
            return _CachedResult(**json.loads(self._remote.at(entry).read_bytes()))
        except (ValueError, TypeError):
            raise HeadraceError(f"its {_RESULT} is damaged.") from None


@dataclass(frozen=True)
class _KeyedCall:
    """A call whose result may be cached, with the fields of its key and the entries under that key."""

    call: StepCall  # with staged inputs, so that the step reads the very files that the key was made from
    fields: KeyFields
    entries: _CacheEntries


class BucketCache:
    """The cache as one compiled step uses it. A result is delivered in one way, whether it is fetched or computed."""

    def __init__(self, use: str, component: Component, plan: Plan) -> None:
        self._component = component
        self._root = plan.cache
        self._is_trusted = plan.trusted
        self._identity = ""
        if Team.current().is_chief:
            with only_a_warning("this step is not cached, as its image cannot be examined"):
                self._identity = _step_identity(use, component, plan)

    def run(self, call: StepCall, turn: int | None, compute: Compute) -> tuple[dict[str, Any], bool]:
        """Fetch a turn's result, or else compute and store it. Return the outputs, and whether they were fetched."""
        team = Team.current()
        kinds = artifact_outputs(self._component)
        if not team.is_chief:
            if hear_decision(team, f"cached {turn}"):
                return {}, True
            return compute(call), False
        with ExitStack() as cleanup:
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="headrace-")))
            folders = {
                name: Path(cleanup.enter_context(staging_folder(call.destinations[name])), "made") for name in kinds
            }
            made = {name: folders[name] / (name + kind.extension) for name, kind in kinds.items()}
            for folder in folders.values():
                folder.mkdir()
            with announcing(team, f"cached {turn}") as announce:
                keyed, result = self._look_up(call, folders, scratch)
                announce(result is not None)
            is_hit = result is not None
            if result:
                _replay(result)
                for name in (name for name in kinds if not result.files[name]):
                    made[name].mkdir()
            else:
                own_folders = {name: str(path) for name, path in made.items()}
                result = self._compute(replace(keyed.call if keyed else call, destinations=own_folders), compute)
                if keyed and self._may_keep(result):
                    with only_a_warning("this step's result was not cached"):
                        self._check_unchanged(keyed, scratch)
                        keyed.entries.add(folders, result)
            places = {
                name: publish(made[name], call.destinations[name], True, kinds[name].companions) for name in kinds
            }
        return places | result.values, is_hit

    def _look_up(
        self, call: StepCall, folders: Mapping[str, Path], scratch: Path
    ) -> tuple[_KeyedCall | None, _CachedResult | None]:
        """Make the call's key, and fetch any result for it. Without a key, the result is not to be kept."""
        component = self._component
        if not self._identity:
            return None, None
        try:
            reason = self._objection(call)
            if reason:
                events.note(f"not cached: {reason}")
                return None, None
            staged = stage_inputs(component, call.arguments, scratch / "downloads", scratch, call.mounts)
            fields = self._key_fields(staged, call.mounts)
        except (HeadraceError, OSError) as error:  # the step meets it too, and has its `retries` for it
            events.note(f"not cached, as an input cannot be read: {error}")
            return None, None
        with only_a_warning("the cache cannot be read, so this step runs without it"):
            entries = _CacheEntries(self._root, cache_key(fields))
            values = {name for name, port in component.outputs.items() if not port.is_artifact}
            keyed = _KeyedCall(replace(call, arguments=staged), fields, entries)
            return keyed, entries.fetch(folders, values, self._is_trusted)
        return None, None

    def _key_fields(self, arguments: Mapping[str, Any], mounts: Mapping[str, str]) -> KeyFields:
        fields: KeyFields = {
            "step": {"id": self._identity, "label": ""},
            "mounts": {"id": digest(sorted(mounts.items())), "label": ""},
        }
        for name, port in self._component.inputs.items():
            fields[INPUT + name] = input_field(port, arguments[name])
            fields[_IMPORTS + name] = {"id": _imports_of(port, arguments[name]), "label": ""}
        return fields

    def _objection(self, call: StepCall) -> str | None:
        for name, port in self._component.inputs.items():
            if isinstance(port.type, ValueType) and port.type.is_location and call.arguments[name]:
                return f"it reads or writes '{name}' by itself"
        return "it reads a registry" if pin_models(self._component, call.arguments) != call.arguments else None

    def _compute(self, call: StepCall, compute: Compute) -> _CachedResult:
        environment = dict(os.environ)
        with listening() as messages:
            outputs = compute(call)
        reads: Reads = outputs.pop(READS).in_environment(environment)
        values = {name: value for name, value in outputs.items() if name not in call.destinations}
        return _CachedResult(
            values, messages.summary, list(dict.fromkeys(messages.warnings)), read_message(), asdict(reads)
        )

    def _may_keep(self, result: _CachedResult) -> bool:
        unseen = result.reads["unseen"]
        if unseen and not self._is_trusted:
            events.note(f"not cached: it {unseen}, which the cache cannot check")
            return False
        if step_masker().named(result.values) != result.values:
            events.note("not cached: an output holds a secret")
            return False
        return True

    def _check_unchanged(self, keyed: _KeyedCall, scratch: Path) -> None:
        """Raise an error if an input has changed since the key was made, as one that the platform mounts can."""
        private_folder = os.path.join(scratch, "")
        for name, port in self._component.inputs.items():
            value = keyed.call.arguments[name]
            if port.is_artifact and all(path.startswith(private_folder) for path in port.locations(value)):
                continue
            imports_changed = _imports_of(port, value) != keyed.fields[_IMPORTS + name]["id"]
            if imports_changed or has_changed(port, value, keyed.fields):
                raise HeadraceError(f"its input '{name}' changed while it was running.")


def _replay(result: _CachedResult) -> None:
    for warning in result.warnings:
        events.warn(warning)
    if result.summary:
        events.summarize(result.summary)
    restore_message(result.message)


def _fetch(uri: str, folder: Path, expected: dict[str, str]) -> None:
    if not expected:  # an empty folder, for which a bucket keeps no object
        return
    with tempfile.TemporaryDirectory(dir=folder.parent) as downloads:
        download(list_remote(uri), Path(downloads)).replace(folder)
    actual = _fingerprints(folder)
    wrong = sorted(name for name in expected | actual if expected.get(name) != actual.get(name))
    if wrong:
        raise HeadraceError(f"{wrong[0]} was altered, added or deleted.")


def _fingerprints(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    names = (path.relative_to(folder).as_posix() for path in files)
    return dict(zip(names, map(fingerprint_file, files), strict=True))


def _step_identity(use: str, component: Component, plan: Plan) -> str:
    """Fingerprint a step's code, image and settings, which all of its turns share."""
    named = _named_files(component) if isinstance(component, Command) else []
    return digest([__version__, VERSION, use, plan.code, plan.command, plan.setup, image_fingerprint(), named])


def _imports_of(port: Port, value: Any) -> str:
    """Fingerprint the files that an input such as `model.py:build` imports. It is empty for any other input."""
    if not (isinstance(port.type, ValueType) and port.type.names_code(value)):
        return ""
    file, _ = split_reference(value)
    return digest(_with_imports(Path(file)))


def _named_files(command: Command) -> list[list[str]]:
    """Fingerprint the programs and files that a command takes from the image, where no package may account for them."""
    texts = [part for word in command.words for part in word if isinstance(part, str)]
    names = dict.fromkeys([*texts, *re.findall(r"[\w./@+-]+", " ".join(texts))])  # also inside `sh -c`
    paths = [(command.base or Path()) / name for name in names]
    paths += [Path(program) for program in map(shutil.which, names) if program]
    files = [path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]
    return [_with_imports(file) for file in files if not any(map(file.is_relative_to, ("/proc", "/sys")))]


def _with_imports(file: Path) -> list[str]:
    others: set[Path] = set()
    if file.suffix == ".py":
        with suppress(SyntaxError, ValueError):  # Python will say so itself
            others = own_files(file) - {file}
    return [fingerprint_file(path) for path in (file, *sorted(others))]


def image_fingerprint() -> str:
    """Fingerprint the image's Python, packages and project. Call it before a step works, and may write there."""
    parts = [sys.version, platform.machine(), _contents(Path("/"), map(Path, _PACKAGE_LISTS))]
    parts.append(_contents(PROJECT, (path for path in PROJECT.rglob("*") if "__pycache__" not in path.parts)))
    for folder in (Path(entry).absolute() for entry in sys.path):
        # A wheel's RECORD has the hash of each of its files.
        listings = [*folder.glob("*.dist-info/RECORD"), *folder.glob("*.egg-info/PKG-INFO"), *folder.glob("*.egg-info")]
        loose_code = _importable(folder) if is_users(os.path.join(folder, "")) else ()
        files = [*listings, *loose_code]
        if files:
            parts.append(_contents(folder, files))
    return fingerprint_bytes(json.dumps(parts).encode())


def _contents(root: Path, paths: Iterable[Path]) -> str:
    """Fingerprint files by their paths from `root`, which for travelling code is another folder each time."""
    files = sorted(path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))
    named = [[os.path.relpath(path, root), fingerprint_file(path)] for path in files]
    return fingerprint_bytes(json.dumps(named).encode())


def _importable(folder: Path) -> Iterator[Path]:
    """The code that no package manager has put there."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if _may_be_package(Path(parent, name))]
        yield from (Path(parent, name) for name in names if name.endswith(_CODE))


def _may_be_package(folder: Path) -> bool:
    if os.path.isfile(folder / "__init__.py"):
        return True
    is_apart = folder.parent == Path("/") or os.path.ismount(folder) or os.path.exists(folder / "pyvenv.cfg")
    return folder.name.isidentifier() and not is_apart
