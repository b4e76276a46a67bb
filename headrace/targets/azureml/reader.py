"""Runs on Azure ML: pipeline jobs, their children in the run history, and those children's outputs and logs.

The reader calls the SDK's REST clients. The SDK's own `jobs.list` gives only the first page of a job's children,
without their times or errors, and `jobs.download` takes several calls for each file and holds it whole in memory.

A pipeline's names are properties of its job. A run may have 50 properties of 1,000 characters each, so names that do
not fit in one are compressed, and spread over several.
"""

import base64
import re
import shlex
import sys
import threading
import zlib
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any, cast

import requests
from azure.ai.ml._artifacts._artifact_utilities import get_datastore_info
from azure.ai.ml._utils._storage_utils import AzureMLDatastorePathUri
from azure.core.exceptions import ResourceNotFoundError
from azure.core.rest import HttpRequest
from azure.storage.blob import ContainerClient

from headrace import events
from headrace.errors import HeadraceError
from headrace.runtime.plan import VALUES_FILE
from headrace.runtime.records import RunRecord, RunStatus, StepStatus
from headrace.storage.azure import AzureStore
from headrace.storage.files import natural_order
from headrace.storage.store import TIMEOUT_SECONDS, Store, in_parallel
from headrace.targets.azureml.compiler import MANAGED
from headrace.targets.azureml.profile import AzureProfile
from headrace.targets.run_jobs import JobRun, JobSpec, add_steps, complete_jobs, noting_gap, plan_in
from headrace.targets.run_outputs import as_values, from_store, read_object
from headrace.targets.runs import KEY, Names, RunReader, seconds_between, time_text

_LONGEST_VALUE = 1_000
_MOST_PROPERTIES = 20  # the service and the SDK add their own
_ROOM = _LONGEST_VALUE * _MOST_PROPERTIES

_ENDS: dict[str, RunStatus] = {
    "Completed": "succeeded",
    "Failed": "failed",
    "NotResponding": "failed",
    "Canceled": "interrupted",
}
_STATUSES: dict[str, StepStatus] = {
    **dict.fromkeys(("Running", "Finalizing", "CancelRequested"), "running"),
    **dict.fromkeys(("Failed", "NotResponding", "Canceled"), "failed"),
    "Completed": "ran",
}
_ALL_VALUES = "headrace_values"
_CHECKPOINTS = "headrace_checkpoints"


class _Datastore(AzureStore):
    """A workspace's container, with the credential that the workspace gives for it."""

    def __init__(self, info: dict[str, Any]) -> None:
        self._name = info["container_name"]
        self._container = ContainerClient(
            info["account_url"].replace(".dfs.", ".blob."), self._name, info["credential"]
        )


