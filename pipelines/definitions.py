"""The stock pipelines. `make docs` writes each as a YAML file that stands alone, to be read and copied.

An input of a step becomes a parameter, with its component's type, default and description, unless it is wired or
left out here.
"""

from collections.abc import Collection
from typing import Any

import yaml

from headrace.graph.catalog import find_component
from headrace.graph.component import Port
from headrace.graph.values import ValueType

Document = dict[str, Any]

_RENAMED = {"model_fn": "model"}
_DESCRIPTIONS = {"seed": "Chooses the split, the first weights and the order of examples."}
_NOT_PARAMETERS = ("settings", "defaults", "checkpoint_seconds", "tensorboard")  # of train; --set reaches them
_FOR_BACKBONES = ("backbone", "finetune")
_FOR_IMAGES = (*_FOR_BACKBONES, "augment")
_FOR_CLASSES = ("class_weights", "threshold", "positive", "costs")
_FOR_TREES = ("tree_args",)
_DATASET = "$preprocess.dataset"


class _StockPipeline:
    """A stock pipeline's document under construction."""

    def __init__(self, name: str, description: str) -> None:
        self.name = name
        self.params: Document = {}
        self.steps: Document = {}
        self.outputs: Document = {}
        self._head = {"version": 1, "name": name, "description": description}

    def step(
        self, name: str, use: str, wired: Document | None = None, without: Collection[str] = (), **keys: str
    ) -> None:
        """Add a step. Each input that is neither `wired` nor in `without` becomes a parameter."""
        inputs = dict(wired or {})
        for port in find_component(use).inputs.values():
            if port.name not in inputs and port.name not in without:
                param = _RENAMED.get(port.name, port.name)
                self.params[param] = _param(port)
                inputs[port.name] = f"$params.{param}"
        self.steps[name] = {"use": use, **keys, "with": inputs}

    def publish(self, step: str, *names: str) -> None:
        """Make some of a step's outputs the pipeline's."""
        self.outputs |= {name: f"${step}.{name}" for name in names}

    def preprocess(self, use: str, wired: Document | None = None, **keys: str) -> None:
        self.step("preprocess", use, wired, ["leaks", "fold"], **keys)
        self.publish("preprocess", "dataset", "shapes", "classes")

    def train(self, without: Collection[str], wired: Document | None = None, **keys: str) -> None:
        self.step("train", "train", {"dataset": _DATASET, **(wired or {})}, [*without, *_NOT_PARAMETERS], **keys)

    def evaluate(self, model_from: str = "train") -> None:
        self.step("evaluate", "evaluate", {"dataset": _DATASET, "model": f"${model_from}.model"}, ["split"])
        self.publish(model_from, "model")
        self.publish("evaluate", "metrics", "evaluation", "report")

    def as_yaml(self) -> str:
        """Write the document. Required parameters come first, and each takes one line."""
        params = sorted(self.params.items(), key=lambda item: "default" in item[1])
        lines = (f"  {name}: {_dump(spec, flow=True)}" for name, spec in params)
        return f"{_dump(self._head)}params:\n{''.join(lines)}{_dump({'steps': self.steps, 'outputs': self.outputs})}"


def _dump(data: Document, flow: bool = False) -> str:
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=flow, allow_unicode=True, width=1_000)


def _param(port: Port) -> Document:
    """Return the entry of `params` that stands for a component's input."""
    kind = port.type
    if not isinstance(kind, ValueType) or kind.is_location:
        spec: Document = {"type": "uri"}
    elif len(kind.families) > 1:  # text can spell each of them
        spec = {"type": "str"}
    else:
        spec = {"type": str(kind) if str(kind) in ("list[str]", "list[float]") else kind.families[0]}
        if kind.choices and not kind.is_code:
            spec["choices"] = kind.choices
    if not port.required:
        spec["default"] = port.default
    form = " As FILE.py:FUNCTION." if isinstance(kind, ValueType) and kind.is_code else ""
    return spec | {"description": _DESCRIPTIONS.get(port.name, port.description) + form}


def _plain(name: str, description: str, preprocess: str, without: Collection[str] = _FOR_IMAGES) -> _StockPipeline:
    """Build a pipeline that preprocesses, trains and evaluates, `without` some inputs of `train`."""
    stock = _StockPipeline(name, description)
    stock.preprocess(preprocess)
    stock.train(without)
    stock.evaluate()
    return stock


def _sweep() -> _StockPipeline:
    stock = _StockPipeline("sweep", "A model for each of several settings; the best on validation data is tested.")
    stock.params["settings"] = {
        "type": "list",
        "default": [{"learning_rate": rate} for rate in (0.0005, 0.002, 0.008)],
        "description": "What to try: a list of train's inputs, as JSON.",
    }
    stock.preprocess("preprocess_table")
    stock.train(_FOR_IMAGES, {"settings": "$item"}, for_each="$params.settings")
    stock.step(
        "select", "select_model", {"dataset": _DATASET, "models": "$train.model", "settings": "$params.settings"}
    )
    stock.publish("select", "model", "best", "scores")
    stock.evaluate("select")
    return stock


