"""Settings: a command's flags win over TXHOUND_* variables, which win over a TOML file."""

import logging
import os
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from enum import StrEnum
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    FilePath,
    PrivateAttr,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from txhound.chain.addresses import parse_typed_address
from txhound.chain.networks import (
    ETHEREUM,
    NETWORKS,
    Chain,
    Network,
    check_added_chains,
)
from txhound.errors import InputError, printable
from txhound.setting_tables import (
    AssetTables,
    ChainTables,
    Destinations,
    LayoutTables,
    ListTables,
    WatchGroupTables,
)

VRAM_MEGABYTES = 512
API_PORT = 8470
LOCAL_CONSOLE = f"http://127.0.0.1:{API_PORT}"
_PREFIX = "TXHOUND_"
_OTHER_VARIABLES = {"config", "test_data"}
# How alike a variable's name and a setting's must be for one to be a misspelling of the other.
_MISSPELLING_LIKENESS = 0.85
_NESTED_TABLES = {"chains", "watch_groups", "lists", "layouts"}


class Device(StrEnum):
    """Where models run."""

    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


_WEB_ADDRESS = r"^https?://[^\s/]+\S*$"


class Settings(BaseSettings):
    """All settings, as docs/settings.md describes them. Read them with `load_settings`."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    model: Path | None = None
    device: Device = Device.AUTO
    vram_megabytes: int = Field(VRAM_MEGABYTES, ge=1)
    batch_size: int = Field(20_000, ge=1)
    max_addresses: int = Field(500_000, ge=1)
    max_contracts: int = Field(50_000, ge=0)
    max_findings: int = Field(1_000_000, ge=1)
    state_gigabytes: float = Field(200, gt=0, allow_inf_nan=False)
    state_cache_megabytes: int = Field(256, ge=8)
    gather_seconds: int = Field(60, ge=0, le=86_400)
    model_internals: bool = False
    allow: Annotated[frozenset[bytes], NoDecode] = frozenset()
    watch: Annotated[frozenset[bytes], NoDecode] = frozenset()
    watch_file: Path | None = None
    watch_groups: WatchGroupTables = {}
    lists: ListTables = {}
    chains: ChainTables = {}
    rules: dict[str, dict[str, Any]] = {}
    assets: AssetTables = {}
    token_lists: Annotated[tuple[Path, ...], NoDecode] = ()
    layouts: LayoutTables = {}
    memory_rows: int = Field(2_000_000, ge=1)
    temp_dir: Path | None = None

    stream: str = Field("txhound", pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")
    state_dir: Path = Path("txhound-state")
    snapshot_seconds: float = Field(30, gt=0)
    undo_blocks: int = Field(64, ge=0)
    stall_seconds: float = Field(60, gt=0)
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = Field(None, ge=0, le=65_535)
    drift_window_scores: int = Field(20_000, ge=1000)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    model_store: SecretStr | None = None
    model_store_seconds: float = Field(30, gt=0, le=3600)
    switch_lead_blocks: int = Field(3, ge=0, le=1_000_000)
    auto_promote_scores: int | None = Field(None, ge=1)
    auto_promote_ratio: float = Field(1, gt=0)

    archive_dir: Path | None = None
    archive_retention_days: float = Field(90, gt=0)
    trainer_chain: Chain = ETHEREUM
    trainer_data: Annotated[tuple[Path, ...], NoDecode] = ()
    trainer_contract_chain: Chain | None = None
    trainer_schedule_hours: float = Field(168, ge=0)
    trainer_new_labels: int = Field(100, ge=0)
    trainer_drift_psi: float = Field(0.25, ge=0)
    trainer_drift_scores: int = Field(50_000, ge=100)
    trainer_rest_minutes: float = Field(60, gt=0)
    trainer_least_holdout: int = Field(20, ge=1)
    trainer_max_rows: int = Field(2_000_000, ge=1)
    trainer_threads: int = Field(1, ge=1)
    trainer_nice: int = Field(19, ge=0, le=19)
    trainer_timeout_hours: float = Field(12, gt=0)
    trainer_attack_steps: int | None = Field(None, ge=1)
    trainer_recipe: dict[str, int | float] = {}

    kafka_servers: str = Field("127.0.0.1:9092", pattern=r"^[^\s,/]+:\d+(, *[^\s,/]+:\d+)*$")
    kafka_security: Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"] = "plaintext"
    kafka_sasl_mechanism: Literal["plain", "scram-sha-256", "scram-sha-512"] = "plain"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_ca_file: FilePath | None = None
    kafka_certificate_file: FilePath | None = None
    kafka_key_file: FilePath | None = None
    kafka_replication: int | None = Field(None, ge=1)
    kafka_retention_days: float = Field(7, gt=0)
    kafka_session_seconds: int = Field(10, ge=6)
    scorer_partitions: int = Field(6, ge=1, le=1000)

    node: Annotated[tuple[SecretStr, ...], NoDecode] = ()
    node_chain_id: int | None = Field(None, ge=1)
    confirmations: Annotated[int, Field(ge=0)] | Literal["finalized"] = 0
    traces: bool = False
    node_poll_seconds: float = Field(1, gt=0, le=3600)
    node_timeout_seconds: float = Field(30, gt=0, le=3600)
    node_checks: bool = True
    node_attempts: int = Field(6, ge=1)
    node_concurrency: int = Field(8, ge=1, le=64)
    node_decoders: int | None = Field(None, ge=0, le=64)
    node_batch_calls: int = Field(50, ge=1)
    node_reply_megabytes: float = Field(256, gt=0, le=4096)

    etherscan_url: str = Field("https://api.etherscan.io/v2/api", pattern=_WEB_ADDRESS)
    etherscan_key: SecretStr | None = None
    etherscan_calls_per_second: float = Field(3, gt=0)
    etherscan_page_size: int = Field(1000, ge=1, le=10_000)
    chainabuse_url: str = Field("https://api.chainabuse.com/v0", pattern=_WEB_ADDRESS)
    chainabuse_key: SecretStr | None = None
    chainabuse_monthly_calls: int = Field(10, ge=0)
    chainabuse_cache_days: float = Field(30, ge=0)

    neo4j_uri: str = Field("bolt://127.0.0.1:7687", pattern=r"^(bolt|neo4j)(\+s|\+ssc)?://[^@\s]+$")
    neo4j_username: str = "neo4j"
    neo4j_password: SecretStr | None = None
    neo4j_database: str = "neo4j"
    graph_retention_days: float | None = Field(None, gt=0)

    api_host: str = "127.0.0.1"
    api_port: int = Field(API_PORT, ge=0, le=65_535)
    api_database: SecretStr | None = None
    api_token: SecretStr | None = None
    api_tokens_file: Path | None = None
    api_calls_per_second: float = Field(5000, gt=0)
    api_stale_seconds: float = Field(300, gt=0)
    api_retention_days: float = Field(90, gt=0, le=36_500)
    console_url: str | None = Field(None, pattern=r"^https?://[A-Za-z0-9.:/_\[\]-]{1,100}$")

    destinations: Destinations = {}

    _file: Path | None = PrivateAttr(None)

    @property
    def file(self) -> Path | None:
        """The TOML file that these were read from, if any."""
        return self._file

    @property
    def has_broker(self) -> bool:
        """Whether the user named a broker. Commands that can do without one go by this."""
        return "kafka_servers" in self.model_fields_set

    @property
    def console_address(self) -> str:
        """Where people reach the console and the API, with no slash at its end."""
        return (self.console_url or f"http://127.0.0.1:{self.api_port or API_PORT}").rstrip("/")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)

    @field_validator(
        "device",
        "trainer_chain",
        "trainer_contract_chain",
        "log_level",
        "kafka_security",
        "kafka_sasl_mechanism",
        mode="before",
    )
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator("allow", "watch", mode="before")
    @classmethod
    def _addresses(cls, value: object) -> object:
        entries = value.replace(",", " ").split() if isinstance(value, str) else value
        if not isinstance(entries, list | frozenset):
            raise ValueError("should be a list of addresses, each in quotes")
        try:
            return {e if isinstance(e, bytes) else parse_typed_address(str(e)) for e in entries}
        except InputError as error:
            raise ValueError(error.cause) from error

    @field_validator("node", mode="before")
    @classmethod
    def _urls(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("trainer_data", "token_lists", mode="before")
    @classmethod
    def _paths(cls, value: object) -> object:
        if isinstance(value, str):
            return [path.strip() for path in value.split(",") if path.strip()]
        return value

    @field_validator("confirmations", mode="before")
    @classmethod
    def _depth(cls, value: object) -> object:
        text = str(value).strip().lower()
        if text != "finalized" and not text.isdecimal():
            raise ValueError("should be a number of blocks, or finalized")
        return text

    @field_validator("chains")
    @classmethod
    def _distinct_chains(cls, chains: dict[Chain, Network]) -> dict[Chain, Network]:
        check_added_chains(chains)
        return chains

    @model_validator(mode="after")
    def _chains_are_known(self) -> Self:
        known: list[str] = list(NETWORKS | self.chains)
        named: dict[str, Iterable[str | None]] = {
            "assets": self.assets,
            "trainer_chain": [self.trainer_chain],
            "trainer_contract_chain": [self.trainer_contract_chain],
            **{f"layouts.{name}.chain": [it.chain] for name, it in self.layouts.items()},
            **{f"destinations.{name}.chains": it.chains for name, it in self.destinations.items()},
        }
        for place, chains in named.items():
            if unknown := [chain for chain in chains if chain and chain not in known]:
                cause = f"{unknown[0]!r} is not a chain. These are: {', '.join(known)}"
                raise ValueError(f"{place}: {cause}")
        return self

    @model_validator(mode="after")
    def _credentials_fit_together(self) -> Self:
        uses_sasl, uses_tls = "sasl" in self.kafka_security, "ssl" in self.kafka_security
        if uses_sasl and not (self.kafka_username and self.kafka_password):
            raise ValueError("SASL needs kafka_username and kafka_password")
        if not uses_sasl and (self.kafka_username or self.kafka_password):
            raise ValueError("Kafka credentials need kafka_security sasl_ssl or sasl_plaintext")
        if not uses_tls and (self.kafka_ca_file or self.kafka_certificate_file):
            raise ValueError("Kafka certificates need kafka_security ssl or sasl_ssl")
        if bool(self.kafka_certificate_file) != bool(self.kafka_key_file):
            raise ValueError("kafka_certificate_file and kafka_key_file go together")
        return self


def load_settings(
    config: Path | None = None, given: Mapping[str, object] | None = None, /, **flags: object
) -> Settings:
    """Read the settings, or raise an InputError that says where a bad value is from.

    `given` are a Python caller's, and rank just below the flags. A flag that is None was not
    given. Tables, such as `rules`, are merged key by key. The chains that the settings describe
    are known to the whole process from then on.
    """
    _check_variable_names()
    if config is None and (named := os.environ.get("TXHOUND_CONFIG")):
        config = Path(named)
    from_file = _read_toml(config) if config else {}
    try:
        from_environment = EnvSettingsSource(Settings)()
    except SettingsError as error:
        raise InputError(f"a TXHOUND_ variable that holds a table must be JSON: {error}") from error
    from_flags = {name: value for name, value in flags.items() if value is not None}
    layers = from_file, from_environment, dict(given or {}), from_flags
    try:
        settings = Settings.model_validate(reduce(_merged, map(_with_rule_names, layers)))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise InputError(f"settings: {cause}") from error
        name = str(problem["loc"][0])
        if name in _NESTED_TABLES and (inner := problem["loc"][1:]):
            cause = f"{printable('.'.join(str(key) for key in inner if key != '[key]'))}: {cause}"
        elif problem["type"] == "extra_forbidden":
            cause = f"is not a setting. These are: {', '.join(Settings.model_fields)}"
        if name in from_flags:
            raise InputError(f"--{name.replace('_', '-')}: {cause}") from error
        if given and name in given:
            raise InputError(f"settings: {name}: {cause}") from error
        if name in from_environment:
            # A table may be partly from each.
            if isinstance(from_file.get(name), dict):
                cause += f" (this table is merged with the one in {config})"
            raise InputError(f"TXHOUND_{name.upper()}: {cause}") from error
        raise InputError(f"{name}: {cause}", config) from error
    settings._file = config
    NETWORKS.update(settings.chains)
    return settings


def resolve_secret(option: str, value: SecretStr) -> str:
    """Return a setting's text, or that of the variable which it names as `env:NAME`."""
    text = value.get_secret_value().strip()
    if not text.startswith("env:"):
        return text
    if found := os.environ.get(text.removeprefix("env:"), "").strip():
        return found
    raise InputError(f"{option} names an environment variable that is not set")


