"""Lowering a pipeline.

What a compiled file says of where it came from: which Headrace, which code, and which components.

From a bound graph and a profile to a Program.
"""

import json
import os
import sys
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from headrace import __version__
from headrace.containers import is_own_image
from headrace.errors import UsageError, shorten
from headrace.graph.binding import Binding
from headrace.graph.catalog import editable_folder, installed_name, package_of
from headrace.graph.command import Command, Declared
from headrace.graph.component import Component
from headrace.graph.model import Graph, Step
from headrace.runtime.bundles import local_files, own_files
from headrace.runtime.code_version import CODE_VERSION_VARIABLE, last_commit_of
from headrace.runtime.command_helpers import CommandInputs, CommandValues
from headrace.runtime.flags import hazard
from headrace.runtime.plan import Plan
from headrace.storage.fingerprint import fingerprint_bytes, fingerprint_file
from headrace.targets.arguments import ArgumentBuilder, plan_parameters
from headrace.targets.commands import Bare, needs_headrace, with_bare_commands
from headrace.targets.flow import fold_checks, plan_flow, take_last_checks
from headrace.targets.packaging import choose_image, locate_code, pack_command, warn_unless_root
from headrace.targets.places import find_places
from headrace.targets.profile import Profile, with_profile
from headrace.targets.program import Job, Program, Unsupported, dns_name, identifier
from headrace.targets.reporting import plan_cache, plan_failures, plan_reports
from headrace.targets.smoke_test import fit_smoke_test
from headrace.targets.stock_steps import warn_of_missing_ray
from headrace.targets.target import Target, find_target
from headrace.usercode import is_users

_COMPONENTS = "headrace-components"
# Azure ML allows a job 50 tags of 1,000 characters. A value in SageMaker's `Metadata` may have 1,024.
_LONGEST_VALUE = 1_000
_MOST_VALUES = 30


def describe_origin(binding: Binding) -> dict[str, str]:
    """A few short texts by name, which every platform takes as annotations, tags or metadata."""
    sources: set[Path] = set()
    for file in map(Path, binding.graph.files):
        sources |= _with_imports(file)
    names_by_version: dict[str, set[str]] = {}
    for step in binding.graph.steps.values():
        if step.component.is_stock:
            continue
        version, files = _version_and_files(step)
        names_by_version.setdefault(version, set()).add(_name(step))
        sources |= files

    origin = {"headrace-version": __version__, "headrace-code": _code(sources, binding.base)}
    entries = [f"{version} ({', '.join(sorted(names))})" for version, names in sorted(names_by_version.items())]
    parts = textwrap.wrap("; ".join(entries), _LONGEST_VALUE, max_lines=_MOST_VALUES, break_on_hyphens=False)
    for number, part in enumerate(parts, 1):
        origin[_COMPONENTS if number == 1 else f"{_COMPONENTS}-{number}"] = part
    return origin


def _code(sources: set[Path], folder: Path) -> str:
    """The last commit that changed the sources, and not the newest, so that committing the result changes nothing."""
    files = f"files {_fingerprint(sources)}"
    stated = os.environ.get(CODE_VERSION_VARIABLE, "").split()
    if stated:
        return f"{shorten(' '.join(stated), 200)}, {files}"
    commit = last_commit_of([file for file in sources if is_users(str(file))], folder)
    return f"commit {commit}, {files}" if commit else files


def _name(step: Step) -> str:
    """What the pipeline calls a step's component. A command has only the name of its step."""
    if isinstance(step.component, Command):
        return step.name
    return installed_name(step.component) or step.component.name


def _version_and_files(step: Step) -> tuple[str, set[Path]]:
    """The version of a step's component in words, and the files of the project that make it up."""
    component = step.component
    if isinstance(component, Command):
        files = local_files(component, is_own_image(step.image))
        return f"command {_fingerprint(files, [component.dump(), component.image, component.env])}", files
    package = package_of(component)
    if package and not editable_folder(package):
        return f"{package.name} {package.version}", set()
    files = _python_files(component)
    if package:
        label = f"{package.name} {package.version}"
    elif Path(component.file).name == "__init__.py":
        label = Path(component.file).resolve().parent.name
    else:
        label = Path(component.file).name
    return f"{label} {_fingerprint(files)}", files


def _python_files(component: Component) -> set[Path]:
    """A component's file with what it imports from its folder, or else all of the package that it lies in."""
    top_module = sys.modules.get(component.function.__module__.partition(".")[0])
    folders = getattr(top_module, "__path__", ())
    in_package = {file for folder in folders for file in Path(folder).rglob("*.py") if file.is_file()}
    return in_package or _with_imports(Path(component.file).resolve())


def _with_imports(file: Path) -> set[Path]:
    if file.suffix == ".py":
        with suppress(SyntaxError, ValueError):  # Python will say so itself, if a step ever imports that file
            return own_files(file)
    return {file} if file.is_file() else set()


