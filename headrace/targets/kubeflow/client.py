"""Reaching Kubeflow Pipelines: its API through `kfp.Client`, and what `headrace doctor` asks of an installation."""

import json
import tempfile
import warnings
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import kfp
import yaml

from headrace.errors import HeadraceError
from headrace.storage.fingerprint import fingerprint_bytes
from headrace.targets.checkup import Checkup, check_version
from headrace.targets.client import ArtifactStore, Client, Progress, Scheduled, Started
from headrace.targets.kubeflow.profile import (
    ENDPOINTS,
    KubeflowProfile,
    bucket_region,
    lacks_region,
    launcher_obstacle,
    pipeline_root,
)
from headrace.targets.kubeflow.reader import KubeflowReader
from headrace.targets.kubernetes.doctor import Cluster, examine_cluster
from headrace.targets.program import Compiled, Program
from headrace.targets.runs import Names

_MADE_HERE = "Made by Headrace: "
_FOR = ", for "
_LONGEST_DESCRIPTION = 2_000  # it is sent in the URL
_ENDS = {"SUCCEEDED": True, "SKIPPED": True, "FAILED": False, "CANCELED": False}


class KubeflowClient(Client[KubeflowProfile]):
    """Keeps a pipeline as a version of one of Kubeflow's, and a schedule as a recurring run."""

    def __init__(self, profile: KubeflowProfile) -> None:
        super().__init__(profile)
        self._host = profile.need("host", "working with Kubeflow").rstrip("/")
        warnings.filterwarnings("ignore", "This client only works with", FutureWarning)  # said of every server
        self._kfp = kfp.Client(
            self._host,
            namespace=profile.namespace or "kubeflow",
            existing_token=self.credential("token_file", "KFP_TOKEN"),
            cookies=self.credential("cookie_file", "KFP_COOKIE"),
            ssl_ca_cert=self.profile_file("ca_file"),
        )
        # Read raw, since the SDK's model of this answer drops the version.
        answer = self._kfp._healthz_api.healthz_service_get_healthz(_preload_content=False, _request_timeout=30)
        try:
            health = json.loads(answer.data)
        except ValueError:
            raise HeadraceError(
                f"{self._host} answers with a page, and not as Kubeflow's API. If that is its sign-in page, give "
                "`cookie_file` or `token_file` in the profile."
            ) from None
        # The UI's server answers this itself, and has another name for the API server's version.
        self.version: str = health.get("tag_name") or health.get("apiServerTagName") or ""
        self._roots: dict[str, str | None] = {}  # of the runs that were started here
        # A standalone installation refuses a namespace, and a multi-user one needs it.
        self._namespace = profile.need("namespace", "multi-user Kubeflow") if health.get("multi_user") else None
        self._kfp._context_setting["namespace"] = self._namespace  # which the SDK sends where it is given none

    def start(self, compiled: Compiled[KubeflowProfile], values: dict[str, Any]) -> Started:
        name = f"{compiled.program.name} {datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
        run = self._kfp.run_pipeline(job_name=name, params=values, **self._upload(compiled))
        self._roots[run.run_id] = pipeline_root(compiled.program)
        return Started(run.run_id, f"{self._host}/#/runs/details/{run.run_id}")

    def progress(self, run: str) -> Progress:
        details = self._kfp.get_run(run)
        return Progress(
            details.state or "PENDING", _ENDS.get(details.state), details.error.message if details.error else ""
        )

    def runs(self) -> KubeflowReader:
        return KubeflowReader(self._kfp._run_api.api_client, self._host, self._namespace)

    def stop(self, run: str) -> None:
        self._kfp.terminate_run(run)

    def delete_run(self, run: str) -> None:
        self._kfp.delete_run(run)

    def delete_pipeline(self, name: str) -> None:
        """The experiment that was made for it goes too. Kubeflow deletes no pipeline that still has versions."""
        for pipeline in self._kfp.list_pipelines(filter=_named(name), namespace=self._namespace).pipelines or ():
            for version in self._kfp.list_pipeline_versions(pipeline.pipeline_id).pipeline_versions or ():
                self._kfp.delete_pipeline_version(pipeline.pipeline_id, version.pipeline_version_id)
            self._kfp.delete_pipeline(pipeline.pipeline_id)
        for experiment in self._kfp.list_experiments(filter=_named(name), namespace=self._namespace).experiments or ():
            self._kfp.delete_experiment(experiment.experiment_id)

    def artifact_store(self, run: str) -> ArtifactStore:
        root = self._roots.get(run, self.profile.wanted_root)
        if root and not root.startswith("minio://"):
            return ArtifactStore(root, self.profile.storage_identity)
        location = root or "Kubeflow's default pipeline root"
        return ArtifactStore(location, "the keys in the secret mlpipeline-minio-artifact")

    def put_schedule(self, compiled: Compiled[KubeflowProfile], locations: str) -> None:
        """A recurring run cannot be edited, so one that differs is replaced."""
        wanted = yaml.safe_load(compiled.files["schedule.yaml"])
        common = self._upload(compiled)
        enabled = wanted.pop("enabled")
        stamp = _MADE_HERE + fingerprint_bytes(json.dumps([wanted, common], sort_keys=True).encode()) + _FOR + locations
        earlier = self._recurring_runs(wanted["job_name"])
        # Made paused and switched on last, so that the old and the new never both fire.
        kept = next((recurring for recurring in earlier if recurring.description == stamp), None)
        kept = kept or self._kfp.create_recurring_run(**wanted, **common, description=stamp, enabled=False)
        for recurring in earlier:
            if recurring is not kept:
                self._kfp.delete_recurring_run(recurring.recurring_run_id)
        switch = self._kfp.enable_recurring_run if enabled else self._kfp.disable_recurring_run
        switch(kept.recurring_run_id)

    def schedules(self) -> list[Scheduled]:
        return [
            Scheduled(
                recurring.display_name,
                recurring.trigger.cron_schedule.cron,
                self.profile.timezone,
                recurring.status != "ENABLED",
                recurring.description.partition(_FOR)[2],
            )
            for recurring in self._recurring_runs()
        ]

    def delete_schedule(self, name: str) -> None:
        for recurring in self._recurring_runs(name):
            self._kfp.delete_recurring_run(recurring.recurring_run_id)

    def _recurring_runs(self, name: str | None = None) -> list[Any]:
        """List the recurring runs that Headrace made, or only those of one name."""
        listed: list[Any] = []
        token = ""
        while True:
            page = self._kfp.list_recurring_runs(page_token=token, page_size=100, namespace=self._namespace)
            listed += page.recurring_runs or ()
            token = page.next_page_token
            if not token:
                break
        ours = [recurring for recurring in listed if (recurring.description or "").startswith(_MADE_HERE)]
        return [recurring for recurring in ours if name in (None, recurring.display_name)]

    def _upload(self, compiled: Compiled[KubeflowProfile]) -> dict[str, Any]:
        """Upload a pipeline, and give the ids that a run needs. The same content is uploaded only once."""
        name = compiled.program.name
        text = compiled.files["pipeline.yaml"]
        names = Names.of(compiled.program).dump(_LONGEST_DESCRIPTION)
        version_name = f"{name}-{fingerprint_bytes((text + names).encode())[:10]}"
        pipelines = self._kfp.list_pipelines(filter=_named(name), namespace=self._namespace).pipelines
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/pipeline.yaml"
            Path(path).write_text(text, encoding="utf-8")
            pipeline = pipelines[0] if pipelines else self._kfp.upload_pipeline(path, name, namespace=self._namespace)
            listed = self._kfp.list_pipeline_versions(pipeline.pipeline_id, filter=_named(version_name))
            if listed.pipeline_versions:
                version = listed.pipeline_versions[0]
            else:
                version = self._kfp.upload_pipeline_version(path, version_name, pipeline.pipeline_id, description=names)
        experiment = self._kfp.create_experiment(self.profile.experiment or name, namespace=self._namespace)
        return {
            "experiment_id": experiment.experiment_id,
            "pipeline_id": pipeline.pipeline_id,
            "version_id": version.pipeline_version_id,
            "service_account": self.profile.service_account,
        }


