"""From a stored manifest to its kind."""

import os
from typing import Any

from headrace import plugins
from headrace.datasets.dataset import StoredDataset, find_manifest
from headrace.datasets.manifest import DatasetManifest
from headrace.kinds.kind import Kind
from headrace.storage.manifest import Manifest
from headrace.storage.opening import local_folder


def parse_dataset(manifest: Manifest) -> DatasetManifest:
    info: DatasetManifest = _kind_type(str(manifest.get("kind"))).manifest_type.parse(
        manifest, "the dataset's manifest"
    )
    return info


def kind_of(info: DatasetManifest) -> Kind[Any]:
    return _kind_type(info.kind)(info)


def _kind_type(name: str) -> type[Kind[Any]]:
    found: type[Kind[Any]] = plugins.load("kinds", name, f"data of kind '{name}'")
    return found


def load_dataset(path: str | os.PathLike[str]) -> StoredDataset:
    """Open the `dataset` output of a preprocess step."""
    folder = local_folder(path)
    manifest = find_manifest(folder)
    info = parse_dataset(manifest)
    return StoredDataset(folder, manifest, info, kind_of(info).open_split)
