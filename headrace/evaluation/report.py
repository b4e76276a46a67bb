"""The HTML report: one file, with no script and nothing fetched."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from headrace import __version__
from headrace.errors import listing, shorten
from headrace.evaluation.charts import number
from headrace.evaluation.scores import LABELS


def write_report(path: Path, template: str, **context: Any) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "thousands": "{:,}".format,
        "listing": listing,
        "shorten": shorten,
    }
    page = environment.get_template(template).render(labels=LABELS, version=__version__, **context)
    path.write_text(page, encoding="utf-8", errors="replace")
