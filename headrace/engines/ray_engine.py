"""The engine that hands its blocks to Ray Data."""

import logging
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import cloudpickle
import ray

from headrace import __version__, events
from headrace.engines.engine import Engine, Item, Result
from headrace.engines.ray_task import Task, run_tasks
from headrace.engines.threads import usable_cores
from headrace.errors import HeadraceError, count, shorten
from headrace.storage.manifest import SCRATCH
from headrace.storage.places import Place, delete_folder, write_file

# What says where and how to write. Credentials are never sent: a node uses its own.
_PASSED_ON = ("HEADRACE_S3_", "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION")
_HEAD = "node:__internal_head__"


class RayEngine(Engine):
    is_local = False

    def __init__(self, scratch: Place, is_client: bool) -> None:
        self._scratch, self._is_client = scratch, is_client
        self._paths: list[str] = []
        if isinstance(scratch, Path):
            write_file(scratch / "shared")  # or else a node would write to a disk of its own, unseen
            self._paths.append(str(scratch / "shared"))

    @contextmanager
    def scratch(self) -> Iterator[Place]:
        yield self._scratch / uuid.uuid4().hex  # deleted with the engine's

    def reachable(self, place: Place) -> Place:
        if not isinstance(place, Path):
            return place
        place = place.absolute()
        self._paths.append(str(next(each for each in (place, *place.parents) if each.exists())))  # of a glob too
        return place

    def _map(self, work: Callable[[Item], Result], blocks: Sequence[Item]) -> Iterator[Result]:
        if not blocks:
            return
        settings = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
        task = Task(cloudpickle.dumps(work), __version__, self._paths, settings)
        run = _run_on_head if self._is_client else run_tasks
        try:
            for done in map(cloudpickle.loads, run(task, list(map(cloudpickle.dumps, blocks)))):
                for event in done.said:
                    events.repeat(event)
                if done.error:
                    raise done.error
                yield done.result
        except (ray.exceptions.RayError, ConnectionError) as error:
            if "No module named 'headrace" in str(error):
                raise HeadraceError("a Ray node lacks Headrace. Give the nodes the step's image.") from error
            raise HeadraceError(f"Ray gave up: {shorten(str(error).strip().splitlines()[-1], 500)}") from error


class _Job:
    def start(self, task: Task, blocks: list[bytes]) -> None:
        self._results = run_tasks(task, blocks)

    def take(self) -> list[bytes]:
        return list(islice(self._results, 8))


def _run_on_head(task: Task, blocks: list[bytes]) -> Iterator[bytes]:
    """Ray Data must be driven from inside the cluster, and a client is outside. The head outlives the workers."""
    job: Any = ray.remote(_Job).options(num_cpus=0, resources={_HEAD: 0.001}).remote()
    try:
        ray.get(job.start.remote(task, blocks))
        while results := ray.get(job.take.remote()):
            yield from results
    finally:
        with suppress(ray.exceptions.RayError, ConnectionError):
            ray.kill(job)


@contextmanager
def connected(shared: Place) -> Iterator[Engine]:
    """To the cluster that this process has joined, or that RAY_ADDRESS names, or else to a new one on this machine."""
    address = os.environ.get("RAY_ADDRESS", "")
    with ExitStack() as cleanup:
        if not ray.is_initialized():
            _join(address)
            cleanup.callback(ray.shutdown)
            if not address:
                shared = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="headrace-")))
        nodes = [node for node in ray.nodes() if node["Alive"]]
        cores = int(sum(node["Resources"].get("CPU", 0) for node in nodes))
        events.note(f"on Ray, with {count(len(nodes), 'node')} and {count(cores, 'core')}")
        scratch = shared / SCRATCH / uuid.uuid4().hex
        cleanup.callback(_clear, scratch)
        yield RayEngine(scratch, ray.util.client.ray.is_connected())


def _join(address: str) -> None:
    if address.startswith(("http://", "https://")):
        raise HeadraceError(
            "RAY_ADDRESS names a dashboard. Set it to ray://HEAD:10001, or on a node of the cluster to HEAD:6379."
        )
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address:
            ray.init(address, **quiet)
        else:
            ray.init("local", num_cpus=usable_cores(), include_dashboard=False, _temp_dir=_own_folder(), **quiet)
    except (OSError, RuntimeError, ValueError) as error:
        where = f"cannot join the Ray cluster at {address}" if address else "cannot start Ray"
        raise HeadraceError(f"{where}: {shorten(str(error).strip(), 400)}") from error


def _own_folder() -> str:
    """Ray's sockets need a short path, which a step's TMPDIR is not."""
    return os.path.join(os.environ.get("RAY_TMPDIR", "/tmp"), "ray")


def _clear(scratch: Place) -> None:
    try:
        delete_folder(scratch)
    except HeadraceError as error:
        events.warn(f"the scratch files under {scratch} were not deleted: {error}")
    if isinstance(scratch, Path):
        with suppress(OSError):  # another step may be using it
            scratch.parent.rmdir()
