"""Stopping the prediction of a file when a column no longer means what it meant in training.

These are faults of an export, which make most predictions wrong. Lesser changes get the warnings of `drift`.
"""

import math

import numpy as np

from headrace.errors import HeadraceError, count, listing
from headrace.kinds.allowed_drift import is_drift_allowed
from headrace.kinds.symptoms import FEWEST_ROWS, is_surely_above
from headrace.kinds.table.drift import Tallies, foreign_share
from headrace.kinds.table.features import Feature
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.tallies import Tally, commonest

_TOLERATED_STRAYS = 0.1  # of the cells
_FEWEST_STRAYS = 3  # unless they are in every row, fewer are slips
_FEWEST_FOR_EMPTY = 100  # rows. A smaller file may well be of the rare cases that have no such value
_OFTEN_BLANK = 0.2  # of training's rows. The model has learnt what a blank means, and a file may be of such cases alone
_MOST_CODES = 100  # a column with more categories names things, such as customers, and new ones are ordinary
_OTHER_UNIT = 8  # times as large or small. Prices and counts drift by less, and most units differ by ten or more


def refuse_misfits(info: TableManifest, tallies: Tallies) -> None:
    """Raise an error that names each column whose values the model would misread."""
    faults = {}
    for feature, tally in tallies:
        name = feature.name.strip()
        if is_drift_allowed(name):
            continue
        fault = _unreadable(feature, tally) or _empty(feature, tally)
        # A forecaster is meant for new series too, and measures the label by each window's own level.
        if not fault and feature.name not in (info.split.group, info.label.name):
            fault = _recoded(feature, tally) or _rescaled(feature, tally) or _foreign(feature, tally)
        if fault:
            faults[name] = f"column '{name}' {fault}."
    if faults:
        raise HeadraceError(
            f"{' '.join(list(faults.values())[:5])} The predictions would be wrong. Correct the data or, if it is as "
            f"you mean it, name {listing(map(repr, faults), 20)} in `allow_drift`."
        )


def _unreadable(feature: Feature, tally: Tally) -> str:
    """Cells that cannot be read count as missing, and training's count in its `missing_share` too."""
    strays = tally.strays.total()
    if strays <= _TOLERATED_STRAYS * (strays + tally.filled):
        return ""
    rows = tally.filled + tally.blank + strays
    if strays < min(rows, _FEWEST_STRAYS):
        return ""
    usual = feature.missing_share
    is_all = not tally.filled and usual**rows < 0.01
    if is_all or is_surely_above(1 - tally.filled / rows, rows, usual + _TOLERATED_STRAYS * (1 - usual)):
        cells = count(strays, "cell")
        return f"has {cells} without a {feature.type} in {count(rows, 'row')}, such as {commonest(tally.strays)}"
    return ""


def _empty(feature: Feature, tally: Tally) -> str:
    rows = tally.filled + tally.blank
    usually_filled = 1 - feature.missing_share
    fewest_rows = _FEWEST_FOR_EMPTY if feature.missing_share else FEWEST_ROWS
    if rows < fewest_rows or feature.missing_share >= _OFTEN_BLANK or tally.filled / rows >= usually_filled / 10:
        return ""
    return f"is blank in {tally.blank / rows:.0%} of the rows, against {feature.missing_share:.0%} in training"


def _recoded(feature: Feature, tally: Tally) -> str:
    """Other codes have taken the place of the known ones. A few new ones, such as a new shop's, are no such change."""
    known = len(feature.vocabulary)
    if tally.filled < FEWEST_ROWS or known > _MOST_CODES or feature.unseen_share > 0.25:
        return ""
    share = tally.unseen.total() / tally.filled
    if share <= 0.9 or len(tally.unseen) < max(2, min(known // 2, 10)):
        return ""
    return (
        f"holds categories that training never saw in {share:.0%} of its cells, such as {commonest(tally.unseen)}, "
        f"where training had {listing(map(repr, feature.vocabulary[:3]))}"
    )


def _rescaled(feature: Feature, tally: Tally) -> str:
    """Sizes are compared by their geometric means, which a change of unit multiplies and wild values hardly move."""
    if tally.nonzero < FEWEST_ROWS:
        return ""
    quantiles = np.array(feature.slots[0].quantiles)
    usual_sizes = np.abs(quantiles[quantiles != 0])
    if not len(usual_sizes):
        return ""
    size = math.exp(tally.log_sizes / tally.nonzero)
    usual_size = math.exp(np.log(usual_sizes).mean())
    # Numbers inside the range may be a segment, such as the largest customers, whatever their size.
    has_left_range = tally.outside > tally.nonzero / 2 and not 1 / _OTHER_UNIT < size / usual_size < _OTHER_UNIT
    # Fractions, though, lie inside a range of percentages that starts at 0.
    highest = usual_sizes.max()
    is_fraction = 1 < highest <= 100 and tally.largest <= min(1, highest / 50) and size < min(0.9, usual_size / 30)
    if has_left_range or is_fraction:
        sizes = f"about {_rough(size)} where training had about {_rough(usual_size)}"
        return f"holds numbers of {sizes}, as if in another unit"
    return ""


def _rough(number: float) -> str:
    """A number with two significant digits, such as 2,000."""
    return f"{float(f'{number:.2g}'):,g}"


def _foreign(feature: Feature, tally: Tally) -> str:
    if tally.texts < FEWEST_ROWS or tally.foreign <= 0.9 * tally.texts or foreign_share(feature) > 0.1:
        return ""
    return f"holds no word that training saw in {tally.foreign / tally.texts:.0%} of its texts"
