"""Compiling a pipeline for a target: lowering it to a `Program`, translating its schedule, and rendering both.

Compiling works offline, and gives the same bytes each time. What the platform could not run or store is refused here.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import UsageError, listing
from headrace.graph.binding import Binding
from headrace.graph.command import Command, Declared
from headrace.graph.component import Component
from headrace.graph.model import Graph, Step
from headrace.runtime.command_helpers import CommandInputs, CommandValues
from headrace.runtime.flags import hazard
from headrace.runtime.plan import Plan
from headrace.targets.arguments import ArgumentBuilder, plan_parameters, scheduled_values
from headrace.targets.commands import LONGEST_COMMAND, BareCommand, needs_headrace, with_bare_commands
from headrace.targets.cron import first_unsteady_tick, read_cron
from headrace.targets.flow import Flow, plan_flow
from headrace.targets.locations import find_locations
from headrace.targets.origin import describe_origin
from headrace.targets.packaging import BUILD_HINT, choose_image, locate_code, pack_command, warn_unless_root
from headrace.targets.profile import Profile, with_profile
from headrace.targets.program import TICK, Compiled, Job, Program, Schedule, Unsupported, dns_name, identifier
from headrace.targets.reporting import plan_cache, plan_failures, plan_reports
from headrace.targets.stock import fit_smoke_test, is_training, warn_of_missing_ray
from headrace.targets.target import Target, find_target


def compile_pipeline(
    binding: Binding, profile: Profile, as_defaults: bool = True, with_schedule: bool = True
) -> Compiled:
    """Compile a pipeline for the profile's target.

    With `as_defaults`, the given values become the parameters' defaults. Otherwise they are given when a run starts.
    """
    with events.warning_once():
        program = _lower(binding, profile, as_defaults)
        schedule = _plan_schedule(program) if with_schedule else None
        _check_step_sizes(program)
        files = find_target(profile.target).render(program, schedule)
        _check_file_size(program, files)
        return Compiled(program, files)


def prepare_run(binding: Binding, profile: Profile) -> tuple[Compiled, dict[str, Any]]:
    """Compile a pipeline for one run, and give it with its parameters' values, as `Client.start` takes them."""
    profile.look_up()
    in_definition = find_target(profile.target).run_is_definition
    compiled = compile_pipeline(binding, profile, as_defaults=in_definition, with_schedule=False)
    values = {
        parameter.name: parameter.wire(binding.params[name])
        for name, parameter in compiled.program.parameters.items()
        if name in binding.given and not in_definition
    }
    if in_definition and compiled.program.uses_tick:
        values[TICK] = datetime.now(UTC).isoformat(timespec="seconds")
    if any(job.plan.launch for job in compiled.program.jobs.values()):
        events.note("several workers need the rbac.yaml that `headrace compile` writes to be applied once")
    return compiled, values


def _lower(binding: Binding, profile: Profile, as_defaults: bool) -> Program:
    """Reduce a pipeline to containers for the profile's target, or raise one error with all that it cannot express."""
    binding, profile = fit_smoke_test(binding, profile)
    binding.check_known_arguments()
    graph = with_profile(binding.graph, profile)
    target = find_target(profile.target)
    declared_defaults = {name: port.default for name, port in graph.params.items() if not port.required}
    graph, helper_files = with_bare_commands(graph, binding, profile, target, _training_steps(graph))
    parameters = plan_parameters(graph, profile, binding.params if as_defaults else declared_defaults, binding.params)
    flow = plan_flow(graph, target, _training_steps(graph))
    program = Program(flow.graph, profile, parameters, {}, flow.tests_in_container, flow.gathered)
    problems = []
    for step in flow.graph.steps.values():
        job = _new_job(step, flow, program, target)
        program.jobs[step.name] = job
        try:
            _check_variables(job.step, target)
            job.image = choose_image(job.step, profile)
            if isinstance(step.component, BareCommand):
                _complete_bare(job, program, target)
            else:
                _add_code(job, profile, binding.base, helper_files)
                _complete(job, program, target)
                job.places[:0] = find_locations(job, binding, profile)
        except Unsupported as error:
            problems.append(str(error))
    if problems:
        raise UsageError("\n".join(problems))
    program.origin = describe_origin(binding)
    plan_failures(program)
    warn_of_missing_ray(program)
    return program


def _training_steps(graph: Graph) -> set[str]:
    return {step.name for step in graph.steps.values() if is_training(step)}


def _new_job(step: Step, flow: Flow, program: Program, target: Target) -> Job:
    """Make a step's job, with its name and its place in the flow. Its image, code and arguments follow."""
    profile = program.profile
    is_bare = isinstance(step.component, BareCommand)
    if not is_bare:  # the profile's credentials are for our own steps, and not for a stranger's image
        step = replace(step, env=profile.step_env | step.env, secrets=profile.secrets | step.secrets)
    plan = Plan(profile.target, gpus=step.resources.gpus)
    plan.counted = flow.counted.get(step.name, [])
    last_check = flow.last_checks.get(step.name)
    if last_check:
        plan.judged = [last_check.inputs["problems"].field, last_check.name]
    taken = ["main-exit", "main", *(job.name for job in program.jobs.values())]
    return Job(
        step,
        name=dns_name(target.job_name(step, program.name), 40, taken),
        use="",
        image="",
        plan=plan,
        guards=() if step.at_exit else flow.guards[step.name],
        positions=flow.positions.get(step.loop.name) if step.loop else None,
        checks=flow.checks.get(step.name, []),
        values_in_folder=not is_bare and target.values_in_folder(step),
        has_named_paths=_has_plain_outputs(step.component),
        trains=is_training(step),
    )


