"""A shortcut for a server's usual request: a few rows whose cells need no interpretation.

It gives what `InputReader` would, whose fixed cost is several hundred times as large.
"""

import math
import re
import string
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
from headrace.kinds.table.drift import warn_of_request
from headrace.kinds.table.features import Feature
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.ranges import NumberRange
from headrace.kinds.table.requests import cell_text, cells_of, takes_numbers
from headrace.kinds.table.tallies import Tally

_MOST_CELLS = 5_000
_FEWEST_FOR_THOUSANDS = 10  # from so many rows on, the reader may take the text 1.234 for 1,234
_LARGEST = 1e30
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,20})?")
_ISO_DATE = re.compile(r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d)?", re.ASCII)
_ONLY_CASE_FOLDS = re.compile(r"[1-9][0-9]*|[A-Za-z][!-~]*( [!-~]+){0,20}")
_FIRST_OF_UNSPACED = "\u0e00"  # Thai. A later character that is a term by itself is a word wherever it stands


class _NotPlain(Exception):
    pass


class PlainRows:
    def __init__(self, info: TableManifest) -> None:
        features = [] if info.derive else info.features
        self._columns = [_PlainColumn(feature, info.examples("train")) for feature in features]

    def batch(self, request: Request) -> Batch | None:
        if not self._columns or (request.size - 1) * len(self._columns) > _MOST_CELLS:
            return None
        batch = {}
        tallies = []
        try:
            for column in self._columns:
                batch[column.feature.input], tally = column.read(cells_of(request, column.feature))
                if tally:
                    tallies.append((column.feature, tally))
        except (_NotPlain, HeadraceError):
            return None
        warn_of_request(tallies, request.size)
        return batch


class _PlainColumn:
    def __init__(self, feature: Feature, training_rows: int) -> None:
        self.feature, self._markers = feature, frozenset(feature.marker_numbers)
        self._blanks, self._known = frozenset(feature.missing_texts), frozenset(feature.vocabulary)
        self._takes_numbers = feature.is_category and takes_numbers(feature)
        has_range = feature.type == "number" and feature.slots
        self._range = NumberRange.of(feature, training_rows) if has_range else None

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
        if feature.unit == "%":  # 0.8 may stand for 80%
            raise _NotPlain
        takes_text = feature.decimal == "." and len(cells) < _FEWEST_FOR_THOUSANDS
        numbers = [None if self._is_blank(cell) else self._number(cell, takes_text) for cell in cells]
        tally = Tally(blank=numbers.count(None)) if None in numbers else None
        if usual := self._range:
            for number in numbers:
                if number is not None and not usual.low <= number <= usual.high:
                    tally = tally or Tally()
                    tally.outside += 1
                    tally.far_out += usual.is_far_out(number)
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
        elif word in self._known:
            return word
        elif type(cell) is str or (type(cell) is not bool and self._takes_numbers):
            is_new = _ONLY_CASE_FOLDS.fullmatch(word) and word.lower() not in self.feature.spellings
            if is_new:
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
        if not self._has_known_word(cell):  # the full reader decides, and warns
            raise _NotPlain
        return cell

    def _has_known_word(self, text: str) -> bool:
        """A quick look at the start of a text. It may miss a word, but finds none that is not there."""
        start = text[:200].lower()
        for piece in start.split():
            word = piece.strip(string.punctuation)
            if word in self._known and word[0].isalpha():
                return True
        return any(letter >= _FIRST_OF_UNSPACED and letter.isalpha() and letter in self._known for letter in start)
