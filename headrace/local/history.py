"""What is kept of past runs on this machine.

`Home` is the folder that holds all local state. `RunHistory` is the SQLite database in it, which is also the cache's
index. `prune` frees the space of old runs, without touching what the others need.
"""

import fcntl
import json
import os
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, UsageError, listing, suggest
from headrace.runtime.records import RunRecord, StepRecord

_FORMAT_VERSION = 1

# The fields that are stored under their own names.
_RUN_KEYS = ("id", "pipeline", "status", "started", "seconds", "params", "sources", "delivered", "error", "mlflow")
_STEP_KEYS = (
    *("name", "status", "reason", "seconds", "outputs", "error", "summary", "notes", "warnings", "attempts"),
    *("key", "imports", "fingerprints"),
)

_SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, pipeline TEXT NOT NULL, record TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS steps (
    number INTEGER PRIMARY KEY, run TEXT NOT NULL, name TEXT NOT NULL, status TEXT NOT NULL,
    key TEXT NOT NULL, record TEXT NOT NULL, UNIQUE (run, name));
CREATE INDEX IF NOT EXISTS steps_by_key ON steps (key, status);
CREATE INDEX IF NOT EXISTS steps_by_name ON steps (name);
"""


class Home:
    """The folder of the run history, the artifacts and the schedules. It holds:

    history.sqlite
    schedules.sqlite, ticks/ this machine's schedules, and locks that running ticks hold
    runs/RUN/STEP/OUTPUT     artifacts, which appear by one rename and are never changed
    logs/RUN/STEP.log
    checkpoints/KEY/         what an unfinished step has saved for its next attempt
    given/FINGERPRINT/       a data frame or a function that a run was given
    work/RUN/                what is still being written, and a lock that the live runner holds
    """

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(os.path.abspath(Path(root or os.environ.get("HEADRACE_HOME") or ".headrace").expanduser()))
        self.history = self.root / "history.sqlite"

    def outputs(self, run: str, step: str) -> Path:
        """Give the folder of a step's artifacts."""
        return self.root / "runs" / run / plain_name(step)

    def log(self, run: str, step: str) -> Path:
        """Give the file of a step's log."""
        return self.root / "logs" / run / f"{plain_name(step)}.log"

    def checkpoints(self, key: str) -> Path:
        """Give the folder of the checkpoints for a cache key."""
        return self.root / "checkpoints" / key

    def given(self, fingerprint: str) -> Path:
        """Give the folder for a data frame or a function that a run was given."""
        return self.root / "given" / fingerprint

    def work(self, run: str) -> Path:
        """Give the folder of what a run is still writing."""
        return self.root / "work" / run

    @contextmanager
    def working_on(self, run: str) -> Iterator[None]:
        """Mark a run as alive, and clear what killed runs left unfinished."""
        (self.root / "work").mkdir(parents=True, exist_ok=True)
        with (self.root / "work.lock").open("a") as sweeping:
            fcntl.flock(sweeping, fcntl.LOCK_EX)  # or another runner could sweep this folder before it is locked
            for other in (self.root / "work").iterdir():
                if not self.is_alive(other.name):
                    shutil.rmtree(other, ignore_errors=True)
            self.work(run).mkdir()
            lock = (self.work(run) / ".lock").open("w")
            fcntl.flock(lock, fcntl.LOCK_EX)
        with lock:
            try:
                yield
            finally:
                shutil.rmtree(self.work(run), ignore_errors=True)

    @contextmanager
    def stable(self, exclusive: bool = False) -> Iterator[None]:
        """Lock out pruning, as between finding a cached result and recording its use. Pruning is `exclusive`."""
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / "prune.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield

    def is_alive(self, run: str) -> bool:
        """Say whether a run's runner still holds its lock."""
        try:
            with (self.work(run) / ".lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False


def plain_name(step: str) -> str:
    """Write train[0] as train.0, which no shell or library takes for a pattern."""
    return step.replace("[", ".").rstrip("]")


class RunHistory:
    """The records of the runs in one home folder."""

    def __init__(self, home: Home) -> None:
        self.home = home

    def save_run(self, run: RunRecord) -> None:
        """Store a run without its steps, in the place of any earlier state of it."""
        stored = {name: getattr(run, name) for name in _RUN_KEYS}
        self._query(
            "INSERT INTO runs (id, pipeline, record) VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET record = excluded.record",
            (run.id, run.pipeline, json.dumps(stored)),
        )

    def save_step(self, run: str, step: StepRecord) -> None:
        """Store one step of a run, in the place of any earlier state of it."""
        # Paths are kept relative, so that the home folder can be moved.
        step = _with_paths(step, lambda path: path.relative_to(self.home.root))
        stored = {name: getattr(step, name) for name in _STEP_KEYS}
        stored |= {"log": step.log_file, "ingredients": step.key_fields}
        self._query(
            "INSERT INTO steps (run, name, status, key, record) VALUES (?, ?, ?, ?, ?) ON CONFLICT (run, name) "
            "DO UPDATE SET status = excluded.status, key = excluded.key, record = excluded.record",
            (run, step.name, step.status, step.key, json.dumps(stored)),
        )

    def results(self, key: str) -> list[StepRecord]:
        """Load the steps that ran to success with this cache key, newest first."""
        return self._steps("WHERE key = ? AND status = 'ran' ORDER BY number DESC LIMIT 20", key)

    def previous(self, pipeline: str, name: str) -> StepRecord | None:
        """Load the record of the last time that this step of this pipeline was run or reused."""
        steps = self._steps(
            "WHERE name = ? AND key != '' AND run IN (SELECT id FROM runs WHERE pipeline = ?) "
            "ORDER BY number DESC LIMIT 1",
            name,
            pipeline,
        )
        return steps[0] if steps else None

    def forget(self, runs: list[str], needed_keys: set[str]) -> None:
        """Delete runs and their steps. A step whose key is among `needed_keys` stays in the cache's index."""
        with connect(self.home.history, _SCHEMA, _FORMAT_VERSION) as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.executemany("DELETE FROM runs WHERE id = ?", [(run,) for run in runs])
            orphans = connection.execute("SELECT number, key, status FROM steps WHERE run NOT IN (SELECT id FROM runs)")
            spent = [
                (number,) for number, key, status in orphans.fetchall() if status != "ran" or key not in needed_keys
            ]
            connection.executemany("DELETE FROM steps WHERE number = ?", spent)
            connection.execute("COMMIT")

    def recent(self, limit: int) -> list[RunRecord]:
        """Load the newest runs, newest first. A `limit` of -1 loads all."""
        if not self.home.history.exists():
            return []
        rows = self._query("SELECT record FROM runs ORDER BY number DESC LIMIT ?", (limit,))
        return [self._run(record) for (record,) in rows]

    def find(self, name: str) -> RunRecord:
        """Load a run by its id, a part of its id that fits no other, or `last`."""
        latest = self.recent(1)
        if not latest:
            raise UsageError(f"there are no runs yet in {self.home.root}.")
        if name == "last":
            return latest[0]
        rows = self._query("SELECT id, record FROM runs WHERE instr(id, ?) ORDER BY number DESC", (name,))
        if len(rows) > 1:
            raise UsageError(f"'{name}' fits several runs: {listing(id for id, _ in rows)}.")
        if not rows:
            raise UsageError(f"there is no run '{name}'.{suggest(name, (run.id for run in self.recent(20)))}")
        return self._run(rows[0][1])

    def _run(self, record: str) -> RunRecord:
        run = RunRecord(**json.loads(record))
        run.steps = {step.name: step for step in self._steps("WHERE run = ? ORDER BY number", run.id)}
        repeated = {name: step for name, step in run.steps.items() if f"{name}[0]" in run.steps}
        for name, step in repeated.items():  # its paths are those of its turns, wherever the home is now
            for output, values in step.outputs.items():
                values[:] = [run.steps[f"{name}[{index}]"].outputs[output] for index in range(len(values))]
        if run.status == "running" and not self.home.is_alive(run.id):
            run.status = "interrupted"
            for step in run.steps.values():
                if step.status == "running":
                    step.status = "failed"
                    step.error = "its runner was killed."
        return run

    def _steps(self, condition: str, *values: Any) -> list[StepRecord]:
        rows = self._query(f"SELECT record FROM steps {condition}", values)
        return [_with_paths(_load_step(record), self.home.root.joinpath) for (record,) in rows]

    def _query(self, statement: str, values: tuple[Any, ...]) -> list[Any]:
        with connect(self.home.history, _SCHEMA, _FORMAT_VERSION) as connection:
            return connection.execute(statement, values).fetchall()


def _load_step(text: str) -> StepRecord:
    """Read a stored step. The format has names of its own for two of the record's fields."""
    stored = json.loads(text)
    stored["key_fields"] = stored.pop("ingredients")
    stored["log_file"] = stored.pop("log")
    return StepRecord(**stored, artifacts=list(stored["fingerprints"]))


def _with_paths(step: StepRecord, convert: Callable[[Path], Path]) -> StepRecord:
    artifacts = {name: str(convert(Path(step.outputs[name]))) for name in step.artifacts}
    log_file = step.log_file and str(convert(Path(step.log_file)))
    return replace(step, outputs=step.outputs | artifacts, log_file=log_file)


@contextmanager
def connect(path: Path, schema: str, newest: int) -> Iterator[sqlite3.Connection]:
    """Open a versioned SQLite file. A new one gets the schema, and one above version `newest` is refused."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > newest:
                raise HeadraceError(
                    f"{path} has format version {version}, and this Headrace reads up to version {newest}. "
                    "Upgrade Headrace."
                )
            if version == 0:
                connection.executescript(f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {newest}; COMMIT;")
            yield connection
    except sqlite3.Error as error:
        raise HeadraceError(f"cannot use {path}: {error}.") from error


@dataclass(frozen=True)
class Pruned:
    """What `prune` removed, or would remove, and how many runs it kept."""

    runs: list[str]
    kept: int
    kept_for_versions: int  # of the kept runs, those that would have gone had they not made a model version
    bytes: int


def prune(history: RunHistory, keep: int, older_than: float, dry_run: bool, registered: bool = False) -> Pruned:
    """Remove all runs but each pipeline's `keep` newest, those younger than `older_than` seconds, and live ones.

    The run that made a model version is that version's lineage, so it goes only with `registered`.
    """
    with history.home.stable(exclusive=True):
        recent, old = _split_by_age(history.recent(-1), keep, older_than)
        lineage = [run for run in old if _made_a_version(run) and not registered]
        dropped = [run for run in old if registered or not _made_a_version(run)]
        kept = recent + lineage
        oldest = min((datetime.fromisoformat(run.started) for run in recent), default=datetime.now(UTC))
        unneeded = _unneeded_paths(history.home, kept, ticks_before=oldest.timestamp())
        size = sum(file.stat().st_size for path in unneeded for file in [path, *path.rglob("*")] if file.is_file())
        if not dry_run and (dropped or unneeded):
            needed_keys = {step.key for run in kept for step in run.steps.values()}
            history.forget([run.id for run in dropped], needed_keys)
            for path in unneeded:
                _remove(path)
    return Pruned([run.id for run in dropped], len(kept), len(lineage), size)


def _split_by_age(runs: list[RunRecord], keep: int, older_than: float) -> tuple[list[RunRecord], list[RunRecord]]:
    """Split runs, which come newest first, into the recent ones and the old ones."""
    now = datetime.now(UTC)
    seen = Counter[str]()
    recent = []
    old = []
    for run in runs:
        seen[run.pipeline] += 1
        is_young = older_than and (now - datetime.fromisoformat(run.started)).total_seconds() < older_than
        if seen[run.pipeline] <= keep or is_young or run.status == "running":
            recent.append(run)
        else:
            old.append(run)
    return recent, old


def _unneeded_paths(home: Home, kept: list[RunRecord], ticks_before: float) -> list[Path]:
    """List the artifacts, logs, checkpoints and given files that no kept run needs."""
    steps = [step for run in kept for step in run.steps.values()]
    # A cached step's files lie with the run that made them, and a parameter may name any run's.
    named = [[run.params for run in kept], [[step.outputs, step.log_file] for step in steps]]
    needed = {part for path in _paths(named) for part in (path, *path.parents)}
    needed |= {home.checkpoints(step.key) for step in steps if step.status in ("failed", "running")}
    unneeded = []
    for pattern in ("runs/*/*", "logs/*/*", "checkpoints/*", "given/*"):
        for path in home.root.glob(pattern):
            if path in needed or home.is_alive(path.parent.name):
                continue
            if path.parent.name != "ticks" or path.stat().st_mtime < ticks_before:
                unneeded.append(path)
    return unneeded


def _remove(path: Path) -> None:
    """Remove a file or a folder, and its parent if that is left empty."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
    if not any(path.parent.iterdir()):
        path.parent.rmdir()


def _made_a_version(run: RunRecord) -> bool:
    """Say whether a run promoted a model, from outputs that every release has recorded. Its registry may be gone."""
    return any(step.outputs.get("promoted") is True and "version" in step.outputs for step in run.steps.values())


def _paths(value: Any) -> Iterator[Path]:
    """Yield every text in JSON data that may be a path."""
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths(item)
    elif isinstance(value, str) and "/" in value and "\0" not in value:
        yield Path(os.path.abspath(value))
