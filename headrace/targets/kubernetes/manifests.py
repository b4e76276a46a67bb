"""Manifests.

A step as parts of a Kubernetes pod.

The least that a pipeline's service account must be allowed, as a Role and its binding.
"""

from typing import Any

from headrace.graph.model import Step
from headrace.graph.spec import split_secret
from headrace.runtime.workers import PORT
from headrace.targets.files import dump_yaml
from headrace.targets.kubernetes.profile import KubernetesProfile, P
from headrace.targets.kubernetes.worker_job import GRACE_SECONDS
from headrace.targets.program import Job, Program, Unsupported, dns_name
from headrace.targets.stock import deployments

MESSAGE_PATH = "/opt/ml/output/message"
SHARED_MEMORY = "shared-memory"
RESTARTS = 10  # after preemptions, where the profile does not say
CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def secret_keys(step: Step, target: str) -> dict[str, tuple[str, str]]:
    found = {variable: split_secret(reference, variable) for variable, reference in step.secrets.items()}
    for name, _ in found.values():
        if not all(
            part == dns_name(part, 253).removeprefix("x-") or part == dns_name(part, 253) for part in name.split(".")
        ):
            raise Unsupported(step, target, f"'{name}' cannot name a Kubernetes secret.")
    return found


def pod_security(image: str, profile: KubernetesProfile) -> dict[str, Any]:
    """With CONFINED containers, what Pod Security's `restricted` level demands. Nothing where a step is root."""
    if profile.run_as_user == 0 or image.endswith("-root"):
        return {}
    user = {} if profile.run_as_user == "any" else {"runAsUser": profile.run_as_user}
    return {"runAsNonRoot": True, **user, "seccompProfile": {"type": "RuntimeDefault"}}


def container_settings(job: Job, profile: KubernetesProfile) -> dict[str, Any]:
    step, resources = job.step, job.step.resources
    env: list[dict[str, Any]] = [{"name": name, "value": value} for name, value in step.env.items()]
    env += [
        {"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}
        for variable, (name, key) in secret_keys(step, profile.target).items()
    ]
    needs = job.needs
    gpus = {profile.gpu_resource: str(resources.gpus)} if resources.gpus else {}
    settings = {
        "env": env,
        "resources": {
            "requests": {"cpu": needs.cpu_request, "memory": needs.memory_request, **gpus},
            "limits": {"cpu": needs.cpu_limit, "memory": needs.memory_limit, **gpus},
        },
        "volumeMounts": [{"name": SHARED_MEMORY, "mountPath": "/dev/shm"}] if resources.gpus else None,
        "securityContext": CONFINED if pod_security(job.image, profile) else None,
        "terminationMessagePath": MESSAGE_PATH,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {key: value for key, value in settings.items() if value}


def node_settings(step: Step, profile: KubernetesProfile) -> dict[str, Any]:
    """NCCL exhausts a container's default 64 MB of /dev/shm."""
    settings = {
        "nodeSelector": profile.gpu_node_selector,
        "tolerations": profile.gpu_tolerations,
        "volumes": [{"name": SHARED_MEMORY, "emptyDir": {"medium": "Memory"}}],
    }
    return {key: value for key, value in settings.items() if value and step.resources.gpus}


def step_pod(job: Job, profile: KubernetesProfile) -> dict[str, Any]:
    """The step in a pod of its own, as a worker has it."""
    container = {"name": "worker", "image": job.image, "command": ["headrace"], "ports": [{"containerPort": PORT}]}
    pod = {
        "containers": [container | container_settings(job, profile)],
        **node_settings(job.step, profile),
        "securityContext": pod_security(job.image, profile),
        "imagePullSecrets": [{"name": name} for name in profile.image_pull_secrets],
        "terminationGracePeriodSeconds": GRACE_SECONDS,
    }
    return {key: value for key, value in pod.items() if value}


RIGHTS_FILE = "rbac.yaml"


def rules(program: Program[P]) -> list[dict[str, Any]]:
    found = [rule("argoproj.io", "workflowtaskresults", "create patch")]  # how Argo's executor reports, on both
    found += program.profile.own_rules
    if any(job.plan.launch for job in program.jobs.values()):
        found += [
            rule("batch", "jobs", "create get patch delete"),
            rule("", "services", "create delete"),
            rule("", "pods", "get list"),
            rule("", "pods/log", "get"),
            rule("", "events", "list"),
        ]
    if deployments(program, "kserve"):
        found += [rule("serving.kserve.io", "inferenceservices", "create get patch"), rule("", "pods", "list")]
    return found


def render_rights(program: Program[P]) -> dict[str, str]:
    """Named after the pipeline, so that applying one pipeline's file takes nothing from another."""
    profile, api = program.profile, "rbac.authorization.k8s.io"
    namespace = {"namespace": profile.namespace} if profile.namespace else {}
    name = "-".join(filter(None, ["headrace", program.name, profile.service_account]))
    role = {"apiVersion": f"{api}/v1", "kind": "Role", "metadata": {"name": name, **namespace}, "rules": rules(program)}
    binding = {
        "apiVersion": f"{api}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": name, **namespace},
        "roleRef": {"apiGroup": api, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account, **namespace} for account in profile.accounts],
    }
    return {RIGHTS_FILE: dump_yaml(role, binding)}


def rule(group: str, resource: str, verbs: str) -> dict[str, Any]:
    return {"apiGroups": [group], "resources": [resource], "verbs": verbs.split()}
