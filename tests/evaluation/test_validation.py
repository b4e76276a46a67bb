import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import customers

from headrace import HeadraceError
from headrace.components import preprocess_table, validate_data


def check(frame, against, **options):
    frame.to_csv("new.csv", index=False)
    return validate_data(
        Path("new.csv"), Path("profile.json"), Path("report.html"), str(against), **{"fail": False} | options
    )


def test_two_random_halves_of_adult_pass_and_a_shifted_or_emptied_column_is_named(shared_data):
    adult = pd.read_csv(next(shared_data.glob("adult/*.csv")), skipinitialspace=True).sample(frac=1, random_state=0)
    assert check(adult[::2], "nothing-yet")[:3] == (True, [], [])
    reference, other = Path("profile.json").rename("first.json"), adult[1::2]
    assert check(other, reference)[:3] == (True, [], [])
    (problem,) = check(other.assign(age=other.age + 15), reference).problems
    assert "'age' has shifted" in problem
    (problem,) = check(other.assign(occupation=None), reference).problems
    assert "'occupation' is empty" in problem


@pytest.mark.parametrize(
    ("change", "where", "message"),
    [
        (lambda frame: frame.drop(columns="region"), "problems", "'region' is absent"),
        (lambda frame: frame.assign(extra=1.5), "warnings", "'extra' is new"),
        (
            lambda frame: frame.assign(größe=np.where(frame.größe > 1.4, "big", "small")),
            "problems",
            "'größe' was a number and is now a category",
        ),
        (
            lambda frame: frame.assign(größe=frame.größe.where(frame.index % 8 > 0)),
            "warnings",
            "'größe' is missing in 1",
        ),
        (
            lambda frame: frame.assign(region=frame.region.where(frame.index % 20 > 0, "east")),
            "warnings",
            "unseen categories in 5",
        ),
        (lambda frame: frame.assign(churned="gone"), "problems", "'churned' has shifted"),
        (lambda frame: frame.head(1_000), "warnings", "1,000 rows, against 3,000"),
        (lambda frame: frame.head(100), "problems", "100 rows"),
    ],
)
def test_each_difference_is_named_once(churn, change, where, message):
    found = check(change(customers(3_000, seed=5)), churn / "model")
    (text,) = found.problems + found.warnings
    assert message in text and getattr(found, where) and found.passed == (where == "warnings")
    assert "<svg" in Path("report.html").read_text()


def test_thresholds_decide_and_later_dates_or_other_spellings_are_no_difference(churn):
    fresh = customers(3_000, seed=5).assign(joined="2031-01-01").rename(columns={"region": "REGION"})
    assert check(fresh[fresh.columns[::-1]], churn / "model")[:3] == (True, [], [])
    heavier = fresh.assign(**{"Body Mass (g)": fresh["Body Mass (g)"] + 250})
    assert (
        check(heavier, churn / "model").warnings
        and not check(heavier, churn / "model", ignore=["body mass (g)"]).warnings
    )
    with pytest.raises(HeadraceError, match="Body Mass"):
        check(heavier, churn / "model", stop={"drift": 0.1}, fail=True)
    assert check(fresh.drop(columns="member"), churn / "model", stop={"absent": None}).passed


def problems_after(before, now, **options):
    """The problems of the table `now`, against the profile of a dataset of the table `before`."""
    before.to_csv("before.csv", index=False)
    now.to_csv("now.csv", index=False)
    preprocess_table(Path("before.csv"), Path("before"), "y", **options)
    profile = "before/train/profile.json"
    return validate_data(Path("now.csv"), Path("profile"), Path("report"), registry=profile, fail=False).problems


def test_a_code_that_was_read_as_missing_is_not_unseen():
    frame = pd.DataFrame({"x": np.arange(600) / 7, "region": ["NA", "NA", "EU", "APAC"] * 150, "y": [0, 1, 1] * 200})
    assert problems_after(frame, frame, missing=["NA"]) == []
    assert "unseen" in problems_after(frame[frame.region != "NA"], frame)[0]


def test_classes_that_have_each_others_shares_seem_swapped():
    frame = pd.DataFrame({"x": np.arange(600) / 7, "y": ["yes", "no", "no", "no", "no"] * 120})
    (problem,) = problems_after(frame, frame.assign(y=frame.y.map({"yes": "no", "no": "yes"})))
    assert "the labels seem swapped" in problem
    (problem,) = problems_after(frame, frame.assign(y=["yes", "yes", "yes", "no", "no"] * 120))
    assert "swapped" not in problem


def test_a_rare_value_in_an_earlier_releases_profile_is_known_and_never_drawn():
    frame = pd.DataFrame({"x": np.arange(200) / 7, "town": ["Leeds", "York"] * 98 + ["Wetwang"] * 4})
    check(frame, "nothing-yet")
    profile = json.loads(Path("profile.json").read_text())
    profile["columns"]["town"] |= {"shares": {"Leeds": 0.49, "York": 0.49, "Wetwang": 0.02}, "novel": 0}
    Path("earlier.json").write_text(json.dumps(profile))
    assert check(frame.assign(town=["Leeds", "York"] * 96 + ["Wetwang"] * 8), "earlier.json")[:3] == (True, [], [])
    assert "Leeds" in Path("report.html").read_text() and "Wetwang" not in Path("report.html").read_text()


def test_an_address_in_many_rows_of_one_customer_is_not_listed():
    people = np.repeat(np.arange(150), 8)
    frame = pd.DataFrame({"customer_id": people, "contact": [f"p{person}@example.com" for person in people]})
    check(frame.assign(amount=np.arange(len(people)) / 7, region=["north", "south"] * 600), "nothing-yet")
    written = Path("profile.json").read_text() + Path("report.html").read_text()
    assert "example.com" not in written and "north" in written
