"""Runs on SageMaker: pipeline executions, their jobs, what those wrote to S3, and their logs in CloudWatch."""

import heapq
import json
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from botocore.config import Config
from botocore.exceptions import ClientError

from headrace import events
from headrace.errors import HeadraceError, listing
from headrace.graph.values import as_text
from headrace.runtime.failures import Failure
from headrace.runtime.plan import CHECK, PLAN, POSITIONS, RUN_ID, VALUES_FILE
from headrace.runtime.records import RunRecord, RunStatus, StepStatus
from headrace.storage.downloads import unpack
from headrace.storage.files import natural_order
from headrace.storage.paths import BucketPath
from headrace.storage.store import THREADS, in_parallel
from headrace.targets.run_jobs import (
    WHEN_IS_FALSE,
    JobRun,
    JobSpec,
    add_steps,
    complete_jobs,
    noting_gap,
    own_error,
    plan_in,
)
from headrace.targets.run_outputs import as_values, from_bucket, read_object, store_of
from headrace.targets.runs import MARK, Names, RunReader, seconds_between, time_text
from headrace.targets.sagemaker.contract import ALL_VALUES, output_uris, step_flags

_ARN = re.compile(r"arn:aws[a-z-]*:sagemaker:[a-z0-9-]*:\d{12}:pipeline/([^/]+)/execution/([^/]+)")
_ENDS: dict[str, RunStatus] = {
    "Succeeded": "succeeded",
    "Failed": "failed",
    "CompletedWithFailures": "failed",
    "Stopped": "interrupted",
}
_STATUSES: dict[str, StepStatus] = {"Starting": "pending", "Succeeded": "ran", "Failed": "failed", "Stopped": "failed"}
_BEFORE_TRAINING = ("Pending", "Starting", "LaunchingMLInstances", "PreparingTrainingStack", "Interrupted")
_PAGE = 100
# Its list and describe calls allow only a few a second.
_PATIENT = Config(retries={"mode": "standard", "max_attempts": 10}, max_pool_connections=4 * THREADS)


