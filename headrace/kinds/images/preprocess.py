"""Making a dataset from labelled images."""

from collections.abc import Mapping

import numpy as np

from headrace import events
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.moments import Moments
from headrace.datasets.splits import Shares
from headrace.datasets.writer import DatasetWriter
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.kinds.files.examples import write_shards
from headrace.kinds.files.labels import LabelSource, labelled_files
from headrace.kinds.files.listing import Tree, trees_at
from headrace.kinds.images.annotations import coco_as_table, naming_the_format
from headrace.kinds.images.decoded import DecodedImages, add_images, usual_side
from headrace.kinds.images.manifest import ImagesManifest
from headrace.kinds.images.raw_input import IMAGES
from headrace.storage.paths import AnyPath

_LARGEST_DEFAULT_SIZE = 64


def preprocess(
    data: AnyPath,
    held_out: Mapping[str, AnyPath],
    source: LabelSource,
    engine: Engine,
    destination: Destination,
    *,
    size: int | None,
    max_unusable: float,
    shares: Shares,
    seed: int,
) -> DatasetManifest:
    """Do the work of `preprocess_images`. `held_out` has the folders of `val_data` and `test_data`."""
    with events.collecting_warnings() as warnings, engine.scratch() as scratch, DatasetWriter(destination) as writer:
        folder = Tree.at(data, engine)
        with naming_the_format(data, source.labels), coco_as_table(source) as table:
            examples = labelled_files(folder, trees_at(held_out, engine), IMAGES, table)

        size = size or int(np.clip(usual_side(examples.paths, engine), 8, _LARGEST_DEFAULT_SIZE))
        images = DecodedImages(examples.paths, size, engine, scratch)
        examples.report_unusable(images.problems, max_unusable)
        split_keys = images.split_keys()
        examples.keep_only(images.readable)
        splits = examples.split(images.keys, split_keys, shares, seed, folder.name)

        examples.add_file_columns(images.size_columns())
        examples.arrays = images.arrays() | examples.arrays
        moments = Moments()
        for shard_moments in write_shards(
            writer,
            engine,
            examples,
            splits,
            sizes=images.stored_bytes(splits),
            locate_content=lambda chosen: images.locate(chosen, splits),
            add_content=add_images,
        ):
            moments.merge(shard_moments)
        manifest = ImagesManifest(
            kind="images",
            image=images.info(moments),
            **examples.manifest_fields(writer, splits, [size, size, 3]),
            split=examples.split_rule(seed),
            warnings=warnings,
        )
        return writer.finish(manifest)
