"""Making a dataset from images and their masks."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from headrace import events
from headrace.datasets.label import Label
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.moments import Moments
from headrace.datasets.splits import SPLITS, TRAIN, UNUSED, Shares, Splits, check_split
from headrace.datasets.writer import DatasetWriter, ShardWriter
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, count, listing
from headrace.formats.pictures import UnreadableImage, png_bytes
from headrace.kinds.files.blocks import FileReader
from headrace.kinds.files.examples import (
    FileExamples,
    file_columns,
    report_unusable,
    without_held_out_copies,
    write_shards,
)
from headrace.kinds.files.labels import split_by_folders
from headrace.kinds.files.listing import FileTree, trees_at
from headrace.kinds.images.annotations import naming_the_format
from headrace.kinds.images.manifest import ImagesManifest
from headrace.kinds.images.preprocess import DecodedImages, ShardImages, add_images, usual_side
from headrace.kinds.masks.legend import (
    Legend,
    MaskFile,
    MaskValues,
    Survey,
    ValueCounts,
    find_legend,
    parse_ignore,
    survey_masks,
)
from headrace.kinds.masks.pairing import Pair, Pairing, find_pairs
from headrace.storage.paths import AnyPath
from headrace.tasks.segmentation.outcome import BACKGROUND, IGNORED

_LARGEST_DEFAULT_SIZE = 256


def preprocess(
    data: AnyPath,
    held_out: Mapping[str, AnyPath],
    labels: AnyPath | None,
    engine: Engine,
    destination: Destination,
    *,
    size: int | None,
    mask_values: MaskValues,
    ignore: str | None,
    max_unusable: float,
    shares: Shares,
    seed: int,
    finds_group: bool,
) -> DatasetManifest:
    """Find, check, split and store the images and their masks in `data`, and return the dataset's manifest.

    `held_out` has the folders of `val_data` and `test_data`. The keywords come from the inputs of `preprocess_masks`.
    """
    ignored_value = parse_ignore(ignore)
    with events.collecting_warnings() as warnings, engine.scratch() as scratch, DatasetWriter(destination) as writer:
        folder = FileTree.at(data, engine)
        held_out_folders = trees_at(held_out, engine)
        with naming_the_format(data, labels):
            pairing = find_pairs(folder, held_out_folders, labels, scratch)

        paths = [pair.image for pair in pairing.pairs]
        # A multiple of 16 halves evenly in any usual U-Net.
        size = size or int(np.clip(usual_side(paths, engine) // 16 * 16, 16, _LARGEST_DEFAULT_SIZE))
        images = DecodedImages(paths, size, engine, scratch)
        pairs = [pairing.pairs[position] for position in images.readable]
        masks = _mask_files(pairs, images)
        survey, by_colour = _survey(masks, pairs, engine)

        problems = dict(pairing.problems)
        problems |= {str(pairing.pairs[position].image_name): why for position, why in images.problems.items()}
        problems |= {str(pairs[position].mask_name): why for position, why in survey.problems.items()}
        report_unusable(problems, len(pairing.pairs) + len(pairing.problems), max_unusable)

        legend = _legend(pairing, survey.counts, mask_values, ignored_value)
        label = Label(folder.name, "segmentation", _class_names(legend, pairing.class_names))
        examples = _examples(pairs, images, label)
        splits = _split(examples, pairs, images, survey, shares, seed, finds_group, bool(held_out))

        moments = Moments()
        class_pixels = np.zeros(len(legend.classes), np.int64)
        for shard_moments, shard_class_pixels in write_shards(
            writer,
            engine,
            examples,
            splits,
            sizes=images.stored_bytes(splits) + size * size,
            locate_content=lambda chosen: (images.locate(chosen, splits), [masks[position] for position in chosen]),
            add_content=partial(_add_pairs, legend, by_colour),
        ):
            moments.merge(shard_moments)
            class_pixels += shard_class_pixels
        image = images.info(moments)
        _announce_classes(label, class_pixels)
        manifest = ImagesManifest(
            kind="masks",
            shapes=writer.shapes([size, size, 3], [size, size]),
            label=Label(label.name, label.task, label.classes, class_pixels.tolist()),
            split=examples.split_rule(seed),
            image=image,
            columns=examples.rows.columns,
            warnings=warnings,
        )
        return writer.finish(manifest)


def _mask_files(pairs: list[Pair], images: DecodedImages) -> list[MaskFile]:
    sizes = zip(images.widths.tolist(), images.heights.tolist(), strict=True)
    return [
        MaskFile(pair.mask, pair.mask_name, size, orientation)
        for pair, size, orientation in zip(pairs, sizes, images.orientations.tolist(), strict=True)
    ]


def _survey(masks: list[MaskFile], pairs: list[Pair], engine: Engine) -> tuple[Survey, bool]:
    """Survey the masks, and say whether those with a palette are read by colour and not by index."""
    survey = survey_masks(masks, by_colour=False, engine=engine)
    by_colour = survey.counts.palettes_differ
    if by_colour:
        events.note("the masks have palettes of their own, so classes go by colour and not by index")
        survey = survey_masks(masks, by_colour=True, engine=engine)
    if survey.unsure:
        names = listing(pairs[position].image_name for position in survey.unsure)
        events.warn(
            f"{count(len(survey.unsure), 'image')} had to be turned by an EXIF tag that the mask lacks: {names}. Each "
            "mask is taken as drawn on the upright image. If it was drawn on the stored pixels, remove the image's tag."
        )
    return survey, by_colour


def _legend(pairing: Pairing, counts: ValueCounts, mask_values: MaskValues, ignored_value: int | None) -> Legend:
    """Find the legend, with what the format says in place of what the user has left open."""
    if ignored_value is None:
        ignored_value = next((value for value in pairing.unlabelled if value in counts.pixels), None)
    if mask_values == "auto" and pairing.all_values_are_classes:
        mask_values = "classes"
    return find_legend(counts, mask_values, ignored_value)


def _class_names(legend: Legend, name_of: dict[int | str, str]) -> list[Any]:
    """Return the classes' names where the format has a different one for each, and else their values."""
    distinct_names = {name_of.get(value) for value in legend.classes} - {None}
    if not legend.values or len(distinct_names) < len(legend.classes):
        return legend.classes
    names = [name_of[value] for value in legend.classes]
    return [BACKGROUND if name.strip("_").lower() == BACKGROUND else name for name in names]


