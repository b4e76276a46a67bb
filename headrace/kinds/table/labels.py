"""A table's label column, read as classes, as numbers, or as a list of tags in each row.

A label of a few whole numbers may count something, or number its classes. Three things tell: its name, the shape of its
histogram, and whether the other columns rise or fall with it. Tags may be written however people and programs write a
list or a set.
"""

import ast
import json
import operator
import re
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.label import MAX_CLASSES, Label, merge_spellings
from headrace.engines.blocks import Read, kept_once, uniform_from
from headrace.errors import HeadraceError, count, listing, shorten
from headrace.formats.tables.columns import Column, as_text, enum_codes, map_text
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.parsing import Histogram
from headrace.formats.tables.source import Batch, TableSource
from headrace.formats.tables.spelling import MISSING, parse_numbers
from headrace.formats.tables.typed import TableBlock, TypedTable
from headrace.kinds.table.roles import words_in

TaskChoice = Literal["auto", "classification", "regression", "multilabel"]

_MAX_NUMBERED_CLASSES = 20
_LOOSE_NUMBER = r"^(?:[<>≤≥~≈]|(?i:about|approx|ca|over|under)\b).*\d|^[$€£¥]?\d"  # >100, 10-20 or 5+, and not V57

# What tells a count from numbered classes.
_COUNT_WORDS = {"count", "counts", "cnt", "qty", "quantity", "total"}
_COUNT_PREFIXES = {"n", "nb", "num", "number"}
_CLASS_WORDS = {"class", "category", "cat", "type", "kind", "code", "id", "digit", "cluster", "group", "status"}
_SCALE_WORDS = {"rating", "stars", "score", "quality", "grade", "level", "stage", "severity", "rank", "priority"}
_NOT_COUNTED = {"labels", "targets", "classes", "categories", "species", "series"}
_MOST_ON_A_SHORT_SCALE = 5
_MOST_ON_A_SCALE = 11  # 0 to 10
_SAMPLE_ROWS = 20_000
_MOST_COLUMNS = 100

# How tags are written.
_MAX_TAGS = 1_000
_OTHER_SEPARATORS = "\n\t/+& "
_SEPARATORS = "|;,"
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_QUOTED_ITEM = re.compile(rf"(?<!\w)[ub]?{_QUOTED}")  # and not an apostrophe in a word
# What Python, NumPy, R, Spark and SQL print around a list.
_CALL = re.compile(r"(?:set|frozenset|tuple|list|c|(?:np\.)?array|List|WrappedArray|ArraySeq)\((.*)\)", re.DOTALL)
_BRACKETS = re.compile(r"(?:ARRAY)?\[(.*)\]|\{(.*)\}|\((.*)\)", re.DOTALL)
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_NOTHING = ("None", "NULL", "null", "nan")
_parsing = threading.Lock()  # Python 3.11's parser of literals is not safe in threads


def label_options(source: TableSource, name: str, task: TaskChoice, options: ReadOptions) -> ReadOptions:
    """Return the options, changed to keep the label's classes apart where numbers would not, such as 3.1 and 3.10."""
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
    for block_words in source.map(lambda _, batches: _distinct_words(batches, name, most)):
        if block_words is None:
            return options
        words |= block_words
        if len(words) > most:
            return options
    known = words - set(MISSING) - set(options.missing)
    if known and _needs_text(known, task):
        events.note(f"label '{name}' is read as text, since numbers would not keep its classes apart")
        return replace(options, types={**options.types, name: "category"})
    return options


def _distinct_words(batches: Iterable[Batch], name: str, most: int) -> set[str] | None:
    """Return a column's distinct cells as text, or None if there are more than `most`."""
    words: set[str] = set()
    for batch in batches:
        words.update(as_text(batch.frame[name].unique()).str.strip_chars().fill_null("").head(2 * most))
        if len(words) > most:
            return None
    return words


