"""What a step leaves on a platform. A record has the form of released/51e1c97/step-record.json."""

import json

import boto3

CACHED_LINE = "headrace: this step was served from the cache"


def _record(step, state, **keys):
    return {"version": 1, "step": step, "job": "", "state": state, **keys}


def record_line(step, state, **keys):
    return f"headrace-record: {json.dumps(_record(step, state, **keys))}"


def upload_record(root, run, step, state, **keys):
    bucket, _, prefix = root.removeprefix("s3://").partition("/")
    name = f"{keys['job']}.{keys['turn']}" if "turn" in keys else keys["job"]
    content = json.dumps(_record(step, state, **keys))
    boto3.client("s3").put_object(Bucket=bucket, Key=f"{prefix}/headrace-runs/{run}/{name}.json", Body=content)
