"""The stock components. Each loads on first use, and loading it imports neither TensorFlow nor a dataframe library."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .compare_models.definition import compare_models
    from .deploy_model.definition import deploy_model
    from .evaluate.definition import evaluate
    from .evaluate_folds.definition import evaluate_folds
    from .import_model.definition import import_model
    from .list_folds.definition import list_folds
    from .notify.definition import notify
    from .predict.definition import predict
    from .preprocess_arrays.definition import preprocess_arrays
    from .preprocess_audio.definition import preprocess_audio
    from .preprocess_images.definition import preprocess_images
    from .preprocess_masks.definition import preprocess_masks
    from .preprocess_series.definition import preprocess_series
    from .preprocess_table.definition import preprocess_table
    from .query_table.definition import query_table
    from .register_model.definition import register_model
    from .select_model.definition import select_model
    from .stop_if.definition import stop_if
    from .train.definition import train
    from .tune.definition import tune
    from .validate_data.definition import validate_data

__all__ = [
    "compare_models",
    "deploy_model",
    "evaluate",
    "evaluate_folds",
    "import_model",
    "list_folds",
    "notify",
    "predict",
    "preprocess_arrays",
    "preprocess_audio",
    "preprocess_images",
    "preprocess_masks",
    "preprocess_series",
    "preprocess_table",
    "query_table",
    "register_model",
    "select_model",
    "stop_if",
    "train",
    "tune",
    "validate_data",
]


class _LazyPackage(ModuleType):
    """This package, in which a component's name means the component and not the subpackage that defines it."""

    def __getattr__(self, name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{name}.definition"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Python binds each subpackage that it imports to its name here, which would hide the component.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})


sys.modules[__name__].__class__ = _LazyPackage
