"""Small charts, and galleries of pictures, for an HTML page.

A plotting library would take longer to import than the whole report takes to make. Only a chart's lines are SVG, which
stretches to any width. The text around them is HTML, so it keeps its size and wraps.
"""

import base64
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup

from headrace.errors import shorten

if TYPE_CHECKING:
    from PIL.Image import Image

# The report's style sheet shows the class from-SIZE in a card of at least that size, and below-SIZE in the others.
CARD_WIDTHS = {"small": 280, "medium": 440, "large": 960}
CHARACTER = 0.64  # of the font's size: the width of a digit in the widest of the common fonts
TILE = (160, 120)  # the width and height of a gallery's picture
_TICK_CHARACTER = 12 * CHARACTER
_HEIGHT = 250
_NAMED_TICKS = 6
_COLOURS = 8  # the classes c0 to c7 in the report's style sheet


@dataclass(frozen=True)
class Series:
    """The points of one line, or of what `style` draws in its place. One with a name is in the legend."""

    name: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    style: str = "line"  # line, guide, dots, bars, or band, which runs along its top and back along its bottom


@dataclass(frozen=True)
class Figure:
    """One card of a report."""

    title: str
    picture: Markup
    caption: str = ""
    wide: bool = False


def number(value: float | None, digits: int = 3) -> str:
    """Format a number with `digits` decimals, or fewer as it grows. A huge or tiny one gets an exponent."""
    if value is None:
        return "–"
    size = abs(value)
    if size >= 1e9 or 0 < size < 1e-3:
        return f"{value:.{digits}g}"
    decimals = max(0, digits - int(math.log10(size))) if size >= 1 else digits
    return f"{value:,.{decimals}f}"


def number_within(value: float, span: float) -> str:
    """Format a number with the decimals that give `span` three digits, so that a column of them can be compared."""
    decimals = 2 - math.floor(math.log10(span)) if math.isfinite(span) else 3
    return f"{value:z,.{max(0, decimals)}f}"


def chart(series: list[Series], x_label: str, y_label: str, width: int = 460, x_names: Sequence[str] = ()) -> Markup:
    """Draw series on one pair of axes. A line is broken at NaN.

    With `x_names`, each x is a position among them. `width` is how finely the chart is drawn.
    """
    xs = np.concatenate([np.asarray(line.x, float) for line in series])
    ys = np.concatenate([np.asarray(line.y, float) for line in series])
    ys = ys[~np.isnan(ys)]
    x_ticks = _ticks(xs.min(), xs.max(), whole=bool((xs % 1 == 0).all()) and np.ptp(xs) > 1)
    x_ends = [x_ticks[0], x_ticks[-1]]
    x_texts = _tick_texts(x_ticks)
    if x_names:  # none at the very ends, where a long one would need a wide margin
        x_ticks = np.unique(((np.arange(_NAMED_TICKS) + 0.5) * len(x_names) / _NAMED_TICKS).astype(int))
        x_ends = [-0.5, len(x_names) - 0.5]
        x_texts = ["\n".join(shorten(word, 16) for word in x_names[tick].split()) for tick in x_ticks]
    lowest_y = min(ys.min(), 0) if series[0].style == "bars" else ys.min()
    y_ticks = _ticks(lowest_y, ys.max(), whole=False)
    y_texts = _tick_texts(y_ticks)

    def in_pixels(x: object, y: object) -> tuple[np.ndarray, np.ndarray]:
        across = np.interp(np.asarray(x, float), x_ends, [0, width])
        down = np.interp(np.asarray(y, float), [y_ticks[0], y_ticks[-1]], [_HEIGHT, 0])
        return across.round(1), down.round(1)

    tick_x, tick_y = in_pixels(x_ticks, y_ticks)
    paths = [("grid", "".join(f"M0 {y}H{width}" for y in tick_y))]
    legend = []
    colours_used = 0
    for line in series:
        style = "point" if line.style == "line" and len(line.x) == 1 else line.style
        classes = "guide" if style == "guide" else f"{style} c{colours_used % _COLOURS}"
        if line.style not in ("guide", "band"):  # a band has the colour of the line that follows it
            colours_used += 1
        paths.append((classes, _path(line.style, *in_pixels(line.x, line.y), _HEIGHT)))
        if line.name:
            legend.append((classes, line.name))
    overhang, x_axis = _x_axis(tick_x / width, x_texts, max(map(len, y_texts)))
    return Markup(
        '<div class="chart" style="padding-right:{overhang}px" role="img" aria-label="{y_label} by {x_label}">'
        '<div class="y-label">{y_label}</div><div class="y ticks">{y_axis}</div>'
        '<svg viewBox="0 0 {width} {height}" preserveAspectRatio="none">{paths}</svg>'
        '<div class="x ticks">{x_axis}</div><div class="x-label">{x_label}</div></div>{legend}'
    ).format(
        overhang=overhang,
        x_label=shorten(x_label),
        y_label=shorten(y_label),
        x_axis=x_axis,
        y_axis=_repeated("<span>{}</span>", zip(y_texts)),
        width=width,
        height=_HEIGHT,
        paths=_repeated('<path class="{}" d="{}"/>', paths),
        legend=_legend(legend),
    )


