"""The HTML report: one file, with no script and nothing fetched."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from headrace import __version__
from headrace.errors import listing, shorten
from headrace.formats.charts import number, number_within


def write_report(path: Path, template: str, kind_template: Path | None = None, **context: Any) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "number_within": number_within,
        "thousands": "{:,}".format,
        "listing": listing,
        "shorten": shorten,
    }
    if kind_template:
        context["kind_template"] = environment.from_string(kind_template.read_text(encoding="utf-8"))
    page = environment.get_template(template).render(version=__version__, **context)
    path.write_text(page, encoding="utf-8", errors="replace")
