"""The least that a pipeline's service account must be allowed, as a Role and its binding."""

from typing import Any

from headrace.targets.files import dump_yaml
from headrace.targets.profile import Profile
from headrace.targets.program import Program

RIGHTS_FILE = "rbac.yaml"
# Whose pods run where the profile names no account. Kubeflow has the first if standalone, and else the second.
_DEFAULT_ACCOUNTS = {"kfp": ["pipeline-runner", "default-editor"], "argo": ["default"]}


def accounts(profile: Profile) -> list[str]:
    return [profile.service_account] if profile.service_account else _DEFAULT_ACCOUNTS[profile.target]


def rules(program: Program) -> list[dict[str, Any]]:
    found = [_rule("argoproj.io", "workflowtaskresults", "create patch")]  # how Argo's executor reports, on both
    if program.profile.target == "kfp":  # for its driver and its launcher
        found += [
            _rule("", "configmaps", "get") | {"resourceNames": ["kfp-launcher"]},
            _rule("", "secrets", "get") | {"resourceNames": ["mlpipeline-minio-artifact"]},
            _rule("", "pods", "get"),
            _rule("argoproj.io", "workflows", "get"),
        ]
    if any(job.plan.launch for job in program.jobs.values()):
        found += [
            _rule("batch", "jobs", "create get patch delete"),
            _rule("", "services", "create delete"),
            _rule("", "pods", "get list"),
            _rule("", "pods/log", "get"),
            _rule("", "events", "list"),
        ]
    return found


def render_rights(program: Program) -> dict[str, str]:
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
        "subjects": [{"kind": "ServiceAccount", "name": account, **namespace} for account in accounts(profile)],
    }
    return {RIGHTS_FILE: dump_yaml(role, binding)}


def _rule(group: str, resource: str, verbs: str) -> dict[str, Any]:
    return {"apiGroups": [group], "resources": [resource], "verbs": verbs.split()}
