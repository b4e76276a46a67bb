"""Turning what earlier releases stored into today's formats, so that no other module needs to know of them.

The functions take and return plain JSON, and change no file. They import nothing of Headrace: the numbers here say what
a release did, and must stay as they are when today's defaults change.

Damaged JSON is returned as it came, for the parser to say where the damage is.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

_DAMAGE = (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError)


# Datasets


def upgrade_dataset(manifest: Json) -> Json:
    """Return a dataset's manifest in today's format."""
    try:
        upgraded = dict(manifest)
        if manifest["kind"] in ("table", "series"):
            for key in manifest.keys() & {"features", "sources"}:
                upgraded[key] = [_upgrade_feature(feature) for feature in manifest[key]]
        if manifest["kind"] == "series" and not manifest["window"].get("scale"):
            upgraded["window"] = manifest["window"] | {"scale": _constant_scale(manifest)}
    except _DAMAGE:
        return manifest
    return upgraded


def _upgrade_feature(feature: Json) -> Json:
    """Replace a feature's recipe number, which is 1 or absent, by the rules for reading cells that it stood for."""
    if "normalises" in feature:
        return feature
    upgraded = dict(feature)
    is_recipe_1 = upgraded.pop("recipe", 0) == 1
    # Before recipe 1, a model may have learnt cells such as 27k as missing ones.
    upgraded["reads_amounts"] = is_recipe_1 or not feature.get("missing_share")
    return upgraded | dict.fromkeys(("normalises", "counts_repeats", "keeps_lowest_codes"), is_recipe_1)


def _constant_scale(series: Json) -> Json:
    """Return the scale of a dataset of series that stored none: every window's unit is the label's typical change."""
    mean = series["target"].get("mean", 0.0)
    std = series["target"].get("std", 1.0)
    step = series["window"]["typical_change"] / std or 1.0
    unit = step * std
    return {
        "by": "constant",
        "factor": unit,
        "wanders": step < 0.15,
        "units": [unit, unit],
        "levels": [mean - 8 * std, mean + 8 * std],
    }


# Models


def upgrade_model(manifest: Json) -> Json:
    """Return a model's manifest in today's format, with the copy of its dataset's manifest."""
    try:
        dataset = upgrade_dataset(manifest["dataset"])
        return manifest | {"dataset": dataset, "training": _upgrade_training(manifest["training"], dataset)}
    except _DAMAGE:
        return manifest


def _upgrade_training(training: Json, dataset: Json) -> Json:
    algorithm = training["settings"].get("algorithm", "network")
    if algorithm == "network":
        return _upgrade_network(training, dataset)
    if algorithm == "trees":
        return _upgrade_trees(training, dataset)
    if algorithm == "auto":
        parts = {"network": _upgrade_network(training["network"], dataset)}
        if training.get("trees"):
            parts["trees"] = _upgrade_trees(training["trees"], dataset)
        return training | parts
    return training


def _upgrade_network(training: Json, dataset: Json) -> Json:
    """Replace a network's recipe number by the configuration that it stood for."""
    if "config" in training or "parameters" not in training:  # today's, or a plug-in's that names no algorithm
        return training
    upgraded: Json = {"input_wait": 0.0} | training
    recipe = upgraded.pop("recipe", 1)
    sized_for = upgraded.pop("sized_for", None) or _examples(dataset, "train")
    return upgraded | {"config": _network_config(recipe, dataset, training["settings"], sized_for)}


def _upgrade_trees(training: Json, dataset: Json) -> Json:
    """Replace the trees' recipe number by the name of the columns that they split on."""
    if "columns" in training:
        return training
    upgraded = dict(training)
    recipe = upgraded.pop("recipe", 1)
    if dataset["kind"] != "series":
        return upgraded | {"columns": "stored"}
    return upgraded | {"columns": "scaled_window" if recipe == 2 else "changes"}


# Checkpoints


def upgrade_checkpoint(header: Json) -> Json:
    """Return the header of a checkpoint in today's format. One of format 1 has no configuration."""
    return {"loss_scale": {}, "config": None} | header


@dataclass(frozen=True)
class CheckpointName:
    """What went into the identity of a checkpoint of format 1, which is all that tells which network it holds.

    Attributes:
        defaults: The values of the settings that the user left open.
        tags: What followed the fingerprints of the data.
        config: The configuration of the network.
    """

    defaults: Json
    tags: list[str]
    config: Json


def checkpoint_names(dataset: Json, settings: Json, config: Json) -> Iterator[CheckpointName]:
    """Yield each way in which format 1 may have named the checkpoints of a training that today has this `config`."""
    sized_for = _examples(dataset, "train") if settings["finetune"] else config["sized_for"]
    for recipe, tags in ((1, []), (2, ["recipe 2"])):
        old_config = _network_config(recipe, dataset, settings, sized_for) or config
        names = ("epochs", "batch_size", "learning_rate", "patience")
        defaults = {name: old_config["defaults"][name] for name in names if settings[name] is None}
        yield CheckpointName(defaults, tags, old_config)


