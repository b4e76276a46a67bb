"""The settings of `train`, and the parsing of their values.

`train`'s inputs, their docs and the stock pipelines' parameters are all made from the class `Settings`.
"""

import re
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from headrace import events
from headrace.errors import HeadraceError, suggest
from headrace.graph.artifacts import Input, Model
from headrace.graph.values import Code, Location, NameOrFolder, ValueType
from headrace.runtime.workers import Team
from headrace.storage.fingerprint import fingerprint, fingerprint_bytes
from headrace.storage.manifest import MANIFEST
from headrace.usercode import split_reference

_MAX_DEVICES = 64
_MAX_QUANTILES = 99
# Every checkpoint's identity holds these, in this order. Any other setting joins it only where it is not the default.
_ALWAYS_IN_IDENTITY = (
    *("epochs", "batch_size", "patience", "seed", "devices", "precision", "model_fn", "model_args", "loss"),
    *("optimizer", "learning_rate", "class_weights", "augment", "backbone", "checkpoint_seconds"),
)
_AFTER_TRAINING = ("threshold", "positive", "costs")
_NOT_RECORDED = ("settings", "defaults", "tensorboard")

# The parameters of LightGBM that a user may set. The others name files or machines, or change what a tree is.
_TREE_COUNTS = ("num_iterations", "num_leaves", "max_depth", "min_data_in_leaf", "max_bin", "bagging_freq")
_TREE_AMOUNTS = (
    *("learning_rate", "feature_fraction", "feature_fraction_bynode", "bagging_fraction", "lambda_l1", "lambda_l2"),
    *("min_gain_to_split", "min_sum_hessian_in_leaf", "path_smooth"),
)
_TREE_SWITCHES = ("extra_trees",)
_TREE_PARAMETERS = (*_TREE_COUNTS, *_TREE_AMOUNTS, *_TREE_SWITCHES)
# LightGBM's other names for them, scikit-learn's among those.
_TREE_ALIASES = {
    "num_iterations": "n_estimators num_iteration n_iter num_tree num_trees num_round num_rounds nrounds max_iter "
    "num_boost_round",
    "learning_rate": "eta shrinkage_rate",
    "num_leaves": "num_leaf max_leaf max_leaves max_leaf_nodes",
    "min_data_in_leaf": "min_child_samples min_data min_data_per_leaf min_samples_leaf",
    "min_sum_hessian_in_leaf": "min_child_weight min_hessian min_sum_hessian min_sum_hessian_per_leaf",
    "min_gain_to_split": "min_split_gain",
    "max_bin": "max_bins",
    "feature_fraction": "colsample_bytree sub_feature",
    "feature_fraction_bynode": "colsample_bynode sub_feature_bynode",
    "bagging_fraction": "subsample bagging sub_row",
    "bagging_freq": "subsample_freq",
    "lambda_l1": "reg_alpha l1_regularization",
    "lambda_l2": "reg_lambda lambda l2_regularization",
    "extra_trees": "extra_tree",
}
_MAIN_NAMES = {alias: name for name, aliases in _TREE_ALIASES.items() for alias in aliases.split()}


def _parse_devices(devices: str | int | list[str]) -> str:
    """Return `devices` in its one spelling: auto, a count, or names in upper case with commas between them."""
    text = ",".join(devices) if isinstance(devices, list) else str(devices)
    names = [name.strip(" /\"'").upper() for name in text.strip("[]").split(",")]
    is_count = text.isdecimal() and 0 < int(text) <= _MAX_DEVICES
    if names == ["AUTO"] or is_count:
        return text.lower()
    has_repeats = len(set(names)) < len(names)
    if has_repeats or not all(re.fullmatch(r"[CG]PU:\d\d?", name) for name in names):
        raise ValueError(f"must be auto, a count from 1 to {_MAX_DEVICES}, or a list such as GPU:0,GPU:2")
    return ",".join(names)


