"""Write the files that derive from component definitions. A test fails when they are stale."""

from pathlib import Path

import headrace.components
from headrace.graph.reference_pages import component_page
from headrace.pipelines.definitions import stock_files
from headrace.targets.kubeflow.compiler import to_yaml

ROOT = Path(__file__).resolve().parent.parent
IMAGES = "localhost/headrace"
NOTICE = "Generated from definition.py by `make docs`."


def generated_files() -> dict[Path, str]:
    files = {}
    for name in headrace.components.__all__:
        component, folder = getattr(headrace.components, name), ROOT / "components" / name
        files[folder / "README.md"] = f"<!-- {NOTICE} -->\n{component_page(component)}"
        files[folder / "component.yaml"] = f"# {NOTICE}\n{to_yaml(headrace.to_kfp(component, images=IMAGES))}"
    for name, text in stock_files().items():
        files[ROOT / "pipelines" / name] = f"# Generated from definitions.py by `make docs`.\n{text}"
    return files


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
