"""Reaching Argo Workflows: the Argo Server's API through Hera, and what `headrace doctor` asks of an installation."""

import os
from contextlib import suppress
from typing import Any

import yaml
from hera.exceptions import Forbidden, NotFound
from hera.workflows import WorkflowsService, models

from headrace.targets.argo.compiler import MANAGED
from headrace.targets.argo.profile import ArgoProfile, with_layout_hint
from headrace.targets.argo.reader import ArgoReader
from headrace.targets.checkup import Checkup, check_version
from headrace.targets.client import ArtifactStore, Client, Progress, Scheduled, Started, name_beside_schedule
from headrace.targets.files import load_yaml
from headrace.targets.kubernetes.doctor import Cluster, examine_cluster
from headrace.targets.kubernetes.manifests import pod_security
from headrace.targets.program import Compiled, Program
from headrace.targets.runs import KEY, Names

_ENDS = {"Succeeded": True, "Failed": False, "Error": False}
_LOCATIONS = "headrace-locations"
_LONGEST_NAMES = 50_000  # all of an object's annotations may take 256 KB
_LEAST_VERSION = (3, 6)
_SERVER_FIX = (
    "Check `host`, `ca_file`, and `token_file` or ARGO_TOKEN. For a server that signs its certificate itself, set "
    "ARGO_INSECURE_SKIP_VERIFY=true."
)
_SETTINGS = "workflow-controller-configmap"


class ArgoClient(Client[ArgoProfile]):
    """Keeps a pipeline as a WorkflowTemplate, a run as a Workflow, and a schedule as a CronWorkflow."""

    runs_outlive_pipelines = True  # a workflow keeps a copy of its template

    def __init__(self, profile: ArgoProfile) -> None:
        super().__init__(profile)
        self._host = profile.need("host", "working with Argo").rstrip("/")
        self._namespace = profile.need("namespace", "working with Argo")
        trusted: Any = self.profile_file("ca_file")  # Hera hands it on to requests, which takes a path too
        if not trusted and os.environ.get("ARGO_INSECURE_SKIP_VERIFY") == "true":
            trusted = False  # as for Argo's own CLI, since a new server signs its certificate itself
        token = self.credential("token_file", "ARGO_TOKEN")
        self._argo = WorkflowsService(f"{self._host}/", trusted, token, namespace=self._namespace)

    def version(self) -> str:
        """Ask the server for its version."""
        return self._argo.get_version().version

    def start(self, compiled: Compiled[ArgoProfile], values: dict[str, Any]) -> Started:
        name = compiled.program.name
        name = self._upload(compiled, name_beside_schedule(name) if self._may_be_scheduled(name) else name)
        parameters = [models.Parameter(name=key, value=value) for key, value in values.items()]
        spec = models.WorkflowSpec(
            workflow_template_ref=models.WorkflowTemplateRef(name=name),
            arguments=models.Arguments(parameters=parameters),
        )
        workflow = models.Workflow(metadata=models.ObjectMeta(generate_name=f"{name}-", labels=MANAGED), spec=spec)
        run = str(self._argo.create_workflow(models.WorkflowCreateRequest(workflow=workflow)).metadata.name)
        return Started(run, f"{self._host}/workflows/{self._namespace}/{run}")

    def progress(self, run: str) -> Progress:
        status = self._argo.get_workflow(run).status
        phase = (status and status.phase) or "Pending"
        return Progress(phase, _ENDS.get(phase), with_layout_hint((status and status.message) or ""))

    def runs(self) -> ArgoReader:
        return ArgoReader(self._argo)

    def stop(self, run: str) -> None:
        self._argo.terminate_workflow(run, models.WorkflowTerminateRequest(name=run, namespace=self._namespace))

    def delete_run(self, run: str) -> None:
        with suppress(NotFound):
            self._argo.delete_workflow(run)

    def delete_pipeline(self, name: str) -> None:
        with suppress(NotFound):
            self._argo.delete_workflow_template(name)

    def artifact_store(self, run: str) -> ArtifactStore:
        writer = "the identity that Argo's artifact repository names"
        status = self._argo.get_workflow(run).status
        repository = status and status.artifact_repository_ref and status.artifact_repository_ref.artifact_repository
        if repository and repository.s3:
            return ArtifactStore(f"s3://{repository.s3.bucket}", writer)
        if repository and repository.gcs:
            return ArtifactStore(f"gs://{repository.gcs.bucket}", writer)
        if repository and repository.azure:
            return ArtifactStore(f"az://{repository.azure.container}", writer)
        return ArtifactStore("Argo's artifact repository", writer)

    def put_schedule(self, compiled: Compiled[ArgoProfile], locations: str) -> None:
        name = self._upload(compiled, compiled.program.name)
        cron = models.CronWorkflow.model_validate(load_yaml(compiled.files["schedule.yaml"])[0])
        cron.metadata.annotations = {_LOCATIONS: locations}
        try:
            earlier = self._argo.get_cron_workflow(name)
        except NotFound:
            self._argo.create_cron_workflow(models.CreateCronWorkflowRequest(cron_workflow=cron))
            return
        cron.metadata.resource_version = earlier.metadata.resource_version
        cron.status = earlier.status
        self._argo.update_cron_workflow(name, models.UpdateCronWorkflowRequest(cron_workflow=cron))

    def schedules(self) -> list[Scheduled]:
        crons = self._argo.list_cron_workflows(label_selector=",".join(map("=".join, MANAGED.items()))).items or []
        return [
            Scheduled(
                str(cron.metadata.name),
                ", ".join(cron.spec.schedules or ()),
                cron.spec.timezone or "UTC",
                bool(cron.spec.suspend),
                (cron.metadata.annotations or {}).get(_LOCATIONS, ""),
            )
            for cron in crons
        ]

    def delete_schedule(self, name: str) -> None:
        self._argo.delete_cron_workflow(name, propagation_policy="Orphan")  # its past runs stay

    def _may_be_scheduled(self, name: str) -> bool:
        try:
            self._argo.get_cron_workflow(name)
        except NotFound:
            return False
        except Forbidden:
            pass
        return True

    def _upload(self, compiled: Compiled[ArgoProfile], name: str) -> str:
        template = models.WorkflowTemplate.model_validate(load_yaml(compiled.files["pipeline.yaml"])[0])
        template.metadata.name = name
        names = {KEY: Names.of(compiled.program).dump(_LONGEST_NAMES)}
        template.spec.workflow_metadata = models.WorkflowMetadata(labels=MANAGED, annotations=names)
        try:
            template.metadata.resource_version = self._argo.get_workflow_template(name).metadata.resource_version
        except NotFound:
            self._argo.create_workflow_template(models.WorkflowTemplateCreateRequest(template=template))
        else:
            self._argo.update_workflow_template(name, models.WorkflowTemplateUpdateRequest(template=template))
        return name


