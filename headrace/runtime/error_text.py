"""The text of an error, made fit for a summary: the cause stays, and secrets go."""

import errno

from headrace.errors import HeadraceError, Terminated, shorten, without_stack_traces
from headrace.graph.component import Component
from headrace.graph.masking import step_masker
from headrace.storage.store import without_secrets
from headrace.usercode import describe_exception


def explain(error: BaseException, component: Component | None) -> str:
    """Put a failure into one message, without secrets. The traceback belongs in the log."""
    if isinstance(error, HeadraceError | Terminated):
        return masked(str(error))
    if isinstance(error, MemoryError):
        return "ran out of memory."
    if (isinstance(error, OSError) and error.errno == errno.ENOSPC) or "No space left on device" in str(error):
        return "the disk is full. Free some space and run again."
    return condense(describe_exception(error, component.file if component else None), 1_000)


def masked(text: str) -> str:
    """Remove from a text the step's declared secrets, and all else that the environment holds as a credential."""
    return without_secrets(step_masker().text(text))


def condense(text: str, limit: int) -> str:
    """Mask an error's text, and cut it to `limit` characters. A longer one loses its middle."""
    return without_middle(masked(text), limit)  # masked before it is cut, or a part of a secret would stay


def without_middle(text: str, limit: int) -> str:
    """Cut a text to `limit` characters. A longer one keeps its start and its end."""
    if len(text) <= limit:
        return text
    ending = limit // 2  # some libraries give the cause first, and others last
    return shorten(text, limit - ending) + text[-ending:]


def last_error(lines: list[str]) -> str:
    """Find the error in the end of a program's standard error: a Python exception, or else the last line."""
    starts = [number for number, line in enumerate(lines) if line == "Traceback (most recent call last):"]
    if not starts:
        return lines[-1].strip()
    return without_stack_traces("\n".join(lines[starts[-1] :]))
