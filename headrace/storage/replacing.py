"""Letting a function write straight to its outputs, while what is there stays until the function has ended."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from headrace.storage.protection import Protected, Written, refuse_overwrites
from headrace.storage.publish import publish, staging_folder


@contextmanager
def stand_ins_for(outputs: Sequence[Written], protected: Sequence[Protected]) -> Iterator[dict[str, Path]]:
    """Give a path for each output whose place is taken, by name, and publish them if the block succeeds."""
    places = {output.name: Path(os.path.realpath(output.location)) for output in outputs}
    taken = [output for output in outputs if _is_taken(places[output.name])]
    with ExitStack() as cleanup:
        stand_ins = {}
        for output in taken:
            place = places[output.name]
            stand_ins[output.name] = Path(cleanup.enter_context(staging_folder(str(place))), place.name)
            if place.is_dir():
                stand_ins[output.name].mkdir()
        yield stand_ins
        made = [output for output in taken if stand_ins[output.name].exists()]
        shared = [output for output in made if _is_shared(places[output.name], protected)]
        for output in shared:
            _refuse_replacing_files(output, stand_ins[output.name], protected)
        for output in sorted(made, key=lambda output: not output.is_folder):  # a file may lie in another's folder
            publish(stand_ins[output.name], str(places[output.name]), True, output.companions, output in shared)


def _is_taken(place: Path) -> bool:
    return place.is_file() or (place.is_dir() and any(place.iterdir()))


def _is_shared(place: Path, protected: Sequence[Protected]) -> bool:
    """Whether it is a folder that holds the user's work too."""
    locations = [os.getcwd(), *(item.location for item in protected)]
    return any(Path(os.path.realpath(location)).is_relative_to(place) for location in locations)


def _refuse_replacing_files(output: Written, made: Path, protected: Sequence[Protected]) -> None:
    """Only once a folder is made is it known which names it takes."""
    for entry in made.iterdir():
        place = os.path.join(output.location, entry.name)
        if os.path.exists(place):
            refuse_overwrites([Written(output.name, place, entry.is_dir(), may_hold=False)], protected)
