"""Labelling files, by their class folders or by a table that names them.

`labelled_files` does this for images and sounds. Folders may also give the split: there is then a folder for each class
under train, validation and test.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import (
    NO_SPLIT,
    SPLIT_NAMES,
    SPLIT_OF_INPUT,
    given_splits,
    splits_by_name,
    with_a_test_split,
)
from headrace.datasets.keys import Keys, hash_texts
from headrace.datasets.label import MAX_CLASSES, Label, check_weights, merge_spellings, read_weights
from headrace.datasets.row_identity import group_keys
from headrace.datasets.splits import NO_COLUMN, TRAIN, Shares, Splits
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import as_text
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.kinds.files.examples import FileExamples, file_columns, report_unusable, without_held_out_copies
from headrace.kinds.files.listing import FileIndex, FileTree, FileType, path_text
from headrace.kinds.table.labels import TaskChoice, label_options, read_labels
from headrace.kinds.table.roles import Roles
from headrace.storage.paths import AnyPath

SUBFOLDER = "subfolder"  # as `group`, and as a column: the folder inside a file's class folder

_IMAGE_FOLDERS = {"images", "jpegimages"}
_MASK_FOLDERS = {"masks", "labels", "annotations", "segmentationclass"}
_ROWS_TRIED = 200  # to find the column that names the files
_LABEL_COLUMNS = ("label", "labels", "class", "tags")
_FEW_CONFLICTS = 5
_MOST_CONFLICTS = 0.2  # of the distinct files


@dataclass(frozen=True)
class LabelSource:
    """Where the labels come from. The fields are the preprocess components' inputs of the same names."""

    labels: AnyPath | None = None
    label: str | None = None
    path: str | None = None
    task: TaskChoice = "auto"
    group: str | None = None
    split: str | None = None
    weight: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class FoundFile:
    """A file, with the class and the split that its folders give it."""

    path: AnyPath
    name: Path  # relative to the data folder
    label: str  # its class folder, if it is read by one
    split: int | None
    subfolder: str = ""  # what lies between the class folder and the file


