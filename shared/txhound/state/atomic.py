"""Writes files atomically, so that each is either complete or untouched."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from txhound.errors import InputError

_STALE_SECONDS = 600


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` when the block ends without an exception.

    Devices and pipes, such as /dev/stdout, cannot be replaced and are written directly.
    """
    if path.exists() and not path.is_file():
        with _create(path, shown_as=path) as stream:
            yield stream
        return
    target = path.resolve()
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with _create(temporary, shown_as=path) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def remove_stale_drafts(path: Path) -> None:
    """Remove the temporary files that killed writers of `path` left behind.

    Recently changed ones are kept, since their writer may still be running.
    """
    for temporary in path.parent.glob(f".{path.name}.*.tmp"):
        with suppress(FileNotFoundError):
            if time.time() - temporary.stat().st_mtime > _STALE_SECONDS:
                temporary.unlink()


def _create(path: Path, shown_as: Path) -> BinaryIO:
    try:
        return path.open("wb")
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", shown_as) from error