def _has_plain_outputs(component: Component) -> bool:
    """Whether it is a Python function, and every platform spells its outputs' names as it does."""
    return not isinstance(component, Declared) and all(identifier(name) == name for name in component.outputs)


def _check_variables(step: Step, target: Target) -> None:
    for variable, text in step.env.items():
        altered = hazard(target.variable_as_sent(text), target.name)
        if altered:
            raise Unsupported(
                step, target.name, f"the variable {variable} holds {altered[0]!r}, which would not arrive as it is."
            )


def _add_code(job: Job, profile: Profile, base: Path, helper_files: Mapping[str, str]) -> None:
    """Tell a job what to run, and put the code that its image lacks into its plan."""
    step = job.step
    if isinstance(step.component, Command | CommandInputs | CommandValues):
        job.use = "command"
        job.plan.command, code = pack_command(step, profile)
        job.plan.code = code or helper_files.get(step.name, "")
    else:
        job.use, job.plan.code = locate_code(step, profile, base)
        job.plan.pin = "" if job.plan.code else step.pin  # code that travels was checked here


def _complete_bare(job: Job, program: Program, target: Target) -> None:
    """Add the arguments of a command whose image has no Headrace, and so no plan."""
    step = job.step
    if (job.guards and program.tests_in_container) or (step.at_exit and step.when):
        raise needs_headrace(step, target.name, "`when`, its own or that of a step before it,")
    ArgumentBuilder(program, job).build()
    target.check_bare(job)


def _complete(job: Job, program: Program, target: Target) -> None:
    """Add a job's arguments, and to its plan all that the platform does not do by itself."""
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
    if step.timeout and (plan.cache or plan.records or plan.mlflow):
        plan.timeout = step.timeout
    warn_unless_root(job.image, profile.target)


def _plan_schedule(program: Program) -> Schedule | None:
    """Put the pipeline's schedule, if it has one, into the platform's terms."""
    spec = program.graph.schedule
    target = program.profile.target
    if spec is None:
        return None
    cron = translate_cron(spec.cron, target)
    possible = program.target.overlaps
    if spec.overlap and spec.overlap not in possible:
        raise Unsupported("the schedule", target, f"`overlap` can only be {' or '.join(possible)} there.")
    if spec.catch_up and not program.target.catches_up:
        raise Unsupported("the schedule", target, "it has no `catch_up`. Run missed ticks with `headrace backfill`.")
    values = scheduled_values(program.graph)
    lacking = [
        name for name, parameter in program.parameters.items() if parameter.default is None and name not in values
    ]
    if lacking:
        raise Unsupported(
            "the schedule",
            target,
            f"its runs would have no {listing(lacking)}. Set it in the schedule's `with`, or with -p.",
        )
    tick = first_unsteady_tick(spec.cron, spec.timezone)
    if tick:
        events.warn(
            f"clocks change at {tick:%H:%M on %Y-%m-%d} in {spec.timezone}: {target} may skip or repeat that run."
        )
    wired = {program.parameters[name].name: program.parameters[name].wire(value) for name, value in values.items()}
    return Schedule(spec, cron, spec.overlap or possible[0], wired)


def translate_cron(expression: str, target: str) -> str:
    """Write a cron expression in a target's dialect, or raise Unsupported."""
    try:
        return find_target(target).cron(read_cron(expression))
    except ValueError as error:
        raise Unsupported(f"the schedule '{expression}'", target, str(error)) from None


def _check_step_sizes(program: Program) -> None:
    """Refuse each step whose plan and literal values could not be handed to its container."""
    if program.target.longest_argument:  # its compiler cuts a plan into pieces, and counts those
        return
    problems = []
    for job in program.jobs.values():
        size = _command_bytes(job)
        if size <= LONGEST_COMMAND:
            continue
        reason = f"its command takes {size:,} bytes, and may take {LONGEST_COMMAND:,}."
        if _code_bytes(job) > size / 2:
            reason += f" Most of that is its code. {BUILD_HINT}."
        else:
            reason += " Pass long values as files."
        problems.append(str(Unsupported(job.step, program.target.name, reason)))
    if problems:
        raise UsageError("\n".join(problems))


def _check_file_size(program: Program, files: Mapping[str, str]) -> None:
    """Refuse a compiled file that the platform could not store."""
    limit = program.target.largest_file
    for name, text in files.items():
        size = len(text.encode())
        if limit and size > limit:
            reason = f"{name} takes {size:,} bytes, and may take {limit:,}.{shrinking_hint(program)}"
            raise Unsupported("the pipeline", program.target.name, reason)


def shrinking_hint(program: Program[Any]) -> str:
    """Say how to make a pipeline smaller, in sentences with a space before them."""
    code = sum(map(_code_bytes, program.jobs.values()))
    if not code:
        return " Split it into several pipelines."
    return f" The code that travels with its steps takes {code:,} bytes. {BUILD_HINT}."


def _command_bytes(job: Job) -> int:
    literals = [str(argument.value) for argument in job.arguments if argument.kind == "literal"]
    return sum(len(text.encode()) for text in [job.plan.dump(), *literals])


def _code_bytes(job: Job) -> int:
    """The size of the files and the scripts that a step carries."""
    scripts = [job.plan.command.get(key, "") for key in ("compressed", "script")]
    words = [part for word in job.words for part in word if isinstance(part, str)]
    return sum(map(len, [job.plan.code, *scripts, *words]))
