import re
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from headrace.graph.artifacts import Dataset, Input, Model, Output
from headrace.graph.component import component
from headrace.graph.values import Code, Location, NameOrFolder, ValueType

from ..common import TENSORFLOW, Positive, Seed

_MAX_DEVICES = 64


def _device_list(devices: str | int | list[str]) -> str:
    text = ",".join(devices) if isinstance(devices, list) else str(devices)
    names = [name.strip(" /\"'").upper() for name in text.strip("[]").split(",")]
    if names == ["AUTO"] or (text.isdecimal() and 0 < int(text) <= _MAX_DEVICES):
        return text.lower()
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[CG]PU:\d\d?", name) for name in names):
        raise ValueError(f"must be auto, a count from 1 to {_MAX_DEVICES}, or a list such as GPU:0,GPU:2")
    return ",".join(names)


Devices = Annotated[str | int | list[str], AfterValidator(_device_list)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _checked_overrides(settings: dict[str, Any]) -> dict[str, Any]:
    if not settings:  # the default, which is checked before `train` exists
        return {}
    kinds = {name: port.type for name, port in train.inputs.items() if isinstance(port.type, ValueType)}
    # The runner would not see a file that is named in here, and so would not notice it change.
    allowed = [
        name
        for name, kind in kinds.items()
        if name != "settings" and not (kind.is_code or kind.may_be_folder or kind.is_location)
    ]
    checked = {}
    for name, value in settings.items():
        if name not in allowed:
            raise ValueError(f"cannot set '{name}' (it can set {', '.join(allowed)})")
        try:
            checked[name] = kinds[name].parse(value)
        except ValueError as error:
            raise ValueError(f"must have a valid {name}, which {str(error).rpartition(', not ')[0]}") from None
    return checked


Overrides = Annotated[dict[str, Any], AfterValidator(_checked_overrides)]


class Trained(NamedTuple):
    validation: dict[str, float]


@component(preload=TENSORFLOW)
def train(
    dataset: Input[Dataset],
    model: Output[Model],
    epochs: Positive | None = None,
    batch_size: Positive | None = None,
    patience: Annotated[int, Field(ge=0)] | None = None,
    seed: Seed = 0,
    devices: Devices = "auto",
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto",
    model_fn: Code | None = None,
    model_args: dict[str, Any] = {},
    loss: Code | None = None,
    optimizer: Literal["adamw", "adam", "sgd", "rmsprop", "adagrad", "lion"] = "adamw",
    learning_rate: Rate | None = None,
    class_weights: Literal["none", "balanced"] | dict[str, Rate] = "none",
    augment: Literal["auto", "none", "crop", "flip"] = "auto",
    backbone: NameOrFolder | None = None,
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60,
    settings: Overrides = {},
    tensorboard: Location | None = None,
    deterministic: bool = False,
) -> Trained:
    """Train a model on a dataset on any number of devices and workers, and export it.

    The model is sized from the dataset's manifest, and its SavedModel takes raw input.

    Args:
        dataset: What a preprocess step wrote.
        model: A SavedModel, a Keras file, and a manifest that lists the inputs.
        epochs: The most passes over the training part. By default, chosen from the data.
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
        optimizer: sgd has momentum 0.9.
        learning_rate: The peak of the schedule. By default, chosen from the data.
        class_weights: balanced makes each class count the same; or give weights by class, as JSON.
        augment: For training images. crop takes random crops and varies the light; flip also mirrors; auto
            mirrors photographs and images with masks.
        backbone: For images, a pretrained keras-hub preset or folder, such as hf://timm/resnet18.a1_in1k.
        checkpoint_seconds: How often to save a checkpoint, where the step has a place for them.
        settings: Any of the inputs above, by name, which replace them. A sweep passes its items here.
        tensorboard: A folder or a prefix to write TensorBoard logs to as it trains. The model keeps a copy anyway.
        deterministic: Makes the same seed give the same weights on a GPU too, with slower kernels.

    Returns:
        validation: The loss, and any accuracy, of the exported weights on the validation part.
    """
    from .work import Settings, train_and_export

    own = Settings(
        epochs=epochs,
        batch_size=batch_size,
        patience=patience,
        seed=seed,
        devices=str(devices),
        precision=precision,
        model_fn=model_fn,
        model_args=model_args,
        loss=loss,
        optimizer=optimizer,
        learning_rate=learning_rate,
        class_weights=class_weights,
        augment=augment,
        backbone=backbone,
        checkpoint_seconds=checkpoint_seconds,
        tensorboard=tensorboard,
        deterministic=deterministic,
    )
    return Trained(train_and_export(dataset, model, replace(own, **settings)))
