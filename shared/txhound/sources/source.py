"""What a scan or a replay needs of wherever its blocks come from."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.sources.totals import Totals


class Source(Protocol):
    """Callers go through `batches` once, and read `notes` and `skipped` again after that."""

    @property
    def chain(self) -> Chain | None:
        """The chain that the data itself names, if it names a supported one."""

    @property
    def notes(self) -> Sequence[str]:
        """Lines for standard error."""

    @property
    def skipped(self) -> int: ...

    @property
    def files(self) -> Sequence[Path]:
        """What is being read, so that no output replaces it."""

    def totals(self, first_block: int = 0, last_block: int | None = None) -> Totals | None:
        """What `batches` will give for these blocks, or None if that is not known in advance."""

    def batches(
        self, rows: int, first_block: int = 0, last_block: int | None = None
    ) -> Iterator[ChainBatch]:
        """Whole blocks in order, about `rows` records at a time. Both ends are included."""


OpenSource = Callable[[Chain | None], Source]
"""Takes the chain that is expected, if any, and raises InputError for data of another."""


def totals_in_range(source: Source, first_block: int, last_block: int | None) -> Totals | None:
    """Raises InputError for a range that is known to be empty."""
    wanted = source.totals(first_block, last_block)
    if wanted is None or wanted.rows:
        return wanted
    held = source.totals() or Totals()
    span = f": they hold blocks {held.first_block} to {held.last_block}" if held.rows else ""
    raise InputError(f"the files have no records in that range{span}")
