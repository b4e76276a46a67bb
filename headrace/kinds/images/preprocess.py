"""From labelled images to a dataset."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from headrace import events
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.marks import name_marks, write_marks
from headrace.datasets.splits import Shares
from headrace.datasets.writer import DatasetWriter
from headrace.kinds.files.folders import IMAGES, report_unusable
from headrace.kinds.files.labels import LabelSource, labelled_files
from headrace.kinds.images.coco_labels import as_table
from headrace.kinds.images.decoded import DecodedImages, usual_side
from headrace.kinds.images.kind import ImagesManifest

_LARGEST_DEFAULT = 64


def preprocess(
    data: Path,
    given: Mapping[str, Path],
    source: LabelSource,
    folder: Path,
    size: int | None,
    max_unusable: float,
    shares: Shares,
    seed: int,
) -> DatasetManifest:
    with events.collecting_warnings() as warnings, tempfile.TemporaryFile() as scratch, DatasetWriter(folder) as writer:
        with as_table(source) as table:
            found = labelled_files(data, given, IMAGES, table)
        paths = [file.path for file in found.files]
        images = DecodedImages(paths, size or int(np.clip(usual_side(paths), 8, _LARGEST_DEFAULT)), scratch)
        problems = found.problems | {str(found.files[at].name): why for at, why in images.problems.items()}
        report_unusable(problems, len(paths) + len(found.problems), max_unusable)
        files = found.only(images.kept)
        splits = files.split(images.keys, shares, seed, data.name)
        image = images.write(writer, splits)
        rows = files.rows_with(images.dimensions())
        writer.add(splits, files.arrays, rows)
        write_marks(folder, name_marks(rows["file"]), splits)
        manifest = ImagesManifest(
            kind="images",
            shapes=writer.shapes([images.size, images.size, 3], list(files.arrays["labels"].shape[1:])),
            **files.manifest_fields(splits, seed),
            image=image,
            columns=rows.columns,
            warnings=warnings,
        )
        return writer.finish(manifest)
