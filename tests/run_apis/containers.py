from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

EPOCH = datetime(2026, 3, 1, tzinfo=UTC)
SECONDS = 30  # that each container takes


@dataclass
class Started:
    """One container. Its `end` is ok, error, memory, deadline or preempted; or so far running, or waiting."""

    job: str
    turn: int | None = None
    end: str = "ok"
    log: str = ""
    message: str = ""  # /opt/ml/output/message
    parameters: dict = field(default_factory=dict)  # texts that the platform took from files
    outputs: dict = field(default_factory=dict)  # paths on this machine, which the platform stores

    @property
    def has_failed(self):
        return self.end not in ("ok", "running", "waiting")

    @property
    def has_ended(self):
        return self.end not in ("running", "waiting")


def by_turn(containers, job):
    turns = {}
    for each in (each for each in containers if each.job == job):
        turns.setdefault(each.turn, []).append(each)
    return turns


def overall(containers):
    """Of each job and turn's last attempt."""
    last = {(each.job, each.turn): each for each in containers}.values()
    if not all(each.has_ended for each in last):
        return "Running"
    return "Failed" if any(each.has_failed for each in last) else "Succeeded"


def stamp(run, seconds=0):
    """Each run starts an hour after the one before."""
    return f"{EPOCH + timedelta(hours=run, seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def files_in(path):
    """By their names below it. A file has the name ''."""
    if not path.is_dir():
        return {"": path.read_bytes()} if path.exists() else {}
    return {each.relative_to(path).as_posix(): each.read_bytes() for each in path.rglob("*") if each.is_file()}
