"""What a rule is, what it may use, and how it words what it finds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, CitedFlow, Evidence, Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.assets import amount_in_words, asset_name
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.chain.logs import Log
from txhound.chain.networks import Chain
from txhound.labels.index import LabelIndex
from txhound.labels.kinds import LabelKind
from txhound.rules.origins.keeper import OriginTable
from txhound.state.map import UndoableMap
from txhound.state.store import RollbackLimit, Store

MAX_PARTIES = 8
MAX_EVIDENCE = 8


class RuleOptions(BaseModel):
    """The table `[rules.NAME]` of the settings. A rule adds its own fields in a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    enabled: bool = True
    max_entries: int = Field(200_000, ge=1)
    """For each of the things that the rule remembers."""


@dataclass(frozen=True)
class RuleContext:
    chain: Chain
    label_index: LabelIndex
    origins: OriginTable
    undo_blocks: int
    rollback_limit: RollbackLimit
    earlier_signals: Sequence[RuleSignal]
    """What the rules that are registered earlier found in the present batch, in block order."""


_Options = TypeVar("_Options", bound=RuleOptions)
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Rule(ABC, Generic[_Options]):
    """What it finds in a block may depend on that block and earlier ones, but not on the batch."""

    name: ClassVar[str]
    options_type: ClassVar[type[RuleOptions]] = RuleOptions

    def __init__(self, context: RuleContext, options: _Options) -> None:
        self.chain, self.label_index, self.origins = (
            context.chain,
            context.label_index,
            context.origins,
        )
        self.options, self.earlier_signals = options, context.earlier_signals
        self._rollback_limit = context.rollback_limit
        self.stores: dict[str, Store] = {}
        """All that the rule remembers. The rule stage saves it, restores it and rolls it back."""

    @abstractmethod
    def inspect(self, batch: DecodedBatch) -> Iterable[RuleSignal]:
        """In the order of the chain. It must not raise, whatever a contract logs."""

    def memory(self, name: str, key: type[_Key], value: type[_Value]) -> UndoableMap[_Key, _Value]:
        """Snapshots hold it under this name, so a change of types needs a new name."""
        memory = UndoableMap(key, value, self.options.max_entries, self._rollback_limit)
        self.stores[name] = memory
        return memory

    def signal(
        self,
        at: Flow | Log,
        *,
        kind: str,
        phase: AttackPhase | None,
        severity: Severity,
        headline: str,
        reason: str,
        parties: Iterable[tuple[bytes | None, Role]],
        evidence: Sequence[Evidence],
        correlation_keys: Sequence[str] = (),
    ) -> RuleSignal:
        """The main suspect comes first: with that one cleared, the alerter drops the signal.

        Any other suspect that is cleared, or is a victim too, is not named as a suspect.
        Without `ties`, it joins whatever shares a suspect, or a suspect's funder or creator.
        """
        named = [(address, role) for address, role in dict.fromkeys(parties) if address]
        innocent = {address for address, role in named if role in (Role.VICTIM, Role.IMPERSONATED)}
        innocent |= {
            address
            for address, _ in named[1:]
            if address != named[0][0]
            and self.label_index.standing(address, at.time) is LabelKind.BENIGN
        }
        roles = [
            (to_hex(address), Role.SERVICE if is_service else role)
            for place, (address, role) in enumerate(named)
            for is_service in [place > 0 and self.label_index.is_service(address, at.time)]
            if role is not Role.SUSPECT or address not in innocent
        ]
        return RuleSignal(
            *(self.name, kind, phase, severity, headline, reason),
            tuple(roles[:MAX_PARTIES]),
            tuple(evidence[:MAX_EVIDENCE]),
            *(at.block, at.time),
            tuple(correlation_keys),
        )

    def cite(self, flow: Flow, name: str = "transfer") -> Evidence:
        return self.cite_event(flow, name, flow.asset, flow.sender, flow.recipient, flow.value)

    def cite_event(
        self, at: Flow | Log, name: str, asset: bytes, source: bytes, target: bytes, value: int = 0
    ) -> Evidence:
        hashed, parties = at.hash and to_hex(at.hash), (to_hex(source), to_hex(target))
        transfer = CitedFlow(hashed or None, at.block, at.time, *parties, value)
        return Evidence(name, asset_name(self.chain, asset), transfer)

    def amount(self, asset: bytes, units: int) -> str:
        return amount_in_words(self.chain, asset, units)
