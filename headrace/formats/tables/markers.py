"""The texts that stand for a missing value, and for true and false."""

import polars as pl


def _spellings(words: str) -> list[str]:
    return sorted({spell(word) for word in words.split() for spell in (str, str.lower, str.upper, str.title)})


MISSING = ["", *_spellings(r"NA N/A #N/A <NA> NaN NaT null \N ?")]
# These can be real categories, so they are missing only where a number or a date is expected.
NOT_A_NUMBER = [*MISSING, *_spellings("None nil missing n.a. - -- – — . #VALUE! #DIV/0! #REF! #NUM! #NULL!")]

BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y"], "true"),
    **dict.fromkeys(["false", "f", "no", "n"], "false"),
}
BOOLEAN_SPELLINGS = {**BOOLEANS, "1": "true", "0": "false"}  # in a column that is known to be boolean

_REGIONS = ["eu", "emea", "apac", "apj", "latam", "mena", "anz", "amer", "europe", "asia", "asia pacific"]


def codes_like_markers(words: pl.Series) -> list[str]:
    """The markers that are values beside a column's other distinct words.

    NA is North America beside EU or APAC, and Namibia beside DE. Na is sodium beside K and Cl.
    """
    if words.is_empty() or words.str.to_lowercase().is_in(list(BOOLEANS)).all():
        return []
    if words.str.to_lowercase().is_in(_REGIONS).any():
        return ["na"] if (words == words.str.to_lowercase()).all() else ["NA"]
    # A list of codes often has a few entries such as Other.
    if words.str.contains("^[A-Z]{2}$").any() and words.str.contains("^[A-Z]{2,6}$").sum() > len(words) / 2:
        return ["NA"]
    if words.str.contains("^[A-Z][a-z]$").any() and words.str.contains("^[A-Z][a-z]?$").all():
        return ["Na"]
    return []
