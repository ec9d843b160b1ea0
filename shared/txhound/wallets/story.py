"""Tells what a wallet did, in facts that can be checked on a block explorer."""

import math
from collections.abc import Iterator

from txhound.chain.addresses import to_hex
from txhound.chain.amounts import format_coins, format_count, format_dollars
from txhound.chain.clock import format_span, format_time
from txhound.chain.columns import Record
from txhound.wallets.layout import SKETCH_SIZE

_MAX_NAMED = 3
_MIN_SHARE_NAMED = 0.05


def story_of(wallet: Record, coin: str, coin_dollars: float) -> tuple[str, ...]:
    """Return sentences on who paid the wallet how much, and on how soon that left and where to."""
    return tuple(_Story(wallet, coin, coin_dollars).sentences())


class _Story:
    def __init__(self, wallet: Record, coin: str, coin_dollars: float) -> None:
        self._wallet, self._coin, self._coin_dollars = wallet, coin, coin_dollars
        self._neighbours = wallet["neighbours"][: wallet["neighbour_count"]]

    def sentences(self) -> Iterator[str]:
        wallet = self._wallet
        if wallet["incoming"]["count"]:
            yield self._takings()
        yield self._payouts()
        if strangers := self._named("paid_in", unless="paid_out"):
            yield f"Its largest payers that got nothing back, and may be victims: {strangers}."
        if unseen := int(wallet["unseen_signed"]):
            yield f"Its nonce shows {format_count(unseen, 'transaction')} that txhound did not see."

    def _takings(self) -> str:
        incoming = self._wallet["incoming"]
        payers, start = round(float(incoming["peers"])), int(incoming["first_time"])
        who = f"{'About ' * (payers > SKETCH_SIZE)}{payers:,} address{'es' * (payers != 1)}"
        span = format_span(int(incoming["last_time"]) - start)
        how = (
            f"in {incoming['count']:,} payments over {span}, from"
            if incoming["count"] > 1
            else "on"
        )
        paid = f"{who} paid it {self._worth(incoming['total'])} {how} {format_time(start)}."
        if payers == 1:
            return paid
        repaid = min(int(self._wallet["two_way_peers"]), payers)
        return f"{paid} It has paid {repaid or 'none'} of them."

    def _payouts(self) -> str:
        wallet = self._wallet
        if not wallet["outgoing"]["count"]:
            return "None of that has left it yet."
        told = f"It has paid out {self._worth(wallet['outgoing']['total'])}"
        if wallet["turns"]:
            delay = format_span(math.expm1(wallet["log_turn_delay"]["mean"]))
            told += f", typically {delay} after it was last paid"
        payees = self._named("paid_out")
        return f"{told}. The largest sums went to {payees}." if payees else f"{told}."

    def _named(self, paid: str, unless: str | None = None) -> str:
        """List the counterparties with the largest sums, leaving out those that hardly count."""
        entries = [it for it in self._neighbours if it[paid] and not (unless and it[unless])]
        entries.sort(key=lambda entry: -entry[paid])
        return ", ".join(
            f"{to_hex(entry['address'].tobytes())} ({self._worth(entry[paid])})"
            for entry in entries[:_MAX_NAMED]
            if entry[paid] >= _MIN_SHARE_NAMED * entries[0][paid]
        )

    def _worth(self, coins: float) -> str:
        if self._coin_dollars:
            return format_dollars(float(coins) * self._coin_dollars)
        return format_coins(float(coins), self._coin)
