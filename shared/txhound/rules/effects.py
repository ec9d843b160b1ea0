"""What one transaction did to whose money: who is on the sender's side, who gained and who lost.

The coin and its well-known wrapper count as one asset. NFTs count by the piece, and have no price.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from txhound.chain import events
from txhound.chain.addresses import ZERO_ADDRESS, is_reserved
from txhound.chain.assets import NATIVE
from txhound.chain.decoded import WholeTransaction
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.networks import NETWORKS, Chain
from txhound.prices.book import PriceBook

Balances: TypeAlias = Counter[bytes]
"""Changes in base units, by asset."""


class _Changes(Counter[bytes]):
    """Balances that are made without Counter's own constructor, which is slow."""

    if not TYPE_CHECKING:
        __init__ = dict.__init__


_ROUNDING = 1e-3
"""A change of less than this share of what passed through an address is rounding, or dust."""
_PRICING_HOPS = 3
_MAX_RATE = 1e100
"""Keeps sums finite, whatever amounts a chain of forged swaps claims."""
_MAX_LOAN_FEE = 0.02


class Payment(NamedTuple):
    """A flow of some value, under the asset that it counts as."""

    asset: bytes
    sender: bytes
    recipient: bytes
    units: int
    flow: Flow


class Effects:
    """The payments of one transaction, and the net change of each address's balances."""

    def __init__(self, transaction: WholeTransaction, chain: Chain, prices: PriceBook) -> None:
        self.transaction, self.prices, self.at = transaction, prices, transaction.flows[0]
        self.signer = self.at.sender
        """The account that acted, which a relayer may have signed for."""
        self.payments = _payments(transaction.flows, NETWORKS[chain].wrapped_coin)
        self.net: defaultdict[bytes, Balances] = defaultdict(_Changes)
        for asset, sender, recipient, units, _ in self.payments:
            changes = self.net[sender]
            changes[asset] = changes.get(asset, 0) - units
            changes = self.net[recipient]
            changes[asset] = changes.get(asset, 0) + units
        self.pools = {log.address for log in transaction.logs if log.event in events.SWAPS}
        """The contracts that logged a swap."""
        self.loggers = {log.address for log in transaction.logs}
        """The contracts that logged anything."""
        self.assets = {flow.asset for flow in transaction.flows} | {NETWORKS[chain].wrapped_coin}

    def total_of(self, addresses: Set[bytes]) -> Balances:
        """Return what these addresses gained and lost together, less any rounding."""
        total: dict[bytes, int] = {}
        passed: dict[bytes, int] = {}
        # Sorted, because the order of a set differs from one process to the next.
        for changes in filter(None, map(self.net.get, sorted(addresses))):
            for asset, units in changes.items():
                total[asset] = total.get(asset, 0) + units
        for asset, _, recipient, units, _ in self.payments:
            if recipient in addresses and units > passed.get(asset, 0):
                passed[asset] = units
        return _Changes(
            {
                asset: units
                for asset, units in total.items()
                if abs(units) > (0 if self.is_trusted(asset) else _ROUNDING * passed.get(asset, 0))
            }
        )

    def is_trusted(self, asset: bytes) -> bool:
        return asset in self.prices.assets.trusted

    def dollars(self, asset: bytes, units: float) -> float | None:
        """Return the worth of a change, by prices from before this block."""
        worth = self.prices.dollars(asset, abs(units), self.at)
        return worth if worth is None or units >= 0 else -worth

    @cached_property
    def rates(self) -> dict[bytes, float]:
        """Dollars for one base unit of each asset that is priced, or was exchanged for one here.

        The transaction may have set these itself, so they explain a gain and never prove one.
        """
        trusted = filter(self.is_trusted, self.assets)
        rates = self.rates_from({asset: self.dollars(asset, 1) or 0 for asset in trusted})
        listed = ((asset, self.dollars(asset, 1)) for asset in self.assets - rates.keys())
        return rates | {asset: rate for asset, rate in listed if rate}

    def rates_from(self, known: Mapping[bytes, float]) -> dict[bytes, float]:
        """Extend rates to what pools exchanged for these assets, and to shares minted for them."""
        rates = dict(known)
        for _ in range(_PRICING_HOPS):
            for volumes in self._exchanges:
                for asset, other in permutations(volumes, 2):
                    if other in rates and asset not in rates:
                        rate = rates[other] * volumes[other] / volumes[asset]
                        rates[asset] = min(rate, _MAX_RATE)
        return rates

    @cached_property
    def _exchanges(self) -> list[Balances]:
        """The volume of both assets in each pool, and of each share token and its deposits."""
        pools: defaultdict[bytes, Balances] = defaultdict(_Changes)
        held: defaultdict[bytes, Balances] = defaultdict(_Changes)
        issued = _Changes()
        for asset, sender, recipient, units, _ in self.payments:
            for pool in sorted(self.pools & {sender, recipient}):
                pools[pool][asset] += units
            if ZERO_ADDRESS in (sender, recipient):
                issued[asset] += units
            for vault in sorted(self.assets & {sender, recipient} - {asset}):
                held[vault][asset] += units
        vaults = (Counter({share: units}) + held[share] for share, units in issued.items())
        return [volumes for volumes in (*pools.values(), *vaults) if len(volumes) == 2]

    @cached_property
    def pushed_pools(self) -> list[bytes]:
        """The pools that were traded one way, and then at least half of the way back."""
        traded: defaultdict[bytes, Counter[bool]] = defaultdict(Counter)
        for log in self.transaction.logs:
            if log.event is events.SWAP:
                swap = log.arguments
                gain = swap.amount0_in - swap.amount0_out
                if gain * (swap.amount1_in - swap.amount1_out) < 0:
                    traded[log.address][gain > 0] += abs(gain)
            elif log.event in events.V3_SWAPS:
                traded[log.address][log.arguments.amount0 > 0] += abs(log.arguments.amount0)
            elif log.event is events.CURVE_EXCHANGE:
                swap = log.arguments
                is_first = swap.sold_id < swap.bought_id
                traded[log.address][is_first] += (
                    swap.tokens_sold if is_first else swap.tokens_bought
                )
        return [
            pool
            for pool, ways in traded.items()
            if 2 * min(ways[True], ways[False]) >= max(ways.values()) > 0 and pool in self.net
        ]