@dataclass(kw_only=True)
class LabelledFiles(FileExamples):
    """Examples with their files. A kind reads the files, and calls `report_unusable`, `keep_only` and `split`.

    Attributes:
        missing: The names in the table of labels that no file has, each with its problem.
        finds_group: Whether the user has left `group` open.
    """

    files: list[FoundFile]
    missing: dict[str, str]
    finds_group: bool

    @property
    def paths(self) -> list[AnyPath]:
        """The files' paths, in the examples' order."""
        return [file.path for file in self.files]

    def report_unusable(self, problems: dict[int, str], max_unusable: float) -> None:
        """Name the missing files and those with `problems`, by position, or stop if they are too many."""
        unreadable = {str(self.files[position].name): problem for position, problem in problems.items()}
        report_unusable(self.missing | unreadable, len(self.files) + len(self.missing), max_unusable)

    def keep_only(self, positions: np.ndarray) -> None:
        """Keep the files that could be read, and the classes that they have."""
        self.files = [self.files[position] for position in positions]
        self.names = [self.names[position] for position in positions]
        self.arrays = {name: values[positions] for name, values in self.arrays.items()}
        self.rows = self.rows[positions.tolist(), :]
        self.usable = np.arange(len(positions))
        if self.given is not None:
            self.given = self.given[positions]
        if self.label.task == "classification":
            self._drop_absent_classes()

    def split(self, keys: Keys, split_keys: Keys, shares: Shares, seed: int, source: str) -> Splits:
        """Return each file's split, by its group or else by its content.

        Equal files share their `keys`, and near copies their `split_keys`. `source` names the data in a message.
        """
        self.add_individuals()
        if self.finds_group:
            self.find_group(apart_from=[self.label.name, self.weight])
            self.add_groups(split_keys)
        if self.label.task == "classification":
            self._check_conflicts(keys)
        splits = self.assign_splits(split_keys, shares, seed)
        splits = without_held_out_copies(splits, keys, [file.name for file in self.files], self.noun)
        self.warn_of_shared_groups(splits)
        self.check_splits(splits, split_keys, shares, source)
        if self.weight:
            check_weights(self.arrays["weights"], splits, self.weight)
        return splits

    def add_file_columns(self, measured: dict[str, Any]) -> None:
        """Put `file`, `folder` and the `measured` columns before the rows' own.

        `file` is always the file's name. In place of any other, a column of the user's with that name is kept.
        """
        users_columns = self.rows.rename({"file": "file (as labelled)"}, strict=False)
        columns = file_columns([file.name for file in self.files]) | measured
        added = {name: values for name, values in columns.items() if name not in users_columns.columns}
        self.rows = pl.DataFrame(added).hstack(users_columns)

    def _drop_absent_classes(self) -> None:
        present, codes = np.unique(self.arrays["labels"], return_inverse=True)
        if not 2 <= len(present) <= MAX_CLASSES:
            raise HeadraceError(
                f"there are readable {self.noun}s of {len(present):,} classes; it takes 2 to {MAX_CLASSES:,}."
            )
        self.label = replace(self.label, classes=[self.label.classes[code] for code in present])
        self.arrays["labels"] = codes.astype(np.int32)
        events.note(f"{count(len(codes), self.noun)} in {len(present)} classes: {listing(self.label.classes, 10)}")

    def _check_conflicts(self, keys: Keys) -> None:
        """Warn of a few files in two classes, which are mistakes like any wrong label. Refuse many: classes overlap."""
        labels = self.arrays["labels"]
        order = np.lexsort((labels, keys))
        is_same_file = keys[order][1:] == keys[order][:-1]
        conflicts = np.flatnonzero(is_same_file & (np.diff(labels[order]) != 0))
        if not len(conflicts):
            return
        firsts = order[conflicts]
        seconds = order[conflicts + 1]
        pairs = (f"{self.files[a].name} = {self.files[b].name}" for a, b in zip(firsts, seconds, strict=True))
        text = f"the same {self.noun} stands in two classes {count(len(conflicts), 'time')}: {listing(pairs, 3)}."
        if len(np.unique(keys[firsts])) > max(_FEW_CONFLICTS, _MOST_CONFLICTS * len(np.unique(keys))):
            raise HeadraceError(
                f"{text} Remove the copies. If one {self.noun} can have several classes, list them as a;b in a table "
                "for `labels`, and set `task` to multilabel."
            )
        events.warn(text)


@dataclass(frozen=True)
class _Labels:
    """What a table says in each of its rows, or what the folders say of each file. See `FileExamples`."""

    label: Label
    arrays: dict[str, np.ndarray]
    rows: pl.DataFrame
    given: Splits | None
    group: str | None
    weight: str | None = None

    def take(self, rows: list[int]) -> "_Labels":
        arrays = {name: values[rows] for name, values in self.arrays.items()}
        given = None if self.given is None else self.given[rows]
        return replace(self, arrays=arrays, rows=self.rows[rows, :], given=given)


def labelled_files(
    data: FileTree, held_out: Mapping[str, FileTree], file_type: FileType, source: LabelSource
) -> LabelledFiles:
    """Find the files and their labels. `held_out` has the folders of `val_data` and `test_data`."""
    noun = file_type.noun
    files = find_files(data, held_out, file_type, in_classes=not source.labels)
    finds_group = source.group is None
    if source.group == NO_COLUMN:
        source = replace(source, group=None)
    missing: dict[str, str] = {}
    if source.labels:
        table = TableSource(source.labels, source.encoding)
        files, labels, missing = _from_table(files, table, source, noun, bool(held_out))
    else:
        labels = _from_folders(files, data.name, source, noun, bool(held_out))
    return LabelledFiles(
        noun=noun,
        names=[path_text(file.name) for file in files],
        label=labels.label,
        arrays=labels.arrays,
        rows=labels.rows,
        usable=np.arange(len(files)),
        given=labels.given,
        given_by="given" if files[0].split is None else "folder",
        group=labels.group,
        weight=labels.weight,
        files=files,
        missing=missing,
        finds_group=finds_group,
    )