class SageMakerReader(RunReader):
    """Reads the executions in the account and region of a boto3 session."""

    def __init__(self, session: Any) -> None:
        self._sagemaker = session.client("sagemaker", config=_PATIENT)
        self._logs = session.client("logs", config=_PATIENT)

    def ids(self) -> Iterator[str]:
        """Merge the executions of all our pipelines, which can be listed only for one at a time."""
        pipelines = [summary["PipelineName"] for summary in self._all("list_pipelines", "PipelineSummaries")]
        is_ours: dict[str, bool] = {}
        closed: list[str] = []

        def opened(pipeline: str) -> Iterator[tuple[Any, str, str]]:
            order = {"SortBy": "CreationTime", "SortOrder": "Descending"}
            executions = self._all(
                "list_pipeline_executions", "PipelineExecutionSummaries", PipelineName=pipeline, **order
            )
            try:
                return while_ours(pipeline, chain(list(islice(executions, 1)), executions))
            except ClientError as error:  # a role may be kept to its own team's pipelines
                if not error.response["Error"]["Code"].startswith(("AccessDenied", "ResourceNotFound")):
                    raise
                closed.append(pipeline)
                return iter(())

        def while_ours(pipeline: str, executions: Iterator[dict[str, Any]]) -> Iterator[tuple[Any, str, str]]:
            for summary in executions:
                yield summary["StartTime"], summary["PipelineExecutionArn"], pipeline
                if not is_ours[pipeline]:
                    return

        listings = in_parallel(opened, pipelines, "listing runs")
        if closed:
            events.warn(f"SageMaker refuses to list the runs of {listing(sorted(closed))}.")
        for _, arn, pipeline in heapq.merge(*listings, reverse=True):
            if pipeline not in is_ours:
                definition = self._sagemaker.describe_pipeline(PipelineName=pipeline)["PipelineDefinition"]
                is_ours[pipeline] = PLAN in definition or MARK in definition
            if is_ours[pipeline]:
                yield arn

    def read(self, run: str, thorough: bool) -> RunRecord | None:
        arn = _ARN.fullmatch(run)
        if not arn:
            return None
        try:
            execution = self._sagemaker.describe_pipeline_execution(PipelineExecutionArn=run)
        except ClientError as error:
            if error.response["Error"]["Code"].startswith("ResourceNotFound"):
                return None
            raise
        text = self._sagemaker.describe_pipeline_definition_for_execution(PipelineExecutionArn=run)
        definition = _Definition(json.loads(text["PipelineDefinition"]))
        given = self._all("list_pipeline_parameters_for_execution", "PipelineParameters", PipelineExecutionArn=run)
        values = definition.defaults | {parameter["Name"]: parameter["Value"] for parameter in given}
        state = _ENDS.get(execution["PipelineExecutionStatus"], "running")
        names = definition.names
        ended = None if state == "running" else execution.get("LastModifiedTime")
        record = RunRecord(
            run,
            names.pipeline or arn[1],
            state,
            time_text(execution.get("CreationTime")),
            seconds_between(execution.get("CreationTime"), ended),
            names.values("params", values),
            names.outputs,
            error=execution.get("FailureReason"),
        )
        known = {f"Parameters.{name}": value for name, value in values.items()}
        jobs = self._jobs(record, definition, known | {"Execution.PipelineExecutionId": arn[2]})
        complete_jobs(record, arn[2], definition.specs, jobs, thorough)
        add_steps(record, definition.specs, jobs, names)
        return record

    def _jobs(self, run: RunRecord, definition: "_Definition", known: dict[str, Any]) -> list[JobRun]:
        """List an execution's jobs, each by its last attempt. `known` has the values of the definition's variables."""
        entries = self._all("list_pipeline_execution_steps", "PipelineExecutionSteps", PipelineExecutionArn=run.id)
        latest: dict[tuple[str, int | None], dict[str, Any]] = {}
        skipped: list[str] = []
        checks: list[JobRun] = []
        for entry in sorted(entries, key=lambda listed: listed.get("AttemptCount", 0)):
            name = entry["StepName"]
            iteration = entry.get("IterationContext")
            metadata = entry.get("Metadata", {})
            outcome = metadata.get("Condition", {}).get("Outcome")
            if outcome == "True" and name in definition.checks.values():
                checks.append(JobRun(name, "ran"))
            elif name in definition.checks:
                error = metadata.get("Fail", {}).get("ErrorMessage") or entry.get("FailureReason") or "it failed."
                checks.append(
                    JobRun(definition.checks[name], "failed", error=Failure("", error).traced_to_check().error)
                )
            elif outcome == "False":
                skipped += definition.branches.get(name, [])
            elif iteration and iteration["ParentStepName"] in definition.loops:
                item = iteration.get("Item", "").strip('"')  # our items are the turns' numbers
                turn = int(item) if item.isdecimal() else iteration["Index"]
                latest[definition.loops[iteration["ParentStepName"]], turn] = entry
            elif name in definition.loops or name in definition.steps:
                latest[definition.loops.get(name, name), None] = entry

        def job_run(key: tuple[str, int | None]) -> JobRun:
            name, turn = key
            return self._job(run, definition.steps[name], turn, latest[key], known | {"ForEach.CurrentItem": turn})

        jobs = in_parallel(job_run, latest, "reading jobs")
        return jobs + checks + [JobRun(name, "skipped", WHEN_IS_FALSE) for name in skipped]

    def _job(
        self, run: RunRecord, step: dict[str, Any], turn: int | None, entry: dict[str, Any], known: dict[str, Any]
    ) -> JobRun:
        """Make the job of one entry in an execution's list of steps. `step` is its part of the definition."""
        kind = step["Type"]
        state = entry["StepStatus"]
        job = JobRun(step["Name"], _STATUSES.get(state, "running"), turn=turn)
        job.seconds = seconds_between(entry.get("StartTime"), entry.get("EndTime"))
        job.attempts = entry.get("AttemptCount") or 1
        if job.status == "failed":
            job.error = entry.get("FailureReason") or f"it {'was stopped' if state == 'Stopped' else 'failed'}."
        arn = entry.get("Metadata", {}).get(f"{kind}Job", {}).get("Arn")
        if not arn:
            return job
        name = arn.rpartition("/")[2]
        job.log = partial(self._log, kind, name)
        if job.status == "ran" and kind == "Processing":  # the usual case takes no further call
            outputs = step["Arguments"].get("ProcessingOutputConfig", {}).get("Outputs", [])
            artifacts = plan_in(step_flags(step["Arguments"]["AppSpecification"])).get("artifacts", [])
            for output, uri in output_uris(outputs, artifacts, partial(_resolved, known=known)).items():
                if output == ALL_VALUES:
                    job.read_values = partial(_values, f"{uri}/{VALUES_FILE}")
                else:
                    job.add_artifact(output, uri, from_bucket(uri))
            return job
        with noting_gap(run.gaps, f"the job {name}"):
            described = self._describe(kind, name)
            if job.status == "ran":
                uri = described["ModelArtifacts"]["S3ModelArtifacts"]
                flags = step["Arguments"]["HyperParameters"]
                output = next((flag for flag, value in flags.items() if value == "/opt/ml/model"), "model")
                job.add_artifact(output, uri, partial(_unpacked, uri))
                job.read_values = partial(_training_values, f"{uri.rpartition('/')[0]}/output.tar.gz")
            else:
                _explain(job, kind, described)
        return job

    def _describe(self, kind: str, name: str) -> dict[str, Any]:
        return dict(getattr(self._sagemaker, f"describe_{kind.lower()}_job")(**{f"{kind}JobName": name}))

    def _log(self, kind: str, name: str) -> Iterator[str]:
        """Read a job's log from CloudWatch. An ARN may have its name in lower case, and its streams do not."""
        group = f"/aws/sagemaker/{kind}Jobs"
        prefix = self._describe(kind, name)[f"{kind}JobName"] + "/"
        pages = self._logs.get_paginator("describe_log_streams").paginate(
            logGroupName=group, logStreamNamePrefix=prefix
        )
        try:
            streams = sorted(
                (stream["logStreamName"] for page in pages for stream in page["logStreams"]), key=natural_order
            )
        except self._logs.exceptions.ResourceNotFoundException:
            streams = []
        if not streams:
            raise HeadraceError(f"CloudWatch has no log of the job {prefix[:-1]}: it never started, or that expired.")
        for stream in streams:
            if len(streams) > 1:
                yield f"--- {stream.removeprefix(prefix)}"
            token: dict[str, str] = {}
            while True:  # a page may be empty before the last, which repeats its token
                page = self._logs.get_log_events(logGroupName=group, logStreamName=stream, startFromHead=True, **token)
                for event in page["events"]:
                    yield from event["message"].removesuffix("\n").split("\n")
                if page["nextForwardToken"] == token.get("nextToken"):
                    break
                token = {"nextToken": page["nextForwardToken"]}

    def _all(self, operation: str, key: str, **arguments: Any) -> Iterator[dict[str, Any]]:
        pages = self._sagemaker.get_paginator(operation).paginate(**arguments, PaginationConfig={"PageSize": _PAGE})
        return (item for page in pages for item in page.get(key, []))


