"""Which of a text's terms go with the label. They come first in the vocabulary, and weigh more."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from headrace.kinds.table.features import Feature
from headrace.kinds.table.terms import coded_terms

_RANGES = 4  # that a numeric label is cut into
_MARGIN = 4  # on top of Bonferroni's bound for the G statistic
_MOST_EMPHASIS = 4
_TERMS_FOR_EACH_EMPHASIS = 64  # a long text allows more, or its many other terms would drown the telling ones


def labels_by_row(labels: np.ndarray) -> pl.DataFrame:
    """Stored labels as a `row` and its `label`, which is a class or a number. A row comes once for each of its tags."""
    if labels.ndim > 1:
        rows, tags = np.nonzero(labels)
        return pl.DataFrame({"row": rows, "label": tags})
    return pl.DataFrame({"row": np.arange(len(labels)), "label": labels})


def ranked_by_relevance(feature: Feature, texts: pl.Series, labels: pl.DataFrame) -> Feature:
    """The text feature with an emphasis for each term, and with the telling terms at the head of its vocabulary.

    A term is telling if one class has it more often than chance allows. `labels` is from `labels_by_row`.
    """
    terms = pl.concat(coded_terms(texts, feature.vocabulary, 0, feature.recipe))
    tests = _g_tests(terms, _as_classes(labels), len(texts))
    evidence = np.zeros(len(feature.vocabulary))
    np.maximum.at(evidence, tests["code"].to_numpy() - 1, tests["statistic"].to_numpy())
    is_telling = evidence > 2 * math.log(1 + tests.height) + _MARGIN
    order = np.argsort(-evidence * is_telling, kind="stable")

    most = max(_MOST_EMPHASIS, terms.height / len(texts) / _TERMS_FOR_EACH_EMPHASIS)
    emphasis = np.minimum(np.sqrt(1 + evidence / 2), most)
    return replace(
        feature,
        vocabulary=[feature.vocabulary[at] for at in order],
        rarity=[feature.rarity[at] for at in order] + feature.rarity[len(order) :],
        emphasis=emphasis[order].round(2).tolist(),
    )


def _as_classes(labels: pl.DataFrame) -> pl.DataFrame:
    label = pl.col("label")
    if labels["label"].dtype.is_float():
        label = (label.rank("min") - 1) * _RANGES // pl.len()
    return labels.select(pl.col("row").cast(pl.UInt32), label)


def _g_tests(terms: pl.DataFrame, classes: pl.DataFrame, rows: int) -> pl.DataFrame:
    """A `code` and a G `statistic` for each term and each class that has more than its share of the term.

    Each repeat of a term is tested by itself, which also finds one that every text has, and one class many times.
    """
    class_shares = classes.group_by("label").agg(share=pl.len() / rows)
    texts_with_term = terms.group_by("code", "repeat").len("texts")
    pairs = terms.join(classes, "row").group_by("code", "repeat", "label").len("inside")
    pairs = pairs.join(texts_with_term, ["code", "repeat"]).join(class_shares, "label")

    inside = pl.col("inside")
    texts = pl.col("texts")
    expected = texts * pl.col("share")
    statistic = 2 * (_log_ratio(inside, expected) + _log_ratio(texts - inside, texts - expected))
    statistic /= 1 - (texts - 1) / rows  # the texts with the term are drawn without replacement
    return pairs.filter(inside > expected).select("code", statistic=statistic)


def _log_ratio(observed: pl.Expr, expected: pl.Expr) -> pl.Expr:
    return pl.when(observed > 0).then(observed * (observed / expected).log()).otherwise(0)