# What the folders say


def find_files(
    data: FileTree, held_out: Mapping[str, FileTree], file_type: FileType, in_classes: bool
) -> list[FoundFile]:
    """List the files of `data`, and then of `held_out`, which has the folders of `val_data` and `test_data`.

    With `in_classes`, each file must lie in a folder that names its class.
    """

    def files_of(folder: FileTree, fewest_classes: int) -> list[FoundFile]:
        if in_classes:
            return _in_class_folders(folder, file_type, fewest_classes)
        return _in_any_folders(folder, file_type)

    files = files_of(data, fewest_classes=2)
    if not held_out:
        return files
    for input_name, folder in held_out.items():
        split = SPLIT_OF_INPUT[input_name]
        added = files_of(folder, fewest_classes=1)
        if added[0].split is not None or any(file.split == split for file in files):
            inside = " with class folders in it" if in_classes else ""
            raise HeadraceError(f"give either `{input_name}`{inside}, or a folder for that split in `data`.")
        files += [replace(file, name=input_name / file.name, split=split) for file in added]
    return [replace(file, split=file.split or TRAIN) for file in files]


def split_by_folders(splits: list[int | None], has_held_out: bool, noun: str) -> Splits | None:
    """Return the user's own split from the one of each file's folder, or None if the folders give none."""
    if splits[0] is None:
        return None
    if TRAIN not in splits:
        raise HeadraceError(f"there are validation or test folders, but no train folder with {noun}s in it.")
    return with_a_test_split(np.array(splits, np.int8), not has_held_out)


def _wrapping_depth(names: list[Path]) -> int:
    """Count the folders around all the files that say nothing, as an unpacked archive often has one."""
    depth = 0
    while len({name.parts[depth] for name in names}) == 1 and all(len(name.parts) > depth + 2 for name in names):
        depth += 1
    return depth


def _in_any_folders(folder: FileTree, file_type: FileType) -> list[FoundFile]:
    paths = file_type.in_folder(folder)
    names = list(paths)
    depth = _wrapping_depth(names)
    splits = [SPLIT_NAMES.get(name.parts[depth].lower()) for name in names]
    if None in splits or len(set(splits)) == 1:
        splits = [None] * len(names)
    return [FoundFile(paths[name], name, "", split) for name, split in zip(names, splits, strict=True)]


def _in_class_folders(folder: FileTree, file_type: FileType, fewest_classes: int) -> list[FoundFile]:
    noun = file_type.noun
    paths = file_type.in_folder(folder)
    names = list(paths)
    depth = _wrapping_depth(names)
    top_folders = {name.parts[depth].lower() for name in names if len(name.parts) > depth + 1}
    has_split_folders = top_folders <= SPLIT_NAMES.keys() and any(len(name.parts) > depth + 2 for name in names)
    class_depth = depth + 1 if has_split_folders else depth

    files = []
    loose = []
    for name in names:
        if len(name.parts) <= class_depth + 1:
            loose.append(name)
            continue
        label = normalize("NFC", name.parts[class_depth])
        split = SPLIT_NAMES[name.parts[depth].lower()] if has_split_folders else None
        files.append(FoundFile(paths[name], name, label, split, subfolder="/".join(name.parts[class_depth + 1 : -1])))

    classes = {file.label for file in files}
    if len(classes) < fewest_classes:
        holds = f"only the class '{files[0].label}'" if files else f"{noun}s, but no class folders"
        raise HeadraceError(
            f"{folder} has {holds}. Put each class's {noun}s in a folder of its own, or name a table in `labels`."
        )
    _refuse_other_folders(classes, folder, noun)
    if loose:
        events.warn(f"ignored {count(len(loose), noun)} outside any class folder: {listing(loose, 3)}.")
    return files


