"""A table's label column as classes or as numbers."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.class_names import merge_spellings
from headrace.datasets.label import MAX_CLASSES, Label
from headrace.engines.blocks import Read, kept
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.coding import by_word
from headrace.formats.tables.columns import Column, as_text
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.markers import MISSING
from headrace.formats.tables.numbers import parse_numbers
from headrace.formats.tables.pieces import Batch
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock
from headrace.kinds.table.counts import is_count
from headrace.kinds.table.tags import look_like_tags, read_tags

TaskChoice = Literal["auto", "classification", "regression", "multilabel"]

_MAX_NUMBERED_CLASSES = 20
_LOOSE_NUMBER = r"^(?:[<>≤≥~≈]|(?i:about|approx|ca|over|under)\b).*\d|^[$€£¥]?\d"  # >100, 10-20 or 5+, and not V57


def label_options(source: TableSource, name: str, task: TaskChoice, options: ReadOptions) -> ReadOptions:
    """The options, with what keeps the label's classes apart where numbers would not, such as 3.1 and 3.10."""
    if task == "multilabel":  # 1,2 is then two tags
        kind = options.types.get(name)
        return replace(options, types={**options.types, name: kind if kind == "text" else "category"})
    if task == "regression" or options.types.get(name, "category") != "category":
        return options
    first = source.first_batch
    if not (first.frame[name].dtype == pl.String or first.frame[name].dtype.is_integer()):
        return options
    most = MAX_CLASSES if task == "classification" else _MAX_NUMBERED_CLASSES + 2
    words = _distinct_words([first], name, most) or set()
    if not any(re.fullmatch(r"-?\d+\.\d+|-?\d{16,}", word) for word in words):
        return options
    words = set()
    for own in source.map(lambda _, batches: _distinct_words(batches, name, most)):
        if own is None or len(words := words | own) > most:
            return options
    known = words - set(MISSING) - set(options.missing)
    if known and _needs_text(known, task):
        events.note(f"label '{name}' is read as text, since numbers would not keep its classes apart")
        return replace(options, types={**options.types, name: "category"})
    return options


def _distinct_words(batches: Iterable[Batch], name: str, most: int) -> set[str] | None:
    """None if there are more than `most`."""
    words: set[str] = set()
    for batch in batches:
        words.update(as_text(batch.frame[name].unique()).str.strip_chars().fill_null("").head(2 * most))
        if len(words) > most:
            return None
    return words


def _needs_text(words: set[str], task: TaskChoice) -> bool:
    if not all(re.fullmatch(r"-?\d+(\.\d+)?", word) for word in words):
        return False
    if any(len(word.partition(".")[0]) > 15 for word in words):
        return True
    fractions = {word: word.partition(".")[2] for word in words if word.partition(".")[2].strip("0")}
    padded = [word for word, digits in fractions.items() if digits.endswith("0")]
    if task == "auto" and len({float(word) for word in words}) > 2:  # amounts, however they are padded
        return False
    return bool(padded) and len(set(map(len, fractions.values()))) > 1


def read_labels(
    table: TypedTable, name: str, task: TaskChoice, separator: str | None = None
) -> tuple[Label, Read, Read]:
    """The label, each row's class number or value, and which rows have one."""
    if task == "multilabel":
        return read_tags(table, name, separator)
    if separator:
        raise HeadraceError("`tag_separator` is for tags, so set `task` to multilabel.")
    histogram = _histogram(table, name)
    _require_learnable(table, name, task, histogram["value"])
    as_labels: Callable[[pl.Series], np.ndarray]
    if task == "regression" or (task == "auto" and _is_quantity(table, name, histogram)):
        label = Label(name, "regression")
        _announce(task, f"regression on '{name}'")
        as_labels = pl.Series.to_numpy
    else:
        label, codes = _classes(table, name, histogram)
        classes = count(len(label.classes), "class", "classes")
        _announce(task, f"classification of '{name}' into {classes}: {listing(label.classes, 10)}")
        as_labels = partial(by_word, compute=partial(_class_numbers, histogram["value"], codes))

    def add_labels(block: TableBlock) -> tuple[int, np.ndarray]:
        cells = block.frame([name]).to_series()
        block.keep("labels", as_labels(cells))
        return cells.null_count(), block.positions[cells.is_null().to_numpy()][:1]

    blanks, firsts = zip(*table.blocks.map(add_labels), strict=True)
    if unlabelled := sum(blanks):
        hint = " If a word such as NA is a class, name it in `not_missing`." if table.columns[name].is_string else ""
        first = np.concatenate(firsts)[0] + 1
        events.warn(f"left out {count(unlabelled, 'row')} without a label; the first is row {first:,}.{hint}")
    return label, kept("labels"), lambda block: block["labels"] >= 0 if label.classes else ~np.isnan(block["labels"])


