"""Rendering a program for Argo Workflows: a WorkflowTemplate and a CronWorkflow, through Hera.

Hera's manifest is then rearranged for a reader. It means the same to Argo.
"""

import json
from typing import Any

from hera.workflows import DAG, Container, CronWorkflow, Task, WorkflowTemplate, models

from headrace.graph.artifacts import Report
from headrace.graph.component import Port
from headrace.graph.expressions import Condition, Reference
from headrace.graph.values import as_text
from headrace.runtime.attempts import STOPPED_EXIT_CODE
from headrace.runtime.command_helpers import INDEX
from headrace.runtime.plan import FAILURES, FILES, NO_TICK, PLAN, VALUES
from headrace.runtime.run_context import RUN_VARIABLE
from headrace.targets.argo.profile import ArgoProfile, executor_patch
from headrace.targets.commands import file_in_folder
from headrace.targets.files import MERGE, Shared, dump_yaml
from headrace.targets.kubernetes.contract import RECORDS_VARIABLE
from headrace.targets.kubernetes.manifests import (
    RESTARTS,
    container_settings,
    node_settings,
    pod_security,
    render_rights,
)
from headrace.targets.kubernetes.worker_job import GRACE_SECONDS
from headrace.targets.program import DAY, TICK, Argument, Job, Parameter, Program, Schedule, identifier

_FIRST_KEYS = ("name", "template", "depends", "when", "path", "image", "command")
# What most steps have in common.
_POD_KEYS = ("securityContext", "podSpecPatch", "retryStrategy")
_CONTAINER_KEYS = ("env", "securityContext", "terminationMessagePath", "terminationMessagePolicy")
MANAGED = {"app.kubernetes.io/managed-by": "headrace"}
_FILES = "/tmp"  # no deeper, since a folder that is made above a mounted input belongs to root
_INPUTS = f"{_FILES}/inputs"
_OUTPUTS = f"{_FILES}/outputs"
_READABLE = 0o755  # the executor leaves an input for its own user alone
_LATE_START_SECONDS = 600  # or a tick is lost whenever the controller restarts over it
# The controller's and the kubelet's words for a pod that was taken away, and for one that ran out of time.
_TAKEN_AWAY = "^(pod deleted|Pod was terminated in response to imminent node shutdown|Pod was rejected)"
_TIMED_OUT = "^(Pod was active on the node longer|Step exceeded its deadline)"
_POLICIES = {"allow": "Allow", "skip": "Forbid", "replace": "Replace"}
_RUN_FACTS = {
    "id": "{{workflow.uid}}",
    "time": f"{{{{workflow.parameters.{TICK}}}}}",
    "start": "{{workflow.creationTimestamp}}",
    "status": "{{workflow.status}}",
}
_ALL_VALUES = "all-values"
# A step's own deadline starts on its node. This one also ends a run that waits for a node, and blocks its schedule.
_LEAST_RUN_SECONDS = 7 * DAY


def render(program: Program[ArgoProfile], schedule: Schedule | None) -> dict[str, str]:
    """Give the text of the WorkflowTemplate, its rights, and any CronWorkflow, by the files' names."""
    files = {"pipeline.yaml": dump_yaml(_tidied(_workflow_template(program).to_dict()))}
    files |= render_rights(program)
    if schedule:
        files["schedule.yaml"] = dump_yaml(_cron_workflow(program, schedule).to_dict())
    return files


