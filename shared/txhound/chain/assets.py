"""Names the assets whose symbols and rough prices are known, and formats amounts for people."""

from collections.abc import Mapping
from dataclasses import dataclass

from txhound.chain.addresses import to_hex
from txhound.chain.amounts import format_coins
from txhound.chain.networks import NETWORKS, Chain

NATIVE = bytes(20)
"""Stands for a chain's own coin where a token's address would be."""


@dataclass(frozen=True)
class Asset:
    """A chain's coin, or a token that txhound or its user has named."""

    symbol: str
    decimals: int
    dollars: float | None = None
    """The price of one whole token. Having one makes the asset *trusted*: its logs are believed."""
    is_fixed: bool = False
    """Whether that price always holds. Otherwise it stands in until swaps have shown one."""


def _stable(symbol: str, decimals: int) -> Asset:
    return Asset(symbol, decimals, dollars=1, is_fixed=True)


_ETHER, _BNB, _POL, _BITCOIN = 3000, 600, 0.3, 80_000
# The second of each chain is its wrapped coin.
_WELL_KNOWN = {
    Chain.ETHEREUM: {
        NATIVE.hex(): Asset("ETH", 18, _ETHER),
        "c02aaa39b223fe8d0a0e5c4f27ead9083c756cc2": Asset("WETH", 18, _ETHER),
        "ae7ab96520de3a18e5e111b5eaab095312d7fe84": Asset("stETH", 18, _ETHER),
        "7f39c581f595b53c5cb19bd0b3f8da6c935e2ca0": Asset("wstETH", 18, 1.2 * _ETHER),
        "ae78736cd615f374d3085123a210448e74fc6393": Asset("rETH", 18, 1.1 * _ETHER),
        "be9895146f7af43049ca1c1ae358b0541ea49704": Asset("cbETH", 18, 1.1 * _ETHER),
        "cd5fe23c85820f7b72d0926fc9b05b43e359b7ee": Asset("weETH", 18, 1.05 * _ETHER),
        "2260fac5e5542a773aa44fbcfedf7c193bc2c599": Asset("WBTC", 8, _BITCOIN),
        "cbb7c0000ab88b473b1f5afd9ef808440eed33bf": Asset("cbBTC", 8, _BITCOIN),
        "18084fba666a33d37592fa2633fd49a74dd93a88": Asset("tBTC", 18, _BITCOIN),
        "dac17f958d2ee523a2206206994597c13d831ec7": _stable("USDT", 6),
        "a0b86991c6218b36c1d19d4a2e9eb0ce3606eb48": _stable("USDC", 6),
        "6b175474e89094c44da98b954eedeac495271d0f": _stable("DAI", 18),
        "dc035d45d973e3ec169d2276ddab16f1e407384f": _stable("USDS", 18),
        "4c9edd5852cd905f086c759e8383e09bff1e68b3": _stable("USDe", 18),
        "6c3ea9036406852006290770bedfcaba0e23a0e8": _stable("PYUSD", 6),
        "853d955acef822db058eb8505911ed77f175b99e": _stable("FRAX", 18),
        "f939e0a03fb07f59a73314e73794be0e57ac1b4e": _stable("crvUSD", 18),
        "40d16fc0246ad3160ccc09b8d0d3a2cd28ae6c2f": _stable("GHO", 18),
        "0000000000085d4780b73119b644ae5ecd22b376": _stable("TUSD", 18),
        "4fabb145d64652a948d72533023f6e7a623c7c53": _stable("BUSD", 18),
    },
    Chain.BSC: {
        NATIVE.hex(): Asset("BNB", 18, _BNB),
        "bb4cdb9cbd36b01bd1cbaebf2de08d9173bc095c": Asset("WBNB", 18, _BNB),
        "2170ed0880ac9a755fd29b2688956bd959f933f8": Asset("ETH", 18, _ETHER),
        "7130d2a12b9bcbfae4f2634d864a1ee1ce3ead9c": Asset("BTCB", 18, _BITCOIN),
        "55d398326f99059ff775485246999027b3197955": _stable("USDT", 18),
        "8ac76a51cc950d9822d68b83fe1ad97b32cd580d": _stable("USDC", 18),
        "e9e7cea3dedca5984780bafc599bd69add087d56": _stable("BUSD", 18),
        "1af3f329e8be154074d8769d1ffa4ee058b1dbc3": _stable("DAI", 18),
        "c5f0f7b66764f6ec8c8dff7ba683102295e16409": _stable("FDUSD", 18),
    },
    Chain.POLYGON: {
        NATIVE.hex(): Asset("POL", 18, _POL),
        "0d500b1d8e8ef31e21c99d1db9a6444d3adf1270": Asset("WPOL", 18, _POL),
        "7ceb23fd6bc0add59e62ac25578270cff1b9f619": Asset("WETH", 18, _ETHER),
        "1bfd67037b42cf73acf2047067bd4f2c47d9bfd6": Asset("WBTC", 8, _BITCOIN),
        "c2132d05d31c914a87c6611c10748aeb04b58e8f": _stable("USDT", 6),
        "3c499c542cef5e3811e1192ce70d8cc03d5c3359": _stable("USDC", 6),
        "2791bca1f2de4661ed88a30c99a7a9449aa84174": _stable("USDC.e", 6),
        "8f3cf7ad23cd3cadbd9735aff958023239c6a063": _stable("DAI", 18),
    },
}
WELL_KNOWN = {
    chain: {bytes.fromhex(address): asset for address, asset in assets.items()}
    for chain, assets in _WELL_KNOWN.items()
}
WRAPPED_COIN = {chain: list(assets)[1] for chain, assets in WELL_KNOWN.items()}


class Assets:
    """One chain's named assets: the well-known ones, and any that are added to them."""

    def __init__(self, chain: Chain, added: Mapping[bytes, Asset] | None = None) -> None:
        self.named = WELL_KNOWN[chain] | dict(added or {})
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
    return WELL_KNOWN[chain][NATIVE].dollars or 0


def asset_name(chain: Chain, asset: bytes) -> str:
    """Return the coin's symbol or the token's address, as alerts name an asset."""
    return NETWORKS[chain].coin if asset == NATIVE else to_hex(asset)
