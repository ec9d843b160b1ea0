"""Describes chains: those that are built in, in networks.toml, and those of the settings."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Annotated, NewType

from msgspec import Meta
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator

from txhound.chain.addresses import ZERO_ADDRESS, TypedAddress
from txhound.errors import InputError

WEI_PER_COIN = 10**18
MAX_DECIMALS, MAX_SYMBOL_LENGTH = 77, 20
SYMBOL_PATTERN = rf"^[!-~]{{1,{MAX_SYMBOL_LENGTH}}}$"
FIRST_OWN_PARTITION = 10
"""Those below it are kept for built-in chains."""

# It becomes part of a file's name and a metric's label.
_NAME_PATTERN = r"\A[a-z][a-z0-9-]{0,31}\Z"
_OTHER_MEANINGS = {"all", "labels", "archive", "trainer"}

Chain = NewType("Chain", Annotated[str, Meta(pattern=_NAME_PATTERN)])
"""A chain's name, as settings, commands and messages give it. `NETWORKS` has its facts."""

ETHEREUM, BSC, POLYGON = Chain("ethereum"), Chain("bsc"), Chain("polygon")


@dataclass(frozen=True)
class Asset:
    """A chain's coin, or a token that txhound or its user has named."""

    symbol: Annotated[str, Field(pattern=SYMBOL_PATTERN)]
    decimals: Annotated[int, Field(ge=0, le=MAX_DECIMALS)]
    dollars: Annotated[float | None, Field(gt=0, le=1e12)] = None
    """The price of one whole token. Having one makes the asset *trusted*: its logs are believed."""
    is_fixed: bool = False
    """Whether that price always holds. Otherwise it stands in until swaps have shown one."""


class Network(BaseModel):
    """The facts of one chain. docs/chains.md describes each."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    chain_id: int = Field(ge=1, lt=2**63)
    title: str = Field(pattern=r"^[ -~]{1,40}$")
    explorer: str = Field(pattern=r"^https?://[A-Za-z0-9.:/_-]{1,100}$")
    partition: int | None = Field(None, ge=0, lt=100)
    coin: str = Field(pattern=SYMBOL_PATTERN)
    coin_dollars: float = Field(gt=0, le=1e12)
    wrapped_coin: TypedAddress = ZERO_ADDRESS
    dust_wei: int = Field(10**15, ge=0, le=10**17)
    """A transfer of this much or less is dust: cheap enough to spray at strangers."""
    system_senders: frozenset[TypedAddress] = frozenset()
    system_contracts: frozenset[TypedAddress] = frozenset()
    """A call to one of these that pays no gas is the chain's own."""
    mixer_pools: frozenset[TypedAddress] = frozenset()
    """Tornado Cash's original pools. A mixer's log from elsewhere is a copy's, or a forgery."""
    mixer_routers: frozenset[TypedAddress] = frozenset()
    """Most deposits are sent to one of these, which passes the money on to a pool."""
    tokens: dict[TypedAddress, Asset] = {}
    block_dates: dict[NonNegativeInt, date] = {}
    """Some blocks and their days. A straight line between them roughly dates any other block."""

    @field_validator("block_dates")
    @classmethod
    def _in_order(cls, dates: dict[int, date]) -> dict[int, date]:
        days = [dates[block] for block in sorted(dates)]
        if len(days) == 1 or days != sorted(set(days)):
            raise ValueError("should be two blocks or more, each on a later day than the last")
        return dict(sorted(dates.items()))

    @cached_property
    def assets(self) -> dict[bytes, Asset]:
        """The well-known assets by address: the coin under zero, its wrapper, and the tokens."""
        coin, wrapped = (Asset(it, 18, self.coin_dollars) for it in (self.coin, f"W{self.coin}"))
        return {self.wrapped_coin: wrapped, ZERO_ADDRESS: coin} | self.tokens

    @cached_property
    def mixers(self) -> frozenset[bytes]:
        return self.mixer_pools | self.mixer_routers

    def transaction_url(self, transaction_hash: str) -> str:
        return self._url("tx", transaction_hash)

    def address_url(self, address: str) -> str:
        return self._url("address", address)

    def block_url(self, block_number: int) -> str:
        return self._url("block", block_number)

    def _url(self, page: str, subject: object) -> str:
        return f"{self.explorer.rstrip('/')}/{page}/{subject}"


class _Networks(dict[Chain, Network]):
    def __missing__(self, chain: Chain) -> Network:
        raise InputError(
            f"{chain!r} is not a chain. These are: {', '.join(self)}. "
            "Describe any other in a table [chains.NAME] of the settings"
        )


_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
BUILT_IN: Mapping[Chain, Network] = {
    Chain(name): Network.model_validate(table) for name, table in _TABLES.items()
}
NETWORKS = _Networks(BUILT_IN)
"""Every chain that this process knows: `load_settings` adds to it. Any other raises InputError."""


def parse_chain(name: str) -> Chain:
    """Parse a known chain's name in any letter case, or raise InputError."""
    NETWORKS[chain := Chain(name.lower())]
    return chain


def chain_with_id(chain_id: int | None) -> Chain | None:
    return next((chain for chain, it in NETWORKS.items() if it.chain_id == chain_id), None)


def check_added_chains(added: Mapping[Chain, Network]) -> None:
    """Raise ValueError if a chain of the settings could be mistaken for another."""
    known = dict(BUILT_IN)
    for chain, network in added.items():
        if chain in known:
            raise ValueError(f"{chain} is built in. Add its tokens under [assets.{chain}]")
        if chain in _OTHER_MEANINGS or not re.match(_NAME_PATTERN, chain):
            raise ValueError(
                f"{chain!r} cannot name a chain: use up to 32 lower-case letters, digits and -, "
                f"other than {', '.join(sorted(_OTHER_MEANINGS))}"
            )
        if network.partition is not None and network.partition < FIRST_OWN_PARTITION:
            raise ValueError(f"{chain}.partition: should be {FIRST_OWN_PARTITION} or more")
        for other, theirs in known.items():
            for key in ("chain_id", "partition"):
                if getattr(network, key) and getattr(network, key) == getattr(theirs, key):
                    raise ValueError(f"{chain}.{key}: {other} has the same")
        known[chain] = network
