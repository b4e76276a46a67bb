from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from headrace.graph.component import component
from headrace.graph.values import NEVER_SHOWN

from ..common import Variable
from .address import check_address


@component(cache=False, size="small")
def notify(
    message: str,
    url: Annotated[str, NEVER_SHOWN, AfterValidator(check_address)] | None = None,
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

    send(message, url, url_variable, format, fields)
