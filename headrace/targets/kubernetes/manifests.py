"""The Kubernetes objects that a pipeline needs on Kubeflow and Argo: the parts of a step's pod, and a Role.

The Role has the least that the pipeline's service account must be allowed.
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
RIGHTS_FILE = "rbac.yaml"


def secret_keys(step: Step, target: str) -> dict[str, tuple[str, str]]:
    """Give the Secret and the key that fill each of a step's secret variables."""
    keys = {variable: split_secret(reference, variable) for variable, reference in step.secrets.items()}
    for name, _ in keys.values():
        if not all(map(_is_dns_label, name.split("."))):
            raise Unsupported(step, target, f"'{name}' cannot name a Kubernetes secret.")
    return keys


def _is_dns_label(text: str) -> bool:
    label = dns_name(text, 253)
    return text in (label, label.removeprefix("x-"))  # unlike our own names, it may start with a digit


def pod_security(image: str, profile: KubernetesProfile) -> dict[str, Any]:
    """Give what Pod Security's `restricted` level demands of a pod, besides `CONFINED`. A root step gets nothing."""
    if profile.run_as_user == 0 or image.endswith("-root"):
        return {}
    user = {} if profile.run_as_user == "any" else {"runAsUser": profile.run_as_user}
    return {"runAsNonRoot": True, **user, "seccompProfile": {"type": "RuntimeDefault"}}


def container_settings(job: Job, profile: KubernetesProfile) -> dict[str, Any]:
    """Give a job's variables, resources and security context, as fields of its container."""
    step = job.step
    resources = step.resources
    env: list[dict[str, Any]] = [{"name": name, "value": value} for name, value in step.env.items()]
    env += [
        {"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}
        for variable, (name, key) in secret_keys(step, profile.target).items()
    ]
    required = job.requirements
    gpus = {profile.gpu_resource: str(resources.gpus)} if resources.gpus else {}
    settings = {
        "env": env,
        "resources": {
            "requests": {"cpu": required.cpu_request, "memory": required.memory_request, **gpus},
            "limits": {"cpu": required.cpu_limit, "memory": required.memory_limit, **gpus},
        },
        "volumeMounts": [{"name": SHARED_MEMORY, "mountPath": "/dev/shm"}] if resources.gpus else None,
        "securityContext": CONFINED if pod_security(job.image, profile) else None,
        "terminationMessagePath": MESSAGE_PATH,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {key: value for key, value in settings.items() if value}


def node_settings(step: Step, profile: KubernetesProfile) -> dict[str, Any]:
    """Give the fields of a pod that bring a step to a node with GPUs. A step without GPUs has none."""
    settings = {
        "nodeSelector": profile.gpu_node_selector,
        "tolerations": profile.gpu_tolerations,
        # NCCL exhausts a container's default 64 MB of /dev/shm.
        "volumes": [{"name": SHARED_MEMORY, "emptyDir": {"medium": "Memory"}}],
    }
    return {key: value for key, value in settings.items() if value and step.resources.gpus}


def step_pod(job: Job, profile: KubernetesProfile) -> dict[str, Any]:
    """Give the spec of a pod that runs only this job, as a worker's does."""
    container = {"name": "worker", "image": job.image, "command": ["headrace"], "ports": [{"containerPort": PORT}]}
    pod = {
        "containers": [container | container_settings(job, profile)],
        **node_settings(job.step, profile),
        "securityContext": pod_security(job.image, profile),
        "imagePullSecrets": [{"name": name} for name in profile.image_pull_secrets],
        "terminationGracePeriodSeconds": GRACE_SECONDS,
    }
    return {key: value for key, value in pod.items() if value}


def rules(program: Program[P]) -> list[dict[str, Any]]:
    """List the rules of the Role that a program's service account needs."""
    granted = [rule("argoproj.io", "workflowtaskresults", "create patch")]  # how Argo's executor reports, on both
    granted += program.profile.own_rules
    if any(job.plan.launch for job in program.jobs.values()):
        granted += [
            rule("batch", "jobs", "create get patch delete"),
            rule("", "services", "create delete"),
            rule("", "pods", "get list"),
            rule("", "pods/log", "get"),
            rule("", "events", "list"),
        ]
    if deployments(program, "kserve"):
        granted += [rule("serving.kserve.io", "inferenceservices", "create get patch"), rule("", "pods", "list")]
    return granted


def render_rights(program: Program[P]) -> dict[str, str]:
    """Render the Role and its binding. They are named after the pipeline, so that they replace no other pipeline's."""
    profile = program.profile
    api = "rbac.authorization.k8s.io"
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
    """Make one rule of a Role. `verbs` are separated by spaces."""
    return {"apiGroups": [group], "resources": [resource], "verbs": verbs.split()}
