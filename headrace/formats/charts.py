"""Small SVG charts. A plotting library would take longer to import than the whole report takes to make."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from headrace.errors import shorten

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 14, 12, 42
_NAMED_TICKS = 6
_COLOURS = 8  # the classes c0 to c7 in the report's style sheet


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    style: str = "line"  # line, guide, dots, bars, or band, which runs along its top and back along its bottom


@dataclass(frozen=True)
class Figure:
    title: str
    picture: Markup
    caption: str = ""
    wide: bool = False


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    size = abs(value)
    if size >= 1e9 or 0 < size < 1e-3:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - int(math.log10(size))) if size >= 1 else digits}f}"


def number_within(value: float, span: float) -> str:
    """With the decimals that give `span` three digits, so that a column of such numbers can be compared."""
    decimals = 2 - math.floor(math.log10(span)) if math.isfinite(span) else 3
    return f"{value:z,.{max(0, decimals)}f}"


def chart(
    series: list[Series], x_label: str, y_label: str, width: int = 460, height: int = 300, x_names: Sequence[str] = ()
) -> Markup:
    """A line is broken at NaN. With `x_names`, each x is a position among them."""
    xs, ys = (np.concatenate([np.asarray(getattr(each, axis), float) for each in series]) for axis in "xy")
    ys = ys[~np.isnan(ys)]
    x_ticks = _ticks(xs.min(), xs.max(), whole=bool((xs % 1 == 0).all()) and np.ptp(xs) > 1)
    x_ends, x_texts = [x_ticks[0], x_ticks[-1]], list(map(_tick, x_ticks))
    if x_names:  # none at the very ends, where a long one would be cut off
        x_ticks = np.unique(((np.arange(_NAMED_TICKS) + 0.5) * len(x_names) / _NAMED_TICKS).astype(int))
        x_ends, x_texts = [-0.5, len(x_names) - 0.5], [x_names[at] for at in x_ticks]
    y_ticks = _ticks(min(ys.min(), 0) if series[0].style == "bars" else ys.min(), ys.max(), whole=False)
    right, bottom = width - _RIGHT, height - _BOTTOM

    def place(x: object, y: object) -> tuple[np.ndarray, np.ndarray]:
        across = np.interp(np.asarray(x, float), x_ends, [_LEFT, right])
        return across.round(1), np.interp(np.asarray(y, float), [y_ticks[0], y_ticks[-1]], [bottom, _TOP]).round(1)

    tick_x, tick_y = place(x_ticks, y_ticks)
    parts = [f'<path class="grid" d="{"".join(f"M{_LEFT} {y}H{right}" for y in tick_y)}"/>']
    parts += [_text(x, bottom + 16, each, "middle") for x, each in zip(tick_x, x_texts, strict=True)]
    parts += [_text(_LEFT - 6, y + 4, _tick(each), "end") for y, each in zip(tick_y, y_ticks, strict=True)]
    parts.append(_text((_LEFT + right) / 2, height - 6, x_label, "middle"))
    parts.append(f'<g transform="rotate(-90)">{_text(-(_TOP + bottom) / 2, 12, y_label, "middle")}</g>')
    legend = []
    coloured = 0
    for each in series:
        classes = "guide" if each.style == "guide" else f"{each.style} c{coloured % _COLOURS}"
        coloured += each.style not in ("guide", "band")  # a band has the colour of the line that follows it
        parts.append(f'<path class="{classes}" d="{_path(each.style, *place(each.x, each.y), bottom)}"/>')
        if each.name:
            legend.append(Markup('<span><i class="{}"></i>{}</span>').format(classes, shorten(each.name, 40)))
    picture = Markup(f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{{}}">').format(
        f"{y_label} by {x_label}"
    )
    return picture + Markup("".join(parts) + '</svg><div class="legend">') + Markup("").join(legend) + Markup("</div>")


def paired_bars(labels: list[str], shares: dict[str, np.ndarray], width: int = 460) -> Markup:
    """Shares by label, as a bar for each series."""
    left, thickness, largest = 150, 9, max(float(each.max()) for each in shares.values()) or 1
    row = max(20, thickness * len(shares) + 8)
    parts = [_text(left - 8, row * at + row / 2 + 2, shorten(label, 22), "end") for at, label in enumerate(labels)]
    for colour, values in enumerate(shares.values()):
        lengths = np.maximum(0.5, (width - left - 50) * values / largest).round(1)
        top = 2 + thickness * colour
        bars = (f"M{left} {row * at + top}h{each}v{thickness - 1}H{left}z" for at, each in enumerate(lengths))
        parts.append(f'<path class="bars c{colour}" d="{"".join(bars)}"/>')
    parts += [_text(width - 2, row * at + row / 2 + 2, f"{value:.0%}", "end") for at, value in enumerate(values)]
    legend = (Markup('<span><i class="c{}"></i>{}</span>').format(*each) for each in enumerate(shares))
    picture = f'<svg viewBox="0 0 {width} {row * len(labels)}" role="img" aria-label="shares">{"".join(parts)}</svg>'
    return Markup(picture) + Markup('<div class="legend">{}</div>').format(Markup("").join(legend))


def table(titles: list[str], rows: list[list[str]]) -> Markup:
    lines = [
        Markup("").join(Markup(f"<{tag}>{{}}</{tag}>").format(shorten(cell, 50)) for cell in row)
        for tag, row in [("th", titles), *(("td", each) for each in rows)]
    ]
    return Markup("<table>{}</table>").format(Markup("").join(Markup("<tr>{}</tr>").format(each) for each in lines))


def _path(style: str, xs: np.ndarray, ys: np.ndarray, bottom: float) -> str:
    points = [(x, y) for x, y in zip(xs, ys, strict=True) if not np.isnan(y)]
    if style == "bars":
        half = max(0.5, (xs[1] - xs[0]) / 2 - 0.5) if len(xs) > 1 else 8
        return "".join(f"M{x - half:.1f} {bottom}V{y}h{2 * half:.1f}V{bottom}z" for x, y in points)
    if style == "dots" or len(points) == 1:
        return "".join(f"M{x} {y}h0.1" for x, y in points)
    begins = np.append(True, np.isnan(ys[:-1]))[~np.isnan(ys)]
    return "".join(f"M{x} {y}h0.1" if new else f"L{x} {y}" for (x, y), new in zip(points, begins, strict=True))


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return str(Markup('<text x="{}" y="{}" text-anchor="{}">{}</text>').format(x, y, anchor, shorten(text, 50)))


def _ticks(low: float, high: float, whole: bool) -> np.ndarray:
    if high - low <= 1e-12 * abs(high):
        low, high = low - max(1, abs(low) / 10), high + max(1, abs(high) / 10)
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * each for each in (1, 2, 5, 10) if (high - low) / (power * each) <= 7)
    step = max(step, 1) if whole else step
    return np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1) * step


def _tick(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if size <= abs(value) < 1e12:
            return f"{value / (1e3 if suffix == 'k' else size):.6g}{suffix}"
    return f"{value:.6g}"
