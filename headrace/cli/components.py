"""The commands that describe components, and those by which a container runs one.

`headrace components` describes them. `headrace step` runs one on any platform, and `headrace train` does so as a
SageMaker training job.
"""

import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headrace import events
from headrace.cli.output import json_option, print_json, print_table
from headrace.errors import HeadraceError, Stopped
from headrace.memory import freezing_imports, importing

if TYPE_CHECKING:
    from headrace.graph.component import Component, Port
    from headrace.runtime.contract import Contract


@click.command()
@click.argument("name", required=False)
@json_option
def components(name: str | None, as_json: bool) -> None:
    """List the components, or describe one.

    NAME is an installed component, or FILE.py:FUNCTION.
    """
    from headrace.graph.catalog import find_component, installed_components, stock_pipelines

    if name and as_json:
        print_json(_as_json(name, find_component(name)))
    elif name:
        _describe(find_component(name))
    elif as_json:
        print_json([_as_json(name, component) for name, component in installed_components().items()])
    else:
        print_table(
            [(name, component.summary.partition("\n")[0]) for name, component in installed_components().items()]
        )
        click.echo(f"\nStock pipelines: {', '.join(stock_pipelines())}")
        click.echo("More: headrace components NAME, headrace check PIPELINE")


def _describe(component: "Component") -> None:
    from headrace.graph.describing import output_rows, port_rows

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


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("name", metavar="COMPONENT")
@click.argument("flags", nargs=-1, type=click.UNPROCESSED, metavar="--NAME VALUE...")
def step(name: str, flags: tuple[str, ...]) -> None:
    """Run one component in this process, without cache or history.

    Each input is a flag, and an output's flag takes the place to write it to. A place is a path, s3://, az://
    or gs://. --mounts NAME=PATH shows an input at that path; --checkpoints PLACE lets training resume.
    """
    with importing():
        from headrace.graph.catalog import find_component
        from headrace.runtime.flags import announced_inputs, pair_flags, read_call
        from headrace.runtime.plan import PLAN, pair_compiled_flags
        from headrace.runtime.standalone import check_destinations, run_standalone

    with _in_container() as running:
        if flags[:1] == (f"--{PLAN}",):
            _run_compiled(name, pair_compiled_flags(flags), running)
            return
        component = find_component(name)
        running.append(component)
        if flags in (("--help",), ("-h",)):
            _describe(component)
            return
        given = announced_inputs(component) | pair_flags(component, flags)
        from_job: dict[str, str] = {}
        splits: dict[str, Path] = {}
        for contract in _job_contracts():
            splits |= contract.split_outputs(component, given)
            from_job = contract.job_flags(component, given) | from_job
        call = read_call(component, from_job | given, needs_output=not splits)
        check_destinations(component, call)
        imports_as_it_works = component.is_stock and not component.preload
        with freezing_imports() if imports_as_it_works else nullcontext():
            print_json(run_standalone(component, call, splits))


@click.command(hidden=True)
def train() -> None:
    """Run as a SageMaker training job, which passes this one argument."""
    from headrace.graph.catalog import find_component
    from headrace.runtime.flags import read_call
    from headrace.runtime.plan import PLAN
    from headrace.runtime.standalone import run_standalone
    from headrace.targets.sagemaker.job_folders import add_serving_copy, training_job, training_paths

    with _in_container() as running, tempfile.TemporaryDirectory() as scratch:
        name, given = training_job()
        if PLAN in given:
            _run_compiled(name, given, running)
        else:
            component = find_component(name)
            running.append(component)
            call = read_call(component, training_paths(component, Path(scratch)) | given)
            print_json(run_standalone(component, call, {}))
        add_serving_copy()


def _run_compiled(name: str, flags: dict[str, str], running: list["Component"]) -> None:
    """Run a step of a compiled pipeline by its plan, and add its component to `running`."""
    from headrace.runtime.attempts import STOPPED_EXIT_CODE
    from headrace.runtime.compiled_step import CompiledStep
    from headrace.runtime.contract import contract_of
    from headrace.runtime.plan import PLAN, Plan
    from headrace.runtime.records import CACHED_LINE

    plan = Plan.load(flags[PLAN])
    try:
        with (
            contract_of(plan.target).starting(flags) as plain,
            tempfile.TemporaryDirectory(prefix="headrace-") as scratch,
        ):
            compiled = CompiledStep(name, plan, plain, Path(scratch))
            running.append(compiled.component)
            print_json(compiled.run())
            if compiled.was_cached:
                events.note(CACHED_LINE)
    except Stopped as stopped:
        stopped.exit_code = STOPPED_EXIT_CODE  # on which the platform starts it again
        raise


def _job_contracts() -> list["Contract"]:
    """Load the contracts of the platforms whose job this process may be.

    Importing a target takes longer than many a step, so a stock one is loaded only where its platform has left a trace.
    """
    from headrace.plugins import installed
    from headrace.runtime.contract import contract_of, on_platform

    has_left_trace = {
        "sagemaker": on_platform() or "AWS_REGION" in os.environ,
        "azureml": any(variable.startswith("AZURE_ML_INPUT_") for variable in os.environ),
    }
    return [
        contract_of(name)
        for name, entry in sorted(installed("targets").items())
        if has_left_trace.get(name) or not entry.module.startswith("headrace.")
    ]


@contextmanager
def _in_container() -> Iterator[list["Component"]]:
    """Enter a platform's job, and leave it the reason for any failure. The list takes the component, once known."""
    from headrace.runtime.attempts import stopping_on_sigterm
    from headrace.runtime.contract import write_failure
    from headrace.runtime.error_text import explain

    for contract in _job_contracts():
        contract.enter_job()
    running: list[Component] = []
    try:
        with stopping_on_sigterm():
            yield running
    except Exception as error:
        reason = explain(error, running[0] if running else None)
        write_failure(reason)
        if isinstance(error, HeadraceError):
            raise
        traceback.print_exc(file=sys.stderr)  # here, standard error is the step's log
        raise HeadraceError(reason) from error