def _examples(pairs: list[Pair], images: DecodedImages, label: Label) -> FileExamples:
    columns = file_columns([pair.image_name for pair in pairs])
    return FileExamples(
        noun="image",
        names=columns["file"],
        label=label,
        arrays=images.arrays(),
        rows=pl.DataFrame(columns | images.size_columns()),
        usable=np.arange(len(pairs)),
        given_by="folder",
    )


def _split(
    examples: FileExamples,
    pairs: list[Pair],
    images: DecodedImages,
    survey: Survey,
    shares: Shares,
    seed: int,
    finds_group: bool,
    has_held_out: bool,
) -> Splits:
    """Group the examples, and return each one's split. Those whose mask is unusable are in none."""
    examples.add_individuals()
    if finds_group:
        examples.find_group(apart_from=["file", "folder"])
    split_keys = images.split_keys()
    examples.add_groups(split_keys)
    examples.usable = np.setdiff1d(examples.usable, list(survey.problems))
    folder_splits = [pair.split for pair in pairs]
    if folder_splits[0] is not None:
        folder_splits = [UNUSED if position in survey.problems else pair.split for position, pair in enumerate(pairs)]
    examples.given = split_by_folders(folder_splits, has_held_out, "image")
    splits = examples.assign_splits(split_keys, shares, seed)
    splits = without_held_out_copies(splits, images.keys, [pair.image_name for pair in pairs], "image")
    examples.warn_of_shared_groups(splits, article="an")
    check_split(splits, shares, f"{examples.label.name}, with {count(len(examples.usable), 'pair')},", [], splits)
    return splits


def _add_pairs(
    legend: Legend,
    by_colour: bool,
    reader: FileReader,
    shard: ShardWriter,
    splits: Splits,
    content: tuple[ShardImages, list[MaskFile]],
) -> tuple[Moments, np.ndarray]:
    """Add a shard's images and masks. Validation and test keep their masks at full size too.

    Returns:
        The moments of the training images, and the training pixels of each class.
    """
    images, masks = content

    def convert(source: Path | bytes, mask: MaskFile, split: int) -> tuple[np.ndarray, bytes]:
        try:
            positions = Image.fromarray(legend.apply(mask.read_aligned(source, by_colour).values))
        except UnreadableImage as error:
            raise HeadraceError(f"{mask.name} cannot be read: {error}.") from None
        small = np.asarray(positions.resize((images.size, images.size), Image.Resampling.NEAREST))
        if split == TRAIN:
            return small, b""
        return small, png_bytes(np.asarray(positions.resize(mask.image_size, Image.Resampling.NEAREST)))

    class_pixels = np.zeros(IGNORED + 1, np.int64)
    labels = np.empty((len(masks), images.size, images.size), np.uint8)
    for position, (small, full_png) in enumerate(reader.map(convert, [mask.file for mask in masks], masks, splits)):
        labels[position] = small
        if splits[position] == TRAIN:
            class_pixels += np.bincount(small.ravel(), minlength=IGNORED + 1)
        else:
            shard.append_blob(SPLITS[splits[position]], "masks", full_png)
    shard.add(splits, {"labels": labels})
    return add_images(reader, shard, splits, images), class_pixels[: len(legend.classes)]


def _announce_classes(label: Label, class_pixels: np.ndarray) -> None:
    if np.count_nonzero(class_pixels) < 2:
        raise HeadraceError("the training masks hold only one class. If the objects are tiny, raise `size`.")
    shares = class_pixels / class_pixels.sum()
    shown = listing((f"{name} ({share:.1%})" for name, share in zip(label.classes, shares, strict=True)), 20)
    events.note(f"{len(class_pixels)} classes, with their share of the training pixels: {shown}")
    absent = [name for name, pixels in zip(label.classes, class_pixels, strict=True) if not pixels]
    if absent:
        events.warn(f"no training mask has a pixel of {listing(absent)}.")