def _check_variable_names() -> None:
    """Refuse a variable that is nearly a setting's name, and warn of any other unknown one.

    Not all can be refused: Kubernetes sets TXHOUND_SERVICE_HOST for a service named txhound.
    """
    known = [*Settings.model_fields, *_OTHER_VARIABLES]
    for variable in sorted(os.environ):
        name = variable[len(_PREFIX) :].lower()
        if not variable.upper().startswith(_PREFIX) or name in known or not os.environ[variable]:
            continue
        problem = f"{printable(variable)} is not a setting"
        meant = [setting for setting in known if sorted(setting) == sorted(name)]
        if meant := meant or get_close_matches(name, known, n=1, cutoff=_MISSPELLING_LIKENESS):
            raise InputError(f"{problem}. Did you mean {_PREFIX}{meant[0].upper()}?")
        logging.getLogger(__name__).warning("%s, and is ignored", problem)


def _with_rule_names(layer: dict[str, Any]) -> dict[str, Any]:
    """Spell each rule's name in one way, so that its tables from several places meet."""
    if not isinstance(rules := layer.get("rules"), dict):
        return layer
    renamed = {name.lower().replace("_", "-"): table for name, table in rules.items()}
    return {**layer, "rules": renamed}


def _merged(weaker: dict[str, Any], stronger: dict[str, Any]) -> dict[str, Any]:
    merged = dict(weaker)
    for key, value in stronger.items():
        are_tables = isinstance(value, dict) and isinstance(weaker.get(key), dict)
        merged[key] = _merged(weaker[key], value) if are_tables else value
    return merged


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", path) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not UTF-8 TOML: {error}", path) from error
