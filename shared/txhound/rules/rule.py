"""What a rule is, what it may use, and how it words what it finds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from txhound.alerts.flag import Transfer
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Evidence, Role, Signal, Stage
from txhound.chain.addresses import to_hex
from txhound.chain.assets import amount_in_words, asset_name
from txhound.chain.networks import Chain
from txhound.labels.kinds import Kind
from txhound.labels.roster import Roster
from txhound.memory import Memory
from txhound.rules.blocks import Blocks, Log
from txhound.rules.moves import Move
from txhound.rules.origins.keeper import Origins
from txhound.stages import Stateful

MOST_PARTIES = 8
MOST_EVIDENCE = 8


class Options(BaseModel):
    """The table `[rules.NAME]` of the settings. A rule adds its own fields in a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    enabled: bool = True
    max_entries: int = Field(200_000, ge=1)
    """For each of the things that the rule remembers."""


@dataclass(frozen=True)
class Context:
    chain: Chain
    roster: Roster
    origins: Origins
    undo_blocks: int


@dataclass
class Holdings:
    """A rule's whole state, by name. The rule stage saves it, restores it and rolls it back."""

    memories: dict[str, Memory[Any, Any]] = field(default_factory=dict)
    tables: dict[str, Stateful] = field(default_factory=dict)


_Options = TypeVar("_Options", bound=Options)
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Rule(ABC, Generic[_Options]):
    """What it finds in a block may depend on that block and earlier ones, but not on the batch."""

    name: ClassVar[str]
    options_type: ClassVar[type[Options]] = Options

    def __init__(self, context: Context, options: _Options) -> None:
        self.chain, self.roster, self.origins = context.chain, context.roster, context.origins
        self.options = options
        self.holdings = Holdings()

    @abstractmethod
    def inspect(self, blocks: Blocks) -> Iterable[Signal]:
        """In the order of the chain. It must not raise, whatever a contract logs."""

    def memory(self, name: str, key: type[_Key], value: type[_Value]) -> Memory[_Key, _Value]:
        """Snapshots hold it under this name, so a change of types needs a new name."""
        self.holdings.memories[name] = memory = Memory(key, value, self.options.max_entries)
        return memory

    def signal(
        self,
        at: Move | Log,
        *,
        kind: str,
        stage: Stage | None,
        severity: Severity,
        headline: str,
        reason: str,
        parties: Iterable[tuple[bytes | None, Role]],
        evidence: Sequence[Evidence],
        ties: Sequence[str] = (),
    ) -> Signal:
        """The main suspect comes first: with that one cleared, the alerter drops the signal.

        Any other suspect that is cleared, or is a victim too, is not named as a suspect.
        Without `ties`, it joins whatever shares a suspect, or a suspect's funder or creator.
        """
        named = [(address, role) for address, role in dict.fromkeys(parties) if address]
        innocent = {address for address, role in named if role in (Role.VICTIM, Role.IMPERSONATED)}
        innocent |= {
            address
            for address, _ in named[1:]
            if address != named[0][0] and self.roster.standing(address, at.time) is Kind.BENIGN
        }
        roles = [
            (to_hex(address), Role.SERVICE if is_service else role)
            for place, (address, role) in enumerate(named)
            for is_service in [place > 0 and self.roster.is_service(address, at.time)]
            if role is not Role.SUSPECT or address not in innocent
        ]
        return Signal(
            *(self.name, kind, stage, severity, headline, reason),
            tuple(roles[:MOST_PARTIES]),
            tuple(evidence[:MOST_EVIDENCE]),
            *(at.block, at.time),
            tuple(ties),
        )

    def cite(self, move: Move, name: str = "transfer") -> Evidence:
        return self.cite_event(move, name, move.asset, move.sender, move.recipient, move.value)

    def cite_event(
        self, at: Move | Log, name: str, asset: bytes, source: bytes, target: bytes, value: int = 0
    ) -> Evidence:
        hashed, parties = at.hash and to_hex(at.hash), (to_hex(source), to_hex(target))
        transfer = Transfer(hashed or None, at.block, at.time, *parties, value)
        return Evidence(name, asset_name(self.chain, asset), transfer)

    def amount(self, asset: bytes, units: int) -> str:
        return amount_in_words(self.chain, asset, units)
