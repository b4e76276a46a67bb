import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml
from helpers import HEADRACE, ROOT, cli, customers, needs, run_json, statuses, wait_until, write
from pictures import colour_folders, mask_folders, tones

from headrace import load_model
from headrace.containers import find_engine, image_name, is_podman
from headrace.storage.fingerprint import fingerprint

STEPS = """
import os, time
from pathlib import Path
from headrace import *

@component
def look(data: Input[Folder], how: str = "") -> list[str]:
    import helper
    if how == "hang":
        print("hanging")
        time.sleep(600)
    if how == "greedy":
        b"x" * 2**30
    seen = [str(data), os.environ["HEADRACE_INPUT_DATA"], str(context().inputs["data"])]
    return [*seen, (data / "a.txt").read_text(), helper.WORD, str(os.access(data, os.W_OK)), str(Path(".env").exists())]
"""


@pytest.fixture(autouse=True)
def engine():
    needs(shutil.which("podman") or shutil.which("docker"), "neither podman nor Docker is installed")


def container(image, *arguments, options=(), code=0):
    limits = ["--rm", "--memory=4g", *(["--timeout=600"] if is_podman(find_engine()) else [])]
    command = [find_engine(), "run", *limits, *options, image, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=660)
    assert done.returncode == code, done.stderr
    return done


def ask(*arguments):
    return subprocess.check_output([find_engine(), *arguments], text=True).strip()


@pytest.mark.parametrize(("flavor", "most"), [("base", 800e6), ("cpu", 2.3e9)])
def test_an_image_is_small_compiled_and_not_root(flavor, most):
    assert int(ask("image", "inspect", "--format", "{{.Size}}", image_name(flavor))) < most
    script = (
        "import os, shutil, polars, headrace.datasets.splits as own; from importlib.util import find_spec;"
        "print(os.getuid(), all(os.path.exists(each.__cached__) for each in (own, polars)), shutil.which('cc'),"
        "[name for name in ('tensorflow', 'kfp', 'hera', 'sagemaker', 'clang') if find_spec(name)])"
    )
    said = container(image_name(flavor), "-c", script, options=["--entrypoint=python"]).stdout.strip()
    assert said == f"1000 True None {['tensorflow'] if flavor == 'cpu' else []}"


@pytest.mark.parametrize("pipeline", ["table", pytest.param("segmentation", marks=pytest.mark.exhaustive)])
def test_a_run_in_containers_matches_the_local_run(pipeline):
    if pipeline == "table":
        customers(1_000).to_csv("my data, 1.csv", index=False)
        write("models/m.py", "import keras\ndef build(x, units): return keras.layers.Dense(units)(x)")
        params = ["-p", "data=my data, 1.csv", "-p", "label=churned", "-p", "model=models/m.py:build"]
    else:
        params = ["-p", f"data={mask_folders('data')}"]
    job = [pipeline, *params, "-p", "epochs=4"]
    local, contained = run_json(*job), run_json(*job, "--containers")
    assert contained["steps"]["train"]["reason"].startswith("image changed: ")
    assert contained["outputs"]["shapes"] == local["outputs"]["shapes"]
    assert contained["outputs"]["metrics"] == pytest.approx(local["outputs"]["metrics"], rel=1e-3)
    assert set(statuses(run_json(*job, "--containers")).values()) == {"cached"}


def test_the_other_preprocess_components_give_the_same_bytes_in_the_base_image():
    steps = {
        "images": {"use": "preprocess_images", "with": {"data": str(colour_folders("photos"))}},
        "arrays": {"use": "preprocess_arrays", "with": {"data": str(tones("sounds"))}, "mounts": {"data": "/mnt/in"}},
    }
    write("p.yaml", json.dumps({"steps": steps}))
    local = run_json("p.yaml", "--set", "steps.arrays.mounts.data=linked")["steps"]
    for name, step in run_json("p.yaml", "--containers")["steps"].items():
        assert fingerprint(Path(step["outputs"]["dataset"])) == fingerprint(Path(local[name]["outputs"]["dataset"]))


