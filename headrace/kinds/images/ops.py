"""Images in TensorFlow ops: decoding inside a SavedModel, and augmentation.

Decoding must agree with `formats.pictures`.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from headrace.formats.pictures import ORIENTATION, Levels

DRAWS = 8  # an example's random numbers: three for a crop's size, two for its position, one to mirror, two for light
_EXIF_WITHIN = 1 << 16
_MAX_EXIF_ENTRIES = 64


def decode_images(files: Any, size: int, levels: Levels) -> tuple[Any, Any]:
    """Decode files to 8-bit RGB at `size` square. Also return each upright original's height and width."""

    def decode_one(content: Any) -> tuple[Any, Any]:
        head = _bytes_from(content, 0)
        is_webp = tf.reduce_all(head[:4] == list(b"RIFF"))  # which keeps its EXIF at the end
        metadata_start = tf.where(is_webp, tf.maximum(tf.strings.length(content) - _EXIF_WITHIN, 0), 0)
        metadata = _bytes_from(content, metadata_start)
        is_png = tf.reduce_all(head[:4] == list(b"\x89PNG"))
        has_palette = tf.reduce_all(head[:2] == list(b"BM")) & (head[28] <= 8)
        decoders = [
            lambda: tf.cast(tf.io.decode_image(content, channels=3, expand_animations=False), tf.float32),
            lambda: _decode_png(content, head, levels),
            lambda: _decode_webp(content),
            lambda: _decode_palette_bmp(content, head),
        ]
        decoder = tf.where(has_palette, 3, 0)
        decoder = tf.where(is_webp, 2, decoder)
        decoder = tf.where(is_png, 1, decoder)
        pixels = tf.switch_case(decoder, decoders)
        pixels = _upright(tf.ensure_shape(pixels, (None, None, 3)), _orientation(metadata))
        resized = tf.image.resize(pixels, (size, size), antialias=True)
        return tf.saturate_cast(tf.round(resized), tf.uint8), tf.shape(pixels)[:2]

    signature = (tf.TensorSpec((size, size, 3), tf.uint8), tf.TensorSpec((2,), tf.int32))
    return tf.map_fn(decode_one, files, fn_output_signature=signature)  # type: ignore[no-any-return]


def _bytes_from(content: Any, start: Any) -> Any:
    """Return `_EXIF_WITHIN` bytes of a file as numbers, padded with zeros."""
    part = tf.strings.substr(content, start, _EXIF_WITHIN)
    return tf.cast(tf.io.decode_raw(part, tf.uint8, fixed_length=_EXIF_WITHIN), tf.int32)


def _decode_png(content: Any, head: Any, levels: Levels) -> Any:
    """Decode a PNG, whose byte 24 is its bit depth, and whose byte 25 is 0 if it is grey."""

    def deep_grey() -> Any:
        grey = tf.cast(tf.io.decode_png(content, channels=1, dtype=tf.uint16), tf.float32)
        scaled = (grey - levels.black) * (255 / (levels.white - levels.black))
        return tf.tile(tf.clip_by_value(scaled, 0, 255), (1, 1, 3))

    def on_white() -> Any:
        rgba = tf.io.decode_png(content, channels=4)
        # Where it adds the alpha itself, TensorFlow gives a file of 4 bits an opacity of 15, and not of 255.
        is_opaque = (head[24] < 8) & tf.reduce_all(tf.cast(rgba[..., 3], tf.int32) == 2 ** tf.minimum(head[24], 8) - 1)
        return tf.where(is_opaque, tf.cast(rgba[..., :3], tf.float32), _on_white(rgba))

    return tf.cond((head[24] == 16) & (head[25] == 0), deep_grey, on_white)


def _decode_webp(content: Any) -> Any:
    """Decode a WebP, which has three channels or four. TensorFlow converts neither to the other."""
    pixels = tf.ensure_shape(tf.io.decode_image(content, expand_animations=False), (None, None, None))
    return _on_white(tf.pad(pixels, [(0, 0), (0, 0), (0, 1)], constant_values=255)[..., :4])


def _on_white(rgba: Any) -> Any:
    rgba = tf.cast(rgba, tf.float32)
    return 255 + (rgba[..., :3] - 255) * rgba[..., 3:] / 255


