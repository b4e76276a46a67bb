"""The versioned manifest.json that makes a folder a dataset, a model or an evaluation."""

import json
from pathlib import Path
from typing import Any

from headrace import __version__
from headrace.errors import HeadraceError

MANIFEST = "manifest.json"
# The version that each format is written in. Every earlier one must stay readable.
VERSIONS = {"dataset": 1, "model": 1, "evaluation": 1}

Manifest = dict[str, Any]


def write_manifest(folder: Path, format: str, content: Manifest) -> None:
    """Call this last: a folder without its manifest is not an artifact."""
    head = {"format": format, "version": VERSIONS[format], "headrace": __version__}
    partial = folder / f".{MANIFEST}.partial"
    text = json.dumps({**head, **content}, indent=1, ensure_ascii=False, allow_nan=False)
    partial.write_text(text + "\n", encoding="utf-8", errors="replace")
    partial.replace(folder / MANIFEST)


def read_manifest(folder: Path, format: str | None = None) -> Manifest:
    what = f"a Headrace {format or 'artifact'}"
    if not folder.exists():
        raise HeadraceError(f"{folder} does not exist.")
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        found, version = manifest["format"], int(manifest["version"])
        newest = VERSIONS[found]
    except (FileNotFoundError, NotADirectoryError):
        raise HeadraceError(f"{folder} is not {what}, or was not written whole: it has no {MANIFEST}.") from None
    except (ValueError, KeyError, TypeError):
        raise HeadraceError(f"{folder} is not {what}: its {MANIFEST} is damaged or another tool's.") from None
    if format and found != format:
        raise HeadraceError(f"{folder} is a Headrace {found}, not {what}.")
    if version > newest:
        raise HeadraceError(
            f"{folder} has {found} format version {version}, and this Headrace reads up to version "
            f"{newest}. Upgrade Headrace."
        )
    return dict(manifest)
