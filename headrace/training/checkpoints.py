"""All that a training run has reached, saved so that a killed one can go on as if undisturbed."""

import io
import json
import os
import signal
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from headrace import events
from headrace.errors import HeadraceError, Stopped
from headrace.training.loss_scale import LossScale
from headrace.training.schedule import Schedule
from headrace.training.worker_sync import WorkerSync

FORMAT_VERSION = 1
_ABANDONED_SECONDS = 3_600
_KEPT = 2  # so that a damaged one has one to fall back on


@dataclass
class History:
    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    examples_per_second: float = 0.0
    input_wait: float = 0.0  # the share of training time


@dataclass
class State:
    schedule: Schedule
    history: History = field(default_factory=History)
    block: int = 0  # blocks done, over all epochs: the position in the data
    totals: list[float] = field(default_factory=list)  # of the epoch under way
    best_weights: list[np.ndarray] = field(default_factory=list)
    loss_scale: LossScale = field(default_factory=LossScale)


class Checkpoints:
    """`identity` stands for the data and the settings. Checkpoints of another identity are left alone.

    Of several workers only the chief reads and writes the folder.
    """

    def __init__(self, folder: Path, identity: str, seconds: float, sync: WorkerSync | None = None) -> None:
        self._sync = sync or WorkerSync()
        self._folder = folder
        self._identity = identity
        self._seconds = seconds
        self._last_saved = time.monotonic()
        self._stop_asked = False

    @property
    def exist(self) -> bool:
        return bool(self._own_files())

    @contextmanager
    def saving_on_sigterm(self) -> Iterator[None]:
        def ask_to_stop(*_: object) -> None:
            self._stop_asked = True

        in_main_thread = threading.current_thread() is threading.main_thread()
        previous = signal.signal(signal.SIGTERM, ask_to_stop) if in_main_thread else None
        try:
            yield
        finally:
            if in_main_thread:
                signal.signal(signal.SIGTERM, previous)
        if self._stop_asked:  # after the last block, and other trainings may follow
            signal.raise_signal(signal.SIGTERM)

    def save_if_due(self, state: State, variables: list[Any]) -> None:
        stopping = self._sync.anyone(self._stop_asked)
        if self._sync.is_chief and (stopping or time.monotonic() - self._last_saved >= self._seconds):
            self._save(state, variables)
            self._last_saved = time.monotonic()
        if stopping:
            self._sync.anyone(True)  # the others must not end the job before the chief has saved
            raise Stopped(f"stopped by SIGTERM after {len(state.history.epochs)} epochs; a checkpoint was saved.")

    def restore(self, variables: list[Any]) -> State | None:
        if not (content := self._sync.chiefs(self._newest_sound(variables) if self._sync.is_chief else b"")):
            return None
        state, values = _read(content, self._folder)
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        events.note(f"going on from a checkpoint, with {len(state.history.epochs)} epochs done")
        return state

    def _newest_sound(self, variables: list[Any]) -> bytes:
        for path in reversed(self._own_files()):
            try:
                _, values = _read(content := path.read_bytes(), path)
                if [value.shape for value in values] != [tuple(variable.shape) for variable in variables]:
                    raise ValueError("it is of another model")
                return content
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
                events.warn(f"the checkpoint {path.name} cannot be used ({error}).")
                path.unlink(missing_ok=True)
        return b""

    def _own_files(self) -> list[Path]:
        return sorted(self._folder.glob(f"{self._identity}-*.npz"))

    def _save(self, state: State, variables: list[Any]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        header = {"version": FORMAT_VERSION, **asdict(replace(state, best_weights=[]))}
        arrays = [*(variable.numpy() for variable in variables), *state.best_weights]
        partial = self._folder / f".{self._identity}.{os.getpid()}.partial"
        content = io.BytesIO()  # a zip file is written with seeks, which a mounted bucket may refuse
        np.savez(content, *arrays, state=np.array(json.dumps(header)), variables=len(variables))
        with partial.open("wb") as file:
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        for abandoned in self._folder.glob(f".{self._identity}.*.partial"):  # by a kill in mid-write
            if abandoned != partial and time.time() - abandoned.stat().st_mtime > _ABANDONED_SECONDS:
                abandoned.unlink(missing_ok=True)
        partial.replace(self._folder / f"{self._identity}-{state.block:012}.npz")
        for old in self._own_files()[:-_KEPT]:
            old.unlink(missing_ok=True)


def _read(content: bytes, path: Path) -> tuple[State, list[np.ndarray]]:
    with np.load(io.BytesIO(content), allow_pickle=False) as stored:
        header = json.loads(str(stored["state"]))
        if (version := header.pop("version")) > FORMAT_VERSION:
            raise HeadraceError(
                f"{path} has checkpoint format version {version}, and this Headrace reads up to version "
                f"{FORMAT_VERSION}. Upgrade Headrace, or delete it to start again."
            )
        arrays = [stored[f"arr_{number}"] for number in range(len(stored.files) - 2)]
        saved = int(stored["variables"])
    parts = {
        "schedule": Schedule(**header["schedule"]),
        "history": History(**header["history"]),
        "loss_scale": LossScale(**header.get("loss_scale", {})),
    }
    return State(**header | parts | {"best_weights": arrays[saved:]}), arrays[:saved]
