"""Column names, and finding the column that a parameter names."""

import unicodedata
from collections.abc import Iterable

from headrace.errors import HeadraceError, listing, suggest

MAX_COLUMNS = 20_000


def clean_name(name: str) -> str:
    """Polars takes a name such as ^a.*$ for a pattern, so that one is given a space at its end."""
    name = unicodedata.normalize("NFC", name).strip().removeprefix("\ufeff")
    return f"{name} " if name.startswith("^") and name.endswith("$") else name


def too_many_columns(file: str, number: int) -> HeadraceError:
    return HeadraceError(f"{file} has {number:,} columns, and the limit is {MAX_COLUMNS:,}.")


def find_column(name: str, columns: Iterable[str], role: str, table: str) -> str:
    """The column that a parameter names: exactly, or in another letter case when only one fits."""
    wanted, known = clean_name(name), list(columns)
    fits = [wanted] if wanted in known else [each for each in known if each.casefold() == wanted.casefold()]
    if len(fits) > 1:
        raise HeadraceError(f"{role} '{name}' fits several columns of {table}: {listing(fits)}.")
    if not fits:
        raise HeadraceError(f"{role} '{name}' is not a column of {table}.{suggest(wanted, known, 'Its columns')}")
    return fits[0]


def find_slices(names: Iterable[str], columns: list[str]) -> list[str]:
    return list(dict.fromkeys(find_column(name, columns, "slice", "the data") for name in names))
