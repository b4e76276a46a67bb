"""Following a training while it runs: TensorBoard logs for a person, and watchers of the loss for a search.

The logs' events are written directly, so that steps need not have TensorBoard installed. A watcher may end the
training by raising.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf

from headrace.storage.paths import is_remote
from headrace.storage.publish import publish
from headrace.training.checkpoints import History

_UPLOAD_SECONDS = 30.0

Watcher = Callable[[str, int, float], None]  # what is being fitted, its epoch or round, and its validation loss

_watchers: list[Watcher] = []


class TensorBoardLogs(ExitStack):
    """Writes the runs `train` and `validation` to `folder`, and to any `shared` folder or prefix as well."""

    def __init__(self, folder: Path, shared: str | None) -> None:
        super().__init__()
        self._folder = folder
        self._file_name = f"events.out.tfevents.{int(time.time())}.headrace"
        self._epochs_written = 0
        self._last_upload = time.monotonic()
        self._writers: dict[str, list[tf.io.TFRecordWriter]] = {"train": [], "validation": []}
        self._bucket: str | None = None
        roots = [folder]
        if shared and is_remote(shared):
            self._bucket = shared.rstrip("/")
        elif shared:
            roots.append(Path(shared))
        self.callback(self._upload)  # registered first, so that it runs after the writers have closed
        for root in roots:
            for run, writers in self._writers.items():
                writers.append(self._open_writer(root / run))

    def show(self, history: History) -> None:
        """Write the epochs that are not yet written, which after a resume are all so far."""
        for row in history.epochs[self._epochs_written :]:
            training = {name: value for name, value in row.items() if name != "epoch" and not name.startswith("val_")}
            if row is history.epochs[-1]:
                training |= {"examples_per_second": history.examples_per_second, "input_wait": history.input_wait}
            validation = {name.removeprefix("val_"): value for name, value in row.items() if name.startswith("val_")}
            self._write_scalars("train", int(row["epoch"]), training)
            self._write_scalars("validation", int(row["epoch"]), validation)
        self._epochs_written = len(history.epochs)
        if time.monotonic() - self._last_upload > _UPLOAD_SECONDS:
            self._upload()

    def _open_writer(self, run_folder: Path) -> Any:
        run_folder.mkdir(parents=True, exist_ok=True)
        writer = self.enter_context(tf.io.TFRecordWriter(str(run_folder / self._file_name)))
        header = tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2")
        writer.write(header.SerializeToString())
        return writer

    def _write_scalars(self, run: str, epoch: int, scalars: dict[str, float]) -> None:
        summary = {"value": [{"tag": name, "simple_value": value} for name, value in scalars.items()]}
        event = tf.compat.v1.Event(wall_time=time.time(), step=epoch, summary=summary)
        for writer in self._writers[run]:
            writer.write(event.SerializeToString())
            writer.flush()

    def _upload(self) -> None:
        if self._bucket:
            for run in self._writers:
                publish(self._folder / run / self._file_name, f"{self._bucket}/{run}/")
        self._last_upload = time.monotonic()


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Have `watcher` called with every validation loss that is reported inside the block."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.pop()


def report_loss(part: str, step: int, loss: float) -> None:
    """Tell the watchers the validation loss of the network or a forest, after an epoch or a round."""
    for watcher in _watchers:
        watcher(part, step, loss)
