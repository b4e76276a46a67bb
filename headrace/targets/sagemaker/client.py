"""Starting SageMaker pipelines, by hand or from an EventBridge Scheduler schedule, through boto3.

The request for a schedule is written offline, since `headrace compile` saves it as a file.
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

_DESCRIPTION = "Made by Headrace."
_LONGEST_PARAMETER = 1_024
_ENDS = {"Succeeded": True, "Failed": False, "Stopped": False, "CompletedWithFailures": False}
_FOR = " For "
_LONGEST_DESCRIPTION = 3_072


class SageMakerClient(Client[SageMakerProfile]):
    """Keeps a pipeline in SageMaker, and its schedule in EventBridge Scheduler."""

    def __init__(self, profile: SageMakerProfile) -> None:
        super().__init__(profile)
        self._session = boto3.Session(region_name=profile.region)
        self._sagemaker = self._session.client("sagemaker")
        self._scheduler = self._session.client("scheduler")

    def start(self, compiled: Compiled[SageMakerProfile], values: dict[str, Any]) -> Started:
        parameters = _parameter_list(compiled.program, values)
        name = compiled.program.name
        name = self._upload(compiled, name_beside_schedule(name) if self._may_be_scheduled(name) else name)
        execution = self._sagemaker.start_pipeline_execution(PipelineName=name, PipelineParameters=parameters)
        region = self._sagemaker.meta.region_name
        # An execution's own page lies inside a Studio domain, which is not known here.
        link = f"https://{region}.console.aws.amazon.com/sagemaker/home?region={region}#/studio"
        return Started(execution["PipelineExecutionArn"], link)

    def progress(self, run: str) -> Progress:
        execution = self._sagemaker.describe_pipeline_execution(PipelineExecutionArn=run)
        state = execution["PipelineExecutionStatus"]
        return Progress(state, _ENDS.get(state), execution.get("FailureReason", ""))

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
        schedule = json.loads(compiled.files["schedule.json"]) | {"Description": _DESCRIPTION + _FOR + locations}
        exists = _exists(self._scheduler.get_schedule, Name=schedule["Name"])
        put = self._scheduler.update_schedule if exists else self._scheduler.create_schedule
        put(**schedule)

    def schedules(self) -> list[Scheduled]:
        pages = self._scheduler.get_paginator("list_schedules").paginate(GroupName="default")
        schedules = (
            self._scheduler.get_schedule(Name=schedule["Name"]) for page in pages for schedule in page["Schedules"]
        )
        return [
            Scheduled(
                schedule["Name"],
                schedule["ScheduleExpression"],
                schedule["ScheduleExpressionTimezone"],
                schedule["State"] != "ENABLED",
                schedule["Description"].partition(_FOR)[2],
            )
            for schedule in schedules
            if schedule.get("Description", "").startswith(_DESCRIPTION)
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
        problem = unpullable(compiled.program, self._sagemaker.meta.region_name)
        if problem:
            raise UsageError(problem)
        content = json.loads(compiled.files["pipeline.json"])
        # On a step, since an execution keeps its own definition, and not the pipeline's description.
        content["Steps"][0]["Description"] = Names.of(compiled.program).dump(_LONGEST_DESCRIPTION)
        request = {"PipelineName": name, "PipelineDefinition": json.dumps(content), "RoleArn": role}
        tags = {"Tags": self.profile.tag_list} if self.profile.tags else {}
        if _exists(self._sagemaker.describe_pipeline, PipelineName=name):
            arn = self._sagemaker.update_pipeline(**request)["PipelineArn"]
            if tags:
                self._sagemaker.add_tags(ResourceArn=arn, **tags)
        else:
            self._sagemaker.create_pipeline(**request, **tags)
        return name


def schedule_request(program: Program[SageMakerProfile], schedule: Schedule) -> dict[str, Any]:
    """Write the arguments of the Scheduler's `create_schedule`."""
    profile = program.profile
    role = profile.need("role", "a schedule on SageMaker")
    region = profile.need("region", "a schedule on SageMaker")
    profile.need("storage_root", "a schedule on SageMaker")
    _, partition, _, _, account, _ = role.split(":", 5)
    values = _parameter_list(program, schedule.values)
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
        "Description": _DESCRIPTION,
        "ScheduleExpression": schedule.cron,
        "ScheduleExpressionTimezone": schedule.spec.timezone,
        "FlexibleTimeWindow": {"Mode": "OFF"},
        "State": "DISABLED" if schedule.spec.paused else "ENABLED",
        "Target": target | {"RoleArn": profile.scheduler_role or role},
    }


def _parameter_list(program: Program[SageMakerProfile], values: dict[str, Any]) -> list[dict[str, str]]:
    """Write a run's values. Each becomes an argument, and one that is too long would fail a job once it started."""
    by_name = {parameter.name: parameter for parameter in program.parameters.values()}
    for name, value in values.items():
        most = _LONGEST_PARAMETER if name not in by_name or by_name[name].mounted else LONGEST_ARGUMENT
        length = len(as_text(value))
        if length > most:
            raise UsageError(
                f"parameter '{name}' takes {length:,} characters, and SageMaker passes at most {most} when a run "
                "starts. Make it the parameter's default in the pipeline, or compile with -p."
            )
    return [{"Name": name, "Value": as_text(value)} for name, value in values.items()]


def _exists(describe: Any, **name: str) -> bool:
    try:
        describe(**name)
    except ClientError as error:
        if error.response["Error"]["Code"].startswith(("ResourceNotFound", "ValidationException")):
            return False
        raise
    return True
