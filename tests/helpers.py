import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
SHARED_DATA = ROOT.parent / "shared" / "data"
HEADRACE = [sys.executable, "-m", "headrace"]
SPLITS = ("train", "validation", "test")
STOCK_PIPELINES = {path.stem: path for path in sorted(ROOT.glob("pipelines/*.yaml"))}


def needs(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def cli(*arguments, code=0, **options):
    done = subprocess.run([*HEADRACE, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == code, done.stderr
    return done


def run_json(*arguments, code=0):
    return json.loads(cli("run", *arguments, "--json", code=code).stdout)


def statuses(result):
    return {name: step["status"] for name, step in result["steps"].items()}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def customers(rows, seed=0):
    """A made-up table with a column of each type, awkward names and gaps."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "Body Mass (g)": random.normal(4000, 500, rows).round(1),
            "größe": random.exponential(2, rows).round(3),
            "region": random.choice(["north", "south", "Île", "west"], rows),
            "member": random.choice(["yes", "no"], rows),
            "joined": (pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, rows), "D")).astype(str),
        }
    )
    risk = (frame["Body Mass (g)"] - 4000) / 250 + 2 * (frame.region == "north") - (frame.member == "yes")
    frame["churned"] = np.where(risk + random.logistic(size=rows) > 0.5, "gone", "stayed")
    frame.loc[random.random(rows) < 0.05, "größe"] = np.nan
    frame.loc[random.random(rows) < 0.05, "region"] = None
    return frame


def snapshots(months, people, seed=0):
    """The same customers in each month. Their label depends ever less on `old`, and ever more on `new`."""
    frames = []
    for number in range(1, months + 1):
        random = np.random.default_rng([seed, number])
        old, new = random.normal(size=(2, people)).round(3)
        drift = min(1, (number - 1) / 5)
        risk = 2 * (1 - drift) * old + 2 * drift * new + random.logistic(size=people)
        month = {"customer": [f"C{each:04}" for each in range(people)], "month": f"2026-{number:02}", "number": number}
        frames.append(pd.DataFrame({**month, "old": old, "new": new, "y": np.where(risk > 0, "yes", "no")}))
    return pd.concat(frames, ignore_index=True)


def likeliest_terms(labels, chances):
    """Classification's terms for a model that says the likeliest class. Of two, the second is positive."""
    from headrace.tasks.classification.outcome import ClassPredictions, classification_terms

    found = ClassPredictions(labels, chances.argmax(axis=1), chances[np.arange(len(labels)), labels], chances)
    return classification_terms(found, 1 if chances.shape[1] == 2 else None)


def in_process(*arguments):
    """A command's exit code and standard output, without the cost of importing an SDK again."""
    from click.testing import CliRunner

    from headrace.cli.main import cli as command

    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.stdout


def doctor(*arguments):
    """The problems that it finds with site.yaml, by subject."""
    code, said = in_process("doctor", "--profile", "site.yaml", "--json", *arguments)
    problems = {}
    for each in json.loads(said):
        if each["level"] == "problem":
            problems[each["subject"]] = f"{problems.get(each['subject'], '')} {each['text']}".strip()
    assert code == bool(problems)
    return problems


def sales(days=400, future=3, seed=0):
    """Three stores of 20 to 2,000 a day, whose sales double in a promotion. The last days are still to come."""
    random, dates = np.random.default_rng(seed), pd.date_range("2023-01-02", periods=days + future)
    frames = []
    for store, size in {"kiosk": 20, "shop": 200, "market": 2_000}.items():
        promotion = (random.random(len(dates)) < 0.2) * 1
        sold = size * np.where(dates.day_of_week == 5, 1.5, 1) * (1 + promotion) * random.lognormal(0, 0.05, len(dates))
        sold[days:] = np.nan
        weather = np.where(np.isnan(sold), np.nan, random.normal(size=len(dates)).round(2))
        frames.append(
            pd.DataFrame({"store": store, "day": dates, "promo": promotion, "weather": weather, "sales": sold})
        )
    return pd.concat(frames, ignore_index=True)
