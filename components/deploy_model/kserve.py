"""Deploying to a KServe InferenceService, whose predictor is `headrace serve`.

The new version's spec is made from the live one, so that the settings of the service's owner stay. Just after an update
the service's status still tells of the old version. So the new pods, which are known by a label,
decide when it is ready.
"""

import copy
import json
import os
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from headrace import events
from headrace.errors import HeadraceError, require, shorten
from headrace.storage.files import list_files
from headrace.storage.paths import BucketPath, as_path
from headrace.storage.publish import publish

from .deployment import Deployment, digest

_API = "serving.kserve.io/v1beta1"
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_ARCHIVE = "model.tar.gz"
# KServe tries again, so a refusal may pass. One from before the update stays until KServe has read the new spec.
_POLLS_OF_A_REFUSAL = 10  # about half a minute
_POLLS_OF_AN_EARLIER_REFUSAL = 13
_KNATIVE_HINT = (
    " Knative allows such keys only where its ConfigMap config-features enables them, "
    "as with kubernetes.podspec-nodeselector and kubernetes.podspec-tolerations."
)

_LABEL = "headrace-deployment"  # tells one version's pods from another's
_CANARY = "canaryTrafficPercent"
_ASKED_REPLICAS = "headrace-replicas"  # an annotation, which tells our count from one that the owner has set since
_OWNERS_MAXIMUM = "headrace-owners-max-replicas"  # an annotation, for while `replicas` has reached that maximum
_INITIAL_SCALE = "autoscaling.knative.dev/initial-scale"
_PORT = 8080
# A predictor may have only one of these, or containers.
_FRAMEWORKS = "model sklearn xgboost tensorflow pytorch triton onnx huggingface pmml lightgbm paddle storageUris"

Json = dict[str, Any]

_REVISION = "serving.knative.dev/revision"
_STUCK = ("InvalidImageName", "CreateContainerConfigError", "ImagePullBackOff")
_MOST_RESTARTS = 2


