"""Adds the user's assets to the well-known ones: from standard token lists, and from settings."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from txhound.chain.addresses import parse_address
from txhound.chain.assets import Assets
from txhound.chain.networks import MAX_DECIMALS, MAX_SYMBOL_LENGTH, NETWORKS, Asset, Chain
from txhound.errors import InputError, printable
from txhound.settings import Settings

MAX_LIST_BYTES = 64 * 2**20


class _ListedToken(Struct, rename="camel"):
    chain_id: int
    address: str
    symbol: str
    decimals: Annotated[int, Meta(ge=0, le=255)]


class _TokenList(Struct):
    tokens: list[_ListedToken]


def assets_of(chain: Chain, settings: Settings) -> Assets:
    """Return the chain's assets, or raise InputError. Settings win, and then the earlier list."""
    named = dict(NETWORKS[chain].assets)
    for path in settings.token_lists:
        named = _listed(path, chain) | named
    for address, given in settings.assets.get(chain, {}).items():
        known = named.get(address)
        symbol = given.symbol or (known and known.symbol)
        decimals = known.decimals if known and given.decimals is None else given.decimals
        if not symbol or decimals is None:
            raise InputError(
                f"assets.{chain}.0x{address.hex()}: needs a symbol and decimals, as it is not "
                "well known and is on no token list"
            )
        if given.dollars is None and known:
            named[address] = Asset(symbol, decimals, known.dollars, known.is_fixed)
        else:
            named[address] = Asset(symbol, decimals, given.dollars, given.dollars is not None)
    return Assets(chain, named)


def _listed(path: Path, chain: Chain) -> dict[bytes, Asset]:
    """Read a list in the format of tokenlists.org. Its other chains may not even be EVM chains."""
    try:
        if path.stat().st_size > MAX_LIST_BYTES:
            raise InputError(f"a token list may be {MAX_LIST_BYTES >> 20} MiB at most", path)
        listed = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_TokenList)
    except OSError as error:
        raise InputError(f"the token list cannot be read: {error.strerror}", path) from error
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"is not a token list in UTF-8 JSON: {error}", path) from error
    assets = {}
    for token in listed.tokens:
        symbol = printable(token.symbol.strip())[:MAX_SYMBOL_LENGTH]
        if token.chain_id == NETWORKS[chain].chain_id and symbol and token.decimals <= MAX_DECIMALS:
            try:
                assets[parse_address(token.address)] = Asset(symbol, token.decimals)
            except InputError as error:
                raise InputError(f"token {symbol}: {error.cause}", path) from error
    return assets
