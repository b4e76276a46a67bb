"""A profile: what differs from one site to the next. Each target adds its own keys in a subclass."""

import re
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field
from typing_extensions import TypeVar

from headrace import events
from headrace.errors import UsageError, suggest
from headrace.graph.faults import COMMAND_LINE, Faults
from headrace.graph.model import Graph, Step
from headrace.graph.spec import Resources, Secrets, Spec
from headrace.storage.paths import has_store, schemes
from headrace.storage.store import S3_ENCRYPTION, S3_KMS_KEY, S3_REQUESTER_PAYS

_TRACKING_SERVER = r"(https?|databricks|azureml)://[^/\s]\S*|databricks|arn:\S+"


def matching(pattern: str, demand: str) -> AfterValidator:
    """Make a validator for a key whose text must match a pattern. `demand` says so in words."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"must be {demand}")
        return value

    return AfterValidator(check)


def _prefix(value: str) -> str:
    """A platform may keep its own artifacts where no step could read them."""
    if not re.fullmatch(r"\w+://[^/].*", value) or not (has_store(value) or value.startswith("minio://")):
        raise ValueError(f"must be a prefix on {schemes()} or minio://")
    return value


Image = Annotated[str, matching(r"\w[\w./:@-]*", "an image's name, such as registry.example.com/ml/churn")]
Key = Annotated[str, matching(r"(arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:key/)?[\w-]+", "a KMS key's id or ARN")]


class StepProfile(Spec):
    """The settings of one step, or of all steps that use one component."""

    resources: Resources = Field(
        Resources.model_construct(), description="The CPUs, memory, GPUs and workers that the step asks for."
    )
    image: Image | None = Field(None, description="The image that the step runs in.")


class Profile(Spec):
    """A site's settings. A target adds its keys as pydantic fields of a subclass.

    A field's description is shown in editors, through `headrace schema profile`.
    """

    step_type: ClassVar[type[StepProfile]] = StepProfile

    target: str = Field(
        description="The platform: `kfp`, `argo`, `sagemaker`, `azureml` or a plug-in's. It may be left out if the "
        "command has `--target`."
    )
    images: Image | None = Field(
        None, description="The prefix of the stock images. The CPU image is then `IMAGES-cpu:VERSION`."
    )
    image: Image | None = Field(None, description="Your own image, for steps without GPUs.")
    gpu_image: Image | None = Field(None, description="Your own image, for steps with GPUs.")
    env: dict[str, str] = Field({}, description="Environment variables for every step.")
    secrets: Secrets = Field(
        {},
        description="Environment variables that every step gets from the platform's secrets, as `TOKEN: "
        "my-secret/token`.",
    )
    defaults: dict[str, StepProfile] = Field(
        {},
        description="Settings by component name, for every step that uses the component. They apply where the "
        "pipeline does not say otherwise.",
    )
    steps: dict[str, StepProfile] = Field(
        {}, description="Settings by step name. They override the pipeline's own, and `--set` overrides both."
    )
    s3_encryption: Literal["AES256", "aws:kms", "aws:kms:dsse"] | None = Field(
        None,
        description="The server-side encryption that steps ask for when they write to S3, for a bucket that demands "
        "it.",
    )
    kms_key: Key | None = Field(
        None,
        description="The id or ARN of the KMS key for what steps write to S3. On SageMaker it also encrypts the jobs' "
        "outputs.",
    )
    requester_pays: bool = Field(
        False, description="Whether steps agree to pay for their requests to a requester-pays S3 bucket."
    )
    cache: str | None = Field(
        None,
        description="A prefix on `s3://`, `gs://` or `az://` where steps keep their results for later runs. Without "
        "it, nothing is cached.",
    )
    mlflow: str | None = Field(
        None,
        description="The MLflow tracking server that each step logs to. The address is written into the compiled "
        "file, so it may not hold a password.",
    )

    @property
    def step_env(self) -> dict[str, str]:
        """`env`, and what tells a step's own storage client of the site."""
        return {name: value for name, value in self.storage_env.items() if value} | self.env

    @property
    def storage_env(self) -> dict[str, str | None]:
        """The variables for a step's storage client. One that the profile does not set is None."""
        pays = "true" if self.requester_pays else None
        return {S3_ENCRYPTION: self.s3_encryption, S3_KMS_KEY: self.kms_key, S3_REQUESTER_PAYS: pays}

    @property
    def steps_root(self) -> str:
        """A prefix that steps can write to by themselves, if there is one."""
        return ""

    @property
    def records_root(self) -> str:
        """Where the steps of a run leave their records, if they leave any."""
        return self.steps_root or self.cache or ""

    def default_inputs(self, step: Step) -> dict[str, Any]:
        """Give the site's values for inputs of a step, which apply where the pipeline sets none."""
        return {}

    @property
    def has_gpus(self) -> bool:
        """Whether any setting shows that the site has machines with GPUs."""
        steps = [*self.defaults.values(), *self.steps.values()]
        return bool(self.gpu_image) or any(step.resources.gpus for step in steps)

    @property
    def isolates_steps(self) -> bool:
        """Whether steps have no network, so that only the platform can reach a bucket for them."""
        return False

    @property
    def storage_identity(self) -> str:
        """The identity with which steps reach a bucket, in words for a message."""
        return "the steps' identity"

    def need(self, key: str, purpose: str) -> Any:
        """Give a key's value, or raise an error that says that `purpose` needs it."""
        value = getattr(self, key)
        if not value:
            raise UsageError(f"{purpose} needs `{key}` in the profile. See {example_profile(self.target)}.")
        return value

    def look_up(self) -> None:
        """Fill in what only the site can tell. Commands that reach the platform call this before they compile."""

    def settle(self, faults: Faults, folder: Path) -> None:
        """Read what is nested, and add a fault for keys that contradict each other. `folder` holds the file."""
        if self.kms_key and self.s3_encryption == "AES256":
            faults.add(("s3_encryption",), "AES256 uses S3's own keys, so it cannot go with 'kms_key'.")
        # Checked here, where the message does not repeat a value that may hold a password.
        if self.cache and not (re.fullmatch(r"\w+://[\w.-]+(/[^*?\[@]*)?", self.cache) and has_store(self.cache)):
            faults.add(("cache",), f"'cache' must be a prefix on {schemes()}, without wildcards or credentials.")
        if self.mlflow and re.search(r"[@?]", self.mlflow):
            faults.add(
                ("mlflow",),
                "'mlflow' must not hold a password, since it is written into the compiled pipeline. Give "
                "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, in 'secrets'.",
            )
        elif self.mlflow and not re.fullmatch(_TRACKING_SERVER, self.mlflow):
            faults.add(("mlflow",), "'mlflow' must name a server that steps can reach, as https://mlflow.example.com.")


