"""A step's workers on Kubernetes: an indexed Job behind a headless Service."""

import json
import os
import secrets
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError, shorten
from headrace.runtime.attempts import STOPPED_EXIT_CODE
from headrace.runtime.contract import read_failure
from headrace.runtime.workers import PORT

HOSTS_VARIABLE = "HEADRACE_WORKERS"  # a pod's index comes apart
GRACE_SECONDS = 120  # for a stopped pod to save a checkpoint
POD_NAME_VARIABLES = ("ARGO_POD_NAME", "KFP_POD_NAME")  # a pod's host name is cut at 63 characters
_POLL_SECONDS = 1.0
# The Job's deadline is kept this far ahead, so its workers are stopped soon after their launcher is killed.
_LEASE_SECONDS = 60
_REFUSAL_SECONDS = 15  # a webhook or a quota may refuse a pod for a moment only
_CULPRIT_SECONDS = 10  # a worker that lost its peer may be reported before the peer that failed
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_STUCK = ("InvalidImageName", "CreateContainerConfigError", "ImagePullBackOff")
_DISRUPTION = "DisruptionTarget"
_SECONDS = (10, 60)  # to connect, and to read


class _Refused(HeadraceError):
    def __init__(self, call: str, error: Exception, status: int | None) -> None:
        body = str(getattr(error, "body", ""))
        reason = str(json.loads(body).get("message") if body.startswith("{") else error)
        lacks_right = status == 403 and " cannot " in reason  # a quota is refused with 403 too
        hint = ". Apply the rbac.yaml that `headrace compile` wrote." if lacks_right else ""
        super().__init__(f"Kubernetes refused {call}: {shorten(reason, 400)}{hint}")
        self.status = status


