"""From images and masks to a dataset."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from headrace import events
from headrace.datasets.given_splits import assign_splits, report_shared
from headrace.datasets.label import Label
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.marks import name_marks
from headrace.datasets.moments import Moments
from headrace.datasets.shard_writer import ShardWriter
from headrace.datasets.splits import SPLITS, TRAIN, UNUSED, Shares, Splits, check_split, split_by_key
from headrace.datasets.writer import DatasetWriter
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, count, listing
from headrace.formats.pictures import Unreadable, png_bytes
from headrace.kinds.files.blocks import Reader
from headrace.kinds.files.folders import file_columns, report_unusable
from headrace.kinds.files.groups import find_group, keys_of_groups, with_individuals
from headrace.kinds.files.labelled import split_by_folders, without_copies
from headrace.kinds.files.layouts import naming_the_format
from headrace.kinds.files.storing import Facts, write_shards
from headrace.kinds.files.tree import Tree, trees_at
from headrace.kinds.images.decoded import DecodedImages, ImageBlock, usual_side
from headrace.kinds.images.kind import ImagesManifest
from headrace.kinds.masks.coco import coco_pairs
from headrace.kinds.masks.legend import Legend, MaskValues, find_legend, parse_ignore
from headrace.kinds.masks.pairing import find_pairs
from headrace.kinds.masks.survey import MaskFile, survey
from headrace.kinds.masks.voc import voc_pairs, voc_root
from headrace.storage.places import Place
from headrace.tasks.segmentation.outcome import BACKGROUND, IGNORED

_LARGEST_DEFAULT = 256


def preprocess(
    data: Place,
    given: Mapping[str, Place],
    labels: Place | None,
    engine: Engine,
    destination: Destination,
    size: int | None,
    meaning: MaskValues,
    ignore: str | None,
    max_unusable: float,
    shares: Shares,
    seed: int,
    finds_group: bool,
) -> DatasetManifest:
    ignored = parse_ignore(ignore)
    with events.collecting_warnings() as warnings, engine.scratch() as scratch, DatasetWriter(destination) as writer:
        folder, others = Tree.at(data, engine), trees_at(given, engine)
        with naming_the_format(data, labels):
            if labels:
                source = coco_pairs(folder, others, labels, scratch / "drawn")
            else:
                source = voc_pairs(folder, others) if voc_root(folder) else find_pairs(folder, others)
        found, problems = source.pairs, dict(source.problems)
        total = len(found) + len(problems)
        paths = [each.image for each in found]
        # A multiple of 16 halves evenly in any usual U-Net.
        size = size or int(np.clip(usual_side(paths, engine) // 16 * 16, 16, _LARGEST_DEFAULT))
        images = DecodedImages(paths, size, engine, scratch)
        problems |= {str(found[position].image_name): why for position, why in images.problems.items()}
        pairs = [found[position] for position in images.kept]
        files = [each.image_name for each in pairs]
        shown = np.stack([images.widths, images.heights, images.orientations], axis=1).tolist()
        masks = [
            MaskFile(each.mask, each.mask_name, (width, height), turn)
            for each, (width, height, turn) in zip(pairs, shown, strict=True)
        ]

        seen = survey(masks, False, engine)
        if by_colour := seen.census.palettes_differ:
            events.note("the masks have palettes of their own, so classes go by colour and not by index")
            seen = survey(masks, by_colour, engine)
        census, faults, unsure = seen.census, seen.faults, seen.unsure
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

        label = Label(folder.name, "segmentation", _named(legend, source.names))
        rows = pl.DataFrame(file_columns(files) | images.dimensions())
        rows = with_individuals(rows, rows["file"])
        group = find_group(rows.drop("file", "folder"), label, None) if finds_group else None
        arrays = images.arrays()
        units = images.split_keys()
        if group:
            units = arrays["groups"] = keys_of_groups(rows[group], units)

        splits = np.full(len(masks), UNUSED, np.int8)
        if pairs[0].split is None:
            splits[usable] = split_by_key(units[usable], shares, seed)
        else:
            own = split_by_folders(
                np.where(usable, [each.split for each in pairs], UNUSED).tolist(), bool(given), "image"
            )
            assert own is not None
            splits = assign_splits(own, units, shares, seed, None)
            splits = without_copies(splits, images.keys, files, "image")
            if group:
                report_shared(splits, units, f"with an '{group}' that is also", np.arange(len(units)))
        check_split(splits, shares, f"{folder.name}, with {count(int(usable.sum()), 'pair')},", [], splits)
        moments = Moments()
        counts = np.zeros(len(legend.classes), np.int64)
        for own_moments, own_counts in write_shards(
            writer,
            engine,
            Facts(splits, arrays, rows, name_marks(rows["file"])),
            images.stored_bytes(splits) + size * size,
            lambda chosen: (images.block(chosen, splits), [masks[at] for at in chosen]),
            partial(_store, legend, by_colour),
        ):
            moments.merge(own_moments)
            counts += own_counts
        image = images.info(moments)
        _announce(label, counts)
        manifest = ImagesManifest(
            kind="masks",
            shapes=writer.shapes([images.size, images.size, 3], [images.size, images.size]),
            label=Label(label.name, label.task, label.classes, counts.tolist()),
            split=SplitRule(by="key" if pairs[0].split is None else "folder", group=group, seed=seed),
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


def _store(
    legend: Legend,
    by_colour: bool,
    reader: Reader,
    shard: ShardWriter,
    splits: Splits,
    block: tuple[ImageBlock, list[MaskFile]],
) -> tuple[Moments, np.ndarray]:
    """Validation and test keep their masks at full size too. Also returns the training pixels of each class."""
    images, masks = block

    def convert(source: Path | bytes, mask: MaskFile, split: int) -> tuple[np.ndarray, bytes]:
        try:
            full = Image.fromarray(legend.apply(mask.aligned(source, by_colour).values))
        except Unreadable as error:
            raise HeadraceError(f"{mask.name} cannot be read: {error}.") from None
        small = np.asarray(full.resize((images.size, images.size), Image.Resampling.NEAREST))
        return small, b"" if split == TRAIN else png_bytes(np.asarray(full.resize(mask.size, Image.Resampling.NEAREST)))

    counts, labels = np.zeros(IGNORED + 1, np.int64), np.empty((len(masks), images.size, images.size), np.uint8)
    for at, (small, full) in enumerate(reader.map(convert, [each.file for each in masks], masks, splits)):
        labels[at] = small
        if splits[at] == TRAIN:
            counts += np.bincount(small.ravel(), minlength=IGNORED + 1)
        else:
            shard.append_blob(SPLITS[splits[at]], "masks", full)
    shard.add(splits, {"labels": labels})
    return images.store(reader, shard, splits), counts[: len(legend.classes)]


def _announce(label: Label, counts: np.ndarray) -> None:
    if np.count_nonzero(counts) < 2:
        raise HeadraceError("the training masks hold only one class. If the objects are tiny, raise `size`.")
    shares = (f"{name} ({share:.1%})" for name, share in zip(label.classes, counts / counts.sum(), strict=True))
    events.note(f"{len(counts)} classes, with their share of the training pixels: {listing(shares, 20)}")
    if absent := [name for name, pixels in zip(label.classes, counts, strict=True) if not pixels]:
        events.warn(f"no training mask has a pixel of {listing(absent)}.")
