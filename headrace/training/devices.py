"""Choosing devices and making the strategy. This must come before any other TensorFlow op."""

import ctypes
import platform
from contextlib import suppress
from typing import Any

import tensorflow as tf

from headrace import events
from headrace.errors import HeadraceError, count, listing

_MALLOC_OPTIONS = {-1: 512 << 20, -2: 64 << 20, -3: 32 << 20}  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD


def make_strategy(devices: str) -> tuple[Any, str]:
    """A MirroredStrategy over `auto`, a count or a list of names, and its devices in words."""
    gpus = tf.config.list_physical_devices("GPU")
    share_gpu_memory()
    _keep_freed_memory()
    available = [f"GPU:{number}" for number in range(len(gpus))]
    if devices == "auto":
        names = available or ["CPU:0"]
    elif devices.isdecimal():
        names = [f"{'GPU' if gpus else 'CPU'}:{number}" for number in range(int(devices))]
    else:
        names = devices.split(",")
    if absent := [name for name in names if name.startswith("GPU") and name not in available]:
        raise HeadraceError(
            f"`devices` asks for {listing(absent)}, but this machine has {listing(available) or 'no GPU'}."
        )
    cpus = [int(name.partition(":")[2]) for name in names if name.startswith("CPU")]
    if cpus:
        _split_cpu(max(cpus) + 1)
        if len(cpus) > 1 and devices.isdecimal():
            events.note(f"no GPU here, so the CPU stands in as {len(cpus)} logical devices")
    words = "the CPU" if names == ["CPU:0"] else count(len(names), "logical CPU device" if cpus else "GPU")
    # NCCL, the default, is for GPUs only.
    reduction = tf.distribute.ReductionToOneDevice() if cpus else None
    return tf.distribute.MirroredStrategy([f"/{name}" for name in names], reduction), words


def share_gpu_memory() -> None:
    """Take GPU memory as needed, so that steps can run side by side."""
    for gpu in tf.config.list_physical_devices("GPU"):
        with suppress(RuntimeError, ValueError):  # the user's process has set it up already
            tf.config.experimental.set_memory_growth(gpu, True)


def _keep_freed_memory() -> None:
    """glibc hands large buffers back to the kernel at once, so each step would fault its activations in anew."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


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
