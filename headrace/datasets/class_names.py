"""Which spellings name the same class or tag: within one label, and between a model and a later export."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from headrace import events
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.markers import BOOLEAN_SPELLINGS

_FEWEST_LETTERS = 10  # so many letters in both cases are an alphabet, as in handwriting


def merge_spellings(rows: Mapping[str, int], label: str) -> dict[str, str]:
    """Give each spelling the name of its class. `rows` tells how often each spelling occurs."""
    groups = _grouped(rows)
    letter_pairs = [key for key, spellings in groups.items() if len(key) == 1 and len(spellings) > 1]
    names: dict[str, str] = {}
    for key, spellings in groups.items():
        if len(key) == 1 and len(letter_pairs) >= _FEWEST_LETTERS:
            names |= {spelling: spelling for spelling in spellings}
            continue
        _refuse_meaningful_case(key, {spelling: rows[spelling] for spelling in spellings}, label)
        # Among common spellings the choice is fixed, so that it does not follow each export's counts.
        most = max(rows[spelling] for spelling in spellings)
        common = [spelling for spelling in spellings if rows[spelling] >= most / 5]
        name = max(common, key=lambda spelling: (spelling.lower() == _plain(spelling), spelling))
        names |= dict.fromkeys(spellings, name)
    if respelt := [f"'{spelling}' as '{name}'" for spelling, name in sorted(names.items()) if spelling != name]:
        events.note(f"label '{label}' has other spellings, and reads {listing(respelt)}")
    return names


def spelt_as(names: Sequence[Any], classes: Sequence[Any]) -> list[Any]:
    """Give each name the spelling that it has in `classes`. A name that matches none, or several, stays as it is."""
    known = set(classes)
    if known.issuperset(names):
        return list(names)
    by_text = {str(name): name for name in classes}
    key_of = _keys([*by_text, *map(str, names)])
    by_key = defaultdict(list)
    for text, name in by_text.items():
        by_key[key_of[text]].append(name)
    respelt = []
    for name in names:
        key = key_of[str(name)]
        matches = by_key[key]
        is_told_apart = name in known or (_is_code(key) and any(match in names for match in matches))
        respelt.append(matches[0] if len(matches) == 1 and not is_told_apart else name)
    return respelt


def _grouped(spellings: Collection[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for spelling, key in _keys(spellings).items():
        groups[key].append(spelling)
    return groups


def _keys(spellings: Iterable[str]) -> dict[str, str]:
    """The same key for all spellings of a class. Y, yes, true and 1 are one class if the others all mean no."""
    keys = {spelling: _plain(spelling) for spelling in spellings}
    words = set(keys.values())
    has_third_class = {"f", "n"} <= words and not {"t", "y"} <= words  # true, false and neutral
    if words <= BOOLEAN_SPELLINGS.keys() and not has_third_class:
        return {spelling: BOOLEAN_SPELLINGS[key] for spelling, key in keys.items()}
    return keys


def _plain(spelling: str) -> str:
    """Without differences of case, width and spacing, or a final full stop."""
    text = unicodedata.normalize("NFKC", spelling).casefold()
    text = re.sub("[\u200b\ufeff]", "", text)
    text = re.sub(r"(?<=[^\W\d_])[_-](?=[^\W\d_])", " ", text)
    text = " ".join(text.split())
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", text)
    return re.sub(r"(?<=\w)\.$", "", text)


def _is_code(key: str) -> bool:
    """In so short a name the case may be all that tells two classes apart, as in CO and Co, or AA and Aa."""
    return sum(map(str.isalpha, key)) <= 2 and key not in BOOLEAN_SPELLINGS and key != "ok"


def _refuse_meaningful_case(key: str, rows: Mapping[str, int], label: str) -> None:
    """A rare spelling of a code is a slip. Two common ones may be two classes."""
    common = sorted(spelling for spelling, count in rows.items() if count >= sum(rows.values()) / 10)
    casings = {"".join(filter(str.isalpha, unicodedata.normalize("NFKC", spelling))) for spelling in common}
    if _is_code(key) and len(casings) > 1:
        raise HeadraceError(
            f"label '{label}' has both '{common[0]}' and '{common[-1]}'. If they mean the same, spell them alike. "
            f"If not, rename one or, for a table, set `types` to {label}=text, which keeps every spelling apart."
        )
