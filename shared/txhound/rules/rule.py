"""The base class of rules, with what a rule may use and how it builds its signals."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, CitedFlow, Evidence, Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.assets import asset_name
from txhound.chain.decoded import DecodedBatch, Event
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.networks import Chain
from txhound.labels.index import LabelIndex
from txhound.labels.label import LabelKind
from txhound.prices.book import Moment, PriceBook
from txhound.rules.origins import OriginTable
from txhound.setting_tables import WatchGroup
from txhound.state.map import UndoableMap
from txhound.state.storage import Storage
from txhound.state.store import RollbackLimit, Store

MAX_PARTIES = 8
MAX_EVIDENCE = 8
_UNLIMITED = 2**128


class RuleOptions(BaseModel):
    """The table `[rules.NAME]` of the settings. A rule adds its own fields in a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    enabled: bool = True
    max_entries: int = Field(200_000, ge=1)
    """How many entries each of the rule's stores keeps in memory. The rest are on disk."""

    def runs_on(self, chain: Chain) -> bool:
        return True


@dataclass(frozen=True)
class RuleContext:
    """What the rule stage shares with every rule."""

    chain: Chain
    label_index: LabelIndex
    origins: OriginTable
    prices: PriceBook
    storage: Storage
    rollback_limit: RollbackLimit
    earlier_signals: Sequence[RuleSignal]
    """What the rules that are registered earlier found in the present batch, in block order."""
    watch_groups: Mapping[str, WatchGroup]
    past_flows: "PastFlows"


class BlockMoment(NamedTuple):
    """A block as a whole."""

    block: int
    time: int


class PastFlows:
    """Looks up the flows that an address has had, in the memory of whichever rule keeps one."""

    def __init__(self) -> None:
        self.of: Callable[[bytes, Moment], list[Flow]] = lambda address, at: []
        """Return them in order, up to a block. They have no hash, and repeats may be left out."""


_Options = TypeVar("_Options", bound=RuleOptions)
_Key = TypeVar("_Key", bytes, str)
_Value = TypeVar("_Value")


class Rule(ABC, Generic[_Options]):
    """A detector that looks for one kind of fraud in batches of blocks.

    What it finds in a block may depend on that block and earlier ones, but not on the batch.
    """

    name: str
    options_type: ClassVar[type[RuleOptions]] = RuleOptions
    layered_tables: ClassVar[Mapping[str, str]] = {}
    """Other tables of settings that it reads over its own, each with the option that gets it."""

    def __init__(self, context: RuleContext, options: _Options) -> None:
        self.chain, self.options = context.chain, options
        self.label_index, self.origins = context.label_index, context.origins
        self.prices, self.trusted = context.prices, context.prices.assets.trusted
        self.earlier_signals = context.earlier_signals
        self.storage, self._rollback_limit = context.storage, context.rollback_limit
        self.stores: dict[str, Store] = {}
        """All that the rule remembers. The rule stage saves it, restores it and rolls it back."""

    @abstractmethod
    def inspect(self, batch: DecodedBatch) -> Iterable[RuleSignal]:
        """Return the batch's signals in chain order. If it raises, a coverage gap says so."""

    def look_back(self, at: Moment) -> Iterable[RuleSignal]:
        """Return what new labels reveal of the blocks up to `at`, which is the latest."""
        return ()

    def add_map(
        self, name: str, key: type[_Key], value: type[_Value], *, keep_seconds: float | None = None
    ) -> UndoableMap[_Key, _Value]:
        """Add a map to the stores. It is saved by name, so new types need a new name.

        Give `keep_seconds` if the rule ignores an entry that was put longer ago than that.
        """
        store = UndoableMap(
            self.storage,
            f"{self.name}.{name}",
            key,
            value,
            capacity=self.options.max_entries,
            limit=self._rollback_limit,
            keep_seconds=keep_seconds,
        )
        self.stores[name] = store
        return store

    def signal(
        self,
        at: Moment,
        *,
        kind: str,
        phase: AttackPhase | None,
        severity: Severity,
        headline: str,
        reason: str,
        parties: Iterable[tuple[bytes | None, Role]],
        evidence: Sequence[Evidence],
        correlation_keys: Sequence[str] = (),
        value_usd: float | None = None,
    ) -> RuleSignal:
        """Build a signal at the block of `at`. The fields are those of `RuleSignal`.

        The main suspect comes first: with that one cleared, the alerter drops the signal. Any other
        suspect that is cleared, or is a victim too, is not named as a suspect. Without correlation
        keys, the signal joins whatever shares a suspect, or a suspect's funder or creator.
        Without `value_usd`, the sum at stake is the worth of the first evidence.
        """
        named = [(address, role) for address, role in dict.fromkeys(parties) if address]
        innocent = {address for address, role in named if role in (Role.VICTIM, Role.IMPERSONATED)}
        innocent |= {
            address
            for address, _ in named[1:]
            if address != named[0][0]
            and self.label_index.standing(address, at.time) is LabelKind.BENIGN
        }
        roles = []
        for place, (address, role) in enumerate(named):
            if role is Role.SUSPECT and place and address in self.label_index.watched:
                # Its owner must be told, so it is named, but as no suspect.
                if not any(other == address and it is not role for other, it in named):
                    roles.append((to_hex(address), Role.SERVICE))
            elif role is not Role.SUSPECT or address not in innocent:
                is_service = place > 0 and self.label_index.is_service(address, at.time)
                roles.append((to_hex(address), Role.SERVICE if is_service else role))
        return RuleSignal(
            detector=self.name,
            kind=kind,
            phase=phase,
            severity=severity,
            headline=headline,
            reason=reason,
            parties=tuple(roles[:MAX_PARTIES]),
            evidence=tuple(evidence[:MAX_EVIDENCE]),
            block_number=at.block,
            block_timestamp=at.time,
            correlation_keys=tuple(correlation_keys),
            value_usd=sum(cited.value_usd for cited in evidence[:1])
            if value_usd is None
            else value_usd,
        )

    def is_real(self, flow: Flow) -> bool:
        """Return False for what an unknown token logs of an account that took no part in it."""
        return flow.asset in self.trusted or flow.sender in (flow.actor, flow.called)

    def cite(self, flow: Flow, name: str = "transfer") -> Evidence:
        """Return a flow as evidence."""
        cited = self.cite_event(flow, name, flow.asset, (flow.sender, flow.recipient), flow.value)
        if flow.kind is FlowKind.NFT:
            return replace(cited, amount_text=f"NFT {flow.value} of {cited.asset}", value_usd=0)
        return cited

    def cite_event(
        self, at: Event, name: str, asset: bytes, ends: tuple[bytes, bytes], value: int = 0
    ) -> Evidence:
        """Return an event as evidence, in the form of a flow from the first end to the second."""
        cited = CitedFlow(
            transaction_hash=to_hex(at.hash) if at.hash else None,
            block_number=at.block,
            block_timestamp=at.time,
            from_address=to_hex(ends[0]),
            to_address=to_hex(ends[1]),
            value_wei=value,
        )
        # An approval moves nothing, and is often for more than exists.
        is_approval = name == "approval"
        text = "unlimited" if is_approval and value >= _UNLIMITED else self.amount(asset, value)
        dollars = None if is_approval else self.prices.dollars(asset, value, at)
        return Evidence(name, asset_name(self.chain, asset), cited, text, dollars or 0)

    def amount(self, asset: bytes, units: int) -> str:
        """Format an amount for a signal's reason."""
        return self.prices.assets.in_words(asset, units)
