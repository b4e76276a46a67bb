"""A stored model, opened for use: from Python, in an engine's tasks, or to check it before it goes live.

Predictions always come from the saved files, as they do when the model is served.
"""

import json
import os
import shutil
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import headrace.training  # noqa: F401 (sets what TensorFlow reads as it is imported)
from headrace import migrations
from headrace.datasets.row_identity import FINGERPRINTS_FILE
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, require, shorten
from headrace.kinds.kind import Batch, Kind, joined, kind_of, parse_dataset
from headrace.kinds.symptoms import allowing_drift
from headrace.models.algorithm import Algorithm, find_algorithm
from headrace.models.manifest import GROUPS_FILE, KERAS_FILE, KEYS_FILE, ModelManifest
from headrace.storage.downloads import local_folder, local_path
from headrace.storage.files import files_in
from headrace.storage.fingerprint import fingerprint
from headrace.storage.manifest import read_manifest
from headrace.storage.paths import AnyPath, writing
from headrace.storage.registry import live_model
from headrace.tasks.outcome import Outputs

_ONLY_FOR_THE_GATE = (FINGERPRINTS_FILE, KEYS_FILE, GROUPS_FILE)  # they grow with the training data
_loading_lock = threading.Lock()


class TrainedModel:
    """A model that `load_model` opened.

    Attributes:
        classes: The classes, in the order of the probabilities. A regression has none.
        manifest: The content of the model's `manifest.json`, as a dictionary.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder, "model")  # as JSON for users; `info` has it as fields
        upgraded = migrations.upgrade_model(self.manifest)
        dataset = parse_dataset(upgraded.get("dataset", {}))
        self.info = ModelManifest.parse(upgraded | {"dataset": dataset}, "the model's manifest")
        self.kind: Kind[Any] = kind_of(dataset)
        self.task = self.info.task
        self.classes = self.info.classes
        self.inputs: list[dict[str, Any]] = self.manifest["inputs"]

    @cached_property
    def algorithm(self) -> Algorithm:
        """The algorithm that made the model, and that loads it."""
        return find_algorithm(self.info.training.algorithm)

    @property
    def saved_model_folder(self) -> Path:
        """The folder of the model's SavedModel."""
        return self.info.saved_model_in(self.folder)

    @property
    def fingerprint(self) -> str:
        """A hash of the weights, which is the same wherever and however the model is stored."""
        return fingerprint(self.algorithm.weights(self.folder, self.info))

    def predict(self, data: Any, future: bool = False, allow_drift: Iterable[str] = ()) -> Outputs:
        """Predict from raw input. The result maps the model's outputs to NumPy arrays.

        The outputs are `label` and `probabilities`, `value`, or masks. For a table, `data` is a path, a pandas or
        Polars frame, a mapping of columns, or a list of rows. With `future`, a forecaster gives the columns that the
        `predict` component writes. A column that is unreadable, empty, recoded or on another scale is an error,
        unless `allow_drift` names it.
        """
        with allowing_drift(allow_drift):
            if future:
                return {column.name: column.to_numpy() for column in pl.concat(self.kind.future(self, data))}
            batches = list(self.predict_batches(self.kind.feed(data)))
        return joined(batches) if batches else self.empty_outputs()

    def empty_outputs(self) -> Outputs:
        """Return the model's outputs for no examples."""
        outputs = {}
        for output in self.info.outputs:
            shape = [0, *(size or 0 for size in output.shape[1:])]
            outputs[output.name] = np.zeros(shape, object if output.dtype == "string" else output.dtype)
        return outputs

    def predict_batches(self, batches: Iterable[Batch]) -> Iterator[Outputs]:
        """Yield the outputs for each batch of raw input. The model is loaded first, even if there is no batch."""
        predict = self._loaded
        for batch in batches:
            # A kind passes values through to the outputs by starting their names with a plus sign.
            passed_through = {name[1:]: values for name, values in batch.items() if name.startswith("+")}
            yield predict(batch) | passed_through

    def keras_model(self, **options: Any) -> Any:
        """The Keras model, which takes a dataset's stored features. `options` go to Keras' `load_model`."""
        import keras

        if not (self.folder / KERAS_FILE).is_file():
            algorithm = self.info.training.algorithm
            raise HeadraceError(f"this model, of algorithm '{algorithm}', holds no Keras model. Use its `predict`.")
        if self.info.training.settings.get("backbone"):
            require("keras_hub", "a Keras model with a backbone")
            import keras_hub  # noqa: F401 (registers its layers)
        return keras.saving.load_model(self.folder / KERAS_FILE, **options)

    @cached_property
    def _loaded(self) -> Callable[[Batch], Outputs]:
        return self.algorithm.load(self.folder, self.info)


def load_model(path: str | os.PathLike[str]) -> TrainedModel:
    """Open the `model` output of a train step, a version in a registry, or a registry's live version."""
    require("tensorflow", "loading a model")
    return TrainedModel(local_folder(live_model(os.fspath(path))))


@dataclass(frozen=True)
class SharedModel:
    """A reference to a model that is cheap to send to a task. The model is loaded when it first predicts."""

    folder: AnyPath

    def predict_batches(self, batches: Iterable[Batch]) -> Iterator[Outputs]:
        """Yield the outputs for each batch of raw input."""
        with _loading_lock:
            model = _load_shared(self)
        return model.predict_batches(batches)


@contextmanager
def shared(model: TrainedModel, engine: Engine) -> Iterator[SharedModel]:
    """Make `model` available to the engine's tasks. For a cluster, it is copied to the scratch folder."""
    if engine.is_local:
        try:
            yield SharedModel(model.folder)
        finally:
            _load_shared.cache_clear()
        return
    with engine.scratch() as folder:
        for name, file in files_in(model.folder).items():
            if name not in _ONLY_FOR_THE_GATE:
                with file.open("rb") as source, writing(folder / name) as copy:
                    shutil.copyfileobj(source, copy)
        yield SharedModel(folder)


@lru_cache(maxsize=1)
def _load_shared(model: SharedModel) -> TrainedModel:
    """Load a model once in this process, for all the tasks that it runs."""
    from headrace.training.devices import share_gpu_memory

    share_gpu_memory()
    loaded = TrainedModel(local_path(model.folder))
    list(loaded.predict_batches([]))  # which loads it, once for all threads
    return loaded


def check_model(folder: Path, fingerprint: str) -> None:
    """Raise unless the model has the weights of this fingerprint, its other files open, and it loads."""
    model = load_model(folder)
    if model.fingerprint != fingerprint:
        raise HeadraceError("its weights changed or got cut short after it was compared.")
    for file in sorted(folder.iterdir()):
        try:
            _try_opening(file)
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise HeadraceError(f"its file {file.name} is damaged or cut short.") from None
    try:
        list(model.predict_batches([]))  # loads it
    except HeadraceError:
        raise
    except Exception as error:  # each framework has errors of its own
        raise HeadraceError(f"it does not load ({shorten(str(error), 300)}).") from error


def _try_opening(file: Path) -> None:
    """Open a file by its suffix. Predicting needs none of these files, but the next retraining reads them."""
    if file.name.startswith("."):  # such as the ._NAME that macOS leaves beside a file
        return
    if file.suffix == ".npy":
        np.load(file, mmap_mode="r")
    elif file.suffix == ".json":
        json.loads(file.read_bytes())
    elif file.suffix == ".keras":
        zipfile.ZipFile(file).close()
