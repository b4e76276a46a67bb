"""The tasks that Ray's nodes run, and the jobs that submit them.

Only small things pass through the step: work, descriptions of blocks, and results. What work keeps becomes further
outputs of its task, called *packs*, which stay in the node's object store. A later task takes the packs that it needs
as arguments. So Ray runs it where they lie, and makes them again if their node is lost.

This module imports no Polars, because a node must limit that library's threads before it loads.
"""

import logging
import os
import pickle
import socket
import traceback
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import ray

from headrace import __version__
from headrace.engines.content import Message, Packs, pack_name, unwrap, wrap, wrap_in_packs
from headrace.errors import HeadraceError
from headrace.events import Event, sending_to
from headrace.memory import keep_freed_memory

# A task is given one core.
_ONE_THREAD = dict.fromkeys(["POLARS_MAX_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"], "1")
_RETRIES = 10  # after the loss of a node or a process. An error in the work is not tried again
_MERGED_IN_A_TASK = 16  # a power of two, as `merge_in_pairs` needs
_ARRIVAL = "arrival in the shuffle"  # a column that puts rows back into the order of their blocks


@dataclass(frozen=True)
class Setup:
    """What a node must have in common with the step.

    Attributes:
        version: Headrace's.
        paths: Those on a disk that the nodes must share with the step.
        variables: Environment variables, for a node that lacks them.
        home: The user's home folder, on a cluster that the step has started.
    """

    version: str
    paths: list[str]
    variables: dict[str, str]
    home: str | None

    def apply(self) -> None:
        """Make this process ready for the step's work, or say why its node cannot do it."""
        node = f"the Ray node {socket.gethostname()}"
        if self.version != __version__:
            raise HeadraceError(
                f"{node} has Headrace {__version__}, and this step has {self.version}. Give both one image."
            )
        for path in self.paths:
            if not os.path.exists(path):
                raise HeadraceError(
                    f"{node} cannot see {path}. Give the data as a URI and set `shards` to a bucket prefix, or use a "
                    "disk that every node mounts at the same path."
                )
        os.environ.update(_ONE_THREAD | self.variables | dict(os.environ))
        if self.home:
            os.environ["HOME"] = self.home
        keep_freed_memory()


@dataclass
class TaskReport:
    """What came of a task: its results up to any error, and the notes and warnings that the work gave."""

    results: list[Any] = field(default_factory=list)
    error: Exception | None = None
    events: list[Event] = field(default_factory=list)


# Jobs. Each runs in the step or, for a step outside the cluster, on the head.


class TaskOutput(NamedTuple):
    """What the step learns of a task: its pickled `TaskReport`, unless that is merged on a node, and its new packs."""

    report: bytes | None
    packs: Packs


TaskOutputs = Generator[TaskOutput, None, None]  # what a job yields, in the order of its tasks


def map_job(setup: Setup, work: Message, tasks: list[Message]) -> TaskOutputs:
    """Do the work on each block of each task."""
    for report, packs in _outputs(_submit(_work_task, setup, work, tasks, merge=None)):
        yield TaskOutput(ray.get(report), packs)


def reduce_job(setup: Setup, work: Message, merge: bytes, tasks: list[Message]) -> TaskOutputs:
    """Do the work on each block of each task, and merge the results on the nodes, down to one report."""
    reports = []
    for report, packs in _outputs(_submit(_work_task, setup, work, tasks, merge=merge)):
        reports.append(report)
        yield TaskOutput(None, packs)
    while len(reports) > 1:
        starts = range(0, len(reports), _MERGED_IN_A_TASK)
        reports = [_merge_task.remote(setup, merge, *reports[start : start + _MERGED_IN_A_TASK]) for start in starts]
    yield TaskOutput(ray.get(reports[0]), {})


def shuffle_job(setup: Setup, rows_of: Message, tasks: list[Message], count: int) -> TaskOutputs:
    """Have Ray Data bring together the rows that the work gives. The results are the partitions."""
    os.environ.setdefault("RAY_DATA_USAGE_DISABLED", "1")
    import ray.data

    from headrace.engines.engine import PARTITION

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    settings = ray.data.DataContext.get_current()
    settings.enable_progress_bars = False
    settings.print_on_execution_start = False
    settings.target_max_block_size = None  # or Ray Data would cut a large partition in two

    tables = ray.data.from_arrow_refs(list(_submit(_rows_task, setup, rows_of, tasks).values()))
    shuffled = tables.repartition(count, keys=[PARTITION]).materialize().to_arrow_refs()
    del tables
    names = _task_names(len(shuffled))
    running = {name: _partitions_task.remote(setup, name, table) for name, table in zip(names, shuffled, strict=True)}
    for report, packs in _outputs(running):
        yield TaskOutput(ray.get(report), packs)


