"""The parameters of LightGBM that a user may set. The others name files or machines, or change what a tree is."""

from typing import Annotated, Any

from pydantic import AfterValidator

from headrace.errors import suggest

_COUNTS = ("num_iterations", "num_leaves", "max_depth", "min_data_in_leaf", "max_bin", "bagging_freq")
_AMOUNTS = (
    *("learning_rate", "feature_fraction", "feature_fraction_bynode", "bagging_fraction", "lambda_l1", "lambda_l2"),
    *("min_gain_to_split", "min_sum_hessian_in_leaf", "path_smooth"),
)
_SWITCHES = ("extra_trees",)
_AS_IN_SKLEARN = {
    "n_estimators": "num_iterations",
    "min_child_samples": "min_data_in_leaf",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "min_split_gain": "min_gain_to_split",
    "colsample_bytree": "feature_fraction",
    "subsample": "bagging_fraction",
    "subsample_freq": "bagging_freq",
    "reg_alpha": "lambda_l1",
    "reg_lambda": "lambda_l2",
}


def _checked(given: dict[str, Any]) -> dict[str, Any]:
    checked = {_AS_IN_SKLEARN.get(name, name): value for name, value in given.items()}
    for name, value in checked.items():
        if name not in (known := (*_COUNTS, *_AMOUNTS, *_SWITCHES)):
            raise ValueError(f"cannot set '{name}' ({suggest(name, known, 'It can set').strip(' .')})")
        if name in _SWITCHES and not isinstance(value, bool):
            raise ValueError(f"must give {name} true or false")
        if name in _COUNTS and type(value) is not int:
            raise ValueError(f"must give {name} a whole number")
        if name in _AMOUNTS and type(value) not in (int, float):
            raise ValueError(f"must give {name} a number")
    return checked


TreeArguments = Annotated[dict[str, Any], AfterValidator(_checked)]
