"""The results of a smoke test: for each thing that it tries, whether it worked, and else the cause and the fix.

They are made from the steps' states and errors alone, since a user may be allowed to read neither their values nor the
bucket. A cause is recognised by the words of the failed step, or of its platform.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from headrace.errors import count, shorten
from headrace.graph.binding import Binding
from headrace.runtime.records import StepRecord
from headrace.runtime.smoke_errors import failed_check, needed_right, right_named_in
from headrace.targets.client import ArtifactStore

Steps = Mapping[str, StepRecord]

# What each step's success proves, in the order in which the step checks it.
_PROVED_BY = {
    "start": ("steps", "storage", "cache"),
    "preprocess": ("artifacts",),
    "check": ("condition", "shapes", "loop", "training", "GPU", "workers", "registry"),
}

# How Argo's executor, Kubeflow's launcher, SageMaker and Azure ML say that they could not store a step's outputs.
_UPLOAD = re.compile(
    r"failed to (put|save|upload|create bucket)|upload failed|PutObject|WriteStreams|failed to open bucket", re.I
)
_REFUSED = re.compile(
    r"denied|forbidden|refused the credentials|not authorized|\b403\b|Authenticat|Authorization|Access ?Key|Signature",
    re.I,
)
_NO_CREDENTIALS = re.compile(r"no \w+ credentials|NoCredentialProviders|failed to refresh cached credentials", re.I)
_NO_BUCKET = re.compile(r"NoSuchBucket|ContainerNotFound|(bucket|container)( or the \w+)? does not exist", re.I)
_NO_CONNECTION = re.compile(r"connection|no such host|dial tcp", re.I)
_NO_IMAGE = re.compile(r"ImagePull|InvalidImageName|pull\w* (the )?image|requested image|image not found", re.I)
_OLD_IMAGE = re.compile(r"cannot load component|cannot read the step's plan")
_NO_KUBERNETES_RIGHT = re.compile(r"system:serviceaccount:|rbac\.yaml")
_NO_MACHINE = re.compile(r"Unschedulable|Insufficient |quota|ResourceLimitExceeded|CapacityError", re.I)
_SUBJECTS = {"preprocess": "shapes", "train": "training", "loop": "loop", "never": "condition"}


@dataclass(frozen=True)
class Scope:
    """What one smoke test tries, beyond what every one does."""

    storage: str | None
    cache: str | None
    gpus: int
    workers: int

    @classmethod
    def of(cls, binding: Binding) -> "Scope":
        """Read the scope from the smoke test's pipeline, once it is fitted to a site."""
        expected = binding.graph.steps["check"].inputs
        gpus = int(expected.get("gpus", 0))
        workers = int(expected.get("workers", 1))
        return cls(binding.params["storage"], binding.params["cache"], gpus, workers)


@dataclass(frozen=True)
class CheckResult:
    """How one thing fared. `text` says what worked, why it failed, or why it was not tried."""

    subject: str
    status: Literal["worked", "failed", "not tried"]
    text: str
    fix: str = ""


@dataclass
class SmokeReport:
    """All that the command prints.

    Attributes:
        results: One for each thing that a smoke test can try.
        left: What the test made and has not removed, each in a sentence.
        interrupted: Whether Ctrl-C ended the test.
    """

    results: list[CheckResult] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    interrupted: bool = False

    @property
    def has_failed(self) -> bool:
        """Whether any thing that was tried has failed."""
        return any(result.status == "failed" for result in self.results)


@dataclass(frozen=True)
class Site:
    """What a fix must know of the place where the test ran.

    Attributes:
        identity: Who the steps are to a bucket, in words.
        artifacts: Where the platform uploads outputs, or None on this machine.
        advice: What to do about a failure whose cause is not known.
    """

    identity: str
    artifacts: ArtifactStore | None
    advice: str


def all_results(steps: Steps, failures: list[CheckResult], scope: Scope, why_stopped: str = "") -> list[CheckResult]:
    """Give one result for each thing. `why_stopped` explains what was not reached, where nothing has failed."""
    failures = failures or ([] if why_stopped else _wrong_branch(steps))
    failed = {failure.subject: failure for failure in reversed(failures)}
    proved = _proved(steps, set(failed))
    out_of_scope = _out_of_scope(scope)
    results = []
    for subject, success in _successes(scope).items():
        if subject in failed:
            results.append(failed[subject])
        elif subject in out_of_scope:
            results.append(CheckResult(subject, "not tried", out_of_scope[subject]))
        elif subject in proved:
            results.append(CheckResult(subject, "worked", success))
        else:
            results.append(CheckResult(subject, "not tried", why_stopped or "an earlier failure ended the run"))
    return results


