"""What txhound has to say about an actor, before it is worded as OCSF or drawn in a report."""

import uuid
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from typing import TypeAlias

from txhound.alerts.flag import Flag
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, Signal, Stage
from txhound.chain.networks import NETWORKS, Chain

Lead: TypeAlias = Flag | Signal

# Consumers store finding ids, so this must never change.
_FINDING_NAMESPACE = uuid.UUID("6f0f5c0e-3f0b-4c57-9a55-7d1f0d6b8a21")
_INNOCENT = {Role.VICTIM, Role.IMPERSONATED}


def finding_uid(chain: Chain, detector: str, subject: str) -> str:
    return str(uuid.uuid5(_FINDING_NAMESPACE, f"{NETWORKS[chain].chain_id}:{detector}:{subject}"))


class Turn(StrEnum):
    """Why a revision was sent."""

    RAISED = "raised"
    """The finding is new, or has grown."""
    REOPENED = "reopened"
    RESTATED = "restated"
    """A reorg removed the blocks of the last update, and the finding stands on earlier ones."""
    RELABELLED = "relabelled"
    """A label cleared one of its suspects, or no longer does."""
    ORPHANED = "reorg"
    CLEARED = "verdict"
    MERGED = "merged"
    WITHDRAWN = "withdrawn"
    """Later blocks showed that it was innocent."""

    @property
    def closes(self) -> bool:
        """Its value is then the closure's reason."""
        return self in (Turn.ORPHANED, Turn.CLEARED, Turn.MERGED, Turn.WITHDRAWN)


@dataclass(frozen=True)
class Finding:
    """One revision of a finding. Each revision is complete, and replaces those before it."""

    uid: str
    chain: Chain
    severity: Severity
    bundle_version: str
    flags: tuple[Flag, ...] = ()
    signals: tuple[Signal, ...] = ()
    """In block order, as are `flags`. There is at least one of either."""
    omitted: int = 0
    """Older signals and flags that no longer fit."""
    watched: tuple[str, ...] = ()
    revision: int = 0
    """1 when the finding is raised, and one more each time that anything is said of it."""
    turn: Turn = Turn.RAISED
    merged_into: str | None = None

    @property
    def leads(self) -> list[Lead]:
        """The gravest first. Among equals, rules come before models, and the latest first."""
        leads: list[Lead] = [*reversed(self.signals), *reversed(self.flags)]
        return sorted(leads, key=lambda lead: -lead.severity)

    @property
    def flag(self) -> Flag | None:
        """The one with the highest score."""
        return max(self.flags, key=attrgetter("score"), default=None)

    @property
    def block_number(self) -> int:
        return max(lead.block_number for lead in self._latest)

    @property
    def block_timestamp(self) -> int:
        return max(lead.block_timestamp for lead in self._latest)

    @property
    def first_timestamp(self) -> int:
        cited = (e.transfer.block_timestamp for signal in self.signals for e in signal.evidence)
        active = (flag.activity.first_timestamp for flag in self.flags)
        return min(self.block_timestamp, *cited, *active, self.leads[0].block_timestamp)

    @property
    def detectors(self) -> list[str]:
        return list(dict.fromkeys(lead.detector for lead in self.leads))

    @property
    def stages(self) -> list[Stage]:
        reached = {signal.stage for signal in self.signals}
        return [stage for stage in Stage if stage in reached]

    @property
    def suspects(self) -> list[str]:
        return [address for address, roles in self.parties.items() if Role.SUSPECT in roles]

    @property
    def parties(self) -> dict[str, list[Role]]:
        """Those of the gravest lead first. A victim of anything in it is a suspect of nothing."""
        roles: defaultdict[str, set[Role]] = defaultdict(set)
        tied: defaultdict[str, set[str]] = defaultdict(set)
        for lead in self.leads:
            for address, role in _parties(lead):
                roles[address].add(role)
            for tie in lead.ties:
                tied[tie].add(lead.subject)
        for tie, subjects in tied.items():
            if len(subjects) > 1 and tie.startswith("0x") and tie not in roles:
                roles[tie].add(Role.FUNDER)
        return {
            address: [r for r in Role if r in own and not (r is Role.SUSPECT and own & _INNOCENT)]
            for address, own in roles.items()
        }

    @property
    def _latest(self) -> tuple[Lead, ...]:
        return (*self.flags[-1:], *self.signals[-1:])


def _parties(lead: Lead) -> list[tuple[str, Role]]:
    if isinstance(lead, Signal):
        return list(lead.parties)
    tokens = [lead.suspect, *(it.address for it in lead.token.related)] if lead.token else []
    return [(lead.suspect, Role.SUSPECT), *((token, Role.CONTRACT) for token in tokens)]
