"""What is sent to MLflow, and which addresses are taken. tests/platforms/check_mlflow.py has a real server."""

import json
from pathlib import Path

import pytest
from helpers import write
from same_process import cli

import headrace
from headrace.runtime.tracking import TrackingEntries, TrackingServer, log_step


def model(folder, **training):
    return write(f"{folder}/manifest.json", json.dumps({"format": "model", "training": training})).parent


def test_each_part_of_a_blend_and_each_turn_has_curves_of_its_own():
    network = {"epochs": [{"epoch": 1, "loss": 0.9, "val_loss": 0.8}, {"epoch": 2, "loss": 0.7, "val_loss": 0.6}]}
    trees = {"forests": [{"name": "deep", "rounds": [10, 20], "losses": [0.5, 0.4]}]}
    entries = TrackingEntries()
    inputs = {"algorithm": "network", "settings": {"algorithm": "auto"}, "epochs": None}
    blend = model("a", settings={"algorithm": "auto"}, network=network, trees=trees)
    entries.add_step("each.train[0]", inputs, {"model": blend})
    entries.add_step("each.train[1]", {}, {"model": model("b", **trees), "gone": Path("nowhere")})
    assert entries.metrics == [
        ("each.train/0/model/network/loss", 1, 0.9),
        ("each.train/0/model/network/val_loss", 1, 0.8),
        ("each.train/0/model/network/loss", 2, 0.7),
        ("each.train/0/model/network/val_loss", 2, 0.6),
        ("each.train/0/model/trees/deep/val_loss", 10, 0.5),
        ("each.train/0/model/trees/deep/val_loss", 20, 0.4),
        ("each.train/1/model/deep/val_loss", 10, 0.5),
        ("each.train/1/model/deep/val_loss", 20, 0.4),
    ]
    assert entries.params == {"each.train/0/settings": '{"algorithm": "auto"}', "each.train/0/model/algorithm": "auto"}


def test_lists_are_series_and_the_rest_is_tags():
    entries = TrackingEntries()
    tried = [{"score": 0.5, "state": "done"}, {"score": None, "state": "pruned"}, {"score": 0.7, "state": "done"}]
    entries.add_step("s", {}, {"tried": tried, "ok": True, "why": "because", "data": list(range(2_000)), "n": 10**400})
    assert entries.metrics == [("s/tried/score", 0, 0.5), ("s/tried/score", 2, 0.7), ("s/ok", 0, 1.0)]
    assert set(entries.tags) == {"s/tried", "s/why", "s/data", "s/n"}


def test_a_long_curve_is_thinned_and_keeps_its_end():
    entries = TrackingEntries()
    entries.add_step("s", {}, {"m": model("a", epochs=[{"epoch": n, "loss": 1 / n} for n in range(1, 12_001)])})
    assert len(entries.metrics) == 4_000 and entries.metrics[-1] == ("s/m/loss", 12_000, 1 / 12_000)


def test_credentials_are_left_out(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "a-long-token")
    entries = TrackingEntries(secrets=['sec"ret', ""])
    entries.add_params({"url": "postgresql://app:p@ss@db/x", "both": ['sec"ret', "a-long-token"]})
    assert entries.params == {"url": "postgresql://app:***@db/x", "both": '["***", "***"]'}


@pytest.mark.parametrize(
    "uri",
    [
        *("", "localhost:5000", "mlruns", "htp://host", "http://", "http://host:port", "http://[::1", "http://a b"),
        *("http://me:hunter2/x@host", "http://me:12/hunter2@host", "me:hunter2@host", "http://host?token=hunter2"),
        "postgresql://me:hunter2/x@db/mlflow",
    ],
)
def test_a_malformed_address_is_an_error_before_anything_runs(uri):
    with pytest.raises(headrace.HeadraceError, match="is not a tracking URI such as") as raised:
        headrace.run("table", mlflow=uri)
    assert raised.value.exit_code == 2
    assert "hunter2" not in str(raised.value) and not Path("home").exists()


@pytest.mark.parametrize(
    ("uri", "name"),
    [
        ("https://me:hunter2@host:8443/mlflow/", "https://host:8443/mlflow"),
        ("postgresql+psycopg://me:hunter2@db/mlflow?password=hunter2", "postgresql+psycopg://db/mlflow"),
        ("sqlite:///mlflow.db", "sqlite:///mlflow.db"),
        ("databricks", "databricks"),
    ],
)
def test_a_server_is_shown_without_credentials(uri, name):
    assert TrackingServer.parse(uri).name == name and "hunter2" not in repr(TrackingServer.parse(uri))


@pytest.mark.parametrize("command", ["run table", "schedule serve", "backfill table --from=2020-01-01 --to=2020-01-01"])
def test_a_missing_extra_is_an_error_before_anything_runs(command, monkeypatch):
    monkeypatch.setattr("headrace.errors.find_spec", lambda name: None)
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    assert "pip install '.[mlflow]'" in cli(*command.split(), "--mlflow=http://127.0.0.1:9", code=2).stderr


def test_a_step_on_a_cluster_only_warns(said, monkeypatch):
    monkeypatch.setattr("headrace.errors.find_spec", lambda name: None)
    log_step("http://127.0.0.1:9", pipeline="p", run="r", step="s", inputs={}, outputs={})
    assert len(said) == 1 and said[0].startswith("warning: MLflow did not get this step") and "[mlflow]" in said[0]