def _decode_palette_bmp(content: Any, head: Any) -> Any:
    """Decode a BMP with a palette, whose indices TensorFlow would take for grey levels."""

    def int32_at(offset: int) -> Any:
        return tf.bitcast(tf.cast(head[offset : offset + 4], tf.uint8), tf.int32)

    start = int32_at(10)
    header = int32_at(14)
    width = int32_at(18)
    height = int32_at(22)  # negative if the top row comes first
    bits = head[28]
    is_uncompressed = (header >= 40) & (int32_at(30) == 0)
    with tf.control_dependencies([tf.Assert(is_uncompressed, ["a compressed BMP cannot be read"])]):
        data = tf.cast(tf.io.decode_raw(content, tf.uint8), tf.int32)
    stride = (width * bits + 31) // 32 * 4
    rows = tf.abs(height)
    lines = tf.reshape(data[start : start + rows * stride], (rows, stride))
    first_bits = tf.range(width) * bits
    shifted = tf.bitwise.right_shift(tf.gather(lines, first_bits // 8, axis=1), 8 - bits - first_bits % 8)
    colours = tf.gather(data, 14 + header + 4 * (shifted % 2**bits)[..., None] + [2, 1, 0])
    return tf.cast(tf.cond(height > 0, lambda: colours[::-1], lambda: colours), tf.float32)


def _orientation(head: Any) -> Any:
    """Read the EXIF orientation, which TensorFlow's decoders ignore. It is 1 where there is none."""

    def follows(marker: bytes, distance: int) -> Any:
        matches = [tf.roll(head, distance - index, 0) == byte for index, byte in enumerate(marker)]
        return tf.reduce_all(matches, axis=0)

    is_announced = follows(b"Exif", 6) | follows(b"eXIf", 4) | follows(b"EXIF", 8)  # in JPEG, PNG and WebP
    is_start = is_announced & ((head == ord("I")) | (head == ord("M")))
    start = tf.argmax(tf.cast(is_start, tf.int32), output_type=tf.int32)
    is_little_endian = head[start] == ord("I")

    def short(offset: Any) -> Any:
        """Read the 16-bit number at an offset from the start of the EXIF data."""
        first = tf.gather(head, (start + offset) % _EXIF_WITHIN)
        second = tf.gather(head, (start + offset + 1) % _EXIF_WITHIN)
        return tf.where(is_little_endian, first + 256 * second, second + 256 * first)

    directory = short(tf.where(is_little_endian, 4, 6))
    entries = directory + 2 + 12 * tf.range(_MAX_EXIF_ENTRIES)
    wanted = (short(entries) == ORIENTATION) & (tf.range(_MAX_EXIF_ENTRIES) < short(directory)) & is_start[start]
    value = tf.reduce_max(tf.where(wanted, short(entries + 8), 1))
    return tf.where((value >= 1) & (value <= 8), value, 1)


def _upright(pixels: Any, orientation: Any) -> Any:
    def when(values: list[int], change: Any, image: Any) -> Any:
        return tf.cond(tf.reduce_any(orientation == values), lambda: change(image), lambda: image)

    pixels = when([5, 6, 7, 8], lambda image: tf.transpose(image, (1, 0, 2)), pixels)
    pixels = when([2, 3, 6, 7], lambda image: image[:, ::-1], pixels)
    return when([3, 4, 7, 8], lambda image: image[::-1], pixels)


def crop_boxes(draws: Any, smallest: float, overhang: float, flip: bool) -> Any:
    """Return a random box for each image, in shares of its sides. A box that runs right to left mirrors it."""
    sides = smallest + (1 - smallest) * (0.7 * draws[:, :1] + 0.3 * draws[:, 1:3])
    starts = (1 - sides + 2 * overhang) * draws[:, 3:5] - overhang
    top, left = tf.unstack(starts, 2, axis=1)
    bottom, right = tf.unstack(starts + sides, 2, axis=1)
    if flip:
        mirrored = draws[:, 5] < 0.5
        return tf.stack([top, tf.where(mirrored, right, left), bottom, tf.where(mirrored, left, right)], axis=1)
    return tf.stack([top, left, bottom, right], axis=1)


def crop(images: Any, boxes: Any, method: str, outside: float, on_gpu: bool) -> Any:
    """Cut each image's box out, and stretch it to the image's size. What lies beyond the image gets `outside`.

    On a GPU, CropAndResize has no kernel for 8-bit pixels, reports to the host at each call, and is unknown to XLA.
    Two products of matrices do the same there.
    """
    count, height, width, _ = images.shape
    images = tf.cast(images, tf.float32)
    if not on_gpu:
        return tf.image.crop_and_resize(
            images, boxes, np.arange(count, dtype=np.int32), (height, width), method, outside
        )
    rows = _sampling(boxes[:, 0], boxes[:, 2], height, method)
    columns = _sampling(boxes[:, 1], boxes[:, 3], width, method)
    return outside + tf.einsum("bxw,bywc->byxc", columns, tf.einsum("byh,bhwc->bywc", rows, images - outside))


def _sampling(start: Any, end: Any, size: int, method: str) -> Any:
    """Return, for each image, the weight of each old row in each new one. A new row outside the image has none."""
    pixels = np.arange(size, dtype=np.float32)
    positions = ((size - 1) * start[:, None] + (end - start)[:, None] * pixels)[..., None]
    is_inside = tf.cast((positions >= 0) & (positions <= size - 1), tf.float32)
    if method == "nearest":
        positions = tf.floor(positions + 0.5)
    return is_inside * tf.nn.relu(1 - tf.abs(positions - pixels))


def relight(images: Any, draws: Any, lift: float = 8) -> Any:
    """Change each image's brightness and contrast at random.

    `lift` is the most that is added or taken away, which would wipe out what is dim in a dark image.
    """
    gain = 0.85 + 0.3 * draws[:, 6, None, None, None]
    offset = lift * (2 * draws[:, 7, None, None, None] - 1)
    return tf.clip_by_value(images * gain + offset, 0, 255)
