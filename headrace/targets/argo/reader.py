"""Runs on Argo: workflows, live or archived, with their pods' logs and their artifacts."""

import html
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import requests
from hera.workflows import WorkflowsService

from headrace.errors import HeadraceError, shorten
from headrace.runtime.plan import VALUES_FILE
from headrace.runtime.records import RunRecord, RunStatus
from headrace.storage.store import TIMEOUT_SECONDS, in_parallel
from headrace.targets.argo.compiler import MANAGED
from headrace.targets.argo.profile import with_layout_hint
from headrace.targets.kubernetes.contract import RECORDS_VARIABLE
from headrace.targets.kubernetes.nodes import Node, job_run, nodes_of, pod_name, pods_in
from headrace.targets.run_jobs import (
    EXIT,
    WHEN_IS_FALSE,
    JobRun,
    JobSpec,
    add_steps,
    complete_jobs,
    noting_gap,
    plan_in,
)
from headrace.targets.run_outputs import as_values, as_written, inside
from headrace.targets.runs import KEY, Names, RunReader, seconds_between, time_text

_PAGE = 500
_LISTED = "metadata,items.metadata,items.spec.workflowTemplateRef"
_LABEL = "workflows.argoproj.io/"
_ENDS: dict[str, RunStatus] = {"Succeeded": "succeeded", "Failed": "failed", "Error": "failed"}
_ALL_VALUES = "all-values"
_SAVED_LOG = "main-logs"
# After the workflow's name: the task, any item as (INDEX:ITEM), and any attempt as (NUMBER).
_NODE = re.compile(r"(?:\(\d+\))?(?:\.onExit(?:\(\d+\))?)?\.([a-z0-9-]+)(?:\((\d+):[^()]*\))?(?:\(\d+\))?")
_HELPER_ENDING = re.compile(r"(.+?)-(when(?:-too)*|for-each|inputs|values|[a-z0-9]+-gather)")


