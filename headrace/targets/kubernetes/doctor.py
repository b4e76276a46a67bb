"""`headrace doctor` on Kubernetes: asking the cluster, with the user's kubeconfig, for what a pipeline needs."""

import json
import os
from typing import Any

from kubernetes import client, config

from headrace.errors import count
from headrace.targets.checkup import Checkup, check_image, check_version
from headrace.targets.kubernetes.manifests import RIGHTS_FILE, rules, secret_keys, step_pod
from headrace.targets.kubernetes.profile import P
from headrace.targets.program import Program

_LEAST_KUBERNETES = (1, 26)  # for a Job's podFailurePolicy
_LEAST_GPU = (7, 5)  # a T4's compute capability
_SECONDS = (5, 20)


def examine_cluster(program: Program[P], checkup: Checkup, vital: bool) -> "Cluster | None":
    """Check the cluster and the images, and return the cluster if it can be asked more.

    A cluster that cannot be reached is a problem only if it is `vital`. Many users have only the platform's own server.
    """
    cluster = None
    with checkup.asking("cluster", "Point KUBECONFIG, or `kube_context` in the profile, at the cluster.", vital):
        cluster = Cluster(program, checkup)
    if cluster and cluster.has_namespace():
        cluster.examine()
    else:
        cluster = None
    for image in program.images:
        check_image(image, checkup)
    return cluster