@dataclass(frozen=True)
class SenderSide:
    """The signer, the contracts that work for it, and the addresses that were only paid."""

    actors: set[bytes]
    """The signer and its contracts."""
    proven: set[bytes]
    """The contracts among them that the signer, or someone related to it, was seen to create."""
    created: set[bytes]
    """The contracts among them that this transaction created."""
    payees: set[bytes]
    own: set[bytes]
    """The actors, less a called contract that may be anyone's: a token, or a stranger's."""

    @cached_property
    def members(self) -> set[bytes]:
        return self.actors | self.payees


def side_of(effects: Effects, own_contracts: Set[bytes], *, calls_stranger: bool) -> SenderSide:
    """Return the sender's side, given the contracts that it is known to have made.

    The contract that it called works for it, unless that is a pool or the one that pays.
    """
    signer, called = effects.signer, effects.at.called
    senders = {payment.sender for payment in effects.payments}
    # Whoever deploys a token or a pool may use it as anyone does.
    neutral = effects.assets | effects.pools
    proven = {own for own in own_contracts - neutral if own == called or own in effects.net}
    actors, created = {signer, *proven}, set[bytes]()
    if (
        called
        and called not in effects.pools
        and not effects.is_trusted(called)
        and not _pays_out(effects, called, senders)
    ):
        actors.add(called)
    relays = _relays(effects, actors) - neutral
    actors |= relays
    for change in effects.transaction.contract_changes:
        if change.contract and change.creator in actors and change.contract not in effects.pools:
            actors.add(change.contract)
            created.add(change.contract)
            if change.creator == signer or change.creator in proven:
                proven.add(change.contract)
    payees = effects.net.keys() - senders - actors - neutral - _paid_in_advance(effects, actors)
    payees = {payee for payee in payees if not is_reserved(payee)}
    is_doubtful = called not in proven and (calls_stranger or called in effects.assets)
    own = {signer, *proven} if is_doubtful else actors - (relays - created)
    return SenderSide(actors, proven, created, payees, own)


def loans_to(side: SenderSide, effects: Effects) -> list[Payment]:
    """Return the first payment of each sum that came to the side, and went back with a fee at most.

    No lender's events are needed. A flash mint counts if it is of a trusted asset.
    """
    actors, net = side.actors, effects.net
    lent: dict[tuple[bytes, bytes], Payment] = {}
    paid, repaid = set[tuple[bytes, bytes]](), set[tuple[bytes, bytes]]()
    for payment in effects.payments:
        asset, sender, recipient, units, _ = payment
        if recipient in actors and sender not in side.members and (sender, asset) not in paid:
            if sender != ZERO_ADDRESS or effects.is_trusted(asset):
                lent.setdefault((sender, asset), payment)
        elif sender in actors and recipient not in actors:
            paid.add((recipient, asset))
            # A flash mint is repaid to the minter, which burns it.
            is_burnt = ZERO_ADDRESS not in net or net[ZERO_ADDRESS][asset] >= 0
            for key in [(recipient, asset), *[(ZERO_ADDRESS, asset)] * is_burnt]:
                if key in lent and 0 <= units - lent[key].units <= _MAX_LOAN_FEE * lent[key].units:
                    repaid.add(key)
    # A loan may also be repaid in parts, which leaves the lender even.
    return [
        loan
        for key, loan in lent.items()
        if key in repaid
        or (key in paid and 0 <= net[loan.sender][loan.asset] <= _MAX_LOAN_FEE * loan.units)
    ]


