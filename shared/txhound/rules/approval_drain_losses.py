"""What an owner lost in one transaction, and who took it, for the rule `approval-drain`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Evidence
from txhound.chain.assets import NATIVE
from txhound.chain.decoded import DecodedBatch, TransactionDetails
from txhound.chain.events import UNWRAPPED
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.logs import Log
from txhound.chain.networks import NETWORKS
from txhound.rules.origins import PartyOrigins
from txhound.rules.rule import Rule

MIN_RETURN = 0.1
"""An owner that gets this share of the worth back has made a trade."""
_MIN_UNITS = 10_000
"""Fewer base units of a token with no price are dust: they are a cent, if it has six decimals."""


def units_of(flow: Flow) -> int:
    return 1 if flow.kind is FlowKind.NFT else flow.value


class TransactionView:
    """One transaction's flows, indexed once for all the owners who lost something in it."""

    def __init__(self, rule: Rule[Any], batch: DecodedBatch, at: Flow | Log) -> None:
        self.rule, self._batch, self._at = rule, batch, at

    @cached_property
    def flows(self) -> list[Flow]:
        return self._batch.transaction_flows(self._at)

    @cached_property
    def logs(self) -> list[Log]:
        return self._batch.transaction_logs(self._at)

    @cached_property
    def details(self) -> TransactionDetails:
        return self._batch.transaction_details(self._at)

    @cached_property
    def received(self) -> defaultdict[bytes, list[Flow]]:
        return self._grouped("recipient")

    @cached_property
    def sent(self) -> defaultdict[bytes, list[Flow]]:
        return self._grouped("sender")

    @cached_property
    def net_units(self) -> Counter[tuple[bytes | None, bytes]]:
        """What the transaction added to each balance, by address and asset."""
        net = Counter[tuple[bytes | None, bytes]]()
        for flow in self.flows:
            net[flow.sender, flow.asset] -= units_of(flow)
            net[flow.recipient, flow.asset] += units_of(flow)
        return net

    @cached_property
    def may_hide_coins(self) -> bool:
        """Whether an owner may have been paid in coins, which only traces would show."""
        if any(flow.kind is FlowKind.INTERNAL for flow in self.flows):
            return False
        dust = NETWORKS[self.rule.chain].dust_wei
        has_coins = any(flow.asset == NATIVE and flow.value > dust for flow in self.flows)
        return has_coins or any(log.event is UNWRAPPED for log in self.logs)

    def _grouped(self, end: str) -> defaultdict[bytes, list[Flow]]:
        groups = defaultdict[bytes, list[Flow]](list)
        for flow in self.flows:
            if units_of(flow):
                groups[getattr(flow, end)].append(flow)
        return groups


class Loss:
    """The flows that left one owner in one transaction."""

    def __init__(self, flows: Sequence[Flow], view: TransactionView) -> None:
        self.flows, self.view, self._rule = flows, view, view.rule
        self.first, self.owner = flows[0], flows[0].sender
        self.largest = max(flows, key=lambda flow: (self.dollars_of([flow]) or 0, units_of(flow)))
        self.dollars = self.dollars_of(flows)

    def dollars_of(self, flows: Sequence[Flow]) -> float | None:
        """Return the worth of the flows, or None unless all are of trusted assets."""
        each = [self._rule.prices.trusted_dollars(flow.asset, flow.value, flow) for flow in flows]
        return None if None in each else sum(filter(None, each))

    def is_under(self, dollars: float) -> bool:
        return self.dollars is not None and self.dollars < dollars

    @property
    def is_token_dust(self) -> bool:
        """Whether it is a few base units of tokens with no price."""
        are_few = (it.kind is FlowKind.TOKEN and it.value < _MIN_UNITS for it in self.flows)
        return self.dollars is None and all(are_few)

    def is_repaid_by(self, received: Sequence[Flow]) -> bool:
        """Return whether any of these flows is a fair return, as far as that can be judged."""
        taken = Counter[bytes]()
        for flow in self.flows:
            taken[flow.asset] += 0 if flow.kind is FlowKind.NFT else flow.value
        for flow in received:
            back = self.dollars_of([flow])
            if taken[flow.asset]:
                is_enough = flow.value >= MIN_RETURN * taken[flow.asset]
            elif self.dollars is not None and back is not None:
                is_enough = back >= MIN_RETURN * self.dollars
            else:
                dust = NETWORKS[self._rule.chain].dust_wei if flow.asset == NATIVE else 0
                is_enough = flow.kind is FlowKind.NFT or flow.value > dust
            if is_enough:
                return True
        return False

    @property
    def recipients(self) -> list[bytes]:
        """Who got the first asset. An unknown token may send a tax elsewhere, which is left out."""
        asset = self.first.asset
        flows = [flow for flow in self.flows if flow.asset == asset]
        if asset not in self._rule.trusted and self.first.kind is FlowKind.TOKEN:
            flows = [max(flows, key=units_of)]
        return list(dict.fromkeys(flow.recipient for flow in flows))

    def origins(self, *others: bytes | None) -> PartyOrigins:
        """Fetch the origins of its parties, its tokens, and these others."""
        parties = (party for it in self.flows for party in (it.sender, it.recipient, it.asset))
        asked = [self.first.signer, self.first.actor, self.first.called, *others, *parties]
        return PartyOrigins(self._rule.origins, self.first, asked)


@dataclass(frozen=True)
class Drain:
    """A loss that was judged a theft."""

    loss: Loss
    kind: str
    name: str
    """What the finding's title calls it."""
    severity: Severity
    taker: bytes
    """The main suspect."""
    how: str
    """A sentence on what let it happen."""
    accomplices: Sequence[bytes] = ()
    contract: bytes | None = None
    earlier_victims: Sequence[bytes] = ()
    evidence: Sequence[Evidence] = ()
    phase: AttackPhase | None = AttackPhase.EXPLOITATION
