"""The engine that works on a Ray cluster, as the step sees it: joining or starting one, and giving it jobs."""

import logging
import os
import site
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import cloudpickle
import polars as pl
import ray

from headrace import __version__, events
from headrace.engines.content import unwrap, wrap
from headrace.engines.engine import Engine, Item, Merge, Partition, Result, usable_cores
from headrace.engines.ray_task import Setup, TaskOutput, TaskOutputs, TaskReport, map_job, reduce_job, shuffle_job
from headrace.errors import HeadraceError, count, shorten
from headrace.storage.manifest import SCRATCH
from headrace.storage.paths import AnyPath, BucketPath, delete_folder, write_file

# What says where and how to write. Credentials are never sent: a node uses its own.
_PASSED_ON = ("HEADRACE_S3_", "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION")
_HEAD = "node:__internal_head__"
_MOST_DELETED_HERE = 1_000
# The head forks a server for each `ray://` client, and a race in gRPC kills about one in fifteen (Ray's issue 63202).
_LOST_SERVER = "Starting Ray client server failed"
_JOIN_ATTEMPTS = 6

# A task takes several blocks, so that the step has few to submit, yet each core gets a few, which evens out the load.
_TASKS_FOR_A_CORE = 4
_MOST_BLOCKS_IN_A_TASK = 8

# Starts a job, here or on the cluster's head, and yields its tasks' outputs.
_RunJob = Callable[[Callable[[], TaskOutputs]], Iterator[TaskOutput]]


class RayEngine(Engine):
    """Works on a Ray cluster's nodes, whose object stores hold what the work keeps."""

    is_local = False

    def __init__(self, scratch: AnyPath, run: _RunJob, home: str | None) -> None:
        self._scratch = scratch
        self._run = run
        variables = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
        self._setup = Setup(__version__, [], variables, home)
        if isinstance(scratch, Path):
            write_file(scratch / "shared")  # or else a node would write to a disk of its own, unseen
            self._setup.paths.append(str(scratch / "shared"))

    @contextmanager
    def scratch(self) -> Iterator[AnyPath]:
        yield self._scratch / uuid.uuid4().hex  # deleted with the engine's

    def reachable(self, place: AnyPath) -> AnyPath:
        if not isinstance(place, Path):
            return place
        place = place.absolute()
        existing = next(path for path in (place, *place.parents) if path.exists())  # of a glob too
        self._setup.paths.append(str(existing))
        return place

    def reduce(
        self, work: Callable[[Item], Result], blocks: Sequence[Item], merge: Merge[Result], text: str = ""
    ) -> Result:
        job = partial(reduce_job, merge=cloudpickle.dumps(merge))
        merged: list[Result] = list(self._results(job, work, blocks, text))
        return merged[0]

    def repartition(
        self, rows_of: Callable[[Item], pl.DataFrame], blocks: Sequence[Item], count: int, text: str = ""
    ) -> list[Partition]:
        if text:
            events.progress(0, None, text)
        partitions = self._results(partial(shuffle_job, count=count), rows_of, blocks)
        return sorted(partitions, key=lambda partition: partition.number)

    def _map(self, work: Callable[[Item], Result], blocks: Sequence[Item]) -> Iterator[Result]:
        return self._results(map_job, work, blocks)

    def _results(
        self, job: Callable[..., TaskOutputs], work: Callable[[Item], Any], blocks: Sequence[Item], text: str = ""
    ) -> Iterator[Any]:
        """Run one of `ray_task`'s jobs, and yield its results. The nodes' notes and errors are repeated here."""
        if not blocks:
            return
        size = blocks_in_a_task(len(blocks), int(ray.cluster_resources().get("CPU", 0)))
        tasks = [wrap(blocks[start : start + size]) for start in range(0, len(blocks), size)]
        wrapped_work = wrap(work)
        packs = {name: pack for message in (wrapped_work, *tasks) for name, pack in message.packs.items()}
        try:
            for done, output in enumerate(self._run(partial(job, self._setup, wrapped_work, tasks=tasks)), 1):
                packs |= output.packs
                if text:
                    events.progress(min(done * size, len(blocks)), len(blocks), text)
                if output.report is None:
                    continue
                report: TaskReport = unwrap(output.report, packs)
                for event in report.events:
                    events.repeat(event)
                yield from report.results
                if report.error:
                    raise report.error
        except (ray.exceptions.RayError, ConnectionError) as error:
            raise _explained(error) from error


def blocks_in_a_task(blocks: int, cores: int) -> int:
    """Return how many blocks each task takes. It is a power of two, as `merge_in_pairs` needs."""
    size = _MOST_BLOCKS_IN_A_TASK
    while size > 1 and blocks < size * _TASKS_FOR_A_CORE * cores:
        size //= 2
    return size


def _explained(error: Exception) -> HeadraceError:
    """Return the error to show for one of Ray's, which adds a traceback and advice to what a task raised."""
    if "No module named 'headrace" in str(error):
        return HeadraceError("a Ray node lacks Headrace. Give the nodes the step's image.")
    while isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    if isinstance(error, HeadraceError):
        return error
    last_line = str(error).strip().rpartition("\n")[2]
    return HeadraceError(f"Ray gave up: {shorten(last_line or repr(error), 500)}")


