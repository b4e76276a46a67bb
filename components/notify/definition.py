import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator

from headrace.errors import HeadraceError
from headrace.graph.component import component
from headrace.graph.values import NEVER_SHOWN

from ..common import Variable, read_secret


def _check_address(url: str) -> str:
    """Refuse what is no webhook's address. Its path is often the secret, so no message repeats it."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("must be an address that starts with https:// or http://, and names a host.")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user name or a password.")
    if not re.fullmatch(r"[!-~]+", url):
        raise ValueError("must have its spaces and its letters outside ASCII percent-encoded.")
    return url


@component(cache=False, size="small")
def notify(
    message: str,
    url: Annotated[str, NEVER_SHOWN, AfterValidator(_check_address)] | None = None,
    url_variable: Variable | None = None,
    format: Literal["json", "slack", "teams"] = "json",
    fields: dict[str, Any] = {},
) -> None:
    """Post a message to a webhook, such as from `on_exit` when a run has failed.

    A broken connection, a 429 or a 5xx is tried again. No redirect is followed, and errors name only the host.

    Args:
        message: Plain text.
        url: The webhook, if its address is no secret. It is recorded with the run and in compiled files.
        url_variable: The environment variable that holds the address, in place of `url`. The step's `secrets` fills it.
        format: json posts `message` and the fields as one object. slack and teams post what those services take.
        fields: More values to send, by name, such as $run.failed_step and $run.error.
    """
    from .work import send

    if bool(url) == bool(url_variable):
        raise HeadraceError(f"give the webhook as `url` or as `url_variable`{', and not both' if url else ''}.")
    try:
        address = _check_address(read_secret(url_variable).strip() if url_variable else str(url))
    except ValueError as error:
        source = f"the variable {url_variable}" if url_variable else "`url`"
        raise HeadraceError(f"{source} {error}") from None
    send(address, message, format, fields)
