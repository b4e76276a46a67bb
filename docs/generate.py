"""Write the files that derive from the code. A test fails when they are stale."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))  # runpy, unlike python, does not add a script's folder

from reference_pages.commands import commands_page
from reference_pages.components import components_page, stock_components
from reference_pages.pipeline_file import pipeline_file_page
from reference_pages.profiles import profiles_page
from reference_pages.python_api import extensions_page, python_page
from reference_pages.stock_pipelines import stock_pipelines_page

import headrace
from headrace.graph.describing import component_page
from headrace.pipelines.definitions import stock_files
from headrace.targets.kubeflow.compiler import to_yaml

ROOT = Path(__file__).resolve().parent.parent
IMAGES = "localhost/headrace"
NOTICE = "Generated from definition.py by `make docs`."
REFERENCE = {
    "commands.md": commands_page,
    "components.md": components_page,
    "extensions.md": extensions_page,
    "pipeline-file.md": pipeline_file_page,
    "profiles.md": profiles_page,
    "python.md": python_page,
    "stock-pipelines.md": stock_pipelines_page,
}


def generated_files() -> dict[Path, str]:
    files = {}
    for name, component in stock_components().items():
        folder = ROOT / "components" / name
        files[folder / "README.md"] = f"<!-- {NOTICE} -->\n{component_page(component)}"
        compiled = to_yaml(headrace.to_kfp(component, images=IMAGES))
        files[folder / "component.yaml"] = f"# {NOTICE}\n{compiled}"
    for name, text in stock_files().items():
        files[ROOT / "pipelines" / name] = f"# Generated from definitions.py by `make docs`.\n{text}"
    for name, render in REFERENCE.items():
        files[ROOT / "docs/reference" / name] = f"<!-- Generated from the code by `make docs`. -->\n{render()}"
    return files


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
