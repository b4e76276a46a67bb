"""A table's label column as classes or as numbers."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.label import MAX_CLASSES, Label
from headrace.engines.blocks import Read, kept
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.coding import by_word
from headrace.formats.tables.columns import Column, as_text
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.markers import BOOLEANS, MISSING
from headrace.formats.tables.pieces import Batch
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock
from headrace.kinds.table.tags import look_like_tags, read_tags

TaskChoice = Literal["auto", "classification", "regression", "multilabel"]

_MAX_NUMBERED_CLASSES = 20


def label_options(source: TableSource, name: str, task: TaskChoice, options: ReadOptions) -> ReadOptions:
    """The options, with what keeps the label's classes apart: 3.1 from 3.10, and the region NA from a gap."""
    if task == "multilabel":  # 1,2 is then two tags
        return replace(options, types={**options.types, name: "category"})
    if task == "regression" or options.types.get(name, "category") != "category":
        return options
    first = source.first_batch
    if not (first.frame[name].dtype == pl.String or first.frame[name].dtype.is_integer()):
        return options
    most = MAX_CLASSES if task == "classification" else _MAX_NUMBERED_CLASSES + 2
    words = _distinct_words([first], name, most) or set()
    if not any(re.fullmatch(r"NA|-?\d+\.\d+|-?\d{16,}", word) for word in words):
        return options
    words = set()
    for own in source.map(lambda _, batches: _distinct_words(batches, name, most)):
        if own is None or len(words := words | own) > most:
            return options
    known = words - set(MISSING) - set(options.missing)
    if known and _needs_text(known, task):
        events.note(f"label '{name}' is read as text, since numbers would not keep its classes apart")
        return replace(options, types={**options.types, name: "category"})
    are_codes = all(re.fullmatch(r"[A-Z]{2,6}", word) and word.lower() not in BOOLEANS for word in known)
    if words - known == {"NA"} and are_codes and any(len(word) == 2 for word in known) and "NA" not in options.missing:
        events.warn(
            f"label '{name}' has NA beside {listing(sorted(known), 3)}, so it is a class. Else set `missing` to NA."
        )
        return replace(options, not_missing=[*options.not_missing, "NA"])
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
        label, labels, labelled = read_tags(table, name, separator)
        _warn_of_lookalikes(label)
        return label, labels, labelled
    if separator:
        raise HeadraceError("`tag_separator` is for tags, so set `task` to multilabel.")
    label, values = _describe(table, name, task)

    def add_labels(block: TableBlock) -> tuple[int, np.ndarray]:
        cells = block.frame([name]).to_series()
        block.keep("labels", cells.to_numpy() if values is None else by_word(cells, partial(_class_numbers, values)))
        return cells.null_count(), block.positions[cells.is_null().to_numpy()][:1]

    blanks, firsts = zip(*table.blocks.map(add_labels), strict=True)
    if unlabelled := sum(blanks):
        hint = " If a word such as NA is a class, name it in `not_missing`." if table.columns[name].is_string else ""
        first = np.concatenate(firsts)[0] + 1
        events.warn(f"left out {count(unlabelled, 'row')} without a label; the first is row {first:,}.{hint}")
    return label, kept("labels"), lambda block: block["labels"] >= 0 if label.classes else ~np.isnan(block["labels"])


def _class_numbers(values: pl.Series, cells: pl.Series) -> np.ndarray:
    return cells.replace_strict(values, pl.Series(range(len(values)), dtype=pl.Int32), default=-1).to_numpy()


def _describe(table: TypedTable, name: str, task: TaskChoice) -> tuple[Label, pl.Series | None]:
    """Also the parsed value of each class."""
    column = table.columns[name]
    distinct = pl.Series(dtype=pl.String if column.is_string else pl.Float64)
    for own in table.blocks.map(lambda block: block.column(name).drop_nulls().unique().sort().head(MAX_CLASSES + 1)):
        if len(distinct := pl.concat([distinct, own]).unique()) > MAX_CLASSES:
            break
    if len(distinct) < 2:
        holds = f"only the value '{distinct[0]}'" if len(distinct) else "no values"
        raise HeadraceError(f"label '{name}' has {holds} in {table.name}, so there is nothing to learn.")
    if column.type == "date":
        raise HeadraceError(f"label '{name}' holds dates. A label must hold classes or numbers.")
    if task == "regression" and column.is_string:
        raise HeadraceError(f"regression needs numbers, but label '{name}' holds {listing(distinct.sort())}.")
    if task == "regression" or (task == "auto" and not _looks_like_classes(column, distinct, table.rows)):
        _announce(task, f"regression on '{name}'")
        return Label(name, "regression"), None
    if task == "auto" and column.is_string and look_like_tags(distinct):
        examples = listing(distinct.sort().gather_every(1 + len(distinct) // 3), 3)
        events.warn(
            f"label '{name}' looks like lists of tags, such as {examples}, and each combination is taken for a class. "
            "Set `task` to multilabel to predict each tag, or to classification to go on so."
        )
    if len(distinct) > MAX_CLASSES or (len(distinct) > 20 and len(distinct) > table.rows / 2):
        many = f"more than {MAX_CLASSES:,}" if len(distinct) > MAX_CLASSES else f"{len(distinct):,}"
        advice = "Is it the right column?" if column.is_string else "Set `task` to regression."
        raise HeadraceError(f"label '{name}' has {many} classes in {table.rows:,} rows. {advice}")
    values = distinct.sort()
    label = Label(name, "classification", _natural_classes(column, values.to_list()))
    _announce(
        task,
        f"classification of '{name}' into {count(len(values), 'class', 'classes')}: {listing(label.classes, 10)}",
    )
    _warn_of_lookalikes(label)
    return label, values


def _announce(task: TaskChoice, text: str) -> None:
    events.note(f"task: {text}" + (" (inferred; `task` overrides)" if task == "auto" else ""))


def _looks_like_classes(column: Column, distinct: pl.Series, rows: int) -> bool:
    if column.is_string or len(distinct) == 2:
        return True
    whole = bool((distinct == distinct.floor()).all())
    return whole and len(distinct) <= min(_MAX_NUMBERED_CLASSES, rows / 3)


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


def _warn_of_lookalikes(label: Label) -> None:
    noun = "tags" if label.has_tags else "classes"
    first: dict[str, str] = {}
    for name in map(str, label.classes):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if first.setdefault(plain, name) != name:
            events.warn(f"label '{label.name}' has both '{first[plain]}' and '{name}', which count as two {noun}.")
