"""The versioned manifest.json that makes a folder a dataset, a model or an evaluation.

It also lists the artifact's own files, which are all that may be deleted when the artifact is replaced.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from headrace import __version__
from headrace.errors import HeadraceError

MANIFEST = "manifest.json"
MANIFEST_COPY = "dataset.json"  # in each of a dataset's splits, which a platform may carry apart
SERVING_COPY = "1"  # of the SavedModel, in a model that a SageMaker training job wrote
EMPTY = ".headrace-empty"  # stands in a folder without files, for which a bucket would keep no object
INCOMPLETE = ".headrace-incomplete"  # lies in a folder or under a prefix for as long as it is being written
SCRATCH = ".headrace-scratch"  # where a cluster's nodes keep what a running step has half done
_LISTS_ONLY_OWN_FILES = "lists_only_own_files"  # a key that the manifests of earlier releases lack
# The newest version of each format. Every earlier one must stay readable.
VERSIONS = {"dataset": 3, "model": 2, "evaluation": 1, "registry": 1, "profile": 1, "verdict": 1}

Manifest = dict[str, Any]


def write_manifest(
    folder: Path, format: str, content: Manifest, copies: Iterable[Path] = (), delivered: Iterable[str] = ()
) -> None:
    """Write a folder's manifest. Call this last: a folder without its manifest is not an artifact.

    Each subfolder in `copies` gets a copy, so that it can stand alone. `delivered` names files that are already where
    the folder will be published.
    """
    manifest = {"format": format, "version": VERSIONS[format], "headrace": __version__, **content}
    for subfolder in copies:
        _write(subfolder / MANIFEST_COPY, manifest)
    files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    names = (name for name in [*files, *delivered] if name != MANIFEST and not name.startswith(f"{SCRATCH}/"))
    _write(folder / MANIFEST, {**manifest, "files": sorted(names), _LISTS_ONLY_OWN_FILES: True})


def _write(path: Path, manifest: Manifest) -> None:
    partial = path.with_name(f".{path.name}.partial")
    text = json.dumps(manifest, indent=1, ensure_ascii=False, allow_nan=False)
    partial.write_text(text + "\n", encoding="utf-8", errors="replace")
    partial.replace(path)


def read_manifest(folder: Path, format: str, name: str = MANIFEST) -> Manifest:
    """Return the manifest of a local folder. Raise unless the folder is a whole artifact of this format."""
    if not folder.exists():
        raise HeadraceError(f"{folder} does not exist.")
    if (folder / INCOMPLETE).exists():
        raise HeadraceError(f"{folder} was not written whole, or is still being written.")
    if not (folder / name).is_file():
        raise HeadraceError(f"{folder} is not a Headrace {format}, or was not written whole: it has no {name}.")
    manifest = parse_manifest((folder / name).read_bytes(), str(folder))
    if manifest["format"] != format:
        raise HeadraceError(f"{folder} is a Headrace {manifest['format']}, not a {format}.")
    return manifest


def parse_manifest(content: bytes, location: str) -> Manifest:
    """Parse a manifest, and refuse one that is damaged or too new. `location` names it in messages."""
    try:
        manifest = json.loads(content)
        format = manifest["format"]
        version = int(manifest["version"])
        newest = VERSIONS[format]
    except (ValueError, KeyError, TypeError):
        raise HeadraceError(f"the manifest in {location} is damaged, or another tool's.") from None
    if version > newest:
        raise HeadraceError(
            f"{location} has {format} format version {version}, and this Headrace reads up to version "
            f"{newest}. Upgrade Headrace."
        )
    return dict(manifest)


def own_files(manifest: bytes) -> set[str]:
    """Return the names of the files that Headrace wrote with a manifest. Another tool's manifest has none."""
    with suppress(ValueError, KeyError, TypeError):
        content = json.loads(manifest)
        if "headrace" not in content:
            return set()
        names = _upgrade_file_list(content)["files"]
        return {name for name in names if not name.startswith("/") and ".." not in name.split("/")}
    return set()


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


def _upgrade_file_list(manifest: Manifest) -> Manifest:
    """Return a manifest that lists only its own files. Earlier releases also listed any that lay in the folder."""
    if manifest.get(_LISTS_ONLY_OWN_FILES):
        return manifest
    earlier_name = re.compile("|".join(_EARLIER_NAMES[manifest["format"]]))
    return manifest | {"files": list(filter(earlier_name.fullmatch, manifest["files"])), _LISTS_ONLY_OWN_FILES: True}