# What the recipe numbers stood for. Recipe 1 was also the number of every user's own network.


def _network_config(recipe: int, dataset: Json, settings: Json, sized_for: int) -> Json | None:
    """Return the fields of a `NetworkConfig`, or None for a plug-in's kind, whose network only the plug-in knows."""
    kind = dataset["kind"]
    patience = 0 if _examples(dataset, "validation") < 200 else 10
    if kind == "table":
        config = _table_config(recipe, dataset, sized_for)
    elif kind == "series":
        config = _series_config(recipe, dataset, sized_for)
    elif kind == "images" and settings.get("backbone"):
        config = _backbone_head_config(dataset, settings, sized_for, patience)
    elif kind == "images":
        config = _images_config(recipe, dataset, sized_for, patience)
    elif kind == "masks":
        config = _masks_config(recipe, settings, sized_for, patience)
    elif kind in ("arrays", "audio"):
        config = _arrays_config(dataset, sized_for, patience)
    else:
        return None
    if settings.get("model_fn"):
        config |= {"architecture": "model_fn", "widths": [], "members": 0}
    unless_set = {"widths": [], "members": 0, "label_smoothing": 0.0, "augmentation": {}, "unvaried_share": 0.0}
    return unless_set | config | {"sized_for": sized_for}


def _table_config(recipe: int, dataset: Json, rows: int) -> Json:
    is_text = [feature["type"] == "text" for feature in dataset["features"]]
    if recipe == 2 and rows < 50_000 and not any(is_text):
        epochs = _epochs(rows, 1_200_000, 25, 100)
        batch_size = _batch(rows, 64 if rows > 1_000 else 32, 1_024)
        defaults = _defaults(epochs, batch_size, 5e-3, 0.3, 10)
        return {"architecture": "mlp_ensemble", "widths": [128, 64], "members": 4, "defaults": defaults}
    config = {"defaults": _defaults(100, _batch(rows, 32, 1_024), 2e-3, 0.3, 10)}
    if not any(is_text):
        return {"architecture": "mlp", "widths": [128, 64], **config}
    config["augmentation"] = {"dropped_terms": 0.4}
    if all(is_text):
        return {"architecture": "linear", **config}
    return {"architecture": "linear_and_mlp", "widths": [128, 64], **config}


