"""SageMaker's and EventBridge Scheduler's APIs, through boto3."""

import json
from typing import Any

import boto3
from botocore.exceptions import ClientError

from headrace.targets.client import Client, Progress, Scheduled, Started
from headrace.targets.compiler import Compiled
from headrace.targets.profile import Profile
from headrace.targets.sagemaker.runs import DESCRIPTION, parameter_list

_ENDS = {"Succeeded": True, "Failed": False, "Stopped": False}


class PlatformClient(Client):
    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        session = boto3.Session(region_name=profile.region)
        self._sagemaker, self._scheduler = session.client("sagemaker"), session.client("scheduler")

    def start(self, compiled: Compiled, values: dict[str, Any]) -> Started:
        parameters = parameter_list(compiled.program, values)
        name, region = self._upload(compiled), self._sagemaker.meta.region_name
        arn = self._sagemaker.start_pipeline_execution(PipelineName=name, PipelineParameters=parameters)[
            "PipelineExecutionArn"
        ]
        # An execution's own page lies inside a Studio domain, which is not known here.
        return Started(arn, f"https://{region}.console.aws.amazon.com/sagemaker/home?region={region}#/studio")

    def progress(self, run: str) -> Progress:
        found = self._sagemaker.describe_pipeline_execution(PipelineExecutionArn=run)
        state = found["PipelineExecutionStatus"]
        return Progress(state, _ENDS.get(state), found.get("FailureReason", ""))

    def put_schedule(self, compiled: Compiled) -> None:
        self._upload(compiled)
        schedule = json.loads(compiled.files["schedule.json"])
        exists = _exists(self._scheduler.get_schedule, Name=schedule["Name"])
        (self._scheduler.update_schedule if exists else self._scheduler.create_schedule)(**schedule)

    def schedules(self) -> list[Scheduled]:
        pages = self._scheduler.get_paginator("list_schedules").paginate(GroupName="default")
        found = (self._scheduler.get_schedule(Name=each["Name"]) for page in pages for each in page["Schedules"])
        return [
            Scheduled(
                each["Name"], each["ScheduleExpression"], each["ScheduleExpressionTimezone"], each["State"] != "ENABLED"
            )
            for each in found
            if each.get("Description") == DESCRIPTION
        ]

    def delete_schedule(self, name: str) -> None:
        self._scheduler.delete_schedule(Name=name)

    def _upload(self, compiled: Compiled) -> str:
        name, role = compiled.program.name, self.profile.need("role", "working with SageMaker")
        self.profile.need("storage_root", "working with SageMaker")
        exists = _exists(self._sagemaker.describe_pipeline, PipelineName=name)
        put = self._sagemaker.update_pipeline if exists else self._sagemaker.create_pipeline
        put(PipelineName=name, PipelineDefinition=json.dumps(json.loads(compiled.files["pipeline.json"])), RoleArn=role)
        return name


def _exists(describe: Any, **name: str) -> bool:
    try:
        describe(**name)
    except ClientError as error:
        if error.response["Error"]["Code"].startswith(("ResourceNotFound", "ValidationException")):
            return False
        raise
    return True
