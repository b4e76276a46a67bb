"""The versioned manifest.json that makes a folder a dataset, a model or an evaluation.

It also lists the artifact's own files, which are all that may be deleted when the artifact is replaced.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from headrace import __version__
from headrace.errors import HeadraceError
from headrace.migrations import LISTS_ONLY_OWN_FILES, upgrade_file_list

MANIFEST = "manifest.json"
MANIFEST_COPY = "dataset.json"  # in each of a dataset's splits, which a platform may carry apart
SERVING_COPY = "1"  # of the SavedModel, in a model that a SageMaker training job wrote
EMPTY = ".headrace-empty"  # stands in a folder without files, for which a bucket would keep no object
INCOMPLETE = ".headrace-incomplete"  # lies in a folder or under a prefix for as long as it is being written
SCRATCH = ".headrace-scratch"  # where a cluster's nodes keep what a running step has half done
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
    _write(folder / MANIFEST, {**manifest, "files": sorted(names), LISTS_ONLY_OWN_FILES: True})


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
        names = upgrade_file_list(content)["files"]
        return {name for name in names if not name.startswith("/") and ".." not in name.split("/")}
    return set()