def _refuse_other_folders(classes: set[str], folder: FileTree, noun: str) -> None:
    """Refuse folders of splits, or of images beside their masks, which would pass for classes."""
    names = sorted(classes)
    words = {name.lower() for name in names}
    if len(names) <= 4 and splits_by_name(names):  # among many, a freight train and a test tube are classes
        raise HeadraceError(
            f"in {folder}, {listing(names)} look like splits and not classes. Keep only the folders train, validation "
            f"and test there, each with a folder for each class's {noun}s, or name a table in `labels`."
        )
    if len(names) <= 3 and words & _IMAGE_FOLDERS and words & _MASK_FOLDERS:
        raise HeadraceError(
            f"in {folder}, {listing(names)} look like images with their masks, and not classes. Use the pipeline "
            "segmentation, or preprocess_masks."
        )


def _from_folders(files: list[FoundFile], folder: str, source: LabelSource, noun: str, has_held_out: bool) -> _Labels:
    _refuse_table_settings(source)
    class_of = merge_spellings(Counter(file.label for file in files), folder)
    classes, codes = np.unique([class_of[file.label] for file in files], return_inverse=True)
    arrays: dict[str, np.ndarray] = {"labels": codes.astype(np.int32)}
    rows = pl.DataFrame({"label": classes[codes]})
    loose = [file.name for file in files if not file.subfolder]
    if not loose:
        rows = rows.with_columns(pl.Series(SUBFOLDER, [file.subfolder for file in files]))
    if source.group:
        if loose:
            raise HeadraceError(
                f"`group` is {SUBFOLDER}, but these lie directly in a class folder: {listing(loose, 3)}."
            )
        arrays["groups"] = hash_texts(rows[SUBFOLDER])
    given = split_by_folders([file.split for file in files], has_held_out, noun)
    return _Labels(Label(folder, "classification", classes.tolist()), arrays, rows, given, source.group)


def _refuse_table_settings(source: LabelSource) -> None:
    settings = {
        "label": source.label,
        "path": source.path,
        "split": source.split,
        "weight": source.weight,
        "group": source.group not in (None, SUBFOLDER),
        "task": source.task not in ("auto", "classification"),
    }
    for name, is_set in settings.items():
        if is_set:
            hint = f" With class folders it can be {SUBFOLDER}, the folder inside the class's."
            raise HeadraceError(
                f"`{name}` is about the table in `labels`, and none is given.{hint if name == 'group' else ''}"
            )


# What a table says


def _from_table(
    files: list[FoundFile], table: TableSource, source: LabelSource, noun: str, has_held_out: bool
) -> tuple[list[FoundFile], _Labels, dict[str, str]]:
    """Return the files that the table labels, their labels, and the names in it that no file has."""
    index = FileIndex([file.name for file in files])
    column = table.find(source.path, "path") if source.path else _path_column(table, index, files, noun)
    labels, names, has_label = _read_table(table, column, source)
    row_of_file, missing = _match_rows(names, has_label, labels.arrays["labels"], index, files, table.name)
    if not row_of_file:
        raise HeadraceError(f"no {noun} has a name that '{column}' of {table.name} gives, such as {listing(names, 2)}.")
    unnamed = [file.name for position, file in enumerate(files) if position not in row_of_file]
    if unnamed:
        events.warn(f"left out {count(len(unnamed), noun)} that {table.name} gives no label: {listing(unnamed, 3)}.")
    if labels.given is not None and has_held_out:
        raise HeadraceError(f"give either a split in {table.name}, or `test_data` and `val_data`, and not both.")

    positions = sorted(row_of_file)
    files = [files[position] for position in positions]
    labels = labels.take([row_of_file[position] for position in positions])
    folder_splits = [file.split for file in files]
    follows_folders = has_held_out or (source.split != NO_SPLIT and set(folder_splits) != {TRAIN})
    if labels.given is None and follows_folders:
        labels = replace(labels, given=split_by_folders(folder_splits, has_held_out, noun))
    return files, labels, missing


