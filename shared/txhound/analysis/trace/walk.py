"""Walks from an address hop by hop, reading only the addresses that the traced funds reach."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from txhound.analysis.trace.results import (
    StopReason,
    Trace,
    TracedAddress,
    TraceRequest,
    TraceStep,
)
from txhound.analysis.trace.scope import TraceScope, worth_of
from txhound.analysis.trace.shares import Carrier, Spread, moves_of
from txhound.chain.addresses import from_hex, is_reserved, to_hex
from txhound.chain.assets import NATIVE
from txhound.chain.networks import Chain
from txhound.chain.transfers import Transfer
from txhound.errors import InputError
from txhound.labels.label import Label
from txhound.settings import Settings

MAX_TRANSFERS = 200_000
"""The most transfers of one address that a trace reads."""
ALL_BLOCKS = range(2**62)


class Ledger(Protocol):
    """One chain's transfers: in files, or in Neo4j. It leaves out dust and payments to oneself."""

    chain: Chain
    newest_block: int | None
    pruned_block: int | None

    def hubs(self, addresses: Sequence[bytes], dust: Mapping[bytes, int], most: int) -> set[bytes]:
        """Select those with more than `most` counterparties, in these assets above these units."""

    def transfers(
        self, addresses: Sequence[bytes], token: bytes | None, blocks: range, limit: int
    ) -> dict[bytes, list[Transfer]]:
        """Return up to `limit` of each address's transfers: of one token, or of all but NFTs."""

    def parties(self, addresses: Sequence[bytes]) -> dict[bytes, TracedAddress]:
        """Return what the detectors made of each address."""


def follow_funds(
    ledger: Ledger, request: TraceRequest, settings: Settings, labels: Iterable[Label]
) -> Trace:
    """Trace an address's funds. Raises InputError if it has too many transfers."""
    scope = TraceScope(ledger.chain, request, settings, labels)
    root, spread = _Walk(ledger, request, scope).run()
    steps = list(steps_of(root))
    parties = ledger.parties(sorted({from_hex(step.party.address) for step in steps}))
    for step in steps:
        step.party = scope.named(parties[from_hex(step.party.address)])
    shown = [
        share
        for step in steps
        for branch in step.branches
        for share in spread.shares[from_hex(step.party.address)][from_hex(branch.party.address)]
    ]
    return Trace(
        stream=settings.stream,
        chain=ledger.chain,
        request=request,
        newest_block=ledger.newest_block,
        pruned_block=ledger.pruned_block,
        root=root,
        traced_usd=scope.dollars(spread.total),
        prices=scope.prices_used(spread),
        victims=() if request.backward else scope.victims(root.party, spread),
        services=scope.services(spread),
        swaps=tuple(map(scope.traced_swap, spread.swaps)),
        transfers=scope.traced_transfers(shown),
    )


def steps_of(step: TraceStep) -> Iterator[TraceStep]:
    """Yield a step and all that lie beyond it."""
    yield step
    for branch in step.branches:
        yield from steps_of(branch)


