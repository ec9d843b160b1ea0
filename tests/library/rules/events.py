"""Builds chains whose transactions have logs, and reads the roles in what rules make of them."""

from dataclasses import replace

import pyarrow as pa

from tests.chains import ChainBuilder, address
from txhound.chain import events
from txhound.chain.addresses import to_hex
from txhound.chain.records import CONTRACT_CHANGES, LOGS

NOBODY = bytes(20)
USDT = bytes.fromhex("dac17f958d2ee523a2206206994597c13d831ec7")
WETH = bytes.fromhex("c02aaa39b223fe8d0a0e5c4f27ead9083c756cc2")


def usdt(dollars):
    return int(dollars * 10**6)


def hexes(*names):
    return {to_hex(address(name)) for name in names}


def with_role(found, role):
    """In a signal or a finding."""
    if isinstance(found.parties, dict):
        return {party for party, roles in found.parties.items() if role in roles}
    return {party for party, own in found.parties if own is role}


def word(value):
    return value.to_bytes(32) if isinstance(value, int) else address(value).rjust(32, b"\0")


class EventChain(ChainBuilder):
    """Each sender's nonces count up from 0, or from the last that was given."""

    def __init__(self, **start):
        super().__init__(**start)
        self._logs, self._changes, self._nonces, self._log_index = [], [], {}, 0

    def call(self, sender, contract, selector="12345678", coins=0, **columns):
        """In a block of its own."""
        return self.later().also_call(sender, contract, selector, coins, **columns)

    def also_call(self, sender, contract, selector="12345678", coins=0, nonce=None, **columns):
        nonce = self._nonces.get(sender, 0) if nonce is None else nonce
        self._nonces[sender] = nonce + 1
        return self.pay(
            sender, contract, coins, nonce=nonce, selector=bytes.fromhex(selector), **columns
        )

    def create(self, creator, contract, code=None):
        return self.call(creator, None, contract_address=address(contract), code=code)

    def create_inside(self, creator, contract, code=None):
        """Within the latest transaction."""
        own = {"from_address": address(creator), "to_address": address(contract), "code": code}
        self._changes.append(self.rows["transactions"][-1] | own | {"is_creation": True})
        return self

    def swap(self, trader, pool, paid, got, reserves=None):
        """`paid` and `got` are pairs of token and units. `reserves` are by token."""
        (sold, units_in), (bought, units_out) = paid, got
        self.token(trader, pool, units_in, sold).token(pool, trader, units_out, bought)
        tokens = sorted([sold, bought], key=address)
        if reserves:
            self.log(pool, events.SYNC, data=[reserves[token] for token in tokens])
        amounts = [units_in, 0, 0, units_out] if tokens[0] == sold else [0, units_in, units_out, 0]
        return self.log(pool, events.SWAP, [trader, trader], amounts)

    def token(self, sender, recipient, units, token="token", is_nft=False):
        super().token(sender, recipient, units, token)
        self._log_index += 1
        self.rows["token_transfers"][-1] |= {"log_index": self._log_index, "is_nft": is_nft}
        return self

    def log(self, contract, event, indexed=(), data=()):
        """Within the latest transaction. The data is words, or bytes as they are."""
        self._log_index += 1
        topics = {f"topic{n}": it for n, it in enumerate([event.topic, *map(word, indexed)])}
        content = data if isinstance(data, bytes) else b"".join(map(word, data))
        own = {"address": address(contract), "log_index": self._log_index, "data": content}
        self._logs.append(self.rows["transactions"][-1] | own | topics)
        return self

    def records(self):
        return replace(
            super().records(),
            logs=pa.Table.from_pylist(self._logs, LOGS),
            contract_changes=pa.Table.from_pylist(self._changes, CONTRACT_CHANGES),
        )
