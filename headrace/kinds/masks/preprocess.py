"""From images and masks to a dataset."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from PIL import Image, ImageOps

from headrace import events
from headrace.datasets.given_splits import assign_splits
from headrace.datasets.label import Label
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.marks import name_marks, write_marks
from headrace.datasets.splits import SPLITS, TRAIN, UNUSED, Shares, check_split, split_by_key
from headrace.datasets.writer import DatasetWriter
from headrace.engines.engine import LOCAL
from headrace.errors import HeadraceError, count, listing
from headrace.formats.pictures import ORIENTATION, Unreadable, png_bytes
from headrace.kinds.files.folders import file_columns, report_unusable
from headrace.kinds.files.labelled import split_by_folders, without_copies
from headrace.kinds.images.decoded import DecodedImages, usual_side
from headrace.kinds.images.kind import ImagesManifest
from headrace.kinds.masks.coco import coco_pairs
from headrace.kinds.masks.legend import Census, Legend, Mask, MaskValues, find_legend, parse_ignore, read_mask
from headrace.kinds.masks.pairing import find_pairs
from headrace.kinds.masks.voc import voc_pairs, voc_root
from headrace.tasks.segmentation.outcome import BACKGROUND, IGNORED

_LARGEST_DEFAULT = 256


def preprocess(
    data: Path,
    given: Mapping[str, Path],
    labels: Path | None,
    folder: Path,
    size: int | None,
    meaning: MaskValues,
    ignore: str | None,
    max_unusable: float,
    shares: Shares,
    seed: int,
) -> DatasetManifest:
    ignored = parse_ignore(ignore)
    with (
        events.collecting_warnings() as warnings,
        tempfile.TemporaryFile() as scratch,
        tempfile.TemporaryDirectory(prefix="headrace-") as drawn,
        DatasetWriter(folder) as writer,
    ):
        if labels:
            source = coco_pairs(data, given, labels, Path(drawn))
        else:
            source = voc_pairs(data, given) if voc_root(data) else find_pairs(data, given)
        found, problems = source.pairs, dict(source.problems)
        total = len(found) + len(problems)
        paths = [each.image for each in found]
        # A multiple of 16 halves evenly in any usual U-Net.
        images = DecodedImages(paths, size or int(np.clip(usual_side(paths) // 16 * 16, 16, _LARGEST_DEFAULT)), scratch)
        problems |= {str(found[position].image_name): why for position, why in images.problems.items()}
        pairs = [found[position] for position in images.kept]
        masks, files = [each.mask for each in pairs], [each.image_name for each in pairs]

        census, faults, unsure = _survey(masks, images, by_colour=False)
        if by_colour := census.palettes_differ:
            events.note("the masks have palettes of their own, so classes go by colour and not by index")
            census, faults, unsure = _survey(masks, images, by_colour)
        if unsure:
            names = listing(files[at] for at in unsure)
            events.warn(
                f"{count(len(unsure), 'image')} had to be turned by an EXIF tag "
                f"that the mask lacks: {names}. Each mask is "
                "taken as drawn on the upright image. If it was drawn on the stored pixels, remove the image's tag."
            )
        problems |= {str(pairs[at].mask_name): why for at, why in faults.items()}
        usable = ~np.isin(np.arange(len(masks)), list(faults))
        report_unusable(problems, total, max_unusable)
        ignored = (
            next((each for each in source.unlabelled if each in census.pixels), None) if ignore is None else ignored
        )
        legend = find_legend(census, "classes" if source.are_exact and meaning == "auto" else meaning, ignored)

        splits = np.full(len(masks), UNUSED, np.int8)
        if pairs[0].split is None:
            splits[usable] = split_by_key(images.keys[usable], shares, seed)
        else:
            own = split_by_folders(
                np.where(usable, [each.split for each in pairs], UNUSED).tolist(), bool(given), "image"
            )
            assert own is not None
            splits = without_copies(assign_splits(own, images.keys, shares, seed, None), images.keys, files, "image")
        label = Label(data.name, "segmentation", _named(legend, source.names))
        check_split(splits, shares, f"{data.name}, with {count(int(usable.sum()), 'pair')},", [], splits)
        image = images.write(writer, splits)
        counts = _write_masks(writer, masks, images, splits, legend, by_colour)
        _announce(label, counts)
        rows = pl.DataFrame(file_columns(files) | images.dimensions())
        writer.add(splits, {}, rows)
        write_marks(folder, name_marks(rows["file"]), splits)
        manifest = ImagesManifest(
            kind="masks",
            shapes=writer.shapes([images.size, images.size, 3], [images.size, images.size]),
            label=Label(label.name, label.task, label.classes, counts.tolist()),
            split=SplitRule(by="key" if pairs[0].split is None else "folder", group=None, seed=seed),
            image=image,
            columns=rows.columns,
            warnings=warnings,
        )
        return writer.finish(manifest)


def _named(legend: Legend, names: dict[int | str, str]) -> list[Any]:
    """The classes' names, where the source has a different one for each."""
    if not legend.values or len({names.get(each) for each in legend.classes} - {None}) < len(legend.classes):
        return legend.classes
    return [BACKGROUND if names[each].strip("_").lower() == BACKGROUND else names[each] for each in legend.classes]


