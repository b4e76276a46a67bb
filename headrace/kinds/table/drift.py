"""Warnings of new data that is unlike training's, in a file or in a server's request."""

import heapq
import math
from collections.abc import Iterable, Iterator

from headrace import events
from headrace.kinds.symptoms import RecentRows, Symptom, recent_rows
from headrace.kinds.table.features import Feature
from headrace.kinds.table.tallies import Tally, commonest

_COMMONEST_WORDS = 1_000
_RARE_IN_A_FILE = 0.1  # a large file always has a few rare cells, so it is warned of only above this share

Tallies = Iterable[tuple[Feature, Tally]]


def warn_of_request(tallies: Tallies, rows: int) -> None:
    """Warn of each symptom that is rare, or has lately been common. Neither depends on how rows are batched."""
    symptoms = [symptom for feature, tally in tallies for symptom in _symptoms(feature, tally, rows)]
    common = (recent_rows.get() or RecentRows()).add(rows, symptoms)
    for symptom in symptoms:
        if symptom.rare_share or symptom in common:
            events.warn(symptom.claim + symptom.detail)


def warn_of_file(tallies: Tallies, rows: int) -> None:
    """Warn of each symptom that much of a file shows."""
    for feature, tally in tallies:
        for symptom in _symptoms(feature, tally, rows):
            if symptom.rare_share > _RARE_IN_A_FILE or symptom.is_common(symptom.share, rows):
                events.warn(f"{symptom.claim} in {symptom.share:.0%} of the rows{symptom.detail}")


def _symptoms(feature: Feature, tally: Tally, rows: int) -> Iterator[Symptom]:
    column = f"column '{feature.name}'"
    if tally.blank:
        share = tally.blank / rows
        usual = feature.missing_share
        yield Symptom(
            claim=f"{column} is blank",
            detail=f". In training, {usual:.0%} of it was.",
            share=share,
            rare_share=share if usual < 0.001 else 0,
            usual_share=usual,
            limit=min(usual + 0.25, 0.99),
        )
    if tally.unseen:
        share = tally.unseen.total() / rows
        usual = feature.unseen_share
        yield Symptom(
            claim=f"{column} holds categories that training never saw",
            detail=f", such as {commonest(tally.unseen)}. Those that it seldom saw count too.",
            share=share,
            rare_share=share if usual < 0.01 else 0,
            usual_share=usual,
            limit=min(usual + 0.1, 0.99),
        )
    if tally.foreign:
        share = tally.foreign / tally.texts
        usual = foreign_share(feature)
        yield Symptom(
            claim=f"texts in {column} hold no word that training saw",
            detail=". Are they in another language?",
            share=share,
            rare_share=share if usual < 0.01 else 0,
            usual_share=usual,
            limit=0.5,
        )
    if tally.outside:
        low, *_, high = feature.slots[0].quantiles
        yield Symptom(
            claim=f"{column} lies outside training's range",
            detail=f". That is about {low:.6g} to {high:.6g}. Is it in the same unit?",
            share=tally.outside / rows,
            rare_share=tally.far_out / rows,
            usual_share=0,
            limit=0.9 * (1 - feature.missing_share),
        )


def foreign_share(feature: Feature) -> float:
    """An estimate of the share of training's texts that held no known word, from how often each word occurred."""
    weights = (weight for term, weight in zip(feature.vocabulary, feature.rarity, strict=False) if term[0].isalpha())
    # A word's weight is at least 1 plus the logarithm of its inverse frequency.
    return math.prod(1 - math.exp(1 - weight) for weight in heapq.nsmallest(_COMMONEST_WORDS, weights))
