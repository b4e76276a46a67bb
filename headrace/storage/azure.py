"""Azure Blob Storage, as az://CONTAINER/PATH."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from azure.core import MatchConditions, exceptions
from azure.storage.blob import BlobServiceClient, ExponentialRetry

from headrace.errors import HeadraceError, shorten
from headrace.storage.store import ATTEMPTS, TIMEOUT_SECONDS, Entry, NotFound, without_secrets

# Or Python would print the SDK's warnings on each retry, which may quote a signed URL.
logging.getLogger("azure").addHandler(logging.NullHandler())


class AzureStore:
    """The `Store` behind az://."""

    variables = ("AZURE_STORAGE_", "AZURE_CLIENT_", "AZURE_TENANT_", "AZURE_AUTHORITY_", "AZURE_FEDERATED_")

    def __init__(self, container: str) -> None:
        self._name = container
        try:
            self._container = _service().get_container_client(container)
        except ValueError:
            raise HeadraceError("AZURE_STORAGE_CONNECTION_STRING is not a valid connection string.") from None

    def stat(self, key: str) -> Entry | None:
        with self._explaining(key):
            try:
                blob = self._container.get_blob_client(key).get_blob_properties()
            except exceptions.ResourceNotFoundError:
                return None
        return None if _is_folder(blob) else _entry(blob)

    def list(self, prefix: str) -> Iterator[Entry]:
        with self._explaining(prefix):
            blobs = self._container.list_blobs(name_starts_with=prefix or None, include=["metadata"])
            yield from (_entry(blob) for blob in blobs if not _is_folder(blob))

    def read(self, entry: Entry, start: int, length: int) -> bytes:
        unchanged: dict[str, Any] = {"etag": entry.version, "match_condition": MatchConditions.IfNotModified}
        with self._explaining(entry.key):
            return bytes(self._container.download_blob(entry.key, start, length, **unchanged).readall())

    def upload(self, path: Path, key: str) -> None:
        with self._explaining(key), path.open("rb") as file:
            self._container.upload_blob(key, file, overwrite=True, max_concurrency=4)

    def create(self, content: bytes, key: str) -> bool:
        with self._explaining(key):
            try:
                self._container.upload_blob(key, content, overwrite=False)
            except exceptions.ResourceExistsError:
                return False
        return True

    def delete(self, key: str) -> None:
        with self._explaining(key):
            self._container.delete_blob(key)

    @contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        """Turn the client's errors into ours, which name the blob and hold no credentials."""
        try:
            yield
        except exceptions.AzureError as error:
            error_type = NotFound if isinstance(error, exceptions.ResourceNotFoundError) else HeadraceError
            raise error_type(without_secrets(f"az://{self._name}/{key}: {_reason(error)}")) from None


def _service() -> BlobServiceClient:
    """Sign in with a connection string, or to an account with its key, a SAS token or Azure's default chain."""
    options: dict[str, Any] = {
        # The SDK's own first pause is 15 seconds.
        "retry_policy": ExponentialRetry(
            initial_backoff=0, increment_base=2, retry_total=ATTEMPTS - 1, random_jitter_range=1
        ),
        "connection_timeout": 10,
        "read_timeout": TIMEOUT_SECONDS,
        "max_single_put_size": 16 << 20,
    }
    connection = _setting("CONNECTION_STRING")
    if connection:
        return BlobServiceClient.from_connection_string(connection, **options)
    account = _setting("ACCOUNT", "ACCOUNT_NAME")
    if not account:
        raise HeadraceError("az:// needs AZURE_STORAGE_ACCOUNT, or AZURE_STORAGE_CONNECTION_STRING, to be set.")
    key = _setting("KEY", "ACCOUNT_KEY")
    credential: Any = {"account_name": account, "account_key": key} if key else _setting("SAS_TOKEN")
    if not credential:
        from azure.identity import DefaultAzureCredential

        # Azure ML names a compute's managed identity in a variable that azure-identity does not read.
        client = os.environ.get("AZURE_CLIENT_ID") or os.environ.get("DEFAULT_IDENTITY_CLIENT_ID")
        credential = DefaultAzureCredential(managed_identity_client_id=client)
    url = _setting("SERVICE_ENDPOINT") or f"https://{account}.blob.core.windows.net"
    return BlobServiceClient(url, credential, **options)


def _setting(*names: str) -> str | None:
    """Return the first of the variables AZURE_STORAGE_NAME that has a value."""
    for name in names:
        value = os.environ.get(f"AZURE_STORAGE_{name}")
        if value:
            return value
    return None


def _entry(blob: Any) -> Entry:
    etag = blob.etag.strip('"')  # a listing gives it without quotes, and a look-up with them
    return Entry(blob.name, blob.size, f'"{etag}"')


def _is_folder(blob: Any) -> bool:
    """Accounts with a hierarchical namespace list their folders as blobs."""
    return bool((blob.metadata or {}).get("hdi_isfolder") == "true")


def _reason(error: exceptions.AzureError) -> str:
    status = getattr(error, "status_code", None)
    is_about_credentials = isinstance(error, exceptions.ClientAuthenticationError)
    if status in (401, 403) or (status and is_about_credentials):
        return f"the server refused the credentials or denied access ({status})."
    if is_about_credentials and _setting("CONNECTION_STRING", "KEY", "ACCOUNT_KEY"):
        return "the credentials were refused: the account's key is not a valid one."
    if is_about_credentials:
        return "no Azure credentials were found in the environment, a managed identity or the az command."
    if isinstance(error, exceptions.ResourceNotFoundError):
        return "the container or the blob does not exist."
    if isinstance(error, exceptions.ResourceModifiedError):
        return "the blob changed while it was read."
    if status is None or status < 400:
        return f"the connection to the server failed or broke off ({type(error).__name__})."
    return shorten(str(error).partition("\n")[0], 300)
