"""What every model's folder holds beside its weights."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from headrace.datasets.dataset import Split, StoredDataset
from headrace.datasets.keys import shortened
from headrace.datasets.marks import MARKS_FILE, copy_marks
from headrace.datasets.profile import PROFILE_FILE
from headrace.kinds.kind import Kind
from headrace.models.algorithm import Fitted
from headrace.models.continuing import inherit_provenance
from headrace.models.manifest import GROUPS_FILE, KEYS_FILE, ModelManifest
from headrace.models.trained import TrainedModel
from headrace.storage.manifest import write_manifest


def finish_model(
    dataset: StoredDataset, kind: Kind[Any], fitted: Fitted, folder: Path, earlier: TrainedModel | None = None
) -> None:
    _keep_provenance(dataset, kind, folder)
    if earlier:
        inherit_provenance(earlier, dataset, folder)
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
    """What the model has seen, so that a later comparison can leave it out, and a later table be checked."""
    splits = [dataset[name] for name in dataset.learnt_splits]
    records = kind.records_for_the_gate()
    if "keys" in records and kind.has_guessable_keys:
        np.save(folder / KEYS_FILE, shortened(np.concatenate([split.array("keys") for split in splits])))
    elif "keys" in records:
        _save_joined([split for split in splits if split.has("keys")], "keys", folder / KEYS_FILE)
    if "groups" in records:
        np.save(folder / GROUPS_FILE, _distinct_groups(splits))
    if "marks" in records and splits[0].has("marks"):
        copy_marks(splits[0], folder / MARKS_FILE)
    if (profile := dataset.folder / "train" / PROFILE_FILE).is_file():
        shutil.copyfile(profile, folder / PROFILE_FILE)


def _distinct_groups(splits: list[Split]) -> np.ndarray:
    """An example without a group stands alone under its own key, which is left out."""
    pieces = [np.zeros(0, np.uint64)]
    for split in (split for split in splits if split.has("groups")):
        for groups, keys in zip(split.pieces("groups"), split.pieces("keys"), strict=True):
            pieces.append(np.unique(groups[groups != keys]))
    return np.unique(np.concatenate(pieces))


def _save_joined(splits: list[Split], name: str, path: Path) -> None:
    """A shard at a time, since there is a value for every example."""
    arrays = [split.shards.array(name) if split.shards else split.array(name) for split in splits]
    dtype = np.result_type(*(each.dtype for each in arrays))
    header = {"descr": dtype.str, "fortran_order": False, "shape": (sum(map(len, arrays)), *arrays[0].shape[1:])}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for split in splits:
            file.writelines(np.ascontiguousarray(each, dtype).reshape(-1).data for each in split.pieces(name))
