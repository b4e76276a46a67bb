"""A KServe InferenceService whose predictor is `headrace serve`.

Just after an update its status still tells of the old version, so the new pods, known by a label, decide.
"""

import copy
import json
import os
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError, require, shorten
from headrace.storage.locations import Remote

from .deployment import Deployment, digest

LABEL = "headrace-deployment"
_API = "serving.kserve.io/v1beta1"
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PORT = 8080
# A predictor may have only one of these, or containers.
_FRAMEWORKS = "model sklearn xgboost tensorflow pytorch triton onnx huggingface pmml lightgbm paddle storageUris"
_STUCK = ("InvalidImageName", "CreateContainerConfigError", "ImagePullBackOff")
_MOST_RESTARTS = 2

Json = dict[str, Any]


class InferenceService:
    def __init__(
        self, deployment: Deployment, namespace: str | None, account: str | None, resources: dict[str, str]
    ) -> None:
        require("kubernetes", "deploying to KServe", extra="kserve")
        self._deployment, self._name, self._account, self._resources = deployment, deployment.name, account, resources
        self._api, own_namespace = _connect()
        self._namespace = namespace or own_namespace
        self._services = f"/apis/{_API}/namespaces/{self._namespace}/inferenceservices"
        self._path = f"{self._services}/{self._name}"

    def deploy(self) -> tuple[bool, str]:
        before = self._call("GET", self._path)
        spec = self._spec(self._deployment.copy_model("KServe", ("s3", "gs", "az")), before["spec"] if before else {})
        if before:
            changed = self._replace(spec)["metadata"]["generation"] != before["metadata"]["generation"]
        else:
            service = {"apiVersion": _API, "kind": "InferenceService", "metadata": {"name": self._name}, "spec": spec}
            if not (changed := bool(self._call("POST", self._services, service))):
                raise HeadraceError(f"the cluster has no KServe, or no namespace '{self._namespace}'.")
        label, earlier_revision = spec["predictor"]["labels"][LABEL], _revisions(before).get("latestCreatedRevision")
        needed = max(spec["predictor"].get("minReplicas", 1), 1 if changed else 0)  # `extra` may let it scale to zero
        try:
            url = self._wait(label, needed, earlier_revision)
        except HeadraceError as error:
            if not (before and changed):
                raise
            self._replace(before["spec"])
            raise type(error)(f"{error} The earlier version is put back.") from None
        events.summarize(f"{self._name} {'serves the model' if changed else 'is unchanged'}")
        return changed, url

    def _spec(self, location: str, earlier: Json) -> Json:
        """What the service has beside the predictor's container, such as a transformer or tolerations, stays."""
        wanted, spec = self._deployment, copy.deepcopy(earlier)
        container = {
            "name": "kserve-container",
            "image": wanted.image,
            "command": [
                "headrace",
                "serve",
                "/mnt/models",
                "--host=0.0.0.0",
                f"--port={_PORT}",
                f"--name={self._name}",
            ],
            "env": [{"name": "STORAGE_URI", "value": _storage_uri(location)}],
            "ports": [{"containerPort": _PORT, "protocol": "TCP"}],
            "readinessProbe": {"httpGet": {"path": "/v2/health/ready", "port": _PORT}},
            "resources": {"requests": self._resources, "limits": self._resources},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "runAsNonRoot": True,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        own = {"containers": [container], "minReplicas": wanted.replicas}
        own |= {"serviceAccountName": self._account} if self._account else {}
        predictor = spec.get("predictor", {}) | dict.fromkeys(_FRAMEWORKS.split()) | own | wanted.extra
        predictor = {key: value for key, value in predictor.items() if value is not None}
        if predictor.get("maxReplicas"):
            predictor["maxReplicas"] = max(predictor["maxReplicas"], wanted.replicas)
        predictor["labels"] = predictor.get("labels", {}) | {LABEL: digest(own, wanted.extra)}
        return spec | {"predictor": predictor}

    def _replace(self, spec: Json) -> Json:
        """By a patch, which does not collide with the controller's own writes."""
        if not (made := self._call("PATCH", self._path, [{"op": "replace", "path": "/spec", "value": spec}])):
            raise HeadraceError(f"InferenceService {self._name} was deleted meanwhile.")
        return made

    def _wait(self, label: str, needed: int, earlier_revision: str | None) -> str:
        selector = f"serving.kserve.io/inferenceservice={self._name},{LABEL}={label}"
        for _ in self._deployment.polls():
            if not (service := self._call("GET", self._path)):
                raise HeadraceError(f"InferenceService {self._name} was deleted meanwhile.")
            listed = self._call("GET", f"/api/v1/namespaces/{self._namespace}/pods", labelSelector=selector) or {}
            pods = [pod for pod in listed.get("items", []) if "deletionTimestamp" not in pod["metadata"]]
            if _is_ready(service, pods, needed):
                return str(service["status"].get("url", ""))
            if fault := next(filter(None, [*map(_pod_fault, pods), _revision_fault(service, earlier_revision)]), None):
                raise HeadraceError(f"the new version did not start: {fault.strip().rstrip('.')}.")
        reasons = dict.fromkeys(said for each in [*pods, service] if each for said in _unmet(each))
        raise HeadraceError(
            f"the new version was not ready after {self._deployment.wait_minutes:g} minutes: "
            f"{shorten('; '.join(reasons), 600).rstrip('.') or 'KServe gave no reason'}."
        )

    def _call(self, method: str, path: str, body: Any = None, **query: str) -> Json | None:
        """None for what does not exist."""
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        media = "application/json-patch+json" if method == "PATCH" else "application/json"
        # Strict, or a misspelt key in `extra` would be dropped.
        query |= {} if method == "GET" else {"fieldValidation": "Strict"}
        try:
            found: Json = self._api.call_api(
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
            said = json.loads(text).get("message", text) if text.startswith("{") else text
            raise HeadraceError(f"Kubernetes: {shorten(said, 600)}") from None
        return found


def _connect() -> tuple[Any, str]:
    """A client, and the namespace that it belongs to."""
    from kubernetes import client, config
    from urllib3 import Retry

    settings, file = client.Configuration(), os.environ.get("KUBECONFIG")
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
    if (remote := Remote.parse(location)).scheme != "az":
        return location
    if not (account := os.environ.get("AZURE_STORAGE_ACCOUNT") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")):
        raise HeadraceError("KServe needs the name of the storage account behind az://. Set AZURE_STORAGE_ACCOUNT.")
    return f"https://{account}.blob.core.windows.net/{remote.bucket}/{remote.key}"


def _conditions(resource: Json) -> list[Json]:
    return resource.get("status", {}).get("conditions") or []


def _revisions(service: Json | None) -> Json:
    """Only on Knative."""
    return dict((service or {}).get("status", {}).get("components", {}).get("predictor", {}))


def _is_ready(service: Json, pods: list[Json], replicas: int) -> bool:
    def says_ready(resource: Json) -> bool:
        return any((each["type"], each["status"]) == ("Ready", "True") for each in _conditions(resource))

    routed = (None, _revisions(service).get("latestReadyRevision"))
    serving = [pod for pod in pods if pod["metadata"]["labels"].get("serving.knative.dev/revision") in routed]
    return says_ready(service) and sum(map(says_ready, serving)) >= replicas


def _pod_fault(pod: Json) -> str | None:
    status = pod.get("status", {})
    for container in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        waiting, ended = container["state"].get("waiting", {}), container.get("lastState", {}).get("terminated")
        if waiting.get("reason") in _STUCK:
            return f"{waiting['reason']}: {waiting.get('message', '')}"
        if ended and not container["ready"] and container["restartCount"] >= _MOST_RESTARTS:
            how = f"{container['name']} ended with {ended.get('reason')}, exit code {ended['exitCode']}"
            return f"{how}: {ended['message'][-600:]}" if ended.get("message") else how
    return None


def _revision_fault(service: Json, earlier: str | None) -> str | None:
    """Knative starts no pod for an image that it cannot find."""
    if (newest := _revisions(service).get("latestCreatedRevision")) in (None, earlier):
        return None
    failed = (each.get("message", "") for each in _conditions(service) if each.get("reason") == "RevisionFailed")
    return next((message for message in failed if newest in message), None)


def _unmet(resource: Json) -> list[str]:
    failure = resource.get("status", {}).get("modelStatus", {}).get("lastFailureInfo") or {}
    unmet = [each for each in _conditions(resource) if each["status"] != "True" and each["type"] != "Stopped"]
    return [said for each in [*unmet, failure] if (said := each.get("message") or each.get("reason"))]
