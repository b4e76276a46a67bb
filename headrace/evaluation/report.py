"""The HTML report: one file, with no script and nothing fetched."""

from dataclasses import dataclass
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

    many: bool
    cells: list[list[str]]
    counts_from: str  # the smallest card that has room for them, or none
    names_from: str
    confusions: list[tuple[int, str, str]]  # the commonest, for a card without counts


def matrix_layout(classes: list[str], counts: list[list[int]]) -> MatrixLayout:
    many, longest = len(classes) > 6, max(map(len, classes))

    def smallest_card(characters: float) -> str:
        for card, width in CARD_WIDTHS.items():  # the sizes are those of the style sheet
            character = CHARACTER * (11 if many else 12 if card == "small" else 15)
            heads = min(width / 4, 30 + character * longest)
            if characters * character + 1 <= (width - heads) / len(classes):
                return card
        return "none"

    cells = [[f"{each:,}" for each in row] for row in counts]
    if smallest_card(max(len(each) for row in cells for each in row)) == "none":
        cells = [[_rounded(each) for each in row] for row in counts]
    confusions = [
        (count, true, said)
        for true, row in zip(classes, counts, strict=True)
        for said, count in zip(classes, row, strict=True)
        if count and true != said
    ]
    longest_word = max((len(word) for name in classes for word in name.split()), default=0)
    return MatrixLayout(
        many,
        cells,
        counts_from=smallest_card(max(len(each) for row in cells for each in row)),
        names_from=smallest_card(max(longest_word, longest / 3) + 1),
        confusions=sorted(confusions, key=lambda each: -each[0])[:_CONFUSIONS],
    )


def _rounded(count: int) -> str:
    """In at most four characters."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * size:
            return f"{count / size:.{1 if count < 9.95 * size else 0}f}{suffix}"
    return str(count)


def templates() -> Environment:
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
    environment = templates()
    if kind_template:
        context["kind_template"] = environment.from_string(kind_template.read_text(encoding="utf-8"))
    page = environment.get_template(template).render(version=__version__, **context)
    path.write_text(page, encoding="utf-8", errors="replace")
