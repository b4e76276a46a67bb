import io
import json
import os
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import HEADRACE, cli, customers, in_process, run_json, wait_until, write

import headrace
from headrace import HeadraceError, load_dataset, load_model
from headrace.runtime.contract import write_failure
from headrace.storage.downloads import unpack

STEPS = """
import os
from headrace import *

@component
def look(raw_data: Input[Data]) -> list[str]:
    names = sorted(os.listdir(raw_data))
    return [str(raw_data), os.environ["HEADRACE_INPUT_RAW_DATA"], str(context().inputs["raw_data"]), *names]
"""


@pytest.fixture
def opt_ml(monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_OPT_ML", str(tmp_path / "ml"))
    return tmp_path / "ml"


def step(*arguments):
    code, printed = in_process("step", *arguments)
    assert code == 0, printed
    return printed


def test_an_input_has_one_absolute_path_in_three_places(monkeypatch):
    write("steps.py", STEPS)
    write("data/a.txt", "")
    mounts = {"none": None, "new": "mnt/raw", "roundabout": "./mnt/../elsewhere", "in_place": "data"}
    look = {"use": "steps.py:look", "with": {"raw_data": "data"}}
    steps = {name: look | {"mounts": {"raw_data": mount} if mount else {}} for name, mount in mounts.items()}
    local = run_json(write("p.yaml", json.dumps({"steps": steps})), "--jobs", 1)["steps"]
    monkeypatch.setenv("AZURE_ML_INPUT_raw_data", "data")
    for name, mount in mounts.items():
        expected = [os.path.abspath(mount or "data")] * 3 + ["a.txt"]
        flags = ["--mounts", f"raw_data={mount}"] if mount else []
        assert local[name]["outputs"]["result"] == json.loads(step("steps.py:look", *flags))["result"] == expected
    assert sorted(os.listdir()) == ["data", "home", "p.yaml", "steps.py"]


def test_a_mount_never_replaces_what_is_there():
    write("steps.py", STEPS)
    write("data/a.txt", "")
    write("mine/b.txt", "kept")
    with pytest.raises(HeadraceError, match="something else is there"):
        step("steps.py:look", "--raw_data", "data", "--mounts", "raw_data=mine")
    assert Path("mine/b.txt").read_text() == "kept"


def test_a_preprocess_step_leaves_its_shapes_or_its_reason(opt_ml):
    write(opt_ml / "processing/input/series.csv", "y\n" + "1\n5\n3\n" * 40)
    words = ["preprocess_series", "--test_size", "0.2", "--shuffle", "False", "--lookback", "5", "--label"]
    step(*words, "y")
    dataset = load_dataset(opt_ml / "processing/output")
    assert (opt_ml / "output/message").read_text() == json.dumps(dataset.shapes, separators=(",", ":"))
    assert json.loads((opt_ml / "processing/output/shapes.json").read_text()) == dataset.shapes
    assert dataset.manifest["split"]["shuffle_training"] is False
    cli("step", *words, "größe", code=1)
    assert "'größe' is not a column" in json.loads((opt_ml / "output/message").read_text())["error"]
    assert "'größe' is not a column" in (opt_ml / "output/failure").read_text()


def test_a_message_is_valid_json_within_a_kilobyte_whatever_it_holds(opt_ml):
    def message():
        content = (opt_ml / "output/message").read_bytes()
        assert len(content) <= 1_024
        return json.loads(content.decode())

    for reason in ("日本" * 999, '"\n' * 999, "a" + "😀" * 999, "\udcff"):
        write_failure(reason)
        assert message()["error"]
    headrace.report_shapes({f"größe {number}": (number, 2) for number in range(500)})
    assert (message()["größe 1"], message()["truncated"]) == ([1, 2], True)
    headrace.report_shapes(train=(np.zeros((7, 5, 3)), np.zeros(7)), test=customers(4), rows=11)
    assert message() == {"train": {"features": [7, 5, 3], "labels": [7]}, "test": [4, 6], "rows": 11}


@pytest.mark.parametrize(
    ("status", "left", "outcome"),
    [
        ("Completed", '{"train":[7,2]}\n{"train":[7,', {"train": [7, 2]}),
        ("Completed", "", "has no ExitMessage"),
        ("Failed", '{"error":"no such label"}', "failed: no such label"),
        ("InProgress", "", "has not finished"),
    ],
)
def test_a_finished_jobs_shapes_come_from_its_exit_message(status, left, outcome):
    import boto3
    from botocore.stub import Stubber

    client = boto3.Session().client("sagemaker")
    job = {
        "ProcessingJobName": "job",
        "ProcessingJobArn": "arn:aws:sagemaker:us-east-1:123456789012:processing-job/job",
        "ProcessingJobStatus": status,
        "ProcessingResources": {
            "ClusterConfig": {"InstanceCount": 1, "InstanceType": "ml.m5.large", "VolumeSizeInGB": 1}
        },
        "AppSpecification": {"ImageUri": "image"},
        "CreationTime": 0,
        "ExitMessage": left,
    }
    with Stubber(client) as stub:
        stub.add_response("describe_processing_job", job, {"ProcessingJobName": "job"})
        if isinstance(outcome, dict):
            assert headrace.job_shapes("job", client) == outcome
        else:
            with pytest.raises(HeadraceError, match=outcome):
                headrace.job_shapes("job", client)


@pytest.mark.slow
def test_a_training_job_resumes_from_its_checkpoints_and_ends_as_if_undisturbed(churn, opt_ml):
    from headrace.components import train

    for split in ("train", "validation"):
        shutil.copytree(churn / "dataset" / split, opt_ml / "input/data" / split)
    settings = {"epochs": 20, "patience": 20, "batch_size": 64}
    hyperparameters = {name: str(value) for name, value in {**settings, "checkpoint_seconds": 0}.items()}
    write(opt_ml / "input/config/hyperparameters.json", json.dumps(hyperparameters))
    (opt_ml / "checkpoints").mkdir()

    def saved():
        return sorted((opt_ml / "checkpoints").glob("*.npz"))

    with subprocess.Popen([*HEADRACE, "train"]) as job:
        wait_until(lambda: len(saved()) > 1, 180)
        job.send_signal(signal.SIGTERM)
    assert "a checkpoint was saved" in (opt_ml / "output/failure").read_text()
    saved()[-1].write_bytes(saved()[-1].read_bytes()[:500])
    said = cli("train").stderr
    assert "cannot be used" in said
    assert "going on from a checkpoint" in said
    train(churn / "dataset", Path("undisturbed"), **settings)
    resumed, undisturbed = (load_model(each).keras_model().get_weights() for each in (opt_ml / "model", "undisturbed"))
    for one, other in zip(resumed, undisturbed, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "kind"), [("../out", tarfile.REGTYPE), ("/out", tarfile.REGTYPE), ("link", tarfile.SYMTYPE)]
)
def test_an_archive_writes_nothing_outside_its_folder(name, kind):
    member = tarfile.TarInfo(os.path.abspath("out") if name == "/out" else name)
    member.type, member.linkname = kind, ".."
    with tarfile.open("model.tar.gz", "w:gz") as archive:
        archive.addfile(member, io.BytesIO())
    with pytest.raises(HeadraceError, match="is refused"):
        unpack(Path("model.tar.gz"), Path("folder"))
    assert (sorted(os.listdir()), os.listdir("folder")) == (["folder", "model.tar.gz"], [])


