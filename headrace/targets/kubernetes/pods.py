"""What Kubeflow and Argo share: a step as parts of a Kubernetes pod, and the rights that a launcher needs."""

from typing import Any

from headrace.graph.model import Step
from headrace.runtime.secrets import split_secret
from headrace.runtime.workers import PORT
from headrace.targets.profile import Profile
from headrace.targets.program import Job, Program, Unsupported, dns_name

MESSAGE_PATH = "/opt/ml/output/message"
SHARED_MEMORY = "shared-memory"
_DEFAULT_ACCOUNTS = {"kfp": "pipeline-runner", "argo": "default"}


def secret_keys(step: Step, target: str) -> dict[str, tuple[str, str]]:
    found = {variable: split_secret(reference, variable) for variable, reference in step.secrets.items()}
    for name, _ in found.values():
        if not all(
            part == dns_name(part, 253).removeprefix("x-") or part == dns_name(part, 253) for part in name.split(".")
        ):
            raise Unsupported(step, target, f"'{name}' cannot name a Kubernetes secret.")
    return found


def container_settings(step: Step, profile: Profile) -> dict[str, Any]:
    resources = step.resources
    env: list[dict[str, Any]] = [{"name": name, "value": value} for name, value in step.env.items()]
    env += [
        {"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}
        for variable, (name, key) in secret_keys(step, profile.target).items()
    ]
    amounts = {"cpu": resources.cpus and f"{resources.cpus:g}", "memory": resources.memory}
    amounts[profile.gpu_resource] = resources.gpus and str(resources.gpus)
    amounts = {name: amount for name, amount in amounts.items() if amount}
    settings = {
        "env": env,
        "resources": {"requests": amounts, "limits": dict(amounts)} if amounts else None,
        "volumeMounts": [{"name": SHARED_MEMORY, "mountPath": "/dev/shm"}] if resources.gpus else None,
        "terminationMessagePath": MESSAGE_PATH,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {key: value for key, value in settings.items() if value}


def node_settings(step: Step, profile: Profile) -> dict[str, Any]:
    """NCCL exhausts a container's default 64 MB of /dev/shm."""
    settings = {
        "nodeSelector": profile.gpu_node_selector,
        "tolerations": profile.gpu_tolerations,
        "volumes": [{"name": SHARED_MEMORY, "emptyDir": {"medium": "Memory"}}],
    }
    return {key: value for key, value in settings.items() if value and step.resources.gpus}


def worker_pod(job: Job, profile: Profile) -> dict[str, Any]:
    container = {"name": "worker", "image": job.image, "command": ["headrace"], "ports": [{"containerPort": PORT}]}
    pod = {"containers": [container | container_settings(job.step, profile)], **node_settings(job.step, profile)}
    if profile.image_pull_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in profile.image_pull_secrets]
    return pod | {"terminationGracePeriodSeconds": 120}  # time to save a checkpoint


def launcher_rights(program: Program) -> list[dict[str, Any]]:
    """A Role and its binding, where any step has several workers."""
    if not any(job.plan.launch for job in program.jobs.values()):
        return []
    profile, api = program.profile, "rbac.authorization.k8s.io"
    namespace = {"namespace": profile.namespace} if profile.namespace else {}
    account = profile.service_account or _DEFAULT_ACCOUNTS[profile.target]
    name = f"headrace-launcher-{account}"
    rules = [
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create", "get", "delete"]},
        {"apiGroups": [""], "resources": ["services"], "verbs": ["create", "delete"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]},
    ]
    return [
        {"apiVersion": f"{api}/v1", "kind": "Role", "metadata": {"name": name, **namespace}, "rules": rules},
        {
            "apiVersion": f"{api}/v1",
            "kind": "RoleBinding",
            "metadata": {"name": name, **namespace},
            "roleRef": {"apiGroup": api, "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, **namespace}],
        },
    ]
