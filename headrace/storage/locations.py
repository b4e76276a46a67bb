"""Telling local paths from `s3://` and `az://` locations, and opening the store behind one."""

import os
import re
from dataclasses import dataclass
from functools import cache

from headrace.errors import HeadraceError, require
from headrace.storage.store import Store

# The environment variables that each store reads, by how their names start.
STORE_VARIABLES = {
    "s3": ("AWS_", "HEADRACE_S3_"),
    "az": ("AZURE_STORAGE_", "AZURE_CLIENT_", "AZURE_TENANT_", "AZURE_AUTHORITY_", "AZURE_FEDERATED_"),
}
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)/?(.*)", re.DOTALL)
_USER_AND_PASSWORD = re.compile(r"(s3|az)://[^/:]+:[^@]+@", re.IGNORECASE)
_SIGNED = re.compile(r"\?(.*&)?(sig|signature|x-amz-\w+|awsaccesskeyid)=", re.IGNORECASE)


@dataclass(frozen=True)
class Remote:
    scheme: str
    bucket: str
    key: str

    @classmethod
    def parse(cls, uri: str) -> "Remote":
        match = _URI.fullmatch(uri)
        assert match
        refuse_credentials(uri)
        if match[1].lower() not in STORE_VARIABLES:
            hint = " Write it as s3://." if match[1].lower() in ("s3a", "s3n", "minio") else ""
            raise HeadraceError(f"{match[1]}:// is not supported. A location is a local path, s3:// or az://.{hint}")
        if not match[2]:
            raise HeadraceError(f"{uri} names no bucket or container.")
        return cls(match[1].lower(), match[2], match[3])

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    @property
    def folder(self) -> str:
        """The key as a prefix. The slash keeps data/a from matching data/ab."""
        return self.key.rstrip("/") + "/" if self.key.strip("/") else ""

    @property
    def store(self) -> Store:
        # A client must not cross a fork, and reads its settings once.
        return _open_store(self.scheme, self.bucket, os.getpid(), tuple(sorted(self.settings.items())))

    @property
    def settings(self) -> dict[str, str]:
        """The variables of this process that its store reads."""
        return {name: value for name, value in os.environ.items() if name.startswith(STORE_VARIABLES[self.scheme])}


@cache
def _open_store(scheme: str, bucket: str, process: int, settings: object) -> Store:
    if scheme == "s3":
        require("boto3", "s3://")
        from headrace.storage.s3 import S3Store

        return S3Store(bucket)
    require("azure.storage.blob", "az://")
    from headrace.storage.azure import AzureStore

    return AzureStore(bucket)


def is_remote(location: str | os.PathLike[str]) -> bool:
    return isinstance(location, str) and _URI.fullmatch(location) is not None


def refuse_credentials(text: str) -> None:
    """A location is recorded in history and logs, so it must not carry a secret. The message omits it."""
    if (
        (match := _URI.fullmatch(text))
        and (_USER_AND_PASSWORD.match(text) or _SIGNED.search(text))
        and match[1].lower() in ("s3", "az")
    ):
        raise HeadraceError(
            f"a {match[1]}:// location must not hold credentials. Give them through the cloud's usual "
            "environment variables, files or roles."
        )
