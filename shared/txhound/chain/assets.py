"""Names the assets whose symbols and rough prices are known, and formats amounts for people."""

from collections.abc import Mapping

from txhound.chain.addresses import to_hex
from txhound.chain.amounts import format_coins
from txhound.chain.networks import NETWORKS, Asset, Chain

NATIVE = bytes(20)
"""Stands for a chain's own coin where a token's address would be."""


class Assets:
    """One chain's named assets: the well-known ones, and any that are added to them."""

    def __init__(self, chain: Chain, added: Mapping[bytes, Asset] | None = None) -> None:
        self.named = NETWORKS[chain].assets | dict(added or {})
        self.trusted = {address for address, asset in self.named.items() if asset.dollars}
        """The assets with a price that does not depend on the stream. Anyone can make the rest."""

    def in_words(self, asset: bytes, units: int) -> str:
        """Format an amount. An untrusted token shows its address too, as it could be a copy."""
        if not (named := self.named.get(asset)):
            number = f"{units:,}" if units < 10**12 else f"{units:.3g}"
            return f"{number} base units of token {to_hex(asset)}"
        amount = format_coins(units / 10**named.decimals, named.symbol)
        return amount if asset in self.trusted else f"{amount} ({to_hex(asset)})"


def rough_coin_dollars(chain: Chain) -> float:
    """Return the fixed price that stands in for that of the chain's coin."""
    return NETWORKS[chain].coin_dollars


def asset_name(chain: Chain, asset: bytes) -> str:
    """Return the coin's symbol or the token's address, as alerts name an asset."""
    return NETWORKS[chain].coin if asset == NATIVE else to_hex(asset)
