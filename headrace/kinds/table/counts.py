"""Whether a label of a few whole numbers counts something, or numbers its classes.

Three things tell: the label's name, the shape of its histogram, and whether the other columns rise or fall with it.
"""

import numpy as np
import polars as pl

from headrace.engines.blocks import uniform_from
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock
from headrace.kinds.table.column_names import words_in

_COUNT_WORDS = {"count", "counts", "cnt", "qty", "quantity", "total"}
_COUNT_PREFIXES = {"n", "nb", "num", "number"}
_CLASS_WORDS = {"class", "category", "cat", "type", "kind", "code", "id", "digit", "cluster", "group", "status"}
_SCALE_WORDS = {"rating", "stars", "score", "quality", "grade", "level", "stage", "severity", "rank", "priority"}
_NOT_COUNTED = {"labels", "targets", "classes", "categories", "species", "series"}
_MOST_ON_A_SHORT_SCALE = 5
_MOST_ON_A_SCALE = 11  # 0 to 10
_SAMPLE_ROWS = 20_000
_MOST_COLUMNS = 100


def is_count(table: TypedTable, label: str, values: np.ndarray, rows: np.ndarray) -> bool:
    """`values` are the label's distinct numbers in rising order, and `rows` tells how often each occurs."""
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
    """Whether the histogram has one peak, and sinks from it to a thin tail of high values."""
    peak = int(rows.argmax())
    outwards = [rows[peak:], rows[peak::-1]]
    # A rise of three standard errors is more than chance.
    has_second_peak = any((np.diff(side) > 3 * np.sqrt(side[1:] + side[:-1])).any() for side in outwards)
    return bool(not has_second_peak and peak < len(rows) - 3 and rows[-1] <= 0.15 * rows[peak])


def _trend_share(table: TypedTable, label: str, values: np.ndarray) -> float | None:
    """How much of a column's dependence on the label is a straight line: near 1 for a count, and near 0 for codes.

    It is the median over the numeric columns that depend on the label, and None if there is none.
    """
    names = [name for name, column in table.columns.items() if column.type == "number" and name != label]
    names = names[:: 1 + len(names) // _MOST_COLUMNS]
    share = _SAMPLE_ROWS / table.rows

    def sample(block: TableBlock) -> pl.DataFrame:
        return block.frame([label, *names]).filter(uniform_from(block.rows.start, len(block)) < share)

    frame = pl.concat(table.blocks.map(sample))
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
    """A one-way analysis of variance, with its linear contrast."""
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
