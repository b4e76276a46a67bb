"""Small steps that compilers add, where a platform cannot test, count or collect by itself."""

import shutil
from typing import Any

from headrace.errors import HeadraceError
from headrace.graph.artifacts import Artifact, Folder, Input, Output
from headrace.graph.component import component
from headrace.graph.expressions import Condition
from headrace.graph.model import count_items
from headrace.runtime.plan import ONE_FILE
from headrace.storage.manifest import EMPTY


@component(size="small")
def holds(value: Any, operator: str, literal: Any) -> bool:
    """Decide a step's `when`."""
    return Condition(value, operator, literal).holds(value)


@component(size="small")
def positions(items: Any, step: str) -> list[int]:
    """Number the items of a step's `for_each`."""
    number = count_items(items, step)
    if not number:
        raise HeadraceError(f"`for_each` of step '{step}' has no items, and a compiled pipeline needs at least one.")
    return list(range(number))


@component
def gather(artifacts: list[Input[Artifact]], folder: Output[Folder]) -> None:
    """Put a repeated step's artifacts into one folder, by number."""
    for number, artifact in enumerate(artifacts):
        place = folder / str(number)
        place.mkdir()
        if artifact.is_file():
            shutil.copyfile(artifact, place / artifact.name)
            (place / ONE_FILE).touch()
        elif any(artifact.iterdir()):
            shutil.copytree(artifact, place, dirs_exist_ok=True)
        else:
            (place / EMPTY).touch()
