"""From labelled images to a dataset."""

from collections.abc import Mapping

import numpy as np

from headrace import events
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.marks import name_marks
from headrace.datasets.moments import Moments
from headrace.datasets.splits import Shares
from headrace.datasets.writer import DatasetWriter
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.kinds.files.folders import IMAGES, report_unusable
from headrace.kinds.files.labels import LabelSource, labelled_files
from headrace.kinds.files.layouts import naming_the_format
from headrace.kinds.files.storing import Facts, write_shards
from headrace.kinds.files.tree import Tree, trees_at
from headrace.kinds.images.coco_labels import as_table
from headrace.kinds.images.decoded import DecodedImages, usual_side
from headrace.kinds.images.kind import ImagesManifest
from headrace.storage.places import Place

_LARGEST_DEFAULT = 64


def preprocess(
    data: Place,
    given: Mapping[str, Place],
    source: LabelSource,
    engine: Engine,
    destination: Destination,
    size: int | None,
    max_unusable: float,
    shares: Shares,
    seed: int,
) -> DatasetManifest:
    with events.collecting_warnings() as warnings, engine.scratch() as scratch, DatasetWriter(destination) as writer:
        folder = Tree.at(data, engine)
        with naming_the_format(data, source.labels), as_table(source) as table:
            found = labelled_files(folder, trees_at(given, engine), IMAGES, table)
        paths = [file.path for file in found.files]
        size = size or int(np.clip(usual_side(paths, engine), 8, _LARGEST_DEFAULT))
        images = DecodedImages(paths, size, engine, scratch)
        problems = found.problems | {str(found.files[at].name): why for at, why in images.problems.items()}
        report_unusable(problems, len(paths) + len(found.problems), max_unusable)
        split_keys = images.split_keys()
        files = found.only(images.kept).with_found_group(split_keys)
        splits = files.split(images.keys, split_keys, shares, seed, folder.name)
        rows, moments = files.rows_with(images.dimensions()), Moments()
        for own in write_shards(
            writer,
            engine,
            Facts(splits, images.arrays() | files.arrays, rows, name_marks(rows["file"])),
            images.stored_bytes(splits),
            lambda chosen: images.block(chosen, splits),
            lambda reader, shard, splits, block: block.store(reader, shard, splits),
        ):
            moments.merge(own)
        image = images.info(moments)
        manifest = ImagesManifest(
            kind="images",
            shapes=writer.shapes([images.size, images.size, 3], list(files.arrays["labels"].shape[1:])),
            **files.manifest_fields(splits, seed),
            image=image,
            columns=rows.columns,
            warnings=warnings,
        )
        return writer.finish(manifest)
