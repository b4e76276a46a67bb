"""Compiling a pipeline.

Translating a pipeline's schedule for a target, and refusing what that cannot keep to.

Compiling a pipeline, for files or for one run. It works offline, and gives the same bytes each time.
"""

from datetime import UTC, datetime
from typing import Any

from headrace import events
from headrace.errors import listing
from headrace.graph.binding import Binding
from headrace.targets.arguments import scheduled_values
from headrace.targets.cron import first_unsteady_tick, read_cron
from headrace.targets.lowering import lower
from headrace.targets.profile import Profile
from headrace.targets.program import TICK, Compiled, Program, Schedule, Unsupported
from headrace.targets.sizes import check_file_size, check_step_sizes
from headrace.targets.target import find_target


def plan_schedule(program: Program) -> Schedule | None:
    """Put the pipeline's schedule, if it has one, into the platform's terms."""
    spec = program.graph.schedule
    target = program.profile.target
    if spec is None:
        return None
    cron = translate(spec.cron, target)
    possible = program.target.overlaps
    if spec.overlap and spec.overlap not in possible:
        raise Unsupported("the schedule", target, f"`overlap` can only be {' or '.join(possible)} there.")
    if spec.catch_up and not program.target.catches_up:
        raise Unsupported("the schedule", target, "it has no `catch_up`. Run missed ticks with `headrace backfill`.")
    values = scheduled_values(program.graph)
    lacking = [name for name, each in program.parameters.items() if each.default is None and name not in values]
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


def translate(expression: str, target: str) -> str:
    """Write a cron expression in a target's dialect, or raise Unsupported."""
    try:
        return find_target(target).cron(read_cron(expression))
    except ValueError as error:
        raise Unsupported(f"the schedule '{expression}'", target, str(error)) from None


def compile_pipeline(
    binding: Binding, profile: Profile, as_defaults: bool = True, with_schedule: bool = True
) -> Compiled:
    """Compile a pipeline for the profile's target. With `as_defaults`, the given values become the defaults."""
    with events.warning_once():
        program = lower(binding, profile, as_defaults)
        schedule = plan_schedule(program) if with_schedule else None
        check_step_sizes(program)
        files = find_target(profile.target).render(program, schedule)
        check_file_size(program, files)
        return Compiled(program, files)


def prepare_run(binding: Binding, profile: Profile) -> tuple[Compiled, dict[str, Any]]:
    """The compiled pipeline and the values of its parameters, which are what `Client.start` takes."""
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
