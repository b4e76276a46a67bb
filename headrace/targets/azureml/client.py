"""Reaching an Azure ML workspace through azure-ai-ml, and what `headrace doctor` asks of it."""

import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from azure import identity
from azure.ai.ml import MLClient, load_job
from azure.ai.ml.entities._load_functions import load_schedule
from azure.core.exceptions import ResourceNotFoundError

from headrace.graph.model import Step
from headrace.targets.azureml.compiler import MANAGED, job_identity, machine
from headrace.targets.azureml.profile import AzureProfile
from headrace.targets.azureml.reader import AzureReader, as_properties
from headrace.targets.checkup import Checkup, check_image
from headrace.targets.client import ArtifactStore, Client, Progress, Scheduled, Started
from headrace.targets.program import Compiled, Job, Program
from headrace.targets.runs import Names

_LOCATIONS = "headrace-locations"
_ENDS = {"Completed": True, "Failed": False, "Canceled": False, "NotResponding": False}


class AzureClient(Client[AzureProfile]):
    """Submits a run as a pipeline job. Azure ML stores no pipeline apart from its jobs and schedules."""

    runs_outlive_pipelines = True

    def __init__(self, profile: AzureProfile) -> None:
        super().__init__(profile)
        names = (profile.need(key, "working with Azure ML") for key in ("subscription", "resource_group", "workspace"))
        self.azure: Any = MLClient(
            identity.DefaultAzureCredential(), *names, enable_telemetry=False, show_progress=False
        )

    def start(self, compiled: Compiled[AzureProfile], values: dict[str, Any]) -> Started:
        """A job is its own definition, so the values are already in it."""
        with tempfile.TemporaryDirectory() as folder:
            job = load_job(
                compiled.write(Path(folder))[0],
                params_override=[{f"inputs.{name}": value} for name, value in values.items()],
            )
            _add_names(job, compiled)
            submitted = self.azure.jobs.create_or_update(job)
        return Started(submitted.name, submitted.studio_url or "")

    def progress(self, run: str) -> Progress:
        state = self.azure.jobs.get(run).status
        return Progress(state, _ENDS.get(state))

    def runs(self) -> AzureReader:
        return AzureReader(self.profile, self.azure)

    def stop(self, run: str) -> None:
        self.azure.jobs.begin_cancel(run)

    def delete_outputs(self, run: str) -> bool:
        self.runs().delete_outputs(run)
        return True

    def delete_run(self, run: str) -> None:
        self.azure.jobs.begin_delete(run).result()

    def delete_pipeline(self, name: str) -> None:
        """A job is its own definition, so nothing else was stored."""

    def artifact_store(self, run: str) -> ArtifactStore:
        store = self.azure.datastores.get_default()
        return ArtifactStore(f"az://{store.container_name}", f"the identity of the datastore {store.name} or the job")

    def put_schedule(self, compiled: Compiled[AzureProfile], locations: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            compiled.write(Path(folder))
            schedule: Any = load_schedule(Path(folder, "schedule.yaml"))
            spec = compiled.program.graph.schedule
            assert spec
            schedule._is_enabled = not spec.paused  # the SDK drops this key as it loads the file
            schedule.tags = {**schedule.tags, _LOCATIONS: locations}
            _add_names(schedule.create_job, compiled)
            start = datetime.now(ZoneInfo(spec.timezone)) + timedelta(seconds=30)
            schedule.trigger.start_time = f"{start:%Y-%m-%dT%H:%M:%S}"
            self.azure.schedules.begin_create_or_update(schedule).result()

    def schedules(self) -> list[Scheduled]:
        return [
            Scheduled(
                schedule.name,
                schedule.trigger.expression,
                schedule.trigger.time_zone,
                not schedule.is_enabled,
                schedule.tags.get(_LOCATIONS, ""),
            )
            for schedule in self.azure.schedules.list(list_view_type="All")
            if MANAGED.items() <= (schedule.tags or {}).items()
        ]

    def delete_schedule(self, name: str) -> None:
        self.azure.schedules.begin_disable(name).result()  # one that is enabled cannot be deleted
        self.azure.schedules.begin_delete(name).result()


def _add_names(job: Any, compiled: Compiled[AzureProfile]) -> None:
    job.properties = {**(job.properties or {}), **as_properties(Names.of(compiled.program))}


def examine(program: Program[AzureProfile], checkup: Checkup) -> None:
    """Check the workspace, each step's compute and its identity, and the images."""
    profile = program.profile
    workspace = None
    fix = "Sign in with `az login`, and check `subscription`, `resource_group` and `workspace`."
    with checkup.asking("workspace", fix, vital=True):
        azure = AzureClient(profile).azure
        workspace = azure.workspaces.get(profile.workspace)
        checkup.ok("workspace", str(profile.workspace))
    if workspace:
        for job in program.jobs.values():
            with checkup.asking("compute"):
                _check_compute(azure, workspace, job, program.profile, checkup)
    for image in program.images:
        check_image(image, checkup)


def _check_compute(azure: Any, workspace: Any, job: Job, profile: AzureProfile, checkup: Checkup) -> None:
    name, _ = machine(job, profile)
    owner = workspace  # serverless compute has the workspace's identity
    if name != "serverless":
        try:
            owner = azure.compute.get(name)
        except ResourceNotFoundError:
            fix = f"az ml compute create --type AmlCompute --name {name} --size SIZE --identity-type SystemAssigned"
            checkup.problem("compute", f"{name} does not exist.", fix)
            return
        checkup.ok("compute", name)
        _check_nodes(azure, name, owner, job.step, checkup)
    if (job_identity(job, profile) or {}).get("type") == "managed":
        _check_identity(name, owner.identity, job.step, checkup)


def _check_nodes(azure: Any, name: str, cluster: Any, step: Step, checkup: Checkup) -> None:
    """Check that a cluster has enough nodes for a step's workers, and enough GPUs on each."""
    wanted = step.resources
    most_nodes = getattr(cluster, "max_instances", None)
    if most_nodes is not None and most_nodes < wanted.workers:
        text = f"{name} has at most {most_nodes} nodes, and step '{step.name}' needs {wanted.workers}."
        checkup.problem("compute", text, f"az ml compute update --name {name} --max-instances {wanted.workers}")
    size = getattr(cluster, "size", None)
    if wanted.gpus and size:
        gpus = next((known.gpus for known in azure.compute.list_sizes() if known.name.lower() == size.lower()), None)
        if gpus is not None and gpus < wanted.gpus:
            text = f"{name} has {gpus} GPUs on a node, and step '{step.name}' needs {wanted.gpus}."
            checkup.problem("GPU nodes", text, "Correct `computes` in the profile.")


def _check_identity(name: str, managed: Any, step: Step, checkup: Checkup) -> None:
    if managed and (managed.user_assigned_identities or (name != "serverless" and managed.principal_id)):
        checkup.ok("identity", f"{name} has a managed identity")
    else:
        checkup.problem(
            "identity",
            f"{name} has no managed identity, which step '{step.name}' reaches storage with.",
            "Give it one, with the role Storage Blob Data Contributor. For serverless compute, give the workspace "
            "a user-assigned one.",
        )
