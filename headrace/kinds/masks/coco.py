"""Masks drawn from a COCO file."""

from collections.abc import Mapping
from functools import partial
from itertools import chain
from pathlib import PurePosixPath

import numpy as np

from headrace import events
from headrace.datasets.given_splits import splits_by_name
from headrace.datasets.splits import TRAIN
from headrace.engines.threads import in_threads
from headrace.errors import HeadraceError, count, listing
from headrace.formats.coco import CocoImage, coco_files, object_mask
from headrace.formats.pictures import MAX_PIXELS, Unreadable, open_image, png_bytes
from headrace.kinds.files.blocks import Reader, Stretch, cut, map_blocks
from headrace.kinds.files.folders import IMAGES, FoundFile, find_files
from headrace.kinds.files.names import FileNames
from headrace.kinds.files.tree import Tree
from headrace.kinds.images.coco_labels import read_categories
from headrace.kinds.masks.pairing import Pair, Pairs
from headrace.storage.places import Place, writing
from headrace.tasks.segmentation.outcome import BACKGROUND, IGNORED


def coco_pairs(data: Tree, given: Mapping[str, Tree], labels: Place, scratch: Place) -> Pairs:
    """Each mask is written to `scratch`."""
    if not (files := coco_files(labels)):
        raise HeadraceError(f"`labels` must be a COCO file, whose name ends in .json, and {labels.name} is none.")
    found, images = find_files(data, given, IMAGES, in_classes=False), read_categories(files)
    classes = _classes(images, listing(files))
    matched, problems = _match(images, found)
    if not matched:
        raise HeadraceError(f"{data} holds no image that {listing(files)} names, such as {images[0].name}.")
    if others := [file.name for at, file in enumerate(found) if at not in matched]:
        events.note(f"left out {count(len(others), 'image')} that {listing(files)} does not list: {listing(others, 3)}")

    listed = sorted(matched)
    work = [(matched[at], found[at].path) for at in listed]
    blocks = [(work[own], scratch / str(number)) for number, own in enumerate(cut(len(work)))]
    drawn = chain.from_iterable(map_blocks(data.engine, partial(_draw, classes), blocks, "drawing masks"))
    by_file = dict(zip(files, splits_by_name(list(files)) or [], strict=False))
    in_folders, pairs = given or len({found[at].split for at in matched}) > 1, []
    for at, mask in zip(listed, drawn, strict=True):
        file = found[at]
        split = file.split if in_folders else (by_file[matched[at].source] or TRAIN) if by_file else None
        if isinstance(mask, str):
            problems[str(file.name)] = mask
        else:
            pairs.append(Pair(file.path, mask, file.name, file.name, split))
    return Pairs(pairs, problems, (IGNORED,), {at: name for name, at in classes.items()}, are_exact=True)


def _classes(images: list[CocoImage], source: str) -> dict[str, int]:
    """The categories that some object has, by name, so that files with other ids agree."""
    objects = [each for image in images for each in image.objects]
    if not (names := {name for name, each in objects if each.segmentation}):
        raise HeadraceError(f"{source} has no outlines or masks{', only boxes' if objects else ''}.")
    if boxes := sum(not each.segmentation for _, each in objects):
        events.warn(f"{count(boxes, 'object')} in {source} have only a box, whose pixels are taken as unlabelled.")
    if len(ordered := [BACKGROUND, *sorted(names - {BACKGROUND})]) >= IGNORED:
        raise HeadraceError(f"{source} has {len(names):,} categories, and the limit is {IGNORED - 2}.")
    return {name: at for at, name in enumerate(ordered)}


def _match(images: list[CocoImage], found: list[FoundFile]) -> tuple[dict[int, CocoImage], dict[str, str]]:
    index, matched, problems = FileNames([file.name for file in found]), dict[int, CocoImage](), {}
    for image in images:
        # Where each folder has a file of its own, names start there.
        meant = index.find(str(PurePosixPath(image.source).parent / image.name)) or index.find(image.name)
        if not meant:
            problems[image.name] = "there is no such file"
        elif len(meant) > 1:
            raise HeadraceError(
                f"'{image.name}' in {image.source} could be any of {listing(found[at].name for at in meant)}."
            )
        elif (first := matched.setdefault(meant[0], image)) is not image:
            raise HeadraceError(f"{found[meant[0]].name} is listed twice, in {first.source} and {image.source}.")
    return matched, problems


def _draw(
    classes: dict[str, int], reader: Reader, block: tuple[list[tuple[CocoImage, Place]], Place]
) -> list[Stretch | str]:
    """Where each mask lies in the block's scratch file, or why there is none."""

    def one(each: tuple[CocoImage, Place]) -> bytes | str:
        try:
            return png_bytes(_mask(*each, classes, reader))
        except Unreadable as error:
            return str(error)

    (images, scratch), found = block, list[Stretch | str]()
    with writing(scratch) as file:
        for mask in in_threads(one, images, reader.threads):
            found.append(mask if isinstance(mask, str) else Stretch(scratch, file.tell(), file.write(mask)))
    return found


def _mask(image: CocoImage, file: Place, classes: dict[str, int], reader: Reader) -> np.ndarray:
    """Smaller objects lie on top of larger ones, and every outline on top of a bare box."""
    width, height = image.size
    if not width or not height:
        with open_image(reader.fetch(file)) as opened:
            width, height = opened.size
    if not 0 < width * height <= MAX_PIXELS or width < 0:
        raise Unreadable(f"the COCO file gives it the size {width}×{height}")
    # Only the pixels are kept, since an image may have hundreds of objects.
    drawn = [(np.flatnonzero(object_mask(each, width, height)), name, each) for name, each in image.objects]
    mask = np.zeros(height * width, np.uint8)
    for pixels, name, each in sorted(drawn, key=lambda item: (bool(item[2].segmentation), -len(item[0]))):
        mask[pixels] = classes[name] if each.segmentation else IGNORED
    return mask.reshape(height, width)
