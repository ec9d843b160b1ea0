"""The feature stage: chain records in, wallets that are due a score out."""

from dataclasses import dataclass

import numpy as np

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.features.blocks import apply_blocks
from txhound.features.events import EVENT, wallet_events
from txhound.features.keeper import EVENTS_PER_CALL, RecordKeeper
from txhound.features.layout import WALLET, Records, joined
from txhound.features.table import Addresses
from txhound.features.wallets import WalletTable, words_of
from txhound.stages import BEFORE_GENESIS

# The table is laid out in advance up to this size, and grows by copying beyond it.
_MOST_PREALLOCATED = 2_000_000


@dataclass(frozen=True)
class Captures:
    """Copies of wallet records, in block order. Each is as of its own `last_block`."""

    milestones: Records
    evicted: Records


class FeatureStage(RecordKeeper[WalletTable, Records]):
    _STORED_AS = "wallets"

    def __init__(self, chain: Chain, *, max_addresses: int, undo_blocks: int = 0) -> None:
        super().__init__(max_addresses, undo_blocks)
        self._chain = chain
        self._scratch: Records = np.empty(0, WALLET)

    @classmethod
    def warm_up(cls) -> None:
        """Compiles or loads every kernel now, rather than on the first block or eviction."""
        stage = cls(Chain.ETHEREUM, max_addresses=1, undo_blocks=1)
        payment = np.zeros(1, EVENT)
        payment["amount"], payment["target"] = 1, 1
        stage._apply_undoably(payment)
        stage.rollback(BEFORE_GENESIS)

    @property
    def wallets(self) -> Records:
        """A copy of every tracked wallet, in no order."""
        return self._table.records

    def process(self, batch: ChainBatch, *, final: bool = False) -> Captures:
        """Applies whole blocks that follow those already applied. `final` ones cannot be undone."""
        calls = list(self._advance(batch, wallet_events(batch, self._chain), final=final))
        if len(calls) == 1:
            return Captures(*calls[0])
        return Captures(joined(due for due, _ in calls), joined(gone for _, gone in calls))

    def _empty_table(self) -> WalletTable:
        return WalletTable(min(self._capacity, _MOST_PREALLOCATED) + 4 * EVENTS_PER_CALL)

    def _touched_by(self, events: Records) -> Addresses:
        return np.concatenate([events["actor"], events["target"]])

    def _fold(self, events: Records) -> tuple[int, Records]:
        table, room = self._table, 2 * len(events)
        table.reserve(room)
        if room > len(self._scratch):
            self._scratch = np.empty(2 * room, WALLET)
        touched, milestones = np.empty(room, np.int64), self._scratch
        done, captured = apply_blocks(
            events, table.arena, self._capacity, touched, words_of(milestones)
        )
        return done, joined([milestones[:captured]])
