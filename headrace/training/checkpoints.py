"""Checkpoints, from which a killed training goes on as if it had not been disturbed."""

import io
import json
import os
import signal
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from headrace import events, migrations
from headrace.errors import HeadraceError, Stopped
from headrace.training.devices import WorkerSync
from headrace.training.optimization import LossScale, TrainingSchedule

FORMAT_VERSION = 2
_ABANDONED_SECONDS = 3_600
_CHECKPOINTS_KEPT = 2  # so that there is one to fall back on if the newest is damaged
_DAMAGE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)

Config = dict[str, Any]  # a network's configuration, as JSON


@dataclass
class History:
    """The losses and metrics of each finished epoch, and the speed of the training."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    examples_per_second: float = 0.0
    input_wait: float = 0.0  # the share of training time


@dataclass
class State:
    """All that the training loop must remember, beside the variables of the model and the optimiser."""

    schedule: TrainingSchedule
    history: History = field(default_factory=History)
    block: int = 0  # blocks done, over all epochs: the position in the data
    totals: list[float] = field(default_factory=list)  # the sums of the loss and the metrics, in the epoch under way
    best_weights: list[np.ndarray] = field(default_factory=list)
    loss_scale: LossScale = field(default_factory=LossScale)


class Checkpoints:
    """Saves a training's state and variables to a folder, and restores the newest that is readable.

    `identity` stands for the data and the settings. Checkpoints of another identity are left alone.
    Each checkpoint keeps `config`, from which the network can be built again before it is restored.
    Of several workers only the chief reads and writes the folder.
    """

    def __init__(
        self, folder: Path, identity: str, seconds: float, sync: WorkerSync | None = None, config: Config | None = None
    ) -> None:
        self._sync = sync or WorkerSync()
        self._folder = folder
        self._identity = identity
        self._seconds = seconds
        self._config = config
        self._last_saved = time.monotonic()
        self._stop_asked = False

    @contextmanager
    def saving_on_sigterm(self) -> Iterator[None]:
        """Defer a SIGTERM until the next call of `save_if_due`, which then saves and stops."""

        def ask_to_stop(*_: object) -> None:
            self._stop_asked = True

        in_main_thread = threading.current_thread() is threading.main_thread()
        previous_handler = signal.signal(signal.SIGTERM, ask_to_stop) if in_main_thread else None
        try:
            yield
        finally:
            if in_main_thread:
                signal.signal(signal.SIGTERM, previous_handler)
        if self._stop_asked:  # the signal came after the last block, and other trainings may follow
            signal.raise_signal(signal.SIGTERM)

    def save_if_due(self, state: State, variables: list[Any]) -> None:
        """Save if the interval has passed. If any worker got a SIGTERM, save and raise `Stopped`."""
        stopping = self._sync.anyone(self._stop_asked)
        if self._sync.is_chief and (stopping or time.monotonic() - self._last_saved >= self._seconds):
            self._save(state, variables)
            self._last_saved = time.monotonic()
        if stopping:
            self._sync.anyone(True)  # the others must not end the job before the chief has saved
            raise Stopped(f"stopped by SIGTERM after {len(state.history.epochs)} epochs; a checkpoint was saved.")

    def restore(self, variables: list[Any]) -> State | None:
        """Assign the newest checkpoint's values to `variables`, and return its state. Return None if there is none."""
        content = self._newest_usable(variables) if self._sync.is_chief else b""
        content = self._sync.chiefs(content)
        if not content:
            return None
        state, values = _parse(content, self._folder)
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        events.note(f"going on from a checkpoint, with {len(state.history.epochs)} epochs done")
        return state

    def _newest_usable(self, variables: list[Any]) -> bytes:
        """Return the content of the newest checkpoint that fits `variables`, or nothing. Newer ones are deleted."""
        for path in reversed(self._files()):
            try:
                content = path.read_bytes()
                _, values = _parse(content, path)
                if [value.shape for value in values] != [tuple(variable.shape) for variable in variables]:
                    raise ValueError("it is of another model")
                return content
            except _DAMAGE as error:
                events.warn(f"the checkpoint {path.name} cannot be used ({error}).")
                path.unlink(missing_ok=True)
        return b""

    def _files(self) -> list[Path]:
        return checkpoint_files(self._folder, self._identity)

    def _save(self, state: State, variables: list[Any]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        content = _serialize(state, variables, self._config)
        partial = self._folder / f".{self._identity}.{os.getpid()}.partial"
        with partial.open("wb") as file:
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        for abandoned in self._folder.glob(f".{self._identity}.*.partial"):  # left by a kill in mid-write
            if abandoned != partial and time.time() - abandoned.stat().st_mtime > _ABANDONED_SECONDS:
                abandoned.unlink(missing_ok=True)
        partial.replace(self._folder / f"{self._identity}-{state.block:012}.npz")
        for old in self._files()[:-_CHECKPOINTS_KEPT]:
            old.unlink(missing_ok=True)


def checkpoint_files(folder: Path, identity: str) -> list[Path]:
    """List the checkpoints of one identity, from the oldest to the newest."""
    return sorted(folder.glob(f"{identity}-*.npz"))


def stored_config(folder: Path, identity: str) -> Config | None:
    """Return the network's configuration from the newest readable checkpoint of an identity, if there is one."""
    for path in reversed(checkpoint_files(folder, identity)):
        # Restoring warns of a damaged file.
        with suppress(*_DAMAGE), path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            config: Config | None = _read_header(stored, path)["config"]
            return config
    return None


def _serialize(state: State, variables: list[Any], config: Config | None) -> io.BytesIO:
    """Make the .npz file in memory: a zip file is written with seeks, which a mounted bucket may refuse."""
    header = {"version": FORMAT_VERSION, "config": config, **asdict(replace(state, best_weights=[]))}
    values = [variable.numpy() for variable in variables]
    content = io.BytesIO()
    np.savez(content, *values, *state.best_weights, state=np.array(json.dumps(header)), variables=len(variables))
    return content


def _read_header(stored: Any, path: Path) -> dict[str, Any]:
    """Return the JSON of an open checkpoint, in today's format. `path` only names it in an error."""
    header = json.loads(str(stored["state"]))
    version = header.pop("version")
    if version > FORMAT_VERSION:
        raise HeadraceError(
            f"{path} has checkpoint format version {version}, and this Headrace reads up to version "
            f"{FORMAT_VERSION}. Upgrade Headrace, or delete it to start again."
        )
    return migrations.upgrade_checkpoint(header)


def _parse(content: bytes, path: Path) -> tuple[State, list[np.ndarray]]:
    """Return a checkpoint's state and the values of its variables. `path` only names it in an error."""
    with np.load(io.BytesIO(content), allow_pickle=False) as stored:
        header = _read_header(stored, path)
        array_count = len(stored.files) - 2  # all but `state` and `variables`
        arrays = [stored[f"arr_{number}"] for number in range(array_count)]
        variable_count = int(stored["variables"])
    del header["config"]
    header["schedule"] = TrainingSchedule(**header["schedule"])
    header["history"] = History(**header["history"])
    header["loss_scale"] = LossScale(**header["loss_scale"])
    header["best_weights"] = arrays[variable_count:]
    return State(**header), arrays[:variable_count]