def _workflow_template(program: Program[ArgoProfile]) -> WorkflowTemplate:
    profile = program.profile
    jobs = program.jobs.values()
    main = DAG(name="main", outputs=_pipeline_outputs(program))
    main.tasks = [_task(job, program) for job in jobs if not job.step.at_exit]
    templates: list[Any] = [main, *(container(job, profile, program) for job in jobs)]
    exit_job = next((job for job in jobs if job.step.at_exit), None)
    if exit_job:
        templates.append(DAG(name="main-exit", tasks=[_task(exit_job, program)]))
    parameters = [_parameter(parameter) for parameter in program.parameters.values()]
    if program.uses_tick:
        parameters.append(models.Parameter(name=TICK, value=NO_TICK))
    description = {"workflows.argoproj.io/description": program.graph.description} if program.graph.description else {}
    time_to_live = None
    if profile.keep_days != "forever":
        time_to_live = models.TTLStrategy(seconds_after_completion=profile.keep_days * DAY)
    return WorkflowTemplate(
        name=program.name,
        namespace=profile.namespace,
        labels=MANAGED,
        annotations=description | program.origin,
        entrypoint="main",
        on_exit="main-exit" if exit_job else None,
        service_account_name=profile.service_account,
        image_pull_secrets=list(profile.image_pull_secrets) or None,
        arguments=models.Arguments(parameters=parameters),
        parallelism=profile.parallelism,
        active_deadline_seconds=_run_deadline(program),
        ttl_strategy=time_to_live,
        templates=templates,
    )


def _run_deadline(program: Program[ArgoProfile]) -> int | None:
    """The seconds in which all containers could run in turn. None if only the run knows how many there are."""
    seconds = 0
    for job in program.jobs.values():
        if isinstance(job.positions, Reference):
            return None
        items = len(job.positions) if job.positions else 1
        attempts = 1 + job.step.retries if job.words else 1  # Headrace makes its own attempts in one container
        seconds += job.deadline * items * attempts
    return max(seconds, _LEAST_RUN_SECONDS)


