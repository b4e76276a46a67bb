"""`headrace image build`."""

from pathlib import Path

import click


@click.group()
def image() -> None:
    """Build container images."""


@image.command()
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--base",
    default="cpu",
    show_default=True,
    help="The image to build on: base, cpu, gpu, or an image built on one of them.",
)
@click.option("--name", help="The image's name without a tag. By default localhost/FOLDER.")
@click.option("--include", multiple=True, metavar="GLOB", help="More files to put in, such as vocab/*.txt.")
@click.option("--root", is_flag=True, help="Run as root, which SageMaker's mounts need.")
def build(folder: Path, base: str, name: str | None, include: tuple[str, ...], root: bool) -> None:
    """Put a project's Python files and requirements.txt on a stock image, and print its name.

    The tag is a hash of the content. Data, secrets and state are left out.
    """
    from headrace.containers.project import build_project

    click.echo(build_project(folder, base, name, include, root))
