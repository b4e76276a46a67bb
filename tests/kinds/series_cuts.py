"""Cutting series that are given only as their lengths and times, without a table."""

import numpy as np

from headrace.engines.engine import LOCAL
from headrace.kinds.series.histories import Histories, SeriesBlock
from headrace.kinds.series.splitting import Splitter, assign_windows, split_ends


def cut_series(lengths, times, has_clock, lookback, horizon, shares, fold=None):
    """Return sorted rows as one block, which keeps their "split" and "window"."""
    block = SeriesBlock(0, slice(0, len(lengths)), np.array(lengths))
    for name, values in {"value": np.zeros(len(block)), "time": times, "row": block.positions}.items():
        block.keep(name, values)
    histories = Histories(LOCAL, [block], (times.min(), times.max()))
    splitter = Splitter(histories, has_clock, lookback, horizon, shares)
    cuts = splitter.fold(*fold) if fold else splitter.drawn()
    assign_windows(block, split_ends(block, cuts), lookback, horizon).check(histories, lookback, horizon, shares)
    return block
