"""Which files of a folder are its table, as Spark, Hive and Delta Lake leave them."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.text import Readable
from headrace.formats.tables.tfrecord import TFRECORD_NAME
from headrace.storage.files import is_hidden, natural

_TABLE_SUFFIXES = {"", ".csv", ".tsv", ".tab", ".psv", ".parquet", ".pq", ".jsonl", ".ndjson", ".xlsx"}
_COMPRESSED_SUFFIXES = {".gz", ".bz2", ".xz"}
DELTA_LOG = "_delta_log"
_OTHER_FORMATS = {"Iceberg": r"(^|/)metadata/[^/]*\.metadata\.json$", "Hudi": r"(^|/)\.hoodie/"}


def choose_table_files(
    names: list[str], location: str, note: Callable[[str], None], opener: Callable[[str], Readable]
) -> list[str]:
    """The tables among a folder's or a glob's files, in natural order."""
    for format, sign in _OTHER_FORMATS.items():
        if any(re.search(sign, name) for name in names):
            raise HeadraceError(f"{location} is an Apache {format} table, which is not read. Export it as Parquet.")
    visible = [path for path in map(Path, names) if not is_hidden(path) and not any(map(_is_bookkeeping, path.parts))]
    for root in {name.partition(f"{DELTA_LOG}/")[0] for name in names if DELTA_LOG in name.split("/")[:-1]}:
        log = [name for name in names if name.startswith(f"{root}{DELTA_LOG}/")]
        current = {root + name for name in _current_delta_files(log, opener, location)}
        if lost := sorted(current - set(names)) if not re.search(r"[*?\[]", location) else []:
            raise HeadraceError(f"the Delta table {location} lacks files that its log names: {listing(lost, 3)}.")
        visible = [path for path in visible if path.as_posix() in current or not path.as_posix().startswith(root)]
        note(f"a Delta table, of which the {count(len(current), 'current file')} are read")
    tables = [path for path in visible if _has_table_suffix(path)]
    if any(path.suffix for path in tables):
        tables = [path for path in tables if path.suffix]
    elif not tables and len({path.suffix for path in visible}) == 1:
        tables = visible  # such as *.txt, or one file that a platform mounted as a folder
    if not tables:
        raise HeadraceError(f"{location} holds no CSV, TSV, Parquet, JSON Lines, TFRecord or .xlsx file.")
    if others := sorted(set(visible) - set(tables)):
        note(f"skipped {count(len(others), 'other file')}: {listing(each.name for each in others)}")
    return sorted((path.as_posix() for path in tables), key=natural)


def _has_table_suffix(path: Path) -> bool:
    inner = path.with_suffix("") if path.suffix.lower() in _COMPRESSED_SUFFIXES else path
    return inner.suffix.lower() in _TABLE_SUFFIXES or bool(TFRECORD_NAME.search(path.name))


def partition_values(name: str) -> dict[str, str | None]:
    """The columns that a path such as region=north/part-0.parquet gives its rows."""
    pairs = (part.split("=", 1) for part in PurePosixPath(name).parts[:-1] if "=" in part[1:])
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _is_bookkeeping(part: str) -> bool:
    """Such as _SUCCESS, and _temporary/ with the files of a write that failed."""
    return part.startswith("_") and "=" not in part


def _current_delta_files(log: list[str], opener: Callable[[str], Readable], location: str) -> set[str]:
    """The last checkpoint, and the commits after it."""
    commits, checkpoints = dict[int, str](), dict[int, str]()
    for name in log:
        if found := re.fullmatch(r"(\d{20})\.(json|checkpoint\.parquet)", name.partition(f"{DELTA_LOG}/")[2]):
            (commits if found[2] == "json" else checkpoints)[int(found[1])] = name
    start = max(checkpoints, default=-1)
    later = sorted(number for number in commits if number > start)

    def refuse(reason: str) -> HeadraceError:
        return HeadraceError(f"the Delta table {location} cannot be read: {reason}. Export it as plain Parquet.")

    if later != list(range(start + 1, start + 1 + len(later))) or not (later or checkpoints):
        raise refuse("its log is not whole")
    files: dict[str, Any] = {}
    for name in [*([checkpoints[start]] if checkpoints else []), *(commits[number] for number in later)]:
        try:
            actions = list(_actions(opener(name)))
        except (ValueError, OSError):
            raise refuse(f"{name} is damaged") from None
        for action in actions:
            settings = dict((action.get("metaData") or {}).get("configuration") or {})
            if settings.get("delta.columnMapping.mode", "none") != "none" or action.get("sidecar"):
                raise refuse("it uses column mapping or sidecar files")
            files.pop(unquote((action.get("remove") or {}).get("path", "")), None)
        files |= {unquote(action["add"]["path"]): action["add"] for action in actions if action.get("add")}
    if any(each.get("deletionVector") for each in files.values()):
        raise refuse("it marks deleted rows in deletion vectors")
    return set(files)


def _actions(path: Readable) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    with path.open("rb") as file:
        if path.suffix == ".json":
            yield from (json.loads(line) for line in file.read().splitlines() if line.strip())
        else:
            yield from pyarrow.parquet.read_table(file).to_pylist()
