"""What passes between a platform and a step's container.

Each target has a `Contract`, which says how its platform starts a container, and what it does to the text and the files
that it hands over.

In the other direction, a container leaves one short message in /opt/ml/output/message: its shapes, or why it failed.
SageMaker returns the first 1 KB of it as a processing job's ExitMessage, and fails the job if that is not valid UTF-8.
On Argo it is the pod's termination message.
"""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from headrace import events, plugins
from headrace.errors import HeadraceError
from headrace.graph.component import Component
from headrace.runtime.error_text import masked
from headrace.runtime.failures import Failure

Flags = dict[str, str]
FailureSource = Literal["records", "platform", "definition"]

MAX_BYTES = 1_024


class Contract:
    """How a platform starts a container, and hands it text and files.

    The defaults suit a platform that passes text as it is, and artifacts as paths.

    Attributes:
        rewrites: A pattern for text that the platform would not pass on as it is.
    """

    rewrites: re.Pattern[str] | None = None
    item_rewrites: re.Pattern[str] | None = None  # the same, of a text in the item that a loop hands over
    lacks_null = False  # so an optional number stands for null by a value that it cannot have
    numbers_are_floats = False  # inside a list or a mapping
    writes_only_under_pipeline = False  # a step's rights cover STORAGE_ROOT/PIPELINE/, so its record goes there
    # How `on_exit` learns which step failed: from the steps' records, from `reported_failure`, or by being compiled
    # once for each step that could. Only the second also gives the error without records.
    failure_source: FailureSource = "records"

    def alters_argument(self, text: str, computed: bool = False, variables: Collection[str] = ()) -> str | None:
        """Say why a text would not reach a program as it is, with no Headrace to decode it, or return None.

        A text is `computed` if an earlier step makes it. `variables` are those that the container has.
        """
        match = self.rewrites.search(text) if self.rewrites else None
        return f"holds {match[0]!r}, which the platform would replace" if match else None

    # A compiled step

    @contextmanager
    def starting(self, flags: Flags) -> Iterator[Flags]:
        """Wrap the whole of a compiled step, and give its flags with the platform's own spellings made plain."""
        yield flags

    def records_and_run(self) -> tuple[str, str]:
        """The prefix for a step's record and the run's id. Implement it only if the compiler leaves both unsaid."""
        return "", ""

    def fetch_secrets(self, wanted: Mapping[str, str]) -> dict[str, str]:
        """Each variable's value, from its secret. Implement it only if the platform does not fill the variables."""
        return {}

    def output_flags(self, folder: str, component: Component) -> Flags:
        """Where a step that is told only their folder writes its outputs. By default, each under its own name."""
        ports = component.outputs.values()
        return {port.name: f"{folder}/{port.name}{getattr(port.type, 'extension', '')}" for port in ports}

    def artifact(self, location: str) -> str:
        """Where an earlier step's artifact lies, given what the platform passed for it."""
        return location

    def value_folders(self, folder: Path, scratch: Path) -> Iterator[Path]:
        """Where an earlier step's values may lie."""
        yield folder

    def turns(self, flags: Flags, source: str, is_path: bool) -> list[str]:
        """Give one text for each turn of an earlier repeated step. By default, these are its numbered folders."""
        folders = [folder for folder in Path(flags[source]).iterdir() if folder.name.isdecimal()]
        if sorted(int(folder.name) for folder in folders) != list(range(len(folders) or 1)):
            raise HeadraceError(f"{flags[source]} does not hold an output for every item.")
        return [str(folder) for folder in sorted(folders, key=lambda folder: int(folder.name))]

    def values_text(self, values: dict[str, Any], positions: list[int] | None) -> str:
        """A step's values as one file. `positions` are those that the platform is to repeat a step over."""
        return json.dumps(values)

    def reported_failure(self, flags: Flags, steps: Mapping[str, str]) -> Failure:
        """Tell `on_exit` which step failed, and why. `steps` has each job's step, in the pipeline's order."""
        raise NotImplementedError

    def output_uris(self, flags: Flags, names: Collection[str]) -> dict[str, str]:
        """Where the platform will keep these artifacts, as far as it tells a step."""
        return {}

    def finish(self, flags: Flags, component: Component, outputs: dict[str, Any]) -> None:
        """Tell the platform anything more that it takes about the step's outputs."""

    # A step that the user starts by hand, in a job of their own. These run everywhere, so each looks for its platform.

    def enter_job(self) -> None:
        """Prepare the container before anything else happens in it. A compiled step calls this too."""

    def job_flags(self, component: Component, given: Flags) -> Flags:
        """Inputs and outputs that the job has set up. Flags that were `given` win."""
        return {}

    def split_outputs(self, component: Component, given: Flags) -> dict[str, Path]:
        """Outputs of the job that each take one split of a dataset."""
        return {}