P = TypeVar("P", bound=Profile, default=Profile)  # one target's subclass


class BucketProfile(Profile):
    """The profile of a target whose site may give steps a prefix in a bucket."""

    storage_root: Annotated[str, AfterValidator(_prefix)] | None = Field(
        None,
        description="A bucket prefix for checkpoints, the data that workers exchange, and the steps' records. On Argo "
        "it is on `s3://`, `gs://` or `az://`. On Kubeflow it is also the default `pipeline_root`; steps reach it "
        "with Headrace's own client, so for `minio://` set `AWS_ENDPOINT_URL` in `env` and the keys in "
        "`secrets`. On SageMaker it also holds the outputs, and without it the pipeline has the required "
        "parameter `headrace_storage_root`.",
    )
    parallelism: Annotated[int, Field(ge=1, le=50)] | None = Field(
        None,
        description="How many items of a `for_each` run at once: by default 10 on Kubeflow and 2 on SageMaker. On "
        "Argo it limits the pods of a whole run, and by default there is no limit.",
    )

    @property
    def steps_root(self) -> str:
        """The `storage_root` as steps spell it, or an empty text if they cannot reach it."""
        root = (self.storage_root or "").replace("minio://", "s3://")
        return root if has_store(root) else ""


def example_profile(target: str) -> Path:
    """Give the path of the example profile for a target."""
    return Path(str(files("headrace.pipelines"))) / "profiles" / f"{target}.yaml"


def with_profile(graph: Graph, profile: Profile) -> Graph:
    """Give each step the profile's resources, image and inputs.

    In rising order of strength: the profile's `defaults`, the file, the profile's `steps`, and --set.
    """
    for name in profile.steps.keys() - graph.steps.keys():
        events.warn(f"the profile sets step '{name}', which this pipeline does not have.{suggest(name, graph.steps)}")
    place = Faults(graph.origins).origin

    def settled(step: Step) -> Step:
        weak = profile.defaults.get(step.component.name, StepProfile.model_construct())
        strong = profile.steps.get(step.name, StepProfile.model_construct())
        path = ("steps", step.name.partition(".")[0])
        in_file = step.resources.given
        forced = {key: value for key, value in in_file.items() if place((*path, "resources", key)) == COMMAND_LINE}
        forced_image = step.image if place((*path, "image")) == COMMAND_LINE else None
        return replace(
            step,
            resources=Resources.model_construct(**weak.resources.given | in_file | strong.resources.given | forced),
            inputs=profile.default_inputs(step) | step.inputs,
            image=forced_image or strong.image or step.image or weak.image,
        )

    return replace(graph, steps={name: settled(step) for name, step in graph.steps.items()})


def step_setting(profile: Profile, step: Step, key: str) -> Any:
    """Look a key up in the profile's settings for a step, then in those for its component, then at its top."""
    name = step.name.rpartition("[")[0] if step.name.endswith("]") else step.name  # a copy for one item of a loop
    for settings in (profile.steps.get(name), profile.defaults.get(step.component.name)):
        if settings and getattr(settings, key) is not None:
            return getattr(settings, key)
    return getattr(profile, key, None)