class InferenceService:
    """A KServe InferenceService, which need not exist yet."""

    def __init__(
        self,
        deployment: Deployment,
        namespace: str | None,
        account: str | None,
        resources: dict[str, str],
        replicas: int | None = None,
    ) -> None:
        require("kubernetes", "deploying to KServe", extra="kserve")
        self._deployment = deployment
        self._name = deployment.name
        self._settings = _PredictorSettings(account, resources, replicas or deployment.replicas)
        self._api, own_namespace = _connect()
        self._namespace = namespace or own_namespace
        self._services = f"/apis/{_API}/namespaces/{self._namespace}/inferenceservices"
        self._path = f"{self._services}/{self._name}"

    def deploy(self) -> tuple[bool, str]:
        """Create or update the service, and wait. Returns whether anything changed, and where the model answers."""
        self._refuse_impossible_canary(self._call("GET", self._path) or {})
        storage_uri = _storage_uri(self._copy_model())
        # Read only now, so that what its owner changed during the upload stays.
        before = self._status_of(self._call("GET", self._path) or {})
        live_spec = before.service.get("spec", {})
        spec = _new_spec(live_spec, self._deployment, self._settings, storage_uri)
        is_new_version = _label_of(spec) != _label_of(live_spec)
        if is_new_version and before.routed_pods:
            _start_with(spec["predictor"], before.routed_pods, self._deployment.extra)

        if live_spec:
            changed = self._replace(spec)["metadata"]["generation"] != before.service["metadata"]["generation"]
        else:
            self._create(spec)
            changed = True
        try:
            after = self._wait(spec["predictor"], is_new_version, before)
        except HeadraceError as error:
            if not (live_spec and changed):
                raise
            self._replace(live_spec)
            raise type(error)(f"{error} The earlier version is put back.") from None

        summary = f"{self._name} serves the model" if changed else f"{self._name} is unchanged"
        events.summarize(summary if after.share == 100 else f"{summary}, as a canary with {after.share}% of requests")
        return changed, after.url

    def _refuse_impossible_canary(self, service: Json) -> None:
        if self._deployment.extra.get(_CANARY) not in (None, 100) and _ServiceStatus(service, []).is_raw:
            raise HeadraceError(
                f"`extra` sets {_CANARY}, but KServe runs {self._name} without Knative, and would give the new "
                "model all requests. Remove that key, or deploy the model under another name."
            )

    def _copy_model(self) -> str:
        """Where KServe is to fetch the model. It skips empty files, so a model that has one goes as an archive."""
        location = self._deployment.copy_model("KServe", ("s3", "gs", "az"))
        root, files = list_files(self._deployment.model)
        if all(file.stat().st_size for file in files):
            return location
        location = f"{location.rstrip('/')}-packed/"
        if not (as_path(location) / _ARCHIVE).is_file():
            with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
                with tarfile.open(Path(scratch, _ARCHIVE), "w:gz", compresslevel=1, dereference=True) as archive:
                    for file in files:
                        archive.add(file, file.relative_to(root).as_posix(), filter=_readable_by_all)
                publish(Path(scratch, _ARCHIVE), location)
        return location

    def _create(self, spec: Json) -> None:
        service = {"apiVersion": _API, "kind": "InferenceService", "metadata": {"name": self._name}, "spec": spec}
        if not self._call("POST", self._services, service):
            raise HeadraceError(f"the cluster has no KServe, or no namespace '{self._namespace}'.")

    def _replace(self, spec: Json) -> Json:
        """Replace the spec by a patch, which does not collide with the controller's own writes."""
        service = self._call("PATCH", self._path, [{"op": "replace", "path": "/spec", "value": spec}])
        if not service:
            raise HeadraceError(f"InferenceService {self._name} was deleted meanwhile.")
        return service

    def _wait(self, predictor: Json, is_new_version: bool, before: "_ServiceStatus") -> "_ServiceStatus":
        """The status once the predictor's version has its pods and its share of the requests."""
        label = predictor["labels"][_LABEL]
        replicas = max(predictor.get("minReplicas", 1), 1 if is_new_version else 0)  # it may scale to zero later
        refusals = 0
        for _ in self._deployment.polls():
            service = self._call("GET", self._path)
            if not service:
                raise HeadraceError(f"InferenceService {self._name} was deleted meanwhile.")
            status = self._status_of(service)
            if status.serves(label, replicas, predictor.get(_CANARY, 100)):
                return status
            fault = status.fault(label, before.newest_revision)
            if fault:
                raise HeadraceError(f"the new version did not start: {fault.strip().rstrip('.')}.")
            refusals = refusals + 1 if status.refusal else 0
            patience = _POLLS_OF_AN_EARLIER_REFUSAL if status.refusal == before.refusal else _POLLS_OF_A_REFUSAL
            if status.refusal and refusals >= patience:
                hint = _KNATIVE_HINT if "must not set the field" in status.refusal else ""
                raise HeadraceError(
                    f"KServe refused the new version: {shorten(status.refusal, 600).rstrip('.')}.{hint}"
                )
        reasons = shorten("; ".join(status.reasons(label)), 600).rstrip(".")
        reasons = reasons or f"see the events in `kubectl -n {self._namespace} describe inferenceservice {self._name}`"
        raise HeadraceError(
            f"the new version was not ready after {self._deployment.wait_minutes:g} minutes: {reasons}."
        )

    def _status_of(self, service: Json) -> "_ServiceStatus":
        selector = f"serving.kserve.io/inferenceservice={self._name}"
        listed = self._call("GET", f"/api/v1/namespaces/{self._namespace}/pods", labelSelector=selector) or {}
        return _ServiceStatus(
            service, [pod for pod in listed.get("items", []) if "deletionTimestamp" not in pod["metadata"]]
        )

    def _call(self, method: str, path: str, body: Any = None, **query: str) -> Json | None:
        """Call Kubernetes, and give its answer, or None for what does not exist."""
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        media = "application/json-patch+json" if method == "PATCH" else "application/json"
        # Strict, or a misspelt key in `extra` would be dropped.
        query |= {} if method == "GET" else {"fieldValidation": "Strict"}
        try:
            answer: Json = self._api.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params={"Content-Type": media, "Accept": "application/json"},
                body=body,
                response_type="object",
                auth_settings=["BearerToken"],
                _return_http_data_only=True,
                _request_timeout=(10, 60),
            )
        except (ApiException, HTTPError) as error:
            if getattr(error, "status", None) == 404:
                return None
            text = str(getattr(error, "body", None) or error)
            reason = json.loads(text).get("message", text) if text.startswith("{") else text
            raise HeadraceError(f"Kubernetes: {shorten(reason, 600)}") from None
        return answer


