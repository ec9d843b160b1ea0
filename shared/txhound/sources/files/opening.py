"""Finds the files under the user's paths, and opens them, through gzip if need be."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from txhound.errors import InputError
from txhound.sources.limits import GZIP_ALLOWANCE, MAX_GZIP_RATIO, MIB
from txhound.sources.report import ReadReport

_READABLE = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".gz", ".gzip"}
_READABLE |= {".xlsx", ".xlsm"}
# These probably hold history, so they are opened and refused rather than passed over.
_PACKED = {".zip", ".xls", ".ods", ".zst", ".bz2", ".xz", ".avro"}
_NUMBERED_SHARD = re.compile(r"[0-9]{5}$")
_NAMES_SHOWN = 5
_GZIP_MAGIC = b"\x1f\x8b"
_UNREADABLE = {
    b"PK\x03\x04": "a zip archive or an unreadable workbook: unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook: save it as plain .xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz: unpack it, or use gzip",
    b"BZh": "compressed with bzip2: unpack it, or use gzip",
    b"Obj\x01": "Avro: export it as Parquet, CSV or JSON",
}


def find_files(paths: Sequence[Path], report: ReadReport) -> list[Path]:
    """Return each file once, in an order that does not depend on the order of `paths`."""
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
        raise InputError("the folder holds no CSV, JSON, Parquet or Excel file of history", folder)
    if ignored:
        more = len(ignored) - _NAMES_SHOWN
        names = ", ".join(ignored[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
        report.note(f"{folder}: ignored, as not named like data: {names}")
    return files


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        # Excel keeps ~$NAME beside a workbook that is open.
        if path.name.startswith((".", "~$")) or path.name == "__MACOSX":
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited:
            yield from _walk(path, visited)


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file, and turn errors of reading and decoding inside the block into InputError."""
    try:
        with path.open("rb", buffering=MIB) as file:
            assert isinstance(file, io.BufferedReader)
            stream = file
            if file.peek().startswith(_GZIP_MAGIC):
                stream = io.BufferedReader(_BoundedGzip(file, path), MIB)
            for magic, what in _UNREADABLE.items():
                if stream.peek().startswith(magic):
                    raise InputError(f"the file is {what}", path)
            yield stream
    except EOFError as error:
        raise InputError("the gzip data ends early: the file is truncated", path) from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"the gzip data is damaged ({error})", path) from error
    except UnicodeDecodeError as error:
        raise InputError("the file is not UTF-8 text: save it as UTF-8", path) from error
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", path) from error


class _BoundedGzip(io.RawIOBase):
    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        self._gzip = gzip.GzipFile(fileobj=file)
        self._path = path
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._gzip.readinto(buffer)
        # A pipe cannot say how much of it has been read.
        packed = self._file.tell() if self._file.seekable() else math.inf
        if self._gzip.tell() > max(GZIP_ALLOWANCE, MAX_GZIP_RATIO * packed):
            cause = f"the gzip data expands more than {MAX_GZIP_RATIO} times, which is the limit"
            raise InputError(f"{cause}: if it is genuine, unpack it first", self._path)
        return count