class Cluster:
    """The namespace that a program would run in. Making one connects, and checks the version of Kubernetes."""

    def __init__(self, program: Program[P], checkup: Checkup) -> None:
        self._program = program
        self._profile = program.profile
        self._checkup = checkup
        file = os.environ.get("KUBECONFIG")
        context = self._profile.kube_context
        settings = client.Configuration()
        config.load_kube_config(file, context, settings, persist_config=False)
        settings.retries = 0
        self._api = client.ApiClient(settings)
        contexts, current = config.list_kube_config_contexts(file)
        chosen = next((entry for entry in contexts if entry["name"] == context), current)
        self.namespace = self._profile.namespace or chosen["context"].get("namespace", "default")
        check_version("Kubernetes", self._request("GET", "/version")["gitVersion"], _LEAST_KUBERNETES, checkup)

    def has_namespace(self) -> bool:
        """Check the namespace, and return False only if it is known to be absent."""
        with self._checkup.asking("namespace"):
            if not self._get(f"/api/v1/namespaces/{self.namespace}"):
                fix = f"kubectl create namespace {self.namespace}"
                self._checkup.problem("namespace", f"{self.namespace} does not exist.", fix)
                return False
            self._checkup.ok("namespace", self.namespace)
        return True

    def examine(self) -> None:
        """Check the controller, the service account and its rights, the secrets, and that the pods can run."""
        asking = self._checkup.asking
        with asking("controller"):
            if not self._get("/apis/argoproj.io/v1alpha1"):
                fix = "Install Argo Workflows, or Kubeflow Pipelines, which brings it."
                self._checkup.problem("controller", "this cluster has no Workflow resource.", fix)
        preferred = self._profile.accounts[0]
        account: str | None = preferred  # also if the user may not ask
        with asking("service account"):
            account = self._check_account()
        with asking("rights", f"Ask an administrator to apply the {RIGHTS_FILE} that `headrace compile` writes."):
            self._check_rights(account or preferred)
        with asking("secrets"):
            self._check_secrets()
        if account:
            with asking("pods"):
                self._check_admission(account)
        with asking("GPU nodes"):
            self._check_gpus()

    def find(self, resource: str, name: str) -> Any:
        """Give an object of the namespace, or None if there is none of this name."""
        return self._get(f"/api/v1/namespaces/{self.namespace}/{resource}/{name}")

    def read_if_allowed(self, path: str) -> Any:
        """Give what is at a path of the API, or None if nothing is, or if the user may not read it."""
        try:
            return self._get(path)
        except client.ApiException as error:
            if error.status != 403:
                raise
            return None

    def _check_account(self) -> str | None:
        """Give the first of the profile's service accounts that exists."""
        existing = [account for account in self._profile.accounts if self.find("serviceaccounts", account)]
        if existing:
            self._checkup.ok("service account", existing[0])
            return existing[0]
        account = self._profile.accounts[0]
        fix = f"kubectl create serviceaccount {account} --namespace {self.namespace}"
        self._checkup.problem("service account", f"{account} does not exist in {self.namespace}.", fix)
        return None

    def _check_rights(self, account: str) -> None:
        lacking: dict[str, list[str]] = {}
        for rule in rules(self._program):
            (group,) = rule["apiGroups"]
            (resource,) = rule["resources"]
            name = rule.get("resourceNames", [""])[0]
            main, _, part = resource.partition("/")
            asked = {"namespace": self.namespace, "group": group, "resource": main, "subresource": part, "name": name}
            verbs = [verb for verb in rule["verbs"] if not self._may(account, asked | {"verb": verb})]
            if verbs:
                lacking.setdefault(f"{resource} {name}".strip(), verbs)
        fix = f"kubectl apply --namespace {self.namespace} -f {RIGHTS_FILE}, which `headrace compile` writes."
        for resource, verbs in lacking.items():
            self._checkup.problem("rights", f"{account} may not {', '.join(verbs)} {resource}.", fix)
        if not lacking:
            self._checkup.ok("rights", f"{account} has all that {RIGHTS_FILE} grants")

    def _may(self, account: str, asked: dict[str, str]) -> bool:
        """A namespace's admin may ask about the account, and an editor may ask as it."""
        user = f"system:serviceaccount:{self.namespace}:{account}"
        api = "/apis/authorization.k8s.io/v1"
        groups = ["system:serviceaccounts", f"system:serviceaccounts:{self.namespace}", "system:authenticated"]
        spec = {"resourceAttributes": asked}
        try:
            review = {"metadata": {"namespace": self.namespace}, "spec": spec | {"user": user, "groups": groups}}
            answer = self._request("POST", f"{api}/namespaces/{self.namespace}/localsubjectaccessreviews", review)
        except client.ApiException as error:
            if error.status != 403:
                raise
            answer = self._request(
                "POST", f"{api}/selfsubjectaccessreviews", {"spec": spec}, {"Impersonate-User": user}
            )
        return bool(answer["status"]["allowed"])

    def _check_secrets(self) -> None:
        steps = (job.step for job in self._program.jobs.values())
        wanted = {pair for step in steps for pair in secret_keys(step, self._profile.target).values()}
        for name, key in sorted(wanted):
            if key in ((self.find("secrets", name) or {}).get("data") or {}):
                self._checkup.ok("secrets", f"{name}/{key}")
            else:
                fix = f"kubectl create secret generic {name} --namespace {self.namespace} --from-file={key}=FILE"
                self._checkup.problem("secrets", f"there is no secret {name} with the key {key}.", fix)
        for name in self._profile.image_pull_secrets:
            if not self.find("secrets", name):
                fix = f"kubectl create secret docker-registry {name} --namespace {self.namespace} ..."
                self._checkup.problem("secrets", f"the image pull secret {name} does not exist.", fix)

    def _check_admission(self, account: str) -> None:
        """A dry run meets Pod Security, quotas and webhooks as a real pod does, and stores nothing."""
        refused = False
        for name, spec in self._pods():
            pod = {"metadata": {"generateName": "headrace-doctor-"}, "spec": spec | {"serviceAccountName": account}}
            try:
                self._request("POST", f"/api/v1/namespaces/{self.namespace}/pods?dryRun=All", pod)
            except client.ApiException as error:
                reason = json.loads(error.body)["message"]
                if " cannot create " in reason:  # the user may not, which says nothing of the pod
                    raise
                refused = True
                text = f"step '{name}' is refused: {reason.partition('forbidden: ')[2] or reason}"
                if "exceeded quota" in reason:
                    self._checkup.warning("pods", text, "Ask for less in `resources`, or wait for other pods to end.")
                else:
                    fix = "Change `resources`, `run_as_user` or the image in the profile."
                    self._checkup.problem("pods", text, fix)
        if not refused:
            self._checkup.ok("pods", "every step's pod is admitted")

    def _check_gpus(self) -> None:
        resource = self._profile.gpu_resource
        for name, spec in self._pods():
            gpus = int(spec["containers"][0].get("resources", {}).get("limits", {}).get(resource, 0))
            if not gpus:
                continue
            nodes = [node for node in self._request("GET", "/api/v1/nodes")["items"] if _accepts(node, spec)]
            nodes = [node for node in nodes if int(node["status"].get("allocatable", {}).get(resource, 0)) >= gpus]
            old = [node["metadata"]["name"] for node in nodes if _capability(node) < _LEAST_GPU]
            if old:
                fix = "Keep it off them with `gpu_node_selector`."
                self._checkup.warning("GPU nodes", f"step '{name}' may get a GPU older than a T4, on {old[0]}.", fix)
            elif nodes:
                self._checkup.ok("GPU nodes", f"{count(len(nodes), 'node')} for step '{name}'")
            else:
                text = f"no node that step '{name}' may use has {gpus} {resource}."
                fix = "Add GPU nodes, or correct `gpu_node_selector`, `gpu_tolerations` or `gpu_resource`."
                if self._autoscales():
                    self._checkup.warning("GPU nodes", f"{text} The autoscaler may add one.", fix)
                else:
                    self._checkup.problem("GPU nodes", text, fix)

    def _autoscales(self) -> bool:
        signs = ("/apis/karpenter.sh", "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status")
        return any(map(self._get, signs))

    def _pods(self) -> list[tuple[str, dict[str, Any]]]:
        jobs = self._program.jobs.values()
        steps = [(job.step.name, step_pod(job, self._profile)) for job in jobs]
        return steps + [(job.step.name, job.plan.launch["pod"]) for job in jobs if job.plan.launch]

    def _get(self, path: str) -> Any:
        try:
            return self._request("GET", path)
        except client.ApiException as error:
            if error.status != 404:
                raise
            return None

    def _request(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Any:
        return self._api.call_api(
            path,
            method,
            header_params={"Content-Type": "application/json", **(headers or {})},
            body=body,
            response_type="object",
            auth_settings=["BearerToken"],
            _return_http_data_only=True,
            _request_timeout=_SECONDS,
        )


def _accepts(node: dict[str, Any], pod: dict[str, Any]) -> bool:
    """Say whether a pod selects a node, and tolerates its taints."""

    def is_tolerated(taint: dict[str, str]) -> bool:
        return taint["effect"] == "PreferNoSchedule" or any(
            toleration.get("key", taint["key"]) == taint["key"]
            and toleration.get("effect", taint["effect"]) == taint["effect"]
            and (toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value"))
            for toleration in pod.get("tolerations", [])
        )

    is_selected = pod.get("nodeSelector", {}).items() <= node["metadata"].get("labels", {}).items()
    return is_selected and all(map(is_tolerated, node["spec"].get("taints", [])))


def _capability(node: dict[str, Any]) -> tuple[int, ...]:
    """Give the compute capability of a node's GPUs, as NVIDIA's feature discovery labels it."""
    labels = node["metadata"].get("labels", {})
    parts = [labels.get(f"nvidia.com/gpu.compute.{part}", "") for part in ("major", "minor")]
    return tuple(map(int, parts)) if all(map(str.isdecimal, parts)) else _LEAST_GPU