class _Definition:
    """The jobs in a pipeline's definition, and the conditions and loops that they lie in."""

    def __init__(self, content: dict[str, Any]) -> None:
        self.defaults = {item["Name"]: item["DefaultValue"] for item in content["Parameters"] if "DefaultValue" in item}
        self.names = Names.load(content["Steps"][0].get("Description"))
        self.steps: dict[str, dict[str, Any]] = {}
        self.loops: dict[str, str] = {}  # the job that each repeats
        self.branches: dict[str, list[str]] = {}
        self.checks: dict[str, str] = {}  # by its Fail step, the Condition that stands for a `stop_if`
        self.specs: list[JobSpec] = []
        self._add(content["Steps"], [])
        for spec in self.specs:
            spec.needs = [self.loops.get(need, need) for need in spec.needs]

    def _add(self, steps: list[dict[str, Any]], outer_needs: list[str]) -> None:
        for step in steps:
            name = step["Name"]
            arguments = step.get("Arguments", {})
            before = len(self.specs)
            needs = [need if isinstance(need, str) else need["Step"] for need in step.get("DependsOn", [])]
            if step["Type"] == "Condition" and arguments.get("ElseSteps"):
                self.checks[arguments["ElseSteps"][0]["Name"]] = name
                self.specs.append(JobSpec(name, step.get("DisplayName") or name, needs))
            elif step["Type"] == "Condition":
                self._add(arguments["IfSteps"], [])
                self.branches[name] = [spec.name for spec in self.specs[before:]]
            elif step["Type"] == "ForEach":
                self._add(arguments["ForEachBody"], needs)
                self.loops[name] = arguments["ForEachBody"][0]["Name"]
            elif step["Type"] in ("Processing", "Training"):
                flags = sorted(arguments.get("HyperParameters", {}).items(), key=lambda item: natural_order(item[0]))
                words = [word for flag, value in flags for word in (f"--{flag.partition('#')[0]}", value)]
                words = words or step_flags(arguments.get("AppSpecification", {}))
                plan = plan_in(words)
                if plan.get("step") and f"--{RUN_ID}" not in words:  # its record goes beside its output
                    output = arguments["ProcessingOutputConfig"]["Outputs"][0]
                    plan["records"] = output["S3Output"]["S3Uri"]["Std:Join"]["Values"][0]
                self.steps[name] = step
                self.specs.append(JobSpec(name, step.get("DisplayName") or name, outer_needs + needs, plan))


