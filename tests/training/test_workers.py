"""Workers, GPUs that are absent, precision and logs."""

import json
import os
import socket
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from helpers import run_json, write
from same_process import cli
from training_runs import pipeline, small_dataset, weights

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import train

pytestmark = pytest.mark.usefixtures("tf")
SETTINGS = {"epochs": 5, "batch_size": 211, "patience": 0}  # 50 steps


@pytest.mark.slow
def test_two_workers_give_the_weights_of_one_device(churn):
    rows = len(load_dataset(churn / "dataset")["train"])
    assert rows % 211 and -(-rows // 211) * 5 >= 50
    train(churn / "dataset", Path("one"), **SETTINGS)
    result = run_json(pipeline(churn, SETTINGS, resources={"workers": 2}))
    np.testing.assert_allclose(weights(result["outputs"]["model"]), weights("one"), atol=1e-4)
    ours, alone = (load_model(each).manifest["training"] for each in (result["outputs"]["model"], "one"))
    assert ours["devices"].startswith("2 workers") and ours["epochs"][-1] == pytest.approx(
        alone["epochs"][-1], rel=1e-4
    )
    assert "shard" not in Path(result["steps"]["train"]["log"]).read_text().lower()


def test_a_step_that_was_given_gpus_and_finds_none_fails(churn, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # which the step adds its GPUs to
    plan = json.dumps({"target": "argo", "gpus": 2})
    said = cli("step", "train", "--headrace.plan", plan, "--dataset", churn / "dataset", "--model", "model", code=1)
    assert "was given 2 GPUs, and TensorFlow finds none" in said.stderr and not Path("model").exists()


def test_sagemaker_s_hosts_become_tf_config(monkeypatch):
    from headrace.targets.sagemaker.job_folders import training_job

    monkeypatch.setenv("HEADRACE_OPT_ML", ".")
    monkeypatch.setenv("TF_CONFIG", "")
    answers = iter([socket.gaierror])  # a name that is not known at first

    def look_up(*_):
        if error := next(answers, None):
            raise error

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    write(
        "input/config/resourceconfig.json",
        json.dumps({"current_host": "algo-10", "hosts": ["algo-1", "algo-10", "algo-2"]}),
    )
    training_job()
    assert json.loads(os.environ["TF_CONFIG"]) == {
        "cluster": {"worker": ["algo-1:2222", "algo-2:2222", "algo-10:2222"]},
        "task": {"type": "worker", "index": 2},
    }


def test_tensorboard_reads_the_logs():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train(small_dataset(), Path("model"), epochs=3, tensorboard="live")
    training = load_model("model").manifest["training"]
    for root in ("model/tensorboard", "live"):
        losses = EventAccumulator(f"{root}/validation").Reload().Scalars("loss")
        assert [(each.step, each.value) for each in losses] == [
            (row["epoch"], pytest.approx(row["val_loss"])) for row in training["epochs"]
        ]
        assert EventAccumulator(f"{root}/train").Reload().Scalars("examples_per_second")[-1].value > 0
    assert 0 < training["input_wait"] < 1


def test_auto_precision_is_bfloat16_for_images_where_the_cpu_has_it(monkeypatch):
    from pictures import colour_folders

    from headrace.components import preprocess_images

    monkeypatch.setattr(import_module("headrace.models.network.fit"), "has_fast_bfloat16", lambda: True)
    preprocess_images(Path(colour_folders("photos")), Path("dataset"), size=16)
    for name, dataset, precision in (("a", Path("dataset"), "bfloat16"), ("b", small_dataset(), "float32")):
        train(dataset, Path(name), epochs=2)
        assert load_model(name).manifest["training"]["settings"]["precision"] == precision
        assert {layer.compute_dtype for layer in load_model(name).keras_model().layers} == {"float32"}


def test_bfloat16_is_not_fast_without_onednn(tf, monkeypatch):
    from headrace.training import devices

    monkeypatch.setattr(devices, "Path", lambda _: Path(write("cpuinfo", "flags : avx2 avx512_bf16\n")))
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: [])
    for setting, fast in (("1", True), ("0", False)):
        monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", setting)
        assert devices.has_fast_bfloat16() == fast


def test_a_broken_tf_config_is_named(monkeypatch, churn):
    monkeypatch.setenv("TF_CONFIG", "{nonsense")
    with pytest.raises(HeadraceError, match="TF_CONFIG must be JSON"):
        train(churn / "dataset", Path("model"))
