"""The devices and workers of a training: the strategy over them, what workers agree on, and the loss of one.

`make_strategy` must come before any other TensorFlow op. Gradients are added up between GPUs by NCCL, NVIDIA's library,
wherever it can connect them.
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

_NCCL_VARIABLE = "HEADRACE_NCCL"
_LOOPBACK_HOST = re.compile(r"localhost|127(\.\d+){3}|\[::1\]")
# TensorFlow puts "NCCL: " before the library's own words.
_NCCL_ERROR = re.compile(r"\bNCCL: (.+)")

_LEAST_COMPUTE_CAPABILITY = (7, 5)

_LOST_WORKER_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)


def make_strategy(devices: str) -> tuple[Any, str]:
    """Return a strategy over these devices on each worker, and its devices in words.

    `devices` is auto, a count, or names with commas between them.
    """
    gpus = tf.config.list_physical_devices("GPU")
    team = Team.current()
    share_gpu_memory()
    keep_freed_memory()
    if not gpus and "CPU" not in devices:
        refuse_to_leave_gpus_idle()
    names = _device_names(devices, len(gpus))
    if team.size > 1 and len(_numbers_of("CPU", names)) > 1:
        events.note("a worker without GPUs is one device, whatever `devices` says")
        names = ["CPU:0"]
    cpu_numbers = _numbers_of("CPU", names)
    for number in _numbers_of("GPU", names):
        _warn_if_too_old(gpus[number], f"GPU:{number}")

    description = "the CPU"
    if names != ["CPU:0"]:
        description = count(len(names), "logical CPU device" if cpu_numbers else "GPU")
    if team.size > 1:
        chosen_gpus = [] if cpu_numbers else [gpus[number] for number in _numbers_of("GPU", names)]
        return _across_workers(team, chosen_gpus), f"{team.size} workers, each with {description}"
    if cpu_numbers:
        _split_cpu(max(cpu_numbers) + 1)
    if len(cpu_numbers) > 1 and devices.isdecimal():
        events.note(f"no GPU here, so the CPU stands in as {len(cpu_numbers)} logical devices")
    return _on_one_machine(names), description


def _device_names(devices: str, gpu_count: int) -> list[str]:
    """Return the names, such as GPU:0, that `devices` stands for. Refuse a GPU that this machine lacks."""
    available = [f"GPU:{number}" for number in range(gpu_count)]
    if devices == "auto":
        promised = available[: _promised_gpus()]
        return promised or available or ["CPU:0"]
    if devices.isdecimal():
        device_type = "GPU" if available else "CPU"
        names = [f"{device_type}:{number}" for number in range(int(devices))]
    else:
        names = devices.split(",")
    absent = [name for name in names if name.startswith("GPU") and name not in available]
    if absent:
        raise HeadraceError(
            f"`devices` asks for {listing(absent)}, but this machine has {listing(available) or 'no GPU'}."
        )
    return names


def _numbers_of(device_type: str, names: list[str]) -> list[int]:
    return [int(name.partition(":")[2]) for name in names if name.startswith(device_type)]


def _warn_if_too_old(gpu: Any, name: str) -> None:
    details = tf.config.experimental.get_device_details(gpu)
    if details.get("compute_capability", _LEAST_COMPUTE_CAPABILITY) < _LEAST_COMPUTE_CAPABILITY:
        events.warn(
            f"{details.get('device_name', name)} is older than a T4, the least that the GPU image's cuDNN runs on."
        )


def _split_cpu(number: int) -> None:
    """Make this many logical devices of the CPU, which is possible only before TensorFlow has started."""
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
    uses_nccl = bool(gpus) and _nccl_can_connect(team)
    implementation = implementations.NCCL if uses_nccl else implementations.RING
    options = tf.distribute.experimental.CommunicationOptions(implementation=implementation)
    events.progress(0, None, "waiting for the other workers")
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


def _nccl_can_connect(team: Team) -> bool:
    """Return whether each worker has a host to itself, and the user has not switched NCCL off.

    Workers on one host see the same GPUs, and NCCL refuses two workers on one GPU. The addresses are compared as they
    are written, with no look-up, so that every worker comes to the same answer.
    """
    if os.environ.get(_NCCL_VARIABLE, "").lower() in ("0", "false"):
        return False
    hosts = {address.rpartition(":")[0].lower() for address in team.addresses}
    if any(_LOOPBACK_HOST.fullmatch(host) for host in hosts):
        return False
    return len(hosts) == team.size


def share_gpu_memory() -> None:
    """Take GPU memory only as needed, so that steps can run side by side. Raise if a promised GPU is missing."""
    gpus = tf.config.list_physical_devices("GPU")
    if len(gpus) < _promised_gpus():
        raise HeadraceError(
            f"this step was given {count(_promised_gpus(), 'GPU')}, and TensorFlow finds {len(gpus) or 'none'}. "
            "Check that it runs in the GPU image, on a node with NVIDIA's driver."
        )
    for gpu in gpus:
        with suppress(RuntimeError, ValueError):  # the user's process has set it up already
            tf.config.experimental.set_memory_growth(gpu, True)


def _promised_gpus() -> int:
    """Return how many GPUs a cluster has given this step, or 0."""
    return int(os.environ.get(GPUS_VARIABLE) or 0)


def uses_gpus(strategy: Any) -> bool:
    """Say whether a strategy's devices are GPUs."""
    return "GPU" in strategy.extended.worker_devices[0]


