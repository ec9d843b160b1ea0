"""The tables of the settings: destinations, assets, watched groups, lists, chains and layouts."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)

from txhound.chain.addresses import TypedAddress, parse_address
from txhound.chain.assets import NATIVE
from txhound.chain.networks import (
    MAX_DECIMALS,
    SYMBOL_PATTERN,
    Chain,
    Network,
)
from txhound.errors import InputError

_SEVERITY_IDS = {"informational": 1, "low": 2, "medium": 3, "high": 4, "critical": 5}
# It becomes part of a consumer group's name, a file's name and a metric's label.
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")


def _severity_id(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.lower() not in _SEVERITY_IDS:
        raise ValueError(f"should be one of {', '.join(_SEVERITY_IDS)}")
    return _SEVERITY_IDS[value.lower()]


def _words(value: object) -> object:
    """Take a list, or one word by itself, in any letter case."""
    words = [value] if isinstance(value, str) else value
    return [str(word).strip().lower() for word in words] if isinstance(words, list) else words


SeverityId = Annotated[int, BeforeValidator(_severity_id), Field(ge=1, le=len(_SEVERITY_IDS))]
"""OCSF's `severity_id`. Users give it by name."""
Words = Annotated[frozenset[str], BeforeValidator(_words)]
_Dollars = Annotated[float, Field(gt=0)]


class _Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False
    )


class DestinationSettings(_Table):
    """One table of `destinations`, as docs/forwarding.md describes it.

    Only the forwarder checks its secrets and files, as other services may lack them.
    """

    kind: Literal["webhook", "slack", "splunk", "elasticsearch", "pagerduty", "apprise"]
    url: SecretStr
    secret: SecretStr | None = None
    username: str | None = None
    index: str | None = Field(None, min_length=1)
    least_severity: SeverityId = _SEVERITY_IDS["medium"]
    least_dollars: float = Field(0, ge=0)
    groups: Words = frozenset()
    detectors: Words = frozenset()
    chains: Words = frozenset()
    updates: Literal["all", "notable"] | None = None
    replays: bool = False
    actions: bool = True
    since: AwareDatetime | None = None
    heartbeat_minutes: float = Field(0, ge=0)
    timeout_seconds: float = Field(10, gt=0, le=45)
    ca_file: Path | None = None

    @property
    def wants_every_update(self) -> bool:
        """Whether to send every revision. In a chat, a campaign's would bury everything else."""
        is_for_people = self.kind in ("slack", "pagerduty", "apprise")
        return self.updates == "all" if self.updates else not is_for_people

    def wants(
        self,
        *,
        severity_id: int,
        dollars: float,
        groups: Iterable[str],
        detectors: Iterable[str],
        chain: str,
        is_replay: bool,
        at_ms: int,
    ) -> bool:
        """Return whether a finding with these facts passes every filter."""
        filters = (self.groups, groups), (self.detectors, detectors), (self.chains, [chain])
        return (
            severity_id >= self.least_severity
            and dollars >= self.least_dollars
            and not any(chosen and chosen.isdisjoint(own) for chosen, own in filters)
            and (self.replays or not is_replay)
            and (self.since is None or at_ms >= self.since.timestamp() * 1000)
        )

    @model_validator(mode="before")
    @classmethod
    def _with_usual_url(cls, table: object) -> object:
        if isinstance(table, dict) and table.get("kind") == "pagerduty":
            return {"url": "https://events.pagerduty.com/v2/enqueue", **table}
        return table


def _by_destination(tables: object) -> dict[str, DestinationSettings]:
    if not isinstance(tables, dict):
        raise ValueError("should be a table for each destination, such as [destinations.pager]")
    if not all(_NAME.fullmatch(name) for name in tables):
        raise ValueError("a name should be up to 32 lower-case letters, digits, - and _")
    destinations = {}
    for name, table in tables.items():
        try:
            destinations[name] = DestinationSettings.model_validate(table)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, (name, *problem["loc"][:1])))
            raise ValueError(f"{place}: {problem['msg'].removeprefix('Value error, ')}") from None
    return destinations


Destinations = Annotated[dict[str, DestinationSettings], BeforeValidator(_by_destination)]


class AssetSettings(_Table):
    """One table `[assets.CHAIN.ADDRESS]`. What it leaves out comes from the lists."""

    symbol: str | None = Field(None, pattern=SYMBOL_PATTERN)
    decimals: int | None = Field(None, ge=0, le=MAX_DECIMALS)
    dollars: float | None = Field(None, gt=0, le=1e12)


