"""scikit-learn's estimators and pipelines, LightGBM's and XGBoost's among them, stored with skops."""

import sys
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import polars as pl
import skops.io
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from headrace import events
from headrace.datasets.dataset import as_pandas
from headrace.errors import HeadraceError, listing, require, shorten
from headrace.kinds.kind import Kind
from headrace.kinds.loading import kind_of
from headrace.models.imported.adapter import Adapter, Answers, Hints, Predictor, chosen_columns
from headrace.models.imported.algorithms import ESTIMATOR_FILE
from headrace.models.imported.trials import Sample, fit_adapter
from headrace.models.manifest import ModelManifest

_LIBRARIES = ("sklearn", "lightgbm", "xgboost")
# Beyond what skops trusts by itself. The list is ours: a file that named its own would be as good as a pickle.
_TRUSTED = {
    "collections.OrderedDict",
    "collections.defaultdict",
    "functools.partial",  # what it calls is checked by itself
    *(f"builtins.{name}" for name in ("object", "bool", "int", "float", "str")),
    *(f"numpy.{name}" for name in ("dtype", "number", "floating", "integer", "datetime64")),
    "scipy._lib.array_api_compat.numpy._aliases.asarray",
    "scipy.interpolate._bsplines.BSpline",
    *(f"lightgbm.{name}" for name in ("basic.Booster", "sklearn.LGBMClassifier", "sklearn.LGBMRegressor")),
    *(f"xgboost.sklearn.XGB{name}" for name in ("Classifier", "Regressor", "RFClassifier", "RFRegressor")),
    "xgboost.core.Booster",
}
_REACHES_OUT = ("sklearn.datasets", "sklearn.externals", "sklearn.utils._testing")
_PURE_FUNCTIONS = ("sklearn.feature_selection.", "sklearn.metrics.", "sklearn.utils.validation")


def save_estimator(
    estimator: Any,
    folder: Path,
    kind: Kind[Any],
    sample: Sample,
    hints: Hints,
) -> Adapter:
    estimator = getattr(estimator, "best_estimator_", estimator)  # a search may hold distributions, which are code
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise HeadraceError(f"the {type(estimator).__name__} is not fitted yet.") from None
    if is_classifier(estimator) != bool(kind.label.classes):
        raise HeadraceError(
            f"the dataset's task is {kind.label.task}, which the {type(estimator).__name__} is not for."
        )
    settings = {
        "algorithm": "sklearn",
        "model": shorten(" ".join(repr(estimator).split()), 300),
        "versions": _versions(),
    }
    batch = sample.batches[0]
    start = Adapter(settings=settings, columns=chosen_columns(_names(estimator) or hints.columns, kind, batch))
    if is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        estimator = _with_a_score_for_each_class(estimator)
        start = start.model_copy(update={"gives": "logits"})
    skops.io.dump(estimator, folder / ESTIMATOR_FILE)
    run = partial(_run, _read(folder / ESTIMATOR_FILE))
    if (frame := kind.named_columns(batch)) is not None and start.columns:
        start = start.model_copy(update={"unseen_as_missing": _refuses_unseen(estimator, frame, start.columns)})
    adapter = fit_adapter(run, start, hints, kind, sample)
    given = Predictor(run, adapter, kind).given(batch)
    if not np.allclose(run(given).scores, _run(estimator, given).scores, atol=1e-6):
        raise HeadraceError("the model predicts differently once it is saved and loaded, so it is not kept.")
    return adapter


def _with_a_score_for_each_class(estimator: Any) -> Any:
    """A support vector machine may be set to score each pair of classes instead. Its labels are the same either way."""
    changes = {
        name: "ovr"
        for name, value in estimator.get_params().items()
        if name.endswith("decision_function_shape") and value == "ovo"
    }
    return deepcopy(estimator).set_params(**changes) if changes else estimator


def load_estimator(folder: Path, info: ModelManifest) -> Predictor:
    adapter, estimator = Adapter.parse(info.training.dump(), "the model's manifest"), _read(folder / ESTIMATOR_FILE)
    for library, then in adapter.settings.get("versions", {}).items():
        if (now := _versions().get(library, then)).split(".")[:2] != then.split(".")[:2]:
            events.warn(f"the model was saved with {library} {then}, and {now} may predict differently.")
    return Predictor(partial(_run, estimator), adapter, kind_of(info.dataset))


def _versions() -> dict[str, str]:
    return {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}


def _names(estimator: Any) -> list[str]:
    """LightGBM makes names up for an array, and replaces the spaces in real ones."""
    names = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
    return [] if names == [f"Column_{at}" for at in range(len(names))] else names


def _run(estimator: Any, given: Any) -> Answers:
    if isinstance(given, pl.DataFrame):
        given = as_pandas(given)
        given = given.set_axis(names, axis=1) if (names := _names(estimator)) else given.to_numpy()
    else:
        given = given.reshape(len(given), -1)
    predicted = np.asarray(estimator.predict(given))
    if not is_classifier(estimator):
        return Answers(predicted)
    score = estimator.predict_proba if hasattr(estimator, "predict_proba") else estimator.decision_function
    if predicted.ndim == 2 and predicted.shape[1] > 1:  # tags, for which some give a list with an array for each
        scores = score(given)
        if isinstance(scores, list):
            scores = np.stack([each @ known for each, known in zip(scores, estimator.classes_, strict=True)], axis=1)
        return Answers(np.asarray(scores))
    return Answers(np.asarray(score(given)), predicted, list(estimator.classes_), is_ordered=True)


def _refuses_unseen(estimator: Any, frame: pl.DataFrame, columns: list[str]) -> bool:
    """Whether it fails on a new category, and does better with a missing one."""

    def works_with(word: str | None) -> bool:
        cells = [frame[name].head(1) for name in columns]
        for at, each in enumerate(cells):
            if isinstance(each.dtype, pl.Enum):
                cells[at] = pl.Series(each.name, [word], pl.Enum([*each.dtype.categories, word] if word else []))
        try:
            _run(estimator, pl.DataFrame(cells))
        except Exception:
            return False
        return True

    if not any(isinstance(frame[name].dtype, pl.Enum) for name in columns) or works_with("(never seen)"):
        return False
    if not (takes_missing := works_with(None)):
        events.warn("the model fails on a category that training never saw. Give its encoder `handle_unknown`.")
    return takes_missing


def _read(path: Path) -> Any:
    try:
        others = skops.io.get_untrusted_types(file=path)
        if refused := [name for name in others if not _is_trusted(name)]:
            raise HeadraceError(
                f"the model holds {listing(refused)}, and loading that would run code from a file. Use only the parts "
                "of scikit-learn, LightGBM and XGBoost, and compute columns with `derive`; or export the model as ONNX."
            )
        return skops.io.load(path, trusted=others)
    except (OSError, BadZipFile, KeyError, ValueError, TypeError, ImportError, AttributeError) as error:
        raise HeadraceError(f"the model in {path.parent} cannot be loaded: {shorten(str(error), 300)}") from error


def _is_trusted(name: str) -> bool:
    module, _, member = name.rpartition(".")
    if name in _TRUSTED:
        require(module, "this model")
        return True
    if not module.startswith("sklearn.") or module.startswith(_REACHES_OUT):
        return False
    found = getattr(import_module(module), member, None)
    is_own = getattr(found, "__module__", None) == module  # and not something that the module has imported
    return is_own and (isinstance(found, type) or module.startswith(_PURE_FUNCTIONS))
