"""The feature stage's side for contracts: transfers in, tokens that are due a score out."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records, address_words, concatenate_records
from txhound.chain.decoded import DecodedBatch
from txhound.state.store import BEFORE_GENESIS
from txhound.state.table import Addresses
from txhound.state.table_store import EVENTS_PER_CALL, TableStore
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.kernel import Tray, apply_blocks, capture_rows
from txhound.tokens.layout import CAPTURE, MAX_RELATED, NO_GRAPH, TOKEN
from txhound.tokens.table import TokenTable
from txhound.tokens.transfers import TRANSFER, token_events

_MAX_PREALLOCATED = 100_000
_TOKENS_PER_CAPTURE = 1024


class TokenStage(TableStore[TokenTable, TokenCaptures]):
    """With `max_contracts` at 0 it takes in nothing."""

    _STORED_AS = "tokens"

    def __init__(self, *, max_contracts: int, undo_blocks: int = 0) -> None:
        super().__init__(max_contracts, undo_blocks)
        self.with_latest = False
        """Whether each batch also captures every token at its last transfer in that batch."""

    @classmethod
    def warm_up(cls) -> None:
        """Compiles or loads every kernel now, rather than on the first block or eviction."""
        stage = cls(max_contracts=1, undo_blocks=1)
        transfers = np.zeros(2, TRANSFER)
        transfers["token"][1], transfers["ends_block"] = 1, True
        stage._apply_undoably(transfers)
        stage.rollback(BEFORE_GENESIS)

    @property
    def records(self) -> Records:
        """Every tracked token, in no order. A view, valid until the stage next changes."""
        return self._table.records

    def process(self, batch: DecodedBatch) -> TokenCaptures:
        """In the order of block and then address."""
        events = token_events(batch) if self._capacity else np.empty(0, TRANSFER)
        return TokenCaptures.joined(due for due, _ in self._process(batch, events))

    def capture(self, addresses: Sequence[bytes]) -> TokenCaptures:
        """Those that are tracked, with the links that they have now."""
        rows = self._table.rows_of(address_words(list(addresses)))
        return self._capture(rows[rows >= 0])

    def capture_all(self) -> Iterator[TokenCaptures]:
        for start in range(0, len(self._table), _TOKENS_PER_CAPTURE):
            yield self._capture(
                np.arange(start, min(start + _TOKENS_PER_CAPTURE, len(self._table)))
            )

    def _capture(self, rows: NDArray[np.int64]) -> TokenCaptures:
        tray = self._tray(len(rows))
        if len(rows):
            capture_rows(self._table.storage, self._table.seats, rows, tray)
        return _emptied(tray)

    def _empty_table(self) -> TokenTable:
        return TokenTable(min(self._capacity, _MAX_PREALLOCATED) + EVENTS_PER_CALL)

    def _touched_by(self, events: Records) -> Addresses:
        return np.asarray(events["token"][events["ends_block"]])

    def _run_kernel(self, events: Records) -> tuple[int, TokenCaptures]:
        table, room = self._table, int(events["ends_block"].sum())
        table.reserve(room)
        tray = self._tray(room)
        done = apply_blocks(
            events,
            table.storage,
            table.index,
            table.heads,
            table.salt,
            table.seats,
            self._capacity,
            tray,
            self.with_latest,
        )
        return done, _emptied(tray)

    def _tray(self, room: int) -> Tray:
        tokens = len(self._table) + room
        # A graph is copied again only after it has changed.
        graphs = np.empty(min(room * (1 + MAX_RELATED), tokens), TOKEN)
        unseen = np.full(tokens, NO_GRAPH, np.int32)
        return Tray(np.zeros(room, CAPTURE), graphs, unseen, np.zeros(2, np.int64))


def _emptied(tray: Tray) -> TokenCaptures:
    captures, graphs = tray.sizes.tolist()
    return TokenCaptures(
        tray.captures[:captures], concatenate_records([tray.graphs[:graphs]], TOKEN)
    )