def _resolved(expression: Any, known: dict[str, Any]) -> str:
    """Work out an expression in a pipeline's definition, as SageMaker did."""
    match expression:
        case {"Get": name}:
            return as_text(known[name])
        case {"Std:Join": join}:
            return str(join["On"]).join(_resolved(part, known) for part in join["Values"])
    return as_text(expression)


def _explain(job: JobRun, kind: str, described: dict[str, Any]) -> None:
    """Add to a job why it failed, or has not begun."""
    reason = described.get("FailureReason", "")
    secondary = described.get("SecondaryStatus", "")
    if job.status != "failed":
        if secondary in _BEFORE_TRAINING or (kind == "Processing" and "ProcessingStartTime" not in described):
            last = (described.get("SecondaryStatusTransitions") or [{}])[-1]
            job.status = "pending"
            job.reason = last.get("StatusMessage") or "it waits for an instance"
    elif described[f"{kind}JobStatus"] == "Stopped":
        job.error = f"it was stopped: {secondary}." if secondary.endswith("Exceeded") else reason or "it was stopped."
    elif reason.startswith("AlgorithmError"):  # the container ended by itself
        own_words = own_error(described.get("ExitMessage", ""))
        match = re.fullmatch(r"AlgorithmError: (.+), exit code: [12]", reason, re.DOTALL)
        if match and kind == "Training" and not own_words:
            own_words = match[1]
        job.error = own_words or reason
        job.ended_by_itself = not (own_words or re.search(r"exit code: (?![12]$)", reason))
    else:
        job.error = reason or job.error


def _values(uri: str) -> dict[str, Any]:
    return _own_values(as_values(read_object(store_of(uri), BucketPath.parse(uri).key)))


def _training_values(uri: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        return _own_values(as_values((_unpacked(uri, Path(scratch)) / VALUES_FILE).read_bytes()))


def _own_values(values: dict[str, Any]) -> dict[str, Any]:
    """Leave out the values that a step writes for SageMaker itself."""
    return {name: value for name, value in values.items() if name not in (POSITIONS, CHECK)}


def _unpacked(uri: str, folder: Path) -> Path:
    archive = from_bucket(uri, ".tar.gz")(folder)
    return unpack(archive, folder / "unpacked")
