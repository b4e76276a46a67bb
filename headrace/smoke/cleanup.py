"""Removing what a smoke test made on a platform and in its buckets, and nothing else.

The pipeline has a random name, and every prefix that is cleared is named after the test's own run.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from headrace import events
from headrace.errors import HeadraceError
from headrace.runtime.records import RunRecord, records_folder
from headrace.smoke.results import Scope
from headrace.storage.paths import BucketPath, has_store
from headrace.storage.store import NotFound, in_parallel
from headrace.targets.checkup import opened_as_by_steps
from headrace.targets.client import MANUAL_SUFFIX, Client, Started, explaining
from headrace.targets.reporting import records_root

_STOPPING_SECONDS = 600
_STOCK_FOLDER = "smoke-test"


@dataclass
class Created:
    """What a test has made so far.

    Attributes:
        pipeline: The name under which the pipeline was uploaded, if that went through.
        started: The run, once the platform has taken it.
        run: The run as it was last read.
        has_ended: Whether the run is known to have ended.
    """

    pipeline: str
    started: Started | None = None
    run: RunRecord | None = None
    has_ended: bool = False


def clean_up(client: Client, created: Created, scope: Scope, has_failed: bool, keep: bool) -> list[str]:
    """Stop the run if it goes on, and delete all that the test made. Give a sentence for each thing that is left."""
    cleanup = _Cleanup(client, created, scope)
    if created.started and not created.has_ended:
        cleanup.stop(created.started)
    if keep and created.started:
        kept = f"The run {created.started.id}, the pipeline {created.pipeline} and their files in the bucket are kept."
        return [*cleanup.left, kept]
    if keep:
        return [f"The pipeline {created.pipeline} is kept, if it was uploaded."]
    if created.started:
        cleanup.delete_files(created.started)
        cleanup.delete_run(created.started, has_failed)
    cleanup.delete_pipeline()
    return cleanup.left


class _Cleanup:
    """Each part is tried whatever became of the others. `left` says what could not be removed."""

    def __init__(self, client: Client, created: Created, scope: Scope) -> None:
        self._client = client
        self._created = created
        self._scope = scope
        self.left: list[str] = []

    def stop(self, started: Started) -> None:
        """Wait for the end too: a step that still runs would write to the bucket again."""
        events.note("stopping the run, to clean up after it; Ctrl-C skips the wait")
        deadline = time.monotonic() + _STOPPING_SECONDS

        def check_deadline() -> None:
            if time.monotonic() > deadline:
                raise HeadraceError(f"it has not stopped in {_STOPPING_SECONDS} s.")

        with self._or_leaving(f"Run {started.id} may still be going"):
            if self._client.progress(started.id).succeeded is None:
                self._client.stop(started.id)
                self._client.wait(started.id, check_deadline)
        with suppress(HeadraceError, KeyboardInterrupt), explaining():
            self._created.run = self._client.runs().read(started.id, False) or self._created.run

    def delete_files(self, started: Started) -> None:
        run = self._created.run
        if run is None or not run.id_in_steps:
            self.left.append(f"Any files of run {started.id} are left in the buckets, since the run cannot be read.")
            return
        prefixes = self._prefixes_of_steps(run.id_in_steps)
        with self._or_leaving("The steps' outputs are left in the platform's store"):
            if not self._client.delete_outputs(run.id):
                prefixes += self._prefixes_of_outputs(run)
        for prefix in dict.fromkeys(prefixes):
            with (
                self._or_leaving(f"Any files under {prefix}/ are left"),
                opened_as_by_steps(prefix, self._client.profile) as remote,
            ):
                _clear(remote)

    def delete_run(self, started: Started, has_failed: bool) -> None:
        if has_failed and self._client.runs_outlive_pipelines:
            self.left.append(f"Run {started.id} is kept, for you to look into: {started.link}")
            return
        with self._or_leaving(f"Run {started.id} is left"):
            self._client.delete_run(started.id)

    def delete_pipeline(self) -> None:
        name = self._created.pipeline
        with self._or_leaving(f"The pipeline {name} is left, if it was uploaded"):
            self._client.delete_pipeline(name)
            self._client.delete_pipeline(name + MANUAL_SUFFIX)  # its name where schedules could not be read

    def _prefixes_of_steps(self, run_id: str) -> list[str]:
        """Where the steps write by themselves: their trials, checkpoints and records."""
        profile = self._client.profile
        folders = [self._scope.storage, self._scope.cache]
        if profile.steps_root:
            folders.append(f"{profile.steps_root.rstrip('/')}/{_STOCK_FOLDER}")
        if profile.records_root:
            folders.append(records_folder(records_root(profile, _STOCK_FOLDER)))
        return [f"{folder.rstrip('/')}/{run_id}" for folder in folders if folder]

    def _prefixes_of_outputs(self, run: RunRecord) -> list[str]:
        """Where the platform uploaded outputs. A bucket that the profile does not name may be on any server."""
        store = self._client.artifact_store(run.id).location.replace("minio://", "s3://").rstrip("/")
        roots = (self._client.profile.steps_root, self._scope.storage, self._scope.cache)
        known_buckets = {_bucket(root) for root in roots if root}
        if not has_store(store) or _bucket(store) not in known_buckets:
            raise HeadraceError(f"the profile does not name {store}.")
        names = {run.id_in_steps, run.id.rpartition("/")[2]}
        prefixes = [f"{store}/{name}" for name in sorted(names)]
        for location in (location for step in run.steps.values() for location in step.downloads):
            parts = location.split("/")
            ends = [position + 1 for position, part in enumerate(parts) if part in names]
            if ends and has_store(location) and _bucket(location) in known_buckets:
                prefixes.append("/".join(parts[: ends[0]]))
        return prefixes

    @contextmanager
    def _or_leaving(self, what_is_left: str) -> Iterator[None]:
        try:
            with explaining():
                yield
        except HeadraceError as error:
            self.left.append(f"{what_is_left}: {error}")
        except KeyboardInterrupt:
            self.left.append(f"{what_is_left}: cleaning up was interrupted.")


def _bucket(uri: str) -> tuple[str, str]:
    remote = BucketPath.parse(uri)
    return remote.scheme, remote.bucket


def _clear(remote: BucketPath) -> None:
    with suppress(NotFound):
        keys = [entry.key for entry in remote.store.list(remote.prefix)]
        in_parallel(remote.store.delete, keys, "cleaning up")
