"""Output files that are either whole or untouched."""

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
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with _create(draft, shown_as=path) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def remove_stale_drafts(path: Path) -> None:
    """Removes what a writer of `path` left when it was killed. A live writer keeps writing."""
    for draft in path.parent.glob(f".{path.name}.*.tmp"):
        with suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > _STALE_SECONDS:
                draft.unlink()


def _create(path: Path, shown_as: Path) -> BinaryIO:
    try:
        return path.open("wb")
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", shown_as) from error
