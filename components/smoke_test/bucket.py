"""Trying each operation that steps use on a bucket."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from headrace import events
from headrace.errors import HeadraceError
from headrace.runtime.run_context import context
from headrace.runtime.smoke_errors import needed_right
from headrace.storage.paths import BucketPath, is_remote, schemes
from headrace.storage.store import NotFound

_CONTENT = b"Written by Headrace's smoke test. It may be deleted.\n"


def new_prefix(location: str) -> str:
    """Make up a prefix below the location, in this run's folder, that nothing else uses."""
    if not is_remote(location):
        raise HeadraceError(f"{location} must be a prefix on {schemes()}.")
    parts = [location.rstrip("/"), context().run, secrets.token_hex(8)]
    return "/".join(filter(None, parts))


def try_bucket(location: str, must_delete: bool) -> None:
    """Write, list, read, write conditionally and delete, and raise an error that names what did not work."""
    folder = BucketPath.parse(new_prefix(location))
    try:
        _try_writing_and_reading(folder)
    except BaseException:
        with suppress(HeadraceError):
            _try_deleting(folder)
        raise
    try:
        _try_deleting(folder)
    except HeadraceError as error:
        if must_delete:
            raise
        events.warn(f"{folder.prefix} is left, as {error}")


def _try_writing_and_reading(folder: BucketPath) -> None:
    key = f"{folder.prefix}uploaded.txt"
    with _trying("write to", folder), tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        file = Path(scratch, "uploaded.txt")
        file.write_bytes(_CONTENT)
        folder.store.upload(file, key)
    with _trying("list", folder):
        entries = list(folder.store.list(folder.prefix))
    if [entry.key for entry in entries] != [key]:
        raise HeadraceError(f"the bucket {folder.bucket} does not list an object that was just written to it.")
    with _trying("read from", folder):
        content = folder.store.read(entries[0], 0, entries[0].size)
    if content != _CONTENT:
        raise HeadraceError(f"the bucket {folder.bucket} gives other bytes than were written to it.")
    with _trying("write to", folder):
        first_wins = folder.store.create(b"first", f"{folder.prefix}created.txt")
        second_wins = folder.store.create(b"second", f"{folder.prefix}created.txt")
    if second_wins or not first_wins:
        raise HeadraceError(
            f"the bucket {folder.bucket} does not honour conditional writes, so two runs could both make their model "
            "live in a registry there. Upgrade its server, or use another bucket."
        )


def _try_deleting(folder: BucketPath) -> None:
    with _trying("delete from", folder):
        for name in ("uploaded.txt", "created.txt"):
            with suppress(NotFound):
                folder.store.delete(folder.prefix + name)


@contextmanager
def _trying(action: str, folder: BucketPath) -> Iterator[None]:
    """Name the bucket in any error, and the right that the action takes."""
    try:
        yield
    except NotFound as error:
        raise HeadraceError(f"steps cannot {action} the bucket {folder.bucket}. {error}") from None
    except HeadraceError as error:
        right = needed_right(folder.scheme, action)
        raise HeadraceError(f"steps cannot {action} the bucket {folder.bucket}, which takes {right}. {error}") from None
