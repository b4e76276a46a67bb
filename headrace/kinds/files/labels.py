"""Files' labels, from their class folders or from a table that names them."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.class_names import merge_spellings
from headrace.datasets.given_splits import NO_SPLIT, given_splits
from headrace.datasets.keys import hash_texts
from headrace.datasets.label import Label
from headrace.datasets.rows import group_keys
from headrace.datasets.splits import NO_COLUMN, TRAIN
from headrace.datasets.weights import read_weights
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import as_text
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.kinds.files.folders import FileType, FoundFile, find_files
from headrace.kinds.files.labelled import LabelledFiles, split_by_folders
from headrace.kinds.files.names import FileNames
from headrace.kinds.files.tree import Tree
from headrace.kinds.table.labels import TaskChoice, label_options, read_labels
from headrace.kinds.table.roles import Roles
from headrace.storage.places import Place

SUBFOLDER = "subfolder"
_ROWS_TRIED = 200


@dataclass(frozen=True)
class LabelSource:
    """The preprocess components' inputs of the same names."""

    labels: Place | None = None
    label: str | None = None
    path: str | None = None
    task: TaskChoice = "auto"
    group: str | None = None
    split: str | None = None
    weight: str | None = None
    encoding: str | None = None


def labelled_files(data: Tree, given: Mapping[str, Tree], kind: FileType, source: LabelSource) -> LabelledFiles:
    """`given` holds the folders of `val_data` and `test_data`."""
    found = find_files(data, given, kind, in_classes=not source.labels)
    finds_group = source.group is None
    if source.group == NO_COLUMN:
        source = replace(source, group=None)
    if source.labels:
        files = _from_table(found, TableSource(source.labels, source.encoding), source, kind.noun, bool(given))
    else:
        files = _from_folders(found, data.name, source, kind.noun, bool(given))
    return replace(files, finds_group=finds_group)


def _from_folders(
    found: list[FoundFile], folder: str, source: LabelSource, noun: str, has_inputs: bool
) -> LabelledFiles:
    unusable: dict[str, object] = {
        "label": source.label,
        "path": source.path,
        "split": source.split,
        "weight": source.weight,
    }
    unusable |= {"group": source.group not in (None, SUBFOLDER), "task": source.task not in ("auto", "classification")}
    for name in (name for name, value in unusable.items() if value):
        more = f" With class folders it can be {SUBFOLDER}, the folder inside the class's." if name == "group" else ""
        raise HeadraceError(f"`{name}` is about the table in `labels`, and none is given.{more}")
    class_of = merge_spellings(Counter(file.label for file in found), folder)
    classes, codes = np.unique([class_of[file.label] for file in found], return_inverse=True)
    arrays: dict[str, np.ndarray] = {"labels": codes.astype(np.int32)}
    rows = pl.DataFrame({"label": classes[codes]})
    if all(file.subfolder for file in found):
        rows = rows.with_columns(pl.Series(SUBFOLDER, [file.subfolder for file in found]))
    if source.group:
        if loose := [file.name for file in found if not file.subfolder]:
            raise HeadraceError(
                f"`group` is {SUBFOLDER}, but these lie directly in a class folder: {listing(loose, 3)}."
            )
        arrays["groups"] = hash_texts(rows[SUBFOLDER])
    splits = split_by_folders([file.split for file in found], has_inputs, noun)
    label = Label(folder, "classification", classes.tolist())
    return LabelledFiles(noun, found, label, arrays, rows, splits, {}, source.group)


