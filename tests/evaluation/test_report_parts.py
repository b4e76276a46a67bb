import re

import numpy as np
import pytest

from headrace.evaluation.report import matrix_layout, templates
from headrace.formats.charts import Series, chart, paired_bars, table

HOSTILE = '"><img src=x>{0}'


def test_names_are_escaped_in_every_part():
    matrix = {"classes": [f"{HOSTILE}{at}" for at in range(30)], "counts": np.full((30, 30), 500).tolist()}
    parts = [
        chart([Series(HOSTILE, [0, 1], [0, 1])], HOSTILE, HOSTILE, x_names=[HOSTILE] * 2),
        paired_bars([HOSTILE], {HOSTILE: np.ones(1)}),
        table([HOSTILE], [[HOSTILE]]),
        templates().get_template("parts.html").module.matrix(matrix),
    ]
    assert all("&lt;img" in each and "<img" not in each for each in parts)


def test_ticks_of_large_numbers_that_lie_close_together_differ():
    ends = [1e9, 1e9 + 400]
    ticks = re.findall(r"<span>([\d.]+G)</span>", chart([Series("", [0, 1], ends)], "x", "y"))
    assert ticks == ["1G", "1.0000001G", "1.0000002G", "1.0000003G", "1.0000004G"]


@pytest.mark.parametrize(
    ("classes", "count", "shown"),
    [(2, 1_234_567, "1,234,567"), (21, 9_999, "9,999"), (21, 12_400, "12k"), (21, 999_600, "1.0M")],
)
def test_a_count_is_rounded_only_where_no_card_has_room(classes, count, shown):
    layout = matrix_layout([f"class {at}" for at in range(classes)], [[count] * classes] * classes)
    assert layout.cells[0][0] == shown and layout.counts_from != "none"


def test_the_commonest_confusions_come_first():
    layout = matrix_layout(["a", "b", "c"], [[90, 2, 0], [7, 80, 0], [0, 3, 70]])
    assert layout.confusions == [(7, "b", "a"), (3, "c", "b"), (2, "a", "b")]
