"""The wallets' part of the feature stage: it takes blocks and gives the wallets due a score."""

import numpy as np

from txhound.chain.columns import Records, concatenate_records
from txhound.chain.decoded import DecodedBatch
from txhound.state.storage import Storage
from txhound.state.store import BEFORE_GENESIS
from txhound.state.table import Addresses
from txhound.state.table_store import EVENTS_PER_CALL, TableStore
from txhound.wallets.events import WALLET_EVENT, wallet_events
from txhound.wallets.kernel import apply_blocks
from txhound.wallets.layout import WALLET
from txhound.wallets.table import WalletTable, words_of

# The table is laid out in advance up to this size, and grows by copying beyond it.
_MAX_PREALLOCATED = 2_000_000


class WalletStage(TableStore[WalletTable, Records]):
    """Keeps a record of each wallet, and the `capacity` most recently active ones in memory."""

    _STORED_AS = "wallets"

    def __init__(self, storage: Storage, capacity: int) -> None:
        super().__init__(storage, capacity)
        self._scratch: Records = np.empty(0, WALLET)

    @classmethod
    def warm_up(cls) -> None:
        """Compile or load every kernel now, rather than on the first block or eviction."""
        stage = cls(Storage(undo_blocks=1), capacity=1)
        payment = np.zeros(1, WALLET_EVENT)
        payment["amount"], payment["target"] = 1, 1
        stage._apply(payment, undoable=True)
        stage.rollback(BEFORE_GENESIS)

    def process(self, batch: DecodedBatch) -> Records:
        """Apply whole blocks, and return a copy of each wallet at each milestone, by block."""
        calls = list(self._process(batch, wallet_events(batch)))
        return calls[0] if len(calls) == 1 else concatenate_records(calls, WALLET)

    def _empty_table(self) -> WalletTable:
        return WalletTable(min(self._capacity, _MAX_PREALLOCATED) + 4 * EVENTS_PER_CALL)

    def _touched_by(self, events: Records) -> Addresses:
        return np.concatenate([events["actor"], events["target"]])

    def _run_kernel(self, events: Records) -> Records:
        table, room = self._table, 2 * len(events)
        table.reserve(room)
        if room > len(self._scratch):
            self._scratch = np.empty(2 * room, WALLET)
        touched, milestones = np.empty(room, np.int64), self._scratch
        captured = apply_blocks(events, table.arena, touched, words_of(milestones))
        return concatenate_records([milestones[:captured]], WALLET)
