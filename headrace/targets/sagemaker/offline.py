"""Using the sagemaker SDK without an account."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout


@contextmanager
def without_aws() -> Iterator[None]:
    """The sagemaker SDK makes clients as it is imported, and those would go looking for credentials."""
    import boto3

    before, session = dict(os.environ), boto3.DEFAULT_SESSION
    for name in [name for name in before if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="unused",
        AWS_SECRET_ACCESS_KEY="unused",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        MLFLOW_DISABLE_TELEMETRY="true",
    )
    boto3.DEFAULT_SESSION = None
    logging.disable(logging.INFO)
    logging.root.addHandler(placeholder := logging.NullHandler())  # or the SDK turns on every library's log for good
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)
        boto3.DEFAULT_SESSION = session
        logging.disable(logging.NOTSET)
        logging.root.removeHandler(placeholder)
