"""Reading COCO's annotation files, and drawing their objects."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from headrace.errors import HeadraceError, require
from headrace.formats.pictures import UnreadableImage
from headrace.storage.files import files_in, is_hidden
from headrace.storage.paths import AnyPath, size_of

MAX_BYTES = 1 << 30


class _Image(BaseModel):
    """One entry of a COCO file's `images`."""

    id: int | str
    file_name: str
    width: int = 0
    height: int = 0


class _Category(BaseModel):
    """One entry of a COCO file's `categories`."""

    id: int | str
    name: str


class Annotation(BaseModel):
    """One object in an image."""

    image_id: int | str
    category_id: int | str
    segmentation: list[list[float]] | dict[str, Any] | None = None  # polygons, or run lengths
    bbox: list[float] | None = None


class _File(BaseModel):
    """The lists of a COCO file that are read."""

    images: list[_Image]
    annotations: list[Annotation]
    categories: list[_Category]


@dataclass(frozen=True)
class CocoImage:
    """An image that a COCO file lists, with its objects."""

    name: str
    source: str  # the annotation file, relative to what the user gave
    size: tuple[int, int]  # width and height
    objects: list[tuple[str, Annotation]]  # each with its category's name

    @property
    def name_beside_source(self) -> str:
        """The name below the annotation file's folder. Where each folder has a file of its own, names start there."""
        return str(PurePosixPath(self.source).parent / self.name)


def coco_files(location: AnyPath) -> dict[str, AnyPath]:
    """Return the .json files of a file, a folder or a glob, by name."""
    files = files_in(location).items()
    return {name: file for name, file in files if file.suffix.lower() == ".json" and not is_hidden(Path(name))}


def read_coco(files: dict[str, AnyPath]) -> list[CocoImage]:
    """Return the images of these COCO files, in order."""
    return [image for name, path in files.items() for image in _read(name, path)]


def _read(name: str, path: AnyPath) -> list[CocoImage]:
    if size_of(path) > MAX_BYTES:
        raise HeadraceError(f"{name} is larger than {MAX_BYTES >> 30} GB. Split it into several COCO files.")
    try:
        file = _File.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][:3]))
        where = f", at {place}" if place else ""
        raise HeadraceError(f"{name} is not a COCO file of objects{where}: {first['msg'].lower()}.") from None
    category_names = {str(category.id): category.name for category in file.categories}
    image_ids = {str(image.id) for image in file.images}
    if len(image_ids) < len(file.images) or len(category_names) < len(file.categories):
        raise HeadraceError(f"in {name}, several images or categories have the same id.")
    objects = defaultdict(list)
    for annotation in file.annotations:
        category_id = str(annotation.category_id)
        image_id = str(annotation.image_id)
        if category_id not in category_names or image_id not in image_ids:
            raise HeadraceError(
                f"{name} has an annotation of category {category_id} in image {image_id}, and does not list both."
            )
        objects[image_id].append((category_names[category_id], annotation))
    return [
        CocoImage(image.file_name, name, (image.width, image.height), objects[str(image.id)]) for image in file.images
    ]


def object_mask(annotation: Annotation, width: int, height: int) -> np.ndarray:
    """Draw an object as height × width booleans. One without an outline gives its box."""
    require("pycocotools", "reading masks from a COCO file")
    from pycocotools import mask as masks

    outline = annotation.segmentation
    if not outline and annotation.bbox and len(annotation.bbox) == 4:
        left, top, box_width, box_height = annotation.bbox
        right = left + box_width
        bottom = top + box_height
        outline = [[left, top, right, top, right, bottom, left, bottom]]
    try:
        if isinstance(outline, dict):
            if outline["size"] != [height, width]:
                raise UnreadableImage(
                    f"its mask is {outline['size'][1]}×{outline['size'][0]}, and not {width}×{height}"
                )
            is_uncompressed = isinstance(outline["counts"], list)
            if is_uncompressed and sum(outline["counts"]) != width * height:
                raise ValueError
            runs = masks.frPyObjects(outline, height, width) if is_uncompressed else outline
        else:
            polygons = [polygon for polygon in outline or [] if len(polygon) >= 6]
            if not polygons:
                return np.zeros((height, width), bool)
            if not all(np.abs(polygon).max() <= 4 * max(width, height) for polygon in polygons):
                raise UnreadableImage("an outline lies far outside it")
            runs = masks.merge(masks.frPyObjects(polygons, height, width))
        mask = np.asarray(masks.decode(runs), bool)
        if mask.sum() != masks.area(runs):  # runs that stop short leave the rest undefined
            raise ValueError
        return mask
    except (KeyError, IndexError, TypeError, ValueError, OverflowError):
        raise UnreadableImage("the run lengths of a mask are damaged") from None