@pytest.mark.exhaustive
def test_the_gpu_image_runs_the_main_job_on_a_cpu_and_misses_a_promised_gpu(shared_data):
    job = ["table", "-p", f"data={shared_data}/adult/adult.csv", "-p", "label=income", "-p", "epochs=4"]
    local, contained = run_json(*job), run_json(*job, "--image", "gpu")
    assert contained["outputs"]["metrics"] == pytest.approx(local["outputs"]["metrics"], rel=1e-4)
    step = ["step", "train", "--dataset", "/data", "--model", "/tmp/model"]
    options = ["--env=HEADRACE_GPUS=1", f"--volume={local['outputs']['dataset']}:/data:ro"]
    assert "TensorFlow finds none" in container(image_name("gpu"), *step, options=options, code=1).stderr


@pytest.mark.exhaustive
def test_the_gpu_image_s_cuda_libraries_load():
    script = """
import ctypes, pathlib, tensorflow as tf
assert tf.test.is_built_with_cuda()
packages = pathlib.Path(tf.__file__).parents[1]
for name in ("cudart", "cublas", "cudnn", "nccl", "cufft", "cusolver", "cusparse"):
    ctypes.CDLL(str(next(packages.glob(f"nvidia/*/lib/lib{name}.so.*"))))
ctypes.CDLL("libnvrtc.so.12")  # by its name alone, as TensorFlow opens it
print(*(next(packages.glob(f"nvidia/**/{name}")).name for name in ("ptxas", "libdevice.10.bc")))
"""
    said = container(image_name("gpu"), "-c", script, options=["--entrypoint=python"]).stdout
    assert said.split() == ["ptxas", "libdevice.10.bc"]  # which XLA compiles with


@pytest.mark.parametrize("flavor", ["base", "cpu", pytest.param("gpu", marks=pytest.mark.exhaustive)])
def test_an_image_holds_the_modules_that_compile_takes_it_to(flavor):
    listed = yaml.safe_load((ROOT / "headrace/targets/image_modules.yaml").read_text())
    script = "import importlib.metadata as m; print(*m.packages_distributions())"
    held = set(container(image_name(flavor), "-c", script, options=["--entrypoint=python"]).stdout.split())
    assert {*listed["base"], *(listed["tensorflow"] if flavor != "base" else ())} <= held
    assert flavor != "base" or not held & {"tensorflow", "keras", "h5py"}


def test_a_login_shell_finds_the_image_s_programs():
    """KubeRay may start Ray in one, and Debian's /etc/profile resets PATH."""
    found = container(image_name("base"), "-lc", "command -v headrace", options=["--entrypoint=bash"]).stdout
    assert found.strip() == "/opt/headrace/bin/headrace"


@pytest.fixture
def project():
    write("steps.py", STEPS)
    write("helper.py", "WORD = 'one'")
    write("data/a.txt", "content")
    write(".env", "TOKEN=hush")
    write("p.yaml", "steps: {look: {use: 'steps.py:look', with: {data: data}, mounts: {data: inputs/raw}}}")


def test_a_users_step_sees_its_mount_and_its_code_and_nothing_else(project):
    seen = run_json("p.yaml", "--containers")["steps"]["look"]["outputs"]["result"]
    assert seen == [os.path.abspath("inputs/raw")] * 3 + ["content", "one", "False", "False"]
    assert not Path("inputs").exists()
    assert statuses(run_json("p.yaml", "--containers")) == {"look": "cached"}
    write("helper.py", "WORD = 'two'")
    assert run_json("p.yaml", "--containers")["steps"]["look"]["reason"] == "code changed: helper.py"
    assert "make images" in cli("run", "p.yaml", "--image", "localhost/none:1", code=2).stderr


def test_no_container_outlives_a_memory_kill_a_timeout_or_a_killed_runner(project):
    job = ["p.yaml", "--containers", "--set"]
    greedy = run_json(*job, "steps.look.with.how=greedy", "--set", "steps.look.resources.memory=200Mi", code=1)
    assert "lack of memory" in greedy["steps"]["look"]["error"]
    slow = run_json(*job, "steps.look.with.how=hang", "--set", "steps.look.timeout=5", code=1)
    assert "timed out" in slow["steps"]["look"]["error"]
    shutil.rmtree("home")
    with subprocess.Popen([*HEADRACE, "run", *job, "steps.look.with.how=hang"]) as runner:
        wait_until(lambda: any("hanging" in log.read_text() for log in Path("home").glob("logs/*/look.log")))
        runner.kill()
    wait_until(lambda: "-look-" not in ask("ps", "--format", "{{.Names}}"), 30)


