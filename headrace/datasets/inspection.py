"""What lies at a location: a table's rows and columns, or one of Headrace's own artifacts."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from headrace import events
from headrace.datasets.manifest import DatasetManifest
from headrace.errors import HeadraceError, listing, require, shorten
from headrace.formats.tables.delimited import DelimitedFile
from headrace.formats.tables.json_lines import JsonLinesFile
from headrace.formats.tables.parquet import ParquetFile
from headrace.formats.tables.source import TableFile, choose_table_files, column_sources, open_table_file
from headrace.formats.tables.text import TextFile
from headrace.formats.tables.tfrecord import TFRecordFile, share_features
from headrace.storage.downloads import local_folder
from headrace.storage.files import list_files, list_remote
from headrace.storage.manifest import INCOMPLETE, MANIFEST, MANIFEST_COPY, Manifest, parse_manifest
from headrace.storage.paths import BucketPath, is_remote, size_of
from headrace.storage.store import in_parallel, without_secrets


def inspect_location(location: str, encoding: str | None = None, s3_select: bool = False) -> dict[str, Any]:
    """Describe the artifact or the table at a path or URI, as `headrace inspect` prints it."""
    if location.endswith((".tar.gz", ".tgz")):
        location = str(local_folder(location))
    opener, names, is_one_file = _files_at(location)
    if INCOMPLETE in names:
        raise HeadraceError(f"{location} was not written whole, or is still being written.")
    for name in (MANIFEST, MANIFEST_COPY):
        if name in names:
            with opener(name).open("rb") as file:
                content = file.read()
            if b'"headrace"' in content[:200]:
                return _describe_artifact(parse_manifest(content, location))
    chosen = names if is_one_file else choose_table_files(names, location, events.note, opener)
    if s3_select and not location.startswith("s3://"):
        raise HeadraceError("S3 Select works on s3:// locations only.")
    select = _Select(BucketPath.parse(location)) if s3_select else None

    def measure(name: str) -> tuple[TableFile, int] | None:
        file = opener(name)
        if not is_one_file and _is_empty(file):
            return None
        table = open_table_file(TextFile(file, encoding), name)
        return table, _count_rows(file, table, select)

    measured = [result for result in in_parallel(measure, chosen, "reading") if result]
    if not measured:
        raise HeadraceError(f"every table file in {location} is empty.")
    return _describe_table([table for table, _ in measured], sum(rows for _, rows in measured))


def _is_empty(file: Path | BucketPath) -> bool:
    size = size_of(file)
    return not size


def _count_rows(file: Path | BucketPath, table: TableFile, select: "_Select | None") -> int:
    """Count a file's rows, without parsing them where its format or its server can tell."""
    if isinstance(table, JsonLinesFile):
        table.add_measured(*table.measure())
    rows = table.rows if isinstance(table, ParquetFile | JsonLinesFile | TFRecordFile) else None
    if select and isinstance(table, DelimitedFile) and isinstance(file, BucketPath):
        rows = select.count(file, table)
    if rows is None:
        rows = sum(frame.height for frame in table.frames())
    return rows


def _describe_table(tables: list[TableFile], rows: int) -> dict[str, Any]:
    share_features([table for table in tables if isinstance(table, TFRecordFile)])
    columns = list(column_sources(tables[0]))
    for table in tables:
        differing = set(map(str.casefold, column_sources(table))) ^ set(map(str.casefold, columns))
        if differing:
            raise HeadraceError(
                f"{table.name} has other columns than {tables[0].name}: they differ in {listing(sorted(differing))}."
            )
    return {
        "kind": "table",
        "rows": rows,
        "columns": len(columns),
        "names": columns,
        "files": len(tables),
        "format": ", ".join(sorted({table.format for table in tables})),
    }


def _files_at(location: str) -> tuple[Callable[[str], Any], list[str], bool]:
    """Return a way to open each file, their names, and whether the location is one file."""
    if is_remote(location):
        listed = list_remote(location)
        return lambda name: listed.file(name).buffered(), list(listed.entries), bool(listed.single)
    root, paths = list_files(Path(location))
    return root.joinpath, [path.relative_to(root).as_posix() for path in paths], Path(location).is_file()


def _describe_artifact(manifest: Manifest) -> dict[str, Any]:
    head = {"kind": manifest["format"], "version": manifest["version"]}
    if manifest["format"] == "dataset":
        dataset = DatasetManifest.parse(manifest, "the dataset's manifest")
        return {
            **head,
            "data": dataset.kind,
            "task": dataset.label.task,
            "rows": sum(map(dataset.examples, dataset.shapes)),
            **({"columns": len(manifest["features"])} if "features" in manifest else {}),
            "shapes": dataset.shapes_as_json(),
            "classes": dataset.label.classes,
        }
    wanted = {
        "model": ("task", "classes", "inputs", "outputs"),
        "evaluation": ("task", "examples", "metrics", "baseline", "beats_baseline"),
    }
    return {**head, **{key: manifest[key] for key in wanted[manifest["format"]]}}


class _Select:
    """Counts a CSV file's rows on the server. S3 Select is closed to new accounts, so one refusal ends it."""

    def __init__(self, remote: BucketPath) -> None:
        require("awswrangler", "--s3-select")
        self._bucket = remote.bucket
        self._refused = False

    def count(self, file: BucketPath, table: DelimitedFile) -> int | None:
        import boto3

        from headrace.storage.s3 import import_awswrangler

        if self._refused or table.layout.first_data_line > 2 or file.suffix.lower() not in (".csv", ".tsv"):
            return None  # the server knows nothing of title rows or workbooks
        options = {"FileHeaderInfo": "IGNORE", "FieldDelimiter": table.separator, "AllowQuotedRecordDelimiter": True}
        query = "SELECT COUNT(*) FROM s3object"
        path = f"s3://{self._bucket}/{file.key}"
        try:
            answer = import_awswrangler().s3.select_query(
                query, [path], "CSV", options, use_threads=False, boto3_session=boto3.Session()
            )
            return int(answer.iloc[:, 0].sum())
        except Exception as error:
            if not self._refused:
                events.warn(
                    f"S3 Select was refused, so the files are streamed: {without_secrets(shorten(str(error), 200))}"
                )
            self._refused = True
            return None