class _Walk:
    """Reads addresses, carries the funds through them, and repeats until the tree needs no more.

    Each address is followed once, where the tree first has it, with the funds from every path.
    """

    def __init__(self, ledger: Ledger, request: TraceRequest, scope: TraceScope) -> None:
        self._ledger, self._request, self._start = ledger, request, from_hex(request.address)
        self._scope = scope
        last = ALL_BLOCKS[-1] if request.last_block is None else request.last_block
        self._start_blocks = range(request.first_block, last + 1)
        self._transfers: set[Transfer] = set()
        self._stops: dict[bytes, StopReason | None] = {}
        """Why each address that was looked at cannot be followed, or None if it was read."""
        self._markets: dict[bytes, bool] = {}

    def run(self) -> tuple[TraceStep, Spread]:
        request = self._request
        self._read([self._start], self._start_blocks)
        if self._stops[self._start]:
            raise InputError(
                f"{request.address} has more than the limit of {MAX_TRANSFERS:,} transfers: "
                "narrow them with --from-block and --to-block"
            )
        wrapped = None if self._scope.token else self._scope.network.wrapped_coin
        while True:
            followed = {address for address, stop in self._stops.items() if not stop}
            moves = moves_of(self._transfers, wrapped, backward=request.backward)
            carrier = Carrier(self._start, followed, self._scope.prices, self._is_market)
            spread = carrier.carry(moves)
            root, unread = self._tree(spread)
            if not unread:
                return root, spread
            self._look_at(unread)

    def _look_at(self, addresses: list[bytes]) -> None:
        for address in addresses:
            if is_reserved(address):
                self._stops[address] = StopReason.RESERVED
            elif self._scope.is_service(address):
                self._stops[address] = StopReason.SERVICE
        unknown = [address for address in addresses if address not in self._stops]
        hubs = self._ledger.hubs(unknown, self._scope.dust, self._request.hub_degree)
        self._stops |= dict.fromkeys(hubs, StopReason.HUB)
        self._read([address for address in unknown if address not in hubs], ALL_BLOCKS)

    def _read(self, addresses: list[bytes], blocks: range) -> None:
        found = self._ledger.transfers(addresses, self._scope.token, blocks, MAX_TRANSFERS + 1)
        for address, transfers in found.items():
            self._stops[address] = StopReason.BUSY if len(transfers) > MAX_TRANSFERS else None
            if not self._stops[address]:
                self._transfers.update(filter(self._is_traceable, transfers))

    def _is_traceable(self, transfer: Transfer) -> bool:
        """Return False for dust, and for what leaves the start outside the requested blocks."""
        source = transfer.recipient if self._request.backward else transfer.sender
        if source == self._start and transfer.block not in self._start_blocks:
            return False
        return transfer.units > self._scope.dust.get(transfer.token or NATIVE, 0)

    def _is_market(self, address: bytes) -> bool:
        """Return whether an address is a service or a hub, with which anything may be swapped."""
        if self._scope.is_service(address):
            return True
        if address not in self._markets:
            hubs = self._ledger.hubs([address], self._scope.dust, self._request.hub_degree)
            self._markets[address] = bool(hubs)
        return self._markets[address]

    def _tree(self, spread: Spread) -> tuple[TraceStep, list[bytes]]:
        """Build the tree nearest first, and return it with its addresses that are not yet read."""
        request, root = self._request, TraceStep(TracedAddress(self._request.address), hop=None)
        waiting: deque[tuple[TraceStep, tuple[bytes, ...]]] = deque([(root, ())])
        followed, unread, nodes_left = set[bytes](), set[bytes](), request.max_nodes - 1
        while waiting:
            step, path = waiting.popleft()
            address = from_hex(step.party.address)
            if address not in self._stops:
                unread.add(address)
                continue
            step.stop = self._stops[address]
            if address in followed:
                step.stop = StopReason.CYCLE if address in path else StopReason.REPEAT
            if step.stop:
                continue
            onward = spread.shares.get(address, {})
            too_deep = len(path) >= request.depth
            largest = sorted(onward, key=lambda target: (-worth_of(onward[target]), target))
            largest = largest[: 0 if too_deep else min(request.branches, nodes_left)]
            step.left_out = len(onward) - len(largest)
            if not largest:
                limit_reached = StopReason.DEPTH if too_deep else StopReason.NODE_LIMIT
                step.stop = limit_reached if onward else StopReason.END
                continue
            followed.add(address)
            nodes_left -= len(largest)
            for target in largest:
                hop = self._scope.hop(onward[target], spread.total)
                step.branches.append(TraceStep(TracedAddress(to_hex(target)), hop))
                waiting.append((step.branches[-1], (*path, address)))
        return root, sorted(unread)
