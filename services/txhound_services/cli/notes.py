"""A source's notes on standard error."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from txhound_services.cli.console import say


@contextmanager
def saying_notes(notes: Callable[[], Sequence[str]]) -> Iterator[None]:
    """Says the notes before the block, and after it those that reading has added."""
    said = list(notes())
    for note in said:
        say(f"note: {note}")
    yield
    for note in notes():
        if note not in said:
            say(f"note: {note}")
