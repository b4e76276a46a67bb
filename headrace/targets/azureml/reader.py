"""Reading runs on Azure ML.

A pipeline's names, as properties of its job.

A run may have 50 properties of 1,000 characters each. Names that do not fit in one are compressed, and spread over
several.

Runs on Azure ML: pipeline jobs, their children in the run history, and those children's outputs and logs.

It calls the SDK's REST clients. The SDK's own `jobs.list` gives only the first page of a job's children, without their
times or errors, and `jobs.download` takes several calls for each file and holds it whole in memory.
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
from headrace.targets.run_jobs import (
    JobRun,
    JobSpec,
    add_steps,
    as_values,
    complete_jobs,
    from_store,
    noting_gap,
    plan_in,
    read_object,
)
from headrace.targets.runs import KEY, Names, RunReader, seconds_between, time_text

_LONGEST_VALUE = 1_000
_MOST_PROPERTIES = 20  # the service and the SDK add their own
_ROOM = _LONGEST_VALUE * _MOST_PROPERTIES


def as_properties(names: Names) -> dict[str, str]:
    """The properties that hold these names."""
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


def from_properties(properties: Mapping[str, str]) -> Names:
    """The names in a job's properties. They are empty for a job that was started in another way."""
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
_ALL_VALUES, _CHECKPOINTS = "headrace_values", "headrace_checkpoints"


class _Datastore(AzureStore):
    """A workspace's container, with the credential that the workspace gives for it."""

    def __init__(self, info: dict[str, Any]) -> None:
        self._name = info["container_name"]
        self._container = ContainerClient(
            info["account_url"].replace(".dfs.", ".blob."), self._name, info["credential"]
        )


