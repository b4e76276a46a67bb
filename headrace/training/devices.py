"""The devices and workers of a training.

NCCL, NVIDIA's library that adds up gradients between GPUs: when workers can use it, and what its errors mean.

Choosing devices and making the strategy. This must come before any other TensorFlow op.

What workers must agree on, beside their gradients. With one worker, each is a plain pass-through.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from headrace import events
from headrace.errors import HeadraceError, Stopped, count, listing, shorten
from headrace.memory import keep_freed_memory
from headrace.runtime.machine import refuse_to_leave_gpus_idle
from headrace.runtime.run_context import GPUS_VARIABLE
from headrace.runtime.workers import Team

_SWITCH_VARIABLE = "HEADRACE_NCCL"
_LOOPBACK_HOST = re.compile(r"localhost|127(\.\d+){3}|\[::1\]")
# TensorFlow puts "NCCL: " before the library's own words.
_ERROR_TEXT = re.compile(r"\bNCCL: (.+)")


def can_connect(team: Team) -> bool:
    """Return whether each worker has a host to itself, and the user has not switched NCCL off.

    Workers on one host see the same GPUs, and NCCL refuses two workers on one GPU. The addresses are compared as they
    are written, with no look-up, so that every worker comes to the same answer.
    """
    if os.environ.get(_SWITCH_VARIABLE, "").lower() in ("0", "false"):
        return False
    hosts = {address.rpartition(":")[0].lower() for address in team.addresses}
    if any(_LOOPBACK_HOST.fullmatch(host) for host in hosts):
        return False
    return len(hosts) == team.size


def reason_in(message: str) -> str | None:
    """Return NCCL's own words from the message of a TensorFlow error, or None if the error is not NCCL's."""
    match = _ERROR_TEXT.search(message)
    return match[1] if match else None


def means_lost_worker(reason: str) -> bool:
    """Return whether NCCL failed because the worker at the other end has gone."""
    return "remote process exited" in reason


def failure(reason: str) -> HeadraceError:
    """Return the error for workers that NCCL cannot connect, with the settings that may help."""
    return HeadraceError(
        f"NCCL failed between the workers: {shorten(reason, 200).rstrip('.')}. They must reach each other on every TCP "
        "port. In the step's `env`, NCCL_DEBUG=WARN shows the cause, NCCL_SOCKET_IFNAME chooses the network "
        f"interface, and {_SWITCH_VARIABLE}=0 trains without NCCL."
    )


_LEAST_GPU = (7, 5)


def make_strategy(devices: str) -> tuple[Any, str]:
    """A strategy over `auto`, a count or a list of names, on each worker, and its devices in words."""
    gpus, team = tf.config.list_physical_devices("GPU"), Team.current()
    share_gpu_memory()
    keep_freed_memory()
    available = [f"GPU:{number}" for number in range(len(gpus))]
    if not gpus and "CPU" not in devices:
        refuse_to_leave_gpus_idle()
    if devices == "auto":
        names = available[: _promised_gpus() or None] or ["CPU:0"]
    elif devices.isdecimal():
        names = [f"{'GPU' if gpus else 'CPU'}:{number}" for number in range(int(devices))]
    else:
        names = devices.split(",")
    if absent := [name for name in names if name.startswith("GPU") and name not in available]:
        raise HeadraceError(
            f"`devices` asks for {listing(absent)}, but this machine has {listing(available) or 'no GPU'}."
        )
    cpus = [int(name.partition(":")[2]) for name in names if name.startswith("CPU")]
    if team.size > 1 and len(cpus) > 1:
        events.note("a worker without GPUs is one device, whatever `devices` says")
        names, cpus = ["CPU:0"], [0]
    for name in (name for name in names if name.startswith("GPU")):
        details = tf.config.experimental.get_device_details(gpus[int(name[4:])])
        if details.get("compute_capability", _LEAST_GPU) < _LEAST_GPU:
            events.warn(
                f"{details.get('device_name', name)} is older than a T4, the least that the GPU image's cuDNN runs on."
            )
    words = "the CPU" if names == ["CPU:0"] else count(len(names), "logical CPU device" if cpus else "GPU")
    if team.size > 1:
        chosen_gpus = [gpus[int(name[4:])] for name in names if not cpus]
        return _across_workers(team, chosen_gpus), f"{team.size} workers, each with {words}"
    if cpus:
        _split_cpu(max(cpus) + 1)
    if len(cpus) > 1 and devices.isdecimal():
        events.note(f"no GPU here, so the CPU stands in as {len(cpus)} logical devices")
    return _on_one_machine(names), words


def uses_gpus(strategy: Any) -> bool:
    return "GPU" in strategy.extended.worker_devices[0]


@contextmanager
def deterministic_ops() -> Iterator[None]:
    """A GPU's fastest kernels add in no fixed order."""
    from tensorflow.python.framework.config import disable_op_determinism

    tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        disable_op_determinism()