def _from_table(
    found: list[FoundFile], table: TableSource, source: LabelSource, noun: str, has_inputs: bool
) -> LabelledFiles:
    index = FileNames([file.name for file in found])
    column = table.find(source.path, "path") if source.path else _path_column(table, index, found, noun)
    roles = Roles.find(
        table,
        source.label or _label_column(table, column, source),
        [],
        source.group,
        None,
        source.split,
        source.weight,
        {},
    )
    options = label_options(table, roles.label, source.task, roles.spelt(ReadOptions(), table))
    with roles.read(table, options, [name for name in table.columns if name != roles.label], roles.label) as typed:
        label, *reads = read_labels(typed, roles.label, source.task)
        labels, labelled = map(typed.blocks.joined, reads)
        names = as_text(typed.column(column)).fill_null("").to_list()
        arrays = {"labels": labels}
        if roles.group:
            arrays["groups"] = typed.blocks.joined(
                group_keys(typed, roles.group, lambda block: hash_texts(names[block.rows]))
            )
        if roles.weight:
            arrays["weights"] = typed.blocks.joined(read_weights(typed, roles.weight, reads[1]))
        given = given_splits(table, typed, roles.split)
        splits, rows = typed.blocks.joined(given) if given else None, pl.concat(frame for _, frame in typed.frames())
    row_of, problems = _match_rows(names, labelled, labels, index, found, table.name)
    if not row_of:
        raise HeadraceError(f"no {noun} has a name that '{column}' of {table.name} gives, such as {listing(names, 2)}.")
    if unnamed := [file.name for at, file in enumerate(found) if at not in row_of]:
        events.warn(f"left out {count(len(unnamed), noun)} that {table.name} gives no label: {listing(unnamed, 3)}.")
    files, chosen = [found[at] for at in sorted(row_of)], [row_of[at] for at in sorted(row_of)]
    if splits is not None and has_inputs:
        raise HeadraceError(f"give either a split in {table.name}, or `test_data` and `val_data`, and not both.")
    if splits is not None:
        splits = splits[chosen]
    elif has_inputs or (source.split != NO_SPLIT and {file.split for file in files} != {TRAIN}):
        splits = split_by_folders([file.split for file in files], has_inputs, noun)
    arrays = {name: each[chosen] for name, each in arrays.items()}
    return LabelledFiles(noun, files, label, arrays, rows[chosen, :], splits, problems, roles.group, roles.weight)


def _match_rows(
    names: list[str], labelled: np.ndarray, labels: np.ndarray, index: FileNames, found: list[FoundFile], table: str
) -> tuple[dict[int, int], dict[str, str]]:
    """The row of each file that has one, and why each other row has no file."""
    row_of, problems = dict[int, int](), {}
    for row in np.flatnonzero(labelled).tolist():
        if not (meant := index.find(names[row])):
            problems[names[row] or f"row {row + 1:,}"] = "there is no such file"
        elif len(meant) > 1:
            raise HeadraceError(
                f"'{names[row]}' in {table} could be any of {listing((found[at].name for at in meant), 3)}. "
                "Give its folder and extension too."
            )
        elif (first := row_of.setdefault(meant[0], row)) != row and np.any(labels[first] != labels[row]):
            raise HeadraceError(
                f"rows {first + 1:,} and {row + 1:,} of {table} give {found[meant[0]].name} different labels. "
                "For tags, put them in one cell, as a;b, and set `task` to multilabel."
            )
    return row_of, problems


def _path_column(table: TableSource, index: FileNames, found: list[FoundFile], noun: str) -> str:
    """The one that names the most files. Of equals, such as 7 and 7.png, one with extensions is meant."""
    scores = {}
    for cells in table.first_batch.frame.gather_every(1 + table.first_batch.frame.height // _ROWS_TRIED):
        names = [name for name in as_text(cells).drop_nulls().unique() if index.find(name)]
        scores[cells.name] = (any(re.search(r"\.[A-Za-z]\w+\s*$", name) for name in names), len(names))
    if not (best := max(scores.values()))[1]:
        raise HeadraceError(f"no column of {table.name} names the {noun}s, which are named like {found[0].name}.")
    if len(equals := [name for name, score in scores.items() if score == best]) > 1:
        raise HeadraceError(
            f"in {table.name}, the columns {listing(equals)} all name {noun}s. Name the right one in `path`."
        )
    events.note(f"the column '{equals[0]}' names the {noun}s; `path` overrides")
    return equals[0]


def _label_column(table: TableSource, path: str, source: LabelSource) -> str:
    taken = {name.casefold() for name in (path, source.group, source.split, source.weight) if name}
    others = [name for name in table.columns if name.casefold() not in taken]
    named = [name for name in others if name.casefold() in ("label", "labels", "class", "tags")] or others
    if len(named) != 1:
        raise HeadraceError(
            f"name the column of {table.name} to predict in `label`. It has {listing(table.columns, 10)}."
        )
    return named[0]
