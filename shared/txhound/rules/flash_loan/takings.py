"""Who ended one transaction with more, who with less, and which of them traded for it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import permutations

from txhound.chain import signatures
from txhound.chain.assets import NATIVE
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.logs import Log

_SIGNED_SWAPS = signatures.V3_SWAP, signatures.PANCAKE_V3_SWAP
_SWAPS = {
    *_SIGNED_SWAPS,
    *(signatures.SWAP, signatures.V4_SWAP, signatures.BALANCER_SWAP, signatures.CURVE_EXCHANGE),
}


class NetFlows:
    """Amounts are in base units. NFTs are left out."""

    def __init__(self, flows: Sequence[Flow], logs: Sequence[Log]) -> None:
        self.logs = [log for log in logs if log.topics]
        wrapping = signatures.WRAPPED, signatures.UNWRAPPED
        loggers = {log.address for log in self.logs if log.topics[0] in wrapping}
        coins = [flow for flow in flows if flow.asset == NATIVE and flow.value]
        # A coin and its wrapper count as one, or each unwrapping would look like a gain.
        self._wrappers = loggers & {party for it in coins for party in (it.sender, it.recipient)}
        self.flows = [
            flow
            for flow in flows
            if flow.value
            and flow.kind is not FlowKind.NFT
            and (flow.asset != NATIVE or self._wrappers.isdisjoint((flow.sender, flow.recipient)))
        ]
        self.net: defaultdict[bytes, Counter[bytes]] = defaultdict(Counter)
        """By address, then by asset."""
        for flow in self.flows:
            self.net[flow.sender][self.counted_as(flow.asset)] -= flow.value
            self.net[flow.recipient][self.counted_as(flow.asset)] += flow.value
        self._count_untraced_wrapping()
        self.pools = {log.address for log in self.logs if log.topics[0] in _SWAPS}

    def counted_as(self, asset: bytes) -> bytes:
        return NATIVE if asset in self._wrappers else asset

    def of(self, addresses: Iterable[bytes]) -> Counter[bytes]:
        total = Counter[bytes]()
        for address in addresses:
            total.update(self.net.get(address, {}))
        return total

    def round_trips(self) -> set[bytes]:
        """Pools that were pushed one way, and then at least half way back."""
        paid_in: defaultdict[bytes, Counter[str]] = defaultdict(Counter)
        for log in self.logs:
            if log.topics[0] == signatures.SWAP:
                gain = log.word(0) - log.word(2)
                if gain * (log.word(1) - log.word(3)) >= 0:
                    continue
            elif log.topics[0] in _SIGNED_SWAPS:
                gain = int.from_bytes(log.data[:32], signed=True)
            else:
                continue
            paid_in[log.address]["in" if gain > 0 else "out"] += abs(gain)
        return {
            pool
            for pool, ways in paid_in.items()
            if 2 * min(ways["in"], ways["out"]) >= max(ways["in"], ways["out"]) > 0
        }

    def unit_shares(self, whole: Counter[bytes]) -> dict[bytes, float]:
        """What share of `whole` one unit is: of its own assets, and of those traded for them."""
        volumes: defaultdict[bytes, Counter[bytes]] = defaultdict(Counter)
        for flow in self.flows:
            for pool in self.pools & {flow.sender, flow.recipient}:
                volumes[pool][self.counted_as(flow.asset)] += flow.value
        own, traded = {asset: 1 / units for asset, units in whole.items()}, {}
        for volume in volumes.values():
            for asset, other in permutations(volume if len(volume) == 2 else (), 2):
                if other in own:
                    traded[asset] = own[other] * volume[other] / volume[asset]
        return traded | own

    def _count_untraced_wrapping(self) -> None:
        """Coins that no trace shows still came or went. Those unwrapped at the end are kept."""
        last_paid = {flow.recipient: flow.place for flow in self.flows}
        issued = {it.asset for it in self.flows if not (any(it.sender) and any(it.recipient))}
        wrappers = {flow.asset for flow in self.flows} - issued - self._wrappers
        for log in self.logs:
            if log.address in wrappers and len(log.topics) == 2:
                holder = log.party(1)
                if log.topics[0] == signatures.WRAPPED:
                    self.net[holder][log.address] += log.word(0)
                elif log.topics[0] == signatures.UNWRAPPED and log.place < last_paid.get(
                    holder, ()
                ):
                    self.net[holder][log.address] -= log.word(0)
