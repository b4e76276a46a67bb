"""One form for the letters of a text, whatever their case, width or composition. `text_ops` does the same."""

import polars as pl

from headrace.formats.tables.spelling import Rewrites, rewritten

# What lower case leaves apart. Turkish pairs I with a dotless i, and a dotted I with i, so all four become i.
CASE_FOLDS: Rewrites = [(r"\x{131}|i\x{307}", "i"), ("ß", "ss"), ("ς", r"σ")]


def decomposed(text: pl.Series) -> pl.Series:
    """Unicode's NFKD: accents follow their letters, and full-width and half-width characters become the usual ones.

    A SavedModel can do this from a table of single characters, whereas it could not compose them.
    """
    return text.str.normalize("NFKD")


def normalised(text: pl.Series) -> pl.Series:
    """The text decomposed and in lower case."""
    return rewritten(decomposed(text).str.to_lowercase(), CASE_FOLDS)
