"""From the paths that the user gave to the files to read."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from txhound.errors import InputError
from txhound.sources.report import ReadReport

_READABLE = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".gz", ".gzip"}
# These probably hold history, so they are opened and refused rather than passed over.
_PACKED = {".zip", ".xlsx", ".xls", ".ods", ".zst", ".bz2", ".xz", ".avro"}
_NUMBERED_SHARD = re.compile(r"[0-9]{5}$")
_NAMES_SHOWN = 5


def find_files(paths: Sequence[Path], report: ReadReport) -> list[Path]:
    """Each file once, in an order that does not depend on the order of `paths`."""
    found: dict[Path, Path] = {}
    try:
        for path in paths:
            path.stat()
            for file in _data_files(path, report) if path.is_dir() else [path]:
                found.setdefault(file.resolve(), file)
    except FileNotFoundError as error:
        raise InputError("no such file or folder", error.filename) from error
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", error.filename) from error
    if not found:
        raise InputError("no file or folder was given")
    return [found[real] for real in sorted(found)]


def _data_files(folder: Path, report: ReadReport) -> list[Path]:
    files: list[Path] = []
    ignored: list[str] = []
    for path in _walk(folder, set()):
        if path.name.lower() == "labels.csv":
            continue
        if path.suffix.lower() in _READABLE | _PACKED or _NUMBERED_SHARD.search(path.name):
            path.stat()
            files.append(path)
        else:
            ignored.append(repr(str(path.relative_to(folder))))
    if not files:
        raise InputError("the folder holds no CSV, JSON or Parquet file of chain history", folder)
    if ignored:
        more = len(ignored) - _NAMES_SHOWN
        names = ", ".join(ignored[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
        report.note(f"{folder}: ignored, as not named like data: {names}")
    return files


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited:
            yield from _walk(path, visited)
