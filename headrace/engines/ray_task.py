"""One block's work on a Ray node, and the Ray Data job around it. It imports little, so that it comes first."""

import logging
import math
import os
import socket
import traceback
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from headrace import __version__, events
from headrace.errors import HeadraceError
from headrace.memory import keep_freed_memory

# A task costs the step's process more than a light pass over a block costs a node, so it takes several blocks. Spare
# tasks even out the nodes' load, which on a large cluster is not worth their cost.
_TASKS_FOR_A_CORE, _ENOUGH_TASKS, _MOST_BLOCKS_IN_A_TASK = 4, 1_000, 32
# A task is given one core.
_ONE_THREAD = dict.fromkeys(["POLARS_MAX_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"], "1")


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


def run_tasks(task: Task, blocks: list[bytes]) -> Generator[bytes, None, None]:
    """Each block's pickled `Done`, in order. Ray places the tasks, and repeats those of a node that is lost."""
    os.environ.setdefault("RAY_DATA_USAGE_DISABLED", "1")
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    settings = ray.data.DataContext.get_current()
    settings.execution_options.preserve_order = True
    settings.enable_progress_bars = settings.print_on_execution_start = False
    tasks = task_count(len(blocks), int(ray.cluster_resources().get("CPU", 0)))
    rows = ray.data.from_items([{"block": each} for each in blocks], override_num_blocks=tasks)
    for row in rows.map(lambda row: {"done": _run(task, row["block"])}, num_cpus=1).iter_rows():
        yield row["done"]


def _run(task: Task, block: bytes) -> bytes:
    done = Done()
    try:
        _prepare(task)
        with events.sending_to(done.said.append):
            done.result = cloudpickle.loads(task.work)(cloudpickle.loads(block))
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
