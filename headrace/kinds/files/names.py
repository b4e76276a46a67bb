"""Which file a table or a COCO file means by a name."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in normalize("NFC", name.strip()).replace("\\", "/").split("/") if part not in ("", "."))


class FileNames:
    """A name may have fewer folders than the file or more, and may lack the extension."""

    def __init__(self, names: Sequence[Path]) -> None:
        self._files = [_parts(each.as_posix()) for each in names]
        self._whole: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._ends: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for at, parts in enumerate(self._files):
            folded = tuple(map(str.casefold, parts))
            for spelt in {folded, (*folded[:-1], Path(folded[-1]).stem)}:
                self._whole[spelt].append(at)
                for first in range(1, len(spelt)):
                    self._ends[spelt[first:]].append(at)

    def find(self, name: str) -> list[int]:
        """The positions of the files that it may mean."""
        folded = tuple(map(str.casefold, parts := _parts(name)))
        shortened = (self._whole.get(folded[first:]) for first in range(1, len(folded)))
        found = self._whole.get(folded) or self._ends.get(folded) or next(filter(None, shortened), [])
        if len(found) == 2:  # where only the case of a letter tells them apart
            return [at for at in found if self._files[at][-len(parts) :] == parts] or found
        return found
