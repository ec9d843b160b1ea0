"""Where commands write: results to standard output or files, and all else to standard error."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec
import typer
from rich.console import Console
from rich.progress import Progress

from txhound.errors import InputError
from txhound.state.atomic import atomic_write

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_json(result: object) -> None:
    """Print a result to standard output as indented JSON."""
    typer.echo(msgspec.json.format(msgspec.json.encode(result)))


def say(text: str) -> None:
    """Print a line to standard error."""
    _console.print(text)


def note(text: str) -> None:
    """Print a note to standard error. A warning keeps its own prefix."""
    say(text if text.startswith("warning: ") else f"note: {text}")


@contextmanager
def saying_notes(notes: Callable[[], Sequence[str]]) -> Iterator[None]:
    """Print a source's notes before the block, and after it those that reading has added."""
    printed = list(notes())
    for text in printed:
        note(text)
    yield
    for text in notes():
        if text not in printed:
            note(text)


@contextmanager
def progress_bars(*, hidden: bool = False) -> Iterator[Progress]:
    """Show progress bars on a terminal. They leave nothing behind in a log."""
    hidden = hidden or not _console.is_terminal
    with Progress(console=_console, transient=True, redirect_stdout=False, disable=hidden) as bars:
        yield bars


@contextmanager
def output_files(*paths: Path | None) -> Iterator[list[BinaryIO | None]]:
    """Open a file for each path that is not None. Nothing on disk changes if the block raises.

    Commands open their outputs before they start work, so that a bad path costs no time.
    """
    with ExitStack() as stack:
        yield [stack.enter_context(atomic_write(path)) if path else None for path in paths]


def refuse_overlap(*outputs: Path | None, inputs: Iterable[Path]) -> None:
    """Raise InputError if an output would overwrite an input or another output."""
    taken = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        if path.resolve() in taken and not path.is_char_device():
            raise InputError("is already an input or another output of this command", path)
        taken.add(path.resolve())
