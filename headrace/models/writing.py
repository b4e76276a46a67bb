"""Writing what every model's folder holds beside its weights: the manifest, and a record of what it has seen."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from headrace.datasets.dataset import Split, StoredDataset
from headrace.datasets.keys import as_short_as, shortened
from headrace.datasets.privacy import PROFILE_FILE
from headrace.datasets.row_identity import FINGERPRINTS_FILE, copy_fingerprints
from headrace.kinds.kind import Kind, kind_of
from headrace.models.algorithm import Fitted
from headrace.models.manifest import GROUPS_FILE, KEYS_FILE, ModelManifest
from headrace.models.trained import TrainedModel
from headrace.storage.manifest import write_manifest


def finish_model(
    dataset: StoredDataset, kind: Kind[Any], fitted: Fitted, folder: Path, earlier: TrainedModel | None = None
) -> None:
    """Complete the folder that an algorithm has saved a model in. `earlier` is the model that it started from."""
    _keep_provenance(dataset, kind, folder)
    if earlier:
        _inherit_provenance(earlier, dataset, folder)
    manifest = ModelManifest(
        kind=dataset.kind,
        task=dataset.task,
        classes=dataset.classes,
        inputs=kind.inputs(),
        outputs=fitted.outputs,
        training=fitted.training.model_copy(update={"data": dataset.learnt_fingerprint}),
        dataset=dataset.info.model_copy(update={"warnings": []}),  # they quote cells and file names
        validation=fitted.validation,
        **fitted.more,
    )
    write_manifest(folder, "model", manifest.dump())


def _keep_provenance(dataset: StoredDataset, kind: Kind[Any], folder: Path) -> None:
    """Record what the model has seen, so that a later comparison can leave it out, and a later table be checked."""
    splits = [dataset[name] for name in dataset.learnt_splits]
    records = kind.records_for_the_gate()
    if "keys" in records and kind.has_guessable_keys:
        np.save(folder / KEYS_FILE, shortened(np.concatenate([split.array("keys") for split in splits])))
    elif "keys" in records:
        _save_joined([split for split in splits if split.has("keys")], "keys", folder / KEYS_FILE)
    if "groups" in records:
        np.save(folder / GROUPS_FILE, _distinct_groups(splits))
    if "marks" in records and splits[0].has("marks"):
        copy_fingerprints(splits[0], folder / FINGERPRINTS_FILE)
    profile = dataset.folder / "train" / PROFILE_FILE
    if profile.is_file():
        shutil.copyfile(profile, folder / PROFILE_FILE)


def _inherit_provenance(earlier: TrainedModel, dataset: StoredDataset, folder: Path) -> None:
    """Add what the `earlier` model has seen to the record in `folder`, since the new model has learnt that too."""

    def both_have(name: str) -> bool:
        return (earlier.folder / name).is_file() and (folder / name).is_file()

    for name in (KEYS_FILE, GROUPS_FILE):
        if both_have(name):
            old = np.load(earlier.folder / name)
            new = np.load(folder / name)
            if name == KEYS_FILE and kind_of(dataset.info).has_guessable_keys:
                new = as_short_as(new, old)
                old = as_short_as(old, new)
            np.save(folder / name, np.union1d(old, new))

    fingerprints_are_alike = all(
        getattr(earlier.info.dataset, name, None) == getattr(dataset.info, name, None)
        for name in ("marked", "mark_sizes")
    )
    if both_have(FINGERPRINTS_FILE) and fingerprints_are_alike:
        both = [np.load(model_folder / FINGERPRINTS_FILE) for model_folder in (earlier.folder, folder)]
        np.save(folder / FINGERPRINTS_FILE, np.unique(np.concatenate(both, axis=1), axis=1))
    else:  # fingerprints of only some of its rows would pass the others off as new
        (folder / FINGERPRINTS_FILE).unlink(missing_ok=True)


def _distinct_groups(splits: list[Split]) -> np.ndarray:
    """Return the hashes of the splits' groups. An example without a group stands under its own key, and is left out."""
    distinct = [np.zeros(0, np.uint64)]
    for split in splits:
        if split.has("groups"):
            for groups, keys in zip(split.pieces("groups"), split.pieces("keys"), strict=True):
                distinct.append(np.unique(groups[groups != keys]))
    return np.unique(np.concatenate(distinct))


def _save_joined(splits: list[Split], name: str, path: Path) -> None:
    """Write one array of all the splits to a .npy file. It has a value for every example, so go a shard at a time."""
    arrays = [split.shards.array(name) if split.shards else split.array(name) for split in splits]
    dtype = np.result_type(*(array.dtype for array in arrays))
    shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        for split in splits:
            for values in split.pieces(name):
                file.write(np.ascontiguousarray(values, dtype).reshape(-1).data)
