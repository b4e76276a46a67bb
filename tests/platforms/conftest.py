"""Real servers on loopback. `.ci/platform-tools` installs them."""

import base64
import os
import shutil
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from gcs_server import front_of
from helpers import ROOT, needs, wait_until
from loopback import self_signed

TOOLS = os.pathsep.join(
    [f"{ROOT}/.tools/conda/bin", f"{ROOT}/.tools/k8s/bin", f"{ROOT}/.tools/npm/node_modules/.bin", os.environ["PATH"]]
)
AZURITE = ["--blobPort", "{port}", "--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
AZURE_KEY = base64.b64encode(b"an azurite key for these tests").decode()


def find_tool(program):
    path = shutil.which(program, path=TOOLS)
    needs(path, f"{program} is not installed")
    return path


@pytest.fixture(scope="session")
def tool():
    return find_tool


@contextmanager
def serving(program, arguments, address=("127.0.0.1", 0), **variables):
    path = find_tool(program)
    with socket.create_server(address) as probe:
        port = probe.getsockname()[1]

    def listening():
        with socket.socket() as client:
            return client.connect_ex((address[0], port)) == 0

    command = [path, *(str(each).format(port=port) for each in arguments)]
    with subprocess.Popen(command, env={**os.environ, **variables}, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(listening, 120)
            yield port
        finally:
            server.kill()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    settings = {"MINIO_ROOT_USER": "test-user", "MINIO_ROOT_PASSWORD": "test-secret-key"}
    arguments = ["server", "--quiet", "--address", "127.0.0.1:{port}", tmp_path_factory.mktemp("minio")]
    with serving("minio", arguments, **settings, MINIO_BROWSER="off", MINIO_UPDATE="off") as port:
        yield port


@pytest.fixture(scope="session")
def azurite():
    with serving("azurite-blob", [*AZURITE, "--blobHost", "127.0.0.1"], AZURITE_ACCOUNTS=f"tests:{AZURE_KEY}") as port:
        yield port


@pytest.fixture(scope="session")
def gcs_server():
    arguments = ["-m", "gcp_storage_emulator", "start", "--host=127.0.0.1", "--port={port}", "--in-memory", "--quiet"]
    with serving(sys.executable, arguments) as port, front_of(port) as front:
        yield front


class AzureAccount:
    name = "tests"

    def __init__(self, address, certificate):
        from azure.storage.blob import BlobServiceClient

        self.address, self.certificate = address, certificate
        key = {"account_name": self.name, "account_key": AZURE_KEY}
        self.client = BlobServiceClient(f"https://{address}/{self.name}", key, connection_verify=certificate)

    def new_container(self):
        client = self.client.create_container(name := f"c{uuid.uuid4().hex}")
        return SimpleNamespace(uri=f"az://{name}", put=client.upload_blob, names=lambda: list(client.list_blob_names()))


@pytest.fixture(scope="session")
def azure_account(tmp_path_factory):
    """As a job meets one: on port 443 of its own host name, which leads to a loopback address, and taking tokens."""
    needs(os.getuid() == 0, "only root may serve on port 443")
    address = f"127.1.{os.getpid() // 250 % 250}.{os.getpid() % 250 + 1}"
    pem = self_signed(tmp_path_factory.mktemp("azure") / "server.pem", address, "tests.blob.core.windows.net")
    arguments = [*AZURITE, "--blobHost", address, "--oauth", "basic", "--cert", pem, "--key", pem]
    with serving("azurite-blob", arguments, (address, 443), AZURITE_ACCOUNTS=f"tests:{AZURE_KEY}"):
        yield AzureAccount(address, pem)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    from cluster import running_cluster

    with running_cluster(tmp_path_factory.mktemp("kubernetes"), serving, find_tool) as found:
        yield found


@pytest.fixture
def shared():
    """A folder that every container sees."""
    needs(shutil.which("podman") and os.getuid() == 0, "the stand-ins need podman, as root")
    (folder := Path("shared").absolute()).mkdir()
    folder.chmod(0o777)
    return folder


@pytest.fixture
def site(target, request):
    from sites import Site

    with ExitStack() as cleanup:
        yield Site(target, request.getfixturevalue, cleanup)


class S3Bucket:
    secret, wrong_secret = "test-secret-key", "wrong-secret-key"

    def __init__(self, port, monkeypatch):
        import boto3

        self.port, self.name, self._set = port, f"b{uuid.uuid4().hex}", monkeypatch.setenv
        self.uri = f"s3://{self.name}"
        self.connect(port)
        self.client = boto3.Session().client("s3")
        self.client.create_bucket(Bucket=self.name)

    def connect(self, port, secret=secret):
        self._set("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        self._set("AWS_SECRET_ACCESS_KEY", secret)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def names(self):
        return [each["Key"] for each in self.client.list_objects_v2(Bucket=self.name).get("Contents", [])]


class AzureContainer:
    secret, wrong_secret = AZURE_KEY, base64.b64encode(b"some other key").decode()

    def __init__(self, port, monkeypatch):
        from azure.storage.blob import BlobServiceClient

        self.port, self.name, self._set = port, f"c{uuid.uuid4().hex}", monkeypatch.setenv
        self.uri = f"az://{self.name}"
        self.connect(port)
        service = BlobServiceClient.from_connection_string(os.environ["AZURE_STORAGE_CONNECTION_STRING"])
        self.client = service.create_container(self.name)

    def connect(self, port, secret=secret):
        account = f"DefaultEndpointsProtocol=http;AccountName=tests;AccountKey={secret}"
        self._set("AZURE_STORAGE_CONNECTION_STRING", f"{account};BlobEndpoint=http://127.0.0.1:{port}/tests")

    def put(self, key, content):
        self.client.upload_blob(key, content, overwrite=True)

    def names(self):
        return list(self.client.list_blob_names())


class GcsBucket:
    """The emulator takes no credentials, so a wrong secret stands for a server that refuses them."""

    secret, wrong_secret = "no-secret-at-all", "wrong-secret-key"

    def __init__(self, port, monkeypatch):
        from google.cloud.storage import Client

        self.port, self.name, self._set = port, f"b{uuid.uuid4().hex}", monkeypatch.setenv
        self.uri = f"gs://{self.name}"
        self.connect(port)
        self.client = Client(project="tests").create_bucket(self.name)

    def connect(self, port, secret=secret):
        # With this set, the client is anonymous and looks for no metadata server.
        self._set("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}{'' if secret == self.secret else '/refusing'}")

    def put(self, key, content):
        self.client.blob(key).upload_from_string(content)

    def names(self):
        return [each.name for each in self.client.list_blobs()]


@pytest.fixture
def gs(gcs_server, monkeypatch):
    return GcsBucket(gcs_server.server_port, monkeypatch)


@pytest.fixture
def s3(minio, monkeypatch):
    return S3Bucket(minio, monkeypatch)


@pytest.fixture(params=["s3", "az", "gs"])
def cloud(request, monkeypatch):
    if request.param != "az":
        return request.getfixturevalue(request.param)
    return AzureContainer(request.getfixturevalue("azurite"), monkeypatch)
