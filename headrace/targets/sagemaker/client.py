"""Client.

Starting a SageMaker pipeline: a run's parameters, and an EventBridge Scheduler schedule.

SageMaker's and EventBridge Scheduler's APIs, through boto3.
"""

import json
from typing import Any

import boto3
from botocore.exceptions import ClientError

from headrace.errors import UsageError
from headrace.graph.values import as_text
from headrace.targets.client import Client, Progress, Scheduled, Started, name_beside_schedule
from headrace.targets.program import TICK, Compiled, Program, Schedule
from headrace.targets.runs import Names
from headrace.targets.sagemaker.contract import LONGEST_ARGUMENT
from headrace.targets.sagemaker.profile import SageMakerProfile, unpullable
from headrace.targets.sagemaker.reader import SageMakerReader

DESCRIPTION = "Made by Headrace."
_MAX_PARAMETER = 1_024


def parameter_list(program: Program[SageMakerProfile], values: dict[str, Any]) -> list[dict[str, str]]:
    """Values for a run. Each becomes an argument, and one that is too long would fail the job once it started."""
    by_name = {each.name: each for each in program.parameters.values()}
    for name, value in values.items():
        most = _MAX_PARAMETER if name not in by_name or by_name[name].mounted else LONGEST_ARGUMENT
        if (length := len(as_text(value))) > most:
            raise UsageError(
                f"parameter '{name}' takes {length:,} characters, and SageMaker passes at most {most} when a run "
                "starts. Make it the parameter's default in the pipeline, or compile with -p."
            )
    return [{"Name": name, "Value": as_text(value)} for name, value in values.items()]


def schedule_request(program: Program[SageMakerProfile], schedule: Schedule) -> dict[str, Any]:
    """The arguments of the Scheduler's `create_schedule`."""
    profile = program.profile
    role, region = profile.need("role", "a schedule on SageMaker"), profile.need("region", "a schedule on SageMaker")
    profile.need("storage_root", "a schedule on SageMaker")
    _, partition, _, _, account, _ = role.split(":", 5)
    values = parameter_list(program, schedule.values)
    target: dict[str, Any] = {"Arn": f"arn:{partition}:sagemaker:{region}:{account}:pipeline/{program.name}"}
    if program.uses_tick:  # the scheduled time is filled in only in a universal target's input
        tick = "<aws.scheduler.scheduled-time>"
        request = {
            "PipelineName": program.name,
            "ClientRequestToken": f"headrace-tick-{program.name}-{tick}",
            "PipelineParameters": [*values, {"Name": TICK, "Value": tick}],
        }
        target = {
            "Arn": f"arn:{partition}:scheduler:::aws-sdk:sagemaker:startPipelineExecution",
            "Input": json.dumps(request),
        }
    elif values:
        target["SageMakerPipelineParameters"] = {"PipelineParameterList": values}
    return {
        "Name": program.name,
        "Description": DESCRIPTION,
        "ScheduleExpression": schedule.cron,
        "ScheduleExpressionTimezone": schedule.spec.timezone,
        "FlexibleTimeWindow": {"Mode": "OFF"},
        "State": "DISABLED" if schedule.spec.paused else "ENABLED",
        "Target": target | {"RoleArn": profile.scheduler_role or role},
    }


_ENDS = {"Succeeded": True, "Failed": False, "Stopped": False, "CompletedWithFailures": False}
_FOR = " For "
_LONGEST_DESCRIPTION = 3_072


