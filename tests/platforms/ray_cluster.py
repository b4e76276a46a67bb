"""A real Ray cluster on loopback: a head and a worker, of one core each."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from helpers import wait_until

HEAD, WORKER = "127.0.0.2", "127.0.0.3"  # Ray takes 127.0.0.1 to mean the machine's outward address
# Should Ray ask a metadata service after all, the request goes to a closed port of ours.
NO_WAY_OUT = {"http_proxy": "http://127.0.0.1:9", "no_proxy": f"127.0.0.1,{HEAD},{WORKER}"}
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_TOKEN": "a-token-for-these-tests", **NO_WAY_OUT}
SOON_MISSED = {"RAY_health_check_period_ms": "1000", "RAY_health_check_failure_threshold": "3"}
PATIENT = {"RAY_CLIENT_SERVER_CHECK_CHANNEL_TIMEOUT_S": "120"}  # other tests share the cores
AS_IN_THE_EXAMPLE = {"GRPC_ENABLE_FORK_SUPPORT": "0"}


def free_port():
    with socket.create_server((HEAD, 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, folder, variables):
        self.port, self.client_port = free_port(), free_port()
        self.address, self.client_address = f"{HEAD}:{self.port}", f"ray://{HEAD}:{self.client_port}"
        self._folder, self._nodes = folder, {}
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # without it, the head asks the metadata services
        self._variables = os.environ | QUIET | SOON_MISSED | PATIENT | AS_IN_THE_EXAMPLE | variables
        self._variables["HOME"] = str(folder)

    def start_head(self):
        ports = [f"--port={self.port}", f"--ray-client-server-port={self.client_port}"]
        self._start(HEAD, "--head", *ports, "--include-dashboard=false", f"--temp-dir={self._folder}")

    def start_worker(self):
        self._start(WORKER, f"--address={self.address}")

    def _start(self, node, *flags):
        ray, log = Path(sys.executable).with_name("ray"), self._folder / f"{node}.log"
        own = [f"--node-ip-address={node}", "--num-cpus=1", "--object-store-memory=200000000", "--disable-usage-stats"]
        own += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0", "--block"]
        with log.open("w") as output:
            process = self._nodes[node] = subprocess.Popen(
                [ray, "start", *flags, *own],
                env=self._variables | {"PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
                cwd=self._folder,
            )
        wait_until(lambda: process.poll() is not None or "Ray runtime started" in log.read_text(), 120)
        assert process.poll() is None, log.read_text()

    def processes(self, node):
        first = psutil.Process(self._nodes[node].pid)
        return [first, *first.children(recursive=True)]

    def kill(self, node):
        for process in self.processes(node):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        self._nodes.pop(node).wait()

    def close(self):
        for node in reversed(list(self._nodes)):
            self.kill(node)


@contextmanager
def running_ray(**variables):
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(
            tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        )  # sockets need a short path
        cluster = Cluster(Path(folder), variables)
        cleanup.callback(cluster.close)
        cluster.start_head()
        cluster.start_worker()
        yield cluster
