"""The versioned manifest.json that makes a folder a dataset, a model or an evaluation."""

import json
from collections.abc import Iterable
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
LISTS_ONLY_OWN_FILES = "lists_only_own_files"  # a key that the manifests of earlier releases lack
# The newest version of each format. Every earlier one must stay readable.
VERSIONS = {"dataset": 3, "model": 1, "evaluation": 1, "registry": 1, "profile": 1, "verdict": 1}

Manifest = dict[str, Any]


def write_manifest(
    folder: Path, format: str, content: Manifest, copies: Iterable[Path] = (), delivered: Iterable[str] = ()
) -> None:
    """Call this last: a folder without its manifest is not an artifact. Each of `copies` can stand alone.

    `delivered` names files that are already where the folder will be published.
    """
    manifest = {"format": format, "version": VERSIONS[format], "headrace": __version__, **content}
    for part in copies:
        _write(part / MANIFEST_COPY, manifest)
    files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    own = (name for name in [*files, *delivered] if name != MANIFEST and not name.startswith(f"{SCRATCH}/"))
    _write(folder / MANIFEST, {**manifest, "files": sorted(own), LISTS_ONLY_OWN_FILES: True})


def _write(path: Path, manifest: Manifest) -> None:
    partial = path.with_name(f".{path.name}.partial")
    text = json.dumps(manifest, indent=1, ensure_ascii=False, allow_nan=False)
    partial.write_text(text + "\n", encoding="utf-8", errors="replace")
    partial.replace(path)


def read_manifest(folder: Path, format: str, name: str = MANIFEST) -> Manifest:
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


def parse_manifest(content: bytes, place: str) -> Manifest:
    try:
        manifest = json.loads(content)
        format, version = manifest["format"], int(manifest["version"])
        newest = VERSIONS[format]
    except (ValueError, KeyError, TypeError):
        raise HeadraceError(f"the manifest in {place} is damaged, or another tool's.") from None
    if version > newest:
        raise HeadraceError(
            f"{place} has {format} format version {version}, and this Headrace reads up to version "
            f"{newest}. Upgrade Headrace."
        )
    return dict(manifest)
