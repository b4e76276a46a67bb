"""One attempt at one step, in the process that a fork server made for it.

A step that has an image runs in a container, with its inputs and the user's code mounted. The forked process then only
starts the container and passes its events on, and this module runs again inside it, as `__main__`.
"""

import csv
import faulthandler
import io
import json
import os
import shutil
import site
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from headrace import events
from headrace.containers import copy_files, find_engine, image_id, image_name, is_own_image, is_podman
from headrace.errors import HeadraceError, UsageError
from headrace.graph.artifacts import Artifact
from headrace.graph.catalog import check_pin_in_image
from headrace.graph.command import Command
from headrace.graph.component import Component
from headrace.graph.masking import declaring, masking_output
from headrace.graph.model import Step
from headrace.graph.values import ValueType, database_file, store_behind
from headrace.local.step_code import SOUGHT, ImportWatcher, unpack
from headrace.memory import preload
from headrace.runtime.attempts import run_forked
from headrace.runtime.bundles import arrived, travelling, unbundle
from headrace.runtime.contract import write_failure
from headrace.runtime.error_text import explain
from headrace.runtime.read_watcher import Reads, ReadWatcher
from headrace.runtime.run_context import RUN_VARIABLE
from headrace.runtime.staging import mount_source, mounted, stage_inputs
from headrace.runtime.step import execute, output_paths
from headrace.runtime.workers import Team, on_loopback
from headrace.storage.files import is_glob, list_files
from headrace.storage.paths import BucketPath, is_remote
from headrace.usercode import MODULE_PREFIX, ignore_stale_bytecode, split_reference

_LONGEST_SECONDS = 30 * 86_400
_KILLED = 137

_Mounts = dict[Path, tuple[Path, bool]]  # by the path inside: the source, and whether it is writable


class ContainerSpec(TypedDict):
    """The container that a step runs in."""

    engine: str  # the path of podman or Docker
    image: str
    id: str  # of the image, which a new one under the same name does not have
    options: list[str]  # the engine's flags for limits and GPUs
    own_image: bool  # whether the image is the user's, and not a stock one


class AttemptSpec(TypedDict):
    """What the runner tells the process of one attempt, as JSON."""

    component: dict[str, str]  # as `pack` gives it
    pin: str  # a requirement that the image must meet, or nothing
    arguments: dict[str, Any]
    run: str
    env: dict[str, str]
    path: list[str]  # Python's
    watch: bool  # whether to note what the step reads, for the cache
    secrets: list[str]  # the variables that the step declares
    hidden: list[str]  # those that any step declares, all of which it inherits
    workers: int
    mounts: dict[str, str]
    container: ContainerSpec | None
    name: str  # for the container

    # Folders, and the log's file.
    outputs: str
    scratch: str
    downloads: str
    checkpoints: str
    log: str


def run_attempt(channel: socket.socket, imports_since_ns: int) -> None:
    """Read an attempt's description from the runner's socket, run it, and send its events and its outcome back."""

    def send(event: events.Event) -> None:
        channel.sendall(json.dumps(event).encode() + b"\n")

    def work(component: Component, read_watcher: ReadWatcher) -> events.Event:
        scratch = Path(attempt["scratch"])
        mounts = component.inputs if attempt["container"] else attempt["mounts"]
        arguments = stage_inputs(component, attempt["arguments"], Path(attempt["downloads"]), scratch, mounts)
        if attempt["container"] and isinstance(component, Command):
            wrapped, arguments = _command_in_container(component, {**attempt, "arguments": arguments})
            return _execute(wrapped, arguments, attempt, lambda: {}, read_watcher)
        if attempt["container"]:
            return _run_in_container(component, {**attempt, "arguments": arguments}, send)
        with mounted(component, arguments, attempt["mounts"], scratch) as arguments:
            return _execute(component, arguments, attempt, partial(watcher.stamps, imports_since_ns), read_watcher)

    send({"event": "started", "pid": os.getpid()})
    with channel.makefile("rb") as reader:
        attempt: AttemptSpec = json.loads(reader.readline())
    with suppress(OSError):  # a full disk must not hide the step's own error
        _log_to(attempt["log"])
    sys.path[:] = attempt["path"]
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()  # or every forked step would draw the same numbers
    watcher = ImportWatcher()
    with declaring(attempt["hidden"]), masking_output():
        outcome = _outcome_of(attempt, work, send)
    send(outcome)


