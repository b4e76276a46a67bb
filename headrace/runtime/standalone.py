"""Running one component by itself from its flags, as a container's entry point does.

Inputs are fetched and outputs published around the call. A checkpoint folder in a bucket is mirrored while the
component works, so that it outlives the machine.
"""

import os
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError, require
from headrace.graph.artifacts import Dataset
from headrace.graph.component import Component, check_call
from headrace.graph.values import as_text
from headrace.memory import preload
from headrace.runtime.flags import StepCall
from headrace.runtime.staging import mounted, stage_inputs
from headrace.runtime.step import artifact_outputs, execute
from headrace.runtime.workers import Team
from headrace.storage.downloads import download
from headrace.storage.files import is_hidden, list_remote
from headrace.storage.paths import BucketPath, is_remote
from headrace.storage.protection import Written
from headrace.storage.publish import file_destination, publish, staging_folder

_INTERVAL_SECONDS = 1.0
_STOCK_CHECKPOINT = re.compile(r"[0-9a-f]{16}(-\d{12}\.npz|\.trials\.json)")  # as `train` and `tune` name theirs


def run_standalone(component: Component, call: StepCall, split_outputs: Mapping[str, Path]) -> dict[str, Any]:
    """Run a component, put each output where its flag says, and return the outputs.

    `split_outputs` are further places for a dataset's train, validation and test folders.
    """
    for module in component.preload:
        require(module, component.name)
    kinds = artifact_outputs(component)
    for destination in [*call.destinations.values(), *map(str, split_outputs.values())]:
        staging_folder(destination).cleanup()  # a place that cannot be written should cost no work
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="headrace-")))
        staged = {
            name: Path(cleanup.enter_context(staging_folder(call.destinations.get(name)))) / (name + kind.extension)
            for name, kind in kinds.items()
        }
        arguments = stage_inputs(component, call.arguments, scratch / "downloads", scratch, call.mounts)
        preload(component.preload)
        is_chief = Team.current().is_chief
        checkpoints = Path(call.checkpoints) if call.checkpoints else None
        if call.checkpoints and is_remote(call.checkpoints):
            checkpoints = (
                cleanup.enter_context(_mirrored(call.checkpoints, scratch)) if is_chief else scratch / "unused"
            )
        with mounted(component, arguments, call.mounts, scratch) as arguments:
            buckets = {name: destination for name, destination in call.destinations.items() if is_remote(destination)}
            values = execute(component, arguments, staged, checkpoints, {} if split_outputs else buckets)
        if not is_chief:
            return {}
        for name in (name for name, kind in kinds.items() if issubclass(kind, Dataset)):
            for split, folder in split_outputs.items():
                if str(folder.parent) != call.destinations.get(name, "").rstrip("/"):
                    publish(staged[name] / split, str(folder))
        for name, value in values.items():
            staged[name] = scratch / f"{name}.json"
            staged[name].write_text(as_text(value), encoding="utf-8")
        places = {
            name: publish(staged[name], destination, True, kinds[name].companions if name in kinds else "")
            for name, destination in call.destinations.items()
        }
    return places | values


def check_destinations(component: Component, call: StepCall) -> None:
    """Refuse places for outputs that would replace an input, a registry or each other."""
    kinds = artifact_outputs(component)
    outputs = []
    for name, destination in call.destinations.items():
        kind = kinds.get(name)
        if kind is None:
            outputs.append(Written(name, file_destination(destination, f"{name}.json"), is_folder=False))
        elif kind.layout == "folder" or (kind.layout == "any" and os.path.isdir(destination)):
            outputs.append(Written(name, destination, is_folder=True, may_hold=False))
        else:
            outputs.append(Written(name, file_destination(destination, name + kind.extension), False, kind.companions))
    check_call(component, call.arguments, outputs)


@contextmanager
def _mirrored(uri: str, scratch: Path) -> Iterator[Path]:
    """Give a local folder with what a prefix holds. Changes are sent as they appear, and removed after success.

    A bucket that cannot be reached costs a warning, not the training.
    """
    mirror = _Mirror(BucketPath.parse(uri), scratch)
    ended = threading.Event()

    def keep_up() -> None:
        while not ended.wait(_INTERVAL_SECONDS):
            mirror.send(mirror.files())

    thread = threading.Thread(target=keep_up, daemon=True)
    thread.start()
    succeeded = False
    try:
        yield mirror.folder
        succeeded = True
    finally:
        ended.set()
        thread.join()
        mirror.send(mirror.untouched() if succeeded else mirror.files())


class _Mirror:
    """A local folder whose files are copied to a prefix. A set of files is given as each name's time of change."""

    def __init__(self, remote: BucketPath, scratch: Path) -> None:
        self._remote = remote
        self._warned = False
        self.folder = scratch / "checkpoints"
        try:
            if any(True for _ in remote.store.list(remote.prefix)):
                download(list_remote(f"{str(remote).rstrip('/')}/"), scratch / "mirrored").rename(self.folder)
        except HeadraceError as error:
            self._warn(error)
        self.folder.mkdir(exist_ok=True)
        self._at_start = self.files()
        self._sent = dict(self._at_start)

    def untouched(self) -> dict[str, int]:
        """List what the prefix held before the step and the step has left alone, if it may be the user's own."""
        unchanged = {name: time for name, time in self.files().items() if self._at_start.get(name) == time}
        return {name: time for name, time in unchanged.items() if not _STOCK_CHECKPOINT.fullmatch(name)}

    def files(self) -> dict[str, int]:
        """List the folder's files, less the hidden ones, which are still being written."""
        times = {}
        for path in self.folder.rglob("*"):
            try:
                name = path.relative_to(self.folder)
                if path.is_file() and not is_hidden(name):
                    times[name.as_posix()] = path.stat().st_mtime_ns
            except FileNotFoundError:
                continue
        return times

    def send(self, files: dict[str, int]) -> None:
        """Make the prefix hold these files. New ones go first, so that it is never without a checkpoint."""
        try:
            for name in sorted(name for name in files if self._sent.get(name) != files[name]):
                self._remote.store.upload(self.folder / name, self._remote.prefix + name)
                self._sent[name] = files[name]
            for name in self._sent.keys() - files.keys():
                self._remote.store.delete(self._remote.prefix + name)
                del self._sent[name]
        except FileNotFoundError:
            return  # replaced by a newer one, which the next round sends
        except HeadraceError as error:
            self._warn(error)

    def _warn(self, error: HeadraceError) -> None:
        if not self._warned:
            self._warned = True
            events.warn(f"checkpoints may not outlive this machine: {error}")
