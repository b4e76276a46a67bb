"""What a pass keeps, or sends to a partition, comes back with its values and its types."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from headrace.engines.engine import LOCAL, PARTITION
from headrace.engines.kept import KeptFrame


def awkward(categories):
    words = [f"word {number}" for number in range(categories)]
    rows = categories + 3
    return pl.DataFrame(
        {
            "*": pl.Series([*words, None, None, None], dtype=pl.Enum(words)),
            "tags": [["a tag that is long enough to lie apart", "b"]] * rows,
            "record": [{"note": "x" * 20}] * rows,
            PARTITION: np.arange(rows) % 3,
        }
    )


@pytest.mark.parametrize("categories", [0, 1, 255, 256, 70_000])
def test_a_kept_frame_comes_back_whole_even_without_rows(categories):
    for frame in (awkward(categories), awkward(categories).clear()):
        kept = KeptFrame.of(frame).read()
        assert kept.schema == frame.schema and kept.rows() == frame.rows()


@pytest.mark.parametrize("categories", [1, 256])
def test_a_partition_has_its_rows_of_every_block_in_order(categories):
    frame = awkward(categories).rename({"*": "word"})
    partitions = LOCAL.repartition(lambda rows: rows, [frame, frame.clear(), frame.reverse()], 5)
    assert [partition.number for partition in partitions] == [0, 1, 2]
    for partition in partitions:
        rows = frame.filter(partition=partition.number).drop(PARTITION)
        assert_frame_equal(partition.read(), pl.concat([rows, rows.reverse()]))
