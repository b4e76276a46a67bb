"""The Ray Data jobs behind the engine's operations, and one block's work on a node.

It imports no Polars at the top, because a node must limit that library's threads before it loads.
"""

import logging
import math
import os
import socket
import traceback
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from headrace import __version__, events
from headrace.errors import HeadraceError
from headrace.memory import keep_freed_memory
from headrace.storage.paths import AnyPath, write_file

# A task costs the step's process more than a light pass over a block costs a node, so it takes several blocks. Spare
# tasks even out the nodes' load, which on a large cluster is not worth their cost.
_TASKS_FOR_A_CORE, _ENOUGH_TASKS, _MOST_BLOCKS_IN_A_TASK = 4, 1_000, 32
# A task is given one core.
_ONE_THREAD = dict.fromkeys(["POLARS_MAX_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"], "1")
_ARRIVAL = "arrival"  # a column that puts shuffled rows back into the order of their blocks

# Yields a pickled `Done` for each result.
Job = Callable[[], Generator[bytes, None, None]]


@dataclass(frozen=True)
class Task:
    work: bytes
    version: str
    paths: list[str]  # on a disk that the nodes must share with the step
    settings: dict[str, str]  # for a node that lacks them
    home: str | None  # the user's, on a cluster that the step has started


@dataclass
class Done:
    result: Any = None
    error: Exception | None = None
    said: list[events.Event] = field(default_factory=list)


def task_count(blocks: int, cores: int) -> int:
    wanted = max(cores, min(_TASKS_FOR_A_CORE * cores, _ENOUGH_TASKS), math.ceil(blocks / _MOST_BLOCKS_IN_A_TASK))
    return min(blocks, wanted)


def map_blocks(task: Task, blocks: list[bytes]) -> Generator[bytes, None, None]:
    """Do the task's work on each block, and yield the results in order."""

    def work(row: dict[str, Any]) -> dict[str, bytes]:
        return {"done": _attempt(task, lambda: _work_on(task, row["block"]))}

    for row in _dataset_of(blocks, in_order=True).map(work, num_cpus=1).iter_rows():
        yield row["done"]


def shuffle_rows(task: Task, blocks: list[bytes], count: int, folder: AnyPath) -> Generator[bytes, None, None]:
    """Have Ray Data bring together the rows that the task's work gives, and write each partition to the folder.

    The results are the numbers of the partitions that were written.
    """
    from headrace.engines.engine import PARTITION

    def fetch(batch: dict[str, Any]) -> Iterator[Any]:
        _prepare(task)
        import polars as pl

        from headrace.engines.engine import FLAT_TEXT

        for number, block in zip(batch["number"], batch["block"], strict=True):
            rows = _work_on(task, block)
            arrival = (int(number) << 32) + pl.int_range(pl.len(), dtype=pl.Int64)
            yield rows.with_columns(arrival.alias(_ARRIVAL)).to_arrow(compat_level=FLAT_TEXT)

    def write(table: Any) -> int:
        import polars as pl

        from headrace.engines.engine import as_stream

        rows = pl.DataFrame(table).sort(_ARRIVAL)
        number = int(rows[PARTITION][0])
        write_file(folder / str(number), as_stream(rows.drop(PARTITION, _ARRIVAL)))
        return number

    def store(table: Any) -> dict[str, list[bytes]]:
        return {"done": [_attempt(task, lambda: write(table))]}

    rows = _dataset_of(blocks, in_order=False).map_batches(fetch, batch_size=None, num_cpus=1)
    stored = rows.groupby(PARTITION, num_partitions=count).map_groups(store, batch_format="pyarrow", num_cpus=1)
    for row in stored.iter_rows():
        yield row["done"]


def _dataset_of(blocks: list[bytes], in_order: bool) -> Any:
    """Return the pickled blocks as a dataset. Ray places its tasks, and repeats those of a node that is lost."""
    os.environ.setdefault("RAY_DATA_USAGE_DISABLED", "1")
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    settings = ray.data.DataContext.get_current()
    settings.execution_options.preserve_order = in_order
    settings.enable_progress_bars = settings.print_on_execution_start = False
    tasks = task_count(len(blocks), int(ray.cluster_resources().get("CPU", 0)))
    items = [{"number": number, "block": block} for number, block in enumerate(blocks)]
    return ray.data.from_items(items, override_num_blocks=tasks)


def _work_on(task: Task, block: bytes) -> Any:
    return cloudpickle.loads(task.work)(cloudpickle.loads(block))


def _attempt(task: Task, work: Callable[[], Any]) -> bytes:
    """Do some work on this node, and return a pickled `Done` with all that came of it."""
    done = Done()
    try:
        _prepare(task)
        with events.sending_to(done.said.append):
            done.result = work()
    except HeadraceError as error:
        done.error = error
    except Exception as error:  # not every error can be pickled
        done.error = RuntimeError(f"on the Ray node {socket.gethostname()}: {error!r}\n{traceback.format_exc()}")
    return bytes(cloudpickle.dumps(done))


def _prepare(task: Task) -> None:
    node = f"the Ray node {socket.gethostname()}"
    if task.version != __version__:
        raise HeadraceError(
            f"{node} has Headrace {__version__}, and this step has {task.version}. Give both one image."
        )
    for path in task.paths:
        if not os.path.exists(path):
            raise HeadraceError(
                f"{node} cannot see {path}. Give the data as a URI and set `shards` to a bucket prefix, or use a "
                "disk that every node mounts at the same path."
            )
    os.environ.update(_ONE_THREAD | task.settings | dict(os.environ) | ({"HOME": task.home} if task.home else {}))
    keep_freed_memory()
