"""Reading .npy files safely, and bringing them to one shape."""

import io
import math
import threading
from collections import Counter
from functools import lru_cache
from pathlib import Path

import numpy as np

from headrace.errors import HeadraceError, count

MAX_VALUES = 250_000_000
_parsing = threading.Lock()  # Python 3.11's parser of literals is not safe in threads


class Unusable(Exception):
    """An array that cannot be used. The text says why."""


def read_array(source: Path | bytes) -> np.ndarray:
    """As float32 in C order; complex numbers as their magnitude."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            width = 2 if np.lib.format.read_magic(file) == (1, 0) else 4
            length = file.read(width)
            shape, fortran_order, dtype = _parse_header(
                length + file.read(min(int.from_bytes(length, "little"), 1 << 16)), width
            )
            if dtype.hasobject:
                raise Unusable("it holds pickled objects, which are refused because loading them runs code")
            if math.prod(shape) > MAX_VALUES:
                raise Unusable(f"it has more than {MAX_VALUES:,} values")
            size = len(source) if isinstance(source, bytes) else source.stat().st_size
            if math.prod(shape) * dtype.itemsize > size - file.tell():
                raise Unusable("it is cut short")
            if isinstance(source, bytes):
                flat = np.frombuffer(source, dtype, math.prod(shape), file.tell())
            else:
                flat = np.fromfile(file, dtype, math.prod(shape))
            values = flat.reshape(shape, order="F" if fortran_order else "C")
    except FileNotFoundError:
        raise Unusable("it does not exist") from None
    except OSError as error:
        raise Unusable(error.strerror or str(error)) from None
    except (ValueError, TypeError, EOFError):
        raise Unusable("it is not a .npy file; pickles and archives are refused") from None
    return as_float32(values)


@lru_cache(maxsize=1_024)
def _parse_header(header: bytes, width: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    """It takes longer than reading a small array does, and many files have the same."""
    read = np.lib.format.read_array_header_1_0 if width == 2 else np.lib.format.read_array_header_2_0
    with _parsing:
        return read(io.BytesIO(header))


def as_float32(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biufc":
        raise Unusable(f"it holds {values.dtype}, not numbers")
    if not values.size or not values.ndim:
        raise Unusable(f"it has shape {values.shape}")
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(np.abs(values) if values.dtype.kind == "c" else values, np.float32)
    if not np.isfinite(values).all():
        raise Unusable("it holds NaN" if np.isnan(values).any() else "it holds infinite values")
    return values


def refuse(problems: dict[str, str]) -> None:
    if problems:
        named = "; ".join(f"{name}: {reason}" for name, reason in list(problems.items())[:10])
        more = f"; and {len(problems) - 10:,} more" if len(problems) > 10 else ""
        raise HeadraceError(f"{count(len(problems), 'array')} cannot be used. {named}{more}.")


def find_time_axis(shapes: dict[str, tuple[int, ...]], given: int | None) -> tuple[int, bool]:
    """The axis along which lengths may differ, and whether it is only assumed. Names any odd-shaped file."""
    usual = Counter(shapes.values()).most_common(1)[0][0]
    rank = Counter(map(len, shapes.values())).most_common(1)[0][0]
    refuse(
        {
            name: f"its shape is {shape}, but the others have {count(rank, 'axis', 'axes')}"
            for name, shape in shapes.items()
            if len(shape) != rank
        }
    )
    if given is not None and not -rank <= given < rank:
        raise HeadraceError(
            f"`time_axis` is {given}, but the arrays have {count(rank, 'axis', 'axes')}, as in {usual}."
        )
    commonest = [Counter(sizes).most_common(1)[0] for sizes in zip(*shapes.values(), strict=True)]
    axis = min(range(rank), key=lambda each: commonest[each][1]) if given is None else given % rank
    differing = len(shapes) - commonest[axis][1]
    # One file that differs from all the rest is more likely a mistake than a time axis.
    fixed = given is None and differing <= (len(shapes) >= 10)
    wanted = [size if each != axis or fixed else None for each, (size, _) in enumerate(commonest)]
    pattern = f"({', '.join('any' if size is None else str(size) for size in wanted)})"
    advice = "; if lengths may differ, set `time_axis`" if fixed else ""
    refuse(
        {
            name: f"its shape is {shape}, but the others' is {pattern}{advice}"
            for name, shape in shapes.items()
            if any(size is not None and size != own for size, own in zip(wanted, shape, strict=True))
        }
    )
    return axis, fixed


def fit_length(values: np.ndarray, axis: int, length: int) -> np.ndarray:
    """Cropped or padded at the end. Padding is NaN, which the model tells from any real value."""
    kept = values[(slice(None),) * axis + (slice(length),)]
    fitted = np.full((*values.shape[:axis], length, *values.shape[axis + 1 :]), np.nan, np.float32)
    fitted[tuple(map(slice, kept.shape))] = kept
    return fitted
