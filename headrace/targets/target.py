"""The Target protocol: how to compile for a platform, and how to reach it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from headrace.targets.arguments import ArgumentBuilder
from headrace.targets.checkup import Checkup
from headrace.targets.client import Client, explaining
from headrace.targets.cron import CronFields
from headrace.targets.profile import P, Profile
from headrace.targets.program import Capabilities, Job, Program, Schedule, capabilities_of


class Target(Capabilities[P], ABC):
    """A platform, and an entry point in `headrace.targets`.

    Every container loads it, so it imports its SDK only when that is used.

    Attributes:
        profile_type: Your subclass of `Profile`.
        contract: The `Contract` of its containers.
        native_types: The types that the platform's parameters can have. Any other travels as text.
        longest_argument: The most characters that an argument can hold, if there is a limit.
        most_arguments: The most words that a container's command can have, if there is a limit.
        largest_file: The most bytes that a compiled file can take, if there is a limit.
        loops_in_container: True if the platform cannot repeat a step, so that one container goes through the items.
        overlaps: The values of a schedule's `overlap` that it has, the default first.
        catches_up: Whether it can run missed ticks late.
    """

    profile_type: type[P]

    @abstractmethod
    def render(self, program: Program[P], schedule: Schedule | None) -> dict[str, str]:
        """Compile: give each file's text by its name. It must work offline, and give the same text each time."""

    @abstractmethod
    def client(self, profile: P) -> Client[P]:
        """The `Client` for the site that the profile describes."""

    def examine(self, program: Program[P], checkup: Checkup) -> None:
        """Ask the platform whether it can run a program, and add the findings, for `headrace doctor`."""

    def cron(self, fields: CronFields) -> str:
        """A cron expression in the platform's dialect. Raise ValueError with the reason if that cannot say it."""
        return fields.plain

    def complete(self, job: Job, program: Program[P], builder: ArgumentBuilder) -> None:
        """Add to a job's plan what the platform does not do by itself, or raise Unsupported."""

    def check_bare(self, job: Job) -> None:
        """Raise Unsupported for what `complete` would leave to Headrace in the image, and the platform cannot do."""


def find_target(name: str) -> Target[Any]:
    """Load the installed target of this name."""
    return cast(Target[Any], capabilities_of(name))


@contextmanager
def connected(profile: Profile) -> Iterator[Client]:
    """Give the client for a profile's site. In the block, any error of its SDK becomes a HeadraceError."""
    with explaining(f"{profile.target}: "):
        yield find_target(profile.target).client(profile)
