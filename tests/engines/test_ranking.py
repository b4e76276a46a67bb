from pathlib import Path

import numpy as np
import pytest
from scattered import Scattered

from headrace.engines.ranking import Ranking


@pytest.mark.parametrize("different", [1, 40, 10**9])
def test_ranks_are_those_of_a_sort_of_all_blocks(different, monkeypatch):
    monkeypatch.setattr("headrace.engines.ranking._NUMBERS_IN_A_RANGE", 50)
    numbers = np.random.default_rng(0).integers(different, size=600) / 4 - 3
    blocks = np.split(numbers, [0, 10, 10, 200, 450])
    ranking = Ranking(Scattered(), blocks, lambda block: block, len(numbers), Path("scratch").absolute())
    ordered, distinct = np.sort(numbers), np.unique(numbers)
    assert (ranking.count, ranking.distinct) == (600, len(distinct))
    assert ranking.distinct_at(list(range(len(distinct)))[::7]) == distinct[::7].tolist()
    for rank in (0, 49, 50, 51, 300, 599):
        assert ranking.at(rank) == (ordered[rank], np.count_nonzero(numbers < ordered[rank]))
