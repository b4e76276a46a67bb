"""Telling the user how a table was read."""

from headrace import events
from headrace.errors import count, listing
from headrace.formats.tables.spelling import by_folded
from headrace.kinds.table.features import Feature

_PLURALS = {"number": "numbers", "category": "categories", "boolean": "booleans", "date": "dates"}
IDENTIFIER = "an identifier or free text"
CONSTANT = "constant"
NESTED = "lists, JSON or bytes"


def announce_columns(features: list[Feature], left_out: dict[str, str]) -> None:
    for kind, plural in _PLURALS.items():
        if names := [feature.name for feature in features if feature.type == kind]:
            events.note(f"{count(len(names), kind, plural)}: {listing(names, 12)}")
    for feature in features:
        if alike := [words for words in by_folded(feature.vocabulary).values() if len(words) > 1]:
            spellings = listing((" and ".join(map(repr, words[:3])) for words in alike), 3)
            events.warn(f"column '{feature.name}' has spellings that count as separate categories: {spellings}.")
    advice = {
        IDENTIFIER: " To use one, give its type in `types`; if it names each row, give it as `id`.",
        CONSTANT: "",
        NESTED: "",
    }
    for reason, hint in advice.items():
        if names := [name for name, why in left_out.items() if why == reason]:
            events.warn(f"left out as {reason}: {listing(names, 12)}.{hint}")
