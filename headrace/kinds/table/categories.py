"""From the counts of a column's categories to its vocabulary."""

from dataclasses import replace

import polars as pl

from headrace import events
from headrace.datasets.privacy import IS_COMMON, added_up, commonest_first, unlisted_share
from headrace.errors import listing
from headrace.kinds.table.buckets import bucket_count
from headrace.kinds.table.features import Feature
from headrace.kinds.table.terms import RECIPE

MAX_VOCABULARY = 50_000
# Of the rows with a rare category. Below it, new categories would get more noise from buckets than known ones get
# signal, so all share one code.
_LEAST_RECURRING = 0.75
_SHORT_CODE = 2  # characters
_SPELLINGS_LOOKED_AT = 1_000


def fit_vocabulary(feature: Feature, counts: pl.DataFrame, present: int, rows: int) -> Feature:
    """The feature with its common categories listed, and with buckets for the others.

    `counts` is of the `present` cells among the training `rows`.
    """
    if feature.type == "boolean":  # true and false give nothing away
        return replace(feature, vocabulary=commonest_first(counts)["value"].to_list())
    feature = replace(feature, recipe=RECIPE)
    counts = _with_spellings_merged(feature, commonest_first(counts))
    listed = commonest_first(counts.filter(IS_COMMON)).head(MAX_VOCABULARY)
    return replace(
        feature,
        vocabulary=listed["value"].to_list(),
        buckets=bucket_count(counts, listed, _LEAST_RECURRING),
        unseen_share=unlisted_share(listed, present) * present / rows,
    )


def _with_spellings_merged(feature: Feature, counts: pl.DataFrame) -> pl.DataFrame:
    """Words that differ only by case, spacing or width, counted under the commonest of them, which comes first.

    Codes without letters stay apart, since 1.10 need not be 1.1.
    """
    words = counts["value"]
    keyed = counts.with_columns(key=feature.folded(words).zip_with(words.str.contains(r"\p{L}"), words))
    clashes = keyed.filter(pl.col("key").is_duplicated()).group_by("key", maintain_order=True).agg("value")
    alike: list[list[str]] = clashes["value"].head(_SPELLINGS_LOOKED_AT).to_list()
    if not alike:
        return counts
    examples = listing((" and ".join(map(repr, spellings[:3])) for spellings in alike), 3)
    if _case_has_meaning(alike):
        events.note(f"column '{feature.name}' has codes that only their case tells apart, and keeps them: {examples}")
        return counts
    events.note(f"column '{feature.name}' has spellings that count as one category: {examples}")
    return added_up(keyed.with_columns(pl.col("value").first().over("key")))


def _case_has_meaning(alike: list[list[str]]) -> bool:
    """Whether these may be codes, such as AA and Aa, or AaBb and AABb, and not words that were typed in several ways.

    In doubt they stay apart: a model can still learn each spelling, whereas it could never part what was merged.
    """
    if all(len(word) <= _SHORT_CODE for spellings in alike for word in spellings):
        return True
    return any(len(_oddly_cased(spellings)) > 1 for spellings in alike)


def _oddly_cased(spellings: list[str]) -> set[str]:
    words = {" ".join(word.split()) for word in spellings}
    return {word for word in words if word not in (word.lower(), word.upper(), word.title(), word.capitalize())}
