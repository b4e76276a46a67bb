"""Naming the annotation formats that Headrace does not read, so that a refusal says what to convert."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from headrace.errors import HeadraceError
from headrace.storage.files import is_hidden
from headrace.storage.places import Place, files_in, read_range, size_of

_BYTES_READ = 1 << 16
_FILES_READ = 20  # of each extension
_TO_COCO = "which Headrace does not read. Convert them to a COCO file, and give that as `labels`"


@dataclass(frozen=True)
class _Format:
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


@contextmanager
def naming_the_format(data: Place, labels: Place | None) -> Iterator[None]:
    """Where no labels can be found in `labels`, or without it in `data`, say which format is there instead."""
    try:
        yield
    except HeadraceError as error:
        place = labels or data
        for name, known in _annotation_files(place):
            if not (labels and known is _COCO):
                raise HeadraceError(
                    f"{place} has {known.name} annotations ({name}), {known.advice}.\n{error}"
                ) from None
        raise


def _annotation_files(place: Place) -> Iterator[tuple[str, _Format]]:
    """Those among a sample of the files that are of a known format."""
    files = {name: file for name, file in files_in(place).items() if not is_hidden(Path(name))}
    for suffix in dict.fromkeys(known.suffix for known in _FORMATS):
        names = [name for name in files if name.lower().endswith(suffix)]
        for name in names[:: 1 + len(names) // _FILES_READ]:
            start = _start_of(files[name])
            for known in _FORMATS:
                if known.suffix == suffix and all(re.search(sign, start) for sign in known.signs):
                    yield name, known


def _start_of(file: Place) -> bytes:
    try:
        length = min(size_of(file), _BYTES_READ)
        return read_range(file, 0, length) if length else b""
    except OSError:  # the error that led here matters more
        return b""
