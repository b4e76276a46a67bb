"""One value's spellings: what re-saving or retyping a cell changes, and its meaning does not depend on."""

import re

import polars as pl

# (pattern, replacement) pairs that Polars and a SavedModel's RE2 read alike.
Rewrites = list[tuple[str, str]]

WHOLE = r"^\s*(-?[0-9]+)(?:\.0+)?\s*$"  # one gap in a column of codes turns 3 into 3.0
# For lower-case text.
FOLDS: Rewrites = [
    (r"[\x{200b}\x{feff}]", ""),
    (r"[\t-\r\x{85}\p{Z}]+", " "),
    (r"^ | $", ""),
    (r"^(-?[0-9]+)[.,]0+$", r"\1"),
    (r"^(-?[0-9]+\.[0-9]*[1-9])0+$", r"\1"),
    (r"^0+([0-9]+)$", r"\1"),
]


def rewritten(text: pl.Series, rewrites: Rewrites) -> pl.Series:
    for pattern, replacement in rewrites:
        text = text.str.replace_all(pattern, re.sub(r"\\(\d)", r"${\1}", replacement))
    return text


def folded(text: pl.Series) -> pl.Series:
    return rewritten(text.str.to_lowercase(), FOLDS)
