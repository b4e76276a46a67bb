"""Posting one message to a webhook."""

import re
import ssl
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from tenacity import RetryCallState, retry, retry_if_exception_type, stop_after_attempt

from headrace import __version__, events
from headrace.errors import HeadraceError
from headrace.graph.masking import step_masker

from ..common import read_secret
from .address import check_address
from .payloads import payload

_ATTEMPTS = 4
_TIMEOUT_SECONDS = 15
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30


class _Temporary(HeadraceError):
    """A failure that may pass. The server may say how long to wait."""

    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.seconds = int(retry_after) if retry_after.isdecimal() else 0


class _NoRedirects(HTTPRedirectHandler):
    def http_error_302(self, *_: Any) -> None:
        """Leaves the answer to be raised as an error."""

    http_error_301 = http_error_303 = http_error_307 = http_error_308 = http_error_302  # type: ignore[assignment]


def send(message: str, url: str | None, url_variable: str | None, format: str, fields: dict[str, Any]) -> None:
    if bool(url) == bool(url_variable):
        raise HeadraceError(f"give the webhook as `url` or as `url_variable`{', and not both' if url else ''}.")
    try:
        address = check_address(read_secret(url_variable).strip() if url_variable else str(url))
    except ValueError as error:
        raise HeadraceError(f"{f'the variable {url_variable}' if url_variable else '`url`'} {error}") from None
    host = urlsplit(address).netloc
    masker = step_masker()
    body = payload(format, masker.text(message), masker.named(fields))
    _post(address, host, body)
    events.summarize(f"sent to {host}")


def _pause(state: RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "seconds", 0)
    return float(min(max(asked, _FIRST_PAUSE_SECONDS * 2 ** (state.attempt_number - 1)), _LONGEST_PAUSE_SECONDS))


@retry(retry=retry_if_exception_type(_Temporary), stop=stop_after_attempt(_ATTEMPTS), wait=_pause, reraise=True)
def _post(address: str, host: str, body: bytes) -> None:
    headers = {"Content-Type": "application/json", "User-Agent": f"headrace/{__version__}"}
    try:
        build_opener(_NoRedirects).open(Request(address, body, headers), timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        with error:
            answered = f"the webhook at {host} answered {error.code}"
            if error.code == 429 or error.code >= 500:
                raise _Temporary(f"{answered}.", error.headers.get("Retry-After", "")) from None
            if error.code < 400:
                raise HeadraceError(f"{answered}, a redirect, which is not followed. Give its final address.") from None
            raise HeadraceError(f"{answered}{_code_word(error, address)}.") from None
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise HeadraceError(f"the certificate of {host} is not trusted: {cause.verify_message}.") from None
        reason = getattr(cause, "strerror", None) or type(cause).__name__
        raise _Temporary(f"cannot reach the webhook at {host}: {reason}.") from None


def _code_word(error: HTTPError, address: str) -> str:
    """Slack names the fault in one word, such as channel_is_archived. A longer answer may repeat the address."""
    try:
        word = error.read(100).decode("ascii", "replace")
    except (OSError, HTTPException):
        return ""
    return f" ({word})" if re.fullmatch(r"[a-z_]{1,40}", word) and word not in address else ""