def _parse_threshold(given: str | float) -> str:
    """Return `threshold` in its one spelling: f1, a fraction, or a goal such as recall>=0.9."""
    text = str(given).lower().replace(" ", "").replace("≥", ">=")
    if text == "f1":
        return text
    match = re.fullmatch(r"(recall>=|precision>=)?([0-9]*\.?[0-9]+(?:e-[0-9]+)?)(%?)", text)
    if match:
        goal, number, percent_sign = match.groups(default="")
        value = float(number) / 100 if percent_sign else float(number)
        if 0 < value <= 1:
            return f"{goal}{value:.12g}"
    raise ValueError("must be a number between 0 and 1, f1, or a goal such as recall>=0.9 or precision>=0.8")


def _parse_quantiles(levels: list[float]) -> list[float]:
    if len(levels) > _MAX_QUANTILES or not all(0 < level < 1 for level in levels):
        raise ValueError(f"must be up to {_MAX_QUANTILES} numbers between 0 and 1, such as 0.1,0.5,0.9")
    return sorted({float(f"{level:g}") for level in levels})


def _parse_tree_args(given: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters under their main names. Raise ValueError for an unknown one, or a value of a wrong type."""
    checked: dict[str, Any] = {}
    for name, value in given.items():
        if checked.setdefault(main_tree_name(name), value) != value:
            spellings = [other for other in given if main_tree_name(other) == main_tree_name(name)]
            raise ValueError(f"gives {' and '.join(spellings)} different values, and they are one parameter")
    for name, value in checked.items():
        if name not in _TREE_PARAMETERS:
            raise ValueError(f"cannot set '{name}' ({suggest(name, _TREE_PARAMETERS, 'It can set').strip(' .')})")
        if name in _TREE_SWITCHES and not isinstance(value, bool):
            raise ValueError(f"must give {name} true or false")
        if name in _TREE_COUNTS and type(value) is not int:
            raise ValueError(f"must give {name} a whole number")
        if name in _TREE_AMOUNTS and type(value) not in (int, float):
            raise ValueError(f"must give {name} a number")
    return checked


def main_tree_name(name: str) -> str:
    """Return the name under which LightGBM documents a parameter, such as num_iterations for n_estimators."""
    return _MAIN_NAMES.get(name, name)


def checked_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    """Parse a mapping of settings by name. Raise ValueError for an invalid value, or one that cannot be set so."""
    types = {setting.name: ValueType(setting.type) for setting in fields(Settings)}
    allowed = [name for name, value_type in types.items() if _can_override(name, value_type)]
    checked = {}
    for name, value in overrides.items():
        if name not in allowed:
            raise ValueError(f"cannot set '{name}' (it can set {', '.join(allowed)})")
        value_type = types[name]
        try:
            checked[name] = value_type.parse(value)
        except ValueError as error:
            requirement = str(error).rpartition(", not ")[0]
            raise ValueError(f"must have a valid {name}, which {requirement}") from None
        if value_type.names_code(checked[name]):
            raise ValueError(f"can set {name} only to {', '.join(value_type.choices)}")
    return checked


def _can_override(name: str, value_type: ValueType) -> bool:
    if name in ("settings", "defaults", "start_from"):
        return False
    # The runner would not see a file that is named inside a mapping, and so would not notice it change.
    may_name_file = value_type.is_code or value_type.may_be_folder or value_type.is_location
    return bool(value_type.choices) or not may_name_file


def read_input(name: str, annotation: Any, value: Any) -> Any:
    """Parse the value of the input `name` by its type annotation, as a step would."""
    try:
        return ValueType(annotation).parse(value)
    except ValueError as error:
        raise HeadraceError(f"`{name}` {error}") from None


Quantiles = Annotated[list[float], AfterValidator(_parse_quantiles)]
Threshold = Annotated[str | float, AfterValidator(_parse_threshold)]
ClassName = Annotated[str, BeforeValidator(str)]  # YAML reads yes as a boolean, and 1 as a number
Devices = Annotated[str | int | list[str], AfterValidator(_parse_devices)]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
TreeArguments = Annotated[dict[str, Any], AfterValidator(_parse_tree_args)]
Overrides = Annotated[dict[str, Any], AfterValidator(checked_overrides)]


@dataclass(frozen=True)
class Settings:
    """The settings of `train`. Add a new one last, with a default that trains as before.

    Args:
        epochs: The most passes over the training split. By default, chosen from the data.
        batch_size: Examples in a step, over all devices. By default, chosen from the data.
        patience: Stop after this many epochs without a better validation loss, and restore the best
            weights. 0 turns early stopping off. By default, chosen from the data.
        seed: Chooses the first weights and the order of examples.
        devices: auto (all GPUs, else the CPU), a count, or a list such as GPU:0,GPU:2.
        precision: What the network computes in while it trains. auto is float16 with loss scaling for images and arrays
            on a GPU, and bfloat16 for images on a CPU that has it in hardware. The exported model is float32.
        model_fn: Your own network, a function of (encoded input, output units) that returns logits.
        model_args: More arguments for that function, by name.
        loss: Your own loss, a function of (labels, outputs) that returns one value for each example.
        optimizer: adamw, adam, sgd (with momentum 0.9), rmsprop, adagrad or lion; or your own, a function of the
            learning rate that returns a Keras optimizer.
        learning_rate: The peak of the schedule. By default, chosen from the data.
        class_weights: balanced makes each class count the same; or give weights by class, as JSON.
        augment: For training images, crop takes random crops and varies the light, and flip also mirrors. auto
            mirrors photographs and images with masks, and varies a spectrogram's pitch, tempo and noise.
        backbone: For images and masks, a pretrained keras-hub preset or folder, such as hf://timm/resnet18.a1_in1k.
        checkpoint_seconds: How often to save a checkpoint, where the step has a place for them.
        settings: Any of the inputs above, by name, which replace them. A sweep passes its items here.
        tensorboard: A folder or a prefix to write TensorBoard logs to as it trains. The model keeps a copy anyway.
        deterministic: Makes the same seed give the same weights on a GPU too, with slower kernels.
        algorithm: network; trees, which LightGBM fits; auto, a blend of both; or a plug-in's.
        threshold: The probability from which the positive class, or a tag, is predicted. Or a goal to choose it for on
            the validation split, which is f1, recall>=0.9 or precision>=0.8.
        positive: Of two classes, the one that `threshold`, precision and recall are about. By default, the rarer.
        costs: What it costs to miss each class, such as yes=5,no=1. The model predicts what is cheapest.
        start_from: A model, or a registry for its live version, to go on training. Its encoding is kept.
        weight_decay: For adamw. By default, chosen from the data.
        tree_args: LightGBM's parameters by name, such as num_leaves=63. One forest is then fitted, in place of several.
        quantiles: For a number or a forecast, quantiles to predict beside the mean, such as 0.1,0.5,0.9.
        finetune: Whether to go on and train the `backbone` too, once the head has settled. `epochs`, `batch_size`,
            `learning_rate` and `patience` are then for that second stage.
        stream: Whether each worker fetches only its own share of the dataset, while it trains. The data may then be
            larger than the disk, but the weights depend on the number of workers.
        defaults: Values for inputs that are not given, by name. `retrain` passes the live model's threshold here.
    """

    epochs: Annotated[int, Field(ge=1)] | None = None
    batch_size: Annotated[int, Field(ge=1)] | None = None
    patience: Annotated[int, Field(ge=0)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    devices: Devices = "auto"
    precision: Precision = "auto"
    model_fn: Code | None = None
    model_args: dict[str, Any] = field(default_factory=dict)
    loss: Code | None = None
    optimizer: Literal["adamw", "adam", "sgd", "rmsprop", "adagrad", "lion"] | Code = "adamw"
    learning_rate: Rate | None = None
    class_weights: Literal["none", "balanced"] | dict[str, Rate] = "none"
    augment: Literal["auto", "none", "crop", "flip"] = "auto"
    backbone: NameOrFolder | None = None
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60
    settings: Overrides = field(default_factory=dict)
    tensorboard: Location | None = None
    deterministic: bool = False
    algorithm: str = "network"
    threshold: Threshold | None = None
    positive: ClassName | None = None
    costs: dict[ClassName, Rate] = field(default_factory=dict)
    start_from: Input[Model] | None = None
    weight_decay: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    tree_args: TreeArguments = field(default_factory=dict)
    quantiles: Quantiles = field(default_factory=list)
    finetune: bool = False
    stream: bool = False
    defaults: Overrides = field(default_factory=dict)

    def overridden(self) -> Self:
        """Return these settings with `settings` and `defaults` applied.

        Inputs that have several spellings are parsed too, since a call from Python has not done that.
        """
        to_parse = (*_AFTER_TRAINING, "tree_args", "quantiles")
        annotations = {setting.name: setting.type for setting in fields(self) if setting.name in to_parse}
        values = {name: getattr(self, name) for name in self.changed(tuple(annotations))}
        values |= self.settings
        for name in values:
            if name in annotations:
                values[name] = read_input(name, annotations[name], values[name])
        return replace(self, settings={}, **values)._with_defaults()

    def _with_defaults(self) -> Self:
        defaults = read_input("defaults", Overrides, self.defaults)
        given = self.changed(tuple(defaults))
        if self.changed(("threshold", "costs", "class_weights")):  # each of these decides the class in its own way
            given += ["threshold", "costs"]
        if self.loss:  # quantiles need a loss of their own
            given.append("quantiles")
        taken = {name: value for name, value in defaults.items() if name not in given}
        for name, value in taken.items():
            events.note(f"`{name}` is not given, so it stays {value}")
        return replace(self, defaults={}, **taken)

    @property
    def weights_by_class(self) -> dict[str, float] | None:
        """The weights that `class_weights` gives by name, or None if it names no class."""
        return self.class_weights if isinstance(self.class_weights, dict) else None

    def changed(self, names: tuple[str, ...]) -> list[str]:
        """Return those of the named settings that are not at their defaults."""
        return [name for name in names if getattr(self, name) != getattr(type(self)(), name)]

    def recorded(self) -> dict[str, Any]:
        """Return the settings as a model's manifest keeps them, without any path of the machine that trained it."""
        values = {name: value for name, value in asdict(self).items() if name not in _NOT_RECORDED}
        values["start_from"] = self._start_fingerprint
        if not self.stream:
            del values["stream"]
        for setting in fields(self):
            value_type = ValueType(setting.type)
            may_be_path = value_type.is_code or value_type.may_be_folder
            if may_be_path and (values[setting.name] or "").startswith("/"):
                values[setting.name] = Path(values[setting.name]).name
        return values

    @property
    def _start_fingerprint(self) -> str | None:
        return fingerprint(Path(self.start_from) / MANIFEST) if self.start_from else None

    def checkpoint_identity(self, data: list[str]) -> str:
        """Hash the fingerprints of the `data` and the settings that decide the weights."""
        defaults = asdict(type(self)())
        # The devices and the interval may differ between attempts.
        values = asdict(replace(self, devices="", checkpoint_seconds=0, tensorboard=None))
        values["precision"] = self.precision.replace("float32", "auto")  # in stored checkpoints, auto meant float32
        values["start_from"] = self._start_fingerprint
        for name in _AFTER_TRAINING:
            values[name] = defaults[name]

        changed = sorted(name for name in values if values[name] != defaults[name] and name not in _ALWAYS_IN_IDENTITY)
        decisive = {name: values[name] for name in [*_ALWAYS_IN_IDENTITY, *changed]}
        if self.stream:  # a position in the data then holds only for as many workers
            decisive["workers"] = Team.current().size
        for setting in fields(self):
            if ValueType(setting.type).names_code(values[setting.name]):
                file, function = split_reference(values[setting.name])
                decisive[setting.name] = function + fingerprint(Path(file))
        return fingerprint_bytes(repr([decisive, data]).encode())[:16]
