"""Telling the user how a table was read."""

import json
import shlex
from collections.abc import Mapping

from headrace import events
from headrace.errors import count, listing
from headrace.kinds.table.features import Feature

_PLURALS = {"number": "numbers", "category": "categories", "boolean": "booleans", "date": "dates", "text": "texts"}
IDENTIFIER = "an identifier or free text"
FREE_TEXT = "free text"
CONSTANT = "constant"
NESTED = "lists, JSON or bytes"


def announce_columns(features: list[Feature], left_out: dict[str, str]) -> None:
    for kind, plural in _PLURALS.items():
        if names := [feature.name for feature in features if feature.type == kind]:
            events.note(f"{count(len(names), kind, plural)}: {listing(names, 12)}")
    advice = {
        IDENTIFIER: " To use one, give its type in `types`; if it names each row, give it as `id`.",
        CONSTANT: "",
        NESTED: "",
    }
    for reason, hint in advice.items():
        if names := [name for name, why in left_out.items() if why == reason]:
            events.warn(f"left out as {reason}: {listing(names, 12)}.{hint}")


def offer_texts(names: list[str], left_out: dict[str, str], types: Mapping[str, str]) -> None:
    """Text is never turned on beside other features, or a scheduled retrain could gain an input by itself."""
    wanted = {**types, **dict.fromkeys(names, "text")}
    is_plain = not any(mark in name for name in wanted for mark in ",=[{")
    setting = ",".join(map("=".join, wanted.items())) if is_plain else json.dumps(wanted, ensure_ascii=False)
    found = {
        "left out as free text": [name for name in names if name in left_out],
        "free text is taken for categories": [name for name in names if name not in left_out],
    }
    what = "; ".join(f"{how}: {listing(some, 12)}" for how, some in found.items() if some)
    events.warn(f"{what}. To learn from its words, add -p {shlex.quote(f'types={setting}')}")
