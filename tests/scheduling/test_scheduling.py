"""Schedules on this machine. The server is polled with made-up times, and starts real runs."""

import json
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from graph_cases import GRAPHS, recorded
from helpers import HEADRACE, wait_until, write
from same_process import cli, run_json

from headrace.local.history import Home
from headrace.scheduling import Invocation, Ledger, ScheduleServer

STEPS = """
import time
from pathlib import Path
from headrace import component

@component(cache=False)
def log(when: str, hold: str = "") -> None:
    with open("started", "a") as file:
        print(when, file=file)
    while hold and Path(hold).exists():
        time.sleep(0.02)
    if Path(f"fail-{when[:10]}").exists():
        raise ValueError("a bad day")
"""


def scheduled(cron="30 2 * * *", **keys):
    write("steps.py", STEPS)
    steps = {"log": {"use": "steps.py:log", "with": {"when": "$params.when", "hold": "hold"}}}
    schedule = {"cron": cron, "timezone": "Europe/Berlin", "with": {"when": "${run.time}"}, **keys}
    return write("p.yaml", json.dumps({"params": {"when": {"type": "str"}}, "steps": steps, "schedule": schedule}))


def server(said=None):
    return ScheduleServer(
        Ledger(Home()), lambda: {"p": Invocation("p.yaml")}, (said if said is not None else []).append, []
    )


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def finish(*servers):
    for each in servers:
        for run in each.runs:
            run.process.wait(60)
        each.collect()


def started():
    return Path("started").read_text().split() if Path("started").exists() else []


@pytest.mark.parametrize(("day", "tick"), [("2027-03-28", "T03:00:00+02:00"), ("2027-10-31", "T02:30:00+02:00")])
def test_a_daily_tick_starts_once_across_restarts_two_copies_and_a_change_of_the_clocks(day, tick):
    scheduled()
    first, second = server(), server()
    for minute in range(-60, 240):
        for each in (first, second, *([server()] if minute % 30 == 1 else [])):
            each.poll(at(day) + timedelta(minutes=minute, seconds=5))
            finish(each)
    assert started() == [day + tick]


@pytest.mark.parametrize("catch_up", [False, True])
def test_missed_ticks_run_late_only_with_catch_up(catch_up):
    scheduled(catch_up=catch_up)
    server().poll(at("2027-01-01T12:00"))
    again = server(said := [])
    for _ in range(4):
        again.poll(at("2027-01-04T12:00"))
        assert len(again.runs) <= 1
        finish(again)
    assert [each[:10] for each in started()] == (["2027-01-02", "2027-01-03", "2027-01-04"] if catch_up else [])
    assert catch_up or "missed the ticks from 2027-01-02" in said[0]


@pytest.mark.parametrize(
    ("overlap", "statuses"),
    [
        (None, ["succeeded", "skipped"]),
        ("allow", ["succeeded", "succeeded"]),
        ("replace", ["interrupted", "succeeded"]),
    ],
)
def test_overlap(overlap, statuses):
    scheduled("* * * * *", overlap=overlap)
    Path("hold").touch()
    first, second = server(), server()
    first.poll(at("2027-01-01T11:59:30"))
    first.poll(at("2027-01-01T12:00"))
    wait_until(started)
    second.poll(at("2027-01-01T12:01"))
    wait_until(lambda: len(started()) == (2 if overlap else 1))
    Path("hold").unlink()
    finish(first, second)
    assert [
        Ledger(Home()).outcome(Invocation("p.yaml").key, at(f"2027-01-01T12:0{minute}"))[0] for minute in "01"
    ] == statuses


def test_a_paused_schedule_starts_nothing_and_a_broken_one_is_reported_once():
    scheduled("* * * * *", paused=True)
    for minute in range(3):
        server().poll(at(f"2027-01-01T12:0{minute}"))
    write("p.yaml", "steps: nonsense")
    broken = server(said := [])
    for minute in range(3):
        broken.poll(at(f"2027-01-01T13:0{minute}"))
    assert not started() and len(said) == 1 and "cannot be started" in said[0]


