"""S3, through boto3 and its usual credential chain."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import boto3
import urllib3
from boto3.exceptions import Boto3Error
from botocore import exceptions
from botocore.config import Config
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from headrace.errors import HeadraceError, shorten
from headrace.storage.retries import ATTEMPTS, THREADS, TIMEOUT_SECONDS
from headrace.storage.store import S3_ENCRYPTION, S3_KMS_KEY, S3_REQUESTER_PAYS, Entry, NotFound, without_secrets

_ABSENT = {"NoSuchBucket", "NoSuchKey"}
_REFUSED = {"403", "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}


class _Interrupted(HeadraceError):
    """A transfer that broke off, and may work when tried again."""


_retried = retry(
    retry=retry_if_exception_type(_Interrupted),
    stop=stop_after_attempt(ATTEMPTS),
    wait=wait_exponential(0.25),
    reraise=True,
)


class S3Store:
    variables = ("AWS_", "HEADRACE_S3_")

    def __init__(self, bucket: str) -> None:
        self._bucket = bucket
        self._payer = {"RequestPayer": "requester"} if os.environ.get(S3_REQUESTER_PAYS, "") in ("true", "1") else {}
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
                if error.response["Error"]["Code"] in ("404", "NoSuchKey"):
                    return None
                raise
        return Entry(key, head["ContentLength"], head["ETag"])

    def list(self, prefix: str) -> Iterator[Entry]:
        with self._explaining(prefix):
            for page in self._client.get_paginator("list_objects_v2").paginate(**self._request, Prefix=prefix):
                yield from (Entry(each["Key"], each["Size"], each["ETag"]) for each in page.get("Contents", ()))

    @_retried
    def read(self, entry: Entry, start: int, length: int) -> bytes:
        span = f"bytes={start}-{start + length - 1}"
        with self._explaining(entry.key):
            answer = self._client.get_object(**self._request, Key=entry.key, Range=span, IfMatch=entry.version)
            try:
                return bytes(answer["Body"].read())
            except (exceptions.BotoCoreError, urllib3.exceptions.HTTPError) as error:
                # boto3 retries a request, but not a body that breaks off.
                raise _Interrupted(f"the transfer of s3://{self._bucket}/{entry.key} broke off.") from error

    def upload(self, path: Path, key: str) -> None:
        with self._explaining(key):
            self._client.upload_file(str(path), self._bucket, key, ExtraArgs=self._payer | self._encryption)

    @_retried
    def create(self, content: bytes, key: str) -> bool:
        with self._explaining(key):
            try:
                self._client.put_object(**self._request, Key=key, Body=content, IfNoneMatch="*", **self._encryption)
            except exceptions.ClientError as error:
                if error.response["Error"]["Code"] == "ConditionalRequestConflict":
                    raise _Interrupted(f"another write to s3://{self._bucket}/{key} is under way.") from error
                if error.response["Error"]["Code"] != "PreconditionFailed":
                    raise
                return False
        return True

    def delete(self, key: str) -> None:
        with self._explaining(key):
            self._client.delete_object(**self._request, Key=key)

    @contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.ClientError, exceptions.BotoCoreError, Boto3Error) as error:
            cause = error.__context__ if isinstance(error, Boto3Error) and error.__context__ else error
            is_absent = isinstance(cause, exceptions.ClientError) and cause.response["Error"].get("Code") in _ABSENT
            raise (NotFound if is_absent else HeadraceError)(
                without_secrets(f"s3://{self._bucket}/{key}: {_reason(cause)}")
            ) from None


def _encryption() -> dict[str, str]:
    """What a bucket's policy may demand of every write."""
    key = os.environ.get(S3_KMS_KEY)
    kind = os.environ.get(S3_ENCRYPTION) or ("aws:kms" if key else None)
    return {name: value for name, value in (("ServerSideEncryption", kind), ("SSEKMSKeyId", key)) if value}


def _reason(error: BaseException) -> str:
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return "no AWS credentials were found in the environment, ~/.aws or a role."
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return f"the connection to the server failed or broke off ({type(error).__name__})."
    code = error.response["Error"].get("Code") if isinstance(error, exceptions.ClientError) else None
    if code in _REFUSED:
        return f"the server refused the credentials or denied access ({code})."
    known = {
        "NoSuchBucket": "the bucket does not exist.",
        "NoSuchKey": "the object was deleted while it was read.",
        "PreconditionFailed": "the object changed while it was read.",
    }
    return known.get(str(code)) or shorten(str(error), 300)