def _tune() -> _StockPipeline:
    stock = _StockPipeline("tune", "A search for the best settings on validation data; the best model is tested.")
    stock.preprocess("preprocess_table")
    stock.step("tune", "tune", {"dataset": _DATASET}, [*_FOR_IMAGES, *_NOT_PARAMETERS])
    stock.publish("tune", "model", "best", "score", "tried")
    stock.evaluate("tune")
    return stock


def _backtest() -> _StockPipeline:
    stock = _StockPipeline("backtest", "Retrains a forecast at several cut-offs, and pools what followed each.")
    stock.step("folds", "list_folds")
    given = ["test_data", "val_data"]  # a backtest makes its own splits
    stock.step("preprocess", "preprocess_series", {"fold": "$item"}, given, for_each="$folds.names")
    stock.train([*_FOR_IMAGES, *_FOR_CLASSES], {"dataset": "$item"}, for_each=_DATASET)
    stock.step("evaluate", "evaluate_folds", {"datasets": _DATASET, "models": "$train.model"})
    stock.publish("evaluate", "model", "metrics", "folds", "evaluation", "report")
    return stock


def _retrain() -> _StockPipeline:
    stock = _StockPipeline(
        "retrain", "Checks a table, trains on it, and makes the model live if it is shown to be better."
    )
    stock.publish("register", "promoted", "version")
    stock.outputs |= {"reasons": "$compare.reasons", "data_report": "$validate.report", "comparison": "$compare.report"}
    stock.step("validate", "validate_data", {"fail": False})
    stock.step("check", "stop_if", {"problems": "$validate.problems"})
    stock.preprocess("preprocess_table", after="check")
    stock.train(_FOR_IMAGES, {"defaults": "$validate.live_settings"})
    stock.evaluate()
    stock.step("compare", "compare_models", {"dataset": _DATASET, "model": "$train.model"})
    wired = {"model": "$train.model", "verdict": "$compare.verdict"}
    wired |= {"evaluation": "$evaluate.evaluation", "report": "$evaluate.report"}
    wired |= {"comparison": "$compare.report", "data_report": "$validate.report"}
    stock.step("register", "register_model", wired, ["code_version"])
    return stock


def _predict() -> _StockPipeline:
    stock = _StockPipeline("predict", "Raw data through a model, to a prediction for each row or file.")
    stock.step("predict", "predict")
    stock.publish("predict", "predictions", "masks", "rows")
    return stock


def _smoke_test() -> _StockPipeline:
    stock = _StockPipeline(
        "smoke_test", "Proves an installation on made-up data. `headrace smoke-test` says what worked."
    )
    stock.params["storage"] = {
        "type": "uri",
        "default": None,
        "description": "A bucket prefix to try, and to hold the registry. By default, the profile's `storage_root`.",
    }
    stock.params["cache"] = {
        "type": "uri",
        "default": None,
        "description": "A second prefix to try. By default, the profile's `cache`.",
    }
    helpers = "headrace.components.smoke_test.definition"
    storage = {"storage": "$params.storage"}
    results = {"dataset": _DATASET, "model": "$train.model", "shapes": "$preprocess.shapes", "squares": "$loop.result"}
    steps: Document = {
        "start": {"use": f"{helpers}:start", "with": storage | {"cache": "$params.cache"}},
        "preprocess": {"use": "preprocess_table", "with": {"data": "$start.data", "label": "side"}},
        "train": {"use": "train", "with": {"dataset": _DATASET, "epochs": 5, "batch_size": 32}},
        "loop": {"use": f"{helpers}:square", "for_each": [2, 3], "after": "start", "with": {"number": "$item"}},
        "never": {"use": f"{helpers}:never", "when": "$start.result == false"},
        "check": {"use": f"{helpers}:check", "when": "$start.result", "with": results | storage},
    }
    for name, step in steps.items():
        # On Kubernetes the time includes pulling the image, and for workers also waiting for their nodes.
        stock.steps[name] = step | {"cache": False, "timeout": "20m" if name == "train" else "10m"}
    stock.publish("preprocess", "shapes")
    return stock


def stock_files() -> dict[str, str]:
    """Return the YAML text of each stock pipeline, by its file's name."""
    stocks = [
        _plain("table", "A table in; a trained, evaluated, servable model out.", "preprocess_table"),
        _plain(
            "forecast",
            "A table in time order in; a model of its next steps out.",
            "preprocess_series",
            [*_FOR_IMAGES, *_FOR_CLASSES],
        ),
        _plain(
            "images",
            "Folders of images in; a classifier of image files out.",
            "preprocess_images",
            _FOR_TREES,
        ),
        _plain(
            "segmentation",
            "Images and masks in; a model that draws masks out.",
            "preprocess_masks",
            [*_FOR_CLASSES, *_FOR_TREES, "quantiles"],
        ),
        _plain(
            "arrays",
            "A manifest of .npy files in; a model of arrays of any length out.",
            "preprocess_arrays",
            [*_FOR_BACKBONES, *_FOR_TREES],
        ),
        _plain(
            "audio", "Sound files in; a model of waveforms out.", "preprocess_audio", [*_FOR_BACKBONES, *_FOR_TREES]
        ),
        _backtest(),
        _sweep(),
        _tune(),
        _retrain(),
        _predict(),
        _smoke_test(),
    ]
    return {f"{stock.name}.yaml": stock.as_yaml() for stock in stocks}
