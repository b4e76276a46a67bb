"""The `Store` protocol, which is one bucket behind a URI scheme, and what all stores share.

They share how many requests run at once, how long each may take and how often it is tried, and they keep credentials
out of their messages.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, ParamSpec, Protocol, TypeVar

from headrace import events
from headrace.errors import HeadraceError

ATTEMPTS = 4
THREADS = 8
TIMEOUT_SECONDS = 30
S3_ENCRYPTION = "HEADRACE_S3_ENCRYPTION"
S3_KMS_KEY = "HEADRACE_S3_KMS_KEY"
S3_REQUESTER_PAYS = "HEADRACE_S3_REQUESTER_PAYS"
_SECRET_NAME = re.compile(r"SECRET|TOKEN|PASSWORD|ACCESS_KEY|STORAGE_KEY|ACCOUNT_KEY|CONNECTION_STRING")
_SHORTEST_SECRET = 6  # a shorter value, such as "true", also occurs in ordinary text

_Arguments = ParamSpec("_Arguments")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class NotFound(HeadraceError):
    """The bucket or the object does not exist."""


class TransientError(HeadraceError):
    """A request failed, and may work when it is tried again."""


@dataclass(frozen=True)
class Entry:
    """An object in a bucket.

    Attributes:
        key: Its key.
        size: Its size in bytes.
        version: A text that changes whenever the content does.
    """

    key: str
    size: int
    version: str


class Store(Protocol):
    """One bucket, and an entry point in `headrace.stores` that is named by its URI scheme.

    It retries transfers itself. Its failures are HeadraceErrors without credentials, and NotFound for a missing bucket.

    Attributes:
        variables: The prefixes of the environment variables that it reads.
    """

    variables: ClassVar[tuple[str, ...]]

    def __init__(self, bucket: str) -> None: ...
    def stat(self, key: str) -> Entry | None:
        """Return the object with this key, or None."""

    def list(self, prefix: str) -> Iterator[Entry]:
        """Yield the objects whose keys start with the prefix."""

    def read(self, entry: Entry, start: int, length: int) -> bytes:
        """Return a range of an object's bytes."""

    def upload(self, path: Path, key: str) -> None:
        """Write a file's content under the key, in place of any object there."""

    def create(self, content: bytes, key: str) -> bool:
        """Write only if nothing has the key, atomically, and say whether that was so."""

    def delete(self, key: str) -> None:
        """Remove the object with this key."""


def without_secrets(text: str) -> str:
    """Return a server's or an SDK's message with any signature, and the environment's credentials, starred out."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name):
            keys = re.findall(r"(?:AccountKey|SharedAccessSignature)=([^;]+)", value)  # in a connection string
            for secret in [value, *keys]:
                if len(secret) >= _SHORTEST_SECRET:
                    text = text.replace(secret, "***")
    return re.sub(r"(?i)(sig|signature|credential)=[^&\s'\"]+", r"\1=***", text)


def retried(request: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Decorate a function so that it is called again after a TransientError, up to `ATTEMPTS` times in all."""
    import tenacity  # here, so that a step which uses no bucket need not load it

    retry = tenacity.retry(
        retry=tenacity.retry_if_exception_type(TransientError),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(0.25),
        reraise=True,
    )
    return retry(request)


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item], text: str) -> list[_Result]:
    """Call `work` on each item in threads, show progress under `text`, and return the results in order.

    The first failure cancels all that has not started.
    """
    pool = ThreadPoolExecutor(THREADS)
    try:
        futures = [pool.submit(work, item) for item in items]
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            events.progress(done, len(futures), text)
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
