import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import HeadraceError
from headrace.datasets.keys import hash_numbers, hash_texts, mix
from headrace.datasets.splits import TEST, TRAIN, VALIDATION, Pool, Shares, draw_in_order, split_by_key
from headrace.engines.blocks import in_memory, kept

SHARES = Shares(0.2, 0.1)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def keys(count):
    return mix(np.arange(count, dtype=np.uint64))


def test_keys_and_sides_never_change_between_releases():
    assert mix(np.zeros(1, np.uint64))[0] == 0xE220A8397B1DCDAF  # splitmix64's published first value
    assert hash_texts([""])[0] == 0x2D06800538D394C2  # XXH3's
    assert len(set(hash_numbers(np.array([0.0, -0.0])))) == 1
    assert "".join(map(str, split_by_key(keys(1_000), SHARES, 0)[:30])) == "000010200000100000200200002200"


def test_shares_are_met_and_the_seed_matters():
    first, second = (split_by_key(keys(50_000), SHARES, seed) for seed in (0, 1))
    assert np.bincount(first) / 50_000 == pytest.approx([0.7, 0.1, 0.2], abs=0.01)
    assert (first == second).mean() == pytest.approx(0.7**2 + 0.1**2 + 0.2**2, abs=0.01)


@seeded
@given(st.integers(600, 3_000), st.integers(1, 3_000), st.integers(0, 2**32 - 1))
def test_a_row_keeps_its_side_as_data_grows(rows, more, seed):
    classes = (np.arange(rows + more) % 3).astype(np.int32)
    before = split_by_key(keys(rows), SHARES, seed, classes[:rows])
    assert (split_by_key(keys(rows + more), SHARES, seed, classes)[:rows] == before).all()


@seeded
@given(st.lists(st.integers(1, 90), min_size=2, max_size=8), st.integers(0, 1_000), st.floats(0.01, 0.4))
def test_every_class_with_enough_rows_is_on_each_side(sizes, seed, share):
    classes = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    sides = split_by_key(keys(len(classes)), Shares(share, share), seed, classes)
    for code, size in enumerate(sizes):
        assert size < 3 or set(sides[classes == code]) == {TRAIN, VALIDATION, TEST}


@seeded
@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 3)), min_size=3, max_size=200), st.integers(0, 1_000))
def test_one_key_has_one_side_whatever_the_order_of_rows(rows, seed):
    units, classes = np.array(rows).T
    sides = split_by_key(keys(26)[units], SHARES, seed, classes.astype(np.int32))
    assert all(len(set(sides[units == unit])) == 1 for unit in units)
    assert len(set(sides)) == min(3, len(set(units)))
    assert (split_by_key(keys(26)[units[::-1]], SHARES, seed, classes[::-1].astype(np.int32))[::-1] == sides).all()


def test_few_groups_are_dealt_out():
    groups = np.repeat(keys(6), 200)
    sides = split_by_key(groups, Shares(0.1, 0.1), 0, (np.arange(1_200) % 10).astype(np.int32))
    assert np.bincount(sides).tolist() == [800, 200, 200]


def split_in_order(rows, shares, groups=None):
    blocks = in_memory(groups=np.zeros(rows) if groups is None else groups)
    pool = Pool(lambda block: np.ones(rows, bool), None if groups is None else kept("groups"))
    return blocks.joined(draw_in_order(blocks, pool, shares))


def test_in_order():
    assert split_in_order(10, SHARES).tolist() == [TRAIN] * 7 + [VALIDATION] + [TEST] * 2
    groups = np.array([9, 3, 9, 5, 3, 1], np.uint64)
    assert split_in_order(6, Shares(0.25, 0), groups).tolist() == [TRAIN] * 5 + [TEST]


def test_shares_must_leave_training_rows():
    with pytest.raises(HeadraceError, match="nothing to train on"):
        Shares(0.6, 0.4)
