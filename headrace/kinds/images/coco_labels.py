"""A COCO file as a table of labels: each image has the categories of its objects."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

import polars as pl

from headrace import events
from headrace.datasets.class_names import merge_spellings
from headrace.datasets.given_splits import splits_by_name
from headrace.datasets.splits import SPLITS
from headrace.formats.coco import CocoImage, coco_files, read_coco
from headrace.kinds.files.labels import LabelSource
from headrace.storage.places import Place


def read_categories(files: dict[str, Place]) -> list[CocoImage]:
    """The images of COCO files, with one spelling for each category."""
    images = read_coco(files)
    class_of = merge_spellings(Counter(name for image in images for name, _ in image.objects), "categories")
    return [replace(image, objects=[(class_of[name], drawn) for name, drawn in image.objects]) for image in images]


@contextmanager
def as_table(source: LabelSource) -> Iterator[LabelSource]:
    files = coco_files(source.labels) if source.labels else {}
    if not files:
        yield source
        return
    images = read_categories(files)
    tags = [sorted({name for name, _ in image.objects}) for image in images]
    task = source.task if source.task != "auto" else "classification" if {*map(len, tags)} == {1} else "multilabel"
    events.note(f"each image has the categories of its objects in {', '.join(files)}, for the task {task}")
    # Where each folder has a file of its own, names start there.
    folders = [PurePosixPath(image.source).parent for image in images]
    names = [str(folder / image.name) for folder, image in zip(folders, images, strict=True)]
    table = pl.DataFrame(
        {"image": names, "label": tags if task == "multilabel" else [" + ".join(each) for each in tags]}
    )
    if not source.split and (named := splits_by_name(list(files))):
        by_file = {name: SPLITS[split or 0] for name, split in zip(files, named, strict=True)}
        table, source = (
            table.with_columns(split=pl.Series([by_file[each.source] for each in images])),
            replace(source, split="split"),
        )
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        table.write_parquet(path := Path(scratch, Path(next(iter(files))).name))
        yield replace(source, labels=path, path="image", label="label", task=task)
