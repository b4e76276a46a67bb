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
from typing import Any

import numpy as np
import ray

from headrace import __version__, events
from headrace.engines.content import Message, Packs, unwrap, wrap
from headrace.errors import HeadraceError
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
class Report:
    """What came of a task: its results up to any error, and the notes and warnings that the work gave."""

    results: list[Any] = field(default_factory=list)
    error: Exception | None = None
    said: list[events.Event] = field(default_factory=list)


# Jobs. Each runs in the step or, for a step outside the cluster, on the head. It yields a message for each task, in
# order. That holds a `Report` or, where the task's report is merged elsewhere, only its new packs.

Job = Generator[Message, None, None]


def map_job(setup: Setup, work: Message, tasks: list[Message]) -> Job:
    """Do the work on each block of each task."""
    for report, packs in _run(setup, work, None, [(task, None) for task in tasks]):
        yield Message(ray.get(report), packs)


def reduce_job(setup: Setup, work: Message, merge: bytes, tasks: list[Message]) -> Job:
    """Do the work on each block of each task, and merge the results on the nodes, down to one report."""
    reports = []
    for report, packs in _run(setup, work, merge, [(task, None) for task in tasks]):
        reports.append(report)
        yield Message(b"", packs)
    while len(reports) > 1:
        starts = range(0, len(reports), _MERGED_IN_A_TASK)
        reports = [_merge_task.remote(setup, merge, *reports[start : start + _MERGED_IN_A_TASK]) for start in starts]
    yield Message(ray.get(reports[0]), {})


def shuffle_job(setup: Setup, rows_of: Message, tasks: list[Message], count: int) -> Job:
    """Have Ray Data bring together the rows that the work gives. The results are lists of partitions."""
    os.environ.setdefault("RAY_DATA_USAGE_DISABLED", "1")
    import ray.data

    from headrace.engines.engine import PARTITION

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    settings = ray.data.DataContext.get_current()
    settings.enable_progress_bars = False
    settings.print_on_execution_start = False
    settings.target_max_block_size = None  # or Ray Data would cut a large partition in two

    shared = ray.put(rows_of.pickled)
    tables = []
    for number, task in enumerate(tasks):
        packs = rows_of.packs | task.packs
        tables.append(_rows_task.remote(setup, shared, number, task.pickled, list(packs), *packs.values()))
    shuffled = ray.data.from_arrow_refs(tables).repartition(count, keys=[PARTITION]).materialize()
    del tables
    inputs = [(None, table) for table in shuffled.to_arrow_refs()]
    for report, packs in _run(setup, wrap(_partitions_in), None, inputs):
        yield Message(ray.get(report), packs)


def _run(
    setup: Setup, work: Message, merge: bytes | None, tasks: Sequence[tuple[Message | None, Any]]
) -> Iterator[tuple[Any, Packs]]:
    """Submit tasks of some blocks, or of one object, and yield references to each one's report and new packs."""
    shared = ray.put(work.pickled)
    job = uuid.uuid4().hex[:12]
    running = []
    for number, (blocks, stored) in enumerate(tasks):
        packs = work.packs | (blocks.packs if blocks else {})
        given = blocks.pickled if blocks else stored
        running.append(_work_task.remote(setup, shared, merge, f"{job}-{number}", given, list(packs), *packs.values()))
    finished = 0
    try:
        for number, task in enumerate(running):
            *outputs, report = task
            finished += 1
            yield report, {f"{job}-{number}-{position}": pack for position, pack in enumerate(outputs)}
    finally:
        for task in running[finished:]:
            ray.cancel(task)


# Tasks.


@ray.remote(num_cpus=1, max_retries=_RETRIES)  # type: ignore[untyped-decorator]
def _work_task(
    setup: Setup, work: bytes, merge: bytes | None, name: str, given: Any, pack_names: list[str], *packs: Any
) -> Iterator[Any]:
    """Work on each block that is `given` pickled, or else on that one object. Yield the new packs, then the report."""
    packs_by_name = dict(zip(pack_names, packs, strict=True))

    def fill(report: Report) -> None:
        function = unwrap(work, packs_by_name)
        for block in unwrap(given, packs_by_name) if isinstance(given, bytes) else [given]:
            report.results.append(function(block))
        if merge:
            report.results = [_merged(report.results, merge)]

    message = wrap(_attempt(setup, fill), new_packs=name)
    for pack in message.packs.values():
        yield [np.frombuffer(content.read(), np.uint8) for content in pack]
    yield message.pickled


@ray.remote(num_cpus=1, max_retries=_RETRIES)  # type: ignore[untyped-decorator]
def _merge_task(setup: Setup, merge: bytes, *pickled_reports: bytes) -> bytes:
    """Merge the reports of consecutive tasks, up to the first with an error."""

    def fill(report: Report) -> None:
        for pickled in pickled_reports:
            earlier: Report = unwrap(pickled, {})
            report.said += earlier.said
            report.results += earlier.results
            if earlier.error:
                report.error = earlier.error
                return
        report.results = [_merged(report.results, merge)]

    return wrap(_attempt(setup, fill)).pickled


@ray.remote(num_cpus=1, max_retries=_RETRIES)  # type: ignore[untyped-decorator]
def _rows_task(setup: Setup, rows_of: bytes, number: int, blocks: bytes, pack_names: list[str], *packs: Any) -> Any:
    """Return the rows of a task's blocks as one Arrow table, for the shuffle."""
    setup.apply()
    import polars as pl

    from headrace.engines.kept import to_arrow

    packs_by_name = dict(zip(pack_names, packs, strict=True))
    rows = pl.concat(map(unwrap(rows_of, packs_by_name), unwrap(blocks, packs_by_name)))
    arrival = pl.Series(_ARRIVAL, (number << 32) + np.arange(rows.height))
    return to_arrow(rows.hstack([arrival]), is_slice=True)


def _partitions_in(table: Any) -> list[Any]:
    """Return the partitions in one block of a shuffle's output."""
    from headrace.engines.engine import PARTITION, Partition
    from headrace.engines.kept import KeptFrame, from_arrow

    if not table.num_rows:
        return []
    by_number = from_arrow(table).partition_by(PARTITION, as_dict=True, include_key=False)
    return [
        Partition(number, KeptFrame(rows.sort(_ARRIVAL).drop(_ARRIVAL)))
        for (number,), rows in sorted(by_number.items(), key=lambda item: item[0])
    ]


def _merged(results: list[Any], merge: bytes) -> Any:
    from headrace.engines.engine import merge_in_pairs

    return merge_in_pairs(results, pickle.loads(merge))


def _attempt(setup: Setup, fill: Callable[[Report], None]) -> Report:
    """Have a report filled in on this node, with whatever is said or raised meanwhile."""
    report = Report()
    try:
        setup.apply()
        with events.sending_to(report.said.append):
            fill(report)
    except HeadraceError as error:
        report.error = error
    except Exception as error:  # not every error can be pickled
        report.error = RuntimeError(f"on the Ray node {socket.gethostname()}: {error!r}\n{traceback.format_exc()}")
    return report