def _run_attempt_in_image() -> None:
    """Run an attempt inside its image. It is described on standard input, and events go to standard output."""
    since_ns = time.time_ns()
    attempt: AttemptSpec = json.loads(sys.stdin.buffer.readline())
    lifeline = os.dup(0)
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def end_with_the_runner() -> None:
        os.read(lifeline, 1)  # a container outlives a killed client, but its input closes
        os._exit(1)

    threading.Thread(target=end_with_the_runner, daemon=True).start()
    sys.path[:0] = attempt["path"]
    ignore_stale_bytecode()
    watcher = ImportWatcher()

    def work(component: Component, read_watcher: ReadWatcher) -> events.Event:
        preload(component.preload)
        return _execute(component, attempt["arguments"], attempt, partial(watcher.stamps, since_ns), read_watcher)

    def send(event: events.Event) -> None:
        print(json.dumps(event), file=channel)

    with declaring(attempt["secrets"]):  # what the container prints is masked outside it
        send(_outcome_of(attempt, work, send))
    os._exit(0)


def _outcome_of(
    attempt: AttemptSpec, work: Callable[[Component, ReadWatcher], events.Event], send: events.Sink
) -> events.Event:
    """Do the `work` in the attempt's environment, and return the event with its result or its error."""

    def send_and_log(event: events.Event) -> None:
        send(event)
        with suppress(OSError):
            events.print_event(event)

    faulthandler.enable()
    sys.dont_write_bytecode = True
    os.environ["TMPDIR"] = tempfile.tempdir = attempt["scratch"]
    os.environ.pop("TF_CONFIG", None)  # it would be the runner's, and no step's
    os.environ.update(attempt["env"] | {RUN_VARIABLE: attempt["run"]})
    component = None
    with events.sending_to(send_and_log):
        try:
            if attempt["pin"]:
                check_pin_in_image(attempt["pin"])
            read_watcher = ReadWatcher(Path(attempt["scratch"]))
            with read_watcher.watching() if attempt["watch"] else nullcontext():
                component = unpack(attempt["component"])
                outcome = work(component, read_watcher)
        except BaseException as error:
            outcome = {"event": "error", "text": explain(error, component)}
            write_failure(outcome["text"])
            with suppress(OSError):
                if isinstance(error, HeadraceError) and error.__cause__ is None:
                    print(f"error: {error}", file=sys.stderr)
                else:
                    traceback.print_exc()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    return outcome


def _execute(
    component: Component,
    arguments: dict[str, Any],
    attempt: AttemptSpec,
    stamps: Callable[[], dict[str, str]],
    read_watcher: ReadWatcher,
) -> events.Event:
    """Call the component, in several workers if the step asks for them, and return the event with its result."""

    def work() -> events.Event:
        team = Team.current()
        folder = Path(attempt["outputs"]) if team.is_chief else Path(attempt["scratch"], f"worker-{team.index}")
        with nullcontext() if team.is_chief else events.sending_to(events.print_event):
            values = execute(component, arguments, output_paths(component, folder), Path(attempt["checkpoints"]))
        reads = read_watcher.reads() if attempt["watch"] else Reads(unseen="was not watched")
        return {"event": "result", "values": values, "imports": stamps(), "reads": asdict(reads)}

    if attempt["workers"] == 1:
        return work()
    return dict(run_forked(on_loopback(attempt["workers"], work), component)[0])


def _log_to(path: str) -> None:
    """Send this process's output to the step's log."""
    noise = os.pread(2, 1 << 20, 0)  # what the preloaded modules printed as they were imported
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.write(2, noise)


def choose_container(step: Step, default_image: str | None) -> ContainerSpec:
    """Choose a step's image and limits. As elsewhere on one machine, GPUs are used if there are any."""
    gpus = bool(step.resources.gpus and shutil.which("nvidia-smi"))
    stock = "base"
    if "tensorflow" in step.component.preload:
        stock = "gpu" if gpus else "cpu"
    engine = find_engine()
    image = image_name(step.image or default_image or stock)
    memory = step.resources.memory_bytes or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    options = [f"--memory={memory}", f"--memory-swap={memory}", "--shm-size=1g"]
    if step.resources.cpus:
        options.append(f"--cpus={min(step.resources.cpus, os.cpu_count() or 1)}")
    if gpus:
        options.append("--device=nvidia.com/gpu=all" if is_podman(engine) else "--gpus=all")
    if is_podman(engine):
        options.append(f"--timeout={int(step.timeout or _LONGEST_SECONDS) + 60}")
        if os.getuid():
            options.append("--userns=keep-id")
    if isinstance(step.component, Command) and step.resources.workers > 1:
        raise UsageError(f"step '{step.name}' is a command in a container, which has one worker on this machine.")
    return ContainerSpec(
        engine=engine, image=image, id=image_id(engine, image), options=options, own_image=is_own_image(step.image)
    )


