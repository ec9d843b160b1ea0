"""Lists the few assets whose rough worth is known, and formats amounts for people.

Nothing on a chain says what the other assets are worth.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from txhound.chain.addresses import to_hex
from txhound.chain.amounts import format_coins
from txhound.chain.networks import NETWORKS, Chain

NATIVE = bytes(20)
"""Stands for a chain's own coin where a token's address would be."""


@dataclass(frozen=True)
class Asset:
    """A chain's coin, or a well-known token."""

    symbol: str
    decimals: int
    dollars: float
    """An order of magnitude, for telling dust from money. It is no price, and is never shown."""


_ETHER, _BNB, _POL, _BITCOIN = 3000, 600, 0.3, 80_000
_ASSETS = {
    Chain.ETHEREUM: {
        NATIVE.hex(): Asset("ETH", 18, _ETHER),
        "c02aaa39b223fe8d0a0e5c4f27ead9083c756cc2": Asset("WETH", 18, _ETHER),
        "dac17f958d2ee523a2206206994597c13d831ec7": Asset("USDT", 6, 1),
        "a0b86991c6218b36c1d19d4a2e9eb0ce3606eb48": Asset("USDC", 6, 1),
        "6b175474e89094c44da98b954eedeac495271d0f": Asset("DAI", 18, 1),
        "2260fac5e5542a773aa44fbcfedf7c193bc2c599": Asset("WBTC", 8, _BITCOIN),
    },
    Chain.BSC: {
        NATIVE.hex(): Asset("BNB", 18, _BNB),
        "bb4cdb9cbd36b01bd1cbaebf2de08d9173bc095c": Asset("WBNB", 18, _BNB),
        "55d398326f99059ff775485246999027b3197955": Asset("USDT", 18, 1),
        "8ac76a51cc950d9822d68b83fe1ad97b32cd580d": Asset("USDC", 18, 1),
        "e9e7cea3dedca5984780bafc599bd69add087d56": Asset("BUSD", 18, 1),
    },
    Chain.POLYGON: {
        NATIVE.hex(): Asset("POL", 18, _POL),
        "0d500b1d8e8ef31e21c99d1db9a6444d3adf1270": Asset("WPOL", 18, _POL),
        "7ceb23fd6bc0add59e62ac25578270cff1b9f619": Asset("WETH", 18, _ETHER),
        "c2132d05d31c914a87c6611c10748aeb04b58e8f": Asset("USDT", 6, 1),
        "3c499c542cef5e3811e1192ce70d8cc03d5c3359": Asset("USDC", 6, 1),
        "2791bca1f2de4661ed88a30c99a7a9449aa84174": Asset("USDC.e", 6, 1),
        "8f3cf7ad23cd3cadbd9735aff958023239c6a063": Asset("DAI", 18, 1),
        "1bfd67037b42cf73acf2047067bd4f2c47d9bfd6": Asset("WBTC", 8, _BITCOIN),
    },
}
ASSETS = {
    chain: {bytes.fromhex(address): asset for address, asset in assets.items()}
    for chain, assets in _ASSETS.items()
}


def rough_dollars(chain: Chain, asset: bytes, units: int) -> float | None:
    """Return the rough worth of an amount, or None if the asset is not known."""
    known = ASSETS[chain].get(asset)
    return float(units / 10**known.decimals * known.dollars) if known else None


def total_dollars(chain: Chain, amounts: Iterable[tuple[bytes, int]]) -> float | None:
    """Return the rough worth of pairs of asset and units, or None if any asset is not known."""
    each = [rough_dollars(chain, asset, units) for asset, units in amounts]
    return None if None in each else sum(filter(None, each))


def amount_in_words(chain: Chain, asset: bytes, units: int) -> str:
    """Format an amount. An unknown token goes by its address, as its symbol could be anything."""
    if known := ASSETS[chain].get(asset):
        return format_coins(units / 10**known.decimals, known.symbol)
    number = f"{units:,}" if units < 10**12 else f"{units:.3g}"
    return f"{number} base units of token {to_hex(asset)}"


def asset_name(chain: Chain, asset: bytes) -> str:
    """Return the coin's symbol or the token's address, as alerts name an asset."""
    return NETWORKS[chain].coin if asset == NATIVE else to_hex(asset)
