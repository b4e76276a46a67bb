"""From class folders to a dataset."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from headrace import events
from headrace.data.keys import Keys
from headrace.data.pictures.folders import LabelledFile, labelled_files, report_unusable
from headrace.data.pictures.images import DecodedImages, describe_files, usual_side
from headrace.data.splits import TEST, TRAIN, UNUSED, VALIDATION, Shares, Sides, check_split, split_by_key
from headrace.data.target import MAX_CLASSES, Target
from headrace.data.writer import DatasetWriter
from headrace.errors import HeadraceError, count, listing

from ..common import Prepared

_LARGEST_DEFAULT = 64


def preprocess(data: Path, folder: Path, size: int | None, max_unusable: float, shares: Shares, seed: int) -> Prepared:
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
        target, labels = Target(data.name, "classification", classes.tolist()), codes.astype(np.int32)
        events.note(f"{count(len(files), 'image')} in {len(classes)} classes: {listing(classes, 10)}")
        _warn_of_conflicts(files, images.keys, labels)
        if files[0].side is None:
            sides = split_by_key(images.keys, shares, seed, labels)
        else:
            sides = _ready_made(files, images.keys, labels, shares, seed)
        check_split(
            sides, shares, f"{data.name}, with {count(len(set(images.keys)), 'distinct image')},", target, labels
        )
        image = images.write(writer, sides)
        rows = describe_files([file.name for file in files], images).with_columns(label=pl.Series(classes[labels]))
        writer.add(sides, {"labels": labels}, rows)
        content = {"split": {"by": "key" if files[0].side is None else "folder", "group": None, "seed": seed}}
        shapes = writer.finish(
            "images",
            target.fitted(labels[sides == TRAIN]),
            [images.size, images.size, 3],
            [],
            {**content, "image": image, "columns": rows.columns, "warnings": warnings},
        )
        return Prepared(shapes, target.classes)


def _ready_made(files: list[LabelledFile], keys: Keys, labels: np.ndarray, shares: Shares, seed: int) -> Sides:
    """The folders' own split. A part that has no folder is taken from the training images."""
    sides = np.array([file.side for file in files], np.int8)
    if TRAIN not in sides:
        raise HeadraceError("there are validation or test folders, but no train folder with class folders in it.")
    if TEST not in sides and VALIDATION in sides:
        sides[sides == VALIDATION] = TEST
        events.note("there is no test folder, so the validation folder serves as the test part")
    # A copy of a training image would flatter the score, so the copy goes.
    copies = (sides != TRAIN) & np.isin(keys, keys[sides == TRAIN])
    copies |= (sides == TEST) & np.isin(keys, keys[sides == VALIDATION])
    if copies.any():
        names = listing(files[position].name for position in np.flatnonzero(copies))
        events.warn(f"left out {count(int(copies.sum()), 'image')} that another part holds too: {names}.")
    wanted = [side for side in shares.sides if side not in sides]
    sides[copies] = UNUSED
    training = sides == TRAIN
    if TEST in wanted:
        sides[training] = split_by_key(keys[training], shares, seed, labels[training])
    elif wanted:
        drawn = split_by_key(keys[training], Shares(shares.validation, 0), seed, labels[training])
        sides[training] = np.where(drawn == TEST, VALIDATION, TRAIN)
        events.note("the validation part is drawn from the train folder")
    return sides


def _warn_of_conflicts(files: list[LabelledFile], keys: Keys, labels: np.ndarray) -> None:
    order = np.lexsort((labels, keys))
    clashes = np.flatnonzero((keys[order][1:] == keys[order][:-1]) & (np.diff(labels[order]) != 0))
    if len(clashes):
        pairs = listing((f"{files[order[at]].name} = {files[order[at + 1]].name}" for at in clashes), 3)
        events.warn(f"the same image stands in two classes {count(len(clashes), 'time')}: {pairs}.")
