"""TensorBoard logs. The events are written directly, so that steps need not have TensorBoard installed."""

import time
from contextlib import ExitStack
from pathlib import Path

import tensorflow as tf

from headrace.storage.locations import is_remote
from headrace.storage.publish import publish
from headrace.training.checkpoints import History

_UPLOAD_SECONDS = 30.0


class TensorBoardLogs(ExitStack):
    """A run named train and one named validation, in `folder` and also in a `shared` place that can be watched."""

    def __init__(self, folder: Path, shared: str | None) -> None:
        super().__init__()
        self._folder = folder
        self._bucket = shared.rstrip("/") if shared and is_remote(shared) else None
        self._file = f"events.out.tfevents.{int(time.time())}.headrace"
        self._written, self._uploaded = 0, time.monotonic()
        self._writers: dict[str, list[tf.io.TFRecordWriter]] = {"train": [], "validation": []}
        self.callback(self._upload)
        for root in [folder, *([Path(shared)] if shared and not self._bucket else [])]:
            for run, writers in self._writers.items():
                (root / run).mkdir(parents=True, exist_ok=True)
                writers.append(self.enter_context(tf.io.TFRecordWriter(str(root / run / self._file))))
                writers[-1].write(
                    tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
                )

    def show(self, history: History) -> None:
        """The epochs not yet written, which after a resume are all so far."""
        for row in history.epochs[self._written :]:
            own = {name: value for name, value in row.items() if name != "epoch" and not name.startswith("val_")}
            if row is history.epochs[-1]:
                own |= {"examples_per_second": history.examples_per_second, "input_wait": history.input_wait}
            held_out = {name[4:]: value for name, value in row.items() if name.startswith("val_")}
            for run, scalars in (("train", own), ("validation", held_out)):
                summary = {"value": [{"tag": name, "simple_value": value} for name, value in scalars.items()]}
                event = tf.compat.v1.Event(wall_time=time.time(), step=int(row["epoch"]), summary=summary)
                for writer in self._writers[run]:
                    writer.write(event.SerializeToString())
                    writer.flush()
        self._written = len(history.epochs)
        if time.monotonic() - self._uploaded > _UPLOAD_SECONDS:
            self._upload()

    def _upload(self) -> None:
        for run in self._writers if self._bucket else ():
            publish(self._folder / run / self._file, f"{self._bucket}/{run}/")
        self._uploaded = time.monotonic()