def _series_config(recipe: int, dataset: Json, windows: int) -> Json:
    batch_size = _batch(windows, 16, 512)
    if recipe == 1:
        return {"architecture": "mlp", "widths": [256, 128], "defaults": _defaults(60, batch_size, 2e-3, 0.3, 10)}
    batch_size = min(batch_size, max(16, 16_384 // dataset["window"]["horizon"]))
    defaults = _defaults(_epochs(windows, 1_000_000, 15, 60), batch_size, 2e-3, 0.3, 10)
    return {"architecture": "stepwise_ensemble", "widths": [128, 128], "members": 4, "defaults": defaults}


def _images_config(recipe: int, dataset: Json, images: int, patience: int) -> Json:
    config = {"widths": [48, 64, 96, 128, 128], "label_smoothing": 0.1, "augmentation": _crops(dataset)}
    if recipe == 1:
        defaults = _defaults(_epochs(images, 16_000, 20, 100), _batch(images, 16, 64), 1e-3, 0.05, patience)
        return {"architecture": "cnn", "defaults": defaults, **config}
    defaults = _defaults(_epochs(images, 40_000, 20, 160), 3 * _batch(images // 3, 8, 32), 4e-3, 0.3, patience)
    return {"architecture": "photo_cnn", "members": 3 if images < 2_000 else 0, "defaults": defaults, **config}


def _backbone_head_config(dataset: Json, settings: Json, images: int, patience: int) -> Json:
    if settings.get("finetune"):
        defaults = _defaults(_epochs(images, 3_000, 5, 20), _batch(images, 16, 64), 3e-4, 0.05, patience)
    else:
        defaults = _defaults(60, _batch(images, 32, 256), 1e-3, 0.3, 15)
    return {"architecture": "linear", "augmentation": _crops(dataset), "defaults": defaults}


def _crops(dataset: Json) -> Json:
    if dataset["image"]["photos"]:
        return {"smallest_crop": 0.45, "overhang": 0.0}
    return {"smallest_crop": 0.9, "overhang": 0.04}


def _masks_config(recipe: int, settings: Json, images: int, patience: int) -> Json:
    config = {"label_smoothing": 0.1, "augmentation": {"smallest_crop": 0.75, "overhang": 0.0}}
    batch_size = 2 if images < 1_000 else 16
    if settings.get("backbone"):
        rate = 3e-4 if settings.get("finetune") else 2e-3
        defaults = _defaults(_epochs(images, 1_400, 8, 60), batch_size, rate, 0.01, patience)
        return {"architecture": "backbone_unet", "defaults": defaults, **config}
    epochs = _epochs(images, 1_800 if recipe == 1 else 7_000, 15, 100)
    defaults = _defaults(epochs, batch_size, 2e-3, 0.01, patience)
    return {"architecture": "unet", "widths": [32, 48, 64], "defaults": defaults, **config}


def _arrays_config(dataset: Json, arrays: int, patience: int) -> Json:
    if not dataset["array"].get("spectrogram"):
        defaults = _defaults(_epochs(arrays, 40_000, 20, 100), _batch(arrays, 16, 128), 2e-3, 0.1, patience)
        return {"architecture": "cnn_1d", "widths": [64, 96, 128], "defaults": defaults}
    return {
        "architecture": "spectrogram_cnn",
        "widths": [32, 96, 128],
        "label_smoothing": 0.1,
        "augmentation": {"pitch": 0.08, "tempo": 0.25, "colour": 0.3},
        "unvaried_share": 0.25,
        "defaults": _defaults(_epochs(arrays, 30_000, 12, 100), _batch(arrays, 16, 64), 3e-3, 0.1, 0),
    }


def _defaults(epochs: int, batch_size: int, learning_rate: float, weight_decay: float, patience: int) -> Json:
    return {
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "weight_decay": weight_decay,
        "patience": patience,
    }


def _epochs(examples: int, budget: int, fewest: int, most: int) -> int:
    return min(max(round(budget / examples), fewest), most)


def _batch(examples: int, smallest: int, largest: int) -> int:
    power_of_two = 2 ** round(math.log2(max(examples, 1) / 100))
    return int(min(max(power_of_two, smallest), largest))


def _examples(dataset: Json, split: str) -> int:
    return int(dataset["shapes"][split]["features"][0])


# Any manifest

LISTS_ONLY_OWN_FILES = "lists_only_own_files"  # a key that the manifests of earlier releases lack
_ARRAYS = (
    "features|labels|weights|keys|groups|marks|source_rows|files|masks|waveforms|sizes|rates"
    "|series|starts|values|naive_errors|season_lags|season_values"
)
_SPLIT_FILE = rf"({_ARRAYS})(_ends)?\.npy|(rows|rare_words)\.parquet|(dataset|profile|shards)\.json"
_SAVED_MODEL_FILE = r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)"
# The names that earlier releases wrote, by format.
_EARLIER_NAMES = {
    "dataset": [r"shapes\.json", rf"(train|validation|test)/(\d+-[0-9a-f]{{16}}/)?({_SPLIT_FILE})"],
    "model": [
        rf"(saved_model/|1/)?({_SAVED_MODEL_FILE})",
        r"model\.(keras|skops)|onnx/model\.onnx|lightgbm/[^/]+\.txt",
        r"(training_keys|training_groups|marks)\.npy|profile\.json",
        r"tensorboard/(train|validation)/events\.out\.tfevents\.\d+\.headrace",
    ],
    "evaluation": [r"predictions\.csv"],
}


def upgrade_file_list(manifest: Json) -> Json:
    """Return a manifest that lists only its own files. Earlier releases also listed any that lay in the folder."""
    if manifest.get(LISTS_ONLY_OWN_FILES):
        return manifest
    earlier_name = re.compile("|".join(_EARLIER_NAMES[manifest["format"]]))
    return manifest | {"files": list(filter(earlier_name.fullmatch, manifest["files"])), LISTS_ONLY_OWN_FILES: True}


# Registries, data profiles and verdicts


def upgrade_version(version: Json) -> Json:
    """Return the record of a registry's version with `files`, the fingerprints that earlier releases did not store."""
    return {"files": {}} | version


def upgrade_profile(profile: Json) -> Json:
    """Return a stored data profile in today's format.

    An earlier release also gave the shares of categories that fewer than five rows hold. Those move to `rare`.
    """
    columns = dict(profile["columns"])
    for name, column in profile["columns"].items():
        shares = column.get("shares", {})
        common = {word: share for word, share in shares.items() if round(share * column["sampled"]) >= 5}
        if len(common) < len(shares):
            columns[name] = column | {"shares": common, "rare": [word for word in shares if word not in common]}
    return profile | {"columns": columns}


def upgrade_verdict(verdict: Json) -> Json:
    """Return a stored verdict in today's format. One of an earlier release does not count the learnt examples."""
    return {"learnt": 0} | verdict
