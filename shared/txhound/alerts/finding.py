"""A finding: what is reported of an incident, before it is worded as OCSF or drawn in a report."""

import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from operator import attrgetter
from typing import TypeAlias

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, ModelSignal, Role, RuleSignal
from txhound.chain.networks import NETWORKS, Chain
from txhound.labels.label import Claim, Label

Signal: TypeAlias = ModelSignal | RuleSignal

# Consumers store finding ids, so this must never change.
_FINDING_NAMESPACE = uuid.UUID("6f0f5c0e-3f0b-4c57-9a55-7d1f0d6b8a21")
_INNOCENT = {Role.VICTIM, Role.IMPERSONATED}


def finding_uid(chain: Chain, detector: str, subject: str) -> str:
    """Return the id of a finding, which depends on no score, bundle or clock."""
    return str(uuid.uuid5(_FINDING_NAMESPACE, f"{NETWORKS[chain].chain_id}:{detector}:{subject}"))


class RevisionCause(StrEnum):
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
        """Whether it closes the finding. Its value is then the alert's `closure_reason`."""
        return self in (
            RevisionCause.ORPHANED,
            RevisionCause.CLEARED,
            RevisionCause.MERGED,
            RevisionCause.WITHDRAWN,
        )


@dataclass(frozen=True)
class Finding:
    """One revision of a finding. Each revision is complete, and replaces those before it."""

    uid: str
    chain: Chain
    severity: Severity
    bundle_version: str
    model_signals: tuple[ModelSignal, ...] = ()
    rule_signals: tuple[RuleSignal, ...] = ()
    """In block order, as are `model_signals`. There is at least one of either."""
    omitted: int = 0
    """How many older signals no longer fit."""
    value_usd: float = 0
    """The sum at stake, or 0 if that is not known."""
    watched: tuple[str, ...] = ()
    revision: int = 0
    """1 when the finding is raised, and one more with each later alert on it."""
    cause: RevisionCause = RevisionCause.RAISED
    merged_into: str | None = None
    labels: Mapping[str, Sequence[Claim]] = field(default_factory=dict, compare=False)
    """What lists and settings say of the addresses in it. A new name alone is no new revision."""
    decision: Label | None = field(default=None, compare=False)
    """The analyst's verdict or withdrawal that closed it, if one did."""

    @property
    def watched_groups(self) -> list[str]:
        claims = (claim for address in self.watched for claim in self.labels.get(address, ()))
        return sorted({group for claim in claims for group in claim.groups})

    @property
    def signals(self) -> list[Signal]:
        """All signals, the most severe first. Among equals, rules lead, and then the latest."""
        signals: list[Signal] = [*reversed(self.rule_signals), *reversed(self.model_signals)]
        return sorted(signals, key=lambda signal: -signal.severity)

    @property
    def top_model_signal(self) -> ModelSignal | None:
        """The model signal with the highest score."""
        return max(self.model_signals, key=attrgetter("score"), default=None)

    @property
    def block_number(self) -> int:
        return max(signal.block_number for signal in self._latest)

    @property
    def block_timestamp(self) -> int:
        return max(signal.block_timestamp for signal in self._latest)

    @property
    def first_timestamp(self) -> int:
        """The time of the earliest evidence or activity."""
        cited = (
            e.transfer.block_timestamp for signal in self.rule_signals for e in signal.evidence
        )
        active = (signal.activity.first_timestamp for signal in self.model_signals)
        return min(self.block_timestamp, *cited, *active, self.signals[0].block_timestamp)

    @property
    def detectors(self) -> list[str]:
        return list(dict.fromkeys(name for signal in self.signals for name in types_of(signal)))

    @property
    def phases(self) -> list[AttackPhase]:
        reached = {signal.phase for signal in self.rule_signals}
        return [phase for phase in AttackPhase if phase in reached]

    @property
    def suspects(self) -> list[str]:
        return [address for address, roles in self.parties.items() if Role.SUSPECT in roles]

    @property
    def parties(self) -> dict[str, list[Role]]:
        """The roles of each address, in the order of `signals`. A victim is never a suspect too."""
        roles: defaultdict[str, set[Role]] = defaultdict(set)
        subjects_by_key: defaultdict[str, set[str]] = defaultdict(set)
        for signal in self.signals:
            for address, role in _parties(signal):
                roles[address].add(role)
            for key in signal.correlation_keys:
                subjects_by_key[key].add(signal.subject)
        for key, subjects in subjects_by_key.items():
            if len(subjects) > 1 and key.startswith("0x") and key not in roles:
                roles[key].add(Role.FUNDER)
        return {
            address: [r for r in Role if r in own and not (r is Role.SUSPECT and own & _INNOCENT)]
            for address, own in roles.items()
        }

    @property
    def _latest(self) -> tuple[Signal, ...]:
        return (*self.model_signals[-1:], *self.rule_signals[-1:])


def types_of(signal: Signal) -> tuple[str, ...]:
    """Return the names under which alerts list a signal's detector."""
    return signal.detector, *(signal.also_types if isinstance(signal, RuleSignal) else ())


def _parties(signal: Signal) -> list[tuple[str, Role]]:
    if isinstance(signal, RuleSignal):
        return list(signal.parties)
    tokens = (
        [signal.suspect, *(token.address for token in signal.token.related)] if signal.token else []
    )
    return [(signal.suspect, Role.SUSPECT), *((token, Role.CONTRACT) for token in tokens)]
