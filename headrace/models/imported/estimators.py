"""Saving and loading scikit-learn's estimators and pipelines with skops, LightGBM's and XGBoost's among them."""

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
from headrace.kinds.kind import Kind, kind_of
from headrace.models.imported.adapter import AdaptedModel, Adapter, Answers, Hints, chosen_columns
from headrace.models.imported.trials import Sample, fit_adapter
from headrace.models.manifest import ESTIMATOR_FILE, ModelManifest, parse_training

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
_UNSAFE_MODULES = ("sklearn.datasets", "sklearn.externals", "sklearn.utils._testing")
_MODULES_OF_PURE_FUNCTIONS = ("sklearn.feature_selection.", "sklearn.metrics.", "sklearn.utils.validation")


def save_estimator(estimator: Any, folder: Path, kind: Kind[Any], sample: Sample, hints: Hints) -> Adapter:
    """Save a fitted estimator in `folder`, and find its adapter by trying the saved copy on `sample`."""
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
        "versions": _library_versions(),
    }
    batch = sample.batches[0]
    columns = chosen_columns(_feature_names(estimator) or hints.columns, kind, batch)
    draft = Adapter(settings=settings, columns=columns)
    if is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        estimator = _with_a_score_for_each_class(estimator)
        draft = draft.model_copy(update={"gives": "logits"})

    skops.io.dump(estimator, folder / ESTIMATOR_FILE)
    run = partial(_run, _load_trusted(folder / ESTIMATOR_FILE))
    frame = kind.named_columns(batch)
    if frame is not None and draft.columns:
        draft = draft.model_copy(update={"unseen_as_missing": _refuses_unseen(estimator, frame, draft.columns)})
    adapter = fit_adapter(run, draft, hints, kind, sample)
    model_input = AdaptedModel(run, adapter, kind).model_input(batch)
    if not np.allclose(run(model_input).scores, _run(estimator, model_input).scores, atol=1e-6):
        raise HeadraceError("the model predicts differently once it is saved and loaded, so it is not kept.")
    return adapter


def _with_a_score_for_each_class(estimator: Any) -> Any:
    """Switch a support vector machine from scoring pairs of classes to scoring classes. Its labels stay the same."""
    changes = {
        name: "ovr"
        for name, value in estimator.get_params().items()
        if name.endswith("decision_function_shape") and value == "ovo"
    }
    return deepcopy(estimator).set_params(**changes) if changes else estimator


def load_estimator(folder: Path, info: ModelManifest) -> AdaptedModel:
    """Load a saved estimator, and warn if a library's minor version differs from the one that saved it."""
    adapter = parse_training(Adapter, info.training)
    estimator = _load_trusted(folder / ESTIMATOR_FILE)
    for library, saved_with in adapter.settings.get("versions", {}).items():
        installed = _library_versions().get(library, saved_with)
        if installed.split(".")[:2] != saved_with.split(".")[:2]:
            events.warn(f"the model was saved with {library} {saved_with}, and {installed} may predict differently.")
    return AdaptedModel(partial(_run, estimator), adapter, kind_of(info.dataset))


def _library_versions() -> dict[str, str]:
    return {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}


def _feature_names(estimator: Any) -> list[str]:
    """Return the names of the columns that the estimator was fitted on, or none if it was given an array.

    LightGBM makes names up for an array, and replaces the spaces in real ones.
    """
    names = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
    made_up = [f"Column_{number}" for number in range(len(names))]
    return [] if names == made_up else names


def _run(estimator: Any, model_input: Any) -> Answers:
    if isinstance(model_input, pl.DataFrame):
        frame = as_pandas(model_input)
        names = _feature_names(estimator)
        features = frame.set_axis(names, axis=1) if names else frame.to_numpy()
    else:
        features = model_input.reshape(len(model_input), -1)
    predicted = np.asarray(estimator.predict(features))
    if not is_classifier(estimator):
        return Answers(predicted)

    score = estimator.predict_proba if hasattr(estimator, "predict_proba") else estimator.decision_function
    scores = score(features)
    has_tags = predicted.ndim == 2 and predicted.shape[1] > 1
    if not has_tags:
        return Answers(np.asarray(scores), predicted, list(estimator.classes_), is_ordered=True)
    if isinstance(scores, list):  # an array for each tag, with a column for each of the values 0 and 1 that it has had
        by_tag = [probabilities @ values for probabilities, values in zip(scores, estimator.classes_, strict=True)]
        scores = np.stack(by_tag, axis=1)
    return Answers(np.asarray(scores))


def _refuses_unseen(estimator: Any, frame: pl.DataFrame, columns: list[str]) -> bool:
    """Say whether the estimator fails on a new category, and does better with a missing one."""

    def works_with(category: str | None) -> bool:
        cells = []
        for name in columns:
            cell = frame[name].head(1)
            if isinstance(cell.dtype, pl.Enum):
                categories = [*cell.dtype.categories, category] if category else []
                cell = pl.Series(cell.name, [category], pl.Enum(categories))
            cells.append(cell)
        try:
            _run(estimator, pl.DataFrame(cells))
        except Exception:
            return False
        return True

    has_categories = any(isinstance(frame[name].dtype, pl.Enum) for name in columns)
    if not has_categories or works_with("(never seen)"):
        return False
    if works_with(None):
        return True
    events.warn("the model fails on a category that training never saw. Give its encoder `handle_unknown`.")
    return False


def _load_trusted(path: Path) -> Any:
    """Load a skops file, unless it names a type or a function that could do more than compute."""
    try:
        unknown_to_skops = skops.io.get_untrusted_types(file=path)
        refused = [name for name in unknown_to_skops if not _is_trusted(name)]
        if refused:
            raise HeadraceError(
                f"the model holds {listing(refused)}, and loading that would run code from a file. Use only the parts "
                "of scikit-learn, LightGBM and XGBoost, and compute columns with `derive`; or export the model as ONNX."
            )
        return skops.io.load(path, trusted=unknown_to_skops)
    except (OSError, BadZipFile, KeyError, ValueError, TypeError, ImportError, AttributeError) as error:
        raise HeadraceError(f"the model in {path.parent} cannot be loaded: {shorten(str(error), 300)}") from error


def _is_trusted(name: str) -> bool:
    module, _, member = name.rpartition(".")
    if name in _TRUSTED:
        require(module, "this model")
        return True
    if not module.startswith("sklearn.") or module.startswith(_UNSAFE_MODULES):
        return False
    value = getattr(import_module(module), member, None)
    is_defined_there = getattr(value, "__module__", None) == module  # and not something that the module has imported
    return is_defined_there and (isinstance(value, type) or module.startswith(_MODULES_OF_PURE_FUNCTIONS))
