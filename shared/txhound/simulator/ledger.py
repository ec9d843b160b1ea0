"""The simulated chain's books: balances, nonces and fees, and the records of what was mined."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from txhound.chain.clock import DAY_SECONDS
from txhound.chain.events import TRANSFER, EventType
from txhound.chain.records import (
    INTERNAL_TRANSFERS,
    LOGS,
    TOKEN_TRANSFERS,
    TRANSACTIONS,
    ChainBatch,
)

BLOCK_SECONDS = 12
MINUTE_SECONDS = 60
FIRST_BLOCK = 19_000_000
FIRST_TIMESTAMP = 1_704_067_200
ZERO_ADDRESS = bytes(20)

_BASE_FEE_WEI = 12 * 10**9
_DAILY_SWING = 0.4
_MAX_TIP_WEI = 3 * 10**9
_MAX_GAS_PRICE_WEI = 20 * 10**9
_TOPIC_PADDING = bytes(12)
_DETAIL_COLUMNS = TRANSACTIONS.names[TRANSACTIONS.names.index("transaction_hash") + 1 :]
# Python rows take several times the memory of Arrow's, so few are kept at a time.
_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class SimulatedCall:
    """A kind of transaction: the function that it calls, its gas limit and the gas it uses."""

    selector: bytes
    gas: int
    gas_used: int

    @property
    def max_fee_wei(self) -> int:
        return self.gas * _MAX_GAS_PRICE_WEI


PAYMENT = SimulatedCall(selector=b"", gas=21_000, gas_used=21_000)
CREATION = SimulatedCall(bytes.fromhex("60806040"), gas=1_400_000, gas_used=1_150_000)


class Ledger:
    """Mines transactions, and keeps the history possible: nobody spends what they do not have."""

    def __init__(self, rng: random.Random) -> None:
        self.now_seconds = 0.0
        """The time since the first block."""
        self.recorder = RecordBuilder(rng)
        self.balances_wei: defaultdict[bytes, int] = defaultdict(int)
        self.holdings: defaultdict[tuple[bytes, bytes], int] = defaultdict(int)
        """Token units, by token and owner."""
        self._nonces: defaultdict[bytes, int] = defaultdict(int)
        self._rng = rng

    def spendable_wei(self, sender: bytes, call: SimulatedCall = PAYMENT) -> int:
        """Return the most that `sender` is sure to afford with `call`. It may be negative."""
        return self.balances_wei[sender] - call.max_fee_wei

    def send(
        self,
        sender: bytes,
        recipient: bytes,
        value_wei: int = 0,
        call: SimulatedCall = PAYMENT,
        *,
        reverts: bool = False,
    ) -> bool:
        """Send a transaction, and return whether it took effect. An unaffordable one is dropped."""
        if value_wei > self.spendable_wei(sender, call):
            return False
        self._mine(sender, recipient, value_wei, call, succeeded=not reverts)
        if not reverts:
            self.balances_wei[sender] -= value_wei
            self.balances_wei[recipient] += value_wei
        return not reverts

    def create(self, deployer: bytes, contract: bytes) -> None:
        assert self.spendable_wei(deployer, CREATION) >= 0, "fund a deployer first"
        self._mine(deployer, None, 0, CREATION, contract=contract)

    def pay_out(self, contract: bytes, recipient: bytes, value_wei: int) -> None:
        """Make an internal transfer within the latest transaction."""
        assert self.balances_wei[contract] >= value_wei
        self.balances_wei[contract] -= value_wei
        self.balances_wei[recipient] += value_wei
        self.recorder.internal_transfer(contract, recipient, value_wei)

    def move_tokens(self, token: bytes, sender: bytes, recipient: bytes, units: int) -> None:
        """Make a real token transfer within the latest transaction. The zero address mints."""
        assert sender == ZERO_ADDRESS or self.holdings[token, sender] >= units
        self.holdings[token, sender] -= units
        self.holdings[token, recipient] += units
        self.recorder.token_transfer(token, sender, recipient, units)

    def _mine(
        self,
        sender: bytes,
        recipient: bytes | None,
        value_wei: int,
        call: SimulatedCall,
        *,
        succeeded: bool = True,
        contract: bytes | None = None,
    ) -> None:
        demand = 1 + _DAILY_SWING * math.sin(self.now_seconds * math.tau / DAY_SECONDS)
        gas_price = int(_BASE_FEE_WEI * demand + _MAX_TIP_WEI * self._rng.random())
        self.balances_wei[sender] -= gas_price * call.gas_used
        self.recorder.transaction(
            self.now_seconds,
            from_address=sender,
            to_address=recipient,
            value=value_wei.to_bytes(32),
            nonce=self._nonces[sender],
            gas=call.gas,
            gas_price=gas_price,
            gas_used=call.gas_used,
            selector=call.selector,
            succeeded=succeeded,
            contract_address=contract,
            code=None,
            authorizations=None,
        )
        self._nonces[sender] += 1


class RecordBuilder:
    """Builds the chain's records, in order. Transfers belong to the latest transaction."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._transactions = _TableBuilder(TRANSACTIONS)
        self._internal_transfers = _TableBuilder(INTERNAL_TRANSFERS)
        self._logs = _TableBuilder(LOGS)
        self._token_transfers = _TableBuilder(TOKEN_TRANSFERS)
        self._block = -1
        self._next_transaction = self._next_log = self._next_trace = 0
        self._position: tuple[Any, ...] = ()

    def transaction(self, seconds: float, **columns: object) -> None:
        """Record a transaction. `columns` are all those of `TRANSACTIONS` after the hash."""
        block = int(seconds // BLOCK_SECONDS)
        if block != self._block:
            self._block, self._next_transaction, self._next_log = block, 0, 0
        self._position = (
            FIRST_BLOCK + block,
            FIRST_TIMESTAMP + block * BLOCK_SECONDS,
            self._next_transaction,
            self._rng.randbytes(32),
        )
        self._next_transaction += 1
        self._next_trace = 0
        self._transactions.add([*self._position, *(columns[name] for name in _DETAIL_COLUMNS)])

    def internal_transfer(self, sender: bytes, recipient: bytes, value_wei: int) -> None:
        trace = str(self._next_trace)
        self._next_trace += 1
        self._internal_transfers.add(
            (*self._position, trace, sender, recipient, value_wei.to_bytes(32))
        )

    def token_transfer(
        self, token: bytes, sender: bytes, recipient: bytes, value: int, *, is_nft: bool = False
    ) -> None:
        """Log a Transfer event, whether or not any tokens moved."""
        word = value.to_bytes(32)
        origin = (*self._position, self._next_log, token)
        self._next_log += 1
        topics = (TRANSFER.topic, _TOPIC_PADDING + sender, _TOPIC_PADDING + recipient)
        self._logs.add(origin + topics + ((word, b"") if is_nft else (None, word)))
        self._token_transfers.add((*origin, sender, recipient, word, is_nft))

    def log(
        self, contract: bytes, event: EventType, indexed: Sequence[bytes], words: Sequence[int]
    ) -> None:
        """Log an event whose indexed arguments are addresses."""
        topics = [event.topic, *(_TOPIC_PADDING + address for address in indexed), None, None, None]
        data = b"".join(word.to_bytes(32) for word in words)
        self._logs.add((*self._position, self._next_log, contract, *topics[:4], data))
        self._next_log += 1

    def records(self) -> ChainBatch:
        return ChainBatch(
            transactions=self._transactions.table(),
            internal_transfers=self._internal_transfers.table(),
            logs=self._logs.table(),
            token_transfers=self._token_transfers.table(),
        )


class _TableBuilder:
    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._pending: list[Sequence[Any]] = []
        self._chunks: list[pa.RecordBatch] = []

    def add(self, row: Sequence[Any]) -> None:
        self._pending.append(row)
        if len(self._pending) == _CHUNK_ROWS:
            self._flush()

    def table(self) -> pa.Table:
        self._flush()
        return pa.Table.from_batches(self._chunks, self._schema)

    def _flush(self) -> None:
        if self._pending:
            columns = list(zip(*self._pending, strict=True))
            self._chunks.append(pa.record_batch(columns, schema=self._schema))
            self._pending.clear()