def _aligned(path: Path, images: DecodedImages, at: int, by_colour: bool) -> Mask:
    """A mask, turned like its image if it was drawn on the image as stored and not as shown."""
    mask, (width, height) = read_mask(path, by_colour), images.sizes[at]
    values = mask.values

    def fits(shape: tuple[int, ...]) -> bool:
        return abs(shape[1] * height - shape[0] * width) <= max(width, height, *shape)  # to a pixel

    if not fits(values.shape) and images.orientations[at] >= 5 and fits(values.shape[::-1]):
        stored = Image.fromarray(values)
        stored.getexif()[ORIENTATION] = images.orientations[at]
        values = np.asarray(ImageOps.exif_transpose(stored))
    if not fits(values.shape):
        raise Unreadable(f"it is {values.shape[1]}×{values.shape[0]}, but its image is {width}×{height}")
    return replace(mask, values=values)


def _survey(masks: list[Path], images: DecodedImages, by_colour: bool) -> tuple[Census, dict[int, str], list[int]]:
    """Also why each unusable mask is so, and the masks that would fit their image either way up."""

    def one(at: int) -> tuple[Census, bool] | str:
        try:
            mask = _aligned(masks[at], images, at, by_colour)
        except Unreadable as error:
            return str(error)
        turn, (width, height) = images.orientations[at], images.sizes[at]
        return Census.of(mask), turn > 1 and mask.orientation == 1 and (turn < 5 or width == height)

    census, faults, unsure = Census(), {}, []
    for at, result in enumerate(LOCAL.map_each(one, range(len(masks)), "masks")):
        if isinstance(result, str):
            faults[at] = result
        else:
            census.add(result[0])
            unsure += [at] if result[1] else []
    return census, faults, unsure


def _write_masks(
    writer: DatasetWriter, masks: list[Path], images: DecodedImages, splits: np.ndarray, legend: Legend, by_colour: bool
) -> np.ndarray:
    """Validation and test keep their masks at full size too. Returns the training pixels of each class."""

    def convert(at: int) -> tuple[np.ndarray, bytes]:
        full = Image.fromarray(legend.apply(_aligned(masks[at], images, at, by_colour).values))
        small = np.asarray(full.resize((images.size, images.size), Image.Resampling.NEAREST))
        return small, b"" if splits[at] == TRAIN else png_bytes(
            np.asarray(full.resize(images.sizes[at], Image.Resampling.NEAREST))
        )

    counts, used = np.zeros(IGNORED + 1, np.int64), np.flatnonzero(splits != UNUSED).tolist()
    for at, (small, full) in zip(used, LOCAL.map_each(convert, used, "writing"), strict=True):
        writer.add(splits[at : at + 1], {"labels": small[None]})
        if splits[at] == TRAIN:
            counts += np.bincount(small.ravel(), minlength=IGNORED + 1)
        else:
            writer.append_blob(SPLITS[splits[at]], "masks", full)
    return counts[: len(legend.classes)]


def _announce(label: Label, counts: np.ndarray) -> None:
    if np.count_nonzero(counts) < 2:
        raise HeadraceError("the training masks hold only one class. If the objects are tiny, raise `size`.")
    shares = (f"{name} ({share:.1%})" for name, share in zip(label.classes, counts / counts.sum(), strict=True))
    events.note(f"{len(counts)} classes, with their share of the training pixels: {listing(shares, 20)}")
    if absent := [name for name, pixels in zip(label.classes, counts, strict=True) if not pixels]:
        events.warn(f"no training mask has a pixel of {listing(absent)}.")