def _needs_text(words: set[str], task: TaskChoice) -> bool:
    """Return whether reading these words as numbers would lose digits, or make two classes one."""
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
    """Decide the task, and return the label, each row's class number or value, and which rows have one."""
    if task == "multilabel":
        return _read_tags(table, name, separator)
    if separator:
        raise HeadraceError("`tag_separator` is for tags, so set `task` to multilabel.")
    counted = table.histogram(name)
    histogram = _as_frame(counted, table.columns[name])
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
        as_labels = partial(map_text, compute=partial(_class_numbers, histogram["value"], codes))

    if counted.missing:
        hint = " If a word such as NA is a class, name it in `not_missing`." if table.columns[name].is_string else ""
        first = counted.first_missing_row + 1
        events.warn(f"left out {count(counted.missing, 'row')} without a label; the first is row {first:,}.{hint}")
    labels = kept_once("labels", lambda block: as_labels(block.frame([name]).to_series()))
    if label.classes:
        return label, labels, lambda block: labels(block) >= 0
    return label, labels, lambda block: ~np.isnan(labels(block))


def _as_frame(histogram: Histogram, column: Column) -> pl.DataFrame:
    """Return each `value` with its `count`, sorted by value."""
    values = pl.Series(list(histogram.counts), dtype=pl.String if column.is_string else pl.Float64)
    return pl.DataFrame({"value": values, "count": list(histogram.counts.values())}).sort("value")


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
    if _look_like_tags(values.to_list()):
        examples = listing(values.gather_every(1 + len(values) // 3), 3)
        raise HeadraceError(
            f"label '{name}' looks like lists of tags, such as {examples}. Set `task` to multilabel to predict each "
            "tag, or to classification to take each combination for a class."
        )


def _require_two(table: TypedTable, name: str, values: list[Any]) -> None:
    if len(values) < 2:
        holds = f"only the value '{values[0]}'" if values else "no values"
        raise HeadraceError(f"label '{name}' has {holds} in {table.name}, so there is nothing to learn.")


def _announce(task: TaskChoice, text: str) -> None:
    events.note(f"task: {text}" + (" (inferred; `task` overrides)" if task == "auto" else ""))


# Classes


def _classes(table: TypedTable, name: str, histogram: pl.DataFrame) -> tuple[Label, pl.Series]:
    """Return the label with its classes, and the class number of each of the histogram's values."""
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


def _natural_classes(column: Column, values: list[Any]) -> list[Any]:
    """Return the classes as a user would write them: True and not "true", and 3 and not 3.0."""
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


def _class_numbers(values: pl.Series, codes: pl.Series, cells: pl.Series) -> np.ndarray:
    """Return the code of each cell, or -1 for a missing one. `codes` has one for each of the sorted `values`."""
    if cells.dtype == pl.String:
        return cells.replace_strict(values, codes, default=-1).to_numpy()
    # NaN sorts after every value.
    return np.append(codes.to_numpy(), np.int32(-1))[np.searchsorted(values.to_numpy(), cells.to_numpy())]


# Numbers, and telling a count from numbered classes


def _is_quantity(table: TypedTable, name: str, histogram: pl.DataFrame) -> bool:
    values = histogram["value"]
    if table.columns[name].is_string or len(values) == 2:
        return False
    if (values != values.floor()).any() or len(values) > min(_MAX_NUMBERED_CLASSES, table.rows / 3):
        return True
    return _is_count(table, name, values.to_numpy(), histogram["count"].to_numpy())


def _is_count(table: TypedTable, label: str, values: np.ndarray, rows: np.ndarray) -> bool:
    """Return whether a label of a few whole numbers counts something, rather than numbering its classes.

    `values` are the label's distinct numbers in rising order, and `rows` tells how often each occurs.
    """
    words = words_in(label) or [""]
    if _COUNT_WORDS.intersection(words) or (words[0] in _COUNT_PREFIXES and len(words) > 1):
        return True
    if words[-1] in _CLASS_WORDS or len(values) <= _MOST_ON_A_SHORT_SCALE:
        return False
    is_short = len(values) <= _MOST_ON_A_SCALE and values[-1] - values[0] <= 10
    if is_short and _SCALE_WORDS.intersection(words):
        return False
    tails_off = _tails_off(rows)
    # Digits and ratings follow the other columns too, so a short count must also start low and tail off.
    if len(values) <= 10 and not (values[0] in (0, 1) and tails_off):
        return False
    trend = _trend_share(table, label, values)
    if trend is not None and abs(trend - 0.5) > 0.1:
        return trend > 0.5
    return tails_off or any(map(_is_plural, words))


def _is_plural(word: str) -> bool:
    return word.endswith("s") and not word.endswith(("ss", "us", "is")) and word not in _NOT_COUNTED


def _tails_off(rows: np.ndarray) -> bool:
    """Return whether the histogram has one peak, and sinks from it to a thin tail of high values."""
    peak = int(rows.argmax())
    outwards = [rows[peak:], rows[peak::-1]]
    # A rise of three standard errors is more than chance.
    has_second_peak = any((np.diff(side) > 3 * np.sqrt(side[1:] + side[:-1])).any() for side in outwards)
    return bool(not has_second_peak and peak < len(rows) - 3 and rows[-1] <= 0.15 * rows[peak])


def _trend_share(table: TypedTable, label: str, values: np.ndarray) -> float | None:
    """Measure how much of a column's dependence on the label is linear: near 1 for a count, and near 0 for codes.

    It is the median over the numeric columns that depend on the label, and None if there is none.
    """
    names = [name for name, column in table.columns.items() if column.type == "number" and name != label]
    names = names[:: 1 + len(names) // _MOST_COLUMNS]
    share = _SAMPLE_ROWS / table.rows

    def sample(block: TableBlock) -> pl.DataFrame:
        return block.frame([label, *names]).filter(uniform_from(block.rows.start, len(block)) < share)

    frame = table.blocks.reduce(sample, pl.DataFrame.vstack)
    shares = []
    for name in names:
        is_present = frame[name].is_not_null() & frame[label].is_not_null()
        column = frame[name].filter(is_present)
        if column.is_sorted():  # a row number rises with the label of a sorted file
            continue
        codes = np.searchsorted(values, frame[label].filter(is_present).to_numpy())
        shares.append(_line_share(column.rank().to_numpy(), codes))
    dependent = [share for share in shares if share is not None]
    return float(np.median(dependent)) if dependent else None


def _line_share(ranks: np.ndarray, codes: np.ndarray) -> float | None:
    """Return the linear contrast's share of a one-way analysis of variance, or None if the ranks show no effect."""
    sizes = np.bincount(codes)
    freedom = np.count_nonzero(sizes) - 1
    if freedom < 2 or len(ranks) <= 2 * freedom:
        return None
    centred = ranks - ranks.mean()
    total = centred @ centred
    between = (np.bincount(codes, centred) ** 2 / np.maximum(sizes, 1)).sum()
    by_chance = (total - between) * freedom / (len(ranks) - freedom - 1)
    if between <= 4 * by_chance:
        return None
    linear = total * np.corrcoef(centred, codes)[0, 1] ** 2
    return float(linear / (between - by_chance))


# Tags


@dataclass(frozen=True)
class _TagFormat:
    """How a column writes its tags."""

    separator: str
    are_lists: bool

    def lists(self, cells: Iterable[str]) -> list[list[str]]:
        """Return the tags in each cell."""
        return [_tags_in(cell, self.separator, self.are_lists) for cell in cells]


@dataclass(frozen=True)
class _TagCells:
    """How the cells of some blocks write their tags. `+` joins those of later blocks."""

    blank: int
    are_lists: bool  # all that are not blank
    examples: dict[str, str]  # for each separator, the first cell that has it and is no list

    @classmethod
    def of(cls, cells: pl.Series) -> "_TagCells":
        distinct = cells.drop_nulls().unique(maintain_order=True)
        plain = distinct.filter([not _is_list(cell) for cell in distinct]) if len(distinct) else distinct
        examples = {}
        for separator in _SEPARATORS:
            for cell in plain.filter(plain.str.contains(separator, literal=True)).head(1):
                examples[separator] = cell
        return cls(cells.null_count(), plain.is_empty(), examples)

    def __add__(self, later: "_TagCells") -> "_TagCells":
        return _TagCells(self.blank + later.blank, self.are_lists and later.are_lists, later.examples | self.examples)


def _read_tags(table: TypedTable, name: str, separator: str | None) -> tuple[Label, Read, Read]:
    """Return the label, a row of zeros and ones for each of the table's rows, and which rows have a label."""
    cells = table.blocks.reduce(lambda block: _TagCells.of(block.column(name)), operator.add)
    blank = cells.blank
    are_lists = blank < table.rows and cells.are_lists
    tag_format = _TagFormat(separator or _separator(name, cells.examples), are_lists)
    rows_by_tag, longest = _count_tags(table, name, tag_format)
    other = _other_separator(name, rows_by_tag) if longest < 2 and not separator else None
    if other:
        events.note(f"the tags of '{name}' are parted by {other!r}; `tag_separator` overrides")
        tag_format = _TagFormat(other, are_lists)
        rows_by_tag, longest = _count_tags(table, name, tag_format)
    if longest > 2 and {tag.lower() for tag in rows_by_tag} in ({"0", "1"}, {"0.0", "1.0"}, {"false", "true"}):
        raise HeadraceError(f"label '{name}' holds a flag for every tag. Give each row the names of its tags instead.")

    is_exact = table.columns[name].type == "text"
    names = {tag: tag for tag in rows_by_tag} if is_exact else merge_spellings(rows_by_tag, name)
    tags = sorted(set(names.values()))
    if not 2 <= len(tags) <= _MAX_TAGS:
        raise HeadraceError(
            f"label '{name}' has {count(len(tags), 'tag')}, and may have 2 to {_MAX_TAGS:,}: {listing(tags) or 'none'}."
        )
    positions = {tag: position for position, tag in enumerate(tags)}
    codes = {spelling: positions[tag] for spelling, tag in names.items()}

    def flags(block: TableBlock) -> np.ndarray:
        cells = block.column(name)
        distinct = cells.drop_nulls().unique(maintain_order=True)
        combinations = np.zeros((len(distinct) + 1, len(tags)), np.uint8)  # the last is a blank cell's
        for position, spellings in enumerate(tag_format.lists(distinct)):
            combinations[position, [codes[spelling] for spelling in spellings]] = 1
        rows = enum_codes(cells.cast(pl.Enum(distinct)))
        return np.asarray(combinations[rows])

    def has_label(block: TableBlock) -> np.ndarray:
        return block.column(name).is_not_null().to_numpy() if are_lists else np.ones(len(block), bool)

    events.note(f"task: multilabel, with {count(len(tags), 'tag')} in '{name}': {listing(tags, 10)}")
    if blank and are_lists:
        events.warn(f"left out {count(blank, 'row')} without a label. An empty list is a row without tags.")
    elif blank:
        events.note(f"'{name}' is blank in {count(blank, 'row')}, which are taken to have no tags")
    label = Label(name, "multilabel", tags, separator=tag_format.separator)
    return label, kept_once("labels", flags), kept_once("labelled", has_label)


def _count_tags(table: TypedTable, name: str, tag_format: _TagFormat) -> tuple[Counter[str], int]:
    """Return the rows that have each tag, and the most tags that a row has."""

    def count_in(block: TableBlock) -> tuple[Counter[str], int]:
        cells = block.column(name).drop_nulls().alias("cell").value_counts()
        lists = tag_format.lists(cells["cell"])
        rows_by_tag: Counter[str] = Counter()
        for tags, rows in zip(lists, cells["count"], strict=True):
            rows_by_tag.update(dict.fromkeys(tags, rows))
        return rows_by_tag, max(map(len, lists), default=0)

    def merge(earlier: tuple[Counter[str], int], later: tuple[Counter[str], int]) -> tuple[Counter[str], int]:
        rows_by_tag, longest = earlier
        if len(rows_by_tag) <= 100 * _MAX_TAGS:  # more would be refused all the same
            rows_by_tag.update(later[0])
        return rows_by_tag, max(longest, later[1])

    return table.blocks.reduce(count_in, merge)


def _separator(name: str, firsts: dict[str, str]) -> str:
    examples = {sign: firsts[sign] for sign in _SEPARATORS if sign in firsts}
    if len(examples) > 1:
        both = " and ".join(f"'{sign}', as in {shorten(cell, 40)!r}" for sign, cell in examples.items())
        raise HeadraceError(f"label '{name}' holds {both}. Set `tag_separator` to the one that parts its tags.")
    return next(iter(examples), "|")


def _other_separator(name: str, cells: Collection[str]) -> str | None:
    """Find what else parts the tags of a label in which no row seems to have two, if anything does."""
    for separator in _OTHER_SEPARATORS:
        lists = [cell.split(separator) for cell in cells]
        if _are_combinations([[part.strip() for part in parts] for parts in lists]):
            return separator
    parted = sorted(cell for cell in cells if re.search(f"[{_OTHER_SEPARATORS}]", cell))
    if len(parted) > len(cells) / 2:
        raise HeadraceError(
            f"label '{name}' holds cells such as {shorten(parted[0], 40)!r}, which may be one tag or several. Set "
            "`tag_separator` to what parts them, such as ' ', or to '|' if each is one tag."
        )
    return None


def _look_like_tags(classes: Collection[str]) -> bool:
    """Return whether the classes are lists, or combinations of fewer parts. Towns with their countries are neither."""
    are_lists = all(map(_is_list, classes))
    # Intervals such as [0, 10] have two parts each, and so do pairs such as "red, small".
    for separator in _SEPARATORS:
        try:
            lists = _TagFormat(separator, are_lists).lists(classes)
        except HeadraceError:
            return False
        lengths = set(map(len, lists))
        # In a hierarchy such as "Hardware, other", no later part ever comes first.
        firsts = {parts[0] for parts in lists if parts}
        are_peers = any(firsts.intersection(parts[1:]) for parts in lists)
        if len(lengths) > 1 and max(lengths) > 1 and (are_lists or (are_peers and _are_combinations(lists))):
            return True
    return False


def _are_combinations(lists: Sequence[Sequence[str]]) -> bool:
    return len({part for parts in lists for part in parts}) < len(lists)


# The tags in one cell


def _tags_in(cell: str, separator: str, among_lists: bool) -> list[str]:
    """Return the tags in one cell.

    `among_lists` says that all other cells are lists. Otherwise, (none) is a tag that has brackets in its name.
    """
    inside = _inside(cell)
    is_remark = cell.startswith("(") and not among_lists and not re.search(r"""[,'"]|^\(\)$""", cell)
    if inside is None or is_remark:
        return _items(cell, separator)
    unquoted = _QUOTED_ITEM.sub("''", inside)
    if re.search(r"''\s*:", unquoted):
        raise HeadraceError(f"the label {shorten(cell)} holds keys and values. Give each row a plain list of tags.")
    with suppress(ValueError, RecursionError):
        return _clean(str(item) for item in json.loads(f"[{inside}]") if item is not None)
    if re.fullmatch(r"[-\d.'\s]*", unquoted):  # NumPy puts only spaces between numbers and between texts
        return _items(" ".join(inside.splitlines()), " ")
    used = next((sign for sign in (separator, *_SEPARATORS) if sign in unquoted), separator)
    return _items(inside, used, _NOTHING)


def _is_list(cell: str) -> bool:
    """Return whether the cell is a whole list, tuple or set, and not bare tags with a separator."""
    return _inside(cell) is not None


def _inside(cell: str) -> str | None:
    """Return what stands between a list's brackets, or None if the cell is no list."""
    if re.fullmatch(r"""b(['"])\[.*\]\1""", cell, re.DOTALL):  # Parquet's and TFRecord's lists come as bytes
        cell = _literal(cell).decode()
    if cell in ("character(0)", "integer(0)"):
        return ""
    call = _CALL.fullmatch(cell)
    if call:
        arguments = re.sub(r",\s*dtype=[^,]*$", "", call[1])
        inner = _inside_brackets(arguments)
        return arguments if inner is None else inner
    return _inside_brackets(cell)


def _inside_brackets(cell: str) -> str | None:
    brackets = _BRACKETS.fullmatch(cell)
    if not brackets:
        return None
    inside = _NUMPY_SCALAR.sub(r"\1", "".join(brackets.groups("")))
    # In (a);(b), the first bracket closes before the end.
    first_bracket = re.search(r"[][(){}]", _QUOTED_ITEM.sub("", inside))
    return None if first_bracket and first_bracket[0] == cell[-1] else inside


def _items(text: str, separator: str, nothing: Iterable[str] = ()) -> list[str]:
    """Split a text into its items, which may hold the separator if quoted. Unquoted, those in `nothing` are skipped."""
    sign = re.escape(separator)
    item = rf"\s*(?:[ub]?({_QUOTED})(?=\s*(?:{sign}|$))|((?:(?!{sign}).)+))(?:\s*{sign})?|{sign}"
    if separator.isspace():
        item = rf"[ub]?({_QUOTED})(?={sign}|$)|((?:(?!{sign}).)+)|{sign}"
    tags = []
    for quoted, bare in re.findall(item, text, re.DOTALL):
        if quoted:
            tags.append(_literal(quoted))
        elif bare.strip() not in nothing:
            tags.append(bare)
    return _clean(tags)


def _literal(text: str) -> Any:
    try:
        with _parsing:
            return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        raise HeadraceError(f"the tags {shorten(text)} cannot be read as a list.") from None


def _clean(tags: Iterable[str]) -> list[str]:
    return [tag for tag in map(str.strip, tags) if tag]
