from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from headrace.graph.artifacts import Input, Model
from headrace.graph.component import component
from headrace.graph.values import Location

from ..common import Positive
from .deployment import Deployment, check_settings


class Deployed(NamedTuple):
    changed: bool
    url: str


@component(cache=False)
def deploy_model(
    model: Input[Model],
    platform: Literal["sagemaker", "kserve"],
    name: Annotated[str, Field(pattern=r"^[a-zA-Z0-9]([a-zA-Z0-9-]{0,43}[a-zA-Z0-9])?$")],
    storage: Location,
    image: str,
    replicas: Positive | None = None,
    role: str | None = None,
    instance_type: str | None = None,
    region: str | None = None,
    namespace: str | None = None,
    service_account: str | None = None,
    cpu: str = "1",
    memory: str = "2Gi",
    gpus: Annotated[int, Field(ge=0)] = 0,
    extra: dict[str, Any] = {},
    wait_minutes: Annotated[float, Field(gt=0)] = 30,
    tags: dict[str, str] = {},
    kms_key: str | None = None,
) -> Deployed:
    """Serve a model from a SageMaker endpoint or a KServe InferenceService, and wait until it answers.

    If the new version does not start, the step fails with the platform's reason, and the old one stays live.
    Repeating it changes nothing.

    Args:
        model: What train wrote, a version in a registry, or a registry, which stands for its live version.
        platform: Where to serve it.
        name: The name of the endpoint or the InferenceService. KServe takes only lower case, and a letter first.
        storage: A prefix in a bucket. The model is copied under it, for the platform to fetch.
        image: Headrace's cpu or gpu image, or one built on it, in a registry that the platform can pull from.
        replicas: How many instances or pods serve it, 1 for a new service. One that has scaled out keeps its count.
        role: For SageMaker, the ARN of the role that the endpoint runs as.
        instance_type: For SageMaker. By default the live endpoint's, or ml.m5.large for a new one.
        region: For SageMaker. By default the AWS SDK's own.
        namespace: For KServe. By default the step's own, or the kubeconfig's.
        service_account: For KServe, the account whose secret opens `storage`.
        cpu: For KServe, what each pod is given.
        memory: For KServe, what each pod is given.
        gpus: For KServe, what each pod is given.
        extra: More keys in the platform's own words: for SageMaker's endpoint configuration, its variant and its
            model, or for KServe's predictor.
        wait_minutes: How long the new version may take to become ready.
        tags: For SageMaker, tags for the endpoint, its configuration and its model. By default the profile's.
        kms_key: For SageMaker, the key for the volumes of an endpoint that has none yet. By default the profile's.

    Returns:
        changed: False if this model was live already, with these settings.
        url: Where it answers.
    """
    check_settings({"platform": platform, "name": name, "role": role, "extra": extra})
    deployment = Deployment(name, model, storage, image, replicas or 1, extra, wait_minutes)
    if platform == "sagemaker":
        from .sagemaker import Endpoint, EndpointSettings

        assert role
        settings = EndpointSettings(role, instance_type, replicas, tags, kms_key)
        return Deployed(*Endpoint(deployment, settings, region).deploy())
    from .kserve import InferenceService

    resources = {"cpu": cpu, "memory": memory} | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    return Deployed(*InferenceService(deployment, namespace, service_account, resources, replicas).deploy())


deploy_model.check_settings = check_settings
