"""Opens a command's output files before it starts work, so that a bad path costs no time."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from txhound.errors import InputError
from txhound.state.atomic import atomic_write


@contextmanager
def output_files(*paths: Path | None) -> Iterator[list[BinaryIO | None]]:
    """One file for each path, or None. Nothing on disk changes if the block raises."""
    with ExitStack() as stack:
        yield [stack.enter_context(atomic_write(path)) if path else None for path in paths]


def refuse_overlap(*outputs: Path | None, inputs: Iterable[Path]) -> None:
    taken = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        if path.resolve() in taken and not path.is_char_device():
            raise InputError("is already an input or another output of this command", path)
        taken.add(path.resolve())