def paired_bars(labels: list[str], shares: dict[str, np.ndarray]) -> Markup:
    """Draw each label's shares, as a bar for each series. The last series' share is also written out."""
    largest = max(float(values.max()) for values in shares.values()) or 1
    rows = []
    for label, values in zip(labels, np.stack(list(shares.values()), axis=1), strict=True):
        bars = _repeated('<i class="c{}" style="width:{:.1%}"></i>', enumerate(values / largest))
        rows.append((shorten(label), bars, values[-1]))
    body = _repeated("<span>{}</span><div>{}</div><span>{:.0%}</span>", rows)
    legend = _legend((f"c{colour}", name) for colour, name in enumerate(shares))
    return Markup('<div class="shares">{}</div>').format(body) + legend


def table(titles: list[str], rows: list[list[str]]) -> Markup:
    """Lay out a table of texts. On a phone each row is a block, whose cells carry their titles."""
    titles = [shorten(title) for title in titles]
    lines = [_repeated("<th>{}</th>", zip(titles))]
    lines += [_repeated('<td data-label="{}">{}</td>', zip(titles, map(shorten, row), strict=True)) for row in rows]
    return Markup('<table class="stacks">{}</table>').format(_repeated("<tr>{}</tr>", zip(lines)))


def gallery(tiles: Sequence[tuple["Image", str, str]], style: str = "tiles") -> Markup:
    """Lay out tiles, each of which is a picture, a caption, and a name by which to look the example up."""
    tile = Markup('<div><img src="data:image/jpeg;base64,{}" alt="{}">{}<span class="soft" title="{}">{}</span></div>')
    items = (tile.format(_jpeg(picture), name, caption, name, shorten(name, 24)) for picture, caption, name in tiles)
    return Markup('<div class="{}">{}</div>').format(style, Markup("").join(items))


def _jpeg(picture: "Image") -> str:
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=85)
    return base64.b64encode(stream.getvalue()).decode()


def _repeated(template: str, fillings: Iterable[Iterable[object]]) -> Markup:
    """Fill the template with each of `fillings`, escaped, and join the results."""
    return Markup("").join(Markup(template).format(*filling) for filling in fillings)


def _legend(entries: Iterable[tuple[str, str]]) -> Markup:
    keys = _repeated('<span><i class="{}"></i>{}</span>', ((classes, shorten(name)) for classes, name in entries))
    return Markup('<div class="legend">{}</div>').format(keys)


def _x_axis(places: np.ndarray, texts: list[str], y_characters: int) -> tuple[int, Markup]:
    """Return the margin that the last tick needs, and the ticks. A card shows every second or fourth if it must."""
    size = _TICK_CHARACTER * max((len(line) for text in texts for line in text.split()), default=0)
    overhang = max(0, math.ceil(size / 2 - (1 - places[-1]) * CARD_WIDTHS["small"] / 2))
    beside = 55 + _TICK_CHARACTER * y_characters + overhang  # with a label of up to three lines
    gap = np.diff(places).min(initial=1)
    strides = {
        card: next((stride for stride in (1, 2, 4) if stride * gap * (width - beside) >= size + 4), 8)
        for card, width in CARD_WIDTHS.items()
    }
    ticks = []
    for position, (place, text) in enumerate(zip(places, texts, strict=True)):
        cards = [card for card, stride in strides.items() if position % stride == 0]
        if cards:
            ticks.append((cards[0], place, text))
    return overhang, _repeated('<span class="from-{}" style="left:{:.2%}">{}</span>', ticks)


def _path(style: str, xs: np.ndarray, ys: np.ndarray, bottom: float) -> str:
    """Return the SVG path of these points, which are in pixels."""
    points = [(x, y) for x, y in zip(xs, ys, strict=True) if not np.isnan(y)]
    if style == "bars":
        half = max(0.5, (xs[1] - xs[0]) / 2 - 0.5) if len(xs) > 1 else 8
        return "".join(f"M{x - half:.1f} {bottom}V{y}h{2 * half:.1f}V{bottom}z" for x, y in points)
    if style == "dots" or len(points) == 1:
        return "".join(f"M{x} {y}h0.1" for x, y in points)
    begins = np.append(True, np.isnan(ys[:-1]))[~np.isnan(ys)]
    return "".join(f"M{x} {y}h0.1" if new else f"L{x} {y}" for (x, y), new in zip(points, begins, strict=True))


def _ticks(low: float, high: float, whole: bool) -> np.ndarray:
    """Choose round ticks that span a range, with `whole` only whole numbers."""
    if high - low <= 1e-12 * abs(high):
        low -= max(1, abs(low) / 10)
        high += max(1, abs(high) / 10)
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 7)
    if whole:
        step = max(step, 1)
    return np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1) * step


def _tick_texts(values: np.ndarray) -> list[str]:
    """Format ticks with the digits that tell each from the next, which large ones that lie close together need."""
    digits = 2 + math.ceil(math.log10(np.abs(values).max() / (values[1] - values[0])))
    return [_tick(value, max(6, digits)) for value in values]


def _tick(value: float, digits: int) -> str:
    for smallest, unit, suffix in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if smallest <= abs(value) < 1e12:
            return f"{value / unit:.{digits}g}{suffix}"
    return f"{value:.{digits}g}"
