"""The Azure ML target: what Azure ML can express. Its SDK is imported only to reach a workspace."""

from headrace.errors import require
from headrace.graph.artifacts import Artifact
from headrace.graph.model import Step
from headrace.runtime.tracking import SET_BY_AZURE_ML, is_workspace
from headrace.targets.arguments import ArgumentBuilder
from headrace.targets.azureml.contract import AzureContract, is_mountable
from headrace.targets.azureml.profile import AzureProfile
from headrace.targets.checkup import Checkup
from headrace.targets.client import Client
from headrace.targets.commands import needs_headrace
from headrace.targets.cron import CronFields, cron_field
from headrace.targets.packaging import image_for_gpu_machine
from headrace.targets.profile import step_setting
from headrace.targets.program import Job, Program, Schedule, Unsupported
from headrace.targets.reporting import with_protected_copies
from headrace.targets.target import Target


class AzureML(Target[AzureProfile]):
    """Compiles to a pipeline job, and submits it to a workspace."""

    profile_type = AzureProfile
    contract = AzureContract()
    lacks_run_facts = ("start", "id", "index")  # it has the id in the environment
    loops_in_container = True
    waits_only_for_data = True
    mounts_as_root = True
    runs_commands = True
    carries_only_folders = True
    run_is_definition = True

    def render(self, program: Program[AzureProfile], schedule: Schedule | None) -> dict[str, str]:
        from headrace.targets.azureml.compiler import render

        return render(program, schedule)

    def client(self, profile: AzureProfile) -> Client[AzureProfile]:
        require("azure.ai.ml", "working with azureml")
        from headrace.targets.azureml.client import AzureClient

        return AzureClient(profile)

    def examine(self, program: Program[AzureProfile], checkup: Checkup) -> None:
        from headrace.targets.azureml.client import examine

        examine(program, checkup)

    def cron(self, fields: CronFields) -> str:
        if (fields.days, fields.months) != ("*", "*"):
            raise ValueError("Azure ML ignores the day of the month and the month.")
        return f"{fields.minutes} {fields.hours} * * {cron_field(fields.weekdays or range(7), range(7))}"

    def tests_in_container(self, has_exit: bool) -> bool:
        return True

    def gives_one_turn(self, same_block: bool) -> bool:
        return False

    def can_mount(self, name: str, kind: type[Artifact], location: str | None, profile: AzureProfile) -> bool:
        return location is None or is_mountable(name, kind, location, profile)

    def variable_as_sent(self, text: str) -> str:
        return text.replace("'", "").strip()  # a variable meets no shell

    def complete(self, job: Job, program: Program[AzureProfile], builder: ArgumentBuilder) -> None:
        self._refuse_what_it_lacks(job.step)
        compute = program.profile.computes.get(step_setting(program.profile, job.step, "compute"))
        if compute and compute.gpus:
            job.image = image_for_gpu_machine(job, program.profile)
        if job.step.loop:  # the limit is for each item
            job.plan.timeout = job.step.timeout
        if program.profile.mlflow and not is_workspace(program.profile.mlflow):
            job.step = with_protected_copies(job.step, SET_BY_AZURE_ML)

    def check_bare(self, job: Job) -> None:
        self._refuse_what_it_lacks(job.step)
        if job.step.retries:
            raise needs_headrace(job.step, self.name, "`retries`")

    def _refuse_what_it_lacks(self, step: Step) -> None:
        if step.at_exit:
            raise Unsupported(step, self.name, "Azure ML has no `on_exit`.")
        if step.secrets:
            fix = "Read Key Vault in the component, with the job's identity."
            if all("MLFLOW_" in name for name in step.secrets):
                fix = "Give MLflow's variables in `env`, where whoever can read the job can read them."
            raise Unsupported(step, self.name, f"Azure ML cannot fill `secrets`. {fix}")
