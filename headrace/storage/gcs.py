"""Google Cloud Storage, through its client and Application Default Credentials."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import requests
import urllib3
from google.api_core import exceptions
from google.auth import exceptions as auth_exceptions
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY

from headrace.errors import HeadraceError, shorten
from headrace.storage.store import TIMEOUT_SECONDS, Entry, NotFound, TransientError, retried, without_secrets

_CHUNK_BYTES = 16 << 20  # of an upload. The client's own, of 100 MB, is held in memory by each thread
_TIMEOUT = (10, TIMEOUT_SECONDS)
# We retry a number of times, where the client would go on for two minutes.
_ONCE: dict[str, Any] = {"retry": None, "timeout": _TIMEOUT}
_BROKEN = (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError, auth_exceptions.TransportError)


class GcsStore:
    """The `Store` behind gs://."""

    variables = ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_", "STORAGE_EMULATOR_HOST")

    def __init__(self, bucket: str) -> None:
        self._name = bucket
        # Or the client asks about the bucket in a thread of its own, which a step's fork could catch mid-request.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        with self._explaining(""):
            try:
                self._bucket = Client(project=None).bucket(bucket)  # objects need no project
            except ValueError as error:
                raise HeadraceError(without_secrets(f"gs://{bucket}: {error}")) from None

    @retried
    def stat(self, key: str) -> Entry | None:
        with self._explaining(key):
            blob = self._bucket.get_blob(key, **_ONCE)
        return _entry(blob) if blob else None

    def list(self, prefix: str) -> Iterator[Entry]:
        entries, token = self._page(prefix, None)
        yield from entries
        while token:
            entries, token = self._page(prefix, token)
            yield from entries

    @retried
    def _page(self, prefix: str, token: str | None) -> tuple[tuple[Entry, ...], str | None]:
        fields = "items(name,size,generation),nextPageToken"
        with self._explaining(prefix):
            blobs = self._bucket.list_blobs(prefix=prefix or None, page_token=token, fields=fields, **_ONCE)
            return tuple(map(_entry, next(blobs.pages))), blobs.next_page_token

    @retried
    def read(self, entry: Entry, start: int, length: int) -> bytes:
        with self._explaining(entry.key):
            # Raw, since an object that is marked as gzip would otherwise come unpacked, and whole.
            content = self._bucket.blob(entry.key).download_as_bytes(
                start=start,
                end=start + length - 1,
                raw_download=True,
                if_generation_match=int(entry.version),
                checksum=None,  # there is none for a range
                **_ONCE,
            )
        if len(content) != min(length, entry.size - start):
            raise TransientError(f"the transfer of gs://{self._name}/{entry.key} broke off.")
        return bytes(content)

    @retried
    def upload(self, path: Path, key: str) -> None:
        # The client's own retries go on from the last chunk, where ours start the file again.
        resuming = DEFAULT_RETRY.with_timeout(TIMEOUT_SECONDS) if path.stat().st_size > _CHUNK_BYTES else None
        with self._explaining(key):
            self._bucket.blob(key, _CHUNK_BYTES).upload_from_filename(str(path), retry=resuming, timeout=_TIMEOUT)

    @retried
    def create(self, content: bytes, key: str) -> bool:
        with self._explaining(key):
            try:
                self._bucket.blob(key).upload_from_string(content, if_generation_match=0, **_ONCE)
            except exceptions.PreconditionFailed:
                return False
        return True

    @retried
    def delete(self, key: str) -> None:
        with self._explaining(key), suppress(exceptions.NotFound):  # as after a request that was repeated
            self._bucket.delete_blob(key, **_ONCE)

    @contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        """Turn the client's errors into ours, which name the object and hold no credentials."""
        try:
            yield
        except (
            exceptions.GoogleAPIError,
            auth_exceptions.GoogleAuthError,
            DataCorruption,
            InvalidResponse,
            *_BROKEN,
        ) as error:
            error_type, reason = _reason(error)
            raise error_type(without_secrets(f"gs://{self._name}/{key}: {reason}")) from None


def _entry(blob: Any) -> Entry:
    return Entry(blob.name, blob.size, str(blob.generation))


def _reason(error: Exception) -> tuple[type[HeadraceError], str]:
    """Return the type of error to raise for one of the client's, and its reason in our words."""
    if isinstance(error, (*_BROKEN, DataCorruption, exceptions.RetryError)):
        return TransientError, f"the connection to the server failed or broke off ({type(error).__name__})."
    if isinstance(error, auth_exceptions.DefaultCredentialsError):
        file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        if file:
            fault = "holds no valid credentials" if os.path.isfile(file) else "does not exist"
            return HeadraceError, f"the file that GOOGLE_APPLICATION_CREDENTIALS names {fault}."
        return HeadraceError, (
            "no Google credentials were found in GOOGLE_APPLICATION_CREDENTIALS, a service account or "
            "`gcloud auth application-default login`."
        )
    if isinstance(error, auth_exceptions.GoogleAuthError):
        error_type = TransientError if getattr(error, "retryable", False) else HeadraceError
        return error_type, f"Google refused the credentials: {shorten(str(error), 300)}"
    response = getattr(error, "response", None)
    status = int(getattr(error, "code", None) or getattr(response, "status_code", 0))
    if status in (401, 403):
        refusal = f"the server refused the credentials or denied access ({status})."
        return HeadraceError, f"{refusal} {_server_message(error)}".strip()
    if status == 404:
        return NotFound, "the bucket or the object does not exist."
    if status == 412:
        return HeadraceError, "the object changed while it was read."
    error_type = TransientError if status in (408, 429) or status >= 500 else HeadraceError
    return error_type, f"the server answered {status}. {_server_message(error)}".strip()


def _server_message(error: Any) -> str:
    """The server's own words, which name the permission that is missing. The client's quote the upload's URL."""
    try:
        return shorten(str(error.response.json()["error"]["message"]), 300)
    except (AttributeError, KeyError, TypeError, ValueError):
        return ""