def contract_of(target: str) -> Contract:
    """Load the contract of the installed target of this name."""
    contract: Contract = plugins.load("targets", target, f"the target '{target}'").contract
    return contract


def report_shapes(shapes: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
    """Leave shapes as a processing job's ExitMessage, from a script of your own, and return them.

    Each value is an array or a data frame, a shape, a (features, labels) pair, or a mapping of these.
    """
    by_name = {str(name): _shape(name, value) for name, value in {**(shapes or {}), **named}.items()}
    write_shapes(by_name)
    return by_name


def write_shapes(shapes: Any) -> None:
    """Leave shapes as the message. If they do not fit, the last ones give way to a mark that says so."""
    if isinstance(shapes, Mapping) and len(_compact(shapes)) > MAX_BYTES:
        kept: dict[str, Any] = {}
        for name, shape in shapes.items():
            if len(_compact({**kept, name: shape, "truncated": True})) <= MAX_BYTES:
                kept[name] = shape
        shapes = {**kept, "truncated": True}
    text = _compact(shapes)
    _write("message", text if len(text) <= MAX_BYTES else _compact({"truncated": True}))


def write_failure(reason: str) -> None:
    """Leave the reason for a failure as the message, without secrets and cut to fit."""
    reason = masked(reason).encode(errors="replace")[:MAX_BYTES].decode(errors="ignore")
    _write("failure", reason)
    while len(_failure_message(reason).encode()) > MAX_BYTES:
        reason = reason[:-8]
    _write("message", _failure_message(reason))


def read_failure(message: str) -> str | None:
    """Give the reason in a message that `write_failure` left, or None for any other text."""
    try:
        return str(json.loads(message)["error"])
    except (ValueError, KeyError, TypeError):
        return None


def read_message() -> str:
    """Read the message that this container has left so far, which may be empty."""
    try:
        return (opt_ml() / "output" / "message").read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def restore_message(text: str) -> None:
    """Leave a message that `read_message` gave in an earlier run."""
    if text:
        _write("message", text)


def opt_ml() -> Path:
    """Give the folder in which a container leaves its message: /opt/ml, unless HEADRACE_OPT_ML names another."""
    return Path(os.environ.get("HEADRACE_OPT_ML") or "/opt/ml")


def on_platform() -> bool:
    """Say whether there is a folder to leave a message in."""
    return bool(os.environ.get("HEADRACE_OPT_ML")) or opt_ml().is_dir()


def _compact(value: Any) -> str:
    """Write JSON without spaces. It is ASCII, so any cut of it is valid UTF-8."""
    return json.dumps(value, separators=(",", ":"))


def _failure_message(reason: str) -> str:
    """Write a reason as JSON whose escapes hide each {{x}} and $(x), which a platform could fill in for `on_exit`."""
    text = json.dumps({"error": reason}, ensure_ascii=False)
    return re.sub(r"\{(?=\{)|\$(?=[($])", lambda match: f"\\u{ord(match[0]):04x}", text)


def _write(name: str, text: str) -> None:
    if on_platform():
        try:
            (opt_ml() / "output").mkdir(parents=True, exist_ok=True)
            (opt_ml() / "output" / name).write_text(text, encoding="utf-8")
        except OSError as error:
            events.note(f"cannot write {error.filename}: {error.strerror}")


def _shape(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _shape(f"{name}.{key}", part) for key, part in value.items()}
    sizes = getattr(value, "shape", value)
    if isinstance(sizes, int):
        return sizes
    if hasattr(sizes, "__iter__") and not isinstance(sizes, str):
        if all(size is None or (hasattr(size, "__index__") and not getattr(size, "shape", ())) for size in sizes):
            return [None if size is None else int(size) for size in sizes]
        if len(value) == 2:
            return {"features": _shape(name, value[0]), "labels": _shape(name, value[1])}
    raise HeadraceError(f"'{name}' must be an array, a shape or a (features, labels) pair, not {type(value).__name__}.")
