"""From class folders to a dataset."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import assign_splits, with_a_test_split
from headrace.datasets.keys import Keys
from headrace.datasets.label import MAX_CLASSES, Label
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.marks import name_marks, write_marks
from headrace.datasets.splits import TEST, TRAIN, UNUSED, VALIDATION, Shares, Splits, check_split, split_by_key
from headrace.datasets.writer import DatasetWriter
from headrace.errors import HeadraceError, count, listing
from headrace.kinds.images.decoded import DecodedImages, describe_files, usual_side
from headrace.kinds.images.folders import LabelledFile, labelled_files, report_unusable
from headrace.kinds.images.kind import ImagesManifest

_LARGEST_DEFAULT = 64


def preprocess(
    data: Path,
    given: Mapping[str, Path],
    folder: Path,
    size: int | None,
    max_unusable: float,
    shares: Shares,
    seed: int,
) -> DatasetManifest:
    with events.collecting_warnings() as warnings, tempfile.TemporaryFile() as scratch, DatasetWriter(folder) as writer:
        found = labelled_files(data, given)
        paths = [file.path for file in found]
        images = DecodedImages(paths, size or int(np.clip(usual_side(paths), 8, _LARGEST_DEFAULT)), scratch)
        report_unusable({str(found[at].name): why for at, why in images.problems.items()}, len(found), max_unusable)
        files = [found[position] for position in images.kept]
        classes, codes = np.unique([file.label for file in files], return_inverse=True)
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise HeadraceError(
                f"{data} has readable images of {len(classes):,} classes; it takes 2 to {MAX_CLASSES:,}."
            )
        label, labels = Label(data.name, "classification", classes.tolist()), codes.astype(np.int32)
        events.note(f"{count(len(files), 'image')} in {len(classes)} classes: {listing(classes, 10)}")
        _warn_of_conflicts(files, images.keys, labels)
        if files[0].split is None:
            splits = split_by_key(images.keys, shares, seed, labels)
        else:
            own = with_a_test_split(np.array([file.split for file in files], np.int8), not given)
            splits = ready_made(own, [file.name for file in files], images.keys, labels, shares, seed)
        check_split(
            splits,
            shares,
            f"{data.name}, with {count(len(set(images.keys)), 'distinct image')},",
            label.classes,
            labels,
        )
        image = images.write(writer, splits)
        rows = describe_files([file.name for file in files], images).with_columns(label=pl.Series(classes[labels]))
        writer.add(splits, {"labels": labels}, rows)
        write_marks(folder, name_marks(rows["file"]), splits)
        manifest = ImagesManifest(
            kind="images",
            shapes=writer.shapes([images.size, images.size, 3], []),
            label=label.fitted(labels[splits == TRAIN]),
            split=SplitRule(by="key" if files[0].split is None else "folder", group=None, seed=seed),
            image=image,
            columns=rows.columns,
            warnings=warnings,
        )
        return writer.finish(manifest)


def ready_made(
    given: Splits, names: list[Path], keys: Keys, labels: np.ndarray | None, shares: Shares, seed: int
) -> Splits:
    """The user's own split. A split that has no folder is taken from the training images."""
    if TRAIN not in given:
        raise HeadraceError("there are validation or test folders, but no train folder with images in it.")
    # A copy of a training image would flatter the score, so the copy goes.
    copies = (given > TRAIN) & np.isin(keys, keys[given == TRAIN])
    copies |= (given == TEST) & np.isin(keys, keys[given == VALIDATION])
    if copies.any():
        shown = listing(names[position] for position in np.flatnonzero(copies))
        events.warn(f"left out {count(int(copies.sum()), 'image')} that another split holds too: {shown}.")
    return np.where(copies, UNUSED, assign_splits(given, keys, shares, seed, labels)).astype(np.int8)


def _warn_of_conflicts(files: list[LabelledFile], keys: Keys, labels: np.ndarray) -> None:
    order = np.lexsort((labels, keys))
    clashes = np.flatnonzero((keys[order][1:] == keys[order][:-1]) & (np.diff(labels[order]) != 0))
    if len(clashes):
        pairs = listing((f"{files[order[at]].name} = {files[order[at + 1]].name}" for at in clashes), 3)
        events.warn(f"the same image stands in two classes {count(len(clashes), 'time')}: {pairs}.")
