"""Tells liquidity that moved to another pool from liquidity that is gone."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from txhound.chain.assets import rough_dollars
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import FlowKind
from txhound.chain.logs import Log
from txhound.chain.networks import Chain
from txhound.chain.signatures import MINT, V3_MINT
from txhound.rules.rug_pull.book import PoolBook

_MIN_MOVED = 0.5


class Haul(Struct, frozen=True):
    """What left a pool: the token that it is for, and the money that was paid for that token."""

    token: bytes
    token_units: int
    money: bytes
    money_units: int

    def is_put_back(self, chain: Chain, deposits: Mapping[bytes, float]) -> bool:
        if dollars := rough_dollars(chain, self.money, self.money_units):
            each = (rough_dollars(chain, asset, int(units)) for asset, units in deposits.items())
            return sum(filter(None, each)) >= _MIN_MOVED * dollars
        if self.money in deposits:
            return deposits[self.money] >= _MIN_MOVED * self.money_units
        return deposits.get(self.token, 0) >= _MIN_MOVED * self.token_units > 0


def deposits_beside(log: Log, batch: DecodedBatch, book: PoolBook) -> Counter[bytes]:
    """The liquidity that its transaction added to any pool, by asset."""
    deposits, unlisted = Counter[bytes](), set()
    for mint in batch.transaction_logs(log):
        if mint.topics[:1] == (MINT,) and (tokens := book[mint.address].tokens):
            deposits.update({token: mint.word(side) for side, token in enumerate(tokens)})
        elif mint.topics[:1] in ((MINT,), (V3_MINT,)):
            unlisted.add(mint.address)
    for flow in batch.transaction_flows(log):
        if flow.kind is FlowKind.TOKEN and flow.recipient in unlisted:
            deposits[flow.asset] += flow.value
    return deposits