def examine(program: Program[ArgoProfile], checkup: Checkup) -> None:
    """Check the Argo Server, the cluster, the controller's pod layout and the artifact repository."""
    answered = False
    if program.profile.host:
        with checkup.asking("server", _SERVER_FIX, vital=True):
            argo = ArgoClient(program.profile)
            check_version("Argo", argo.version(), _LEAST_VERSION, checkup)
            argo.schedules()
            answered = True
    else:
        checkup.warning(
            "server", "the profile has no `host`, so Argo's version is not checked.", "`submit` needs it too."
        )
    cluster = examine_cluster(program, checkup, vital=not answered)
    if cluster:
        with checkup.asking("pod layout"):
            _check_pod_layout(program, cluster, checkup)
        with checkup.asking("artifacts"):
            if cluster.find("configmaps", "artifact-repositories"):
                checkup.ok("artifacts", "the namespace has an artifact repository")
            else:
                checkup.warning(
                    "artifacts",
                    f"{cluster.namespace} has no ConfigMap artifact-repositories.",
                    "Create it, unless the controller has a default repository.",
                )


def _check_pod_layout(program: Program[ArgoProfile], cluster: Cluster, checkup: Checkup) -> None:
    chosen = program.profile.pod_layout
    if chosen == "any" or not any(pod_security(image, program.profile) for image in program.images):
        return
    layouts = {_pod_layout(settings) for settings in _controller_settings(cluster)}
    if not layouts:
        fix = "If the controller has `initlessPod` enabled, the profile needs `pod_layout: initless`."
        checkup.warning("pod layout", f"not checked: no {_SETTINGS} can be read.", fix)
    elif layouts == {chosen}:
        checkup.ok("pod layout", chosen)
    elif chosen in layouts:
        fix = "Set `pod_layout` in the profile for the one that serves this namespace."
        checkup.warning("pod layout", "the cluster has controllers with and without `initlessPod`.", fix)
    else:
        (layout,) = layouts
        state = "enabled" if layout == "initless" else "off"
        text = f"the controller has `initlessPod` {state}, so it could not create a step's pod."
        checkup.problem("pod layout", text, f"Set `pod_layout: {layout}` in the profile.")


def _controller_settings(cluster: Cluster) -> list[dict[str, Any]]:
    """The ConfigMaps of Argo's controllers, as its manifests or its Helm chart install them."""
    config_maps: list[Any] = []
    selectors = (f"fieldSelector=metadata.name={_SETTINGS}", "labelSelector=app.kubernetes.io/part-of=argo-workflows")
    for selector in selectors:
        listed = cluster.read_if_allowed(f"/api/v1/configmaps?{selector}") or {}
        config_maps += listed.get("items") or []
    for namespace in (cluster.namespace, "argo"):  # for a user who may not list the whole cluster's
        config_maps.append(cluster.read_if_allowed(f"/api/v1/namespaces/{namespace}/configmaps/{_SETTINGS}"))
    return [
        config_map for config_map in config_maps if config_map and config_map["metadata"]["name"].endswith(_SETTINGS)
    ]


def _pod_layout(config_map: dict[str, Any]) -> str:
    """Each setting is a key of the ConfigMap, or all of them are under the one key `config`."""
    data = config_map.get("data") or {}
    if "config" in data:
        setting = (yaml.safe_load(data["config"]) or {}).get("initlessPod")
    else:
        setting = yaml.safe_load(data.get("initlessPod", ""))
    return "initless" if (setting or {}).get("enabled") else "init"