def _read_table(table: TableSource, path_column: str, source: LabelSource) -> tuple[_Labels, list[str], np.ndarray]:
    """Return what each row says, the file that it names, and whether it has a label."""
    label_column = source.label or _label_column(table, path_column, source)
    roles = Roles.find(table, label_column, [], source.group, None, source.split, source.weight, {})
    options = label_options(table, roles.label, source.task, roles.spelt(ReadOptions(), table))
    text_columns = [name for name in table.columns if name != roles.label]
    with roles.read(table, options, text_columns, roles.label) as typed:
        joined = typed.blocks.joined
        label, read_label, read_has_label = read_labels(typed, roles.label, source.task)
        arrays = {"labels": joined(read_label)}
        has_label = joined(read_has_label)
        names = as_text(typed.column(path_column)).fill_null("").to_list()
        if roles.group:
            arrays["groups"] = joined(group_keys(typed, roles.group, lambda block: hash_texts(names[block.rows])))
        if roles.weight:
            arrays["weights"] = joined(read_weights(typed, roles.weight, read_has_label))
        read_given = given_splits(table, typed, roles.split)
        given = joined(read_given) if read_given else None
        rows = pl.concat(frame for _, frame in typed.frames())
    return _Labels(label, arrays, rows, given, roles.group, roles.weight), names, has_label


def _match_rows(
    names: list[str], has_label: np.ndarray, labels: np.ndarray, index: FileIndex, files: list[FoundFile], table: str
) -> tuple[dict[int, int], dict[str, str]]:
    """Return the row of each file that has one, by the file's position, and why each other row has no file."""
    row_of_file: dict[int, int] = {}
    missing = {}
    for row in np.flatnonzero(has_label).tolist():
        matches = index.find(names[row])
        if not matches:
            missing[names[row] or f"row {row + 1:,}"] = "there is no such file"
            continue
        if len(matches) > 1:
            candidates = listing((files[position].name for position in matches), 3)
            raise HeadraceError(
                f"'{names[row]}' in {table} could be any of {candidates}. Give its folder and extension too."
            )
        first_row = row_of_file.setdefault(matches[0], row)
        if first_row != row and np.any(labels[first_row] != labels[row]):
            raise HeadraceError(
                f"rows {first_row + 1:,} and {row + 1:,} of {table} give {files[matches[0]].name} different labels. "
                "For tags, put them in one cell, as a;b, and set `task` to multilabel."
            )
    return row_of_file, missing


def _path_column(table: TableSource, index: FileIndex, files: list[FoundFile], noun: str) -> str:
    """Find the column that names the most files. Between such as 7 and 7.png, the one with extensions is meant."""
    first_rows = table.first_batch.frame
    scores = {}
    for cells in first_rows.gather_every(1 + first_rows.height // _ROWS_TRIED):
        names = [name for name in as_text(cells).drop_nulls().unique() if index.find(name)]
        has_extensions = any(re.search(r"\.[A-Za-z]\w+\s*$", name) for name in names)
        scores[cells.name] = (has_extensions, len(names))
    best_score = max(scores.values())
    if not any(best_score):
        raise HeadraceError(f"no column of {table.name} names the {noun}s, which are named like {files[0].name}.")
    best = [name for name, score in scores.items() if score == best_score]
    if len(best) > 1:
        raise HeadraceError(
            f"in {table.name}, the columns {listing(best)} all name {noun}s. Name the right one in `path`."
        )
    events.note(f"the column '{best[0]}' names the {noun}s; `path` overrides")
    return best[0]


def _label_column(table: TableSource, path_column: str, source: LabelSource) -> str:
    """Find the column that is named like a label, or else the only one that has no other role."""
    taken = {name.casefold() for name in (path_column, source.group, source.split, source.weight) if name}
    others = [name for name in table.columns if name.casefold() not in taken]
    candidates = [name for name in others if name.casefold() in _LABEL_COLUMNS] or others
    if len(candidates) != 1:
        raise HeadraceError(
            f"name the column of {table.name} to predict in `label`. It has {listing(table.columns, 10)}."
        )
    return candidates[0]