def remove_container(engine: str, name: str) -> None:
    """End and remove a container, if it exists."""
    at_once = ["--time=0"] if is_podman(engine) else []
    subprocess.run([engine, "rm", "--force", *at_once, name], capture_output=True)


def _run_in_container(component: Component, attempt: AttemptSpec, send: events.Sink) -> events.Event:
    """Run an attempt in its container and pass its events on. Return the last event: a result or an error."""
    container = attempt["container"]
    assert container
    scratch = Path(attempt["scratch"])
    Path(attempt["checkpoints"]).mkdir(parents=True, exist_ok=True)
    mounts = _writable(attempt["outputs"], attempt["scratch"], attempt["checkpoints"])
    arguments = _mount_inputs(component, attempt, mounts)
    folders = list(dict.fromkeys(_code_folders(component, attempt["component"], arguments)))
    for number, folder in enumerate(folders):
        # A copy of the Python files only, so that the container sees nothing else that lies beside them.
        copy_files(folder, [file.relative_to(folder) for file in _importable(folder)], scratch / f"code-{number}")
        mounts.setdefault(folder, (scratch / f"code-{number}", True))
    if Path.cwd() != Path("/") and not any(Path.cwd().is_relative_to(inside) for inside in mounts):
        mounts[Path.cwd()] = (scratch / "workdir", True)
    for inside, (source, _) in mounts.items():  # the working directory must exist, and be this user's
        if Path.cwd().is_relative_to(inside) and source.is_relative_to(scratch):
            (source / Path.cwd().relative_to(inside)).mkdir(parents=True, exist_ok=True)
    command = [*_engine_words(component, attempt, arguments, mounts), "--interactive", f"--workdir={Path.cwd()}"]
    command += ["--entrypoint=python", container["id"], "-P", "-m", "headrace.local.child"]
    inner = {**attempt, "arguments": arguments, "path": list(map(str, folders))}
    outcome = None
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdin and client.stdout
        with suppress(BrokenPipeError):
            os.write(client.stdin.fileno(), json.dumps(inner).encode() + b"\n")
        for line in client.stdout:
            with suppress(ValueError):  # cut short by a kill
                event = json.loads(line)
                if event["event"] in ("result", "error"):
                    outcome = event
                    client.stdin.close()  # the engine's client may wait for this
                else:
                    send(event)
    if outcome is None:
        cause = "was killed, most often for lack of memory" if client.returncode == _KILLED else "failed"
        raise HeadraceError(f"its container, of {container['image']}, {cause} (exit code {client.returncode}).")
    if "imports" in outcome:  # the image's own libraries are covered by its id
        users_imports = {
            file: stamp
            for file, stamp in outcome["imports"].items()
            if file.startswith(SOUGHT) or any(map(Path(file).is_relative_to, folders))
        }
        outcome["imports"] = users_imports
        outcome["reads"]["paths"] = []  # besides its inputs and its code, it could read only its image
    return dict(outcome)


def _command_in_container(command: Command, attempt: AttemptSpec) -> tuple[Command, dict[str, Any]]:
    """Wrap a command in one that starts it in its image, with only its inputs and files. Return the arguments too."""
    container = attempt["container"]
    assert container
    scratch = Path(attempt["scratch"])
    mounts = _writable(attempt["outputs"], attempt["scratch"])
    arguments = _mount_inputs(command, attempt, mounts)
    packed = travelling(command, container["own_image"])
    if packed.files:
        unbundle(packed.files, scratch / "code")
    inner = arrived(packed.command, scratch / "code", packed.start)
    start = [*_engine_words(command, attempt, arguments, mounts), *([f"--workdir={inner.base}"] if inner.base else [])]
    program, *rest = inner.words
    words = [*((word,) for word in start), ("--entrypoint=", *program), (container["id"],), *rest]
    return inner.with_words(words, None), arguments


def _engine_words(component: Component, attempt: AttemptSpec, arguments: dict[str, Any], mounts: _Mounts) -> list[str]:
    """Return the start of the command that runs a container: all that comes before its entry point and image."""
    container = attempt["container"]
    assert container
    scratch = attempt["scratch"]
    return [
        *(
            container["engine"],
            "run",
            "--rm",
            f"--name={attempt['name']}",
            *container["options"],
            "--security-opt=label=disable",
        ),
        *(f"--user={os.getuid()}:{os.getgid()}", f"--env=HOME={scratch}", f"--env=HEADRACE_OPT_ML={scratch}"),
        *(f"--env={name}" for name in [*attempt["env"], *attempt["secrets"], *_cloud_settings(component, arguments)]),
        *(_mount_option(inside, *mounts[inside]) for inside in sorted(mounts)),
    ]