class ArgoReader(RunReader):
    """Asks the Argo Server for plain JSON, since Hera is slow on a large workflow and streams no log or file."""

    def __init__(self, service: WorkflowsService) -> None:
        self._service = service
        self._host = service.host.rstrip("/")
        self._namespace = str(service.namespace)
        self._uids: dict[str, str] = {}  # by name, since the archive knows a workflow only by its uid

    def ids(self) -> Iterator[str]:
        selector = ",".join(map("=".join, MANAGED.items()))
        path = f"api/v1/workflow-templates/{self._namespace}"
        listed = self._get(path, {"listOptions.labelSelector": selector}, missing=(403, 404))
        templates = {template["metadata"]["name"] for template in (listed and listed.json().get("items")) or ()}
        for workflow in self._newest_first():
            metadata = workflow["metadata"]
            # A schedule's workflows do not get its labels.
            if MANAGED.items() <= (metadata.get("labels") or {}).items() or _template_name(workflow) in templates:
                self._uids[metadata["name"]] = metadata["uid"]
                yield metadata["name"]

    def read(self, run: str, thorough: bool) -> RunRecord | None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", run):
            return None
        answer = self._get(f"api/v1/workflows/{self._namespace}/{run}")
        if not answer and run in self._uids:
            answer = self._get(f"api/v1/archived-workflows/{self._uids[run]}", {"namespace": self._namespace})
        if not answer:
            return None
        workflow = answer.json()
        metadata = workflow["metadata"]
        status = workflow.get("status") or {}
        spec = status.get("storedWorkflowTemplateSpec") or workflow["spec"]
        names = Names.load(((spec.get("workflowMetadata") or {}).get("annotations") or {}).get(KEY))
        parameters = [item for part in (spec, workflow["spec"]) for item in _listed(part, "arguments", "parameters")]
        state = _ENDS.get(status.get("phase", ""), "running")
        record = RunRecord(
            run,
            names.pipeline or _template_name(workflow) or run,
            "interrupted" if state == "failed" and workflow["spec"].get("shutdown") else state,
            time_text(metadata.get("creationTimestamp")),
            seconds_between(status.get("startedAt"), status.get("finishedAt")),
            names.values("params", {item["name"]: item.get("value") for item in parameters}),
            error=status.get("message") or None,
            link=f"{self._host}/workflows/{self._namespace}/{run}",
        )
        templates = {item["name"]: item for item in spec.get("templates") or ()}
        specs = _job_specs(templates, names)
        record.sources = names.outputs or _sources(templates.get("main", {}), specs)
        nodes = None
        with noting_gap(record.gaps, "the steps"):
            nodes = nodes_of(workflow)
        if nodes is not None:
            jobs = self._jobs(workflow, nodes, {item.name: item for item in specs}, names)
            complete_jobs(record, metadata["uid"], specs, jobs, thorough)
            add_steps(record, specs, jobs, names)
        return record

    def _newest_first(self) -> Iterator[dict[str, Any]]:
        """List all workflows. The server gives live ones in any order, and then archived ones, newest first."""
        waiting: list[dict[str, Any]] = []
        seen: set[str] = set()
        token = ""
        offset = 0
        while True:
            query = {"listOptions.limit": str(_PAGE), "listOptions.continue": token, "fields": _LISTED}
            page = self._need(f"api/v1/workflows/{self._namespace}", query).json()
            items = page.get("items") or []
            offset += len(items)
            new = {
                workflow["metadata"]["uid"]: workflow for workflow in items if workflow["metadata"]["uid"] not in seen
            }
            seen |= new.keys()
            waiting = sorted([*waiting, *new.values()], key=_created)
            # The token is an offset, which some versions leave out while only live workflows remain.
            token = (page.get("metadata") or {}).get("continue") or (str(offset) if len(items) == _PAGE else "")
            if not (token and new):
                yield from reversed(waiting)
                return
            archived = [_created(workflow) for workflow in items if _is_archived(workflow)]
            while archived and waiting and _created(waiting[-1]) >= min(archived):
                yield waiting.pop()

    def _jobs(
        self, workflow: dict[str, Any], nodes: list[Node], specs: dict[str, JobSpec], names: Names
    ) -> list[JobRun]:
        """Make a job from the nodes of each task and turn."""
        groups: dict[tuple[str, int | None], list[Node]] = defaultdict(list)
        for node in nodes:
            match = _NODE.fullmatch(node["name"].removeprefix(workflow["metadata"]["name"]))
            if match and match[1] in specs:
                groups[match[1], int(match[2]) if match[2] else None].append(node)
        jobs = []
        for (name, turn), job_nodes in groups.items():
            job = job_run(name, turn, job_nodes, partial(self._log, workflow))
            jobs.append(job)
            job.error = job.error and with_layout_hint(job.error)
            if job_nodes[0].get("phase") == "Skipped":
                job.reason = WHEN_IS_FALSE
            pods = pods_in(job_nodes)
            if job.status == "ran" and pods:
                self._add_outputs(job, workflow, pods[-1], specs[name].step, names)
        return jobs

    def _add_outputs(self, job: JobRun, workflow: dict[str, Any], pod: Node, step: str, names: Names) -> None:
        """Add the artifacts and the parameters that Argo took from a pod."""
        for artifact in _listed(pod, "outputs", "artifacts"):
            path = self._artifact_path(workflow, pod, artifact["name"])
            if artifact["name"] == _ALL_VALUES:
                job.read_values = partial(self._values, f"{path}/{VALUES_FILE}")
            elif artifact["name"] != _SAVED_LOG:
                extension = PurePosixPath(artifact.get("path", "")).suffix
                location = _bucket_uri(workflow, artifact) or f"{self._host}/{path}"
                job.add_artifact(names.port(step, artifact["name"]), location, partial(self._download, path, extension))
        texts = {
            parameter["name"]: parameter["value"]
            for parameter in _listed(pod, "outputs", "parameters")
            if "value" in parameter
        }
        job.outputs |= names.values(step, texts)

    def _values(self, path: str) -> dict[str, Any]:
        return as_values(self._need(path).content)

    def _log(self, workflow: dict[str, Any], pod: Node) -> Iterator[str]:
        """Read a pod's log, or the copy that `archiveLogs` keeps once the pod is gone or may not be read."""
        name = pod_name(workflow, pod)
        is_saved = any(artifact["name"] == _SAVED_LOG for artifact in _listed(pod, "outputs", "artifacts"))
        is_empty = True
        try:
            for line in self._pod_log(workflow, name):
                is_empty = False
                yield line
        except HeadraceError:
            if not (is_empty and is_saved):
                raise
        if is_empty and is_saved:
            content = self._need(self._artifact_path(workflow, pod, _SAVED_LOG)).content
            yield from content.decode(errors="replace").removesuffix("\n").split("\n")
        elif is_empty and pod.get("phase") != "Running":
            raise HeadraceError(f"pod {name} printed nothing, or is gone and Argo has no `archiveLogs`.")

    def _pod_log(self, workflow: dict[str, Any], name: str) -> Iterator[str]:
        if _is_archived(workflow):
            return
        path = f"api/v1/workflows/{self._namespace}/{workflow['metadata']['name']}/log"
        answer = self._get(path, {"podName": name, "logOptions.container": "main"})
        if answer is None:
            return
        for line in filter(None, answer.iter_lines()):
            entry = json.loads(line)
            if "error" in entry:
                raise HeadraceError(f"Argo cannot give the log of pod {name}: {entry['error'].get('message')}")
            yield entry["result"].get("content", "")

    def _artifact_path(self, workflow: dict[str, Any], pod: Node, name: str) -> str:
        metadata = workflow["metadata"]
        owner = f"archived-workflows/{metadata['uid']}" if _is_archived(workflow) else f"workflows/{metadata['name']}"
        return f"artifact-files/{self._namespace}/{owner}/{pod['id']}/outputs/{quote(name, safe='')}"

    def _download(self, path: str, extension: str, folder: Path) -> Path:
        """Download an artifact through the server, which redirects a folder to a page that lists it."""
        answer = self._need(path)
        if not answer.is_redirect:
            return _save(answer, folder / f"output{extension}")
        root = folder / "output"
        root.mkdir()
        files = []
        folders = [""]
        for below in folders:  # which grows as pages name more
            page = self._need(f"{path}/{quote(below)}")
            if page.is_redirect:
                raise HeadraceError("Argo's server lists no folder that holds an index.html. Copy it from the bucket.")
            for text in re.findall(r'<li><a href="[^"]*">([^<]*)</a></li>', page.content.decode())[1:]:  # after ..
                name = below + html.unescape(text)
                if name in folders:
                    continue
                inside(root, name.removesuffix("/"))
                if name.endswith("/"):
                    folders.append(name)
                else:
                    files.append(name)
        if not files:
            raise HeadraceError("nothing is stored there any more.")
        in_parallel(lambda name: _save(self._need(f"{path}/{quote(name)}"), root / name), files, "downloading")
        return as_written(root)

    def _need(self, path: str, query: dict[str, str] | None = None) -> requests.Response:
        answer = self._get(path, query, missing=())
        assert answer is not None
        return answer

    def _get(
        self, path: str, query: dict[str, str] | None = None, missing: tuple[int, ...] = (404,)
    ) -> requests.Response | None:
        """Ask the server, and give its answer, or None if that has one of the statuses for `missing`."""
        answer = self._service.session.get(
            f"{self._host}/{path}",
            params=query,
            headers={"Authorization": self._service.token} if self._service.token else {},
            verify=self._service.verify_ssl,
            allow_redirects=False,
            stream=True,
            timeout=TIMEOUT_SECONDS,
        )
        if answer.status_code in missing:
            answer.close()
            return None
        is_page = path.startswith("api/") and (answer.is_redirect or "html" in answer.headers.get("Content-Type", ""))
        if answer.status_code == 401 or (answer.ok and is_page):
            raise HeadraceError(f"{self._host} asks for a sign-in. Give `token_file` in the profile, or ARGO_TOKEN.")
        if not answer.ok:
            raise HeadraceError(f"Argo answers {answer.status_code} for /{path}: {shorten(_reason(answer), 400)}")
        return answer


