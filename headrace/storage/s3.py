"""S3, through boto3 and its usual credential chain."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
import urllib3
from boto3.exceptions import Boto3Error
from botocore import exceptions
from botocore.config import Config

from headrace.errors import HeadraceError, shorten
from headrace.storage.store import (
    ATTEMPTS,
    S3_ENCRYPTION,
    S3_KMS_KEY,
    S3_REQUESTER_PAYS,
    THREADS,
    TIMEOUT_SECONDS,
    Entry,
    NotFound,
    TransientError,
    retried,
    without_secrets,
)

_ABSENT = {"NoSuchBucket", "NoSuchKey"}
_REFUSED = {"403", "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}


class S3Store:
    """The `Store` behind s3://."""

    variables = ("AWS_", "HEADRACE_S3_")

    def __init__(self, bucket: str) -> None:
        self._bucket = bucket
        requester_pays = os.environ.get(S3_REQUESTER_PAYS) in ("true", "1")
        self._payer = {"RequestPayer": "requester"} if requester_pays else {}
        self._request = {"Bucket": bucket, **self._payer}
        self._encryption = _encryption()
        config = Config(
            max_pool_connections=2 * THREADS,
            connect_timeout=10,
            read_timeout=TIMEOUT_SECONDS,
            retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
        )
        with self._explaining(""):
            self._client = boto3.Session().client("s3", config=config)

    def stat(self, key: str) -> Entry | None:
        with self._explaining(key):
            try:
                head = self._client.head_object(**self._request, Key=key)
            except exceptions.ClientError as error:
                if _error_code(error) in ("404", "NoSuchKey"):
                    return None
                raise
        return Entry(key, head["ContentLength"], head["ETag"])

    def list(self, prefix: str) -> Iterator[Entry]:
        with self._explaining(prefix):
            for page in self._client.get_paginator("list_objects_v2").paginate(**self._request, Prefix=prefix):
                for item in page.get("Contents", ()):
                    yield Entry(item["Key"], item["Size"], item["ETag"])

    @retried
    def read(self, entry: Entry, start: int, length: int) -> bytes:
        byte_range = f"bytes={start}-{start + length - 1}"
        with self._explaining(entry.key):
            answer = self._client.get_object(**self._request, Key=entry.key, Range=byte_range, IfMatch=entry.version)
            try:
                return bytes(answer["Body"].read())
            except (exceptions.BotoCoreError, urllib3.exceptions.HTTPError) as error:
                # boto3 retries a request, but not a body that breaks off.
                raise TransientError(f"the transfer of s3://{self._bucket}/{entry.key} broke off.") from error

    def upload(self, path: Path, key: str) -> None:
        with self._explaining(key):
            self._client.upload_file(str(path), self._bucket, key, ExtraArgs=self._payer | self._encryption)

    @retried
    def create(self, content: bytes, key: str) -> bool:
        with self._explaining(key):
            try:
                self._client.put_object(**self._request, Key=key, Body=content, IfNoneMatch="*", **self._encryption)
            except exceptions.ClientError as error:
                if _error_code(error) == "ConditionalRequestConflict":
                    raise TransientError(f"another write to s3://{self._bucket}/{key} is under way.") from error
                if _error_code(error) != "PreconditionFailed":
                    raise
                return False
        return True

    def delete(self, key: str) -> None:
        with self._explaining(key):
            self._client.delete_object(**self._request, Key=key)

    @contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        """Turn the client's errors into ours, which name the object and hold no credentials."""
        try:
            yield
        except (exceptions.ClientError, exceptions.BotoCoreError, Boto3Error) as error:
            cause: BaseException = error
            if isinstance(error, Boto3Error) and error.__context__:  # an upload wraps the server's error
                cause = error.__context__
            error_type = NotFound if _error_code(cause) in _ABSENT else HeadraceError
            raise error_type(without_secrets(f"s3://{self._bucket}/{key}: {_reason(cause)}")) from None


def _encryption() -> dict[str, str]:
    """Return the arguments for encryption, which a bucket's policy may demand of every write."""
    arguments = {}
    kms_key = os.environ.get(S3_KMS_KEY)
    if kms_key:
        arguments = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key}
    algorithm = os.environ.get(S3_ENCRYPTION)
    if algorithm:
        arguments["ServerSideEncryption"] = algorithm
    return arguments


def _error_code(error: BaseException) -> str:
    """Return the server's name for an error, or "" if the server did not answer."""
    if isinstance(error, exceptions.ClientError):
        return str(error.response["Error"].get("Code", ""))
    return ""


def _reason(error: BaseException) -> str:
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return "no AWS credentials were found in the environment, ~/.aws or a role."
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return f"the connection to the server failed or broke off ({type(error).__name__})."
    code = _error_code(error)
    if code in _REFUSED:
        return f"the server refused the credentials or denied access ({code})."
    known = {
        "NoSuchBucket": "the bucket does not exist.",
        "NoSuchKey": "the object was deleted while it was read.",
        "PreconditionFailed": "the object changed while it was read.",
    }
    return known.get(code) or shorten(str(error), 300)


def import_awswrangler() -> Any:
    """Import awswrangler, set to work in this process and in pandas. It would otherwise use any Ray and Modin."""
    import awswrangler

    awswrangler.engine.set("python")
    awswrangler.memory_format.set("pandas")
    return awswrangler
