"""Images in TensorFlow ops: decoding inside a SavedModel, and augmentation.

Decoding must agree with `formats.pictures`.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from headrace.formats.pictures import ORIENTATION, Levels

DRAWS = 8
_EXIF_WITHIN = 1 << 16
_MAX_EXIF_ENTRIES = 64


def decode_images(files: Any, size: int, levels: Levels) -> tuple[Any, Any]:
    """8-bit RGB at `size` square, and each upright original's height and width."""

    def one(content: Any) -> tuple[Any, Any]:
        head = _bytes_from(content, 0)
        is_webp = tf.reduce_all(head[:4] == list(b"RIFF"))  # which keeps its EXIF at the end
        metadata = _bytes_from(content, tf.where(is_webp, tf.maximum(tf.strings.length(content) - _EXIF_WITHIN, 0), 0))
        is_png = tf.reduce_all(head[:4] == list(b"\x89PNG"))
        pixels = tf.cond(
            is_png,
            lambda: _decode_png(content, head, levels),
            lambda: tf.cast(tf.io.decode_image(content, channels=3, expand_animations=False), tf.float32),
        )
        pixels = _upright(tf.ensure_shape(pixels, (None, None, 3)), _orientation(metadata))
        resized = tf.image.resize(pixels, (size, size), antialias=True)
        return tf.saturate_cast(tf.round(resized), tf.uint8), tf.shape(pixels)[:2]

    signature = (tf.TensorSpec((size, size, 3), tf.uint8), tf.TensorSpec((2,), tf.int32))
    return tf.map_fn(one, files, fn_output_signature=signature)  # type: ignore[no-any-return]


def _bytes_from(content: Any, start: Any) -> Any:
    piece = tf.strings.substr(content, start, _EXIF_WITHIN)
    return tf.cast(tf.io.decode_raw(piece, tf.uint8, fixed_length=_EXIF_WITHIN), tf.int32)


def _decode_png(content: Any, head: Any, levels: Levels) -> Any:
    def deep_grey() -> Any:
        grey = tf.cast(tf.io.decode_png(content, channels=1, dtype=tf.uint16), tf.float32)
        return tf.tile(
            tf.clip_by_value((grey - levels.black) * (255 / (levels.white - levels.black)), 0, 255), (1, 1, 3)
        )

    def on_white() -> Any:
        rgba = tf.cast(tf.io.decode_png(content, channels=4), tf.float32)
        return 255 + (rgba[..., :3] - 255) * rgba[..., 3:] / 255

    return tf.cond((head[24] == 16) & (head[25] == 0), deep_grey, on_white)


def _orientation(head: Any) -> Any:
    """The EXIF orientation, which TensorFlow's decoders ignore. 1 where there is none."""

    def occurs(marker: bytes, before: int) -> Any:
        return tf.reduce_all([tf.roll(head, before - at, 0) == byte for at, byte in enumerate(marker)], axis=0)

    announced = occurs(b"Exif", 6) | occurs(b"eXIf", 4) | occurs(b"EXIF", 8)  # in JPEG, PNG and WebP
    found = announced & ((head == ord("I")) | (head == ord("M")))
    start = tf.argmax(tf.cast(found, tf.int32), output_type=tf.int32)
    little = head[start] == ord("I")

    def short(offset: Any) -> Any:
        first, second = (tf.gather(head, (start + offset + each) % _EXIF_WITHIN) for each in (0, 1))
        return tf.where(little, first + 256 * second, second + 256 * first)

    directory = short(tf.where(little, 4, 6))
    entries = directory + 2 + 12 * tf.range(_MAX_EXIF_ENTRIES)
    wanted = (short(entries) == ORIENTATION) & (tf.range(_MAX_EXIF_ENTRIES) < short(directory)) & found[start]
    value = tf.reduce_max(tf.where(wanted, short(entries + 8), 1))
    return tf.where((value >= 1) & (value <= 8), value, 1)


def _upright(pixels: Any, orientation: Any) -> Any:
    def when(values: list[int], change: Any, image: Any) -> Any:
        return tf.cond(tf.reduce_any(orientation == values), lambda: change(image), lambda: image)

    pixels = when([5, 6, 7, 8], lambda image: tf.transpose(image, (1, 0, 2)), pixels)
    pixels = when([2, 3, 6, 7], lambda image: image[:, ::-1], pixels)
    return when([3, 4, 7, 8], lambda image: image[::-1], pixels)


def crop_boxes(draws: Any, smallest: float, overhang: float, flip: bool) -> Any:
    """A random box for each image. A box that runs right to left mirrors it."""
    sides = smallest + (1 - smallest) * (0.7 * draws[:, :1] + 0.3 * draws[:, 1:3])
    starts = (1 - sides + 2 * overhang) * draws[:, 3:5] - overhang
    (top, left), (bottom, right) = tf.unstack(starts, 2, axis=1), tf.unstack(starts + sides, 2, axis=1)
    if flip:
        mirrored = draws[:, 5] < 0.5
        left, right = tf.where(mirrored, right, left), tf.where(mirrored, left, right)
    return tf.stack([top, left, bottom, right], axis=1)


def crop(images: Any, boxes: Any, method: str, outside: float, on_gpu: bool) -> Any:
    """Each image's box, at the image's size.

    On a GPU, CropAndResize has no kernel for 8-bit pixels, reports to the host at each call, and is unknown to XLA.
    Two products of matrices do the same there.
    """
    images, (count, height, width, _) = tf.cast(images, tf.float32), images.shape
    if not on_gpu:
        return tf.image.crop_and_resize(
            images, boxes, np.arange(count, dtype=np.int32), (height, width), method, outside
        )
    rows = _sampling(boxes[:, 0], boxes[:, 2], height, method)
    columns = _sampling(boxes[:, 1], boxes[:, 3], width, method)
    return outside + tf.einsum("bxw,bywc->byxc", columns, tf.einsum("byh,bhwc->bywc", rows, images - outside))


def _sampling(start: Any, end: Any, size: int, method: str) -> Any:
    """For each image, the weight of each old row in each new one. A new row outside the image has none."""
    pixels = np.arange(size, dtype=np.float32)
    places = ((size - 1) * start[:, None] + (end - start)[:, None] * pixels)[..., None]
    is_inside = tf.cast((places >= 0) & (places <= size - 1), tf.float32)
    return is_inside * tf.nn.relu(1 - tf.abs((tf.floor(places + 0.5) if method == "nearest" else places) - pixels))


def relight(images: Any, draws: Any, lift: float = 8) -> Any:
    """`lift` is the most that is added or taken away, which would wipe out what is dim in a dark image."""
    gain, offset = 0.85 + 0.3 * draws[:, 6, None, None, None], lift * (2 * draws[:, 7, None, None, None] - 1)
    return tf.clip_by_value(images * gain + offset, 0, 255)
