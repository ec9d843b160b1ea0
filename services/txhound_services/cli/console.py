"""Standard error: progress and summaries. Standard output is kept for results.

Notes on standard error.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    _console.print(text)


@contextmanager
def progress_bars(*, hidden: bool = False) -> Iterator[Progress]:
    """Bars that show on a terminal, and leave nothing behind in a log."""
    hidden = hidden or not _console.is_terminal
    with Progress(console=_console, transient=True, redirect_stdout=False, disable=hidden) as bars:
        yield bars


def note(text: str) -> None:
    say(text if text.startswith("warning: ") else f"note: {text}")


@contextmanager
def saying_notes(notes: Callable[[], Sequence[str]]) -> Iterator[None]:
    """Says a source's notes before the block, and after it those that reading has added."""
    said = list(notes())
    for text in said:
        note(text)
    yield
    for text in notes():
        if text not in said:
            note(text)