def _connect() -> tuple[Any, str]:
    """A client, and the namespace that it belongs to."""
    from kubernetes import client, config
    from urllib3 import Retry

    settings = client.Configuration()
    file = os.environ.get("KUBECONFIG")
    settings.retries = Retry(5, backoff_factor=1, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False)
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not file:
            config.load_incluster_config(settings)
            return client.ApiClient(settings), _NAMESPACE_FILE.read_text()
        config.load_kube_config(file, client_configuration=settings)
    except config.ConfigException as error:
        raise HeadraceError(f"there is no cluster to deploy to: {error}") from None
    return client.ApiClient(settings), config.list_kube_config_contexts(file)[1]["context"].get("namespace", "default")


def _storage_uri(location: str) -> str:
    """KServe knows Azure's storage by its web address."""
    path = BucketPath.parse(location)
    if path.scheme != "az":
        return location
    account = os.environ.get("AZURE_STORAGE_ACCOUNT") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
    if not account:
        raise HeadraceError("KServe needs the name of the storage account behind az://. Set AZURE_STORAGE_ACCOUNT.")
    return f"https://{account}.blob.core.windows.net/{path.bucket}/{path.key}"


def _readable_by_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """The server may run as another user than the container that unpacks the model."""
    member.mode = 0o644
    return member


@dataclass(frozen=True)
class _PredictorSettings:
    """The settings of `deploy_model` that only KServe reads.

    Attributes:
        replicas: How many pods the user asked for, or None to leave the count as it is.
    """

    account: str | None
    resources: dict[str, str]
    replicas: int | None


def _new_spec(live: Json, deployment: Deployment, settings: _PredictorSettings, storage_uri: str) -> Json:
    """The spec that serves this model. All but the predictor's container and an earlier canary's share stays."""
    spec = copy.deepcopy(live)
    live_predictor = spec.get("predictor", {})
    ours: Json = {"containers": [_container(deployment, settings, storage_uri)]}
    if settings.account:
        ours["serviceAccountName"] = settings.account
    removed = dict.fromkeys([*_FRAMEWORKS.split(), _CANARY])
    predictor = live_predictor | removed | ours | _replica_bounds(live_predictor, settings.replicas) | deployment.extra
    predictor = {key: value for key, value in predictor.items() if value is not None}
    if predictor.get("maxReplicas"):
        predictor["maxReplicas"] = max(predictor["maxReplicas"], predictor.get("minReplicas", 1))
    for name in (_ASKED_REPLICAS, _OWNERS_MAXIMUM, _INITIAL_SCALE):  # `extra` may have replaced all the annotations
        if name not in predictor.get("annotations", {}):
            _annotate(predictor, name, live_predictor.get("annotations", {}).get(name))
    if settings.replicas:
        _annotate(predictor, _ASKED_REPLICAS, settings.replicas if settings.replicas > 1 else None)
        maximum = _owners_maximum(live_predictor)
        is_hidden = 0 < maximum <= settings.replicas and "maxReplicas" not in deployment.extra
        _annotate(predictor, _OWNERS_MAXIMUM, maximum if is_hidden else None)

    # A canary's share is no part of its version, so promoting it starts no pods.
    extra = {key: value for key, value in deployment.extra.items() if key != _CANARY}
    label = digest(ours | {"minReplicas": deployment.replicas}, extra)
    predictor["labels"] = predictor.get("labels", {}) | {_LABEL: label}

    if _CANARY in live_predictor and _CANARY not in predictor:
        events.note(f"The earlier {_CANARY} of {live_predictor[_CANARY]} is removed, so this model gets all requests.")
    for canary in spec.get("canary", []):
        if canary.get("trafficPercent"):
            events.note(f"The trafficPercent of canary '{canary['predictor'].get('name')}' is set to 0.")
            canary["trafficPercent"] = 0
    return spec | {"predictor": predictor}


