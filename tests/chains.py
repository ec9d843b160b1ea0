"""Builds small chains for tests, by hand or at random."""

import hashlib
from decimal import Decimal

import pyarrow as pa
from hypothesis import strategies as st

from txhound.chain.decoded import DecodedBatch
from txhound.chain.networks import ETHEREUM
from txhound.chain.records import INTERNAL_TRANSFERS, TOKEN_TRANSFERS, TRANSACTIONS, ChainBatch

ETH = 10**18
HOUR, DAY = 3600, 86_400
SCHEMAS = {
    "transactions": TRANSACTIONS,
    "internal_transfers": INTERNAL_TRANSFERS,
    "token_transfers": TOKEN_TRANSFERS,
}


def address(name):
    if name is None or isinstance(name, bytes):
        return name
    return hashlib.sha256(str(name).encode()).digest()[:20]


def wei(coins):
    return int(Decimal(str(coins)) * ETH)


def decoded(records, chain=ETHEREUM, final=False):
    return DecodedBatch(records, chain, final=final)


class ChainBuilder:
    def __init__(self, block=1000, time=1_600_000_000):
        self.block, self.time, self._index = block, time, 0
        self.rows = {name: [] for name in SCHEMAS}

    def later(self, seconds=12, blocks=1):
        self.block, self.time, self._index = self.block + blocks, self.time + seconds, 0
        return self

    def pay(self, sender, recipient, coins, **columns):
        self._index += 1
        defaults = {"gas_used": 21_000, "selector": b"", "succeeded": True}
        return self._add("transactions", sender, recipient, wei(coins), defaults | columns)

    def internal(self, sender, recipient, coins):
        """Within the latest transaction, as is `token`."""
        return self._add("internal_transfers", sender, recipient, wei(coins), {})

    def token(self, sender, recipient, units, token="token"):
        columns = {"token_address": address(token), "is_nft": False}
        return self._add("token_transfers", sender, recipient, units, columns)

    def records(self):
        return ChainBatch(**{n: pa.Table.from_pylist(self.rows[n], s) for n, s in SCHEMAS.items()})

    def _add(self, table, sender, recipient, value, columns):
        self.rows[table].append(
            {
                "block_number": self.block,
                "block_timestamp": self.time,
                "transaction_index": self._index,
                "transaction_hash": hashlib.sha256(b"%d %d" % (self.block, self._index)).digest(),
                "from_address": address(sender),
                "to_address": address(recipient),
                "value": value.to_bytes(32, "big"),
                **columns,
            }
        )
        return self


def a_chain(**start):
    return ChainBuilder(**start)


def a_phishing_chain(victims=30, suspect="thief", scale=1, **start):
    """A fresh wallet is paid uneven amounts by strangers within hours, and sweeps them on."""
    chain, held = a_chain(**start), 0
    for victim in range(victims):
        coins = scale * [0.5, 1, 2.3, 0.75, 5, 0.31, 1.5][victim % 7]
        chain.later(400 + 700 * (victim % 5)).pay(f"victim {victim}", suspect, coins)
        held += coins
        if victim % 10 == 9:
            chain.later(2 * HOUR).pay(suspect, "mule", round(held - 0.000441, 6))
            held = 0
    return chain


AMOUNTS = [0, 1e-9, 0.001, 0.002, 0.05, 0.25, 1, 1.5, 3.14159, 20, 2500]
PAUSES = [0, 12, 600, HOUR, HOUR + 1, DAY + 1, 40 * DAY]


@st.composite
def chains(draw, wallets=9, most_blocks=25):
    """Few wallets and every kind of record, so that histories interlock."""
    wallet, amount, chain = st.integers(0, wallets - 1), st.sampled_from(AMOUNTS), a_chain()
    for _ in range(draw(st.integers(2, most_blocks))):
        chain.later(draw(st.sampled_from(PAUSES)), draw(st.integers(1, 2)))
        for _ in range(draw(st.integers(1, 4))):
            sender, twist = draw(wallet), draw(st.integers(0, 11))
            columns = {
                1: {"succeeded": False},
                2: {"succeeded": None, "gas_used": None, "selector": None},
                3: {"selector": b"\xa9\x05\x9c\xbb", "gas_used": 60_000},
                7: {"nonce": 9},
            }
            chain.pay(
                sender, None if twist == 4 else draw(wallet), draw(amount), **columns.get(twist, {})
            )
            if twist == 5:
                chain.internal(draw(wallet), draw(wallet), draw(amount))
            if twist in (3, 6):
                party = wallet | st.just(sender)
                chain.token(draw(party), draw(party), draw(st.sampled_from([0, 5, 2**200])))
    return chain


def through(records, block):
    return records.between(0, block)


def blocks_of(records):
    return sorted({n for table in records.tables for n in table["block_number"].to_pylist()})
