"""A version is checked before it goes live, and loses nothing when runs are pruned."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, in_process, write

import headrace
from headrace import HeadraceError
from headrace.components import compare_models, evaluate, register_model
from headrace.storage.fingerprint import fingerprint


def cut_short(file):
    os.truncate(file, os.path.getsize(file) // 2)


def add_version(registry, number):
    """Another live version, so that there is something to roll back from."""
    record = json.loads(Path(registry, "_versions/1.json").read_text())
    shutil.copytree(Path(registry, "1"), Path(registry, str(number)))
    newer = record | {"number": number, "replaces": 1, "model": "another"}
    Path(registry, f"_versions/{number}.json").write_text(json.dumps(newer))


@pytest.fixture(scope="module")
def registered(churn, tmp_path_factory):
    folder = tmp_path_factory.mktemp("registered")
    (folder / "evaluation").mkdir()
    judged = churn / "dataset", churn / "model"
    evaluate(*judged, folder / "evaluation", folder / "report.html", ["region"], importance=False)
    compare_models(*judged, str(folder / "registry"), folder / "verdict", folder / "comparison.html")
    kept = {"evaluation": folder / "evaluation", "report": folder / "report.html"}
    kept["comparison"] = folder / "comparison.html"
    assert register_model(churn / "model", folder / "verdict", str(folder / "registry"), **kept) == (True, 1)
    return folder


def test_a_version_keeps_its_records_also_through_a_rollback(registered):
    shutil.copytree(registered / "registry", "registry")
    add_version("registry", 2)
    assert "Version 3 is live" in in_process("models", "rollback", "registry")[1]
    assert {file.name: file.read_bytes() for file in Path("registry/3/records").iterdir()} == {
        "verdict.json": (registered / "verdict").read_bytes(),
        "evaluation.json": (registered / "evaluation/manifest.json").read_bytes(),
        "report.html": (registered / "report.html").read_bytes(),
        "comparison.html": (registered / "comparison.html").read_bytes(),
    }
    assert "region" in json.loads(Path("registry/3/records/evaluation.json").read_text())["slices"]


@pytest.mark.parametrize("age", ["new", "released"])
@pytest.mark.parametrize("harm", [cut_short, os.remove])
@pytest.mark.parametrize("file", ["variables/variables.data-00000-of-00001", "saved_model.pb", "manifest.json"])
def test_a_rollback_to_a_damaged_version_is_refused(registered, age, harm, file):
    source = ROOT / "tests/released/304d321" if age == "released" else registered
    registry = shutil.copytree(source / "registry", "registry")
    add_version(registry, 2)
    harm(Path(registry, "1", file))
    with pytest.raises(HeadraceError, match=r"(?s)version 1 cannot go live: .*Version 2 stays live"):
        in_process("models", "rollback", registry)
    assert sorted(os.listdir(Path(registry, "_versions"))) == ["1.json", "2.json"]


def test_a_whole_version_of_an_earlier_release_is_restored(released, tf):
    add_version("registry", 2)
    shutil.rmtree("registry/1/tensorboard")
    assert "Version 3 is live" in in_process("models", "rollback", "registry")[1]


@pytest.mark.parametrize("file", ["saved_model/saved_model.pb", "profile.json"])
def test_a_model_that_was_damaged_after_the_gate_is_not_registered(churn, registered, file):
    shutil.copytree(churn / "model", "model")
    cut_short(Path("model", file))
    with pytest.raises(HeadraceError, match="the model cannot go live"):
        register_model(Path("model"), registered / "verdict", "registry")
    assert not Path("registry").exists()


def test_pruning_spares_the_run_of_a_version(released):
    run = json.loads(in_process("models", "list", "registry", "--json")[1])[0]["run"]
    assert in_process("runs", "prune", "--keep", "0")[1].startswith("Removed 4 runs")
    assert [kept["run"] for kept in json.loads(in_process("runs", "list", "--json")[1])] == [run]
    assert all(Path(released["retrain"][name]).exists() for name in ("dataset", "evaluation", "report", "comparison"))
    assert in_process("runs", "prune", "--keep", "0", "--registered")[1].startswith("Removed 1 run")


def test_a_registry_on_a_pods_own_disk_is_refused(churn, registered, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("HEADRACE_GPUS", "0")
    with pytest.raises(HeadraceError, match="no volume is mounted at /no-volume/models"):
        register_model(churn / "model", registered / "verdict", "/no-volume/models")


def test_a_version_names_the_files_that_it_was_made_from(churn):
    shutil.copy(churn / "data.csv", "monday.csv")
    write("unrelated.csv", "x\n1\n")
    judged = {"dataset": "$prepare.dataset", "model": str(churn / "model"), "registry": "models"}
    steps = {
        "other": {"command": ["true"], "inputs": {"table": "File"}, "with": {"table": "unrelated.csv"}},
        "prepare": {"use": "preprocess_table", "after": "other", "with": {"data": "monday.csv", "label": "churned"}},
        "compare": {"use": "compare_models", "with": judged},
        "register": {
            "use": "register_model",
            "with": {"model": judged["model"], "verdict": "$compare.verdict", "registry": "models"},
        },
    }
    headrace.run(write("p.yaml", json.dumps({"steps": steps})), quiet=True)
    (version,) = json.loads(in_process("models", "list", "models", "--json")[1])
    sources = {source["location"]: source["fingerprint"] for source in version["data"]["sources"]}
    data = Path("monday.csv").absolute()
    assert sources == {str(data): fingerprint(data), str(churn / "model"): fingerprint(churn / "model")}
