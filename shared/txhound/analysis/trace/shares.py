"""Carries the traced funds through transfers, pro rata, and across swaps.

An address that holds traced funds among others passes them on in proportion: if a tenth of its
ether is traced, so is a tenth of each payment in ether. Nothing is created on the way, so no hop
carries more than left the start. A backward trace is the same with time and direction reversed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import NamedTuple

from txhound.chain.assets import NATIVE
from txhound.chain.transfers import Transfer

_MIN_SWAP_RETURN = 0.05
"""Getting back less than this share, from anyone but a market, makes a payment and not a swap."""
_RESIDUE_DOLLARS, _RESIDUE_SHARE = 1, 1e-3
"""Pro rata leaves a little in every later payment. A hop under both of these implicates nobody."""


class Move(NamedTuple):
    """A transfer in the direction of the trace. The wrapped coin counts as the coin."""

    source: bytes
    target: bytes
    asset: bytes
    transfer: Transfer


class Share(NamedTuple):
    """The traced part of a move: its units, and what they were worth when they left the start."""

    move: Move
    units: int
    worth: float


class Swap(NamedTuple):
    """A transaction in which an address gave traced funds for another asset. Amounts are net."""

    address: bytes
    transfer: Transfer
    gave: dict[bytes, int]
    got: dict[bytes, int]
    worth: float


@dataclass
class Spread:
    """Where the traced funds went."""

    shares: dict[bytes, dict[bytes, list[Share]]] = field(default_factory=dict)
    """By source, then by target, in the order of the trace."""
    swaps: list[Swap] = field(default_factory=list)
    takings: list[Share] = field(default_factory=list)
    """What the start was paid, other than by a swap or out of the traced funds."""
    total: float = 0
    """The most that was away from the start at any time."""


@dataclass
class _Holding:
    """An address's balance of one asset, as far as it was seen, and the traced part of it."""

    units: int = 0
    traced: int = 0
    worth: float = 0

    def take(self, units: int, *, traced_first: bool) -> tuple[int, float]:
        """Remove units, and return the traced ones among them with their worth."""
        if traced_first:
            traced = min(units, self.traced)
        else:
            # A payment beyond the balance shows that there was more than was seen.
            traced = min(self.traced * units // max(self.units, units), units)
        worth = self.worth * (traced / self.traced) if traced else 0
        self.add(-min(units, self.units), -traced, -worth)
        return traced, worth

    def add(self, units: int, traced: int, worth: float) -> None:
        self.units += units
        self.traced += traced
        self.worth += worth


class Carrier:
    """Works out one `Spread`. Funds that reach an address that is not `followed` stay there."""

    def __init__(
        self,
        start: bytes,
        followed: Set[bytes],
        prices: Mapping[bytes, float],
        is_market: Callable[[bytes], bool],
    ) -> None:
        """`prices` has the worth of one unit of each asset that is traced from the start."""
        self._start, self._followed = start, followed
        self._prices, self._is_market = prices, is_market
        self._holdings: defaultdict[tuple[bytes, bytes], _Holding] = defaultdict(_Holding)
        self._away = 0.0
        self._spread = Spread()

    def carry(self, moves: Iterable[Move]) -> Spread:
        """Apply moves, which must be in the order of the trace."""
        for transaction in _transactions(moves):
            swapped = self._swap_all(transaction) if len(transaction) > 1 else set()
            for (move,) in _receipts_first([[move] for move in transaction]):
                self._pay(move, swapped)
        least = min(_RESIDUE_DOLLARS, _RESIDUE_SHARE * self._spread.total)
        for by_target in self._spread.shares.values():
            for target, shares in list(by_target.items()):
                is_mixed = all(share.units < share.move.transfer.units for share in shares)
                if is_mixed and sum(share.worth for share in shares) < least:
                    del by_target[target]
        return self._spread

    def _pay(self, move: Move, swapped: Set[tuple[bytes, bytes]]) -> None:
        source, target, asset, transfer = move
        traced, worth = 0, 0.0
        if source in self._followed and (source, asset) not in swapped:
            traced, worth = self._take(source, asset, transfer.units)
        if traced:
            by_target = self._spread.shares.setdefault(source, {})
            by_target.setdefault(target, []).append(Share(move, traced, worth))
            self._away += worth * ((source == self._start) - (target == self._start))
            self._spread.total = max(self._spread.total, self._away)
        if target not in self._followed:
            return
        is_bought = (target, asset) in swapped
        self._holdings[target, asset].add(0 if is_bought else transfer.units, traced, worth)
        if target == self._start and not (traced or is_bought) and asset in self._prices:
            units = transfer.units
            self._spread.takings.append(Share(move, units, units * self._prices[asset]))

    def _take(self, address: bytes, asset: bytes, units: int) -> tuple[int, float]:
        is_start = address == self._start
        traced, worth = self._holdings[address, asset].take(units, traced_first=is_start)
        if is_start and asset in self._prices:
            return units, worth + (units - traced) * self._prices[asset]
        return traced, worth

    def _swap_all(self, transaction: Sequence[Move]) -> set[tuple[bytes, bytes]]:
        """Apply a transaction's swaps, and return each address and asset that they account for."""
        gains: defaultdict[bytes, Counter[bytes]] = defaultdict(Counter)
        paid: defaultdict[bytes, set[bytes]] = defaultdict(set)
        for source, target, asset, transfer in transaction:
            gains[source][asset] -= transfer.units
            gains[target][asset] += transfer.units
            paid[source].add(target)
        swapped = set()
        for address in sorted(gains.keys() & self._followed):
            gave, got = -gains[address], +gains[address]
            if gave and got and self._is_swap(gave, got, paid[address]):
                self._swap(Swap(address, transaction[0].transfer, gave, got, worth=0))
                swapped |= {(address, asset) for asset in (*gave, *got)}
        return swapped

    def _is_swap(self, gave: Counter[bytes], got: Counter[bytes], paid: Set[bytes]) -> bool:
        returned = self._worth(got)
        is_fair = returned > 0 and returned >= _MIN_SWAP_RETURN * self._worth(gave)
        return is_fair or all(map(self._is_market, sorted(paid)))

    def _swap(self, swap: Swap) -> None:
        taken = {it: self._take(swap.address, it, units) for it, units in swap.gave.items()}
        main_gave, main_got = self._main_asset(swap.gave), self._main_asset(swap.got)
        traced = swap.got[main_got] * taken[main_gave][0] // swap.gave[main_gave]
        worth = sum(worth for _, worth in taken.values()) if traced else 0
        if main_got in self._prices:
            worth = min(worth, traced * self._prices[main_got])
        for asset, units in swap.got.items():
            own = (traced, worth) if asset == main_got else (0, 0)
            self._holdings[swap.address, asset].add(units, *own)
        if traced:
            self._spread.swaps.append(swap._replace(worth=worth))

    def _worth(self, amounts: Mapping[bytes, int]) -> float:
        return sum(units * self._prices.get(asset, 0) for asset, units in amounts.items())

    def _main_asset(self, amounts: Mapping[bytes, int]) -> bytes:
        return max(amounts, key=lambda asset: amounts[asset] * self._prices.get(asset, 0))


def moves_of(transfers: Iterable[Transfer], wrapped: bytes | None, *, backward: bool) -> list[Move]:
    """Put transfers in the order of the trace, leaving out the wrapping and unwrapping of coins."""
    moves = []
    for transfer in sorted(transfers, key=lambda it: (it.block, it.position), reverse=backward):
        source, target = transfer.sender, transfer.recipient
        if transfer.token or wrapped not in (source, target):
            asset = NATIVE if transfer.token in (None, wrapped) else transfer.token
            source, target = (target, source) if backward else (source, target)
            moves.append(Move(source, target, asset or NATIVE, transfer))
    return moves


def _transactions(moves: Iterable[Move]) -> Iterator[list[Move]]:
    for _, block in groupby(moves, lambda move: move.transfer.block):
        by_name: dict[object, list[Move]] = {}
        for move in block:
            transfer = move.transfer
            name = transfer.transaction_hash, transfer.transaction_index
            by_name.setdefault(transfer.position if name == (None, None) else name, []).append(move)
        every = list(by_name.values())
        is_ordered = all(own[0].transfer.transaction_index is not None for own in every)
        yield from every if is_ordered else _receipts_first(every)


def _receipts_first(groups: list[list[Move]]) -> list[list[Move]]:
    """Sort moves whose true order is not known, so that an address is paid before it pays."""
    if len(groups) > 1:
        order: TopologicalSorter[bytes] = TopologicalSorter()
        for first, *_ in groups:
            order.add(first.target, first.source)
        with suppress(CycleError):
            rank = {address: place for place, address in enumerate(order.static_order())}
            return sorted(groups, key=lambda group: rank[group[0].source])
    return groups