def has_fast_bfloat16() -> bool:
    """Say whether training would run on a CPU that multiplies bfloat16 in hardware. Emulated, it is slower."""
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS", "").lower() in ("0", "false"):  # only oneDNN uses that hardware
        return False
    with suppress(OSError):
        flags = set(Path("/proc/cpuinfo").read_text().split())
        return bool(flags & {"amx_bf16", "avx512_bf16"}) and not tf.config.list_physical_devices("GPU")
    return False


@contextmanager
def deterministic_ops() -> Iterator[None]:
    """Use only kernels that give the same result every time. A GPU's fastest ones add in no fixed order."""
    from tensorflow.python.framework.config import disable_op_determinism

    tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        disable_op_determinism()


class WorkerSync:
    """Lets the workers agree on a flag or on some bytes. With one worker, each value passes straight through.

    Every worker must make the same calls in the same order.
    """

    def __init__(self, strategy: Any = None) -> None:
        self._team = Team.current() if strategy else Team()
        self.is_chief = self._team.is_chief

        def add_up(values: Any) -> Any:
            return strategy.reduce("SUM", strategy.run(tf.identity, args=(values,)), axis=None)

        self._add_up = tf.function(add_up, autograph=False)
        self._replicas_per_worker = strategy.num_replicas_in_sync // self._team.size if strategy else 1

    def anyone(self, flag: bool) -> bool:
        """Say whether any worker's flag is set. It returns only once every worker has called it."""
        if self._team.size == 1:
            return flag
        return bool(self._sum(np.array([flag]))[0])

    def chiefs(self, content: bytes) -> bytes:
        """Return the chief's `content` on every worker, since they may share no storage."""
        if self._team.size == 1:
            return content
        # The other workers send zeros, so each sum is the chief's value.
        sent = content if self.is_chief else b""
        length = int(self._sum(np.array([len(sent)]))[0])
        padded = sent.ljust(length + 4 - length % 4, b"\0")
        words = np.frombuffer(padded, np.uint32)
        return self._sum(words).astype(np.uint32).tobytes()[:length]

    def _sum(self, values: np.ndarray) -> np.ndarray:
        # Doubles hold these whole numbers exactly, and every kind of collective can add them.
        return np.asarray(self._add_up(tf.constant(values.astype(np.float64))).numpy() / self._replicas_per_worker)


@contextmanager
def explaining_lost_workers() -> Iterator[None]:
    """Turn the loss of another worker into `Stopped`, so that the platform does not take this one for the cause."""
    try:
        yield
    except tf.errors.OpError as error:
        if Team.current().size == 1:
            raise
        match = _NCCL_ERROR.search(error.message)
        nccl_reason = match[1] if match else None
        if nccl_reason and "remote process exited" not in nccl_reason:
            raise _nccl_failure(nccl_reason) from None
        if not (nccl_reason or isinstance(error, _LOST_WORKER_ERRORS)):
            raise
        abort_lines = (line for line in error.message.splitlines() if "aborted by" in line)
        reason = nccl_reason or next(abort_lines, type(error).__name__)
        raise Stopped(
            f"another worker ended or cannot be reached, so this one stops too ({shorten(reason, 200)})."
        ) from None


def _nccl_failure(reason: str) -> HeadraceError:
    """Return the error for workers that NCCL cannot connect, with the settings that may help."""
    return HeadraceError(
        f"NCCL failed between the workers: {shorten(reason, 200).rstrip('.')}. They must reach each other on every TCP "
        "port. In the step's `env`, NCCL_DEBUG=WARN shows the cause, NCCL_SOCKET_IFNAME chooses the network "
        f"interface, and {_NCCL_VARIABLE}=0 trains without NCCL."
    )
