"""The assets, prices and names of one trace, and its shares described in their terms."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import fsum

from txhound.alerts.signal import Role
from txhound.alerts.wording import name_in
from txhound.analysis.trace.results import (
    PartyTotal,
    TracedAddress,
    TracedSwap,
    TracedTransfer,
    TraceHop,
    TraceRequest,
)
from txhound.analysis.trace.shares import Share, Spread, Swap
from txhound.chain.addresses import from_hex, to_hex
from txhound.chain.assets import NATIVE
from txhound.chain.clock import now_ms
from txhound.chain.networks import NETWORKS, Chain
from txhound.chain.transfers import TransferKind
from txhound.labels.label import Label, LabelKind
from txhound.labels.watch import label_index_of
from txhound.prices.token_lists import assets_of
from txhound.settings import Settings

_TRANSFERS_SHOWN_PER_HOP = 3
_TOKEN_DUST_DOLLARS = 1
_MIXER_NAME = "Tornado Cash"


class TraceScope:
    """Knows what a trace follows and what lists say, and turns shares into parts of the result."""

    def __init__(
        self, chain: Chain, request: TraceRequest, settings: Settings, labels: Iterable[Label]
    ) -> None:
        self._request, self._start = request, from_hex(request.address)
        self.network, self._assets = NETWORKS[chain], assets_of(chain, settings)
        for coin in (NATIVE, self.network.wrapped_coin):
            dollars = request.coin_dollars or self._assets.named[NATIVE].dollars
            self._assets.named[coin] = replace(self._assets.named[coin], dollars=dollars)
        self._labels = label_index_of(chain, settings)
        self._labels.update(labels)
        self.token = from_hex(request.token) if request.token else None
        self.prices = {
            address: asset.dollars / 10**asset.decimals
            for address, asset in self._assets.named.items()
            if asset.dollars and self.token in (None, address)
        }
        """The worth of one unit of each followed asset. A token with no price counts its units."""
        self._has_prices = bool(self.prices)
        if self.token:
            self.prices.setdefault(self.token, 1)
            self.dust = {self.token: 0}
        else:
            self.dust = {it: int(_TOKEN_DUST_DOLLARS / at) for it, at in self.prices.items()}
            self.dust[NATIVE] = self.network.dust_wei

    def named(self, party: TracedAddress) -> TracedAddress:
        address = from_hex(party.address)
        claims = self._labels.claims(address)
        return replace(
            party,
            name=name_in(claims) or _MIXER_NAME * (address in self.network.mixers),
            lists=tuple(sorted({it.source for it in claims if it.kind is not LabelKind.WATCH})),
        )

    def dollars(self, worth: float) -> float | None:
        return round(worth, 2) if self._has_prices else None

    def prices_used(self, spread: Spread) -> dict[str, float]:
        shares = [*spread.takings, *_all_shares(spread.shares.get(self._start, {}))]
        used = {share.move.asset for share in shares}
        used.update(asset for swap in spread.swaps for asset in (*swap.gave, *swap.got))
        named = filter(None, map(self._assets.named.get, sorted(used)))
        return {asset.symbol: asset.dollars for asset in named if asset.dollars}

    def victims(self, start: TracedAddress, spread: Spread) -> tuple[PartyTotal, ...]:
        if start.has_role(Role.VICTIM) and not start.has_role(Role.SUSPECT):
            return self._totals(
                (self._start, it) for it in _all_shares(spread.shares.get(self._start, {}))
            )
        return self._totals((share.move.source, share) for share in spread.takings)

    def services(self, spread: Spread) -> tuple[PartyTotal, ...]:
        shares = (share for own in spread.shares.values() for share in _all_shares(own))
        reached = (share for share in shares if share.move.target != self._start)
        return self._totals(
            (it.move.target, it) for it in reached if self.is_service(it.move.target)
        )

    def traced_swap(self, swap: Swap) -> TracedSwap:
        transfer = swap.transfer
        gave, got = (swap.got, swap.gave) if self._request.backward else (swap.gave, swap.got)
        return TracedSwap(
            address=to_hex(swap.address),
            transaction_hash=to_hex(transfer.transaction_hash)
            if transfer.transaction_hash
            else None,
            block=transfer.block,
            timestamp=transfer.timestamp,
            gave=self._in_words(gave),
            got=self._in_words(got),
            traced_usd=round(swap.worth, 2),
        )

    def traced_transfers(self, shares: Iterable[Share]) -> tuple[TracedTransfer, ...]:
        in_order = sorted(
            shares, key=lambda it: (it.move.transfer.block, it.move.transfer.position)
        )
        return tuple(map(self._traced_transfer, in_order))

    def hop(self, shares: Sequence[Share], total: float) -> TraceHop:
        transfers, worth = [share.move.transfer for share in shares], worth_of(shares)
        # Funds that go round a loop pass a hop more than once.
        once = total / worth if worth > total * (1 + 1e-9) else 1
        return TraceHop(
            transfers=len(shares),
            amount_exact=str(sum(it.units for it in transfers if it.token == self.token)),
            traced_text=self._in_words(_units_by_asset(shares), once),
            traced_usd=self.dollars(min(worth, total)),
            share=round(min(worth / total, 1), 6) if total else 0,
            unsigned=sum(bool(it.token) and it.signed is False for it in transfers),
            signer_unknown=sum(it.signed is None for it in transfers),
            payments=tuple(map(self._traced_transfer, shares[:_TRANSFERS_SHOWN_PER_HOP])),
        )

    def _totals(self, shares: Iterable[tuple[bytes, Share]]) -> tuple[PartyTotal, ...]:
        """Add up shares by the address that each is paired with, the largest first."""
        by_address = defaultdict(list)
        for address, share in shares:
            by_address[address].append(share)
        totals = []
        for address, own in sorted(by_address.items(), key=lambda it: (-worth_of(it[1]), it[0])):
            party = self.named(TracedAddress(to_hex(address)))
            total = PartyTotal(
                address=party.address,
                name=party.name,
                lists=party.lists,
                amount_text=self._in_words(_units_by_asset(own)),
                value_usd=self.dollars(worth_of(own)),
                transfers=self.traced_transfers(own),
            )
            totals.append(total)
        return tuple(totals)

    def _traced_transfer(self, share: Share) -> TracedTransfer:
        transfer = share.move.transfer
        asset, is_nft = transfer.token or NATIVE, transfer.kind == TransferKind.NFT
        whole = f"NFT {transfer.value}" if is_nft else self._in_words({asset: transfer.units})
        return TracedTransfer(
            kind=transfer.kind,
            block=transfer.block,
            position=transfer.position,
            transaction_index=transfer.transaction_index,
            transaction_hash=to_hex(transfer.transaction_hash)
            if transfer.transaction_hash
            else None,
            timestamp=transfer.timestamp,
            from_address=to_hex(transfer.sender),
            to_address=to_hex(transfer.recipient),
            token=to_hex(transfer.token) if transfer.token else None,
            token_id=str(transfer.value) if is_nft else None,
            signed=transfer.signed,
            amount_exact=str(transfer.units),
            amount_text=whole,
            traced_exact=str(share.units),
            traced_text=whole if is_nft else self._in_words({asset: share.units}),
            traced_usd=self.dollars(share.worth),
        )

    def _in_words(self, amounts: Mapping[bytes, int], scale: float = 1) -> str:
        scaled = (
            (it, units if scale == 1 else round(units * scale)) for it, units in amounts.items()
        )
        return " and ".join(self._assets.in_words(asset, units) for asset, units in scaled)

    def is_service(self, address: bytes) -> bool:
        return address in self.network.mixers or self._labels.is_service(address, now_ms() // 1000)


def _all_shares(by_target: Mapping[bytes, list[Share]]) -> Iterator[Share]:
    return (share for shares in by_target.values() for share in shares)


def worth_of(shares: Iterable[Share]) -> float:
    return fsum(share.worth for share in shares)


def _units_by_asset(shares: Iterable[Share]) -> Counter[bytes]:
    units: Counter[bytes] = Counter()
    for share in shares:
        units[share.move.transfer.token or NATIVE] += share.units
    return units
