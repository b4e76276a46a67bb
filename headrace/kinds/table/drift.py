"""Warnings of new data that is unlike training's, in a file or in a server's request."""

import math
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from headrace import events
from headrace.kinds.table.features import Feature
from headrace.kinds.table.tallies import Tally, commonest

FEWEST_ROWS = 20  # for a share of them to mean anything
_RECENT_ROWS = 40
_RARE_IN_A_FILE = 0.1  # a large file always has a few rare cells, so it is warned of only above this share
_LOG_ODDS = math.log(1_000)  # against chance

Tallies = Iterable[tuple[Feature, Tally]]


@dataclass(frozen=True)
class Symptom:
    """One way in which a column's cells differ from training's."""

    claim: str  # the start of the warning, which also tells symptoms apart
    detail: str  # its end
    share: float  # of the rows that show it
    rare_share: float  # of the rows that show it so plainly that one of them is worth a warning
    usual_share: float  # in training
    limit: float  # a share above it is worth a warning, however ordinary each of the rows is

    def is_common(self, share: float, rows: float) -> bool:
        """Whether this share of so many rows is above the limit, and not by chance."""
        return rows >= FEWEST_ROWS and share > self.limit and is_surely_above(share, rows, self.usual_share)


class RecentRows:
    """The symptoms of a server's latest rows, so that rows that come one by one are judged as a batch would be."""

    def __init__(self) -> None:
        self._requests: deque[tuple[int, list[Symptom]]] = deque()
        self._rows = 0
        self._lock = threading.Lock()

    def add(self, rows: int, symptoms: list[Symptom]) -> list[Symptom]:
        """Record a request, and return those of its symptoms that have lately been common."""
        weight = min(rows, _RECENT_ROWS)  # so that a large request is forgotten as soon as a small one
        with self._lock:
            self._requests.append((weight, symptoms))
            self._rows += weight
            while self._rows - self._requests[0][0] >= _RECENT_ROWS:
                self._rows -= self._requests.popleft()[0]
            return [symptom for symptom in symptoms if symptom.is_common(self._share(symptom), max(rows, _RECENT_ROWS))]

    def _share(self, symptom: Symptom) -> float:
        showing = sum(
            weight * earlier.share
            for weight, symptoms in self._requests
            for earlier in symptoms
            if earlier.claim == symptom.claim
        )
        return showing / max(self._rows, _RECENT_ROWS)


# A server sets this to the record of the version that answers.
recent_rows: ContextVar[RecentRows | None] = ContextVar("recent_rows", default=None)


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
    words = zip(feature.vocabulary[:1_000], feature.rarity, strict=False)  # the commonest come first
    return math.prod(1 - math.exp(1 - rarity) for term, rarity in words if term[0].isalpha())


def is_surely_above(share: float, rows: float, usual: float) -> bool:
    """Whether chance gives this share of so many rows less than once in a thousand times, by Chernoff's bound."""
    if share <= usual:
        return False
    if usual <= 0:
        return True
    divergence = share * math.log(share / usual)
    if share < 1:
        divergence += (1 - share) * math.log((1 - share) / (1 - usual))
    return rows * divergence > _LOG_ODDS