def _by_asset(chains: object) -> dict[Chain, dict[bytes, AssetSettings]]:
    """Validate each table by itself, so that an error can say which it is in."""
    if not (isinstance(chains, dict) and all(isinstance(it, dict) for it in chains.values())):
        raise ValueError("should be a table for each token, such as [assets.ethereum.0x6b17...]")
    assets: dict[Chain, dict[bytes, AssetSettings]] = {}
    for chain, tables in chains.items():
        for name, table in tables.items():
            try:
                is_coin = name.lower() == "coin"
                address = (
                    name if isinstance(name, bytes) else NATIVE if is_coin else parse_address(name)
                )
                assets.setdefault(Chain(chain.lower()), {})[address] = AssetSettings.model_validate(
                    table
                )
            except InputError as error:
                raise ValueError(error.cause) from None
            except ValidationError as error:
                problem = error.errors()[0]
                place = ".".join(map(str, (chain, name, *problem["loc"][:1])))
                raise ValueError(f"{place}: {problem['msg']}") from None
    return assets


class WatchGroup(_Table):
    """One table `[watch_groups.NAME]`: the group's addresses by name, and each one's limits."""

    addresses: dict[TypedAddress, Annotated[str, Field(max_length=1000)]] = {}
    min_dollars: _Dollars | None = None
    max_payment_dollars: _Dollars | None = None
    max_hour_dollars: _Dollars | None = None
    max_day_dollars: _Dollars | None = None


class ListSettings(_Table):
    """One table `[lists.NAME]`: a list of addresses that is imported again and again."""

    url: SecretStr | None = None
    file: Path | None = None
    kind: Literal["fraud", "sanction", "service", "benign", "watch"] | None = None
    refresh_hours: float = Field(6, gt=0)

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.url is None) == (self.file is None):
            raise ValueError("should have either a url or a file")
        return self


LayoutColumn = Literal[
    "block_number", "block_timestamp", "block_hash", "transaction_hash", "transaction_index",
    "from_address", "to_address", "value", "status", "failed", "error", "chain",
    "token_address", "token_id", "decimals", "log_index",
    "nonce", "gas", "gas_price", "gas_used", "input", "contract_address", "call_type",
    "address", "topic0", "topic1", "topic2", "topic3", "data",
]  # fmt: skip
_UNITS = {"wei": "smallest", "ether": "whole"}


def _unit(name: object) -> object:
    return _UNITS.get(name.lower(), name.lower()) if isinstance(name, str) else name


class LayoutSettings(_Table):
    """One table `[layouts.NAME]`: how to read a table that txhound does not know."""

    columns: dict[LayoutColumn, Annotated[str, Field(min_length=1)]]
    unit: Annotated[Literal["smallest", "gwei", "whole"] | None, BeforeValidator(_unit)] = None
    token: TypedAddress | None = None
    decimals: int | None = Field(None, ge=0, le=MAX_DECIMALS)
    internal: bool = False
    chain: Chain | None = None
    succeeded: Words = frozenset()
    failed: Words = frozenset()
    ignored: tuple[str, ...] = ()

    @property
    def is_of_logs(self) -> bool:
        return "topic0" in self.columns

    @model_validator(mode="after")
    def _is_enough(self) -> Self:
        amount = "token_id" if "token_id" in self.columns else "value"
        transfer = "block_timestamp", "from_address", "to_address", amount
        needed = ("block_number", "address", "data") if self.is_of_logs else transfer
        if missing := [name for name in needed if name not in self.columns]:
            raise ValueError(f"columns should also have {', '.join(missing)}")
        if len(set(self.columns.values())) < len(self.columns):
            raise ValueError("columns should name each of the file's columns once at most")
        if "value" in self.columns and self.unit is None:
            raise ValueError('should give the unit of value: "smallest", "gwei" or "whole"')
        if self.decimals is not None and self.unit != "whole":
            raise ValueError('decimals go with unit = "whole"')
        if self.token and "token_address" in self.columns:
            raise ValueError("should have either a token or a column of token_address")
        return self


def _by_lower_case_name(tables: object) -> object:
    if not isinstance(tables, dict):
        return tables
    return {str(name).strip().lower(): table for name, table in tables.items()}


def _with_titles(tables: object) -> object:
    if not (isinstance(tables, dict) and all(isinstance(it, dict) for it in tables.values())):
        return tables
    return {name.lower(): {"title": name.title(), **table} for name, table in tables.items()}


AssetTables = Annotated[dict[Chain, dict[bytes, AssetSettings]], BeforeValidator(_by_asset)]
WatchGroupTables = Annotated[dict[str, WatchGroup], BeforeValidator(_by_lower_case_name)]
ListTables = dict[Annotated[str, Field(pattern=f"^{_NAME.pattern}$")], ListSettings]
LayoutTables = dict[Annotated[str, Field(pattern=f"^{_NAME.pattern}$")], LayoutSettings]
ChainTables = Annotated[dict[Chain, Network], BeforeValidator(_with_titles)]
