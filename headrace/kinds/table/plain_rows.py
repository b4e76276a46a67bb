"""A shortcut for a server's usual request: a few rows whose cells need no interpretation.

It gives what `InputReader` would, whose fixed cost is several hundred times as large.
"""

import math
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from headrace.errors import HeadraceError
from headrace.formats.tables.markers import BOOLEAN_SPELLINGS
from headrace.kinds.kind import Batch
from headrace.kinds.request import Request
from headrace.kinds.table.features import Feature
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.requests import cell_text, cells_of
from headrace.kinds.table.tallies import FEWEST_FOR_RANGE, Tally, warn_of_drift

_MOST_CELLS = 5_000
_FEWEST_FOR_THOUSANDS = 10  # from so many rows on, the reader may take the text 1.234 for 1,234
_LARGEST = 1e30
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,20})?")
_ISO_DATE = re.compile(r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d)?", re.ASCII)
_ONLY_CASE_FOLDS = re.compile(r"[1-9][0-9]*|[A-Za-z][!-~]*( [!-~]+)*")


class _NotPlain(Exception):
    pass


class PlainRows:
    def __init__(self, info: TableManifest) -> None:
        self._columns = [] if info.derive else [_PlainColumn(each) for each in info.features]

    def batch(self, request: Request) -> Batch | None:
        if not self._columns or (request.size - 1) * len(self._columns) > _MOST_CELLS:
            return None
        batch, tallies = {}, dict[int, Tally]()
        try:
            for place, column in enumerate(self._columns):
                batch[column.feature.input], tally = column.read(cells_of(request, column.feature))
                if tally:
                    tallies[place] = tally
        except (_NotPlain, HeadraceError):
            return None
        for place, tally in tallies.items():
            warn_of_drift(self._columns[place].feature, tally, request.size)
        return batch


class _PlainColumn:
    def __init__(self, feature: Feature) -> None:
        self.feature, self._markers = feature, frozenset(feature.marker_numbers)
        self._blanks, self._known = frozenset(feature.missing_texts), frozenset(feature.vocabulary)

    def read(self, cells: Any) -> tuple[np.ndarray, Tally | None]:
        """The model's input, and a tally if there is anything to count."""
        feature = self.feature
        if feature.type == "number":
            return self._numbers(cells)
        read = self._date if feature.type == "date" else self._text if feature.type == "text" else self._word
        texts = ["" if self._is_blank(cell) else read(cell) for cell in cells]
        unseen = [each for each in texts if each and each not in self._known] if feature.is_category else []
        tally = Tally(blank=texts.count(""), unseen=Counter(unseen)) if unseen or "" in texts else None
        return np.array(texts, object), tally

    def _is_blank(self, cell: Any) -> bool:
        return cell is None or (type(cell) is str and cell in self._blanks)

    def _numbers(self, cells: Any) -> tuple[np.ndarray, Tally | None]:
        feature = self.feature
        if feature.unit:
            raise _NotPlain
        takes_text = feature.decimal == "." and len(cells) < _FEWEST_FOR_THOUSANDS
        numbers = [None if self._is_blank(cell) else self._number(cell, takes_text) for cell in cells]
        tally = Tally(blank=numbers.count(None)) if None in numbers or len(cells) >= FEWEST_FOR_RANGE else None
        if tally and feature.slots:
            low, *_, high = feature.slots[0].quantiles
            tally.outside = sum(each is not None and not low <= each <= high for each in numbers)
        return np.array(numbers, feature.dtype), tally

    def _number(self, cell: Any, takes_text: bool) -> float | None:
        if takes_text and type(cell) is str and _DECIMAL.fullmatch(cell):
            cell = float(cell)
        if type(cell) not in (int, float) or abs(cell) >= _LARGEST:
            raise _NotPlain
        return None if cell in self._markers or math.isnan(cell) else float(cell)

    def _word(self, cell: Any) -> str:
        word = cell_text(cell) if type(cell) in (str, int, bool, float) else None
        if word is None or word in self._blanks:
            raise _NotPlain
        if self.feature.type == "boolean":
            if (word := BOOLEAN_SPELLINGS.get(word.lower() if word.isascii() else word, "")) in self._known:
                return word
        elif word in self._known or (_ONLY_CASE_FOLDS.fullmatch(word) and word.lower() not in self.feature.spellings):
            return word
        raise _NotPlain

    def _date(self, cell: Any) -> str:
        if type(cell) is str and self.feature.date_order != "time" and _ISO_DATE.fullmatch(cell):
            with suppress(ValueError):
                return datetime.fromisoformat(cell).isoformat()
        raise _NotPlain

    def _text(self, cell: Any) -> str:
        if type(cell) is not str or cell != cell.strip() or not unicodedata.is_normalized("NFC", cell):
            raise _NotPlain
        return cell
