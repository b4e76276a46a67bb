"""What every model's folder holds beside its weights."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from headrace.datasets.dataset import StoredDataset
from headrace.datasets.marks import MARKS_FILE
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
        dataset=dataset.info,
        **fitted.more,
    )
    write_manifest(folder, "model", manifest.dump())


def _keep_provenance(dataset: StoredDataset, kind: Kind[Any], folder: Path) -> None:
    """What the model has seen, so that a later comparison can leave it out, and a later table be checked."""
    splits = [dataset[name] for name in dataset.learnt_splits]
    files = {"keys": KEYS_FILE}
    if dataset.info.split.group and kind.holds_out_groups:
        files["groups"] = GROUPS_FILE
    for name, file in files.items():
        np.save(folder / file, np.concatenate([split.array(name) for split in splits if split.has(name)]))
    for name in (PROFILE_FILE, MARKS_FILE):
        if (dataset.folder / "train" / name).is_file():
            shutil.copyfile(dataset.folder / "train" / name, folder / name)