def _reason(answer: requests.Response) -> str:
    """The server's words for a refusal. A stream, such as a log, has them under `error`."""
    if not answer.text.startswith('{"'):
        return answer.text.strip()
    body = answer.json()
    return str(body.get("message") or body.get("error", {}).get("message", "")).strip()


def _save(answer: requests.Response, path: Path) -> Path:
    answer.raw.decode_content = True
    with answer, path.open("wb") as file:
        shutil.copyfileobj(answer.raw, file)
    return path


def _listed(holder: dict[str, Any], section: str, kind: str) -> list[dict[str, Any]]:
    return (holder.get(section) or {}).get(kind) or []


def _created(workflow: dict[str, Any]) -> str:
    return str(workflow["metadata"].get("creationTimestamp") or "")


def _is_archived(workflow: dict[str, Any]) -> bool:
    """Say whether a workflow is only in the archive. The label of one that is still live too says Archived."""
    return (workflow["metadata"].get("labels") or {}).get(f"{_LABEL}workflow-archiving-status") == "Persisted"


def _template_name(workflow: dict[str, Any]) -> str:
    """Name a workflow's template. A listing has no spec for an archived one, and a schedule has the same name."""
    labels = workflow["metadata"].get("labels") or {}
    named = ((workflow.get("spec") or {}).get("workflowTemplateRef") or {}).get("name")
    return str(named or labels.get(f"{_LABEL}workflow-template") or labels.get(f"{_LABEL}cron-workflow") or "")


