"""The index of the stock components."""

import headrace.components
from headrace.graph.component import Component
from reference_pages.markdown import page, paragraph, table


def stock_components() -> dict[str, Component]:
    return {name: getattr(headrace.components, name) for name in headrace.components.__all__}


def component_link(name: str) -> str:
    return f"[`{name}`](../../components/{name}/README.md)"


def components_page() -> str:
    rows = [
        (component_link(name), " ".join(component.summary.partition("\n\n")[0].split()))
        for name, component in stock_components().items()
    ]
    introduction = paragraph(
        "A step names a component with `use: NAME`, and Python imports it from `headrace.components`. Each "
        "component's page lists its inputs and outputs, as `headrace components NAME` does."
    )
    return page(["# Components", introduction, table(("Component", "Purpose"), rows)])
