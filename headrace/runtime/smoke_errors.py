"""How a step of the smoke test words a failure, and how `headrace smoke-test` reads what failed from those words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.errors import HeadraceError
from headrace.runtime.error_text import explain

_AZURE_ROLE = "the role Storage Blob Data Contributor"
_RIGHTS = {
    "s3": {
        "write to": "the right s3:PutObject",
        "list": "the right s3:ListBucket",
        "read from": "the right s3:GetObject",
        "delete from": "the right s3:DeleteObject",
    },
    "gs": {
        "write to": "the permission storage.objects.create",
        "list": "the permission storage.objects.list",
        "read from": "the permission storage.objects.get",
        "delete from": "the permission storage.objects.delete",
    },
    "az": {"write to": _AZURE_ROLE, "list": _AZURE_ROLE, "read from": _AZURE_ROLE, "delete from": _AZURE_ROLE},
}


@contextmanager
def checking(subject: str) -> Iterator[None]:
    """Put the name of what is being checked before any error."""
    try:
        yield
    except Exception as error:
        raise HeadraceError(f"check '{subject}' failed: {explain(error, None)}") from error


def failed_check(error: str) -> tuple[str, str] | None:
    """Give the subject and the cause in a step's error, or None if no check raised it."""
    match = re.search(r"check '(\w+)' failed: (.*)", error, re.DOTALL)
    return (match[1], match[2]) if match else None


def needed_right(scheme: str, action: str) -> str:
    """Name what an identity needs to `write to`, `list`, `read from` or `delete from` a kind of bucket."""
    rights = _RIGHTS.get("s3" if scheme == "minio" else scheme, {})
    return rights.get(action, f"the right to {action} it")


def right_named_in(cause: str) -> str | None:
    """Find the right that the test of a bucket names in an error."""
    match = re.search(r", which takes (.+?)\. ", cause)
    return match[1] if match else None
