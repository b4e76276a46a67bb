"""Write the files that derive from component definitions. A test fails when they are stale."""

from pathlib import Path

import headrace.components
from headrace.graph.reference_pages import component_page

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "Generated from definition.py by `make docs`."


def generated_files() -> dict[Path, str]:
    return {
        ROOT / "components" / name / "README.md": f"<!-- {NOTICE} -->\n"
        + component_page(getattr(headrace.components, name))
        for name in headrace.components.__all__
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
