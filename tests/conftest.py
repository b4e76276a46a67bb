import functools
import gc
import json
import os
import shutil
import signal
import socket

import pytest
from helpers import ROOT, SHARED_DATA, customers, in_process, needs

# Before any cloud SDK is imported: no metadata service, no real account, nothing beyond loopback.
for variable in [
    name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "KUBERNETES_", "HEADRACE_OPT_ML"))
]:
    del os.environ[variable]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test-user",
    AWS_SECRET_ACCESS_KEY="test-secret-key",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    NO_GCE_CHECK="true",
    KUBECONFIG=os.devnull,
    ORT_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    SAGEMAKER_USER_CONFIG_OVERRIDE=str(ROOT / "tests/sagemaker-config.yaml"),
)
# A shell starts its background jobs with SIGINT ignored, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(100_000)  # garbage is collected after each test, so it need seldom be during one


def pytest_runtest_teardown():
    """The libraries' millions of objects live as long as the suite, yet each full collection would walk them all."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path / "home"))


@pytest.fixture(autouse=True, scope="session")
def aws_apis_read_once():
    """Each session of boto3 would parse the services' descriptions again, which takes longer than most tests."""
    import botocore.session

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(botocore.session, "create_loader", functools.cache(botocore.session.create_loader))
        yield


@pytest.fixture
def said():
    """The notes and warnings given during a test, as lines."""
    from headrace import events

    lines = []
    with events.sending_to(lambda event: lines.append(f"{event['event']}: {event['text']}")):
        yield lines


@pytest.fixture(scope="session")
def shared_data():
    needs(SHARED_DATA.is_dir(), "the public data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tf():
    """TensorFlow with three logical CPUs, which must be made before its first op."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import tensorflow

    cpu = tensorflow.config.list_physical_devices("CPU")[0]
    tensorflow.config.set_logical_device_configuration(cpu, [tensorflow.config.LogicalDeviceConfiguration()] * 3)
    return tensorflow


@pytest.fixture(scope="session")
def churn(tmp_path_factory, tf):
    """A folder with data.csv, and the dataset and model made from it."""
    from headrace.components import preprocess_table, train

    folder = tmp_path_factory.mktemp("churn")
    customers(3_000).to_csv(folder / "data.csv", index=False)
    preprocess_table(folder / "data.csv", folder / "dataset", "churned")
    train(folder / "dataset", folder / "model", epochs=6)
    return folder


@pytest.fixture
def release():
    """The commit whose stored samples `released` opens. A test may parametrize it."""
    return "304d321"


@pytest.fixture
def released(release):
    """The outputs of the runs that a release stored, by their pipeline."""
    shutil.copytree(ROOT / "tests/released" / release, ".", dirs_exist_ok=True)
    runs = json.loads(in_process("runs", "list", "--json")[1])
    return {run["pipeline"]: json.loads(in_process("runs", "show", run["run"], "--json")[1])["outputs"] for run in runs}


@pytest.fixture(scope="session")
def moto_address():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def moto(moto_address, monkeypatch):
    """AWS's APIs on loopback, with an empty account. It checks that calls are well formed, and runs nothing."""
    import requests

    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_address)
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
    yield
    requests.post(f"{moto_address}/moto-api/reset", timeout=30)


@pytest.fixture
def only_loopback(monkeypatch):
    """Refuses any other address before anything is sent, and fails the test for it."""
    refused, look_up = [], socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost"):
            refused.append(host)
            raise OSError(f"{host} is not on this machine")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not refused


@pytest.fixture
def api(target, request, monkeypatch, tmp_path):
    """The target's API on loopback, and site.yaml, its example profile pointed there."""
    from platform_apis import serving_api

    with serving_api(target, request, monkeypatch, tmp_path) as found:
        yield found