def explain_failure(step: str, error: str, log: list[str], site: Site) -> CheckResult:
    """Name the thing that a step's failure belongs to, with the cause and the fix."""
    named = failed_check(error)
    if named:
        subject, cause = named
        return CheckResult(subject, "failed", cause, _fix_for_check(subject, cause, site))
    # Kubeflow's launcher says why it failed only in the step's log.
    upload_error = next((line for line in [error, *reversed(log)] if _UPLOAD.search(line)), None)
    if upload_error and site.artifacts and not _NO_KUBERNETES_RIGHT.search(upload_error):
        return _failed_upload(step, upload_error, site.artifacts)
    cause = f"step '{step}': {error}"
    if step == "train" and re.search(r"gpu", error, re.I):
        return CheckResult("GPU", "failed", cause, _fix_for_platform(error) or _fix_for_check("GPU", error, site))
    if step == "train" and "worker" in error:
        return CheckResult(
            "workers", "failed", cause, _fix_for_platform(error) or _fix_for_check("workers", error, site)
        )
    fix = _fix_for_platform(error)
    if fix:
        return CheckResult("training" if step == "train" else "steps", "failed", cause, fix)
    return CheckResult(_SUBJECTS.get(step.partition("[")[0], "steps"), "failed", cause, site.advice)


def _wrong_branch(steps: Steps) -> list[CheckResult]:
    """A run succeeds even if the platform skips the step that checks everything."""
    if "check" in steps and steps["check"].status == "ran":
        return []
    fix = "Check that the platform's version is one that Headrace supports."
    return [CheckResult("condition", "failed", "step 'check' did not run, although its condition is true.", fix)]


def _proved(steps: Steps, failed: set[str]) -> set[str]:
    proved: set[str] = set()
    for name, subjects in _PROVED_BY.items():
        status = steps[name].status if name in steps else "pending"
        positions = [position for position, subject in enumerate(subjects) if subject in failed]
        if status == "ran":
            proved.update(subjects)
        elif status == "failed" and positions:
            proved.update(subjects[: positions[0]])
    return proved


def _successes(scope: Scope) -> dict[str, str]:
    """What to say of each thing if it worked."""
    registry = "in the bucket" if scope.storage else "in a temporary folder"
    return {
        "steps": "the run started, and a step ran",
        "storage": f"wrote, listed, read, wrote conditionally and deleted under {scope.storage}",
        "cache": f"wrote, listed, read and wrote conditionally under {scope.cache}",
        "artifacts": "a step read what another had written",
        "shapes": "preprocessing reported the shapes that its dataset has",
        "loop": "each item ran, and the results arrived in order",
        "condition": "one branch ran, and the other did not",
        "training": "the model learnt the made-up data",
        "GPU": f"TensorFlow trained on {count(scope.gpus, 'GPU')}",
        "workers": f"{scope.workers} workers trained one model",
        "registry": f"the model went live {registry}, and predicted from there",
    }


def _out_of_scope(scope: Scope) -> dict[str, str]:
    """Why each thing that this test leaves out is left out."""
    reasons = {}
    if not scope.storage:
        reasons["storage"] = "no `storage_root` that steps can reach; --storage names a bucket prefix"
    if not scope.cache:
        reasons["cache"] = "no `cache` that steps can reach"
    if not scope.gpus:
        reasons["GPU"] = "none was asked for; --gpus 1 asks"
    if scope.workers < 2:
        reasons["workers"] = "only one was asked for; --workers 2 asks for two"
    return reasons


def _failed_upload(step: str, error: str, store: ArtifactStore) -> CheckResult:
    right = needed_right(store.location.partition("://")[0], "write to")
    cause = f"the platform cannot write the outputs of step '{step}' to {store.location}: {shorten(error.strip(), 600)}"
    fix = _fix_for_bucket(error, store.writer, right) or f"See that {store.writer} may write there, with {right}."
    return CheckResult("artifacts", "failed", cause, fix)


def _fix_for_check(subject: str, cause: str, site: Site) -> str:
    if subject == "GPU":
        return "Check the machine's NVIDIA driver and the GPU image. To test without a GPU, give --gpus 0."
    if subject == "workers":
        return "See that the workers' machines can reach each other. To test with one, give --workers 1."
    right = right_named_in(cause) or "the rights to list, read, write and delete"
    return _fix_for_bucket(cause, site.identity, right) or site.advice


def _fix_for_bucket(error: str, identity: str, right: str) -> str | None:
    if _NO_BUCKET.search(error):
        return "Create the bucket, or correct its name."
    if _NO_CREDENTIALS.search(error):
        return f"Set up {identity}, or other credentials, with {right} on that bucket."
    if _REFUSED.search(error):
        return f"Give {identity} {right} on that bucket, and see that the credentials are valid."
    if _NO_CONNECTION.search(error):
        return "Check the address of the bucket's server, and that the platform's machines can reach it."
    return None


def _fix_for_platform(error: str) -> str | None:
    if _OLD_IMAGE.search(error):
        return "Build the images from this version of Headrace, and push them."
    if _NO_IMAGE.search(error):
        return "Push the images, name them with `images` in the profile, and let the platform pull them."
    if _NO_KUBERNETES_RIGHT.search(error):
        return (
            "Apply the rbac.yaml that `headrace compile smoke_test` writes for this profile. For --workers, compile "
            "with `--set steps.train.resources.workers=2`."
        )
    if _NO_MACHINE.search(error):
        return "Add such a machine, or raise its quota, or ask for less in the profile."
    return None
