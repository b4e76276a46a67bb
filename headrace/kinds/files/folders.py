"""Finding files: a folder for each class, perhaps under ready-made train, validation and test folders."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any
from unicodedata import normalize

from headrace import events
from headrace.datasets.given_splits import SPLIT_NAMES, SPLIT_OF_INPUT, splits_by_name
from headrace.datasets.splits import TRAIN
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, count, listing
from headrace.formats.pictures import SUFFIXES, starts_as_image
from headrace.kinds.files.tree import Tree
from headrace.storage.files import is_hidden
from headrace.storage.places import Place, files_in


@dataclass(frozen=True)
class FileType:
    noun: str
    formats: str
    suffixes: Collection[str]  # a file that is named so counts whatever it holds, so that a broken one gets reported
    starts_as_one: Callable[[IO[bytes]], bool]

    def in_folder(self, folder: Tree) -> dict[Path, Place]:
        """By their names below `folder`, without hidden files and those of other kinds."""
        files = _visible(folder.all_files())
        own = self._own(files, folder.engine)
        if others := sorted(files.keys() - own.keys()):
            events.note(f"ignored {count(len(others), 'file')} of other kinds: {listing(others, 3)}")
        if not own:
            raise HeadraceError(f"{folder} holds no {self.formats} {self.noun}.")
        return own

    def find(self, data: Place, engine: Engine) -> dict[Path, Place]:
        """The files of a folder, a file or a glob."""
        if data.is_dir() or not (isinstance(data, Path) or data.is_file()):
            return self.in_folder(Tree.at(data, engine))
        files = _visible({Path(name): file for name, file in files_in(engine.reachable(data)).items()})
        if not (files := files if data.is_file() else self._own(files, engine)):
            raise HeadraceError(f"{data} matches no {self.noun}.")
        return files

    def _own(self, files: dict[Path, Place], engine: Engine) -> dict[Path, Place]:
        doubtful = [name for name in files if name.suffix.lower() not in self.suffixes]
        look = partial(self._holds_one, engine.is_local)
        looked = engine.map_each(look, [files[name] for name in doubtful], per_block=256)
        others = {name for name, is_one in zip(doubtful, looked, strict=True) if not is_one}
        return {name: file for name, file in files.items() if name not in others}

    def _holds_one(self, is_local: bool, file: Place) -> bool:
        try:
            with file.open("rb") as opened:
                return self.starts_as_one(opened)
        except OSError as error:
            if is_local:
                return False
            raise HeadraceError(f"cannot read {file}: {error.strerror}.") from None  # another node might have


def _visible(files: dict[Path, Place]) -> dict[Path, Place]:
    return {name: file for name, file in files.items() if not is_hidden(name)}


IMAGES = FileType("image", "JPEG, PNG, GIF, BMP, WebP or TIFF", SUFFIXES, starts_as_image)


@dataclass(frozen=True)
class FoundFile:
    path: Place
    name: Path  # relative to the data folder
    label: str  # its class folder, if it is read by one
    split: int | None
    subfolder: str = ""  # what lies between that and the file


def path_text(path: Path) -> str:
    return path.as_posix().encode(errors="replace").decode()


def file_columns(names: list[Path]) -> dict[str, list[Any]]:
    """What a report names files by, and slices can use."""
    return {"file": list(map(path_text, names)), "folder": [path_text(each.parent) for each in names]}


def find_files(data: Tree, given: Mapping[str, Tree], kind: FileType, in_classes: bool) -> list[FoundFile]:
    """`given` holds the folders of `val_data` and `test_data`."""
    files = _in_class_folders(data, kind, fewest=2) if in_classes else _in_any_folders(data, kind)
    for name, folder in given.items():
        own = _in_class_folders(folder, kind, fewest=1) if in_classes else _in_any_folders(folder, kind)
        if own[0].split is not None or any(file.split == SPLIT_OF_INPUT[name] for file in files):
            inside = " with class folders in it" if in_classes else ""
            raise HeadraceError(f"give either `{name}`{inside}, or a folder for that split in `data`.")
        files += [replace(file, name=name / file.name, split=SPLIT_OF_INPUT[name]) for file in own]
    return [replace(file, split=file.split or TRAIN) for file in files] if given else files


def _wrapping(names: list[Path]) -> int:
    """An unpacked archive often has one more folder around all."""
    depth = 0
    while len({name.parts[depth] for name in names}) == 1 and all(len(name.parts) > depth + 2 for name in names):
        depth += 1
    return depth


def _in_any_folders(folder: Tree, kind: FileType) -> list[FoundFile]:
    depth = _wrapping(names := list(places := kind.in_folder(folder)))
    splits = [SPLIT_NAMES.get(name.parts[depth].lower()) for name in names]
    ready_made = None not in splits and len(set(splits)) > 1
    return [
        FoundFile(places[name], name, "", split if ready_made else None)
        for name, split in zip(names, splits, strict=True)
    ]


def _in_class_folders(folder: Tree, kind: FileType, fewest: int) -> list[FoundFile]:
    depth = _wrapping(names := list(places := kind.in_folder(folder)))
    tops = {name.parts[depth].lower() for name in names if len(name.parts) > depth + 1}
    ready_made = tops <= SPLIT_NAMES.keys() and any(len(name.parts) > depth + 2 for name in names)
    at = depth + 1 if ready_made else depth
    files = [
        FoundFile(
            places[name],
            name,
            normalize("NFC", name.parts[at]),
            SPLIT_NAMES[name.parts[depth].lower()] if ready_made else None,
            "/".join(name.parts[at + 1 : -1]),
        )
        for name in names
        if len(name.parts) > at + 1
    ]
    if len({file.label for file in files}) < fewest:
        found = f"only the class '{files[0].label}'" if files else f"{kind.noun}s, but no class folders"
        raise HeadraceError(
            f"{folder} has {found}. Put each class's {kind.noun}s in a folder of its own, or name a table in `labels`."
        )
    _refuse_other_folders({file.label for file in files}, folder, kind.noun)
    if loose := [name for name in names if len(name.parts) <= at + 1]:
        events.warn(f"ignored {count(len(loose), kind.noun)} outside any class folder: {listing(loose, 3)}.")
    return files


def _refuse_other_folders(classes: set[str], folder: Tree, noun: str) -> None:
    """Folders of splits, or of images beside their masks, would pass for classes."""
    names = sorted(classes)
    words = {name.lower() for name in names}
    if len(names) <= 4 and splits_by_name(names):  # among many, a freight train and a test tube are classes
        raise HeadraceError(
            f"in {folder}, {listing(names)} look like splits and not classes. Keep only the folders train, validation "
            f"and test there, each with a folder for each class's {noun}s, or name a table in `labels`."
        )
    if (
        len(names) <= 3
        and words & {"images", "jpegimages"}
        and words & {"masks", "labels", "annotations", "segmentationclass"}
    ):
        raise HeadraceError(
            f"in {folder}, {listing(names)} look like images with their masks, and not classes. Use the pipeline "
            "segmentation, or preprocess_masks."
        )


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