class SageMakerClient(Client[SageMakerProfile]):
    def __init__(self, profile: SageMakerProfile) -> None:
        super().__init__(profile)
        self._session = session = boto3.Session(region_name=profile.region)
        self._sagemaker, self._scheduler = session.client("sagemaker"), session.client("scheduler")

    def start(self, compiled: Compiled[SageMakerProfile], values: dict[str, Any]) -> Started:
        parameters = parameter_list(compiled.program, values)
        name, region = compiled.program.name, self._sagemaker.meta.region_name
        name = self._upload(compiled, name_beside_schedule(name) if self._may_be_scheduled(name) else name)
        arn = self._sagemaker.start_pipeline_execution(PipelineName=name, PipelineParameters=parameters)[
            "PipelineExecutionArn"
        ]
        # An execution's own page lies inside a Studio domain, which is not known here.
        return Started(arn, f"https://{region}.console.aws.amazon.com/sagemaker/home?region={region}#/studio")

    def progress(self, run: str) -> Progress:
        found = self._sagemaker.describe_pipeline_execution(PipelineExecutionArn=run)
        state = found["PipelineExecutionStatus"]
        return Progress(state, _ENDS.get(state), found.get("FailureReason", ""))

    def runs(self) -> SageMakerReader:
        return SageMakerReader(self._session)

    def stop(self, run: str) -> None:
        self._sagemaker.stop_pipeline_execution(PipelineExecutionArn=run)

    def delete_run(self, run: str) -> None:
        """An execution cannot be deleted by itself. It goes with its pipeline."""

    def delete_pipeline(self, name: str) -> None:
        if _exists(self._sagemaker.describe_pipeline, PipelineName=name):
            self._sagemaker.delete_pipeline(PipelineName=name)

    def put_schedule(self, compiled: Compiled[SageMakerProfile], locations: str) -> None:
        self._upload(compiled, compiled.program.name)
        schedule = json.loads(compiled.files["schedule.json"]) | {"Description": DESCRIPTION + _FOR + locations}
        exists = _exists(self._scheduler.get_schedule, Name=schedule["Name"])
        (self._scheduler.update_schedule if exists else self._scheduler.create_schedule)(**schedule)

    def schedules(self) -> list[Scheduled]:
        pages = self._scheduler.get_paginator("list_schedules").paginate(GroupName="default")
        found = (self._scheduler.get_schedule(Name=each["Name"]) for page in pages for each in page["Schedules"])
        return [
            Scheduled(
                each["Name"],
                each["ScheduleExpression"],
                each["ScheduleExpressionTimezone"],
                each["State"] != "ENABLED",
                each["Description"].partition(_FOR)[2],
            )
            for each in found
            if each.get("Description", "").startswith(DESCRIPTION)
        ]

    def delete_schedule(self, name: str) -> None:
        self._scheduler.delete_schedule(Name=name)

    def _may_be_scheduled(self, name: str) -> bool:
        try:
            return _exists(self._scheduler.get_schedule, Name=name)
        except ClientError as error:
            if not error.response["Error"]["Code"].startswith("AccessDenied"):
                raise
            return True

    def _upload(self, compiled: Compiled[SageMakerProfile], name: str) -> str:
        role = self.profile.need("role", "working with SageMaker")
        self.profile.need("storage_root", "working with SageMaker")
        if problem := unpullable(compiled.program, self._sagemaker.meta.region_name):
            raise UsageError(problem)
        content = json.loads(compiled.files["pipeline.json"])
        # On a step, since an execution keeps its own definition, and not the pipeline's description.
        content["Steps"][0]["Description"] = Names.of(compiled.program).dump(_LONGEST_DESCRIPTION)
        definition = json.dumps(content)
        request, tags = (
            {"PipelineName": name, "PipelineDefinition": definition, "RoleArn": role},
            self.profile.tag_list,
        )
        if not _exists(self._sagemaker.describe_pipeline, PipelineName=name):
            self._sagemaker.create_pipeline(**request, **({"Tags": tags} if tags else {}))
        elif (arn := self._sagemaker.update_pipeline(**request)["PipelineArn"]) and tags:
            self._sagemaker.add_tags(ResourceArn=arn, Tags=tags)
        return name


def _exists(describe: Any, **name: str) -> bool:
    try:
        describe(**name)
    except ClientError as error:
        if error.response["Error"]["Code"].startswith(("ResourceNotFound", "ValidationException")):
            return False
        raise
    return True