class AzureReader(RunReader):
    def __init__(self, profile: AzureProfile, azure: Any) -> None:
        self._profile, self._azure = profile, azure
        self._scope = {"resource_group_name": profile.resource_group, "workspace_name": profile.workspace}
        self._jobs = azure.jobs.service_client_01_2024_preview_arm.jobs
        self._history, self._assets = azure.jobs._runs_operations, azure.jobs._dataset_dataplane_operations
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
        own = self._history.get_run(run).as_dict()
        names = from_properties(job.get("properties") or {})
        nodes, began = job.get("jobs") or {}, own.get("startTimeUtc") or own.get("createdUtc")
        found = RunRecord(
            run,
            names.pipeline or job.get("displayName") or run,
            _ENDS.get(job.get("status", ""), "running"),
            time_text(own.get("createdUtc")),
            seconds_between(began, own.get("endTimeUtc")),
            names.values("params", _parameters(job, names)),
            error=_error(own),
            link=(job.get("services") or {}).get("Studio", {}).get("endpoint", ""),
        )
        specs = in_parallel(lambda node: self._spec(found, node, nodes[node], names), nodes, "reading components")
        by_node = dict(zip(nodes, specs, strict=True))
        found.sources = names.outputs or _sources(nodes, by_node)
        children = sorted(self._children(run), key=lambda child: child.get("createdUtc", ""))
        latest = {child["displayName"]: child for child in children if child.get("displayName") in nodes}
        jobs = in_parallel(lambda node: self._runs(found, by_node[node], latest[node], names), latest, "reading jobs")
        flat = [each for turns in jobs for each in turns]
        complete_jobs(found, run, specs, flat, thorough)
        add_steps(found, specs, flat, names)
        return found

    def delete_outputs(self, run: str) -> None:
        """Delete what a run's finished jobs uploaded, where it lies in a folder that is named after its job."""
        for child in self._children(run):
            uris = self._output_uris(child) if child.get("status") == "Completed" else {}
            for place in map(AzureMLDatastorePathUri, uris.values()):
                if child["runId"] in place.path.split("/"):
                    store = self._datastore(place.datastore)
                    for entry in list(store.list(place.path)):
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
        """Runs of one pipeline share their components."""
        name, _, version = component_id.rpartition("/components/")[2].replace("/versions/", ":").rpartition(":")
        return self._azure.components.get(name.removeprefix("azureml:"), version)

    def _children(self, run: str) -> Iterator[dict[str, Any]]:
        profile, client = self._profile, self._history._operation._client
        workspace = (
            f"subscriptions/{profile.subscription}/resourceGroups/{profile.resource_group}"
            f"/providers/Microsoft.MachineLearningServices/workspaces/{profile.workspace}"
        )
        url, query = f"{self._azure.jobs._api_url}/history/v1.0/{workspace}/runs/{run}/children", dict[str, str]()
        while True:
            answer = client.send_request(HttpRequest("GET", url, params=query))
            answer.raise_for_status()
            yield from (page := answer.json()).get("value") or ()
            if not page.get("continuationToken"):
                return
            query = {"$continuationtoken": page["continuationToken"]}

    def _runs(self, run: RunRecord, spec: JobSpec, child: dict[str, Any], names: Names) -> list[JobRun]:
        """The job, and then the turns that its container went through."""
        state = child.get("status", "NotStarted")
        job = JobRun(spec.name, _STATUSES.get(state, "pending"), attempts=1, log=partial(self._log, child["runId"]))
        job.seconds = seconds_between(child.get("startTimeUtc"), child.get("endTimeUtc"))
        if state in ("NotStarted", "Canceled") and not child.get("startTimeUtc") and run.status != "running":
            return []
        if job.status == "pending":
            job.reason, job.log = (child.get("queueingInfo") or {}).get("message") or state, None
        elif job.status == "failed":
            job.error = _error(child) or ("it was cancelled." if state == "Canceled" else f"its job is {state}.")
            job.ended_by_itself = bool(re.search(r"exited with status code [12]\b", job.error))
        elif job.status == "ran":
            with noting_gap(run.gaps, f"the outputs of {spec.step}"):
                return [job, *self._add_outputs(job, spec, self._output_uris(child), names)]
        return [job]

    def _add_outputs(self, job: JobRun, spec: JobSpec, uris: dict[str, str], names: Names) -> list[JobRun]:
        values, turns = uris.get(_ALL_VALUES), list[JobRun]()
        if values and "items" in spec.plan:
            place = AzureMLDatastorePathUri(values)
            keys = (each.key.removeprefix(place.path) for each in self._datastore(place.datastore).list(place.path))
            numbers = [found[1] for key in keys if (found := re.fullmatch(rf"(\d+)/{VALUES_FILE}", key))]
            turns = [JobRun(job.name, "ran", turn=int(number)) for number in numbers]
        for each in turns or [job]:
            below = "" if each.turn is None else f"{each.turn}/"
            for name, uri in uris.items():
                place = AzureMLDatastorePathUri(uri + below)
                if name == _ALL_VALUES and spec.plan:
                    each.read_values = partial(self._values, place.datastore, place.path + VALUES_FILE)
                elif name not in (_ALL_VALUES, _CHECKPOINTS):
                    download = from_store(partial(self._datastore, place.datastore), place.path)
                    each.add_artifact(names.port(spec.step, name), uri + below, download)
        return turns

    def _output_uris(self, child: dict[str, Any]) -> dict[str, str]:
        """Each with a slash at its end."""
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
        own = sorted((name for name in files if re.fullmatch(r"user_logs/std_log.*\.txt", name)), key=natural_order)
        if not own:
            raise HeadraceError(f"the job {child} has no log: its command has not started.")
        for name in own:
            if len(own) > 1:
                yield f"--- {name.removeprefix('user_logs/')}"
            answer = requests.get(files[name], timeout=TIMEOUT_SECONDS)  # a signed URL, which needs no token
            if not answer.ok:
                raise HeadraceError(f"the workspace's storage answers {answer.status_code} for {name} of {child}.")
            yield from answer.content.decode(errors="replace").removesuffix("\n").split("\n")


def _error(run: dict[str, Any]) -> str | None:
    return (((run.get("error") or {}).get("error") or {}).get("message") or "").strip() or None


def _parameters(job: dict[str, Any], names: Names) -> dict[str, Any]:
    """The SDK sends a boolean as Python spells it."""
    given = {name: each.get("value", each.get("uri")) for name, each in (job.get("inputs") or {}).items()}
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
            if found := re.search(r"parent\.outputs\.(\w+)", str(binding)):
                sources[found[1]] = [specs[name].step, output]
    return sources
