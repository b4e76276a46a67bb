"""What `submit`, `schedule` and `runs` need of a platform."""

import json
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from headrace import events
from headrace.errors import HeadraceError, UsageError, shorten
from headrace.storage.store import without_secrets
from headrace.targets.profile import P
from headrace.targets.program import Compiled
from headrace.targets.runs import RunReader

_LONGEST_PAUSE = 15.0
_MOST_FAILED_POLLS = 8
MANUAL_SUFFIX = "-manual"


@dataclass(frozen=True)
class Started:
    """A run that has been started.

    Attributes:
        id: The platform's id of the run.
        link: The address of the run's page.
    """

    id: str
    link: str


@dataclass(frozen=True)
class Progress:
    """How far a run is.

    Attributes:
        state: The state, in the platform's words.
        succeeded: Whether the run succeeded. It is None while the run goes on.
        message: What the platform says of the state.
    """

    state: str
    succeeded: bool | None
    message: str = ""


@dataclass(frozen=True)
class Scheduled:
    """A schedule on the platform.

    Attributes:
        name: The schedule's name.
        cron: Its cron expression, in the platform's dialect.
        timezone: Its time zone.
        paused: Whether it is paused.
        locations: The fingerprint that `put_schedule` was given, where that is known.
    """

    name: str
    cron: str
    timezone: str
    paused: bool
    locations: str = ""


@dataclass(frozen=True)
class ArtifactStore:
    """Where a platform itself uploads the outputs of steps.

    Attributes:
        location: A URI, or words for a store whose address is not known.
        writer: The identity that uploads, in words.
    """

    location: str
    writer: str


class Client(ABC, Generic[P]):
    """Starts runs and keeps schedules on a platform.

    Attributes:
        profile: The site's profile.
        runs_outlive_pipelines: Whether a run can still be read after its pipeline is deleted.
    """

    runs_outlive_pipelines = False

    def __init__(self, profile: P) -> None:
        self.profile = profile

    @abstractmethod
    def start(self, compiled: Compiled[P], values: dict[str, Any]) -> Started:
        """Create or update the pipeline, and start a run with these parameter values."""

    @abstractmethod
    def progress(self, run: str) -> Progress:
        """How far the run with this id is."""

    @abstractmethod
    def put_schedule(self, compiled: Compiled[P], locations: str) -> None:
        """Create or update both the pipeline and its schedule. `locations` is a fingerprint to keep with it."""

    @abstractmethod
    def schedules(self) -> list[Scheduled]:
        """The schedules that Headrace made."""

    @abstractmethod
    def delete_schedule(self, name: str) -> None:
        """Delete a schedule, and leave its pipeline and past runs."""

    def runs(self) -> RunReader:
        """The reader for `headrace runs`. A target need not have one."""
        raise UsageError(
            f"the target '{self.profile.target}' cannot read its runs: its client has no `runs`. "
            "Look at them on the platform, or upgrade the plug-in."
        )

    def stop(self, run: str) -> None:
        """Ask the platform to end a run at once. Only `smoke-test` calls it."""
        raise HeadraceError(f"the client of the target '{self.profile.target}' cannot stop a run.")

    def delete_outputs(self, run: str) -> bool:
        """Delete a run's outputs from a store that the platform gives access to, and say whether it has one."""
        return False

    def delete_run(self, run: str) -> None:
        """Delete a run that has ended. Only `smoke-test` calls it."""
        raise HeadraceError(f"the client of the target '{self.profile.target}' cannot delete a run.")

    def delete_pipeline(self, name: str) -> None:
        """Delete what `start` stored under this name, if there is any. Only `smoke-test` calls it."""
        raise HeadraceError(f"the client of the target '{self.profile.target}' cannot delete a pipeline.")

    def artifact_store(self, run: str) -> ArtifactStore:
        """Where the platform uploads a run's outputs, which `smoke-test` names when that fails."""
        return ArtifactStore(self.profile.steps_root or "the platform's own store", self.profile.storage_identity)

    def credential(self, key: str, variable: str) -> str | None:
        """Read a credential from the file that the profile's `key` names, or else from an environment variable."""
        file = self.profile_file(key)
        return Path(file).read_text(encoding="utf-8-sig").strip() if file else os.environ.get(variable)

    def profile_file(self, key: str) -> str | None:
        """Give the file that a key of the profile names, if any. One that does not exist is an error."""
        file = getattr(self.profile, key)
        if file and not os.path.isfile(file):
            raise UsageError(f"the profile's `{key}` is {file}, which does not exist.")
        return file and str(file)

    def wait(self, run: str, between_polls: Callable[[], None] | None = None) -> Progress:
        """Ask for a run's progress until it has ended, and note each change of its state."""
        pause = 0.25
        failures = 0
        last_state = ""
        while True:
            try:
                with explaining(f"{self.profile.target}: "):
                    progress = self.progress(run)
                    failures = 0
            except HeadraceError as error:  # a long run outlasts many a dropped connection
                failures += 1
                if failures == _MOST_FAILED_POLLS:
                    raise HeadraceError(f"lost sight of run {run}, which may still be going: {error}") from None
            else:
                if progress.succeeded is not None:
                    return progress
                if progress.state != last_state:
                    last_state = progress.state
                    events.note(last_state)
            if between_polls:
                between_polls()
            pause = min(2 * pause, _LONGEST_PAUSE)
            time.sleep(pause)


def name_beside_schedule(name: str) -> str:
    """Name the pipeline of a run by hand, so that it does not replace the pipeline that a schedule starts."""
    events.note(f"this run's pipeline is '{name}{MANUAL_SUFFIX}', so that a schedule's '{name}' stays as it is")
    return name + MANUAL_SUFFIX


@contextmanager
def explaining(prefix: str = "") -> Iterator[None]:
    """Turn any error of a platform's SDK into a HeadraceError, and keep its printing off standard output."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except HeadraceError:
        raise
    except Exception as error:
        raise HeadraceError(prefix + explained(error)) from error


def explained(error: Exception) -> str:
    """Put an error of a platform's SDK into one short line, without secrets."""
    if isinstance(error, HeadraceError):
        return str(error)
    body = getattr(error, "body", None)
    text = body.decode(errors="replace") if isinstance(body, bytes) else str(body or error)
    message = " ".join(text.split())
    with suppress(ValueError, KeyError, TypeError):
        message = str(json.loads(message)["message"])
    return f"{type(error).__name__}: {shorten(without_secrets(message), 600)}"
