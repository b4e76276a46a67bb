"""Small pictures inside the report: thumbnails, spectrograms and mask overlays."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from PIL import Image, ImageDraw

from headrace.data.dataset import Split, StoredDataset
from headrace.data.pictures.decoding import decode
from headrace.data.pictures.masks import IGNORED
from headrace.errors import shorten

_TILE = (160, 120)
_STRIP_HEIGHT = 200
_HEAT = np.array([(20, 10, 60), (110, 30, 130), (220, 80, 90), (250, 170, 60), (252, 250, 190)])
_CLASS_COLOURS = np.array(
    [(255, 90, 60), (60, 200, 255), (120, 230, 80), (255, 210, 40), (220, 100, 255), (255, 140, 190)]
)


def gallery(tiles: Sequence[tuple[Image.Image, str, str]], style: str = "tiles") -> Markup:
    """Each tile is a picture, a caption and a file name."""
    tile = Markup('<div><img src="data:image/jpeg;base64,{}" alt="{}">{}<span class="soft" title="{}">{}</span></div>')
    items = (tile.format(_jpeg(picture), name, caption, name, shorten(name, 24)) for picture, caption, name in tiles)
    return Markup('<div class="{}">{}</div>').format(style, Markup("").join(items))


def example_picture(dataset: StoredDataset, split: Split, at: int) -> Image.Image:
    if dataset.kind == "images":
        picture = Image.fromarray(decode(split.blob("files", at), None, dataset.manifest["image"]["white"]).pixels)
        picture.thumbnail((2 * _TILE[0], 2 * _TILE[1]))
        return picture
    steps = np.moveaxis(split.features[at], dataset.manifest["array"]["time_axis"], 0)
    values = steps.reshape(len(steps), -1)
    values = values[~np.isnan(values[:, 0])]
    levels = (values - values.min()) / (np.ptp(values) or 1)
    if levels.shape[1] <= 3:  # a signal, not a spectrogram
        picture = Image.new("RGB", _TILE, "white")
        across = np.linspace(0, _TILE[0], len(levels))
        for channel, colour in zip(levels.T, _HEAT, strict=False):
            ImageDraw.Draw(picture).line(list(zip(across, (1 - channel) * _TILE[1], strict=True)), tuple(colour))
        return picture
    heat = [np.interp(levels.T[::-1], np.linspace(0, 1, len(_HEAT)), channel) for channel in _HEAT.T]
    return Image.fromarray(np.stack(heat, axis=-1).astype(np.uint8)).resize(_TILE, Image.Resampling.NEAREST)


def overlay(content: bytes, masks: Sequence[Image.Image], background: int, white: float) -> Image.Image:
    """The image, then the image under each mask, side by side."""
    image = Image.fromarray(decode(content, None, white).pixels)
    size = (int(np.clip(_STRIP_HEIGHT * image.width / image.height, 20, 2 * _STRIP_HEIGHT)), _STRIP_HEIGHT)
    pixels = np.asarray(image.resize(size))
    panels, gap = [pixels], np.full((_STRIP_HEIGHT, 4, 3), 255, np.uint8)
    for mask in masks:
        classes = np.asarray(mask.resize(size, Image.Resampling.NEAREST)).astype(int)
        colours = np.where(classes[..., None] == IGNORED, 128, _CLASS_COLOURS[(classes - 1) % len(_CLASS_COLOURS)])
        panels += [
            gap,
            np.where(classes[..., None] == background, pixels, 0.45 * pixels + 0.55 * colours).astype(np.uint8),
        ]
    return Image.fromarray(np.concatenate(panels, axis=1))


def _jpeg(picture: Image.Image) -> str:
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=85)
    return base64.b64encode(stream.getvalue()).decode()