def _relays(effects: Effects, contracts: Set[bytes]) -> set[bytes]:
    """Return the silent contracts that the side's contracts paid, and that kept none of it."""
    payers, relays = set(contracts) - {effects.signer}, set[bytes]()
    for _, sender, recipient, _, _ in effects.payments:
        if sender not in payers or recipient in payers or recipient in effects.loggers:
            continue
        if not (is_reserved(recipient) or any(effects.net[recipient].values())):
            payers.add(recipient)
            relays.add(recipient)
    return relays - contracts


def _paid_in_advance(effects: Effects, actors: Set[bytes]) -> set[bytes]:
    """Return those that the actors last paid before a contract paid them, as a debt is repaid.

    Traces are not ordered among logs, so this goes by tokens alone.
    """
    last_paid, last_receipt = dict[bytes, int](), -1
    for step, (_, sender, recipient, _, flow) in enumerate(effects.payments):
        if flow.kind >= FlowKind.TOKEN and (sender in actors) != (recipient in actors):
            if sender in actors:
                last_paid[recipient] = step
            elif sender not in effects.pools and flow.kind is not FlowKind.WRAP:
                last_receipt = step
    return {payee for payee, step in last_paid.items() if step < last_receipt}


def _pays_out(effects: Effects, contract: bytes, senders: Set[bytes]) -> bool:
    """Return whether most of what it paid to the signer, or to mere payees, was its own."""
    paid = _Changes()
    for asset, sender, recipient, units, _ in effects.payments:
        if sender == contract and (recipient == effects.signer or recipient not in senders):
            paid[asset] += 0 if is_reserved(recipient) else units
    changes = effects.net[contract]
    if not paid or sum(effects.dollars(*change) or 0 for change in changes.items()) > 0:
        return False
    largest = max(paid, key=lambda asset: effects.dollars(asset, paid[asset]) or 0)
    return -2 * changes[largest] > paid[largest] > 0


def _payments(flows: Sequence[Flow], wrapped: bytes) -> list[Payment]:
    own, flows = flows[0], [flow for flow in flows if flow.value or flow.kind is FlowKind.NFT]
    tokens = [flow for flow in flows if flow.kind is FlowKind.TOKEN]
    issued = {flow.asset for flow in tokens if ZERO_ADDRESS in (flow.sender, flow.recipient)}
    last_paid = {flow.recipient: flow.place for flow in tokens}
    has_traces = any(flow.kind is FlowKind.INTERNAL for flow in flows)
    sent_along, moved = own.value, {flow.asset for flow in tokens}
    payments = []
    for flow in flows:
        asset, units = flow.asset, 1 if flow.kind is FlowKind.NFT else flow.value
        if asset == NATIVE and wrapped in (flow.sender, flow.recipient):
            continue
        if flow.kind is FlowKind.WRAP and asset != wrapped:
            # Some wrappers log a mint as well, and anything can log these two events.
            if asset in issued or asset not in moved:
                continue
        elif flow.kind is FlowKind.WRAP:
            # Without traces, wrapping shows coins that came unseen, and unwrapping those that left.
            is_wrap = flow.sender == ZERO_ADDRESS
            if is_wrap and not has_traces and (passed_on := min(units, sent_along)):
                units, sent_along = units - passed_on, sent_along - passed_on
                if own.recipient != wrapped:
                    payments.append(Payment(NATIVE, own.recipient, flow.recipient, passed_on, flow))
            is_kept = not is_wrap and flow.place > last_paid.get(flow.sender, ())
            if has_traces or is_kept or not units:
                continue
        counted_as = NATIVE if asset == wrapped else asset
        payments.append(Payment(counted_as, flow.sender, flow.recipient, units, flow))
    if sent_along and not has_traces and own.recipient != wrapped:
        # What came with the call and was not wrapped may have been spent.
        payments.append(Payment(NATIVE, own.recipient, ZERO_ADDRESS, sent_along, own))
    return payments