def _named(name: str) -> str:
    """Make the filter that lists only what has this display name."""
    return json.dumps({"predicates": [{"operation": 1, "key": "display_name", "stringValue": name}]})


def examine(program: Program[KubeflowProfile], checkup: Checkup) -> None:
    """Check Kubeflow's server, the cluster and the pipeline root."""
    answered = False
    fix = "Check `host`, `ca_file`, and `token_file` or `cookie_file`."
    with checkup.asking("server", fix, vital=bool(program.profile.host)):
        kubeflow = KubeflowClient(program.profile)
        check_version("Kubeflow Pipelines", kubeflow.version, _least_version(program), checkup)
        kubeflow.schedules()
        answered = True
    cluster = examine_cluster(program, checkup, vital=not answered)
    with checkup.asking("artifacts"):
        _check_pipeline_root(program, cluster, checkup)


def _least_version(program: Program[KubeflowProfile]) -> tuple[int, int]:
    if program.profile.restarts:
        return 2, 18
    if program.uses_tick:
        return 2, 17
    return 2, 16


def _check_pipeline_root(program: Program[KubeflowProfile], cluster: Cluster | None, checkup: Checkup) -> None:
    """Whether Kubeflow's launcher can upload there. It does not use Headrace's storage client."""
    profile = program.profile
    root = pipeline_root(program)
    obstacle = launcher_obstacle(program)
    if not root:
        checkup.ok("artifacts", f"Kubeflow's own store, since {obstacle}" if obstacle else "Kubeflow's own store")
        return
    if root.startswith("s3://") and (profile.kms_key or profile.s3_encryption):
        fix = "Make that encryption the bucket's default, or set `pipeline_root` in the profile."
        checkup.warning("artifacts", f"Kubeflow's launcher asks for no encryption, so {root} must not demand it.", fix)
    if not root.startswith("s3://") or _has_s3_provider(cluster):
        checkup.ok("artifacts", root)
        return
    given = profile.env.get("AWS_REGION") or profile.env.get("AWS_DEFAULT_REGION")
    is_on_aws = not any(name in profile.env or name in profile.secrets for name in ENDPOINTS)
    region = bucket_region(root) if given and is_on_aws else None
    if obstacle:
        fix = "Describe the bucket under `providers` in the ConfigMap kfp-launcher, or remove `pipeline_root`."
        checkup.warning("artifacts", f"Kubeflow may not reach {root}: {obstacle}.", fix)
    elif lacks_region(program):
        fix = "Add `AWS_REGION` to `env` in the profile."
        checkup.warning("artifacts", f"Kubeflow's launcher reaches {root} only if the cluster sets AWS_REGION.", fix)
    elif region and region != given:
        fix = f"Set `AWS_REGION: {region}` in the profile's `env`."
        checkup.problem("artifacts", f"{root} is in {region}, and Kubeflow's launcher would ask in {given}.", fix)
    else:
        checkup.ok("artifacts", root)


def _has_s3_provider(cluster: Cluster | None) -> bool:
    """Whether the installation tells its launcher how to reach S3, in place of the step's variables."""
    if not cluster:
        return False
    settings = cluster.read_if_allowed(f"/api/v1/namespaces/{cluster.namespace}/configmaps/kfp-launcher") or {}
    providers = yaml.safe_load((settings.get("data") or {}).get("providers", "")) or {}
    return bool(providers.get("s3"))
