"""From class folders to a dataset."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from headrace import events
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
    data: Path, folder: Path, size: int | None, max_unusable: float, shares: Shares, seed: int
) -> DatasetManifest:
    with events.collecting_warnings() as warnings, tempfile.TemporaryFile() as scratch, DatasetWriter(folder) as writer:
        found = labelled_files(data)
        paths = [data / file.name for file in found]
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
            splits = _ready_made(files, images.keys, labels, shares, seed)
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


def _ready_made(files: list[LabelledFile], keys: Keys, labels: np.ndarray, shares: Shares, seed: int) -> Splits:
    """The folders' own split. A split that has no folder is taken from the training images."""
    splits = np.array([file.split for file in files], np.int8)
    if TRAIN not in splits:
        raise HeadraceError("there are validation or test folders, but no train folder with class folders in it.")
    if TEST not in splits and VALIDATION in splits:
        splits[splits == VALIDATION] = TEST
        events.note("there is no test folder, so the validation folder serves as the test split")
    # A copy of a training image would flatter the score, so the copy goes.
    copies = (splits != TRAIN) & np.isin(keys, keys[splits == TRAIN])
    copies |= (splits == TEST) & np.isin(keys, keys[splits == VALIDATION])
    if copies.any():
        names = listing(files[position].name for position in np.flatnonzero(copies))
        events.warn(f"left out {count(int(copies.sum()), 'image')} that another split holds too: {names}.")
    wanted = [split for split in shares.splits if split not in splits]
    splits[copies] = UNUSED
    training = splits == TRAIN
    if TEST in wanted:
        splits[training] = split_by_key(keys[training], shares, seed, labels[training])
    elif wanted:
        drawn = split_by_key(keys[training], Shares(shares.validation, 0), seed, labels[training])
        splits[training] = np.where(drawn == TEST, VALIDATION, TRAIN)
        events.note("the validation split is drawn from the train folder")
    return splits


def _warn_of_conflicts(files: list[LabelledFile], keys: Keys, labels: np.ndarray) -> None:
    order = np.lexsort((labels, keys))
    clashes = np.flatnonzero((keys[order][1:] == keys[order][:-1]) & (np.diff(labels[order]) != 0))
    if len(clashes):
        pairs = listing((f"{files[order[at]].name} = {files[order[at + 1]].name}" for at in clashes), 3)
        events.warn(f"the same image stands in two classes {count(len(clashes), 'time')}: {pairs}.")
