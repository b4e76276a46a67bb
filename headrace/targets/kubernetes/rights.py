"""The least that a pipeline's service account must be allowed, as a Role and its binding."""

from typing import Any

from headrace.targets.files import dump_yaml
from headrace.targets.kubernetes.profile import P
from headrace.targets.program import Program
from headrace.targets.stock_steps import deployments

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