def _writable(*folders: str) -> _Mounts:
    return {Path(folder): (Path(folder), True) for folder in folders}


def _cloud_settings(component: Component, arguments: dict[str, Any]) -> list[str]:
    """Name the variables that a step needs to reach a bucket by itself, as for a registry."""
    locations = [arguments[name] for name, port in component.inputs.items() if getattr(port.type, "is_location", False)]
    locations += filter(None, map(store_behind, _databases(component, arguments)))
    names = (
        name
        for location in locations
        if location and is_remote(location)
        for name in BucketPath.parse(location).settings
    )
    return list(dict.fromkeys(names))


def _databases(component: Component, arguments: dict[str, Any]) -> list[str]:
    urls = (arguments[name] for name, port in component.inputs.items() if getattr(port.type, "is_database", False))
    return [url for url in urls if url]


def _named_files(component: Component, arguments: dict[str, Any]) -> list[Path]:
    """List the files that a step opens by itself: a key that a variable names, and a database with its log."""
    paths = [os.environ[name] for name in _cloud_settings(component, arguments) if name.endswith("_CREDENTIALS")]
    for file in filter(None, map(database_file, _databases(component, arguments))):
        paths += [file, f"{file}-wal", f"{file}-shm"]
    return [Path(os.path.abspath(path)) for path in paths if os.path.isfile(path)]


def _mount_inputs(component: Component, attempt: AttemptSpec, mounts: _Mounts) -> dict[str, Any]:
    """Add the inputs to `mounts`, and return the arguments as the container sees them.

    An input lies at the path that the step asks for, or else where it lies outside.
    """
    arguments = dict(attempt["arguments"])
    mounts |= {file: (file, False) for file in _named_files(component, arguments)}
    for name, port in component.inputs.items():
        value = arguments[name]
        if isinstance(port.type, ValueType):
            if port.type.may_be_folder and value and Path(value).is_dir():
                mounts[Path(value)] = (Path(value), False)
            if port.type.is_location and value and not is_remote(value):
                Path(value).mkdir(parents=True, exist_ok=True)
                mounts[Path(value)] = (Path(value), True)
        elif port.many or value is None:
            mounts |= {Path(location): (Path(location), False) for location in port.locations(value)}
        else:
            path = Path(value)
            if name not in attempt["mounts"] or is_glob(path):  # a glob's mount is a folder of links to its files
                folder = _folder_to_mount(port.type, path)
                mounts[folder] = (folder, False)
            if name in attempt["mounts"]:
                source, inner = mount_source(port.type, path, Path(attempt["scratch"]))
                inside = Path(os.path.abspath(attempt["mounts"][name]))
                mounts[inside] = (source, False)
                arguments[name] = str(inside if is_glob(path) else inside / inner)
    return arguments


def _folder_to_mount(kind: type[Artifact], path: Path) -> Path:
    """Give the file or the folder that holds all of an input."""
    if kind.companions:
        return path.parent
    if is_glob(path):
        return list_files(path)[0]
    return path


def _code_folders(component: Component, packed: dict[str, str], arguments: dict[str, Any]) -> Iterator[Path]:
    """Yield the folders of the user's own code. Installed packages must be in the image."""
    module = packed.get("module", MODULE_PREFIX)
    file = Path(packed.get("file", component.file))
    if (
        module.partition(".")[0] != "headrace"
        and file.is_file()
        and not str(file).startswith(tuple(site.getsitepackages()))
    ):
        yield file.absolute().parents[module.count(".") + (1 if file.name == "__init__.py" else 0)]
    for name, port in component.inputs.items():
        if isinstance(port.type, ValueType) and port.type.names_code(arguments[name]):
            yield Path(split_reference(arguments[name])[0]).parent


def _importable(folder: Path, top: bool = True) -> Iterator[Path]:
    """Yield the Python files that an import from a folder can reach."""
    files = list(folder.glob("*.py"))
    yield from files
    for inner in folder.iterdir() if files or top else ():
        if inner.name.isidentifier() and inner.name != "headrace" and inner.is_dir() and not inner.is_symlink():
            yield from _importable(inner, top=False)


def _mount_option(inside: Path, source: Path, writable: bool) -> str:
    fields = io.StringIO()  # both engines read this option as a line of CSV, so a path may hold commas
    csv.writer(fields).writerow(
        ["type=bind", f"src={source.resolve()}", f"dst={inside}", *([] if writable else ["readonly"])]
    )
    return f"--mount={fields.getvalue().rstrip()}"


if __name__ == "__main__":
    _run_attempt_in_image()