class _Jobs:
    """An actor that runs jobs for a step outside the cluster, since a `ray://` client cannot use all of Ray."""

    def __init__(self) -> None:
        self._running: dict[str, TaskOutputs] = {}

    def start(self, name: str, job: Callable[[], TaskOutputs]) -> None:
        self._running[name] = job()

    def take(self, name: str) -> list[TaskOutput]:
        return list(islice(self._running[name], 8))

    def stop(self, name: str) -> None:
        self._running.pop(name).close()


def _here(job: Callable[[], TaskOutputs]) -> Iterator[TaskOutput]:
    return job()


def _on_head(cleanup: ExitStack) -> _RunJob:
    """Return what runs jobs on the cluster's head, which outlives the workers."""
    jobs: Any = ray.remote(_Jobs).options(num_cpus=0, resources={_HEAD: 0.001}).remote()
    cleanup.callback(ray.kill, jobs)

    def run(job: Callable[[], TaskOutputs]) -> Iterator[TaskOutput]:
        name = uuid.uuid4().hex
        ray.get(jobs.start.remote(name, job))
        try:
            while results := ray.get(jobs.take.remote(name)):
                yield from results
        finally:
            jobs.stop.remote(name)

    return run


@contextmanager
def connected(shared: AnyPath) -> Iterator[Engine]:
    """Give an engine on the cluster that this process has joined, or that RAY_ADDRESS names, or else on a new one.

    The nodes keep any scratch files under `shared`.
    """
    home = None
    # Ray tells of a lost node on standard output, where a step prints its result.
    with redirect_stdout(sys.stderr), ExitStack() as cleanup:
        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS")
            if address:
                _join(address)
            else:
                shared = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="headrace-")))
                home = str(Path.home())
                _start()
            cleanup.callback(ray.shutdown)
        nodes = [node for node in ray.nodes() if node["Alive"]]
        cores = int(sum(node["Resources"].get("CPU", 0) for node in nodes))
        events.note(f"on Ray, with {count(len(nodes), 'node')} and {count(cores, 'core')}")
        scratch = shared / SCRATCH / uuid.uuid4().hex
        cleanup.callback(_clear, scratch)
        is_outside = ray.util.client.ray.is_connected()
        engine = RayEngine(scratch, _on_head(cleanup) if is_outside else _here, home)
        yield engine
        with suppress(HeadraceError):  # `_clear` says what is left
            _clear_on_nodes(scratch, engine)


def _join(address: str) -> None:
    if address.startswith(("http://", "https://")):
        raise HeadraceError(
            "RAY_ADDRESS names a dashboard. Set it to ray://HEAD:10001, or on a node of the cluster to HEAD:6379."
        )
    for left in reversed(range(_JOIN_ATTEMPTS)):
        try:
            return _init(f"cannot join the Ray cluster at {address}", address)
        except HeadraceError as error:
            if not (left and _LOST_SERVER in str(error.__cause__)):
                raise


@cache
def _home_for_ray() -> tempfile.TemporaryDirectory[str]:
    """Make a home folder for the clusters that this process starts. It lasts, since Ray writes its token there once.

    With usage statistics off, Ray still asks the clouds' metadata services where it is, unless its home has a
    cluster's settings.
    """
    home = tempfile.TemporaryDirectory(prefix="headrace-")
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    return home


def _start() -> None:
    """Start a cluster on this machine, with a home folder of its own. Each task gets the user's back."""
    before = dict(os.environ)
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=_home_for_ray().name, RAY_USAGE_STATS_ENABLED="0")
    sockets = os.path.join(os.environ.get("RAY_TMPDIR", "/tmp"), "ray")  # a step's TMPDIR is too long a path for them
    try:
        _init("cannot start Ray", "local", num_cpus=usable_cores(), include_dashboard=False, _temp_dir=sockets)
    finally:
        os.environ.clear()
        os.environ.update(before)


def _init(failure: str, address: str, **options: Any) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (OSError, RuntimeError, ValueError) as error:
        raise HeadraceError(f"{failure}: {shorten(str(error).strip(), 400)}") from error


def _clear_on_nodes(scratch: AnyPath, engine: Engine) -> None:
    """In a bucket each file takes a request of its own, and there may be one for each block."""
    if isinstance(scratch, BucketPath):
        keys = [entry.key for entry in scratch.store.list(scratch.prefix)]
        if len(keys) > _MOST_DELETED_HERE:
            list(engine.map_each(lambda key: scratch.store.delete(key), keys, "deleting scratch files"))


def _clear(scratch: AnyPath) -> None:
    try:
        delete_folder(scratch)
    except HeadraceError as error:
        events.warn(f"the scratch files under {scratch} were not deleted: {error}")
    if isinstance(scratch, Path):
        with suppress(OSError):  # another step may be using it
            scratch.parent.rmdir()
