"""Finding image files: a folder for each class, perhaps under ready-made train, validation and test folders."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

from headrace import events
from headrace.datasets.given_splits import SPLIT_NAMES, SPLIT_OF_INPUT
from headrace.datasets.splits import TRAIN
from headrace.errors import HeadraceError, count, listing
from headrace.formats.pictures import is_image
from headrace.storage.files import is_hidden, list_files


@dataclass(frozen=True)
class LabelledFile:
    path: Path
    name: Path  # relative to the data folder
    label: str
    split: int | None


def image_files(folder: Path) -> list[Path]:
    """Relative to `folder`, without hidden files and those that are not images."""
    if not folder.is_dir():
        raise HeadraceError(f"{folder} is not a folder.")
    names = [name for path in list_files(folder)[1] if not is_hidden(name := path.relative_to(folder))]
    images = [name for name in names if is_image(folder / name)]
    if others := sorted(set(names) - set(images)):
        events.note(f"ignored {count(len(others), 'file')} of other kinds: {listing(others, 3)}")
    if not images:
        raise HeadraceError(f"{folder} holds no JPEG, PNG, GIF, BMP, WebP or TIFF image.")
    return images


def labelled_files(data: Path, given: Mapping[str, Path]) -> list[LabelledFile]:
    """`given` holds the folders of `val_data` and `test_data`."""
    files = _in_class_folders(data, fewest=2)
    for name, folder in given.items():
        own = _in_class_folders(folder, fewest=1)
        if own[0].split is not None or any(file.split == SPLIT_OF_INPUT[name] for file in files):
            raise HeadraceError(f"give either `{name}` with class folders in it, or a folder for that split in `data`.")
        files += [replace(file, name=name / file.name, split=SPLIT_OF_INPUT[name]) for file in own]
    return [replace(file, split=file.split or TRAIN) for file in files] if given else files


def _in_class_folders(folder: Path, fewest: int) -> list[LabelledFile]:
    names = image_files(folder)
    depth = 0  # an unpacked archive often wraps the classes in one more folder
    while len({name.parts[depth] for name in names}) == 1 and all(len(name.parts) > depth + 2 for name in names):
        depth += 1
    tops = {name.parts[depth].lower() for name in names if len(name.parts) > depth + 1}
    ready_made = tops <= SPLIT_NAMES.keys() and any(len(name.parts) > depth + 2 for name in names)
    at = depth + 1 if ready_made else depth
    files = [
        LabelledFile(
            folder / name,
            name,
            normalize("NFC", name.parts[at]),
            SPLIT_NAMES[name.parts[depth].lower()] if ready_made else None,
        )
        for name in names
        if len(name.parts) > at + 1
    ]
    if len({file.label for file in files}) < fewest:
        found = f"only the class '{files[0].label}'" if files else "images, but no class folders"
        raise HeadraceError(f"{folder} has {found}. Put each class's images in a folder of its own.")
    if loose := [name for name in names if len(name.parts) <= at + 1]:
        events.warn(f"ignored {count(len(loose), 'image')} outside any class folder: {listing(loose, 3)}.")
    return files


def report_unusable(problems: dict[str, str], total: int, most: float) -> None:
    """Name the files that are skipped, or stop if they are more than the share `most`."""
    if not problems:
        return
    for name, reason in problems.items():
        print(f"unusable: {name}: {reason}")
    named = "; ".join(f"{name} ({reason})" for name, reason in list(problems.items())[:10])
    named += f"; and {len(problems) - 10:,} more in the step's log" if len(problems) > 10 else ""
    if len(problems) > max(most * total, 1 if most else 0) or len(problems) >= total:
        raise HeadraceError(
            f"{len(problems):,} of {total:,} files cannot be used, which is more than `max_unusable` "
            f"({most:.0%}) allows: {named}."
        )
    events.warn(f"skipped {len(problems):,} of {total:,} files (`max_unusable` allows {most:.0%}): {named}.")
