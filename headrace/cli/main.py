"""The command's entry point. Each command imports its work when called, which keeps `--help` quick."""

import gc
import os
import sys

import click

from headrace import __version__
from headrace.cli.components import components, step, train
from headrace.cli.models import inspect, models, serve
from headrace.cli.output import print_error
from headrace.cli.pipelines import check, init, run, schema
from headrace.cli.platforms import compile_command, doctor, image, smoke_test, submit
from headrace.cli.runs import runs
from headrace.cli.schedule import backfill, schedule
from headrace.errors import HeadraceError


@click.group(
    commands=[
        run,
        check,
        compile_command,
        doctor,
        smoke_test,
        submit,
        schedule,
        backfill,
        models,
        serve,
        step,
        train,
        components,
        runs,
        inspect,
        image,
        init,
        schema,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="headrace")
def cli() -> None:
    """ML pipelines from typed components.

    \b
    Start with:  headrace run table -p data=FILE.csv -p label=COLUMN
    Exit codes:  0 done, 1 a step failed, 2 a wrong call or pipeline
    """


def main() -> None:
    """Run the command as a process of its own, and exit."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # for terminals that cannot show every name
    try:
        run_command(sys.argv[1:])
    except SystemExit as exit:
        gc.freeze()  # or Python would search all that was imported for garbage as it ends
        if "TF_CONFIG" not in os.environ or "tensorflow" not in sys.modules:
            raise
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(int(exit.code or 0))  # a worker's TensorFlow would wait for peers that may be gone


def run_command(arguments: list[str]) -> None:
    """Run the command, and raise SystemExit with its code. An error that is the user's to fix becomes one message."""
    try:
        cli(arguments, prog_name="headrace")
    except (HeadraceError, OSError) as error:
        if os.environ.get("HEADRACE_DEBUG"):
            raise
        print_error(error)
        sys.exit(getattr(error, "exit_code", 1))