def _start_with(predictor: Json, pods: int, extra: Json) -> None:
    """On Knative, have the new version start with so many pods. It would take over at its minimum otherwise."""
    if _INITIAL_SCALE in (extra.get("annotations") or {}):
        return
    pods = min(pods, predictor.get("maxReplicas") or pods)
    _annotate(predictor, _INITIAL_SCALE, pods if pods > max(predictor.get("minReplicas", 1), 1) else None)


def _label_of(spec: Json) -> str | None:
    """The label of the pods that a spec makes, if it is one of ours."""
    label: str | None = spec.get("predictor", {}).get("labels", {}).get(_LABEL)
    return label


def _replica_bounds(live: Json, replicas: int | None) -> Json:
    """minReplicas and maxReplicas, where they change. A bound that the service's owner has set is never lowered."""
    if not live:  # without a maximum, Knative would add pods without end
        return {"minReplicas": replicas or 1, "maxReplicas": replicas or 1}
    if replicas is None:
        return {}
    asked_before = live.get("annotations", {}).get(_ASKED_REPLICAS, "1")
    minimum = live.get("minReplicas", 1)
    if str(minimum) != asked_before:
        if minimum > replicas:
            events.note(f"The service keeps its minReplicas of {minimum}. To lower it, set minReplicas in `extra`.")
        return {"minReplicas": max(minimum, replicas)}
    if live.get("maxReplicas") == minimum:
        return {"minReplicas": replicas, "maxReplicas": max(replicas, _owners_maximum(live))}
    return {"minReplicas": replicas}


def _owners_maximum(live: Json) -> int:
    """The maxReplicas that the service's owner has set, or 0 if it only follows `replicas`."""
    maximum = live.get("maxReplicas") or 0
    if maximum > live.get("minReplicas", 1):
        return int(maximum)
    return int(live.get("annotations", {}).get(_OWNERS_MAXIMUM, 0))


def _annotate(predictor: Json, name: str, number: int | str | None) -> None:
    """Set one of the predictor's annotations, or remove it for None."""
    annotations = dict(predictor.pop("annotations", {}))
    annotations.pop(name, None)
    if number is not None:
        annotations[name] = str(number)
    if annotations:
        predictor["annotations"] = annotations


