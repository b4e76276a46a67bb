"""The body that each kind of webhook takes. An error may quote anyone's data, so text is never sent as markup."""

import html
from typing import Any

from headrace.errors import HeadraceError, shorten
from headrace.graph.values import as_text

_LONGEST_LINE = 4_000  # a chat refuses a message that is too long


def payload(format: str, message: str, fields: dict[str, Any]) -> dict[str, Any]:
    if format == "json":
        if "message" in fields:
            raise HeadraceError("a field cannot be named 'message', since the message is sent under that name.")
        return {"message": message, **fields}
    lines = [message, *(f"{name}: {as_text(value)}" for name, value in fields.items() if value not in (None, ""))]
    lines = [shorten(line, _LONGEST_LINE) for line in lines if line.strip()]
    if not lines:
        raise HeadraceError(f"the message is empty, and {format} takes no empty message.")
    return _slack(lines) if format == "slack" else _teams(lines)


def _slack(lines: list[str]) -> dict[str, Any]:
    # Mentions and links are written between < and >. Slack decodes only &amp;, &lt; and &gt;.
    text = html.escape("\n".join(lines), quote=False)
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _teams(lines: list[str]) -> dict[str, Any]:
    # A TextBlock or a FactSet is read as Markdown, and a TextRun is not.
    body = [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]} for line in lines]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": body}
    return {
        "type": "message",
        "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}],
    }
