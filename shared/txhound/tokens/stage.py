"""The tokens' part of the feature stage: it takes blocks and gives the tokens due a score."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import (
    ADDRESS,
    WORD,
    Records,
    address_words,
    addresses_of,
    as_bytes,
    concatenate_records,
)
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import FlowKind
from txhound.state.keyspace import block_header
from txhound.state.storage import Storage
from txhound.state.store import BEFORE_GENESIS
from txhound.state.table import Addresses
from txhound.state.table_store import EVENTS_PER_CALL, TableStore
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.kernel import WANTED, CaptureBuffer, apply_blocks, capture_rows
from txhound.tokens.layout import CAPTURE, MAX_HOLDERS, MAX_RELATED, NO_GRAPH, NULL_HOLDER, TOKEN
from txhound.tokens.meta_graph import MAX_HOLDINGS, TokenTable
from txhound.tokens.money import dollar_gains

_MAX_PREALLOCATED = 100_000
_TOKENS_PER_CAPTURE = 1024

# An ERC-20 flow, as the kernels take it.
TOKEN_EVENT = np.dtype(
    [
        ("block", "i8"),
        ("amount", "f8"),
        ("dollars", "f8", 2),  # what the sender and the recipient gained with it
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
    """Keeps a record of each token, and `capacity` of them in memory. A capacity of 0 turns it off.

    The meta-graph knows only the tokens in memory. So the tokens on disk are indexed by holder, and
    those that share a holder with a token are read in before it is captured.
    """

    _STORED_AS = "tokens"

    def __init__(self, storage: Storage, capacity: int) -> None:
        super().__init__(storage, capacity)
        self._holdings = storage.keyspace("tokens.holdings")
        """A key for each holder of each token on disk: their two addresses, joined."""
        self.with_latest = False
        """Whether each batch also captures every token at its last transfer in that batch."""

    @classmethod
    def warm_up(cls) -> None:
        """Compile or load every kernel now, rather than on the first block or eviction."""
        stage = cls(Storage(undo_blocks=1), capacity=1)
        transfers = np.zeros(2, TOKEN_EVENT)
        transfers["token"][1], transfers["ends_block"] = 1, True
        stage._apply(transfers, undoable=True)
        stage.capture([bytes(20)])
        stage.rollback(BEFORE_GENESIS)

    def process(self, batch: DecodedBatch) -> TokenCaptures:
        """Apply whole blocks, and return their captures by block and then by address."""
        events = _token_events(batch) if self._capacity else np.empty(0, TOKEN_EVENT)
        return TokenCaptures.joined(self._process(batch, events))

    def capture(self, addresses: Sequence[bytes]) -> TokenCaptures:
        """Capture those of these tokens that are tracked, with the links that they have now."""
        rows = self._fetch(address_words(list(addresses)))
        wanted = np.zeros((rows >= 0).sum(), WANTED)
        wanted["row"] = rows[rows >= 0]
        return self._capture(wanted)

    def capture_all(self) -> Iterator[TokenCaptures]:
        """Capture every tracked token as it is now, in parts of bounded size."""
        addresses = [address for part in self.all_records() for address in addresses_of(part)]
        for start in range(0, len(addresses), _TOKENS_PER_CAPTURE):
            yield self.capture(addresses[start : start + _TOKENS_PER_CAPTURE])
            self.evict()

    def _capture(self, wanted: Records) -> TokenCaptures:
        if self._is_partly_on_disk:
            self._fetch_linked(self._table.take(wanted["row"]))
        buffer = self._new_buffer(len(wanted))
        if len(wanted):
            capture_rows(self._table.storage, self._table.meta_graph.nodes, wanted, buffer)
        return _captures_in(buffer)

    def _fetch_linked(self, tokens: Records) -> None:
        """Read in all other tokens of these tokens' holders, or enough to show one to be a hub."""
        linked: list[bytes] = []
        for wallet in {key[:20] for key in _holding_keys(tokens)}:
            proven = 0
            for page in self._holdings.pages(wallet, size=2 * MAX_HOLDINGS):
                others = [key[20:] for key, _ in page]
                linked += others
                if len(page) == 2 * MAX_HOLDINGS:
                    # A token that has changed in memory may no longer have this holder.
                    rows = self._fetch(address_words(others))
                    holders = self._table.storage["holders"]["address"][rows[rows >= 0]]
                    proven += int((holders == address_words([wallet])).all(axis=2).sum())
                if proven > MAX_HOLDINGS:
                    break
        self._fetch(address_words(linked))

    def _write(self, records: Records) -> None:
        before, now = _holding_keys(self._read(addresses_of(records))), _holding_keys(records)
        added = sorted(now - before)
        self._holdings.put(added, [block_header(self.last_block)] * len(added))
        self._holdings.delete(before - now)
        super()._write(records)

    def _delete(self, addresses: list[bytes]) -> None:
        self._holdings.delete(_holding_keys(self._read(addresses)))
        super()._delete(addresses)

    def _empty_table(self) -> TokenTable:
        return TokenTable(min(self._capacity, _MAX_PREALLOCATED) + EVENTS_PER_CALL)

    def _touched_by(self, events: Records) -> Addresses:
        return np.asarray(events["token"][events["ends_block"]])

    def _run_kernel(self, events: Records) -> TokenCaptures:
        table, room, parts = self._table, int(events["ends_block"].sum()), []
        deferred = np.empty(room if self._is_partly_on_disk else 0, WANTED)
        buffer = self._new_buffer(room)
        while len(events):
            table.reserve(room)
            if len(buffer.graph_of_row) < len(table) + room:
                buffer = self._new_buffer(2 * room)
            done, waiting = apply_blocks(
                events,
                table.storage,
                table.index,
                table.salt,
                table.meta_graph,
                buffer,
                self.with_latest,
                deferred,
            )
            parts.append(self._capture(deferred[:waiting]) if waiting else _captures_in(buffer))
            events = events[done:]
        return parts[0] if len(parts) == 1 else TokenCaptures.joined(parts)

    def _new_buffer(self, room: int) -> CaptureBuffer:
        tokens = len(self._table) + room
        return CaptureBuffer(
            captures=np.zeros(room, CAPTURE),
            # A graph is copied again only after it has changed.
            graphs=np.empty(min(room * (1 + MAX_RELATED), tokens), TOKEN),
            graph_of_row=np.full(tokens, NO_GRAPH, np.int32),
            sizes=np.zeros(2, np.int64),
        )


def _holding_keys(tokens: Records) -> set[bytes]:
    slots = np.arange(MAX_HOLDERS)
    rows, slots = ((slots > NULL_HOLDER) & (slots < tokens["holder_count"][:, None])).nonzero()
    return set(
        as_bytes(np.hstack([tokens["holders"]["address"][rows, slots], tokens["address"][rows]]))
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
    events["token"], events["dollars"] = flows["asset"], dollar_gains(batch, rows[order])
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
