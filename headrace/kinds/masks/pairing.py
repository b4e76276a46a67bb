"""Pairing images with their masks by name."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from headrace.datasets.given_splits import SPLIT_NAMES, SPLIT_OF_INPUT
from headrace.errors import HeadraceError, listing
from headrace.formats.pictures import SUFFIXES
from headrace.kinds.files.blocks import Stretch
from headrace.kinds.files.folders import IMAGES
from headrace.kinds.files.tree import Tree
from headrace.storage.places import Place

_FOLDERS = {"images": ("images", "image", "imgs", "img"), "masks": ("masks", "mask", "labels", "annotations")}
_MASK_WORDS = "masks?|seg|segmentation|labels?|labelids|gt|gtfine|groundtruth|ann|anno|annotations?|trimap"
_WORDS = f"{_MASK_WORDS}|images?|img|rgb|raw|orig|original|input|sat|photo|leftimg8bit"
_AFFIXES = re.compile(rf"^(?:{_WORDS})(?:[-_. ]+|(?=\d))|(?:(?:[-_. ]+|(?<=\d))(?:{_WORDS})|[-_][lm])+$")


@dataclass(frozen=True)
class Pair:
    image: Place
    mask: Place | Stretch
    image_name: Path  # both relative to the data folder
    mask_name: Path
    split: int | None


@dataclass(frozen=True)
class Pairs:
    pairs: list[Pair]
    problems: dict[str, str]  # the reason for each file that has no partner
    unlabelled: tuple[int, ...] = ()  # mask values that the format keeps for pixels without a class
    names: dict[int | str, str] = field(default_factory=dict)  # of the classes, by their numbers or colours
    are_exact: bool = False  # every value is a class


def find_pairs(data: Tree, given: Mapping[str, Tree]) -> Pairs:
    """`given` holds the folders of `val_data` and `test_data`."""
    inner = {name: each for name, each in data.folders.items() if name.lower() in SPLIT_NAMES}
    is_whole = any(name.lower() in _FOLDERS["images"] for name in data.folders)
    pairs, problems = list[Pair](), dict[str, str]()
    for prefix, folder in [*({"": data} if is_whole or not inner else inner).items(), *given.items()]:
        images, masks = (
            {each.name / name: file for name, file in IMAGES.in_folder(each).items()} for each in _find_folders(folder)
        )
        found, unpaired = _pair_names(list(images), list(masks))
        problems |= {str(Path(prefix, name)): why for name, why in unpaired.items()}
        # Either train/images/, or images/train/.
        named = [SPLIT_NAMES.get(image.parts[1].lower()) for image, _ in found]
        if prefix or None in named or len(set(named)) < 2:
            named = [(SPLIT_NAMES | SPLIT_OF_INPUT)[prefix.lower()] if prefix or given else None] * len(found)
        if prefix in given and any(each.split == named[0] for each in pairs):
            raise HeadraceError(f"give either `{prefix}`, or a folder for that split in `data`.")
        pairs += [
            Pair(images[image], masks[mask], prefix / image, prefix / mask, split)
            for (image, mask), split in zip(found, named, strict=True)
        ]
    return Pairs(pairs, problems)


def _pair_names(images: list[Path], masks: list[Path]) -> tuple[list[tuple[Path, Path]], dict[str, str]]:
    """(image, mask) pairs, and the reason for each file that has no partner."""
    partners: dict[Path, Path] = {}
    # Exact names first, so that an affix that is part of a real name does no harm.
    for image_key, mask_key in ((_stem, _stem), (_stem, _without_last_word), (_core, _core)):
        taken = set(partners.values())
        by_key = _grouped([each for each in masks if each not in taken], mask_key)
        for key, found in _grouped([each for each in images if each not in partners], image_key).items():
            if len(found) == 1 and len(by_key.get(key, ())) == 1:
                partners[found[0]] = by_key[key][0]
    if not partners:
        raise HeadraceError(
            "no image has a mask of the same name: "
            f"images are named like {listing((each.name for each in images), 2)}, "
            f"and masks like {listing((each.name for each in masks), 2)}."
        )
    taken = set(partners.values())
    problems = {str(each): "no single mask has its name" for each in images if each not in partners}
    problems |= {str(each): "no single image has its name" for each in masks if each not in taken}
    return [(each, partners[each]) for each in images if each in partners], problems


def _find_folders(folder: Tree) -> list[Tree]:
    present = {name.lower(): each for name, each in folder.folders.items()}
    found = [next((present[name] for name in names if name in present), None) for names in _FOLDERS.values()]
    if None in found:
        holds = f"it has {listing(folder.folders)}" if present else "it has no folders"
        raise HeadraceError(
            f"{folder} must hold the folders images/ and masks/, or Pascal VOC's, but {holds}. "
            "For a COCO file, set `labels`."
        )
    return [each for each in found if each]


def _grouped(files: list[Path], key: Callable[[Path], str]) -> dict[tuple[str, ...], list[Path]]:
    groups = defaultdict(list)
    for file in files:
        groups[*file.parts[1:-1], key(file)].append(file)
    return groups


def _stem(file: Path) -> str:
    while file.suffix.lower() in SUFFIXES:  # a mask may be named a.jpg.png
        file = file.with_suffix("")
    return normalize("NFC", file.name).casefold()


def _without_last_word(file: Path) -> str:
    return _stem(Path(re.sub(rf"[-_. ]*(?:{_MASK_WORDS})$", "", _stem(file)) or "_"))


def _core(file: Path) -> str:
    return _AFFIXES.sub("", _stem(file))
