"""Free text as terms: its words, their first letters, and pairs of neighbouring words.

A row is stored as the codes of its distinct terms, the rarest first, and zeros after them. `ops` does the same inside
exported models.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from headrace.formats.tables.spelling import Rewrites, rewritten

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# For lower-case text. Each character of a script without spaces is a word, and so is an emoji or a sign such as ? or €.
SPACING: Rewrites = [
    (r"['’\p{Cf}\x{fe0f}]", ""),
    (rf"([{UNSPACED}\p{{So}}\p{{Sc}}!?%])", r" \1 "),
    (r"[^\p{L}\p{M}\p{N}\p{So}\p{Sc}!?%]+", " "),
]
STEM_LETTERS, STEM_MARK = 4, "-"
MAX_TERMS = 50_000
MAX_TERMS_EACH = 512
_CHARACTERS_AT_ONCE = 2_000_000


def _terms(texts: pl.Series) -> Iterator[pl.DataFrame]:
    """Each row's distinct terms, for a few rows at a time."""
    rows = texts.alias("text").to_frame().with_row_index("row")
    part = texts.str.len_bytes().fill_null(0).cast(pl.Int64).cum_sum().alias("part") // _CHARACTERS_AT_ONCE
    row, term = pl.col("row"), pl.col("term")
    for some in rows.with_columns(part).partition_by("part"):
        spaced = rewritten(some["text"].str.to_lowercase(), SPACING)
        words = some.select(row, term=spaced.str.split(" ")).explode("term").filter(term != "")
        stems = words.filter(term.str.len_chars() >= STEM_LETTERS)
        stems = stems.select(row, term.str.head(STEM_LETTERS) + STEM_MARK)
        pairs = words.select(row, term=pl.when(row == row.shift(-1)).then(term + " " + term.shift(-1))).drop_nulls()
        yield pl.concat([words, stems, pairs]).unique()


def fit_terms(texts: pl.Series) -> tuple[list[str], list[float], int]:
    """The vocabulary, commonest first; each term's inverse document frequency; and how many terms a row keeps."""
    counts = pl.DataFrame(schema={"term": pl.String, "count": pl.UInt32})
    counts = pl.concat([counts, *(each["term"].value_counts() for each in _terms(texts))]).group_by("term").sum()
    counts = counts.filter(pl.col("count") > 1).sort(["count", "term"], descending=[True, False]).head(MAX_TERMS)
    vocabulary = counts["term"].to_list()
    lengths = np.count_nonzero(term_codes(texts[:: 1 + len(texts) // 5_000], vocabulary, MAX_TERMS_EACH), axis=1)
    rarity = 1 + np.log((1 + len(texts)) / (1 + counts["count"].to_numpy()))
    return vocabulary, rarity.round(3).tolist(), max(16, int(np.quantile(np.append(lengths, 0), 0.99)))


def term_codes(texts: pl.Series, vocabulary: list[str], length: int) -> np.ndarray:
    known = pl.DataFrame({"term": pl.Series(vocabulary, dtype=pl.String)}).with_row_index("code", 1)
    codes = np.zeros((len(texts), length), np.float32)
    for terms in _terms(texts):
        found = terms.join(known, "term").sort(["row", "code"], descending=[False, True])
        found = found.with_columns(place=pl.int_range(pl.len()).over("row")).filter(pl.col("place") < length)
        codes[found["row"].to_numpy(), found["place"].to_numpy()] = found["code"].to_numpy()
    return codes