def _class_numbers(values: pl.Series, codes: pl.Series, cells: pl.Series) -> np.ndarray:
    return cells.replace_strict(values, codes, default=-1).to_numpy()


def _histogram(table: TypedTable, name: str) -> pl.DataFrame:
    """The label's sorted values with their counts. It is cut short once there are too many to be classes."""

    def count_in(block: TableBlock) -> pl.DataFrame:
        return block.column(name).drop_nulls().alias("value").value_counts().sort("value").head(MAX_CLASSES + 1)

    pieces: list[pl.DataFrame] = []
    for piece in table.blocks.map(count_in):
        pieces = [pl.concat([*pieces, piece.cast({"count": pl.Int64})]).group_by("value").sum()]
        if pieces[0].height > MAX_CLASSES:
            break
    return pieces[0].sort("value")


def _require_learnable(table: TypedTable, name: str, task: TaskChoice, values: pl.Series) -> None:
    column = table.columns[name]
    _require_two(table, name, values.head(2).to_list())
    if column.type == "date":
        raise HeadraceError(f"label '{name}' holds dates. A label must hold classes or numbers.")
    if not column.is_string or task == "classification":
        return
    is_number = parse_numbers(values, ".").is_not_null() | parse_numbers(values, ",").is_not_null()
    others = values.filter(~is_number)
    if task == "regression":
        raise HeadraceError(
            f"regression needs numbers, but label '{name}' holds {listing(others if len(others) else values)}."
        )
    if is_number.sum() > max(_MAX_NUMBERED_CLASSES, len(others)) and others.str.contains(_LOOSE_NUMBER).any():
        raise HeadraceError(
            f"label '{name}' holds numbers, and also {listing(map(repr, others))}. Write these as numbers, name them "
            "in `missing` to leave their rows out, or set `task` to classification if each value is a class."
        )
    if look_like_tags(values.to_list()):
        examples = listing(values.gather_every(1 + len(values) // 3), 3)
        raise HeadraceError(
            f"label '{name}' looks like lists of tags, such as {examples}. Set `task` to multilabel to predict each "
            "tag, or to classification to take each combination for a class."
        )


def _require_two(table: TypedTable, name: str, values: list[Any]) -> None:
    if len(values) < 2:
        holds = f"only the value '{values[0]}'" if values else "no values"
        raise HeadraceError(f"label '{name}' has {holds} in {table.name}, so there is nothing to learn.")


def _is_quantity(table: TypedTable, name: str, histogram: pl.DataFrame) -> bool:
    values = histogram["value"]
    if table.columns[name].is_string or len(values) == 2:
        return False
    if (values != values.floor()).any() or len(values) > min(_MAX_NUMBERED_CLASSES, table.rows / 3):
        return True
    return is_count(table, name, values.to_numpy(), histogram["count"].to_numpy())


def _classes(table: TypedTable, name: str, histogram: pl.DataFrame) -> tuple[Label, pl.Series]:
    """Also the class number of each of the histogram's values."""
    column = table.columns[name]
    meant = histogram["value"].to_list()
    if column.type == "category" and len(meant) <= MAX_CLASSES:
        names = merge_spellings(dict(histogram.iter_rows()), name)
        meant = [names[spelling] for spelling in meant]
    classes = sorted(set(meant))
    _require_two(table, name, classes)
    if len(classes) > MAX_CLASSES or len(classes) > max(20, table.rows / 2):
        many = f"more than {MAX_CLASSES:,}" if len(classes) > MAX_CLASSES else f"{len(classes):,}"
        advice = "Is it the right column?" if column.is_string else "Set `task` to regression."
        raise HeadraceError(f"label '{name}' has {many} classes in {table.rows:,} rows. {advice}")
    positions = {value: position for position, value in enumerate(classes)}
    codes = pl.Series([positions[value] for value in meant], dtype=pl.Int32)
    return Label(name, "classification", _natural_classes(column, classes)), codes


def _announce(task: TaskChoice, text: str) -> None:
    events.note(f"task: {text}" + (" (inferred; `task` overrides)" if task == "auto" else ""))


def _natural_classes(column: Column, values: list[Any]) -> list[Any]:
    if column.type == "boolean":
        return [value == "true" for value in values]
    if all(isinstance(value, float) and value.is_integer() and abs(value) < 2**53 for value in values):
        return [int(value) for value in values]
    is_whole = column.is_string and all(
        re.fullmatch(r"-?[1-9]\d*|0", value) and abs(int(value)) < 2**63 for value in values
    )
    if is_whole and any(abs(int(value)) >= 10**15 for value in values):  # read as text only to keep them exact
        return [int(value) for value in values]
    return values
