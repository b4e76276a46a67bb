"""How SageMaker starts a step and takes its outputs. The compiler, the step and the reader of runs all go by this.

A processing job's entry point and its arguments take 100 short words each, so a long command is cut up and spread over
both.

Most processing jobs upload one folder, with `values.json` and a folder for each artifact. A repeated step, a command
and an exported step have a ProcessingOutput for each artifact, and one for the values. A step's shapes become the job's
ExitMessage, from which `job_shapes` reads them back.
"""

import json
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, require
from headrace.graph.component import Component
from headrace.graph.spec import split_secret
from headrace.runtime.contract import Contract, Flags, opt_ml
from headrace.runtime.plan import GOES_ON, PLAN, POSITIONS, VALUES, Plan, join_plan
from headrace.runtime.step import artifact_outputs
from headrace.storage.downloads import unpack
from headrace.storage.paths import BucketPath
from headrace.targets.sagemaker.job_folders import ProcessingJob, read_json

ROOT = "/opt/ml/processing"
ALL_OUTPUTS = "all"
ALL_VALUES = "all-values"
LONGEST_ARGUMENT = 256
MOST_WORDS = 200  # of a processing job: 100 in its entry point, and 100 arguments

_MOST_IN_A_LIST = MOST_WORDS // 2

URI = "uri."  # a hyperparameter with a channel's URI, which a training job is not told otherwise
_TRAINING_ARCHIVES = ("model.tar.gz", "output.tar.gz")  # which a step looks for inside a channel


class SageMakerContract(Contract):
    """A step in a processing job or a training job."""

    rewrites = re.compile(r"<aws\.")
    failure_source = "definition"
    writes_only_under_pipeline = True

    def alters_argument(self, text: str, computed: bool = False, variables: Collection[str] = ()) -> str | None:
        if len(text) > LONGEST_ARGUMENT:
            return f"has {len(text):,} characters, and SageMaker allows {LONGEST_ARGUMENT}"
        return "holds a line break, which SageMaker does not take" if re.search(r"[\r\n]", text) else None

    @contextmanager
    def starting(self, flags: Flags) -> Iterator[Flags]:
        yield _compiled_paths(flags)

    def records_and_run(self) -> tuple[str, str]:
        """A job with one output uploads it to STORAGE_ROOT/PIPELINE/RUN/JOB."""
        uri = output_uris(_own_outputs(), ()).get(ALL_VALUES, "")
        records, _, run = uri.rstrip("/").rpartition("/")[0].rpartition("/")
        return records, run

    def fetch_secrets(self, wanted: Mapping[str, str]) -> dict[str, str]:
        require("boto3", "`secrets` on SageMaker")
        import boto3
        from botocore.exceptions import BotoCoreError, ClientError

        values = {}
        for variable, reference in wanted.items():
            name, key = split_secret(reference, variable)
            try:
                text = boto3.client("secretsmanager").get_secret_value(SecretId=name)["SecretString"]
                values[variable] = (
                    text if name == reference and not text.startswith("{") else str(json.loads(text)[key])
                )
            except (BotoCoreError, ClientError) as error:
                raise HeadraceError(f"cannot read the secret '{name}' for {variable}: {error}") from None
            except (ValueError, KeyError, TypeError):
                raise HeadraceError(f"the secret '{name}' is not a JSON object with the key '{key}'.") from None
        return values

    def output_flags(self, folder: str, component: Component) -> Flags:
        """Each artifact gets a folder, even for one file, and the values lie beside those."""
        return {name: f"{folder}/{name}/" for name in artifact_outputs(component)} | {VALUES: f"{folder}/"}

    def artifact(self, location: str) -> str:
        """Each attempt at a training job has a folder of its own, whose archive is empty unless it succeeded."""
        archives = [*Path(location).glob("*/output/model.tar.gz")] if os.path.isdir(location) else []
        return str(max(archives, key=lambda archive: archive.stat().st_size) if archives else location)

    def value_folders(self, folder: Path, scratch: Path) -> Iterator[Path]:
        """A channel may name the file itself. A training job leaves it in an archive, in a folder of its own."""
        yield folder.parent if folder.is_file() else folder
        yield from (unpack(archive, Path(tempfile.mkdtemp(dir=scratch))) for archive in folder.rglob("output.tar.gz"))

    def values_text(self, values: dict[str, Any], positions: list[int] | None) -> str:
        """A property file gives only plain values, so a list to repeat over is also given as text."""
        return json.dumps({**values, POSITIONS: json.dumps(list(map(str, positions)))} if positions else values)

    def output_uris(self, flags: Flags, names: Collection[str]) -> dict[str, str]:
        """A training job is not told."""
        return {name: f"{uri}/" for name, uri in output_uris(_own_outputs(), names).items() if name in names}

    def enter_job(self) -> None:
        """Jobs set AWS_REGION, and boto3 reads only AWS_DEFAULT_REGION."""
        region = os.environ.get("AWS_REGION")
        if region:
            os.environ.setdefault("AWS_DEFAULT_REGION", region)

    def job_flags(self, component: Component, given: Flags) -> Flags:
        return ProcessingJob().defaults(component, given)

    def split_outputs(self, component: Component, given: Flags) -> dict[str, Path]:
        return ProcessingJob().split_outputs(component, given)