class WorkerJob:
    """One attempt of a step's workers. `launch` is that part of the step's plan, and `words` are their arguments."""

    def __init__(self, launch: dict[str, Any], words: list[str]) -> None:
        from kubernetes import client, config

        self._name = f"{launch['name']}-{secrets.token_hex(4)}"
        self._count = launch["workers"]
        self._pod = launch["pod"]
        self._words = words
        self._printed: dict[str, int] = {}  # the lines of each pod's log
        self._created = 0.0
        self._renewed = 0.0
        self._in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ
        if self._in_cluster:
            config.load_incluster_config()
            self._namespace = _NAMESPACE_FILE.read_text()
        else:
            config.load_kube_config(os.environ.get("KUBECONFIG"))
            context = config.list_kube_config_contexts(os.environ.get("KUBECONFIG"))[1]["context"]
            self._namespace = context.get("namespace", "default")
        self._core = client.CoreV1Api()
        self._batch = client.BatchV1Api()

    def run(self) -> bool:
        """Start the workers, and print their logs until they end. Return False if the cluster took one away."""
        manifest = self._job()
        self._created = time.monotonic()
        try:
            job = self._call(self._batch.create_namespaced_job, body=manifest)
            self._call(self._core.create_namespaced_service, body=self._service(job))
            events.note(f"started {self._count} workers as the Job {self._name}")
            with events.warning_once():
                return self._follow()
        finally:
            for delete in (self._batch.delete_namespaced_job, self._core.delete_namespaced_service):
                with suppress(HeadraceError):
                    self._call(delete, name=self._name, propagation_policy="Background")

    def wait_until_ended(self) -> None:
        """Give stopped workers time to save their checkpoint. A pod on a lost node is never seen to end."""
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline:
            pods = self._pods()
            for pod in pods:
                self._print_log(pod)
            if all(pod.status.phase != "Running" for pod in pods):
                return
            time.sleep(_POLL_SECONDS)

    def _follow(self) -> bool:
        whole_at = time.monotonic()  # when the Job last had all of its pods
        well_at = whole_at  # when it last showed no failure
        while True:
            status = self._call(self._batch.read_namespaced_job, name=self._name).status
            pods = self._pods()
            for pod in pods:
                self._print_log(pod)
            reasons = {state.type: state.reason for state in status.conditions or () if state.status == "True"}
            failure = reasons.get("FailureTarget") or reasons.get("Failed")
            if "Complete" in reasons:
                return True
            if failure in ("PodFailurePolicy", "DeadlineExceeded") or any(map(_is_disrupted, pods)):
                return False
            fault = _first_fault(pods)
            if fault:
                raise HeadraceError(fault)
            if failure and time.monotonic() - well_at > _CULPRIT_SECONDS:
                return False
            if not failure:
                well_at = time.monotonic()
                self._renew()
            if failure or len(pods) >= self._count:
                whole_at = time.monotonic()
            elif time.monotonic() - whole_at > _REFUSAL_SECONDS:
                self._check_admission()
            time.sleep(_POLL_SECONDS)

    def _pods(self) -> list[Any]:
        return list(self._call(self._core.list_namespaced_pod, label_selector=f"job-name={self._name}").items)

    def _renew(self) -> None:
        """Move the Job's deadline ahead."""
        if not self._renewed or time.monotonic() - self._renewed > _LEASE_SECONDS / 6:
            self._renewed = time.monotonic()
            seconds = int(self._renewed - self._created) + _LEASE_SECONDS
            self._call(
                self._batch.patch_namespaced_job, name=self._name, body={"spec": {"activeDeadlineSeconds": seconds}}
            )

    def _check_admission(self) -> None:
        """Raise an error if a quota or Pod Security refuses the pods, which shows only as an event of their Job."""
        selector = f"involvedObject.name={self._name},reason=FailedCreate"
        refusals = self._call(self._core.list_namespaced_event, field_selector=selector).items
        if refusals:
            raise HeadraceError(f"Kubernetes refuses the workers' pods: {shorten(str(refusals[-1].message), 700)}")

    def _job(self) -> dict[str, Any]:
        hosts = ",".join(f"{self._name}-{index}.{self._name}:{PORT}" for index in range(self._count))
        container = dict(self._pod["containers"][0], args=self._words)
        container["env"] = [*container.get("env", []), {"name": HOSTS_VARIABLE, "value": hosts}]
        pod = {**self._pod, "containers": [container], "subdomain": self._name, "restartPolicy": "Never"}
        metadata: dict[str, Any] = {"name": self._name}
        launcher = self._own_pod()
        if launcher:
            metadata["ownerReferences"] = [_owner("v1", "Pod", launcher)]
            pod["serviceAccountName"] = launcher.spec.service_account_name
        # Workers cannot rejoin, so any loss ends the Job. Its reason tells a preemption from a failure.
        preempted = {"action": "FailJob", "onPodConditions": [{"type": _DISRUPTION, "status": "True"}]}
        return {
            "metadata": metadata,
            "spec": {
                "completionMode": "Indexed",
                "completions": self._count,
                "parallelism": self._count,
                "backoffLimit": 0,
                "podFailurePolicy": {"rules": [preempted]},
                "activeDeadlineSeconds": _LEASE_SECONDS,
                "ttlSecondsAfterFinished": 600,
                # A mesh's sidecar would keep each pod running, and the Job with it.
                "template": {"metadata": {"labels": {"sidecar.istio.io/inject": "false"}}, "spec": pod},
            },
        }

    def _own_pod(self) -> Any:
        names = map(os.environ.get, (*POD_NAME_VARIABLES, "HOSTNAME"))
        try:
            return self._call(self._core.read_namespaced_pod, name=next(filter(None, names), socket.gethostname()))
        except _Refused as error:
            if self._in_cluster or error.status != 404:  # or the workers would run as another account
                raise
            return None

    def _service(self, job: Any) -> dict[str, Any]:
        return {
            "metadata": {"name": self._name, "ownerReferences": [_owner("batch/v1", "Job", job)]},
            "spec": {
                "clusterIP": "None",
                "selector": {"job-name": self._name},
                "publishNotReadyAddresses": True,
                "ports": [{"name": "tensorflow", "port": PORT}],
            },
        }

    def _print_log(self, pod: Any) -> None:
        if pod.status.phase == "Pending":
            for condition in pod.status.conditions or ():
                if condition.reason == "Unschedulable":
                    events.warn(f"worker {_index(pod)} is waiting for a node: {condition.message}")
            return
        with suppress(HeadraceError):  # a log that cannot be fetched is no reason to stop training
            answer = self._call(self._core.read_namespaced_pod_log, name=pod.metadata.name, _preload_content=False)
            lines = answer.data.decode(errors="replace").split("\n")[:-1]
            for line in lines[self._printed.get(pod.metadata.name, 0) :]:
                print(f"[worker {_index(pod)}] {line}", file=sys.stderr)
            self._printed[pod.metadata.name] = len(lines)

    def _call(self, method: Any, **arguments: Any) -> Any:
        """Call the API in the pod's namespace. A passing error is retried, unless the call creates something."""
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        for pause in (1, 2, 4, 8, 0):
            try:
                return method(namespace=self._namespace, _request_timeout=_SECONDS, **arguments)
            except (ApiException, HTTPError) as error:
                status = getattr(error, "status", None)
                passing = status in (None, 429, 502, 503, 504) and not method.__name__.startswith("create")
                if not (passing and pause):
                    raise _Refused(method.__name__, error, status) from None
                time.sleep(pause)


def _owner(version: str, kind: str, owner: Any) -> dict[str, Any]:
    return {"apiVersion": version, "kind": kind, "name": owner.metadata.name, "uid": owner.metadata.uid}


def _index(pod: Any) -> str:
    return str((pod.metadata.annotations or {}).get("batch.kubernetes.io/job-completion-index", "?"))


def _is_disrupted(pod: Any) -> bool:
    return any(state.type == _DISRUPTION and state.status == "True" for state in pod.status.conditions or ())


def _first_fault(pods: list[Any]) -> str | None:
    """Say why a worker cannot start, or why the first one to fail did so."""
    faults = []
    for pod in pods:
        for state in (status.state for status in pod.status.container_statuses or ()):
            if state.waiting and state.waiting.reason in _STUCK:
                return f"worker {_index(pod)} cannot start: {state.waiting.message or state.waiting.reason}"
            end = state.terminated
            if end and end.exit_code not in (0, STOPPED_EXIT_CODE):
                message = read_failure(end.message or "") or end.message
                reason = message or f"{end.reason or 'it ended'}, with exit code {end.exit_code}"
                faults.append((str(end.finished_at), f"worker {_index(pod)} failed: {reason}"))
    return min(faults)[1] if faults else None
