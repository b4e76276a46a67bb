"""Fingerprints of content. They read every byte: sizes and modification times can stay the same."""

import os
from pathlib import Path

import xxhash

from headrace.errors import HeadraceError
from headrace.storage.files import list_files

_BLOCK = 1 << 20


def fingerprint_bytes(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def fingerprint_file(path: Path) -> str:
    digest = xxhash.xxh3_128()
    try:
        with path.open("rb", buffering=0) as file:
            while block := file.read(_BLOCK):
                digest.update(block)
    except OSError as error:
        raise HeadraceError(f"cannot read {path}: {error.strerror}.") from None
    return digest.hexdigest()


def fingerprint(location: Path, companions: str = "") -> str:
    """The same wherever the data lies. Names inside a folder count; a lone file's counts by its extension."""
    root, files = list_files(location)
    if companions:
        files += [file for file in list_files(root)[1] if file.suffix.lower() == companions]
    digest = xxhash.xxh3_128()
    for file in files:
        name = file.suffix.lower() if file == location else file.relative_to(root).as_posix()
        digest.update(os.fsencode(name) + b"\0" + fingerprint_file(file).encode())
    return digest.hexdigest()
