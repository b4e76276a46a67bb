"""What a column of new data holds, and warnings where that is unlike training's."""

from collections import Counter
from dataclasses import dataclass, field

from headrace import events
from headrace.errors import listing
from headrace.kinds.table.features import Feature

_MORE_BLANK, _MORE_UNSEEN, _OUT_OF_RANGE = 0.25, 0.1, 0.9  # shares of the rows, beyond training's, that are warned of
FEWEST_FOR_RANGE = 20
MOST_KEPT = 1_000  # different texts in a tally


@dataclass
class Tally:
    blank: int = 0
    outside: int = 0
    strays: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    respelt: dict[str, str | None] = field(default_factory=dict)
    factor: float | None = None
    texts: int = 0  # those that were looked into
    foreign: int = 0  # of them, without a known word

    def add(self, later: "Tally") -> None:
        self.blank += later.blank
        self.outside += later.outside
        for own, more in ((self.strays, later.strays), (self.unseen, later.unseen)):
            for text, times in more.items():  # exact in total, and bounded in its keys
                own[text if text in own or len(own) < MOST_KEPT else next(iter(own))] += times
        if len(self.respelt) < 10:
            self.respelt |= later.respelt
        self.texts += later.texts
        self.foreign += later.foreign


def warn_of_drift(feature: Feature, tally: Tally, rows: int) -> None:
    name = feature.name
    if tally.respelt:
        pairs = listing((f"{new!r} as {old!r}" for new, old in tally.respelt.items()), 3)
        events.note(f"column '{name}' is spelt otherwise than in training: read {pairs}")
    if _is_more(tally.blank, rows, feature.missing_share, _MORE_BLANK):
        events.warn(
            f"column '{name}' is blank in {tally.blank / rows:.0%} of the rows, against "
            f"{feature.missing_share:.0%} in training."
        )
    if _is_more(tally.unseen.total(), rows, feature.unseen_share, _MORE_UNSEEN):
        events.warn(
            f"column '{name}' holds categories that training never saw in {tally.unseen.total() / rows:.0%} of the "
            f"rows, such as {commonest(tally.unseen)}."
        )
    if tally.foreign > tally.texts / 2:
        events.warn(f"most texts in column '{name}' hold no word that training saw. Are they in another language?")
    if rows >= FEWEST_FOR_RANGE and tally.outside > _OUT_OF_RANGE * rows:
        low, *_, high = feature.slots[0].quantiles
        events.warn(
            f"column '{name}' lies outside training's range, {low:.6g} to {high:.6g}, in "
            f"{tally.outside / rows:.0%} of the rows. Is it in the same unit?"
        )


def _is_more(found: int, rows: int, usual: float, margin: float) -> bool:
    """Well above the usual share, or all of them; and too many for chance."""
    return (found / rows > usual + margin or found == rows) and usual**found < 0.01


def commonest(counter: Counter[str]) -> str:
    return listing((repr(text) for text, _ in counter.most_common(3)), 3)