def test_writing_into_a_folder_keeps_the_users_files():
    customers(100).to_csv("data.csv", index=False)
    write("out/train/mine.txt", "kept")
    step("preprocess_table", "--data", "data.csv", "--label", "churned", "--dataset", "out")
    assert Path("out/train/mine.txt").read_text() == "kept"
    for location in ("out", "data.csv"):
        assert json.loads(in_process("inspect", location, "--json")[1])["rows"] == 100


def test_splits_of_different_datasets_are_not_mixed(churn):
    shutil.copytree(churn / "dataset/train", "mixed/train")
    customers(100).to_csv("data.csv", index=False)
    step("preprocess_table", "--data", "data.csv", "--label", "churned", "--dataset", "other")
    shutil.copytree("other/validation", "mixed/validation")
    with pytest.raises(HeadraceError, match="different datasets"):
        load_dataset("mixed")


def test_inspect_describes_a_model(churn):
    assert "Body_Mass_g: float32 [?]" in in_process("inspect", churn / "model")[1]


def test_a_location_with_credentials_is_refused_without_repeating_them():
    errors = cli("run", "table", "-p", "data=s3://id:hush@bucket/x", "-p", "label=y", code=2).stderr
    assert "must not hold credentials" in errors
    assert "hush" not in errors
    assert not Path("home").exists()


def test_a_kubeflow_step_stops_when_its_launcher_dies():
    write(
        "steps.py",
        """
        import time, headrace

        @headrace.component
        def wait() -> None:
            open("began", "w")
            time.sleep(60)
        """,
    )
    words = [
        *HEADRACE,
        "step",
        "steps.py:wait",
        "--headrace.plan",
        '{"target":"kfp"}',
        "--in.executor",
        '{"inputs":{}}',
    ]
    with subprocess.Popen(
        ["sh", "-c", '"$@"; exit', "sh", *words], env=os.environ | {"HEADRACE_OPT_ML": "ml"}
    ) as launcher:
        wait_until(Path("began").exists)
        launcher.terminate()
    wait_until(Path("ml/output/message").exists, 20)
    assert Path("ml/output/failure").read_text() == "stopped by SIGTERM."
