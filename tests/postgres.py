"""A real PostgreSQL on loopback. Import the `postgres` fixture; `.ci/platform-tools` installs the server."""

import atexit
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from functools import cache
from pathlib import Path

import pytest
from helpers import needs

USER, PASSWORD = "analyst", "p@ss/w0rd:of %the tests"


class Database:
    """`url` holds no password, as `query_table` wants it."""

    password = PASSWORD

    def __init__(self, port, name):
        self.port, self.name = port, name
        self.url = f"postgresql://{USER}@127.0.0.1:{port}/{name}"

    def connect(self):
        import psycopg

        return psycopg.connect(self.url, password=PASSWORD, autocommit=True)

    def execute(self, sql, values=None):
        """The rows, if the statement gives any."""
        with self.connect() as connection:
            cursor = connection.execute(sql, values)
            return cursor.fetchall() if cursor.description else None


@cache
def _server_port():
    """One server for the whole test process, however many modules import the fixture."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    needs(programs, "PostgreSQL is not installed")
    # It refuses to run as root, and no other user can enter pytest's own folders.
    user, folder = "nobody" if os.getuid() == 0 else None, Path(tempfile.mkdtemp(prefix="postgres-", dir="/tmp"))
    atexit.register(shutil.rmtree, folder)
    (folder / "password").write_text(PASSWORD)
    if user:
        shutil.chown(folder, user)
        shutil.chown(folder / "password", user)

    def run(program, *arguments):
        command = [programs[-1].with_name(program), "--pgdata=data", *arguments]
        subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL, timeout=120)

    run("initdb", "-U", USER, "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off -c timezone=UTC"
    run("pg_ctl", "start", "--wait", "--log=log", "-o", settings)
    atexit.register(run, "pg_ctl", "stop", "--mode=immediate")
    return port


@pytest.fixture
def postgres():
    """An empty database."""
    port, name = _server_port(), f"d{uuid.uuid4().hex}"
    Database(port, "postgres").execute(f"CREATE DATABASE {name}")
    return Database(port, name)
