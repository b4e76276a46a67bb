"""Making a Headrace model of one that was trained elsewhere."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import headrace.training  # noqa: F401 (sets what TensorFlow reads as it is imported)
from headrace import events
from headrace.datasets.dataset import StoredDataset
from headrace.errors import HeadraceError, require
from headrace.kinds.kind import TensorInfo, kind_of, load_dataset
from headrace.models.algorithm import Fitted
from headrace.models.manifest import SAVED_MODEL, SIGNATURE, Training
from headrace.models.trained import TrainedModel
from headrace.models.writing import finish_model
from headrace.runtime.workers import Team
from headrace.storage.protection import Protected, Written, refuse_overwrites
from headrace.storage.publish import publish

if TYPE_CHECKING:
    from headrace.models.imported.adapter import Hints
    from headrace.models.imported.onnx_files import Pixels
    from headrace.models.imported.trials import Sample


def save_model(
    path: str | os.PathLike[str],
    model: Any,
    dataset: StoredDataset | str | os.PathLike[str],
    *,
    columns: Sequence[str] = (),
    takes: Literal["auto", "columns", "stored"] = "auto",
    gives: Literal["auto", "probabilities", "logits"] = "auto",
    classes: Sequence[Any] = (),
) -> None:
    """Save a fitted scikit-learn estimator or a Keras model, for `evaluate`, the gate, a registry and `predict`.

    `dataset` is what it was trained on. A model that takes a bare array is tried on the columns of `to_pandas` and on
    the stored features, unless `takes` says which; `columns` names the former, if it takes only some. `classes` gives
    the class of each output, where the model neither names them nor has them in the dataset's order.
    """
    require("tensorflow", "save_model")
    from headrace.models.imported.adapter import Hints
    from headrace.models.imported.trials import sample_of

    data = dataset if isinstance(dataset, StoredDataset) else load_dataset(dataset)
    refuse_overwrites([Written("model", os.fspath(path), is_folder=True)], [Protected("the dataset", str(data.folder))])
    kind = kind_of(data.info)
    hints = Hints(columns, takes, gives, tuple(classes))
    if any(base.__module__.startswith("keras.") for base in type(model).__mro__):
        from headrace.models.imported.keras_models import portable, save_network

        model = portable(model)
        if Team.current().is_chief:
            with _writing(path) as folder:
                adapter, outputs = save_network(model, folder, kind, sample_of(data, kind), hints)
                more = {"saved_model": SAVED_MODEL, "signature": SIGNATURE}
                finish_model(data, kind, Fitted(adapter, outputs, {}, more), folder)
    elif hasattr(model, "get_params") and hasattr(model, "predict"):
        for module in ("sklearn", "skops", "pandas"):
            require(module, "saving a scikit-learn model")
        from headrace.models.imported.estimators import save_estimator

        with _writing(path) as folder:
            sample = sample_of(data, kind)
            adapter = save_estimator(model, folder, kind, sample, hints)
            _finish(data, adapter, sample, folder)
    else:
        raise HeadraceError(
            f"save_model takes a scikit-learn estimator or a Keras model, and not a {type(model).__name__}. Use "
            "LightGBM and XGBoost through their estimators, such as LGBMClassifier. Export any other model as ONNX, "
            "for `import_model`."
        )


def import_onnx(file: Path, dataset: Path, path: Path, hints: "Hints", pixels: "Pixels | Literal['auto']") -> None:
    """Make a model in `path` of an ONNX file that was trained on `dataset`."""
    require("onnxruntime", "import_model")
    from headrace.models.imported.onnx_files import save_onnx
    from headrace.models.imported.trials import sample_of

    data = load_dataset(dataset)
    kind = kind_of(data.info)
    with _writing(path) as folder:
        sample = sample_of(data, kind)
        adapter = save_onnx(file, folder, kind, sample, hints, pixels)
        _finish(data, adapter, sample, folder)


def _finish(data: StoredDataset, training: Training, sample: "Sample", folder: Path) -> None:
    """Write the manifest, with the outputs as the saved model gives them. That also proves that the model loads."""
    finish_model(data, kind_of(data.info), Fitted(training, [], {}), folder)  # so that the model can be opened
    (predictions,) = TrainedModel(folder).predict_batches(sample.batches[:1])
    outputs = []
    for name, array in predictions.items():
        dtype = "string" if array.dtype == object else array.dtype.name
        outputs.append(TensorInfo(name=name, dtype=dtype, shape=[None, *array.shape[1:]]))
    finish_model(data, kind_of(data.info), Fitted(training, outputs, {}), folder)
    events.summarize(str(training.settings["model"]))


@contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a scratch folder, and publish it at `path` if all goes well, so that a refused model leaves nothing."""
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        folder = Path(scratch, "model")
        folder.mkdir()
        yield folder
        publish(folder, os.fspath(path))
