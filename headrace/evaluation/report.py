"""The HTML report: one file, with no script and nothing fetched."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from headrace import __version__
from headrace.errors import listing, shorten
from headrace.formats.charts import CARD_WIDTHS, CHARACTER, number, number_within

_CONFUSIONS = 10


@dataclass(frozen=True)
class MatrixLayout:
    """What of a confusion matrix fits in which card. The columns have letters where their names do not fit."""

    many: bool  # whether there are so many classes that the type is smaller
    cells: list[list[str]]
    counts_from: str  # the smallest card that has room for them, or none
    names_from: str
    confusions: list[tuple[int, str, str]]  # the commonest, for a card without counts


def matrix_layout(classes: list[str], counts: list[list[int]]) -> MatrixLayout:
    """Lay a confusion matrix out. `counts` has a row for each true class, and a column for each predicted one."""
    many = len(classes) > 6
    longest_name = max(map(len, classes))

    def smallest_card(characters: float) -> str:
        """Name the smallest card in which a cell has room for so many characters."""
        for card, width in CARD_WIDTHS.items():
            character_width = CHARACTER * _font_size(card, many)
            names_width = min(width / 4, 30 + character_width * longest_name)
            if characters * character_width + 1 <= (width - names_width) / len(classes):
                return card
        return "none"

    cells = [[f"{count:,}" for count in row] for row in counts]
    if smallest_card(_longest_cell(cells)) == "none":
        cells = [[_rounded(count) for count in row] for row in counts]
    longest_word = max((len(word) for name in classes for word in name.split()), default=0)
    return MatrixLayout(
        many,
        cells,
        counts_from=smallest_card(_longest_cell(cells)),
        names_from=smallest_card(max(longest_word, longest_name / 3) + 1),
        confusions=_commonest_confusions(classes, counts),
    )


def _font_size(card: str, many: bool) -> int:
    """Return the size that the style sheet gives a matrix's text."""
    if many:
        return 11
    return 12 if card == "small" else 15


def _longest_cell(cells: list[list[str]]) -> int:
    return max(len(cell) for row in cells for cell in row)


def _commonest_confusions(classes: list[str], counts: list[list[int]]) -> list[tuple[int, str, str]]:
    """Return the count, the true class and the predicted class of the commonest mistakes."""
    confusions = []
    for true, row in zip(classes, counts, strict=True):
        for predicted, count in zip(classes, row, strict=True):
            if count and true != predicted:
                confusions.append((count, true, predicted))
    confusions.sort(key=lambda confusion: -confusion[0])
    return confusions[:_CONFUSIONS]


def _rounded(count: int) -> str:
    """Write a count in at most four characters, such as 1.2k."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * size:
            decimals = 1 if count < 9.95 * size else 0
            return f"{count / size:.{decimals}f}{suffix}"
    return str(count)


@cache
def templates() -> Environment:
    """Return the Jinja environment of the reports, with their filters. It compiles each template once."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "matrix_layout": matrix_layout,
        "number": number,
        "number_within": number_within,
        "thousands": "{:,}".format,
        "listing": listing,
        "shorten": shorten,
    }
    return environment


def write_report(path: Path, template: str, kind_template: Path | None = None, **context: Any) -> None:
    """Render one of the templates to `path`. `kind_template` is a file with what a kind of data adds to it."""
    environment = templates()
    if kind_template:
        context["kind_template"] = environment.from_string(kind_template.read_text(encoding="utf-8"))
    page = environment.get_template(template).render(version=__version__, **context)
    path.write_text(page, encoding="utf-8", errors="replace")
