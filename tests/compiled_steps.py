"""A compiled step in this process, with a folder in the place of s3://."""

import hashlib
import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from click.testing import CliRunner

from headrace import HeadraceError
from headrace.cli.components import step
from headrace.extensions import Entry
from headrace.runtime.plan import Plan
from headrace.runtime.records import read_records, records_in_log, without_records


class FolderStore:
    """`refused` has the names of the methods that fail."""

    def __init__(self, folder):
        self.folder, self.refused = folder, set()

    def stat(self, key):
        path = self.folder / key
        return Entry(key, path.stat().st_size, hashlib.md5(path.read_bytes()).hexdigest()) if path.is_file() else None

    def list(self, prefix):
        self._allow("list")
        keys = sorted(path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*") if path.is_file())
        return (self.stat(key) for key in keys if key.startswith(prefix))

    def read(self, entry, start, length):
        return (self.folder / entry.key).read_bytes()[start : start + length]

    def upload(self, path, key):
        self._allow("upload")
        (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, self.folder / key)

    def _allow(self, method):
        if method in self.refused:
            raise HeadraceError("access denied.")


@contextmanager
def image_and_bucket(monkeypatch):
    """The image's packages are those in site-packages/, and its project is project/."""
    store = FolderStore(Path("bucket").absolute())
    monkeypatch.setattr("headrace.storage.paths._open_store", lambda *_: store)
    python = SimpleNamespace(version=sys.version, path=["site-packages"])
    monkeypatch.setattr("headrace.runtime.bucket_cache.sys", python)
    monkeypatch.setattr("headrace.runtime.bucket_cache.PROJECT", Path("project").absolute())
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("HEADRACE_OPT_ML", str(Path("ml").absolute()))
    for variable in ("HEADRACE_GPUS", "HEADRACE_RUN"):  # which a step sets
        monkeypatch.setenv(variable, "")
    yield store


def run_step(use, flags=(), target="argo", **plan):
    """With out/ and ml/ as a new container has them. It gives the log, both copies of the records, and the outputs."""
    for folder in ("out", "ml", "bucket/headrace-runs"):
        shutil.rmtree(folder, ignore_errors=True)
    plan = Plan(target, **{"records": "s3://b", "step": "my_step", "job": "my-step"} | plan)
    words = [word for name, text in ({"in.run_id": "r1"} | dict(flags)).items() for word in (f"--{name}", str(text))]
    done = CliRunner().invoke(step, [use, "--headrace.plan", plan.dump(), *words])
    outputs = None if done.exit_code else json.loads(done.stdout)
    lines = done.stderr.splitlines()
    log = "".join(f"{line}\n" for line in without_records(lines))
    logged = records_in_log(lines)
    return SimpleNamespace(log=log, outputs=outputs, error=done.exception, records=_records, logged=logged)


def _records():
    return read_records("s3://b", "r1")
