"""What a step's plan needs for the profile's cache, for its record, for MLflow, and for `on_exit` to name a failure."""

from collections.abc import Collection
from dataclasses import replace

from headrace.graph.model import FAILURE_FACTS, Graph, Step
from headrace.graph.spec import split_secret
from headrace.runtime.command_helpers import CommandInputs, CommandValues
from headrace.runtime.contract import contract_of
from headrace.runtime.flow import gather, holds, positions
from headrace.runtime.key_fields import digest
from headrace.runtime.records import records_folder
from headrace.runtime.tracking import USER_PREFIX
from headrace.storage.paths import schemes
from headrace.targets.arguments import ArgumentBuilder
from headrace.targets.commands import needs_headrace
from headrace.targets.profile import Profile
from headrace.targets.program import Job, OutsideLocation, Program, Unsupported


def plan_cache(job: Job, program: Program) -> None:
    """Add the profile's cache to a job's plan. Call it before a target makes the job a launcher."""
    step = job.step
    cache = program.profile.cache
    if cache and not step.why_never_reused and not _is_added(step):
        settings = [sorted(step.env.items()), sorted(step.secrets.items()), step.resources.workers, step.resources.gpus]
        job.plan.cache = cache
        job.plan.setup = digest([job.image, *settings])
        job.plan.trusted = step.is_trusted
        job.places.append(OutsideLocation(cache, "the profile's `cache`", writes=True, mounted=False))


def plan_reports(job: Job, program: Program, builder: ArgumentBuilder) -> None:
    """Tell a job where to write its record, where to log to MLflow, and which secrets to hide."""
    step = job.step
    plan = job.plan
    profile = program.profile
    contract = program.target.contract
    wanted = failure_facts(program.graph)
    if contract.failure_source == "definition":
        wanted -= {"failed_step"}
    for_exit = bool(wanted) and contract.failure_source != "platform"
    if for_exit and step.at_exit and not profile.records_root:
        reason = f"$run.{min(wanted)} needs a `storage_root` on {schemes()} in the profile, for the steps' records."
        raise Unsupported(step, profile.target, reason)
    # Elsewhere the record in the step's log must do, so that no step needs a right or a network only for this.
    has_bucket = profile.steps_root and not profile.isolates_steps
    if profile.records_root and (has_bucket or for_exit or plan.cache):
        plan.records = records_root(profile, program.name)
        written = records_folder(plan.records) if plan.records == profile.records_root else plan.records
        job.places.append(OutsideLocation(written, "the steps' records", writes=True, mounted=False))
    if profile.mlflow and not _is_added(step):
        plan.mlflow = profile.mlflow
        plan.pipeline = program.graph.name
    plan.hidden = sorted(step.secrets)
    if plan.records or plan.mlflow:
        plan.step = step.name
        plan.job = job.name
        builder.add_run_fact("id")


def records_root(profile: Profile, pipeline: str) -> str:
    """Give the prefix below which a pipeline's steps put their records, or an empty text if the site has none."""
    if profile.steps_root and contract_of(profile.target).writes_only_under_pipeline:
        return f"{profile.steps_root.rstrip('/')}/{pipeline}"
    return profile.records_root


def plan_failures(program: Program) -> None:
    """Tell `on_exit` which jobs may fail, once every job has its name."""
    jobs = program.jobs.values()
    wanted = failure_facts(program.graph)
    if "failed_step" in wanted and program.target.contract.failure_source == "records":
        for job in (job for job in jobs if job.words):
            raise needs_headrace(job.step, program.target.name, "being named by $run.failed_step")
    for last in (job for job in jobs if job.step.at_exit and wanted):
        last.plan.may_fail = [[job.name, _declared_name(job.step)] for job in jobs if job is not last]


def failure_facts(graph: Graph) -> set[str]:
    """Name the facts about a failure that `on_exit` uses: `failed_step`, `error`, both or none."""
    references = (reference for step in graph.steps.values() for reference in step.references)
    return {
        reference.field for reference in references if reference.source == "run" and reference.field in FAILURE_FACTS
    }


def with_protected_copies(step: Step, overwritten: Collection[str]) -> Step:
    """Give a step a copy of each variable that the platform may overwrite, under a name that it will not."""
    env = {}
    secrets = {}
    for name in overwritten:
        copy = USER_PREFIX + name
        if copy in step.env or copy in step.secrets:
            continue
        if name in step.secrets:
            # Without a key, the copy would look for one of its own name.
            secrets[copy] = "/".join(split_secret(step.secrets[name], name))
        elif name in step.env:
            env[copy] = step.env[name]
    return replace(step, env=step.env | env, secrets=step.secrets | secrets)


def _is_added(step: Step) -> bool:
    """Say whether the compiler added a step, as against the user declaring it."""
    return step.component in (gather, holds, positions) or isinstance(step.component, CommandInputs | CommandValues)


def _declared_name(step: Step) -> str:
    """Name the user's step that this one is, is a copy of, or was added for."""
    name = step.name
    if step.component is gather:  # STEP.OUTPUT.gather
        name = name.rsplit(".", 2)[0]
    elif _is_added(step):  # such as STEP.when
        name = name.rsplit(".", 1)[0]
    return name.partition("[")[0]
