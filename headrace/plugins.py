"""Finding what varies by entry point, ours as anyone's: components, kinds, tasks, models, targets and stores."""

from functools import cache
from importlib.metadata import EntryPoint, distributions
from typing import Any

from headrace.errors import EXTRAS, HeadraceError, require, suggest


@cache
def _every_entry_point() -> list[EntryPoint]:
    """List all entry points, last on the path first, so that of two copies of a package the earlier one wins."""
    return [entry for package in reversed(list(distributions())) for entry in package.entry_points]


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    """Return the entry points of the group `headrace.GROUP`, by name.

    Another package's name wins over Headrace's own, so that a new stock name never hides a user's.
    """
    entries = (entry for entry in _every_entry_point() if entry.group == f"headrace.{group}")
    return {entry.name: entry for entry in sorted(entries, key=lambda entry: not entry.module.startswith("headrace."))}


@cache
def load(group: str, name: str, what: str) -> Any:
    """Import what is installed under a name in a group. `what` is what a message calls it."""
    if name not in installed(group):
        known = suggest(name, installed(group), "Installed")
        raise HeadraceError(f"{what} is not known here. Install the package that adds it, or upgrade Headrace.{known}")
    try:
        return installed(group)[name].load()
    except ModuleNotFoundError as error:
        require(error.name or "", what, EXTRAS.get(installed(group)[name].module))
        raise