def _container(deployment: Deployment, settings: _PredictorSettings, storage_uri: str) -> Json:
    return {
        "name": "kserve-container",
        "image": deployment.image,
        "command": [
            "headrace",
            "serve",
            "/mnt/models",
            "--host=0.0.0.0",
            f"--port={_PORT}",
            f"--name={deployment.name}",
        ],
        "env": [{"name": "STORAGE_URI", "value": storage_uri}],
        "ports": [{"containerPort": _PORT, "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"path": "/v2/health/ready", "port": _PORT}},
        "resources": {"requests": settings.resources, "limits": settings.resources},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


@dataclass(frozen=True)
class _ServiceStatus:
    """A service at one moment, with those of its pods that are not being deleted."""

    service: Json
    pods: list[Json]

    @property
    def is_raw(self) -> bool:
        """Whether KServe says that it runs the service as a plain Deployment, without Knative."""
        return self._status.get("deploymentMode") in ("RawDeployment", "Standard")

    @property
    def newest_revision(self) -> str | None:
        """The revision that Knative made last."""
        revision: str | None = self._predictor.get("latestCreatedRevision")
        return revision

    @property
    def routed_pods(self) -> int:
        """On Knative, how many ready pods get the requests."""
        routed = {target.get("revisionName") for target in self._traffic if target.get("percent")}
        return sum(_says_ready(pod) and _label(pod, _REVISION) in routed for pod in self.pods)

    @property
    def share(self) -> int:
        """The percentage of requests that goes to the predictor's latest ready revision."""
        latest = self._predictor.get("latestReadyRevision")
        to_revisions = [target.get("percent", 0) for target in self._traffic if target.get("revisionName") != latest]
        to_canaries = [canary.get("trafficPercent", 0) for canary in self._status.get("canaryStatuses", [])]
        return int(100 - sum(to_revisions) - sum(to_canaries))

    @property
    def url(self) -> str:
        """Where the service answers. example.com is KServe's placeholder for a domain that nobody has set."""
        public = self._status.get("url", "")
        inside = self._status.get("address", {}).get("url", "")
        is_placeholder = f".{urlsplit(public).hostname}".endswith(".example.com")
        return str(inside if inside and (is_placeholder or not public) else public)

    def serves(self, label: str, replicas: int, share: int) -> bool:
        """Whether the version with this label has so many ready pods, and that share of the requests or all."""
        if not _says_ready(self.service) or self.share not in (share, 100):
            return False
        ready = [pod for pod in self.pods if _says_ready(pod)]
        new = [pod for pod in ready if _label(pod, _LABEL) == label]
        revision = self._predictor.get("latestReadyRevision")
        if revision:
            return sum(_label(pod, _REVISION) == revision for pod in new) >= replicas
        # Without Knative, each ready pod of the Deployment gets requests, until the rolling update has replaced it.
        deployments = set(map(_deployment_of, new))
        has_old = any(_label(pod, _LABEL) != label and _deployment_of(pod) in deployments for pod in ready)
        return len(new) >= replicas and not has_old

    def fault(self, label: str, earlier_revision: str | None) -> str | None:
        """Why the version with this label will not start, if that is certain."""
        for pod in self._pods_of(label):
            fault = _pod_fault(pod)
            if fault:
                return fault
        if self.newest_revision in (None, earlier_revision):
            return None
        # Knative starts no pod for an image that it cannot find.
        failure = self._message_of("RevisionFailed")
        return failure if failure and self.newest_revision in failure else None

    @property
    def refusal(self) -> str | None:
        """Why KServe could not make the Deployment or the Knative Service at its last try. There is no pod then."""
        return self._message_of("ReconcileFailed")

    def reasons(self, label: str) -> list[str]:
        """All that is said of why the version with this label is not ready."""
        reasons = [reason for resource in [*self._pods_of(label), self.service] for reason in _unmet(resource)]
        if self.share < 100:
            reasons.append(f"{100 - self.share}% of the requests go to another version")
        return list(dict.fromkeys(reasons))

    @property
    def _status(self) -> Json:
        return dict(self.service.get("status", {}))

    @property
    def _predictor(self) -> Json:
        return dict(self._status.get("components", {}).get("predictor", {}))

    @property
    def _traffic(self) -> list[Json]:
        return self._predictor.get("traffic") or []

    def _pods_of(self, label: str) -> list[Json]:
        return [pod for pod in self.pods if _label(pod, _LABEL) == label]

    def _message_of(self, reason: str) -> str | None:
        for condition in _conditions(self.service):
            if condition.get("reason") == reason:
                return str(condition.get("message") or reason)
        return None


def _label(pod: Json, name: str) -> str | None:
    value: str | None = pod["metadata"]["labels"].get(name)
    return value


def _deployment_of(pod: Json) -> tuple[str | None, str | None]:
    """The labels that tell the predictor's pods from a transformer's or a canary's."""
    return _label(pod, "component"), _label(pod, "app")


def _conditions(resource: Json) -> list[Json]:
    return resource.get("status", {}).get("conditions") or []


def _says_ready(resource: Json) -> bool:
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in _conditions(resource))


def _pod_fault(pod: Json) -> str | None:
    status = pod.get("status", {})
    for container in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        waiting = container["state"].get("waiting", {})
        if waiting.get("reason") in _STUCK:
            return f"{waiting['reason']}: {waiting.get('message', '')}"
        ended = container.get("lastState", {}).get("terminated")
        if ended and not container["ready"] and container["restartCount"] >= _MOST_RESTARTS:
            how = f"{container['name']} ended with {ended.get('reason')}, exit code {ended['exitCode']}"
            return f"{how}: {ended['message'][-600:]}" if ended.get("message") else how
    return None


def _unmet(resource: Json) -> list[str]:
    unmet = [
        condition
        for condition in _conditions(resource)
        if condition["status"] != "True" and condition["type"] != "Stopped"
    ]
    failure = resource.get("status", {}).get("modelStatus", {}).get("lastFailureInfo") or {}
    reasons = [report.get("message") or report.get("reason") for report in [*unmet, failure]]
    return [reason for reason in reasons if reason]
