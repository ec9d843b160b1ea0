"""Token amounts that an explorer divided by decimals which its export does not state."""

import polars as pl

from txhound.sources.cells.chunk import Chunk
from txhound.sources.cells.decimals import Decimals

_USUAL_DECIMALS = 18
# The most used tokens that have fewer. BSC's have the usual number.
_KNOWN_DECIMALS = {
    "dac17f958d2ee523a2206206994597c13d831ec7": 6,  # USDT on Ethereum
    "a0b86991c6218b36c1d19d4a2e9eb0ce3606eb48": 6,  # USDC on Ethereum
    "2260fac5e5542a773aa44fbcfedf7c193bc2c599": 8,  # WBTC on Ethereum
    "c2132d05d31c914a87c6611c10748aeb04b58e8f": 6,  # USDT on Polygon
    "3c499c542cef5e3811e1192ce70d8cc03d5c3359": 6,  # USDC on Polygon
    "2791bca1f2de4661ed88a30c99a7a9449aa84174": 6,  # bridged USDC on Polygon
    "1bfd67037b42cf73acf2047067bd4f2c47d9bfd6": 8,  # WBTC on Polygon
}
_ASSUMED = (
    f"warning: the export does not state tokens' decimals, so {_USUAL_DECIMALS} are assumed and "
    "amounts may be off by a power of ten. Logs or API replies of the same transfers correct them"
)


def smallest_units(chunk: Chunk, amounts: Decimals, tokens: pl.Series) -> pl.Series:
    """Keeps every digit, by which the merge knows a row's exact twin."""
    known = tokens.bin.encode("hex").replace_strict(
        _KNOWN_DECIMALS, default=None, return_dtype=pl.Int64
    )
    fewest = amounts.places.clip(0)
    decimals = known.fill_null(_USUAL_DECIMALS)
    # Spam tokens send amounts that fit in 256 bits only with fewer decimals.
    words = amounts.scaled(decimals.zip_with(decimals >= fewest, fewest))
    words = amounts.checked(words.fill_null(amounts.scaled(fewest)))
    chunk.mark_inexact(True)
    chunk.remark(known.is_null() | (known < fewest), _ASSUMED)
    return words