def _on_one_machine(names: list[str]) -> Any:
    devices = [f"/{name}" for name in names]
    if len(devices) == 1:
        # Under XLA, a MirroredStrategy would put NCCL collectives into the step even for a single GPU.
        return tf.distribute.OneDeviceStrategy(devices[0])
    if all(name.startswith("GPU") for name in names):
        return _across_gpus(tuple(devices))
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


@cache
def _across_gpus(devices: tuple[str, ...]) -> Any:
    """Return the process's one strategy over these GPUs, which adds their gradients with NCCL.

    A second strategy, as for the next trial of a search, would number its collectives from the start again. TensorFlow
    remembers the shape that went with each number, and refuses another.
    """
    return tf.distribute.MirroredStrategy(list(devices))


def _across_workers(team: Team, gpus: list[Any]) -> Any:
    tf.config.set_visible_devices(gpus, "GPU")
    implementations = tf.distribute.experimental.CommunicationImplementation
    # TensorFlow's AUTO never picks NCCL, so it is asked for by name.
    uses_nccl = bool(gpus) and can_connect(team)
    implementation = implementations.NCCL if uses_nccl else implementations.RING
    options = tf.distribute.experimental.CommunicationOptions(implementation=implementation)
    events.progress(0, None, "waiting for the other workers")
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


def _promised_gpus() -> int:
    return int(os.environ.get(GPUS_VARIABLE) or 0)


def share_gpu_memory() -> None:
    """Take GPU memory as needed, so that steps can run side by side. On a cluster, GPUs are a demand."""
    gpus = tf.config.list_physical_devices("GPU")
    if len(gpus) < _promised_gpus():
        raise HeadraceError(
            f"this step was given {count(_promised_gpus(), 'GPU')}, and TensorFlow finds {len(gpus) or 'none'}. "
            "Check that it runs in the GPU image, on a node with NVIDIA's driver."
        )
    for gpu in gpus:
        with suppress(RuntimeError, ValueError):  # the user's process has set it up already
            tf.config.experimental.set_memory_growth(gpu, True)


def has_fast_bfloat16() -> bool:
    """Whether training would run on a CPU that multiplies bfloat16 in hardware. Emulated, it is slower."""
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS", "").lower() in ("0", "false"):  # only oneDNN uses that hardware
        return False
    with suppress(OSError):
        flags = set(Path("/proc/cpuinfo").read_text().split())
        return bool(flags & {"amx_bf16", "avx512_bf16"}) and not tf.config.list_physical_devices("GPU")
    return False


def _split_cpu(number: int) -> None:
    if number == 1:
        return
    cpu = tf.config.list_physical_devices("CPU")[0]
    try:
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * number)
    except RuntimeError:
        if len(tf.config.list_logical_devices("CPU")) < number:
            raise HeadraceError(
                f"TensorFlow had already started, so the CPU cannot be split into {number} devices. "
                "Train in a fresh process."
            ) from None


_LOST_WORKER_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)


@contextmanager
def explaining_lost_workers() -> Iterator[None]:
    """Turn the loss of another worker into `Stopped`, so that the platform does not take this one for the cause."""
    try:
        yield
    except tf.errors.OpError as error:
        if Team.current().size == 1:
            raise
        nccl_reason = reason_in(error.message)
        if nccl_reason and not means_lost_worker(nccl_reason):
            raise failure(nccl_reason) from None
        if not (nccl_reason or isinstance(error, _LOST_WORKER_ERRORS)):
            raise
        abort_lines = (line for line in error.message.splitlines() if "aborted by" in line)
        reason = nccl_reason or next(abort_lines, type(error).__name__)
        raise Stopped(
            f"another worker ended or cannot be reached, so this one stops too ({shorten(reason, 200)})."
        ) from None


class WorkerSync:
    """Every worker must make the same calls in the same order."""

    def __init__(self, strategy: Any = None) -> None:
        self._team = Team.current() if strategy else Team()
        self.is_chief = self._team.is_chief

        def add_up(values: Any) -> Any:
            return strategy.reduce("SUM", strategy.run(tf.identity, args=(values,)), axis=None)

        self._add_up = tf.function(add_up, autograph=False)
        self._replicas_each = strategy.num_replicas_in_sync // self._team.size if strategy else 1

    def anyone(self, flag: bool) -> bool:
        """Also a meeting point: it returns once every worker has called it."""
        return bool(self._sum(np.array([flag]))[0]) if self._team.size > 1 else flag

    def chiefs(self, content: bytes) -> bytes:
        """The chief's bytes, for workers that share no storage with it."""
        if self._team.size == 1:
            return content
        length = int(self._sum(np.array([len(content) if self.is_chief else 0]))[0])
        words = np.frombuffer((content if self.is_chief else b"").ljust(length + 4 - length % 4, b"\0"), np.uint32)
        return self._sum(words).astype(np.uint32).tobytes()[:length]

    def _sum(self, values: np.ndarray) -> np.ndarray:
        # Doubles hold these whole numbers exactly, and every kind of collective can add them.
        return np.asarray(self._add_up(tf.constant(values.astype(np.float64))).numpy() / self._replicas_each)
