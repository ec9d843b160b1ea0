"""Notes on standard error."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from txhound_services.cli.console import say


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