def _job_specs(templates: dict[str, Any], names: Names) -> list[JobSpec]:
    """List the jobs in a workflow's templates. Without `names`, a step's name is worked out from its job's."""
    specs = []
    for dag in ("main", "main-exit"):
        for task in _listed(templates.get(dag, {}), "dag", "tasks"):
            name = task["name"]
            container = templates.get(task.get("template", ""), {}).get("container", {})
            plan = plan_in(container.get("args") or [])
            for variable in container.get("env") or ():
                if plan and variable["name"] == RECORDS_VARIABLE:
                    plan["records"] = variable.get("value")
            step = names.steps.get(name) or plan.get("step") or (EXIT if dag == "main-exit" else name)
            is_helper = container.get("command", [""])[-1].startswith("headrace.runtime.flow:") or (
                plan.get("command", {}).keys() & {"slots", "values"}
            )
            match = _HELPER_ENDING.fullmatch(name)
            if is_helper and step == name and match:
                step = f"{match[1]}.{match[2].replace('for-each', 'for_each').replace('-gather', '.gather')}"
            needs = re.findall(r"([\w-]+)\.Succeeded", task.get("depends", ""))
            specs.append(JobSpec(name, step, needs, plan))
    return specs


def _sources(main: dict[str, Any], specs: list[JobSpec]) -> dict[str, list[Any]]:
    """The outputs that the template declares."""
    steps = {spec.name: spec.step for spec in specs}
    sources = {}
    for output in (*_listed(main, "outputs", "parameters"), *_listed(main, "outputs", "artifacts")):
        tag = output.get("from") or (output.get("valueFrom") or {}).get("parameter", "")
        match = re.fullmatch(r"\{\{tasks\.([\w-]+)\.outputs\.\w+\.(\w+)\}\}", tag)
        if match and match[1] in steps:
            sources[output["name"]] = [steps[match[1]], match[2]]
    return sources


def _bucket_uri(workflow: dict[str, Any], artifact: dict[str, Any]) -> str | None:
    """Give an artifact's URI. A node has only the key, where the bucket is the artifact repository's."""
    repository = (workflow["status"].get("artifactRepositoryRef") or {}).get("artifactRepository") or {}
    stores = {"s3": ("s3", "bucket", "key"), "gcs": ("gs", "bucket", "key"), "azure": ("az", "container", "blob")}
    for store, (scheme, bucket, key) in stores.items():
        stored = artifact.get(store) or {}
        name = stored.get(bucket) or repository.get(store, {}).get(bucket)
        if stored.get(key) and name:
            return f"{scheme}://{name}/{stored[key]}"
    return None
