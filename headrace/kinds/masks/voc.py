"""Pascal VOC's folders, as the challenge, CVAT and labelme write them."""

import re
from collections.abc import Mapping
from pathlib import Path

from headrace import events
from headrace.datasets.given_splits import SPLIT_NAMES, SPLIT_OF_INPUT
from headrace.datasets.splits import TRAIN
from headrace.errors import HeadraceError, count, listing
from headrace.kinds.files.folders import IMAGES
from headrace.kinds.masks.legend import COLOUR
from headrace.kinds.masks.pairing import Pair, Pairs

_IMAGES, _MASKS = "JPEGImages", ("SegmentationClassPNG", "SegmentationClass")
_VOID = (255, COLOUR | 0xE0E0C0)


def voc_root(data: Path) -> Path | None:
    """It may lie in VOCdevkit/VOC2012."""
    for pattern in ("", "*/", "*/*/"):
        roots = sorted({each.parent for name in _MASKS for each in data.glob(pattern + name) if each.is_dir()})
        if len(roots := [each for each in roots if (each / _IMAGES).is_dir()]) > 1:
            raise HeadraceError(
                f"{data} holds several sets: {listing(each.name for each in roots)}. Give one as `data`."
            )
        if roots:
            return roots[0]
    return None


def voc_pairs(data: Path, given: Mapping[str, Path]) -> Pairs:
    pairs, problems, names = list[Pair](), dict[str, str](), list[dict[int | str, str]]()
    for prefix, folder in {"": data, **given}.items():
        if not (root := voc_root(folder)):
            raise HeadraceError(f"`data` has Pascal VOC's folders, so `{prefix}` must have them too.")
        masks = next(root / name for name in _MASKS if (root / name).is_dir())
        images = {name.with_suffix("").as_posix(): name for name in IMAGES.in_folder(root / _IMAGES)}
        splits, unlisted = {} if prefix else _listed_splits(root), []
        if given and set(splits.values()) & {SPLIT_OF_INPUT[name] for name in given}:
            raise HeadraceError("give either `test_data` and `val_data`, or their lists in ImageSets, and not both.")
        for mask in IMAGES.in_folder(masks):
            stem, name = mask.with_suffix("").as_posix(), Path(prefix, masks.name, mask)
            if not (image := images.pop(stem, None)):
                problems[str(name)] = "no image has its name"
            elif splits and stem not in splits:
                unlisted.append(stem)
            else:
                split = splits.get(stem, SPLIT_OF_INPUT[prefix] if given else None)
                pairs.append(Pair(root / _IMAGES / image, masks / mask, Path(prefix, _IMAGES, image), name, split))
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


def _listed_splits(root: Path) -> dict[str, int]:
    """Empty unless they hold some out. trainval is train, but for what val names."""
    found: dict[str, int] = {}
    lists = {each.stem.lower(): each for each in (root / "ImageSets" / "Segmentation").glob("*.txt")}
    for name, split in {"trainval": TRAIN, **SPLIT_NAMES}.items():
        found |= dict.fromkeys(_lines(lists[name]), split) if name in lists else {}
    return found if set(found.values()) - {TRAIN} else {}


def _class_names(root: Path) -> dict[int | str, str]:
    """labelme lists them in order, and CVAT as NAME:R,G,B:PARTS:ACTIONS."""
    names = dict[int | str, str]()
    for path in (root / name for name in ("class_names.txt", "labelmap.txt") if (root / name).is_file()):
        for number, line in enumerate(each for each in _lines(path) if not each.startswith("#")):
            names[number] = line
            if found := re.match(r"([^:]*):(\d+),(\d+),(\d+)", line):
                names[number] = names["#{:02x}{:02x}{:02x}".format(*map(int, found.groups()[1:]))] = found[1]
    return names


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
