"""Posting one message to a webhook, in the body that its kind of service takes.

An error may quote anyone's data, so text is never sent as markup.
"""

import html
import json
import re
import ssl
from bisect import bisect_left
from collections.abc import Callable
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from tenacity import RetryCallState, retry, retry_if_exception_type, stop_after_attempt

from headrace import __version__, events
from headrace.errors import HeadraceError
from headrace.graph.masking import step_masker
from headrace.graph.values import as_text
from headrace.runtime.error_text import without_middle

_ATTEMPTS = 4
_TIMEOUT_SECONDS = 15
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30

_LINE_LENGTHS = range(4_000, 399, -1)  # what a line may be cut to, from the most characters to the fewest
_SLACK_BYTES = 40_000  # Slack drops what comes after 40,000 characters
# Teams refuses a message of about 28 KB, which it may measure as UTF-16 and with additions of its own.
_TEAMS_BYTES = 20_000
_TEAMS_UTF16_BYTES = 27_000


def send(address: str, message: str, format: str, fields: dict[str, Any]) -> None:
    """Post a message and its fields, without the step's secrets."""
    host = urlsplit(address).netloc
    masker = step_masker()
    body = _payload(format, masker.text(message), masker.named(fields))
    _post(address, host, body)
    events.summarize(f"sent to {host}")


def _payload(format: str, message: str, fields: dict[str, Any]) -> bytes:
    """The body of the request. For a chat, it is cut to the size that the service takes."""
    if format == "json":
        if "message" in fields:
            raise HeadraceError("a field cannot be named 'message', since the message is sent under that name.")
        return json.dumps({"message": message, **fields}).encode()
    lines = [message] if message.strip() else []
    essential = set(range(len(lines)))
    for name, value in fields.items():
        if value in (None, ""):
            continue
        if "error" in name.lower():
            essential.add(len(lines))
        lines.append(f"{name}: {as_text(value)}")
    if not lines:
        raise HeadraceError(f"the message is empty, and {format} takes no empty message.")
    if format == "slack":
        return _slack(_cut_to_fit(lines, essential, _fits_slack))
    return _teams(_cut_to_fit(lines, essential, _fits_teams))


class _Temporary(HeadraceError):
    """A failure that may pass. The server may say how long to wait."""

    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.seconds = int(retry_after) if retry_after.isdecimal() else 0


class _NoRedirects(HTTPRedirectHandler):
    def http_error_302(self, *_: Any) -> None:
        """Leaves the answer to be raised as an error."""

    http_error_301 = http_error_303 = http_error_307 = http_error_308 = http_error_302  # type: ignore[assignment]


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


def _cut_to_fit(lines: list[str], essential: set[int], fits: Callable[[list[str]], bool]) -> list[str]:
    """Cut the long lines to the greatest length that fits. If none does, also leave out lines from the end.

    The lines at the `essential` positions are the last to be left out.
    """
    by_importance = sorted(range(len(lines)), key=lambda position: position not in essential)

    def cut(left_out: int, length: int) -> list[str]:
        kept = sorted(by_importance[: len(lines) - left_out])
        result = [without_middle(lines[position], length) for position in kept]
        if left_out:
            result.append(f"… and {left_out} more, for which there is no room")
        return result

    if fits(cut(0, _LINE_LENGTHS[-1])):
        left_out = 0
    else:
        left_out = bisect_left(range(len(lines)), True, key=lambda count: fits(cut(count, _LINE_LENGTHS[-1])))
    first_fitting = bisect_left(_LINE_LENGTHS, True, key=lambda length: fits(cut(left_out, length)))
    return cut(left_out, _LINE_LENGTHS[first_fitting])


def _slack(lines: list[str]) -> bytes:
    # Mentions and links are written between < and >. Slack decodes only &amp;, &lt; and &gt;.
    text = html.escape("\n".join(lines), quote=False)
    return _as_utf8({"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False})


def _fits_slack(lines: list[str]) -> bool:
    return len(_slack(lines)) <= _SLACK_BYTES


def _teams(lines: list[str]) -> bytes:
    # A TextBlock or a FactSet is read as Markdown, and a TextRun is not.
    blocks = [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]} for line in lines]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": blocks}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return _as_utf8({"type": "message", "attachments": [attachment]})


def _fits_teams(lines: list[str]) -> bool:
    body = _teams(lines)
    return len(body) <= _TEAMS_BYTES and len(body.decode().encode("utf-16")) <= _TEAMS_UTF16_BYTES


def _as_utf8(content: dict[str, Any]) -> bytes:
    """JSON whose letters are not escaped, which would double their size. A lone surrogate still is."""
    return json.dumps(content, ensure_ascii=False).encode(errors="backslashreplace")