def output_uris(
    outputs: list[dict[str, Any]], artifacts: Collection[str], resolve: Callable[[Any], str] = str
) -> dict[str, str]:
    """Give the S3 prefix of each artifact and of ALL_VALUES, from a job's ProcessingOutputs.

    `resolve` works out an S3Uri that is an expression, as it is in a pipeline's definition.
    """
    uris = {output["OutputName"]: resolve(output["S3Output"]["S3Uri"]) for output in outputs}
    if [output["S3Output"]["LocalPath"] for output in outputs] != [f"{ROOT}/outputs"]:
        return uris
    return {name: f"{uris[ALL_OUTPUTS]}/{name}" for name in artifacts} | {ALL_VALUES: uris[ALL_OUTPUTS]}


def job_shapes(job_name: str, client: Any = None) -> dict[str, Any]:
    """The shapes that a finished SageMaker processing job left. `client` is a boto3 SageMaker client."""
    if client is None:
        require("boto3", "job_shapes")
        import boto3

        client = boto3.client("sagemaker")
    job = client.describe_processing_job(ProcessingJobName=job_name)
    status = job["ProcessingJobStatus"]
    message = job.get("ExitMessage", "").strip()
    try:
        left = json.JSONDecoder().raw_decode(message)[0]  # several hosts' messages are joined
    except ValueError:
        left = None
    if status in ("InProgress", "Stopping"):
        raise HeadraceError(f"processing job '{job_name}' has not finished.")
    if status != "Completed":
        own_reason = left.get("error") if isinstance(left, dict) else message
        reason = own_reason or job.get("FailureReason", "no reason given")
        raise HeadraceError(f"processing job '{job_name}' {status.lower()}: {reason}")
    if not isinstance(left, dict):
        detail = f"its ExitMessage is {message!r}" if message else "it has no ExitMessage"
        raise HeadraceError(f"processing job '{job_name}' left no shapes: {detail}.")
    return left


def with_plan(plan: Plan, flags: list[Any]) -> list[Any]:
    """Give a step's plan in pieces, and then its other flags. A long plan saves room by naming its flag only once."""
    text = plan.dump()
    pairs = [word for piece in chunks(text, LONGEST_ARGUMENT) for word in (f"--{PLAN}", piece)]
    if len(pairs) + len(flags) <= _MOST_IN_A_LIST:
        return [*pairs, *flags]
    first, *rest = chunks(text, LONGEST_ARGUMENT - len(GOES_ON))
    return [f"--{PLAN}", first, *(GOES_ON + piece for piece in rest), *flags]


def spread(entrypoint: list[Any], arguments: list[Any]) -> tuple[list[Any], list[Any]]:
    """Move the arguments that are too many to the end of the entry point. The container gets the same command."""
    return [*entrypoint, *arguments[:-_MOST_IN_A_LIST]], arguments[-_MOST_IN_A_LIST:]


def step_flags(app_specification: dict[str, Any]) -> list[Any]:
    """Find what a processing job gives to `headrace step` after the component. Any other program has nothing."""
    words = [*app_specification.get("ContainerEntrypoint", []), *app_specification.get("ContainerArguments", [])]
    return join_plan(words[3:]) if words[:2] == ["headrace", "step"] else []


def chunks(text: str, size: int) -> list[str]:
    """Cut a text into pieces of at most `size` characters."""
    return [text[start : start + size] for start in range(0, len(text), size)]


def _own_outputs() -> list[dict[str, Any]]:
    """Give the ProcessingOutputs of the job that this process runs in."""
    job = read_json(opt_ml() / "config" / "processingjobconfig.json")
    return list((job.get("ProcessingOutputConfig") or {}).get("Outputs") or [])


def _compiled_paths(flags: dict[str, str]) -> dict[str, str]:
    """A compiled step's flags, with each channel narrowed to what its URI names, wherever /opt/ml is."""
    inputs = read_json(opt_ml() / "config" / "processingjobconfig.json").get("ProcessingInputs") or []
    uris = {item["S3Input"]["LocalPath"]: item["S3Input"].get("S3Uri") for item in inputs if item.get("S3Input")}
    narrowed = dict(flags)
    for name, text in flags.items():
        if text.startswith("/opt/ml/"):
            path = f"{opt_ml()}/{text.removeprefix('/opt/ml/')}"
            uri = uris.get(text) or flags.get(URI + name)
            narrowed[name] = _without_neighbours(Path(path), uri) if uri else path
    return narrowed


def _without_neighbours(channel: Path, uri: str) -> str:
    """A channel holds every object whose key starts with its URI: day1 brings day10, and a.csv brings a.csv.old."""
    remote = BucketPath.parse(uri)
    name = remote.key.rpartition("/")[2]
    held = os.listdir(channel)
    if not name or (held == [name] and (name in _TRAINING_ARCHIVES or (channel / name).is_dir())):
        return str(channel)
    if (channel / name).is_file() and all(item.startswith(name) for item in held):
        return str(channel / name)
    try:
        keys = (item.key for item in remote.store.list(remote.key))
        return uri if any(key != remote.key and not key.startswith(remote.prefix) for key in keys) else str(channel)
    except HeadraceError as error:
        raise HeadraceError(
            f"{uri} has no slash at its end, so SageMaker also brings any folder whose name starts alike, and this "
            f"step cannot see whether there is one. Write it as {uri}/. ({error})"
        ) from None
