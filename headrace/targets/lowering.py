"""From a bound graph and a profile to a Program."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from headrace import events
from headrace.errors import UsageError
from headrace.graph.binding import Binding
from headrace.graph.catalog import installed_name
from headrace.graph.model import Step
from headrace.graph.references import Reference
from headrace.graph.spec import Resources
from headrace.graph.values import ValueType
from headrace.runtime.plan import Plan
from headrace.runtime.wire import HAZARDS
from headrace.targets.feeding import Feeder
from headrace.targets.flow import plan_flow
from headrace.targets.kubernetes.pods import worker_pod
from headrace.targets.packaging import check_location, choose_image, has_own_image, locate_code
from headrace.targets.parameters import plan_parameters, scheduled_values
from headrace.targets.profile import Profile, with_profile
from headrace.targets.program import Job, Program, Unsupported, dns_name

_GAPS = {
    "sagemaker": {"at_exit": "SageMaker runs no step after a failure, so it has no `on_exit`."},
    "azureml": {
        "at_exit": "Azure ML has no `on_exit`.",
        "secrets": "Azure ML cannot fill `secrets`. Read Key Vault in the component, with the job's identity.",
    },
}


def lower(binding: Binding, profile: Profile, as_defaults: bool = True) -> Program:
    """The caller's values become the parameters' defaults, or else are left to be given when a run starts."""
    binding.check_known_arguments()
    graph = with_profile(binding.graph, profile)
    own = {name: port.default for name, port in graph.params.items() if not port.required}
    parameters = plan_parameters(graph, profile, binding.params if as_defaults else own, binding.params)
    training = {name for name, step in graph.steps.items() if _trains(step)}
    flow = plan_flow(graph, profile.target, training)
    program, problems = Program(flow.graph, profile, parameters, {}), []
    for step in flow.graph.steps.values():
        step = replace(step, env=profile.env | step.env, secrets=profile.secrets | step.secrets)
        # kfp loads a pipeline that shares its name with one of its components as that component.
        clashes = profile.target == "kfp" and dns_name(step.name, 52) == program.name
        name = dns_name(
            step.name + "-step" * clashes, 40, ["main-exit", "main", *(job.name for job in program.jobs.values())]
        )
        job = program.jobs[step.name] = Job(step, name, "", "", Plan(profile.target, gpus=step.resources.gpus))
        job.guards, job.trains = flow.guards[step.name], step.name in training
        job.positions = flow.positions.get(step.loop.name) if step.loop else None
        job.values_in_folder = profile.target in ("sagemaker", "azureml") or (
            profile.target == "argo" and bool(step.loop)
        )
        try:
            _check(step, binding, profile)
            job.image = choose_image(step, profile)
            job.use, job.plan.code = locate_code(step, profile, binding.base)
            _complete(job, program)
        except Unsupported as error:
            problems.append(str(error))
    if problems:
        raise UsageError("\n".join(problems))
    return program


def _trains(step: Step) -> bool:
    return installed_name(step.component) == "train" or step.resources.workers > 1


def _check(step: Step, binding: Binding, profile: Profile) -> None:
    target = profile.target
    for feature, reason in _GAPS.get(target, {}).items():
        if getattr(step, feature):
            raise Unsupported(step, target, reason)
    for variable, text in step.env.items():
        if found := HAZARDS[target].search(text.replace("'", "").strip() if target == "azureml" else text):
            raise Unsupported(
                step, target, f"the variable {variable} holds {found[0]!r}, which would not arrive as it is."
            )
    scheduled = {
        name: value for name, value in scheduled_values(binding.graph).items() if isinstance(value, str | list)
    }
    for values in (binding.params, binding.params | scheduled):
        turns = binding.turns(step, {}) if step.loop and binding.knows(step.loop.items) else [step]
        for turn in turns:
            for name, value in turn.inputs.items():
                if (known := _known(value, values, binding)) is not None:
                    port = step.component.inputs[name]
                    known = port.type.parse(known) if isinstance(port.type, ValueType) else known
                    check_location(step, port, known, binding.describe(turn, name), profile)


def _known(value: Any, values: Mapping[str, Any], binding: Binding) -> Any:
    if isinstance(value, Reference) and value.source == "params" and not value.keys:
        value = values.get(value.field)
    return binding.value(value, {}) if binding.knows(value) else None


def _complete(job: Job, program: Program) -> None:
    step, plan, profile = job.step, job.plan, program.profile
    feeder = Feeder(program, job)
    feeder.feed()
    if profile.target in ("sagemaker", "azureml"):  # neither tries a step again that fails by its own fault
        plan.retries = step.retries
        plan.timeout = step.timeout if step.retries or step.loop else None
        plan.secrets = step.secrets
        return
    root = (profile.storage_root or "").replace("minio://", "s3://")
    is_usable = root.startswith(("s3://", "az://"))
    if job.trains and is_usable:
        plan.checkpoints = feeder.place_in_run(root, "checkpoints", job.name)
    elif job.trains:
        events.warn(f"step '{step.name}' keeps no checkpoints: the profile has no `storage_root` on s3:// or az://.")
    if step.resources.workers > 1:
        if not is_usable:
            raise Unsupported(
                step, profile.target, "its workers need a `storage_root` on s3:// or az:// in the profile."
            )
        plan.launch = {
            "name": job.name,
            "workers": step.resources.workers,
            "exchange": feeder.place_in_run(root, "workers"),
            "pod": worker_pod(job, profile),
        }
        # The pipeline's own pod only starts the workers, and waits.
        job.step = replace(step, resources=Resources.model_construct())
        if not has_own_image(step, profile):
            job.image = choose_image(replace(job.step, image="base"), profile)