def _submit(task: Any, setup: Setup, work: Message, tasks: list[Message], **options: Any) -> dict[str, Any]:
    """Start a task for each message of blocks, and return Ray's handles on them, by name."""
    shared = ray.put(work.pickled)
    # Ray runs a task where its packs lie. So those that have none, and read the files, must be spread over the nodes.
    spread = task.options(scheduling_strategy="SPREAD")
    running = {}
    for number, (name, blocks) in enumerate(zip(_task_names(len(tasks)), tasks, strict=True)):
        packs = work.packs | blocks.packs
        assignment = _Assignment(setup, name, number, blocks.pickled, list(packs))
        running[name] = (task if packs else spread).remote(assignment, shared, *packs.values(), **options)
    return running


def _task_names(count: int) -> list[str]:
    job = uuid.uuid4().hex[:12]
    return [f"{job}-{number}" for number in range(count)]


def _outputs(running: dict[str, Any]) -> Iterator[tuple[Any, Packs]]:
    """Wait for each task in turn, and yield references to its report and its new packs. Any left are cancelled."""
    try:
        for name in list(running):
            *packs, report = running[name]
            del running[name]
            yield report, {pack_name(name, number): pack for number, pack in enumerate(packs)}
    finally:
        for task in running.values():
            ray.cancel(task)


# Tasks.

_as_task: Callable[[Callable[..., Any]], Any] = ray.remote(num_cpus=1, max_retries=_RETRIES)


@dataclass(frozen=True)
class _Assignment:
    """One task's share of a job. The work and the packs come beside it, since Ray fetches only whole arguments."""

    setup: Setup
    name: str
    number: int
    blocks: bytes
    pack_names: list[str]

    def results(self, work: bytes, packs: Sequence[Any]) -> Iterator[Any]:
        """Do the work on each block."""
        packs_by_name = dict(zip(self.pack_names, packs, strict=True))
        return map(unwrap(work, packs_by_name), unwrap(self.blocks, packs_by_name))


@_as_task
def _work_task(assignment: _Assignment, work: bytes, *packs: Any, merge: bytes | None) -> Iterator[Any]:
    """Work on some blocks, and merge the results if there is a `merge`."""

    def fill(report: TaskReport) -> None:
        for result in assignment.results(work, packs):
            report.results.append(result)
        if merge:
            report.results = [_merged(report.results, merge)]

    yield from _packs_and_report(_attempt(assignment.setup, fill), assignment.name)


@_as_task
def _merge_task(setup: Setup, merge: bytes, *pickled_reports: bytes) -> bytes:
    """Merge the reports of consecutive tasks, up to the first with an error."""

    def fill(report: TaskReport) -> None:
        for pickled in pickled_reports:
            earlier: TaskReport = unwrap(pickled, {})
            report.events += earlier.events
            report.results += earlier.results
            if earlier.error:
                report.error = earlier.error
                return
        report.results = [_merged(report.results, merge)]

    return wrap(_attempt(setup, fill)).pickled


@_as_task
def _rows_task(assignment: _Assignment, rows_of: bytes, *packs: Any) -> Any:
    """Return the rows of some blocks as one Arrow table, for the shuffle."""
    assignment.setup.apply()
    import polars as pl

    from headrace.engines.kept import to_arrow

    rows = pl.concat(assignment.results(rows_of, packs))
    arrival = pl.Series(_ARRIVAL, (assignment.number << 32) + np.arange(rows.height))
    return to_arrow(rows.hstack([arrival]), is_slice=True)


@_as_task
def _partitions_task(setup: Setup, name: str, table: Any) -> Iterator[Any]:
    """Keep each partition in one of a shuffle's output tables, which may have none or several."""

    def fill(report: TaskReport) -> None:
        from headrace.engines.engine import PARTITION, Partition
        from headrace.engines.kept import KeptFrame, from_arrow

        if not table.num_rows:
            return
        rows = from_arrow(table)
        for number in rows[PARTITION].unique().sort():
            in_order = rows.filter(rows[PARTITION] == number).sort(_ARRIVAL)
            report.results.append(Partition(number, KeptFrame.of(in_order.drop(PARTITION, _ARRIVAL))))

    yield from _packs_and_report(_attempt(setup, fill), name)


def _packs_and_report(report: TaskReport, task_name: str) -> Iterator[Any]:
    """Yield a task's outputs: each new pack, and last the pickled report."""
    message = wrap_in_packs(report, task_name)
    for pack in message.packs.values():
        yield [np.frombuffer(content.read(), np.uint8) for content in pack]
    yield message.pickled


def _merged(results: list[Any], merge: bytes) -> Any:
    from headrace.engines.engine import merge_in_pairs

    return merge_in_pairs(results, pickle.loads(merge))


def _attempt(setup: Setup, fill: Callable[[TaskReport], None]) -> TaskReport:
    """Have a report filled in on this node, with the notes, warnings and error that come up meanwhile."""
    report = TaskReport()
    try:
        setup.apply()
        with sending_to(report.events.append):
            fill(report)
    except HeadraceError as error:
        report.error = error
    except Exception as error:  # not every error can be pickled
        report.error = RuntimeError(f"on the Ray node {socket.gethostname()}: {error!r}\n{traceback.format_exc()}")
    return report
