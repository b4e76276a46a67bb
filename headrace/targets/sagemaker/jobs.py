"""One job as a SageMaker Processing or Training step, within the service's limits.

The requests are written out here: the SDK's Processor and ModelTrainer would call IAM, send telemetry, and take
defaults from this machine's configuration files.
"""

import re
from collections.abc import Callable
from typing import Any

from sagemaker.core.workflow.functions import Join, JsonGet
from sagemaker.core.workflow.properties import Properties, PropertyFile
from sagemaker.mlops.workflow.retry import SageMakerJobExceptionTypeEnum, SageMakerJobStepRetryPolicy
from sagemaker.mlops.workflow.steps import ConfigurableRetryStep, StepTypeEnum

from headrace.errors import suggest
from headrace.graph.artifacts import Model
from headrace.graph.component import Port
from headrace.runtime.plan import FILES, PLAN, VALUES, VALUES_FILE
from headrace.targets.commands import file_in_folder
from headrace.targets.profile import step_setting
from headrace.targets.program import DAY, Argument, Job, Unsupported
from headrace.targets.sagemaker.contract import (
    ALL_OUTPUTS,
    ALL_VALUES,
    LONGEST_ARGUMENT,
    MOST_WORDS,
    ROOT,
    URI,
    chunks,
    spread,
    with_plan,
)
from headrace.targets.sagemaker.instances import cluster
from headrace.targets.sagemaker.profile import SageMakerProfile

_WHOLE_PREFIX = {"S3DataType": "S3Prefix", "S3InputMode": "File"}
_LONGEST_HYPERPARAMETER = 2_500
_LONGEST_SECONDS = {"Processing": 9 * DAY, "Training": 28 * DAY}
_START_SECONDS = 600  # beyond a step's timeout, for pulling its image and fetching its inputs
_ERRORS = SageMakerJobExceptionTypeEnum
# Quota and capacity free up as other jobs end. These attempts span five hours.
_RETRY = SageMakerJobStepRetryPolicy(
    [_ERRORS.RESOURCE_LIMIT, _ERRORS.CAPACITY_ERROR, _ERRORS.INTERNAL_ERROR],
    interval_seconds=120,
    backoff_rate=1.2,
    max_attempts=20,
)


