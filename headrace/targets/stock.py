"""What the compiler knows of stock components and pipelines by name.

Some stock steps train, or call a platform by themselves, and so need machines, rights or libraries of their own. The
pipeline `smoke_test` is fitted to the site, so that it tries the buckets, GPUs and workers that the profile has.
"""

from copy import copy
from dataclasses import replace
from typing import Any

from headrace import events
from headrace.graph.binding import Binding
from headrace.graph.catalog import installed_name
from headrace.graph.expressions import Reference, Template
from headrace.graph.model import Graph, Step
from headrace.graph.spec import Resources
from headrace.runtime.flags import decode
from headrace.targets.packaging import BUILD_HINT, has_own_image
from headrace.targets.profile import Profile, with_profile
from headrace.targets.program import Parameter, Program, dns_name

Inputs = dict[str, Any]  # what a step is given, with None for each value that is empty or that only a run will know
_SMOKE_TEST_MODULE = "headrace.components.smoke_test.definition"
_SMOKE_TEST_GPUS = 1
_SMOKE_TEST_WORKERS = 2


def is_training(step: Step) -> bool:
    """Say whether a step trains a model: it uses the stock `train`, or has several workers."""
    return installed_name(step.component) == "train" or step.resources.workers > 1


def is_deployment(step: Step) -> bool:
    """Say whether a step uses the stock `deploy_model`."""
    return _uses(step, "deploy_model")


def is_query(step: Step) -> bool:
    """Say whether a step uses the stock `query_table`."""
    return _uses(step, "query_table")


def deployments(program: Program[Any], platform: str) -> list[Inputs]:
    """Give the inputs of each step that may deploy a model to this platform."""
    return [inputs for inputs in _inputs_of(program, "deploy_model") if inputs["platform"] in (None, platform)]


def athena_queries(program: Program[Any]) -> list[Inputs]:
    """Give the inputs of each step that is known to query Athena."""
    queries = _inputs_of(program, "query_table")
    return [inputs for inputs in queries if str(inputs["database"]).startswith("athena://")]


def warn_of_missing_ray(program: Program[Any]) -> None:
    """Warn of each stock step that is set to run on Ray in a stock image."""
    for job in program.jobs.values():
        step = job.step
        is_stock = step.component.function.__module__.startswith("headrace.components.")
        is_on_ray = is_stock and _known(step.inputs.get("engine"), program) == "ray"
        if is_on_ray and not has_own_image(step, program.profile):
            events.warn(f"step '{step.name}' runs on Ray, which the stock images lack. {BUILD_HINT}.")


def _known(value: Any, program: Program[Any]) -> Any:
    """Give a value with the parameters' defaults put in, and None for each part that only a run will know."""
    if isinstance(value, dict):
        return {key: _known(item, program) for key, item in value.items()}
    if isinstance(value, list):
        return [_known(item, program) for item in value]
    if isinstance(value, Reference) and value.source == "params" and not value.keys:
        return _default(program.parameters[value.field]) or None
    if isinstance(value, Reference | Template):
        return None
    return value or None


def _default(parameter: Parameter) -> Any:
    """Give a parameter's default as a step will read it, and not as the platform holds it."""
    if parameter.long_default or not isinstance(parameter.default, str):
        return parameter.long_default or parameter.default
    return parameter.kind.read(decode(parameter.default, parameter.kind, parameter.target))


def _uses(step: Step, component: str) -> bool:
    return step.component.function.__module__ == f"headrace.components.{component}.definition"


def _inputs_of(program: Program[Any], component: str) -> list[Inputs]:
    steps = [job.step for job in program.jobs.values() if _uses(job.step, component)]
    return [_known(step.inputs, program) for step in steps]


def fit_smoke_test(binding: Binding, profile: Profile) -> tuple[Binding, Profile]:
    """Fit the smoke test and the profile to each other. Any other pipeline is returned as it is."""
    if not _is_smoke_test(binding.graph):
        return binding, profile
    profile = _with_training_resources(profile)
    binding = _with_buckets(binding, profile)
    resources = with_profile(binding.graph, profile).steps["train"].resources
    check = binding.graph.steps["check"]
    check = replace(check, inputs=check.inputs | {"gpus": resources.gpus, "workers": resources.workers})
    binding.graph = replace(binding.graph, steps=binding.graph.steps | {"check": check})
    return binding, profile


def _is_smoke_test(graph: Graph) -> bool:
    if not ({"train", "check"} <= graph.steps.keys() and {"storage", "cache"} <= graph.params.keys()):
        return False
    return graph.steps["check"].component.function.__module__ == _SMOKE_TEST_MODULE


def _with_buckets(binding: Binding, profile: Profile) -> Binding:
    """A copy whose parameters default to the pipeline's own folder in each of the profile's buckets."""
    params = dict(binding.graph.params)
    values = dict(binding.params)
    for name, root in {"storage": profile.steps_root, "cache": profile.cache}.items():
        if root and not profile.isolates_steps and not values.get(name):
            values[name] = f"{root.rstrip('/')}/{dns_name(binding.graph.name, 52)}"
            params[name] = replace(params[name], default=values[name])
    fitted = copy(binding)
    fitted.graph = replace(binding.graph, params=params)
    fitted.params = values
    return fitted


def _with_training_resources(profile: Profile) -> Profile:
    """A copy in which `train` has the site's GPU and workers. Its settings for other pipelines' steps are dropped."""
    steps = [*profile.defaults.values(), *profile.steps.values()]
    most_workers = max((step.resources.workers for step in steps), default=1)
    wanted = {
        "gpus": min(_training_gpus(profile), _SMOKE_TEST_GPUS),
        "workers": min(most_workers, _SMOKE_TEST_WORKERS),
    }
    train = profile.steps.get("train") or profile.step_type.model_construct()
    amounts: dict[str, Any] = train.resources.given | wanted
    train = train.model_copy(update={"resources": Resources.model_construct(**amounts)})
    return profile.model_copy(update={"steps": {"train": train}})


def _training_gpus(profile: Profile) -> int:
    """What the profile says of `train` counts first. Otherwise it gets a GPU if the site has one that it can use."""
    settings = [step for step in (profile.steps.get("train"), profile.defaults.get("train")) if step]
    for step in settings:
        if "gpus" in step.resources.given:
            return step.resources.gpus
    names_a_machine_or_image = any(step.model_fields_set - {"resources", "spot"} for step in settings)
    lacks_a_gpu_image = bool(profile.image) and not profile.gpu_image
    return int(profile.has_gpus and not names_a_machine_or_image and not lacks_a_gpu_image)