def test_serve_runs_what_create_kept_and_stops_on_sigterm():
    path = scheduled("* * * * *", catch_up=True)
    for _ in range(2):
        cli("schedule", "create", path)
    assert [each["name"] for each in json.loads(cli("schedule", "list", "--json").stdout)] == ["p"]
    Ledger(Home()).advance(Invocation("p.yaml").key, datetime.now(UTC) - timedelta(seconds=61))
    with subprocess.Popen([*HEADRACE, "schedule", "serve"], stderr=subprocess.DEVNULL) as serving:
        try:
            wait_until(started)
        finally:
            serving.terminate()
    assert serving.returncode == 0
    cli("schedule", "delete", path)
    assert cli("schedule", "list").stdout == "No schedules.\n"


def test_next_prints_ticks_in_the_schedule_s_zone():
    said = cli("schedule", "next", scheduled(), "--after", "2027-03-27T02:30", "--count", "2", "--json").stdout
    assert json.loads(said) == ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]
    assert "has no `schedule`" in cli("schedule", "next", "table", code=2).stderr


def test_backfill_goes_on_past_a_failure_and_repeats_only_that():
    job = ["backfill", scheduled(), "--from", "2024-02-28", "--to", "2024-03-01", "--json"]
    Path("fail-2024-02-29").touch()
    first = json.loads(cli(*job, code=1).stdout)
    assert [each["status"] for each in first] == ["succeeded", "failed", "succeeded"] and "a bad day" in first[1][
        "reason"
    ]
    Path("fail-2024-02-29").unlink()
    assert [each["status"] for each in json.loads(cli(*job).stdout)] == ["skipped", "succeeded", "skipped"]
    assert [each[5:10] for each in started()] == ["02-28", "02-29", "03-01", "02-29"]


def test_backfill_bounds_its_parallelism():
    Path("hold").touch()
    job = [*HEADRACE, "backfill", scheduled(), "--from", "2024-01-01", "--to", "2024-01-03", "--parallel", "2"]
    with subprocess.Popen(job, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as running:
        try:
            wait_until(lambda: len(started()) == 2)
            assert len(list(Path("home/logs/ticks").iterdir())) == 2
        finally:
            Path("hold").unlink()
    assert (running.returncode, len(started())) == (0, 3)


def test_a_parameter_on_the_command_line_may_hold_the_tick():
    job = ["-p", f"state={Path.cwd()}", "-p", "data=$HOME/${run.date}", "--from", "2024-01-05", "--to", "2024-01-07"]
    cli("backfill", GRAPHS / "scheduled.yaml", *job)
    assert recorded(".") == {"day-2024-01-05": ["$HOME/2024-01-05", "2024-01-05T03:00:00+01:00"]}


def test_a_tick_that_cannot_start_is_a_failed_run_that_on_exit_hears_of():
    write(
        "p.yaml",
        f"""
        params: {{data: {{type: uri}}}}
        steps: {{read: {{use: preprocess_table, with: {{data: $params.data, label: y}}}}}}
        on_exit:
          use: {GRAPHS / "steps.py"}:record
          when: $run.status == failed
          with: {{state: state, name: exit, value: $run.status}}
        schedule: {{cron: "0 3 * * *", with: {{data: "${{run.date}}.csv"}}}}
        """,
    )
    Path("state").mkdir()
    write("2027-01-01.csv", "x,y\n" + "".join(f"{n / 3},{n % 2}\n" for n in range(40)))
    assert run_json("p.yaml", "--tick", "2027-01-01T03:00")["steps"]["on_exit"]["status"] == "skipped"
    failed = run_json("p.yaml", "--tick", "2027-01-02T03:00", code=1)
    assert "2027-01-02.csv does not exist" in failed["error"] and recorded("state") == {"exit": "failed"}
    write("p.yaml", "steps: [")
    cli("run", "p.yaml", "--tick", "2027-01-03T03:00", code=2)
    assert [run["status"] for run in json.loads(cli("runs", "list", "--json").stdout)] == [
        "failed",
        "failed",
        "succeeded",
    ]
