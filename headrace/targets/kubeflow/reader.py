"""Runs on Kubeflow Pipelines.

Its API has a run's definition, its states and its logs. It tells neither values nor artifacts, so those come from the
steps' records and logs.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from kfp_server_api.exceptions import ApiException

from headrace.errors import HeadraceError, shorten
from headrace.runtime.flags import UNSET
from headrace.runtime.records import RunRecord, RunStatus, StepStatus
from headrace.storage.store import TIMEOUT_SECONDS
from headrace.targets.kubeflow.contract import CLASSIFICATION, SCALARS
from headrace.targets.kubernetes.nodes import STATUSES, Node, job_run, nodes_of, pod_name
from headrace.targets.run_jobs import WHEN_IS_FALSE, JobRun, JobSpec, add_steps, complete_jobs, plan_in
from headrace.targets.run_outputs import from_bucket
from headrace.targets.runs import Names, RunReader, seconds_between, time_text

_PAGE = 100
_ENDS: dict[str, RunStatus] = {
    "SUCCEEDED": "succeeded",
    "SKIPPED": "succeeded",
    "FAILED": "failed",
    "CANCELED": "interrupted",
}
_STATES: dict[str, StepStatus] = {
    "SUCCEEDED": "ran",
    "SKIPPED": "skipped",
    "FAILED": "failed",
    "CANCELED": "failed",
    "RUNNING": "running",
    "CANCELING": "running",
}


@dataclass
class _TaskLayout:
    """Where the task of one job lies in a compiled pipeline, and what it gives."""

    conditions: list[str]  # the keys of the conditions that it lies in
    loop: str  # the key of the loop that it lies in, if any
    artifacts: dict[str, str]  # the extension of each, where it is a file
    has_outputs: bool

    @property
    def blocks(self) -> list[str]:
        """The keys of all conditions and loops around the task."""
        return [*self.conditions, *filter(None, [self.loop])]


class _Definition:
    """The jobs, parameters and outputs in a compiled pipeline. `description` may hold its `Names`."""

    def __init__(self, content: dict[str, Any], description: str) -> None:
        spec = content.get("pipeline_spec", content)  # one with Kubernetes settings has two parts
        self._spec = spec
        self.names = Names.load(description)
        self.name: str = self.names.pipeline or spec.get("pipelineInfo", {}).get("name", "")
        root = spec.get("root", {})
        parameters = root.get("inputDefinitions", {}).get("parameters", {})
        self.defaults = {name: item["defaultValue"] for name, item in parameters.items() if "defaultValue" in item}
        self.unset = {name for name, item in parameters.items() if "-1 leaves it unset" in item.get("description", "")}
        self.specs: list[JobSpec] = []
        self.tasks: dict[str, _TaskLayout] = {}  # by key, which is the job's name
        self._add(root.get("dag", {}), [], "", [])
        self.is_ours = bool(self.names.pipeline) or any(item.plan for item in self.specs)
        self.sources = self.names.outputs or self._declared_outputs(root.get("dag", {}).get("outputs", {}))

    def _add(self, dag: dict[str, Any], conditions: list[str], loop: str, outer_needs: list[str]) -> None:
        """Add the jobs of a DAG, which lies in these conditions and this loop."""
        tasks = dag.get("tasks", {})
        for key, task in tasks.items():
            component = self._spec["components"][task["componentRef"]["name"]]
            needs = outer_needs + [job for need in task.get("dependentTasks", []) for job in self._jobs_in(need, tasks)]
            if "dag" in component:
                is_condition = "condition" in task.get("triggerPolicy", {})
                inner = key if "parameterIterator" in task else loop
                self._add(component["dag"], [*conditions, key] if is_condition else conditions, inner, needs)
                continue
            plan = plan_in(self._container(component).get("args", []))
            step = task.get("taskInfo", {}).get("name", key)
            outputs = component.get("outputDefinitions", {})
            artifacts = {
                self.names.port(step, name): ".html"
                if artifact["artifactType"].get("schemaTitle") == "system.HTML"
                else ""
                for name, artifact in outputs.get("artifacts", {}).items()
                if name not in (SCALARS, CLASSIFICATION)
            }
            has_outputs = bool(artifacts or outputs.get("parameters", {}).keys() - {"headrace_done"})
            self.specs.append(JobSpec(key, step, needs, plan))
            self.tasks[key] = _TaskLayout(conditions, loop, artifacts, has_outputs)

    def _container(self, component: dict[str, Any]) -> dict[str, Any]:
        executors = self._spec.get("deploymentSpec", {}).get("executors", {})
        return dict(executors.get(component.get("executorLabel"), {}).get("container", {}))

    def _jobs_in(self, key: str, tasks: dict[str, Any]) -> list[str]:
        """List the jobs that a task stands for, since one may wait for a whole loop."""
        component = self._spec["components"][tasks[key]["componentRef"]["name"]]
        if "dag" not in component:
            return [key]
        inner = component["dag"].get("tasks", {})
        return [job for inner_key in inner for job in self._jobs_in(inner_key, inner)]

    def _declared_outputs(self, outputs: dict[str, Any]) -> dict[str, list[Any]]:
        steps = {spec.name: spec.step for spec in self.specs}
        selectors = {
            name: selector.get("valueFromParameter", {}) for name, selector in outputs.get("parameters", {}).items()
        }
        selectors |= {name: selector["artifactSelectors"][0] for name, selector in outputs.get("artifacts", {}).items()}
        return {
            name: [
                steps[selector["producerSubtask"]],
                selector.get("outputParameterKey") or selector["outputArtifactKey"],
            ]
            for name, selector in selectors.items()
            if selector.get("producerSubtask") in steps
        }


class KubeflowReader(RunReader):
    """Asks Kubeflow's API for plain JSON, since the SDK has no call for logs or for a run's workflow."""

    def __init__(self, api: Any, host: str, namespace: str | None) -> None:
        self._api = api
        self._host = host
        self._namespace = namespace
        self._version = cache(self._read_version)

    def ids(self) -> Iterator[str]:
        query = {"sort_by": "created_at desc", "page_size": _PAGE, "namespace": self._namespace}
        while True:
            page = json.loads(self._get("/apis/v2beta1/runs", query))
            for run in page.get("runs") or ():
                definition = self._definition(run)
                if definition and definition.is_ours:
                    yield run["run_id"]
            if not page.get("next_page_token"):
                return
            query["page_token"] = page["next_page_token"]

    def read(self, run: str, thorough: bool) -> RunRecord | None:
        described = self._find(f"/apis/v2beta1/runs/{run}") if re.fullmatch(r"[\w-]+", run, re.ASCII) else None
        if not described:
            return None
        definition = self._definition(described)
        if not definition:
            raise HeadraceError(f"the pipeline version of run {run} has been deleted, so its steps are not known.")
        given = definition.defaults | ((described.get("runtime_config") or {}).get("parameters") or {})
        given = {name: None if name in definition.unset and value == UNSET else value for name, value in given.items()}
        workflow = self._workflow(run)
        state = _ENDS.get(described.get("state", ""), "running")
        # A run that is terminated is given a deadline of nothing, and then counts as failed.
        was_stopped = any(change.get("state") == "CANCELING" for change in described.get("state_history") or ())
        record = RunRecord(
            run,
            definition.name,
            "interrupted" if state == "failed" and was_stopped else state,
            time_text(described.get("created_at")),
            seconds_between(described.get("created_at"), described.get("finished_at")),
            definition.names.values("params", given),
            definition.sources,
            error=(described.get("error") or {}).get("message")
            or (workflow and workflow["status"].get("message"))
            or None,
            link=f"{self._host}/#/runs/details/{run}",
        )
        jobs = (
            self._from_nodes(described, workflow, definition) if workflow else self._from_details(described, definition)
        )
        for job in jobs:
            job.lacks_outputs = definition.tasks[job.name].has_outputs
            job.declared_artifacts = definition.tasks[job.name].artifacts
        complete_jobs(record, run, definition.specs, jobs, thorough)
        for job in jobs:
            for name, extension in definition.tasks[job.name].artifacts.items():
                if name in job.artifacts:
                    location = job.outputs[name]
                    job.downloads[location] = from_bucket(location, extension)
        add_steps(record, definition.specs, jobs, definition.names)
        return record

    def _definition(self, run: dict[str, Any]) -> _Definition | None:
        if run.get("pipeline_spec"):
            return _Definition(run["pipeline_spec"], "")
        version = run.get("pipeline_version_reference") or {}
        return self._version(version.get("pipeline_id"), version.get("pipeline_version_id"))

    def _read_version(self, pipeline: str | None, version: str | None) -> _Definition | None:
        stored = pipeline and version and self._find(f"/apis/v2beta1/pipelines/{pipeline}/versions/{version}")
        return _Definition(stored.get("pipeline_spec") or {}, stored.get("description", "")) if stored else None

    def _workflow(self, run: str) -> dict[str, Any] | None:
        """Fetch a run's Argo workflow, which alone says why a pod failed or waits. Only the older API gives it."""
        with suppress(ApiException, HeadraceError, ValueError, KeyError):
            detail = json.loads(self._get(f"/apis/v1beta1/runs/{run}"))
            workflow = dict(json.loads(detail["pipeline_runtime"]["workflow_manifest"]))
            return workflow if nodes_of(workflow) else None
        return None

    def _from_nodes(self, run: dict[str, Any], workflow: dict[str, Any], definition: _Definition) -> list[JobRun]:
        """Make the jobs from a workflow's nodes.

        A node's name is the path of tasks to it, such as W.root.for-loop-2.iteration-iterations(1:1).[…].train.
        """
        task_nodes: dict[tuple[str, int | None], list[Node]] = defaultdict(list)
        drivers: dict[tuple[str, int | None], list[Node]] = defaultdict(list)
        blocks: dict[str, Node] = {}
        for node in sorted(nodes_of(workflow), key=lambda node: -len(node["name"])):
            path = re.sub(r"\([^()]*\)", "", node["name"]).removesuffix(".executor")
            last = path.rpartition(".")[2]
            item = re.search(r"\((\d+):", node["name"])
            turn = int(item[1]) if item else None
            if last in definition.tasks:
                task_nodes[last, turn].append(node)
            elif last.removesuffix("-driver") in definition.tasks:
                drivers[last.removesuffix("-driver"), turn].append(node)
            elif turn is None:
                blocks[last] = node  # the outermost comes last

        def read_log(pod: Node) -> list[str]:
            return self._log(run, pod_name(workflow, pod))

        jobs = {key: job_run(*key, nodes, read_log) for key, nodes in task_nodes.items()}
        for key, nodes in drivers.items():  # a driver works out the step's pod, and may fail before there is one
            driver = job_run(*key, nodes, read_log)
            if driver.status in ("failed", "pending") and (key not in jobs or jobs[key].status == "skipped"):
                driver.error = driver.error and f"Kubeflow's driver failed: {driver.error}"
                driver.ended_by_itself = False
                jobs[key] = driver
        for name, task in definition.tasks.items():
            phases = {block: blocks.get(block, {}).get("phase", "") for block in task.blocks}
            if "Skipped" in phases.values():
                jobs[name, None] = JobRun(name, "skipped", WHEN_IS_FALSE)
            elif (
                task.loop and STATUSES.get(phases[task.loop]) == "running" and any(job == name for job, _ in task_nodes)
            ):
                jobs[name, None] = JobRun(name, "running")
        return list(jobs.values())

    def _from_details(self, run: dict[str, Any], definition: _Definition) -> list[JobRun]:
        """Make the jobs from a run's details, which have no reasons and no turns, and only a pod's node id."""
        details: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for detail in (run.get("run_details") or {}).get("task_details") or ():
            details[detail.get("display_name", "")].append(detail)
        jobs = []
        for name, task in definition.tasks.items():
            if any(detail.get("state") == "SKIPPED" for block in task.conditions for detail in details[block]):
                jobs.append(JobRun(name, "skipped", WHEN_IS_FALSE))
                continue
            turns = details[name] or [detail for detail in details[f"{name}-driver"] if detail.get("state") == "FAILED"]
            if not turns:
                continue
            statuses = {_STATES.get(detail.get("state", ""), "pending") for detail in turns}
            order: list[StepStatus] = ["running", "pending", "failed", "skipped", "ran"]
            job = JobRun(name, min(statuses, key=order.index))
            jobs.append(job)
            if job.status == "failed":
                errors = (detail["error"].get("message") for detail in turns if detail.get("error"))
                job.error = next(errors, None) or "Kubeflow gives no reason. Look at its pod."
                job.ended_by_itself = True
            if job.status != "skipped" and not task.loop:
                job.attempts = 1
                job.seconds = seconds_between(turns[0].get("start_time"), turns[0].get("end_time"))
                job.log = partial(self._log_of_children, run, turns[0])
        return jobs

    def _log_of_children(self, run: dict[str, Any], task: dict[str, Any]) -> list[str]:
        for child in task.get("child_tasks") or ():
            workflow, _, number = child.get("pod_name", "").rpartition("-")
            for pod in (f"{workflow}-system-container-impl-{number}", f"{workflow}-{number}"):
                with suppress(HeadraceError):
                    return self._log(run, pod)
        raise HeadraceError("Kubeflow does not name its pod, or that is gone.")

    def _log(self, run: dict[str, Any], pod: str) -> list[str]:
        """The API server and the UI's server each give logs at a path of their own, and `host` may be either."""
        of_node = f"runs/{run['run_id']}/nodes/{pod}/log"
        # With the day, the UI also finds the archived log of a pod that is gone.
        day = (run.get("created_at") or "").partition("T")[0]
        of_pod = {"podname": pod, "runid": run["run_id"], "podnamespace": self._namespace, "createdat": day}
        routes = {f"/apis/v1alpha1/{of_node}": None, "/k8s/pod/logs": of_pod, f"/apis/v2beta1/{of_node}": None}
        for path, query in routes.items():
            status, text = self._get_text(path, query)
            if text.startswith('{"error_message"'):  # it may have sent the status 200 before it looked for the pod
                raise _no_log(pod, json.loads(text)["error_message"])
            if status == 200:
                return text.removesuffix("\n").split("\n") if text else []
            if status != 404:
                raise _no_log(pod, f"it answers {status}. {text}")
        raise _no_log(pod, "it answers 404, so the pod is gone and its log is not archived.")

    def _get_text(self, path: str, query: dict[str, Any] | None) -> tuple[int, str]:
        """The status and the body of an answer, even of a refusal."""
        try:
            return 200, self._get(path, query).decode(errors="replace")
        except ApiException as error:
            body = error.body.decode(errors="replace") if isinstance(error.body, bytes) else str(error.body or "")
            return error.status, body

    def _find(self, path: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads(self._get(path)))
        except ApiException as error:
            if error.status == 404:
                return None
            raise

    def _get(self, path: str, query: dict[str, Any] | None = None) -> bytes:
        answer = self._api.call_api(
            path,
            "GET",
            query_params=[(name, value) for name, value in (query or {}).items() if value],
            auth_settings=["Bearer"],
            _return_http_data_only=True,
            _preload_content=False,
            _request_timeout=TIMEOUT_SECONDS,
        )
        return bytes(answer.data)


def _no_log(pod: str, reason: str) -> HeadraceError:
    return HeadraceError(f"Kubeflow cannot give the log of pod {pod}: {shorten(reason.strip(), 300)}")
