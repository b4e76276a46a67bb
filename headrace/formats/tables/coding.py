"""Text columns of few different words, held as small codes so that each pass need not hash every cell again."""

from collections.abc import Callable

import numpy as np
import polars as pl

_MOST_WORDS = 1_000


def coded_if_few(text: pl.Series, words: pl.Series) -> pl.Series:
    """`words` are those in `text`, once each."""
    return text.cast(pl.Enum(words)) if 0 < len(words) <= min(_MOST_WORDS, len(text) / 20) else text


def spelt_out(frame: pl.DataFrame) -> pl.DataFrame:
    if not any(isinstance(dtype, pl.Enum) for dtype in frame.dtypes):
        return frame
    return pl.DataFrame([each.cast(pl.String) if isinstance(each.dtype, pl.Enum) else each for each in frame])


def by_word(values: pl.Series, compute: Callable[[pl.Series], np.ndarray]) -> np.ndarray:
    """What `compute` gives for the cells as text. For a coded column it sees each word once, and a null."""
    if not isinstance(values.dtype, pl.Enum):
        return compute(values)
    words = values.dtype.categories
    codes = values.to_physical().cast(pl.UInt16).fill_null(len(words))
    return compute(words.extend_constant(None, 1).alias(values.name)).take(codes.to_numpy())
