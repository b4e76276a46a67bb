"""Errors that are shown to the user as one message, without a traceback, and helpers for wording them."""

import difflib
import re
from collections.abc import Iterable
from importlib.util import find_spec

# The extra that installs each optional module.
EXTRAS = {
    "tensorflow": "tensorflow",
    "keras": "tensorflow",
    "keras_hub": "backbones",
    "soundfile": "audio",
    "soxr": "audio",
    "pycocotools": "coco",
    "sklearn": "sklearn",
    "skops": "sklearn",
    "pandas": "sklearn",
    "lightgbm": "trees",
    "optuna": "tune",
    "onnxruntime": "onnx",
    "ray": "ray",
    "starlette": "serve",
    "uvicorn": "serve",
    "httptools": "serve",
    "uvloop": "serve",
    "prometheus_client": "serve",
    "sqlalchemy": "sql",
    "psycopg": "sql",
    "pymysql": "sql",
    "mlflow": "mlflow",
    "headrace.storage.gcs": "gcs",  # whichever of its imports is absent
    "boto3": "aws",
    "awswrangler": "aws",
    "azure": "azure",
    "kfp": "kfp",
    "kubernetes": "argo",
    "hera": "argo",
    "sagemaker": "sagemaker",
    "azure.ai.ml": "azureml",
    "tzlocal": "azureml",
}

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# A frame of a stack trace, with any lines of source code below it, which are indented further.
_FRAME = re.compile(r'^( *)File ".*", line \d+.*(\n\1 +\S.*)*', re.MULTILINE)
# What Python and TensorFlow put around the cause of an error.
_WRAPPING = re.compile(
    r"Graph execution error:|in user code:|Traceback \(most recent call last\):"
    r"|Detected at node .* defined at \(most recent call last\):|<stack traces unavailable>"
    r"|\{\{function_node [^}]*\}\} ?|\[Op:\S+\]( name: *$)?",
    re.MULTILINE,
)


class HeadraceError(Exception):
    """A fault in the user's data or settings. Raised in a component, it fails the step with its message."""

    exit_code = 1


class UsageError(HeadraceError):
    """A wrong call or pipeline, found before any step runs."""

    exit_code = 2


class Stopped(HeadraceError):
    """The step was asked to end, or lost a fellow worker. It did nothing wrong itself."""


class Terminated(BaseException):
    """SIGTERM, raised wherever the step happens to be. Like KeyboardInterrupt, it passes code that handles errors."""


class RowError(HeadraceError):
    """A fault in one row. Work on a block counts from the block's first, and the rows before it are added later."""

    def __init__(self, row: int, fault: str) -> None:
        super().__init__(row, fault)
        self.row = row
        self.fault = fault

    def __str__(self) -> str:
        return f"row {self.row + 1:,}: {self.fault}"

    def after(self, rows: int) -> "RowError":
        """Return the same fault, counted with this many more rows before it."""
        return self.at(self.row + rows)

    def at(self, row: int) -> "RowError":
        """Return the same fault in another row."""
        return RowError(row, self.fault)


def suggest(name: str, options: Iterable[str], what: str = "") -> str:
    """Return a sentence to append to a message: the nearest option or, when `what` names them, the choices."""
    by_case = {option.casefold(): option for option in options}
    nearest = difflib.get_close_matches(name.casefold(), by_case, n=1, cutoff=0.6)
    if nearest:
        return f" Did you mean '{by_case[nearest[0]]}'?"
    return f" {what}: {listing(by_case.values(), 20)}." if what and by_case else ""


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` items with commas, each shortened, and say how many more there are."""
    texts = [_shorten_item(str(item)) for item in items]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def _shorten_item(text: str) -> str:
    if text.startswith("/") and len(text) > 80:
        return f"…{text[-79:]}"  # a path keeps its end, which names the file
    return shorten(text)


def shorten(text: str, limit: int = 80) -> str:
    """Cut a text to `limit` characters, of which the last is then an ellipsis."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def without_stack_traces(text: str) -> str:
    """Return an error's text in one line. TensorFlow's errors quote whole stack traces, before or after their cause."""
    text = _FRAME.sub("", _COLOURS.sub("", text))
    lines = (line.strip() for line in _WRAPPING.sub("", text).splitlines())
    return " ".join(dict.fromkeys(filter(None, lines)))


def count(number: int, noun: str, plural: str = "") -> str:
    """Write a number with its noun, as in "1 row" and "2,000 rows"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def require(module: str, purpose: str, extra: str | None = None) -> None:
    """Fail with the install line when an optional module is absent. Does not import it."""
    try:
        missing = find_spec(module if module.startswith(("azure.", "google.")) else module.partition(".")[0]) is None
    except ModuleNotFoundError:
        missing = True
    if missing:
        name = module if module in EXTRAS else module.partition(".")[0]
        extra = extra or EXTRAS.get(name)
        fix = f" {_how_to_install(extra)}" if extra else ""
        raise UsageError(f"{purpose} needs the Python module '{name}', which is not installed.{fix}")


def _how_to_install(extra: str) -> str:
    """Say how to install an extra from where this copy came, which PEP 610 records. Headrace is in no package index."""
    import json
    import os
    import shlex
    from importlib.metadata import distribution
    from urllib.parse import unquote

    origin = json.loads(distribution("headrace").read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    is_gone = url.startswith("file:") and not os.path.exists(unquote(url.removeprefix("file://")))
    if is_gone or not origin.keys() & {"vcs_info", "archive_info"}:
        return f"In Headrace's source folder, run: pip install '.[{extra}]'"
    if "vcs_info" in origin:
        url = "{vcs}+{url}@{commit_id}".format(url=url, **origin["vcs_info"])
    return f"Run: pip install {shlex.quote(f'headrace[{extra}] @ {url}')}"
