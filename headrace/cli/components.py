"""`headrace components` and `headrace step`."""

from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from headrace.graph.component import Component, Port


@click.command()
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def components(name: str | None, as_json: bool) -> None:
    """List the components, or describe one.

    NAME is an installed component, or FILE.py:FUNCTION.
    """
    from headrace.cli.output import print_json, print_table
    from headrace.graph.catalog import find_component, installed_components, stock_pipelines

    if name and as_json:
        print_json(_as_json(name, find_component(name)))
    elif name:
        describe(find_component(name))
    elif as_json:
        print_json([_as_json(each, component) for each, component in installed_components().items()])
    else:
        print_table([(each, found.summary.partition("\n")[0]) for each, found in installed_components().items()])
        click.echo(f"\nStock pipelines: {', '.join(stock_pipelines())}")
        click.echo("More: headrace components NAME, headrace check PIPELINE")


def describe(component: "Component") -> None:
    from headrace.cli.output import print_table
    from headrace.graph.reference_pages import output_rows, port_rows

    click.echo(f"{click.style(component.name, bold=True)}: {component.summary}\n\nInputs:")
    print_table(port_rows(component.inputs.values()), indent="  ")
    click.echo("\nOutputs:")
    print_table(output_rows(component), indent="  ")


def _as_json(name: str, component: "Component") -> dict[str, Any]:
    def described(port: "Port") -> dict[str, Any]:
        return {"type": port.type_name, "artifact": port.is_artifact, "description": port.description}

    return {
        "name": name,
        "description": component.summary,
        "inputs": {
            key: {**described(port), "required": port.required, "default": port.default}
            for key, port in component.inputs.items()
        },
        "outputs": {key: described(port) for key, port in component.outputs.items()},
    }