def _fingerprint(files: Iterable[Path], settings: object = None) -> str:
    """The same wherever the files lie."""
    contents = sorted([file.name, fingerprint_file(file)] for file in files)
    return fingerprint_bytes(json.dumps([contents, settings]).encode())[:12]


def lower(binding: Binding, profile: Profile, as_defaults: bool = True) -> Program:
    """Reduce a pipeline to containers for the profile's target, or raise one error with all that it cannot express.

    With `as_defaults`, the caller's values become the parameters' defaults. Otherwise they are given when a run starts.
    """
    binding, profile = fit_smoke_test(binding, profile)
    binding.check_known_arguments()
    graph = with_profile(binding.graph, profile)
    target = find_target(profile.target)
    own = {name: port.default for name, port in graph.params.items() if not port.required}
    graph, files = with_bare_commands(graph, binding, profile, target, _training_steps(graph))
    parameters = plan_parameters(graph, profile, binding.params if as_defaults else own, binding.params)
    training = _training_steps(graph)
    flow = plan_flow(graph, target, training)
    last_checks = take_last_checks(flow, target, training)
    checks = fold_checks(flow, target)
    program = Program(flow.graph, profile, parameters, {}, flow.tests_in_container, flow.gathered)
    problems = []
    for step in flow.graph.steps.values():
        is_bare = isinstance(step.component, Bare)
        if not is_bare:  # the profile's credentials are for our own steps, and not for a stranger's image
            step = replace(step, env=profile.step_env | step.env, secrets=profile.secrets | step.secrets)
        taken = ["main-exit", "main", *(job.name for job in program.jobs.values())]
        name = dns_name(target.job_name(step, program.name), 40, taken)
        job = program.jobs[step.name] = Job(step, name, "", "", Plan(profile.target, gpus=step.resources.gpus))
        job.guards = () if step.at_exit else flow.guards[step.name]
        job.trains = step.name in training
        job.positions = flow.positions.get(step.loop.name) if step.loop else None
        job.checks = checks.get(step.name, [])
        job.plan.counted = flow.counted.get(step.name, [])
        if step.name in last_checks:
            check = last_checks[step.name]
            job.plan.judged = [check.inputs["problems"].field, check.name]
        job.has_named_paths = _has_plain_outputs(step.component)
        job.values_in_folder = not is_bare and target.values_in_folder(step)
        try:
            _check_variables(step, target)
            job.image = choose_image(step, profile)
            if is_bare:
                _complete_bare(job, program, target)
                continue
            if isinstance(step.component, Command | CommandInputs | CommandValues):
                job.use = "command"
                (job.plan.command, code) = pack_command(step, profile)
                job.plan.code = code or files.get(step.name, "")
            else:
                job.use, job.plan.code = locate_code(step, profile, binding.base)
                job.plan.pin = "" if job.plan.code else step.pin  # code that travels was checked here
            _complete(job, program, target)
            job.places[:0] = find_places(job, binding, profile)
        except Unsupported as error:
            problems.append(str(error))
    if problems:
        raise UsageError("\n".join(problems))
    program.origin = describe_origin(binding)
    plan_failures(program)
    warn_of_missing_ray(program)
    return program


def _training_steps(graph: Graph) -> set[str]:
    steps = graph.steps.values()
    return {step.name for step in steps if installed_name(step.component) == "train" or step.resources.workers > 1}


def _has_plain_outputs(component: Component) -> bool:
    """Whether it is a Python function, and every platform spells its outputs' names as it does."""
    return not isinstance(component, Declared) and all(identifier(name) == name for name in component.outputs)


def _check_variables(step: Step, target: Target) -> None:
    for variable, text in step.env.items():
        found = hazard(target.variable_as_sent(text), target.name)
        if found:
            raise Unsupported(
                step, target.name, f"the variable {variable} holds {found[0]!r}, which would not arrive as it is."
            )


def _complete_bare(job: Job, program: Program, target: Target) -> None:
    step = job.step
    if (job.guards and program.tests_in_container) or (step.at_exit and step.when):
        raise needs_headrace(step, target.name, "`when`, its own or that of a step before it,")
    ArgumentBuilder(program, job).build()
    target.check_bare(job)


def _complete(job: Job, program: Program, target: Target) -> None:
    step = job.step
    plan = job.plan
    profile = program.profile
    builder = ArgumentBuilder(program, job)
    builder.build()
    # A platform's own retries cannot count failures apart from preemptions, or do not follow a failure at all.
    plan.retries = step.retries
    plan.timeout = step.timeout if step.retries else None
    plan_cache(job, program)
    target.complete(job, program, builder)
    plan_reports(job, program, builder)
    # A step that the platform ends for its time can report nothing, and the cache's time is not the step's.
    if plan.cache or plan.records or plan.mlflow:
        plan.timeout = step.timeout
    warn_unless_root(job.image, profile.target)
