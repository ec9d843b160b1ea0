"""The tokens' part of the feature stage: it takes blocks and gives the tokens due a score."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import (
    ADDRESS,
    WORD,
    Records,
    address_words,
    as_bytes,
    concatenate_records,
)
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import FlowKind
from txhound.state.store import BEFORE_GENESIS
from txhound.state.table import Addresses
from txhound.state.table_store import EVENTS_PER_CALL, TableStore
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.kernel import CaptureBuffer, apply_blocks, capture_rows
from txhound.tokens.layout import CAPTURE, MAX_RELATED, NO_GRAPH, TOKEN
from txhound.tokens.meta_graph import TokenTable

_MAX_PREALLOCATED = 100_000
_TOKENS_PER_CAPTURE = 1024

# An ERC-20 flow, as the kernels take it.
TOKEN_EVENT = np.dtype(
    [
        ("block", "i8"),
        ("amount", "f8"),
        ("hash", WORD),
        ("value", WORD),
        ("token", ADDRESS),
        ("sender", ADDRESS),
        ("recipient", ADDRESS),
        ("time", "u4"),
        ("was_deployed", "?"),  # in this block
        ("ends_block", "?"),  # the token's last in this block
        ("ends_batch", "?"),  # the token's last in this batch
    ],
    align=True,
)


class TokenStage(TableStore[TokenTable, TokenCaptures]):
    """Keeps a record of each of the `max_contracts` most recently active tokens. 0 turns it off."""

    _STORED_AS = "tokens"

    def __init__(self, *, max_contracts: int, undo_blocks: int = 0) -> None:
        super().__init__(max_contracts, undo_blocks)
        self.with_latest = False
        """Whether each batch also captures every token at its last transfer in that batch."""

    @classmethod
    def warm_up(cls) -> None:
        """Compile or load every kernel now, rather than on the first block or eviction."""
        stage = cls(max_contracts=1, undo_blocks=1)
        transfers = np.zeros(2, TOKEN_EVENT)
        transfers["token"][1], transfers["ends_block"] = 1, True
        stage._apply_undoably(transfers)
        stage.rollback(BEFORE_GENESIS)

    @property
    def records(self) -> Records:
        """Every tracked token, in no order. A view, valid until the stage next changes."""
        return self._table.records

    def process(self, batch: DecodedBatch) -> TokenCaptures:
        """Apply whole blocks, and return their captures by block and then by address."""
        events = _token_events(batch) if self._capacity else np.empty(0, TOKEN_EVENT)
        return TokenCaptures.joined(due for due, _ in self._process(batch, events))

    def capture(self, addresses: Sequence[bytes]) -> TokenCaptures:
        """Capture those of these tokens that are tracked, with the links that they have now."""
        rows = self._table.rows_of(address_words(list(addresses)))
        return self._capture(rows[rows >= 0])

    def capture_all(self) -> Iterator[TokenCaptures]:
        """Capture every tracked token as it is now, in parts of bounded size."""
        rows = self._table.rows
        for start in range(0, len(rows), _TOKENS_PER_CAPTURE):
            yield self._capture(rows[start : start + _TOKENS_PER_CAPTURE])

    def _capture(self, rows: NDArray[np.int64]) -> TokenCaptures:
        buffer = self._new_buffer(len(rows))
        if len(rows):
            capture_rows(self._table.storage, self._table.meta_graph.nodes, rows, buffer)
        return _captures_in(buffer)

    def _empty_table(self) -> TokenTable:
        return TokenTable(min(self._capacity, _MAX_PREALLOCATED) + EVENTS_PER_CALL)

    def _touched_by(self, events: Records) -> Addresses:
        return np.asarray(events["token"][events["ends_block"]])

    def _run_kernel(self, events: Records) -> tuple[int, TokenCaptures]:
        table, room = self._table, int(events["ends_block"].sum())
        table.reserve(room)
        buffer = self._new_buffer(room)
        done = apply_blocks(
            events,
            table.storage,
            table.index,
            table.salt,
            table.meta_graph,
            self._capacity,
            buffer,
            self.with_latest,
        )
        return done, _captures_in(buffer)

    def _new_buffer(self, room: int) -> CaptureBuffer:
        tokens = len(self._table) + room
        return CaptureBuffer(
            captures=np.zeros(room, CAPTURE),
            # A graph is copied again only after it has changed.
            graphs=np.empty(min(room * (1 + MAX_RELATED), tokens), TOKEN),
            graph_of_row=np.full(tokens, NO_GRAPH, np.int32),
            sizes=np.zeros(2, np.int64),
        )


def _captures_in(buffer: CaptureBuffer) -> TokenCaptures:
    capture_count, graph_count = buffer.sizes.tolist()
    graphs = concatenate_records([buffer.graphs[:graph_count]], TOKEN)
    return TokenCaptures(buffer.captures[:capture_count], graphs)


def _token_events(batch: DecodedBatch) -> Records:
    """Return the batch's ERC-20 flows by block, then by token, then in the order of the chain."""
    kinds = batch.flows["kind"]
    rows = np.flatnonzero(kinds == FlowKind.TOKEN)
    events = np.zeros(len(rows), TOKEN_EVENT)
    if not len(rows):
        return events
    keys = _sort_keys(batch.flows["block"][rows], batch.flows["asset"][rows])
    order = np.argsort(keys, kind="stable")
    flows, keys = batch.flows.take(rows[order]), keys[order]
    for name in ("block", "time", "amount", "value", "hash", "sender", "recipient"):
        events[name] = flows[name]
    events["token"] = flows["asset"]
    if len(creations := batch.flows.compress(kinds == FlowKind.CREATION)):
        deployed = _sort_keys(creations["block"], creations["recipient"])
        events["was_deployed"] = np.isin(keys, deployed)
    ends = np.flatnonzero(np.r_[keys[1:] != keys[:-1], True])
    events["ends_block"][ends] = True
    last_of_token = dict(zip(as_bytes(events["token"][ends]), ends.tolist(), strict=True))
    events["ends_batch"][list(last_of_token.values())] = True
    return events


def _sort_keys(blocks: NDArray[np.int64], addresses: NDArray[np.uint32]) -> NDArray[np.bytes_]:
    """Return byte strings that sort by block and then by address."""
    keys = np.empty(len(blocks), [("block", ">u8"), ("address", ADDRESS)])
    keys["block"], keys["address"] = blocks, addresses
    return keys.view(f"S{keys.itemsize}")