def test_a_project_image_holds_code_and_requirements_only_and_is_tagged_by_content(project):
    write("requirements.txt", "headrace[tensorflow]\ntermcolor==3.1.0\n")
    write("credentials.py", "KEY = 'hush'")
    write(".headrace/runs/x.py", "")
    build = ["image", "build", "--base", "base", "--name", "localhost/headrace-test-project"]
    tags = [cli(*build).stdout.strip()]
    try:
        script = "import os, termcolor; print(os.getuid(), sorted(os.listdir('/project')))"
        listed = container(tags[0], "-c", script, options=["--entrypoint=python"]).stdout.strip()
        assert listed == "1000 ['__pycache__', 'helper.py', 'steps.py']"
        mount = f"--volume={os.path.abspath('data')}:/data"
        assert '"one"' in container(tags[0], "step", "steps.py:look", "--data", "/data", options=[mount]).stdout
        write("data/a.txt", "other data")
        assert cli(*build).stdout.strip() == tags[0]
        write("helper.py", "WORD = 'two'")
        tags.append(cli(*build).stdout.strip())
        assert tags[1] != tags[0]
        write("p.yaml", "steps: {look: {use: 'steps.py:look', with: {data: data}}}")
        assert "two" in run_json("p.yaml", "--image", tags[1])["steps"]["look"]["outputs"]["result"]
    finally:
        ask("rmi", *tags)


def test_sagemakers_processing_job_hands_its_outputs_to_a_training_job(tf):
    needs(os.getuid() == 0, "SageMaker's folders belong to root")
    splits = ("train", "validation", "test")
    outputs = [
        {"OutputName": name, "S3Output": {"LocalPath": f"/opt/ml/processing/{name}"}} for name in (*splits, "shapes")
    ]
    config = {
        "ProcessingInputs": [{"InputName": "input-1", "S3Input": {"LocalPath": "/opt/ml/processing/input"}}],
        "ProcessingOutputConfig": {"Outputs": outputs},
    }
    write("first/config/processingjobconfig.json", json.dumps(config))
    write("first/processing/input/series.csv", "y,x\n" + "1,0.5\n5,0.1\n3,0.7\n" * 100)
    for name in ("output", *(f"processing/{each}" for each in (*splits, "shapes"))):
        Path("first", name).mkdir()
    step = ["step", "preprocess_series", "--label", "y", "--test_size", "0.2", "--shuffle", "False", "--lookback", "5"]
    mount = [f"--volume={os.path.abspath('first')}:/opt/ml"]
    assert "ends in -root" in container(image_name("base"), *step, options=mount, code=1).stderr
    container(image_name("base") + "-root", *step, options=mount)
    shapes = json.loads(Path("first/output/message").read_text())
    assert shapes["test"] == {"features": [59, 5, 2], "labels": [59]}
    assert json.loads(Path("first/processing/shapes/shapes.json").read_text()) == shapes

    for name in splits[:2]:
        shutil.copytree(f"first/processing/{name}", f"second/input/data/{name}")
    write("second/input/config/hyperparameters.json", '{"epochs": "3", "optimizer": "\\"adam\\"", "sagemaker_x": "1"}')
    for name in ("model", "output", "checkpoints"):
        Path("second", name).mkdir()
    container(image_name("cpu") + "-root", "train", options=[f"--volume={os.path.abspath('second')}:/opt/ml"])
    with tarfile.open("model.tar.gz", "w:gz") as archive:
        archive.add("second/model", ".")
    model = load_model("model.tar.gz")
    assert len(model.manifest["training"]["epochs"]) == 3
    assert model.predict("first/processing/input/series.csv")["value"].shape == (296,)


def test_a_container_reads_and_writes_s3_itself(s3):
    s3.put("data.csv", customers(200).to_csv(index=False).encode())
    options = ["--network=host", *(f"--env={name}" for name in os.environ if name.startswith("AWS_"))]
    step = ["step", "preprocess_table", "--data", f"{s3.uri}/data.csv", "--label", "churned"]
    container(image_name("base"), *step, "--dataset", f"{s3.uri}/out", options=options)
    assert "out/manifest.json" in s3.names()
