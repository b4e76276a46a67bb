"""SIGTERM at awkward moments. Each test sends it to itself, so that the moment is exact."""

import signal
import threading
from pathlib import Path

import boto3
import pytest
from helpers import in_process, write

from headrace.errors import Stopped
from headrace.storage.s3 import S3Store
from headrace.training.checkpoints import Checkpoints
from headrace.training.devices import WorkerSync

pytestmark = pytest.mark.usefixtures("tf")
CHECKPOINTS = ("--checkpoints", "s3://bucket/saved")
INTERRUPTED = ("stopped by SIGTERM.", 143)


@pytest.fixture(autouse=True)
def signal_is_handled():
    """Or a step without a handler would end pytest."""
    previous = signal.signal(signal.SIGTERM, lambda *_: pytest.fail("the step has no handler"))
    yield
    signal.signal(signal.SIGTERM, previous)


@pytest.fixture
def bucket(moto):
    client = boto3.client("s3")
    client.create_bucket(Bucket="bucket")
    return lambda: [each["Key"] for each in client.list_objects_v2(Bucket="bucket").get("Contents", [])]


def signal_before(patch, owner, name):
    original = getattr(owner, name)

    def signalled(*arguments, **options):
        if threading.current_thread() is threading.main_thread():
            try:
                raise OSError("as a client may handle before it tries again")
            except OSError:
                signal.raise_signal(signal.SIGTERM)
        return original(*arguments, **options)

    patch.setattr(owner, name, signalled)


def stopped(*words):
    with pytest.raises(Stopped) as caught:
        in_process("step", *words)
    return str(caught.value), caught.value.exit_code


def training(churn):
    return "train", "--dataset", churn / "dataset", "--model", "model", "--epochs", 2, *CHECKPOINTS


@pytest.mark.parametrize("first", ["its own", "another worker's"])
def test_a_second_signal_does_not_cut_the_upload_of_the_checkpoint_short(first, churn, bucket, monkeypatch):
    monkeypatch.setattr("headrace.runtime.standalone._INTERVAL_SECONDS", 600)  # so that only the last upload sends it
    if first == "its own":
        signal_before(monkeypatch, Checkpoints, "save_if_due")
    else:
        monkeypatch.setattr(WorkerSync, "anyone", lambda *_: True)
    signal_before(monkeypatch, S3Store, "upload")
    assert "a checkpoint was saved" in stopped(*training(churn))[0]
    assert [Path(key).suffix for key in bucket()] == [".npz"]


def test_a_signal_is_not_taken_for_a_fault_of_the_bucket(churn, bucket, monkeypatch):
    signal_before(monkeypatch, S3Store, "list")
    assert stopped(*training(churn)) == INTERRUPTED
    assert not Path("model").exists()


def test_a_signal_after_the_last_block_stops_the_step(churn, bucket, monkeypatch):
    save = Checkpoints.save_if_due

    def signal_at_the_end(self, state, variables):
        save(self, state, variables)
        if len(state.history.epochs) == 2:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Checkpoints, "save_if_due", signal_at_the_end)
    assert stopped(*training(churn)) == INTERRUPTED


def test_a_component_that_handles_every_error_still_stops():
    write(
        "patient.py",
        """
        import contextlib, signal, headrace

        @headrace.component
        def poll() -> None:
            with contextlib.suppress(Exception):
                signal.raise_signal(signal.SIGTERM)
            open("went on", "w").close()
        """,
    )
    assert stopped("patient.py:poll") == INTERRUPTED
    assert not Path("went on").exists()


@pytest.mark.parametrize(("plan", "code"), [((), 1), (("--headrace.plan", '{"target":"argo"}'), 143)])
def test_a_compiled_step_that_lost_a_worker_exits_as_a_preempted_one(plan, code):
    write(
        "lonely.py",
        """
        import headrace.errors

        @headrace.component
        def work() -> None:
            raise headrace.errors.Stopped("another worker ended.")
        """,
    )
    assert stopped("lonely.py:work", *plan) == ("another worker ended.", code)
