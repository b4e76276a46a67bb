"""What a pipeline needs of Argo."""

from headrace.targets.argo.client import ArgoClient
from headrace.targets.argo.profile import ArgoProfile
from headrace.targets.doctor import Checkup, check_version
from headrace.targets.kubernetes.doctor import examine_cluster
from headrace.targets.program import Program

_LEAST_VERSION = (3, 6)


def examine(program: Program[ArgoProfile], checkup: Checkup) -> None:
    answered = False
    if program.profile.host:
        with checkup.asking("server", "Check `host`, `ca_file`, and `token_file` or ARGO_TOKEN.", vital=True):
            argo = ArgoClient(program.profile)
            check_version("Argo", argo.version(), _LEAST_VERSION, checkup)
            argo.schedules()
            answered = True
    else:
        checkup.warning(
            "server", "the profile has no `host`, so Argo's version is not checked.", "`submit` needs it too."
        )
    if cluster := examine_cluster(program, checkup, vital=not answered):
        with checkup.asking("artifacts"):
            if cluster.find("configmaps", "artifact-repositories"):
                checkup.ok("artifacts", "the namespace has an artifact repository")
            else:
                checkup.warning(
                    "artifacts",
                    f"{cluster.namespace} has no ConfigMap artifact-repositories.",
                    "Create it, unless the controller has a default repository.",
                )
