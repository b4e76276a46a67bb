"""From a bound graph and a profile to a Program."""

from dataclasses import replace

from headrace import events
from headrace.errors import UsageError
from headrace.graph.binding import Binding
from headrace.graph.catalog import installed_name
from headrace.graph.model import Step
from headrace.graph.spec import Resources
from headrace.runtime.plan import Plan
from headrace.runtime.wire import HAZARDS
from headrace.targets.arguments import ArgumentBuilder
from headrace.targets.flow import plan_flow
from headrace.targets.kubernetes.pods import RESTARTS, step_pod
from headrace.targets.packaging import choose_image, has_own_image, locate_code
from headrace.targets.parameters import plan_parameters
from headrace.targets.places import find_places
from headrace.targets.profile import Profile, with_profile
from headrace.targets.program import Job, Program, Unsupported, dns_name

_GAPS = {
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
    program, problems = Program(flow.graph, profile, parameters, {}, flow.tests_in_container, flow.gathered), []
    for step in flow.graph.steps.values():
        step = replace(step, env=profile.step_env | step.env, secrets=profile.secrets | step.secrets)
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
            _check(step, profile)
            job.image = choose_image(step, profile)
            job.use, job.plan.code = locate_code(step, profile, binding.base)
            _complete(job, program)
            job.places = find_places(job, binding, profile)
        except Unsupported as error:
            problems.append(str(error))
    if problems:
        raise UsageError("\n".join(problems))
    return program


def _trains(step: Step) -> bool:
    return installed_name(step.component) == "train" or step.resources.workers > 1


def _check(step: Step, profile: Profile) -> None:
    target = profile.target
    for feature, reason in _GAPS.get(target, {}).items():
        if getattr(step, feature):
            raise Unsupported(step, target, reason)
    for variable, text in step.env.items():
        if found := HAZARDS[target].search(text.replace("'", "").strip() if target == "azureml" else text):
            raise Unsupported(
                step, target, f"the variable {variable} holds {found[0]!r}, which would not arrive as it is."
            )


def _complete(job: Job, program: Program) -> None:
    step, plan, profile = job.step, job.plan, program.profile
    builder = ArgumentBuilder(program, job)
    builder.build()
    # A platform's own retries cannot count failures apart from preemptions, or do not follow a failure at all.
    plan.retries = step.retries
    # SageMaker's own limit stops a job, which is not the failure that `on_exit` waits for.
    if step.retries or profile.target == "sagemaker" or (step.loop and profile.target == "azureml"):
        plan.timeout = step.timeout
    if profile.target in ("sagemaker", "azureml"):
        plan.secrets = step.secrets
        if not job.image.endswith("-root"):
            events.warn(
                f"the folders that {profile.target} mounts belong to root, so {job.image} must run as root. "
                "`headrace image build --root` makes such an image."
            )
        return
    root = (profile.storage_root or "").replace("minio://", "s3://")
    is_usable = root.startswith(("s3://", "az://"))
    if job.trains and is_usable:
        plan.checkpoints = builder.place_in_run(root, "checkpoints", job.name)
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
            "restarts": RESTARTS if profile.restarts is None else profile.restarts,
            "exchange": builder.place_in_run(root, "workers"),
            "pod": step_pod(job, profile),
        }
        # The pipeline's own pod only starts the workers, and waits.
        job.step = replace(step, resources=Resources.model_construct())
        if not has_own_image(step, profile):
            job.image = choose_image(replace(job.step, image="base"), profile)
