"""COCO's annotation files."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from headrace.errors import HeadraceError, require
from headrace.formats.pictures import Unreadable
from headrace.storage.files import is_hidden
from headrace.storage.places import Place, files_in, size_of

MAX_BYTES = 1 << 30


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int = 0
    height: int = 0


class _Category(BaseModel):
    id: int | str
    name: str


class Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    segmentation: list[list[float]] | dict[str, Any] | None = None  # polygons, or run lengths
    bbox: list[float] | None = None


class _File(BaseModel):
    images: list[_Image]
    annotations: list[Annotation]
    categories: list[_Category]


@dataclass(frozen=True)
class CocoImage:
    name: str
    source: str  # the annotation file, relative to what the user gave
    size: tuple[int, int]  # width and height
    objects: list[tuple[str, Annotation]]  # each with its category's name


def coco_files(location: Place) -> dict[str, Place]:
    """The .json files of a file, a folder or a glob."""
    found = files_in(location).items()
    return {name: file for name, file in found if file.suffix.lower() == ".json" and not is_hidden(Path(name))}


def read_coco(files: dict[str, Place]) -> list[CocoImage]:
    return [image for name, path in files.items() for image in _read(name, path)]


def _read(name: str, path: Place) -> list[CocoImage]:
    if size_of(path) > MAX_BYTES:
        raise HeadraceError(f"{name} is larger than {MAX_BYTES >> 30} GB. Split it into several COCO files.")
    try:
        file = _File.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        place, why = ".".join(map(str, error.errors()[0]["loc"][:3])), error.errors()[0]["msg"].lower()
        raise HeadraceError(f"{name} is not a COCO file of objects{f', at {place}' if place else ''}: {why}.") from None
    categories, known = {str(each.id): each.name for each in file.categories}, {str(each.id) for each in file.images}
    if len(known) < len(file.images) or len(categories) < len(file.categories):
        raise HeadraceError(f"in {name}, several images or categories have the same id.")
    objects = defaultdict(list)
    for each in file.annotations:
        if str(each.category_id) not in categories or str(each.image_id) not in known:
            raise HeadraceError(
                f"{name} has an annotation of category {each.category_id} in image {each.image_id}, "
                "and does not list both."
            )
        objects[str(each.image_id)].append((categories[str(each.category_id)], each))
    return [CocoImage(each.file_name, name, (each.width, each.height), objects[str(each.id)]) for each in file.images]


def object_mask(annotation: Annotation, width: int, height: int) -> np.ndarray:
    """Height × width, of booleans. An object without an outline gives its box."""
    require("pycocotools", "reading masks from a COCO file")
    from pycocotools import mask as masks

    outline = annotation.segmentation
    if not outline and annotation.bbox and len(annotation.bbox) == 4:
        left, top, across, down = annotation.bbox
        right, bottom = left + across, top + down
        outline = [[left, top, right, top, right, bottom, left, bottom]]
    try:
        if isinstance(outline, dict):
            if outline["size"] != [height, width]:
                raise Unreadable(f"its mask is {outline['size'][1]}×{outline['size'][0]}, and not {width}×{height}")
            is_list = isinstance(outline["counts"], list)
            if is_list and sum(outline["counts"]) != width * height:
                raise ValueError
            runs = masks.frPyObjects(outline, height, width) if is_list else outline
        elif polygons := [each for each in outline or [] if len(each) >= 6]:
            if not all(np.abs(each).max() <= 4 * max(width, height) for each in polygons):
                raise Unreadable("an outline lies far outside it")
            runs = masks.merge(masks.frPyObjects(polygons, height, width))
        else:
            return np.zeros((height, width), bool)
        mask = np.asarray(masks.decode(runs), bool)
        if mask.sum() != masks.area(runs):  # runs that stop short leave the rest undefined
            raise ValueError
        return mask
    except (KeyError, IndexError, TypeError, ValueError, OverflowError):
        raise Unreadable("the run lengths of a mask are damaged") from None
