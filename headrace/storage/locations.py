"""Telling local paths from URIs, and opening the store behind one."""

import os
import re
from dataclasses import dataclass
from functools import cache

from headrace import plugins
from headrace.errors import HeadraceError
from headrace.storage.store import Store

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)/?(.*)", re.DOTALL)
_USER_AND_PASSWORD = re.compile(r"[^:]+://[^/:]+:[^@]+@")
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
        if not has_store(uri):
            hint = " Write it as s3://." if match[1].lower() in ("s3a", "s3n", "minio") else ""
            raise HeadraceError(f"{match[1]}:// is not supported. A location is a local path, {schemes()}.{hint}")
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
    def variables(self) -> tuple[str, ...]:
        return _store_type(self.scheme).variables

    @property
    def settings(self) -> dict[str, str]:
        """The variables of this process that its store reads."""
        return {name: value for name, value in os.environ.items() if name.startswith(self.variables)}


def _store_type(scheme: str) -> type[Store]:
    found: type[Store] = plugins.load("stores", scheme, f"{scheme}://")
    return found


@cache
def _open_store(scheme: str, bucket: str, process: int, settings: object) -> Store:
    return _store_type(scheme)(bucket)


def has_store(location: str) -> bool:
    return is_remote(location) and location.partition("://")[0].lower() in plugins.installed("stores")


def schemes() -> str:
    """Those that have a store, for a message."""
    return " or ".join(f"{scheme}://" for scheme in sorted(plugins.installed("stores"), reverse=True))


def is_remote(location: str | os.PathLike[str]) -> bool:
    return isinstance(location, str) and _URI.fullmatch(location) is not None


def refuse_credentials(text: str) -> None:
    """A location is recorded in history and logs, so it must not carry a secret. The message omits it."""
    if (_USER_AND_PASSWORD.match(text) or _SIGNED.search(text)) and has_store(text):
        raise HeadraceError(
            f"a {text.partition(':')[0]}:// location must not hold credentials. Give them through the cloud's "
            "usual environment variables, files or roles."
        )
