"""What a local run can tell of a later step's inputs before it trains. The runner calls these, so they stay light."""

from pathlib import Path

from headrace.formats.tables.names import find_slices
from headrace.storage.manifest import MANIFEST, read_manifest


def slices_exist(dataset: str, slices: list[str]) -> None:
    if slices and Path(dataset, MANIFEST).is_file():  # one that is remote or packed is left to the step
        find_slices(slices, read_manifest(Path(dataset), "dataset")["columns"])