class AzureReader(RunReader):
    """Reads the runs of one workspace. `azure` is the SDK's MLClient."""

    def __init__(self, profile: AzureProfile, azure: Any) -> None:
        self._profile = profile
        self._azure = azure
        self._scope = {"resource_group_name": profile.resource_group, "workspace_name": profile.workspace}
        self._jobs = azure.jobs.service_client_01_2024_preview_arm.jobs
        self._history = azure.jobs._runs_operations
        self._assets = azure.jobs._dataset_dataplane_operations
        self._component = cache(self._read_component)
        self._datastores: dict[str, Store] = {}
        self._opening = threading.Lock()

    def ids(self) -> Iterator[str]:
        for job in self._jobs.list(**self._scope, job_type="Pipeline", tag=next(iter(MANAGED))):
            if MANAGED.items() <= (job["properties"].get("tags") or {}).items():
                yield job["name"]

    def read(self, run: str, thorough: bool) -> RunRecord | None:
        if not re.fullmatch(r"[a-zA-Z0-9][\w-]{0,254}", run, re.ASCII):
            return None
        try:
            job = self._jobs.get(id=run, **self._scope).as_dict().get("properties") or {}
        except ResourceNotFoundError:
            return None
        if job.get("jobType") != "Pipeline":
            return None
        history = self._history.get_run(run).as_dict()
        names = _from_properties(job.get("properties") or {})
        nodes = job.get("jobs") or {}
        began = history.get("startTimeUtc") or history.get("createdUtc")
        record = RunRecord(
            run,
            names.pipeline or job.get("displayName") or run,
            _ENDS.get(job.get("status", ""), "running"),
            time_text(history.get("createdUtc")),
            seconds_between(began, history.get("endTimeUtc")),
            names.values("params", _parameters(job, names)),
            error=_error(history),
            link=(job.get("services") or {}).get("Studio", {}).get("endpoint", ""),
        )
        specs = in_parallel(lambda node: self._spec(record, node, nodes[node], names), nodes, "reading components")
        by_node = dict(zip(nodes, specs, strict=True))
        record.sources = names.outputs or _sources(nodes, by_node)
        children = sorted(self._children(run), key=lambda child: child.get("createdUtc", ""))
        latest = {child["displayName"]: child for child in children if child.get("displayName") in nodes}
        per_node = in_parallel(
            lambda node: self._runs(record, by_node[node], latest[node], names), latest, "reading jobs"
        )
        jobs = [job_run for job_runs in per_node for job_run in job_runs]
        complete_jobs(record, run, specs, jobs, thorough)
        add_steps(record, specs, jobs, names)
        return record

    def delete_outputs(self, run: str) -> None:
        """Delete what a run's finished jobs uploaded, where it lies in a folder that is named after its job."""
        for child in self._children(run):
            uris = self._output_uris(child) if child.get("status") == "Completed" else {}
            for path in map(AzureMLDatastorePathUri, uris.values()):
                if child["runId"] in path.path.split("/"):
                    store = self._datastore(path.datastore)
                    for entry in list(store.list(path.path)):
                        store.delete(entry.key)

    def _spec(self, run: RunRecord, name: str, node: dict[str, Any], names: Names) -> JobSpec:
        job = name.replace("_", "-")
        needs = re.findall(r"parent\.jobs\.(\w+)\.outputs", str(node.get("inputs")))
        spec = JobSpec(job, names.steps.get(job, name), [need.replace("_", "-") for need in dict.fromkeys(needs)])
        with noting_gap(run.gaps, f"the component of {spec.step}"):
            component = self._component(node["componentId"])
            spec.step = names.steps.get(job) or component.display_name or name
            spec.plan = plan_in(shlex.split(component.command))
        return spec

    def _read_component(self, component_id: str) -> Any:
        """Fetch a component. Runs of one pipeline share them, so `_component` keeps the answers."""
        name, _, version = component_id.rpartition("/components/")[2].replace("/versions/", ":").rpartition(":")
        return self._azure.components.get(name.removeprefix("azureml:"), version)

    def _children(self, run: str) -> Iterator[dict[str, Any]]:
        """List the runs of a pipeline job's nodes, from all pages."""
        profile = self._profile
        client = self._history._operation._client
        workspace = (
            f"subscriptions/{profile.subscription}/resourceGroups/{profile.resource_group}"
            f"/providers/Microsoft.MachineLearningServices/workspaces/{profile.workspace}"
        )
        url = f"{self._azure.jobs._api_url}/history/v1.0/{workspace}/runs/{run}/children"
        query: dict[str, str] = {}
        while True:
            answer = client.send_request(HttpRequest("GET", url, params=query))
            answer.raise_for_status()
            page = answer.json()
            yield from page.get("value") or ()
            if not page.get("continuationToken"):
                return
            query = {"$continuationtoken": page["continuationToken"]}

    def _runs(self, run: RunRecord, spec: JobSpec, child: dict[str, Any], names: Names) -> list[JobRun]:
        """Give a node's job, and then any turns that its container went through."""
        state = child.get("status", "NotStarted")
        job = JobRun(spec.name, _STATUSES.get(state, "pending"), attempts=1, log=partial(self._log, child["runId"]))
        job.seconds = seconds_between(child.get("startTimeUtc"), child.get("endTimeUtc"))
        if state in ("NotStarted", "Canceled") and not child.get("startTimeUtc") and run.status != "running":
            return []
        if job.status == "pending":
            job.reason = (child.get("queueingInfo") or {}).get("message") or state
            job.log = None
        elif job.status == "failed":
            job.error = _error(child) or ("it was cancelled." if state == "Canceled" else f"its job is {state}.")
            job.ended_by_itself = bool(re.search(r"exited with status code [12]\b", job.error))
        elif job.status == "ran":
            with noting_gap(run.gaps, f"the outputs of {spec.step}"):
                return [job, *self._add_outputs(job, spec, self._output_uris(child), names)]
        return [job]

    def _add_outputs(self, job: JobRun, spec: JobSpec, uris: dict[str, str], names: Names) -> list[JobRun]:
        """Add the outputs to a job. Those of a loop go to its turns, which are returned."""
        turns = []
        if _ALL_VALUES in uris and "items" in spec.plan:
            path = AzureMLDatastorePathUri(uris[_ALL_VALUES])
            for entry in self._datastore(path.datastore).list(path.path):
                match = re.fullmatch(rf"(\d+)/{VALUES_FILE}", entry.key.removeprefix(path.path))
                if match:
                    turns.append(JobRun(job.name, "ran", turn=int(match[1])))
        for turn in turns or [job]:
            below = "" if turn.turn is None else f"{turn.turn}/"
            for name, uri in uris.items():
                path = AzureMLDatastorePathUri(uri + below)
                if name == _ALL_VALUES and spec.plan:
                    turn.read_values = partial(self._values, path.datastore, path.path + VALUES_FILE)
                elif name not in (_ALL_VALUES, _CHECKPOINTS):
                    download = from_store(partial(self._datastore, path.datastore), path.path)
                    turn.add_artifact(names.port(spec.step, name), uri + below, download)
        return turns

    def _output_uris(self, child: dict[str, Any]) -> dict[str, str]:
        """Give the URI of each of a job's outputs, with a slash at its end."""
        outputs = child.get("outputs") or self._history.get_run_data(child["runId"]).run_metadata.get("outputs") or {}
        assets = {name: output["assetId"] for name, output in outputs.items() if name != "default"}
        if not assets:
            raise HeadraceError(f"the job {child['runId']} has not registered them.")
        resolved = self._assets.get_batch_dataset_uris(list(assets.values())).values_property
        return {name: resolved[asset].uri.rstrip("/") + "/" for name, asset in assets.items()}

    def _datastore(self, name: str) -> Store:
        with self._opening:
            if name not in self._datastores:
                self._datastores[name] = cast(Store, _Datastore(get_datastore_info(self._azure.datastores, name)))
            return self._datastores[name]

    def _values(self, datastore: str, key: str) -> dict[str, Any]:
        return as_values(read_object(self._datastore(datastore), key))

    def _log(self, child: str) -> Iterator[str]:
        files = self._history.get_run_details(child).log_files or {}
        log_names = sorted(
            (name for name in files if re.fullmatch(r"user_logs/std_log.*\.txt", name)), key=natural_order
        )
        if not log_names:
            raise HeadraceError(f"the job {child} has no log: its command has not started.")
        for name in log_names:
            if len(log_names) > 1:
                yield f"--- {name.removeprefix('user_logs/')}"
            answer = requests.get(files[name], timeout=TIMEOUT_SECONDS)  # a signed URL, which needs no token
            if not answer.ok:
                raise HeadraceError(f"the workspace's storage answers {answer.status_code} for {name} of {child}.")
            yield from answer.content.decode(errors="replace").removesuffix("\n").split("\n")


