"""The wallets' part of the feature stage: it takes blocks and gives the wallets due a score."""

from dataclasses import dataclass

import numpy as np

from txhound.chain.columns import Records, concatenate_records
from txhound.chain.decoded import DecodedBatch
from txhound.state.store import BEFORE_GENESIS
from txhound.state.table import Addresses
from txhound.state.table_store import EVENTS_PER_CALL, TableStore
from txhound.wallets.events import WALLET_EVENT, wallet_events
from txhound.wallets.kernel import apply_blocks
from txhound.wallets.layout import WALLET
from txhound.wallets.table import WalletTable, words_of

# The table is laid out in advance up to this size, and grows by copying beyond it.
_MAX_PREALLOCATED = 2_000_000


@dataclass(frozen=True)
class WalletCaptures:
    """Copies of wallet records, in block order. Each is as of its own `last_block`."""

    milestones: Records
    evicted: Records


class WalletStage(TableStore[WalletTable, Records]):
    """Keeps a record of each of the `max_addresses` most recently active wallets."""

    _STORED_AS = "wallets"

    def __init__(self, *, max_addresses: int, undo_blocks: int = 0) -> None:
        super().__init__(max_addresses, undo_blocks)
        self._scratch: Records = np.empty(0, WALLET)

    @classmethod
    def warm_up(cls) -> None:
        """Compile or load every kernel now, rather than on the first block or eviction."""
        stage = cls(max_addresses=1, undo_blocks=1)
        payment = np.zeros(1, WALLET_EVENT)
        payment["amount"], payment["target"] = 1, 1
        stage._apply_undoably(payment)
        stage.rollback(BEFORE_GENESIS)

    @property
    def records(self) -> Records:
        """A copy of every tracked wallet, in no order."""
        return self._table.records

    def process(self, batch: DecodedBatch) -> WalletCaptures:
        """Apply whole blocks that follow those already applied."""
        calls = list(self._process(batch, wallet_events(batch)))
        if len(calls) == 1:
            return WalletCaptures(*calls[0])
        return WalletCaptures(
            milestones=concatenate_records((due for due, _ in calls), WALLET),
            evicted=concatenate_records((evicted for _, evicted in calls), WALLET),
        )

    def _empty_table(self) -> WalletTable:
        return WalletTable(min(self._capacity, _MAX_PREALLOCATED) + 4 * EVENTS_PER_CALL)

    def _touched_by(self, events: Records) -> Addresses:
        return np.concatenate([events["actor"], events["target"]])

    def _run_kernel(self, events: Records) -> tuple[int, Records]:
        table, room = self._table, 2 * len(events)
        table.reserve(room)
        if room > len(self._scratch):
            self._scratch = np.empty(2 * room, WALLET)
        touched, milestones = np.empty(room, np.int64), self._scratch
        done, captured = apply_blocks(
            events, table.arena, self._capacity, touched, words_of(milestones)
        )
        return done, concatenate_records([milestones[:captured]], WALLET)