def container(job: Job, profile: ArgoProfile, program: Program[ArgoProfile] | None = None) -> Container:
    """Make a job's template. Without a program, it is for others' workflows, and its parameters have defaults."""
    settings = container_settings(job, profile)
    node_fields = node_settings(job.step, profile)
    if job.plan.launch:  # Argo sets this only in its own containers
        pod_name = {"name": "ARGO_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
        settings.setdefault("env", []).append(pod_name)
    if job.words:
        executable, *arguments = ("".join(_filled(part, job) for part in word) for word in job.words)
        command = [executable]
        for number, port in enumerate(job.artifacts):  # without Headrace, nothing else would make their folders
            volume = f"output-{number}"
            node_fields.setdefault("volumes", []).append({"name": volume, "emptyDir": {}})
            mount = {"name": volume, "mountPath": f"{_OUTPUTS}/{identifier(port.name)}"}
            settings.setdefault("volumeMounts", []).append(mount)
    else:
        command = ["headrace", "step", job.use]
        if program and job.plan.records:  # as variables, the file says them once for all steps
            variables = {RECORDS_VARIABLE: job.plan.records, RUN_VARIABLE: _RUN_FACTS["id"]}
            settings.setdefault("env", []).extend({"name": name, "value": value} for name, value in variables.items())
            arguments = _step_flags(job.without_records_and_run(), is_compiled=True)
        else:
            arguments = _step_flags(job, is_compiled=bool(program))
    main = models.Container.model_validate({"image": job.image, **settings})
    pod = models.Template.model_validate({"securityContext": pod_security(job.image, profile) or None, **node_fields})
    return Container(
        name=job.name,
        image=job.image,
        command=command,
        args=arguments,
        inputs=_inputs(job, program),
        outputs=_outputs(job, profile),
        env=main.env,
        resources=main.resources,
        volume_mounts=main.volume_mounts,
        termination_message_path=main.termination_message_path,
        termination_message_policy=main.termination_message_policy,
        node_selector=pod.node_selector,
        tolerations=pod.tolerations,
        volumes=pod.volumes,
        security_context=main.security_context,
        pod_security_context=pod.security_context,
        pod_spec_patch=_pod_patch(job, profile),
        active_deadline_seconds=job.deadline,
        retry_strategy=_retry_strategy(job, profile) if program else None,
    )


def _step_flags(job: Job, is_compiled: bool) -> list[str]:
    """Give the arguments of `headrace step`. An exported template cannot count on the workflow's parameters."""
    words = [f"--{PLAN}", job.plan.dump()]
    if job.has_named_paths:
        words += [f"--{FILES}", _FILES]
    for argument in filter(job.needs_flag, job.arguments):
        run_tag = _run_tag(argument) if is_compiled else None
        words += [f"--{argument.flag}", run_tag or _filled(argument, job)]
    for port in job.step.component.outputs.values():
        if not job.has_named_paths and (port.is_artifact or not job.values_in_folder):
            words += [f"--{port.name}", _filled(port, job)]
    if job.values_in_folder:
        words += [f"--{VALUES}", f"{_OUTPUTS}/{_ALL_VALUES}/"]
    return words


def _inputs(job: Job, program: Program[ArgoProfile] | None) -> models.Inputs:
    parameters = []
    artifacts = []
    for argument in job.arguments:
        if argument.flag == FAILURES:
            # As a file. It can outgrow an argument, where Kubernetes would also fill in any $(SECRET) from a log.
            raw = models.RawArtifact(data="{{workflow.failures}}")
            artifacts.append(models.Artifact(name=argument.name, path=_filled(argument, job), mode=_READABLE, raw=raw))
        elif argument.is_path:
            artifacts.append(_input_artifact(argument, program))
        elif argument.kind == "literal":
            continue
        elif not program:
            default = None if argument.value.default is None else as_text(argument.value.default)
            parameters.append(models.Parameter(name=argument.name, default=default))
        elif not _run_tag(argument):
            parameters.append(models.Parameter(name=argument.name))
    return models.Inputs(parameters=parameters or None, artifacts=artifacts or None)


def _input_artifact(argument: Argument, program: Program[ArgoProfile] | None) -> models.Artifact:
    source = {}
    if program:
        output = identifier(argument.port.name) if argument.port else _ALL_VALUES
        source = _stored(program.jobs[argument.step], output, argument.turns, program.profile)
        if _may_be_tarball(argument):
            source["archive"] = _as_it_is()  # or Argo would unpack it
    path = f"{_INPUTS}/{argument.name}"
    return models.Artifact(name=argument.name, path=path, mode=_READABLE, recurse_mode=True, **source)


def _outputs(job: Job, profile: ArgoProfile) -> models.Outputs:
    paths = {identifier(port.name): _filled(port, job) for port in job.artifacts}
    parameters = []
    if job.values_in_folder:
        paths[_ALL_VALUES] = f"{_OUTPUTS}/{_ALL_VALUES}"
    else:
        for port in job.values:
            source = models.ValueFrom(path=_filled(port, job))
            parameters.append(models.Parameter(name=identifier(port.name), value_from=source))
    turns = "same" if job.step.loop else "one"
    # Not packed, so that the UI shows a report, and a repeated step's outputs can be fetched as one folder.
    artifacts = [
        models.Artifact(name=name, path=path, archive=_as_it_is(), **_stored(job, name, turns, profile))
        for name, path in paths.items()
    ]
    return models.Outputs(parameters=parameters or None, artifacts=artifacts or None)


def _as_it_is() -> models.ArchiveStrategy:
    return models.ArchiveStrategy(none=models.NoneStrategy())


def _may_be_tarball(argument: Argument) -> bool:
    kind: Any = argument.port.type if argument.port else None
    return kind is not None and kind is not Report and kind.layout != "folder"


def _run_tag(argument: Argument) -> str | None:
    """The tag of a value that holds for the whole run, which a template reads without being handed it."""
    if argument.kind == "parameter":
        return f"{{{{workflow.parameters.{argument.value.name}}}}}"
    return _RUN_FACTS.get(argument.value) if argument.kind == "run" else None


def _filled(part: str | Argument | Port, job: Job) -> str:
    """Write a text, an argument, or the path of an output, as the job's container is to get it."""
    if isinstance(part, str):
        return part
    if isinstance(part, Port):
        path = f"{_OUTPUTS}/{identifier(part.name)}"
        if job.words:
            return f"{path}/{file_in_folder(part)}".rstrip("/")
        return path + getattr(part.type, "extension", "")
    if part.kind == "literal":
        return str(part.value)
    if part.is_path or part.flag == FAILURES:
        return f"{_INPUTS}/{part.name}"
    return f"{{{{inputs.parameters.{part.name}}}}}"


def _pod_patch(job: Job, profile: ArgoProfile) -> str:
    """What a template has no field for: Argo's own containers, and the time to save a checkpoint or clean up."""
    patch: dict[str, Any] = {"terminationGracePeriodSeconds": GRACE_SECONDS}
    if pod_security(job.image, profile):
        patch |= executor_patch(profile)
    return json.dumps(patch, separators=(",", ":"))


def _retry_strategy(job: Job, profile: ArgoProfile) -> models.RetryStrategy | None:
    """Ask for a new pod after a preemption, and with `retries` after what the container cannot try again by itself.

    One such end is being killed for lack of memory. A container exits with 1 or 2 once its own attempts are used up.
    """
    restarts = RESTARTS if profile.restarts is None else profile.restarts
    retries = job.step.retries
    stopped = f"lastRetry.exitCode == '{STOPPED_EXIT_CODE}' && !(lastRetry.message matches '{_TIMED_OUT}')"
    cases = [f"(lastRetry.message matches '{_TAKEN_AWAY}')", f"({stopped})"] if restarts else []
    if retries and job.words:  # no Headrace in it tries again
        cases.append(f"(asInt(retries) < {retries})")
    elif retries:
        cases.append(f"(asInt(retries) < {retries} && !(lastRetry.exitCode in ['1', '2']))")
    if not cases:
        return None
    return models.RetryStrategy(
        limit=models.IntOrString(root=retries + restarts),
        retry_policy="Always",
        expression=" || ".join(cases),
        backoff=models.Backoff(duration="10s"),
    )


def _stored(producer: Job, output: str, turns: str, profile: ArgoProfile) -> dict[str, Any]:
    """Argo does not collect artifacts, so a repeated step's go under a key of our own in its repository."""
    if turns == "one":
        return {}
    key = f"{{{{workflow.uid}}}}/{producer.name}/{output}"
    key += "/{{inputs.parameters.run_index}}" if turns == "same" else ""
    if profile.artifact_store == "azure":
        return {"azure": {"blob": key, "container": "", "endpoint": ""}}
    return {profile.artifact_store: {"key": key}}


def _task(job: Job, program: Program[ArgoProfile]) -> Task:
    """Make a job's entry in the DAG: what it waits for, its condition, its loop, and what it is handed."""
    parameters = []
    artifacts = []
    items = None
    # A repeated command has no Headrace to pick its turn's texts, so Argo repeats it over those of its helper.
    texts = [argument for argument in job.arguments if job.words and argument.turns == "same" and not argument.is_path]
    if texts:
        items = f"{{{{tasks.{program.jobs[texts[0].step].name}.outputs.parameters}}}}"
    elif isinstance(job.positions, Reference):
        items = _output_tag(job.positions, program)
    for argument in job.arguments:
        if texts and (argument in texts or argument.kind == "run"):
            key = argument.port.name if argument.port else INDEX
            parameters.append(models.Parameter(name=argument.name, value=f"{{{{item.{key}}}}}"))
        elif (argument.kind, argument.value) == ("run", "index"):
            parameters.append(models.Parameter(name=argument.name, value="{{item}}"))
        elif argument.kind == "output" and argument.turns == "one" and argument.port:
            tag = _output_tag(Reference(argument.step, argument.port.name), program)
            if argument.is_path:
                artifacts.append(models.Artifact.model_validate({"name": argument.name, "from": tag}))
            else:
                parameters.append(models.Parameter(name=argument.name, value=tag))
    conditions = () if job.step.at_exit else job.step.when  # that one's container decides
    tests = " && ".join(_test(condition, program) for condition in conditions)
    return Task(
        name=job.name,
        template=job.name,
        depends=" && ".join(_has_run(program.jobs[need]) for need in program.direct_needs(job)) or None,
        when=f"{{{{={tests}}}}}" if tests else None,
        with_items=job.positions if isinstance(job.positions, list) and not items else None,
        with_param=items,
        arguments=models.Arguments(parameters=parameters or None, artifacts=artifacts or None),
    )


def _has_run(job: Job) -> str:
    """Plain dependence is also met by a task that was skipped, and a group succeeds if all of its items were."""
    return f"{job.name}.Succeeded" + (f" && {job.name}.AnySucceeded" if job.step.loop else "")


def _output_tag(reference: Reference, program: Program[ArgoProfile]) -> str:
    job = program.jobs[reference.source]
    section = "artifacts" if job.step.component.outputs[reference.field].is_artifact else "parameters"
    return f"{{{{tasks.{job.name}.outputs.{section}.{identifier(reference.field)}}}}}"


def _test(condition: Condition, program: Program[ArgoProfile]) -> str:
    """Write a condition for `when`. It is compared inside the expression, where a value cannot change its meaning."""
    reference = condition.value
    if reference.is_output:
        value = f"tasks['{program.jobs[reference.source].name}'].outputs.parameters['{identifier(reference.field)}']"
    else:
        value = f"workflow.parameters['{program.parameters[reference.field].name}']"
    if isinstance(condition.literal, bool):
        return f"lower({value}) {condition.operator} '{as_text(condition.literal)}'"
    return f"asFloat({value}) {condition.operator} {as_text(condition.literal)}"


def _parameter(parameter: Parameter) -> models.Parameter:
    choices = [parameter.wire(choice) for choice in parameter.kind.choices]
    if parameter.kind.nullable:
        choices.append(parameter.wire(None))
    return models.Parameter(
        name=parameter.name,
        value=parameter.default,
        description=parameter.port.description or None,
        enum=choices if parameter.kind.choices and not parameter.ticks else None,
    )


def _pipeline_outputs(program: Program[ArgoProfile]) -> models.Outputs:
    parameters = []
    artifacts = []
    for name, reference in program.plain_outputs.items():
        tag = _output_tag(reference, program)
        if program.graph.port(reference).is_artifact:
            artifacts.append(models.Artifact.model_validate({"name": identifier(name), "from": tag}))
        else:
            parameters.append(models.Parameter(name=identifier(name), value_from=models.ValueFrom(parameter=tag)))
    return models.Outputs(parameters=parameters or None, artifacts=artifacts or None)


def _cron_workflow(program: Program[ArgoProfile], schedule: Schedule) -> CronWorkflow:
    values = schedule.values | ({TICK: "{{workflow.scheduledTime}}"} if program.uses_tick else {})
    return CronWorkflow(
        name=program.name,
        namespace=program.profile.namespace,
        labels=MANAGED,
        schedules=[schedule.cron],
        timezone=schedule.spec.timezone,
        concurrency_policy=_POLICIES[schedule.overlap],
        starting_deadline_seconds=_LATE_START_SECONDS,
        cron_suspend=schedule.spec.paused,
        workflow_template_ref=models.WorkflowTemplateRef(name=program.name),
        arguments=models.Arguments(
            parameters=[models.Parameter(name=name, value=value) for name, value in values.items()] or None
        ),
    )


def _tidied(manifest: dict[str, Any]) -> dict[str, Any]:
    """The manifest with each name first, without empty sections, and with the steps' common settings said once."""
    ordered: dict[str, Any] = _ordered(manifest)
    steps = [template for template in ordered["spec"]["templates"] if "container" in template]
    containers = [step["container"] for step in steps]
    for container in containers:
        container["resources"] = Shared("resources", container["resources"])
    _share(containers, _CONTAINER_KEYS, "container")
    _share(steps, _POD_KEYS, "pod")
    return ordered


def _ordered(part: Any) -> Any:
    if isinstance(part, list):
        return [_ordered(item) for item in part]
    if not isinstance(part, dict):
        return part
    first = [key for key in _FIRST_KEYS if key in part]
    empty = [key for key in ("inputs", "outputs", "arguments") if part.get(key) == {}]
    others = [key for key in part if key not in first and key not in empty]
    return {key: _ordered(part[key]) for key in first + others}


def _share(holders: list[dict[str, Any]], keys: tuple[str, ...], name: str) -> None:
    """Where several holders have the same values for all of these keys, move them into one mapping that they merge."""
    groups = [{key: holder[key] for key in keys if key in holder} for holder in holders]
    for holder, group in zip(holders, groups, strict=True):
        if group and groups.count(group) > 1:
            for key in group:
                del holder[key]
            holder[MERGE] = Shared(name, group)