def as_properties(names: Names) -> dict[str, str]:
    """Write a pipeline's names as properties for its job."""
    text = names.dump(sys.maxsize)
    if len(text) <= _LONGEST_VALUE:
        return {KEY: text}
    packed = _pack(text)
    if len(packed) > _ROOM:
        events.warn("Azure ML cannot keep all of this pipeline's names, so `headrace runs` may spell some as it does.")
    while len(packed) > _ROOM:
        text = names.dump(len(text) - 1)  # which leaves out the least needed part
        packed = _pack(text)
    starts = range(0, len(packed), _LONGEST_VALUE)
    return {_key(number): packed[start : start + _LONGEST_VALUE] for number, start in enumerate(starts)}


def _from_properties(properties: Mapping[str, str]) -> Names:
    """Read the names in a job's properties. They are empty for a job that was started in another way."""
    if KEY in properties:
        return Names.load(properties[KEY])
    packed = "".join(properties.get(_key(number), "") for number in range(_MOST_PROPERTIES))
    try:
        return Names.load(zlib.decompress(base64.b64decode(packed)).decode())
    except (ValueError, zlib.error):
        return Names()


def _pack(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode(), level=9)).decode()


def _key(number: int) -> str:
    return f"{KEY}-{number}"


def _error(run: dict[str, Any]) -> str | None:
    return (((run.get("error") or {}).get("error") or {}).get("message") or "").strip() or None


def _parameters(job: dict[str, Any], names: Names) -> dict[str, Any]:
    """Give a job's inputs by name. The SDK sends a boolean as Python spells it, and here it is JSON's."""
    given = {name: source.get("value", source.get("uri")) for name, source in (job.get("inputs") or {}).items()}
    texts = names.texts.get("params", ())
    return {
        name: value.lower() if value in ("True", "False") and names.port("params", name) not in texts else value
        for name, value in given.items()
    }


def _sources(nodes: dict[str, Any], specs: dict[str, JobSpec]) -> dict[str, list[Any]]:
    """The artifacts that the job declares as its outputs."""
    sources = {}
    for name, node in nodes.items():
        for output, binding in (node.get("outputs") or {}).items():
            match = re.search(r"parent\.outputs\.(\w+)", str(binding))
            if match:
                sources[match[1]] = [specs[name].step, output]
    return sources
