"""The page of commands, from click's description of them."""

import inspect
from collections.abc import Iterator

import click

from headrace.cli.main import cli
from reference_pages.markdown import fenced, page, paragraph, table

# click has no help for arguments. An entry that starts with a command's name is for that command alone.
ARGUMENTS = {
    "PIPELINE": "A YAML file, a Python file that builds a pipeline, or a stock pipeline's name.",
    "RUN": "A run's id, a part of it that fits no other, or `last`.",
    "STEP": "A step's name. By default, all steps.",
    "OUTPUT": "An output of the pipeline, or `STEP.OUTPUT`. By default, all of the pipeline's.",
    "REGISTRY": "The model registry: a folder, or a prefix on `s3://`, `gs://` or `az://`.",
    "MODEL_OR_REGISTRY": "A trained model, or a registry for its live version.",
    "COMPONENT": "An installed component's name, or `FILE.py:FUNCTION`.",
    "PATH_OR_URI": "A table or an artifact.",
    "FOLDER": "The project's folder.",
    "step --NAME": "A flag for each input, and for each output to keep.",
    "components NAME": "The component to describe. Without it, all are listed.",
    "delete NAME": "The schedule's name, or its pipeline's file.",
    "schema pipeline|profile": "The kind of file that the schema is for.",
}


def commands_page() -> str:
    root, *others = every_command()
    index = [
        (f"[`{each.command_path}`](#{each.command_path.replace(' ', '-')})", each.command.get_short_help_str(200))
        for each in others
        if each.parent is root
    ]
    blocks = [
        "# Commands",
        paragraph(
            "Every command prints its help with `-h` or `--help`, and `headrace --version` prints the version. The "
            "exit code is 0 after a success, 1 if a step failed, and 2 for a wrong call or pipeline."
        ),
        table(("Command", "Purpose"), index),
    ]
    return page([*blocks, *(block for each in others for block in _section(each))])


def every_command(command: click.Command = cli, parent: click.Context | None = None) -> Iterator[click.Context]:
    """Each group comes before its subcommands. Hidden ones are left out."""
    context = click.Context(command, parent, info_name=command.name if parent else "headrace")
    yield context
    if isinstance(command, click.Group):
        for each in command.commands.values():
            if not each.hidden:
                yield from every_command(each, context)


def visible_parameters(command: click.Command) -> list[click.Parameter]:
    shown = (each for each in command.params if not getattr(each, "hidden", False))
    return sorted(shown, key=lambda each: isinstance(each, click.Option))


def meaning(parameter: click.Parameter, context: click.Context) -> str:
    if isinstance(parameter, click.Option):
        return parameter.help or ""
    name = parameter.human_readable_name.split()[0].strip("[].")
    return ARGUMENTS.get(f"{context.info_name} {name}") or ARGUMENTS.get(name, "")


def _section(context: click.Context) -> list[str]:
    command = context.command
    rows = [_row(each, context) for each in visible_parameters(command)]
    return [
        f"## {context.command_path}",
        fenced(" ".join([context.command_path, *command.collect_usage_pieces(context)])),
        *map(paragraph, inspect.cleandoc(command.help or "").split("\n\n")),
        table(("Argument or option", "Meaning"), rows),
    ]


def _row(parameter: click.Parameter, context: click.Context) -> tuple[str, str]:
    notes = [meaning(parameter, context)]
    if isinstance(parameter, click.Option):
        written = ", ".join(parameter.opts)
        if not parameter.is_flag:
            written += " " + parameter.make_metavar(context).removesuffix(" RANGE")
        if parameter.required:
            notes.append("Required.")
        if parameter.multiple:
            notes.append("May be repeated.")
    else:
        written = parameter.make_metavar(context).replace("|", " or ")
    if isinstance(parameter.default, str | int | float) and not isinstance(parameter.default, bool):
        notes.append(f"Default: `{parameter.default}`.")
    return f"`{written}`", " ".join(notes)
