"""What a pipeline needs of Kubeflow Pipelines."""

from headrace.targets.doctor import Checkup, check_version
from headrace.targets.kubeflow.client import KubeflowClient
from headrace.targets.kubeflow.profile import KubeflowProfile
from headrace.targets.kubernetes.doctor import examine_cluster
from headrace.targets.program import Program


def examine(program: Program[KubeflowProfile], checkup: Checkup) -> None:
    answered = False
    least = (2, 18) if program.profile.restarts else (2, 17) if program.uses_tick else (2, 16)
    with checkup.asking(
        "server", "Check `host`, `ca_file`, and `token_file` or `cookie_file`.", bool(program.profile.host)
    ):
        kubeflow = KubeflowClient(program.profile)
        check_version("Kubeflow Pipelines", kubeflow.version, least, checkup)
        kubeflow.schedules()
        answered = True
    examine_cluster(program, checkup, vital=not answered)