class JobStep(ConfigurableRetryStep):  # type: ignore[misc]
    """A job as a step of the SageMaker SDK: a training job if it trains, and else a processing job.

    `place` makes a location in this execution from its parts, and `resolve` gives an argument's text or S3 URI. `turn`
    is the item of the loop that repeats the step, if there is one.
    """

    def __init__(
        self,
        job: Job,
        profile: SageMakerProfile,
        role: Any,
        place: Callable[..., Any],
        resolve: Callable[[Argument], Any],
        depends_on: list[Any],
        turn: Any = None,
    ) -> None:
        self._job = job
        self._profile = profile
        self._place = place
        self._resolve = resolve
        self._turn = [] if turn is None else [turn]
        self.kind = "Training" if job.trains else "Processing"
        super().__init__(
            job.name, StepTypeEnum(self.kind), job.step.name, depends_on=depends_on, retry_policies=[_RETRY]
        )
        self._has_one_output = job.has_named_paths and not job.trains and turn is None
        self.property_files: list[Any] = []  # until another step reads a value
        self._properties = Properties(step_name=job.name, step=self, shape_name=f"Describe{self.kind}JobResponse")
        self._arguments = {"RoleArn": role, **(self._training() if job.trains else self._processing())}
        if job.step.env:
            self._arguments["Environment"] = self._environment()
        if profile.tags:
            self._arguments["Tags"] = profile.tag_list

    @property
    def arguments(self) -> dict[str, Any]:
        return self._arguments

    @property
    def properties(self) -> Any:
        return self._properties

    def to_request(self) -> dict[str, Any]:
        files = {"PropertyFiles": [file.expr for file in self.property_files]} if self.property_files else {}
        return {**super().to_request(), **files}

    def output(self, name: str) -> Any:
        """Give an output as a pipeline variable: an artifact's S3 URI, or a value for a condition."""
        outputs = self._job.step.component.outputs
        if name not in outputs:
            raise Unsupported(
                self._job.step, "sagemaker", f"it has no output '{name}'.{suggest(name, outputs, 'It has')}"
            )
        if outputs[name].is_artifact:
            return self.location(name)
        return self.value(name)

    def value(self, path: str) -> Any:
        """Give what the job's file of values has at a path such as `metrics.auc`, as a pipeline variable."""
        if self._job.trains or self._job.words or self._turn:
            raise Unsupported(self._job.step, "sagemaker", "only a processing step's values can be read.")
        if not self.property_files:
            output = ALL_OUTPUTS if self._has_one_output else ALL_VALUES
            self.property_files.append(PropertyFile(f"{self.name}-values", output, VALUES_FILE))
        return JsonGet(step_name=self.name, property_file=self.property_files[0], json_path=path)

    def location(self, output: str, *turn: Any) -> Any:
        """Give an output's S3 URI. A folder's ends in a slash, since SageMaker takes a URI as a prefix."""
        if self._turn:
            folder = [] if self._job.trains else [_channel(output)]
            return self._place(self.name, *folder, *turn, "")
        if self._has_one_output:
            return joined(self._uri(ALL_OUTPUTS), VALUES_FILE if output == ALL_VALUES else f"{output}/")
        if not self._job.trains:
            return joined(self._uri(output), "")
        if output == ALL_VALUES:
            return self._place(self.name, self.properties.TrainingJobName, "output/output.tar.gz")
        return self.properties.ModelArtifacts.S3ModelArtifacts

    def _uri(self, output: str) -> Any:
        return self.properties.ProcessingOutputConfig.Outputs[output].S3Output.S3Uri

    def _processing(self) -> dict[str, Any]:
        job = self._job
        if self._has_one_output and job.plan.records and self._profile.steps_root:  # its output's URI says both
            job = job.without_records_and_run()
        words: list[Any] = [f"--{FILES}", ROOT] if self._has_one_output else []
        inputs = []
        for argument in job.arguments:
            path = f"{ROOT}/inputs/{argument.name}"
            if job.needs_flag(argument) or not self._has_one_output:
                words += [f"--{argument.flag}", path if argument.is_path else self._resolve(argument)]
            if argument.is_path:
                source = {"S3Uri": self._resolve(argument), "LocalPath": path}
                inputs.append({"InputName": argument.name, "S3Input": source | _WHOLE_PREFIX})
        if self._has_one_output:
            job.plan.artifacts = [port.name for port in job.artifacts]
            outputs = [_output(ALL_OUTPUTS, f"{ROOT}/outputs", self._place(job.name))]
        else:
            outputs = []
            names = {port.name: port.name for port in job.artifacts}
            if not job.words:
                names[VALUES] = ALL_VALUES
            for flag, name in names.items():
                path = f"{ROOT}/outputs/{_channel(name)}"
                words += [f"--{flag}", f"{path}/"]
                outputs.append(_output(name, path, self._place(job.name, _channel(name), *self._turn)))
        if job.words:
            entrypoint = [self._word(job.words[0])]
            words = [self._word(word) for word in job.words[1:]]
        else:
            entrypoint = ["headrace", "step", job.use]
            words = with_plan(job.plan, words)
        self._limit("arguments", len(entrypoint) + len(words), MOST_WORDS)
        entrypoint, words = spread(entrypoint, words)
        self._limit("inputs", len(inputs), 10)
        self._limit("outputs", len(outputs), 10)
        self._limit("characters in its component's name", len(job.use), LONGEST_ARGUMENT)
        if step_setting(self._profile, job.step, "spot") and not self._profile.spot:
            raise Unsupported(job.step, "sagemaker", "only training runs on spot instances.")
        application = {"ImageUri": job.image, "ContainerEntrypoint": entrypoint, "ContainerArguments": words}
        request = {
            "AppSpecification": _without_empty(application),
            "ProcessingResources": {"ClusterConfig": cluster(job.step, self._profile, self.kind)},
            "ProcessingInputs": inputs,
            "ProcessingOutputConfig": outputs and {"Outputs": outputs, **self._output_key()},
            "NetworkConfig": self._network(),
            "StoppingCondition": {"MaxRuntimeInSeconds": self._seconds()},
        }
        return _without_empty(request)

    def _word(self, word: tuple[str | Argument | Port, ...]) -> Any:
        """Write one word of a command whose image has no Headrace."""
        parts = []
        for part in word:
            if isinstance(part, Port):
                parts.append(f"{ROOT}/outputs/{_channel(part.name)}/{file_in_folder(part)}".rstrip("/"))
            elif isinstance(part, Argument):
                parts.append(f"{ROOT}/inputs/{part.name}" if part.is_path else self._resolve(part))
            else:
                parts.append(part)
        self._limit(
            "characters in one argument", sum(len(text) for text in parts if isinstance(text, str)), LONGEST_ARGUMENT
        )
        return "".join(parts) if all(isinstance(text, str) for text in parts) else Join(on="", values=parts)

    def _training(self) -> dict[str, Any]:
        job = self._job
        root = "/opt/ml"
        if [port.type for port in job.artifacts] != [Model]:
            raise Unsupported(
                job.step, "sagemaker", "several workers need a training job, whose only artifact is one Model."
            )
        flags: dict[str, Any] = {"headrace.component": job.use}
        for number, chunk in enumerate(chunks(job.plan.dump(), _LONGEST_HYPERPARAMETER)):
            flags[f"{PLAN}#{number + 1}" if number else PLAN] = chunk
        channels = []
        for argument in job.arguments:
            flags[argument.flag] = f"{root}/input/data/{argument.name}" if argument.is_path else self._resolve(argument)
            if argument.is_path:
                source = {"S3DataType": "S3Prefix", "S3Uri": self._resolve(argument)}
                if job.step.resources.workers > 1:
                    source["S3DataDistributionType"] = "FullyReplicated"
                if not argument.step:
                    flags[URI + argument.flag] = self._resolve(argument)
                channels.append({"ChannelName": argument.name, "DataSource": {"S3DataSource": source}})
        flags |= {
            job.artifacts[0].name: f"{root}/model",
            VALUES: f"{root}/output/data/",
            "checkpoints": f"{root}/checkpoints",
        }
        self._limit("hyperparameters", len(flags), 100)
        self._limit("inputs", len(channels), 20)
        seconds = self._seconds()
        spot = bool(step_setting(self._profile, job.step, "spot"))
        stopping = {"MaxRuntimeInSeconds": seconds}
        if spot:
            stopping["MaxWaitTimeInSeconds"] = seconds + DAY
        request = {
            "AlgorithmSpecification": {"TrainingImage": job.image, "TrainingInputMode": "File"},
            "HyperParameters": flags,
            "InputDataConfig": channels,
            "OutputDataConfig": {"S3OutputPath": self._place(job.name, *self._turn), **self._output_key()},
            **self._network(),
            "CheckpointConfig": {
                "S3Uri": self._place(f"{job.name}.checkpoints", *self._turn),
                "LocalPath": f"{root}/checkpoints",
            },
            "ResourceConfig": cluster(job.step, self._profile, self.kind),
            "StoppingCondition": stopping,
            "EnableManagedSpotTraining": spot,
        }
        return _without_empty(request)

    def _network(self) -> dict[str, Any]:
        profile = self._profile
        settings = {
            "VpcConfig": profile.subnets and {"Subnets": profile.subnets, "SecurityGroupIds": profile.security_groups},
            "EnableNetworkIsolation": profile.network_isolation,
            "EnableInterContainerTrafficEncryption": profile.encrypt_traffic,
        }
        return _without_empty(settings)

    def _output_key(self) -> dict[str, str]:
        return {"KmsKeyId": self._profile.kms_key} if self._profile.kms_key else {}

    def _seconds(self) -> int:
        seconds = self._job.deadline
        if not self._job.step.timeout:
            return seconds
        self._limit("seconds to run, over all attempts,", seconds, _LONGEST_SECONDS[self.kind])
        return min(seconds + _START_SECONDS, _LONGEST_SECONDS[self.kind])

    def _environment(self) -> dict[str, str]:
        step = self._job.step
        self._limit("variables", len(step.env), 100)
        for name, value in step.env.items():
            self._limit(f"characters in the variable {name}", len(value), 512 if self._job.trains else 256)
            if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]{0,255}", name):
                raise Unsupported(step, "sagemaker", f"'{name}' cannot name a variable there.")
        return step.env

    def _limit(self, what: str, number: int, most: int) -> None:
        """Refuse the job if it has more of something than SageMaker allows."""
        if number <= most:
            return
        reason = f"it has {number:,} {what} and SageMaker allows {most:,}."
        if what in ("arguments", "hyperparameters") and (self._job.plan.code or self._job.plan.command):
            reason += " Put its code in an image, with `headrace image build`."
        raise Unsupported(self._job.step, "sagemaker", reason)


def joined(*parts: Any) -> Any:
    """Join texts and pipeline variables into a location. Texts that follow each other are joined at once."""
    values: list[Any] = []
    for part in parts:
        if values and isinstance(values[-1], str) and isinstance(part, str):
            values[-1] += f"/{part}"
        else:
            values.append(part)
    return Join(on="/", values=values)


def _output(name: str, path: str, uri: Any) -> dict[str, Any]:
    return {"OutputName": name, "S3Output": {"S3Uri": uri, "LocalPath": path, "S3UploadMode": "EndOfJob"}}


def _channel(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _without_empty(request: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in request.items() if value}
