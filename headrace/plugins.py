"""Finding what varies by entry point, ours as anyone's: components, kinds, tasks, models, targets and stores."""

from functools import cache
from importlib.metadata import EntryPoint, distributions
from typing import Any

from headrace.errors import EXTRAS, HeadraceError, require, suggest


@cache
def _every_entry_point() -> list[EntryPoint]:
    """Read once. Of two copies of a package, the one that comes first on the path counts."""
    return [entry for package in reversed(list(distributions())) for entry in package.entry_points]


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    """Another package's name wins over Headrace's own, so that a new stock name never hides a user's."""
    entries = (entry for entry in _every_entry_point() if entry.group == f"headrace.{group}")
    return {entry.name: entry for entry in sorted(entries, key=lambda each: not each.module.startswith("headrace."))}


@cache
def load(group: str, name: str, what: str) -> Any:
    """`what` names it in a message."""
    if name not in installed(group):
        known = suggest(name, installed(group), "Installed")
        raise HeadraceError(f"{what} is not known here. Install the package that adds it, or upgrade Headrace.{known}")
    try:
        return installed(group)[name].load()
    except ModuleNotFoundError as error:
        require(error.name or "", what, EXTRAS.get(installed(group)[name].module))
        raise
