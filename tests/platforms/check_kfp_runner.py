"""Compiled pipelines under Kubeflow's own local runner."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from graph_cases import EXPECTED, GRAPHS, recorded
from helpers import ROOT, customers, in_process, needs, wait_until


@pytest.fixture(scope="session")
def docker_socket(tmp_path_factory):
    needs(shutil.which("podman"), "podman is not installed")
    path = tmp_path_factory.mktemp("podman") / "socket"
    with subprocess.Popen(["podman", "system", "service", "--time=3600", f"unix://{path}"]) as service:
        try:
            wait_until(path.exists)
            yield f"unix://{path}"
        finally:
            service.terminate()


@pytest.fixture
def run(shared, docker_socket):
    def with_kfp(file):
        arguments = [sys.executable, Path(__file__).with_name("run_with_kfp.py"), file, shared]
        env = os.environ | {"DOCKER_HOST": docker_socket}
        return subprocess.run(
            arguments, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
        )

    return with_kfp


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != "secrets"])  # which the runner has not
def test_a_small_graph_does_what_it_does_locally(name, run, shared):
    assert (
        in_process("compile", GRAPHS / f"{name}.yaml", "--target", "kfp", "-p", f"state={shared}", "-o", "out")[0] == 0
    )
    done = run("out/pipeline.yaml")
    assert bool(done.returncode) == (name == "on_exit"), done.stdout
    assert recorded(shared) == EXPECTED[name], done.stdout


def test_component_files_run_in_a_plain_kubeflow_pipeline(run, shared):
    from kfp import compiler, components, dsl

    preprocess = components.load_component_from_file(str(ROOT / "components/preprocess_table/component.yaml"))
    train = components.load_component_from_file(str(ROOT / "components/train/component.yaml"))
    customers(300).to_csv(shared / "data.csv", index=False)

    @dsl.pipeline
    def mine():
        data = dsl.importer(str(shared / "data.csv"), dsl.Dataset)
        train(dataset=preprocess(data=data.output, label="churned", drop=["region"]).outputs["dataset"], epochs=1)

    compiler.Compiler().compile(mine, "pipeline.yaml")
    done = run("pipeline.yaml")
    assert done.returncode == 0, done.stdout
    shapes, validation = (
        json.loads(next(shared.glob(each)).read_text()) for each in ("*/*/shapes", "*/train/validation")
    )
    assert shapes["train"]["features"][1] == 4 and validation["loss"] > 0
