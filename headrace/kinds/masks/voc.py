"""Pascal VOC's folders, as the challenge, CVAT and labelme write them."""

import re
from collections.abc import Mapping
from pathlib import Path

from headrace import events
from headrace.datasets.given_splits import SPLIT_NAMES, SPLIT_OF_INPUT
from headrace.datasets.splits import TRAIN
from headrace.errors import HeadraceError, count, listing
from headrace.kinds.files.folders import IMAGES
from headrace.kinds.files.tree import Tree
from headrace.kinds.masks.legend import COLOUR
from headrace.kinds.masks.pairing import Pair, Pairs
from headrace.storage.places import Place

_IMAGES, _MASKS = "JPEGImages", ("SegmentationClassPNG", "SegmentationClass")
_VOID = (255, COLOUR | 0xE0E0C0)


def voc_root(data: Tree) -> Tree | None:
    """It may lie in VOCdevkit/VOC2012."""
    level = [data]
    for _ in range(3):
        roots = [each for each in level if _IMAGES in (inner := _folders(each)) and inner.keys() & _MASKS]
        if len(roots) > 1:
            raise HeadraceError(
                f"{data} holds several sets: {listing(each.name for each in roots)}. Give one as `data`."
            )
        if roots:
            return roots[0]
        level = [inner for each in level for inner in _folders(each).values()]
    return None


def _folders(folder: Tree) -> dict[str, Tree]:
    try:
        return folder.folders
    except PermissionError:  # such as a volume's lost+found
        return {}


def voc_pairs(data: Tree, given: Mapping[str, Tree]) -> Pairs:
    pairs, problems, names = list[Pair](), dict[str, str](), list[dict[int | str, str]]()
    for prefix, folder in {"": data, **given}.items():
        if not (root := voc_root(folder)):
            raise HeadraceError(f"`data` has Pascal VOC's folders, so `{prefix}` must have them too.")
        masks = next(root.folders[name] for name in _MASKS if name in root.folders)
        files = IMAGES.in_folder(root.folders[_IMAGES])
        images = {name.with_suffix("").as_posix(): name for name in files}
        splits, unlisted = {} if prefix else _listed_splits(root), []
        if given and set(splits.values()) & {SPLIT_OF_INPUT[name] for name in given}:
            raise HeadraceError("give either `test_data` and `val_data`, or their lists in ImageSets, and not both.")
        for mask, file in IMAGES.in_folder(masks).items():
            stem, name = mask.with_suffix("").as_posix(), Path(prefix, masks.name, mask)
            if not (image := images.pop(stem, None)):
                problems[str(name)] = "no image has its name"
            elif splits and stem not in splits:
                unlisted.append(stem)
            else:
                split = splits.get(stem, SPLIT_OF_INPUT[prefix] if given else None)
                pairs.append(Pair(files[image], file, Path(prefix, _IMAGES, image), name, split))
        if images:  # as most are, in the challenge's own folders
            events.note(f"left out {count(len(images), 'image')} without a mask: {listing(images, 3)}")
        if unlisted:
            events.warn(
                f"left out {count(len(unlisted), 'mask')} that no list in ImageSets names: {listing(unlisted, 3)}."
            )
        names.append(_class_names(root))
    if not pairs:
        raise HeadraceError(f"no mask in {data} has an image of its name in {_IMAGES}.")
    if any(each and each != names[0] for each in names):
        raise HeadraceError("the folders name their classes differently, so their masks do not mean the same.")
    return Pairs(pairs, problems, _VOID, names[0])


def _listed_splits(root: Tree) -> dict[str, int]:
    """Empty unless they hold some out. trainval is train, but for what val names."""
    found: dict[str, int] = {}
    folder = sets.folders.get("Segmentation") if (sets := root.folders.get("ImageSets")) else None
    files = folder.own_files() if folder else {}
    lists = {name.removesuffix(".txt").lower(): file for name, file in files.items() if name.endswith(".txt")}
    for name, split in {"trainval": TRAIN, **SPLIT_NAMES}.items():
        found |= dict.fromkeys(_lines(lists[name]), split) if name in lists else {}
    return found if set(found.values()) - {TRAIN} else {}


def _class_names(root: Tree) -> dict[int | str, str]:
    """labelme lists them in order, and CVAT as NAME:R,G,B:PARTS:ACTIONS."""
    names, files = dict[int | str, str](), root.own_files()
    for path in (files[name] for name in ("class_names.txt", "labelmap.txt") if name in files):
        for number, line in enumerate(each for each in _lines(path) if not each.startswith("#")):
            names[number] = line
            if found := re.match(r"([^:]*):(\d+),(\d+),(\d+)", line):
                names[number] = names["#{:02x}{:02x}{:02x}".format(*map(int, found.groups()[1:]))] = found[1]
    return names


def _lines(path: Place) -> list[str]:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise HeadraceError(f"{path.name} is not UTF-8 text. Save it with that encoding.") from None
    return [line.strip() for line in text.splitlines() if line.strip()]
