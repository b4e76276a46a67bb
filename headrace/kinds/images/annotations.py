"""Annotation files: reading COCO's as a table of labels, and naming the other formats, to say what to convert."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from headrace import events
from headrace.datasets.given_splits import splits_by_name
from headrace.datasets.label import merge_spellings
from headrace.datasets.splits import SPLITS, TRAIN
from headrace.errors import HeadraceError
from headrace.formats.coco import CocoImage, coco_files, read_coco
from headrace.kinds.files.labels import LabelSource
from headrace.storage.files import files_in, is_hidden
from headrace.storage.paths import AnyPath, read_range, size_of

_BYTES_READ = 1 << 16
_FILES_READ = 20  # of each extension
_TO_COCO = "which Headrace does not read. Convert them to a COCO file, and give that as `labels`"


@dataclass(frozen=True)
class _Format:
    """A format of annotations, and how its files are recognised."""

    name: str
    suffix: str
    signs: tuple[bytes, ...]  # patterns that the start of each of its files holds
    advice: str = _TO_COCO


_LABELME = _Format(
    "LabelMe JSON",
    ".json",
    (rb'"shapes"\s*:\s*\[',),
    "which Headrace does not read. Convert them with labelme2coco or labelme2voc, and give a COCO file as `labels` or "
    "the Pascal VOC folder as `data`",
)
_COCO = _Format(
    "COCO",
    ".json",
    (rb'"(images|annotations)"\s*:\s*\[', rb'"(file_name|category_id)"'),
    "so give that file as `labels`",
)
_FORMATS = (
    _Format("YOLO", ".txt", (rb"\A\W*\d+(\.0+)?([ \t]+-?([01](\.\d*)?|\.\d+)(e-\d+)?){4,}",)),
    _Format("YOLO", ".yaml", (rb"(?m)^names:", rb"(?m)^(train|val|nc):")),
    _Format("KITTI", ".txt", (rb"\A[A-Za-z_]+( -?[\d.]+){14}",)),
    _LABELME,
    _Format("VGG Image Annotator (VIA)", ".json", (rb'"(shape_attributes|_via_settings)"',)),
    _Format("Label Studio", ".json", (rb'"(from_name|rectanglelabels|polygonlabels|annotation_id)"',)),
    _Format("Supervisely", ".json", (rb'"classTitle"',)),
    _Format("Create ML", ".json", (rb'"annotations"', rb'"coordinates"', rb'"image(filename)?"')),
    _Format("Cityscapes polygon", ".json", (rb'"imgHeight"',)),
    _COCO,
    _Format("Pascal VOC XML", ".xml", (rb"<annotation[\s>]", rb"<bndbox>")),
    _Format("LabelMe XML", ".xml", (rb"<annotation[\s>]", rb"<polygon>")),
    _Format("CVAT XML", ".xml", (rb"<annotations>",)),
)


def read_coco_images(files: dict[str, AnyPath]) -> list[CocoImage]:
    """Read the images of COCO files, with one spelling for each category."""
    images = read_coco(files)
    class_of = merge_spellings(Counter(name for image in images for name, _ in image.objects), "categories")
    return [
        replace(image, objects=[(class_of[name], annotation) for name, annotation in image.objects]) for image in images
    ]


def splits_of_coco_files(files: dict[str, AnyPath]) -> dict[str, int]:
    """Return each file's split, or nothing if their names give none. A file that names no split is for training."""
    splits = splits_by_name(list(files))
    if not splits:
        return {}
    return {name: split or TRAIN for name, split in zip(files, splits, strict=True)}


@contextmanager
def coco_as_table(source: LabelSource) -> Iterator[LabelSource]:
    """If the labels are COCO files, put a table in their place, where each image has its objects' categories."""
    files = coco_files(source.labels) if source.labels else {}
    if not files:
        yield source
        return
    images = read_coco_images(files)
    tags = [sorted({name for name, _ in image.objects}) for image in images]
    task = source.task
    if task == "auto":
        task = "classification" if set(map(len, tags)) == {1} else "multilabel"
    events.note(f"each image has the categories of its objects in {', '.join(files)}, for the task {task}")
    labels = tags if task == "multilabel" else [" + ".join(image_tags) for image_tags in tags]
    table = pl.DataFrame({"image": [image.name_beside_source for image in images], "label": labels})
    split_of_file = {} if source.split else splits_of_coco_files(files)
    if split_of_file:
        table = table.with_columns(split=pl.Series([SPLITS[split_of_file[image.source]] for image in images]))
        source = replace(source, split="split")
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        path = Path(scratch, Path(next(iter(files))).name)  # so that messages name the user's file
        table.write_parquet(path)
        yield replace(source, labels=path, path="image", label="label", task=task)


@contextmanager
def naming_the_format(data: AnyPath, labels: AnyPath | None) -> Iterator[None]:
    """Where no labels can be found in `labels`, or without it in `data`, say which format is there instead."""
    try:
        yield
    except HeadraceError as error:
        searched = labels or data
        for name, known in _annotation_files(searched):
            if not (labels and known is _COCO):
                raise HeadraceError(
                    f"{searched} has {known.name} annotations ({name}), {known.advice}.\n{error}"
                ) from None
        raise


def _annotation_files(path: AnyPath) -> Iterator[tuple[str, _Format]]:
    """Yield the name and format of each recognised file, among a sample of the files at `path`."""
    files = {name: file for name, file in files_in(path).items() if not is_hidden(Path(name))}
    for suffix in dict.fromkeys(known.suffix for known in _FORMATS):
        names = [name for name in files if name.lower().endswith(suffix)]
        for name in names[:: 1 + len(names) // _FILES_READ]:
            start = _start_of(files[name])
            for known in _FORMATS:
                if known.suffix == suffix and all(re.search(sign, start) for sign in known.signs):
                    yield name, known


def _start_of(file: AnyPath) -> bytes:
    try:
        length = min(size_of(file), _BYTES_READ)
        return read_range(file, 0, length) if length else b""
    except OSError:  # the error that led here matters more
        return b""
