"""Reading back the shapes that a processing job left as its ExitMessage."""

import json
from typing import Any

from headrace.errors import HeadraceError, require


def job_shapes(job_name: str, client: Any = None) -> dict[str, Any]:
    """The shapes that a finished SageMaker processing job left. `client` is a boto3 SageMaker client."""
    if client is None:
        require("boto3", "job_shapes")
        import boto3

        client = boto3.client("sagemaker")
    job = client.describe_processing_job(ProcessingJobName=job_name)
    status, message = job["ProcessingJobStatus"], job.get("ExitMessage", "").strip()
    try:
        left = json.JSONDecoder().raw_decode(message)[0]  # several hosts' messages are joined
    except ValueError:
        left = None
    if status in ("InProgress", "Stopping"):
        raise HeadraceError(f"processing job '{job_name}' has not finished.")
    if status != "Completed":
        reason = (left.get("error") if isinstance(left, dict) else message) or job.get(
            "FailureReason", "no reason given"
        )
        raise HeadraceError(f"processing job '{job_name}' {status.lower()}: {reason}")
    if not isinstance(left, dict):
        found = f"its ExitMessage is {message!r}" if message else "it has no ExitMessage"
        raise HeadraceError(f"processing job '{job_name}' left no shapes: {found}.")
    return left
