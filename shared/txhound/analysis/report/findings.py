"""Collects a scan's open findings, and turns each into the data that the report's script shows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from txhound.alerts.finding import Finding, RevisionCause
from txhound.alerts.ocsf import evidence_of
from txhound.alerts.signal import CitedFlow, Evidence, ModelSignal, Role, TokenEvidence
from txhound.alerts.wording import amount_of, name_in, text_of
from txhound.chain.amounts import format_coins, format_count, format_wei
from txhound.chain.networks import NETWORKS, Chain

_LARGEST_IN_FULL = 10**12


@dataclass(frozen=True)
class ReportFinding:
    """The latest revision of a finding, with what the report needs of the earlier ones."""

    latest: Finding
    first_alert_timestamp: int
    parties: dict[str, list[Role]] = field(default_factory=dict)
    """Includes the parties of signals that the latest revision no longer has room for."""

    @property
    def score(self) -> float:
        """The sort key within a severity, which puts a rule's finding before a model's."""
        latest = self.latest
        return 1 if latest.rule_signals else max(signal.score for signal in latest.model_signals)


class ReportFindings:
    """Keeps the latest revision of each open finding. Add them in the order they were raised."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self._open: dict[str, ReportFinding] = {}
        self.add(findings)

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            entry = self._open.get(finding.uid) or ReportFinding(finding, finding.block_timestamp)
            self._open[finding.uid] = replace(entry, latest=finding)
            if finding.cause in (RevisionCause.RELABELLED, RevisionCause.RESTATED):
                entry.parties.clear()
            entry.parties.update(finding.parties)
            if merged := self._open.get(finding.merged_into or ""):
                for address, roles in entry.parties.items():
                    merged.parties.setdefault(address, roles)
            if finding.cause.closes:
                del self._open[finding.uid]

    def most_severe_first(self) -> list[ReportFinding]:
        return sorted(self._open.values(), key=lambda entry: (-entry.latest.severity, -entry.score))


def finding_data(entry: ReportFinding) -> dict[str, Any]:
    """Return a finding for the script. Repeated items are lists, as keys would bloat the page."""
    finding, signal = entry.latest, entry.latest.top_model_signal
    is_alone = len(finding.signals) == 1
    return {
        "suspect": [*finding.suspects, *finding.parties, ""][0],
        "detectors": finding.detectors,
        "revision": finding.revision,
        "dollars": round(finding.value_usd, 2),
        "severity": finding.severity.value,
        "score": round(signal.score, 4) if signal else None,
        "firstAlert": entry.first_alert_timestamp,
        "lastAlert": finding.block_timestamp,
        "firstSeen": finding.first_timestamp,
        **(_model_data(signal, finding) if signal and is_alone else _incident_data(entry)),
    }


def _incident_data(entry: ReportFinding) -> dict[str, Any]:
    finding, text = entry.latest, text_of(entry.latest)
    cited = sorted(evidence_of(finding), key=lambda evidence: evidence.transfer.block_number)
    return {
        "reasons": text.reasons,
        "caveat": " ".join(text.caveats),
        "evidence": [_incident_evidence(evidence, finding.chain) for evidence in cited],
        "incident": {
            "title": text.title,
            "phases": finding.phases,
            "parties": list(entry.parties.items()),
            "watched": finding.watched,
            "omitted": finding.omitted,
            "names": {
                it: name for it in entry.parties if (name := name_in(finding.labels.get(it, ())))
            },
        },
    }


def _model_data(signal: ModelSignal, finding: Finding) -> dict[str, Any]:
    flows = sorted(signal.transfers, key=lambda flow: flow.block_number)
    coin = NETWORKS[finding.chain].coin
    return {
        "models": [(model, round(score, 4)) for model, score in signal.model_scores],
        "reasons": signal.reasons,
        "caveat": signal.caveat,
        "senders": signal.activity.distinct_senders,
        "evidence": [_model_evidence(flow, signal, coin) for flow in flows],
        **(_token_data(signal, signal.token) if signal.token else _wallet_data(signal, coin)),
    }


def _wallet_data(signal: ModelSignal, coin: str) -> dict[str, Any]:
    activity = signal.activity
    payers = [(party.address, party.paid_to_suspect) for party in signal.neighbours]
    payees = [(party.address, party.paid_by_suspect) for party in signal.neighbours]
    return {
        "received": _amount(activity.received, coin),
        "sent": _amount(activity.sent, coin),
        "payers": _arrows(payers, activity.distinct_senders, activity.received, "sender", coin),
        "payees": _arrows(payees, activity.distinct_recipients, activity.sent, "recipient", coin),
    }


def _token_data(signal: ModelSignal, token: TokenEvidence) -> dict[str, Any]:
    related = [
        (other.address, round(other.weight, 4), other.shared_wallets, other.same_creator)
        for other in token.related
    ]
    return {"token": {"transfers": signal.activity.payments_in, "related": related}}


def _amount(coins: float, coin: str) -> tuple[float, str]:
    return float(f"{coins:.6g}"), format_coins(coins, coin)


def _arrows(
    parties: list[tuple[str, float]], distinct: int, total: float, noun: str, coin: str
) -> list[tuple[str, float, str]]:
    """Return one side of the picture: the named parties, largest first, then the rest as one."""
    flows = sorted((party for party in parties if party[1] > 0), key=lambda party: -party[1])
    others = distinct - len(flows)
    if others > 0:
        name = format_count(others, f"more {noun}" if flows else noun)
        flows.append((name, max(total - sum(coins for _, coins in flows), 0.0)))
    return [(name, *_amount(coins, coin)) for name, coins in flows]


def _location(flow: CitedFlow) -> tuple[object, ...]:
    return flow.transaction_hash, flow.block_number, flow.block_timestamp


def _base_units(value: int) -> str:
    return f"{value:,}" if value < _LARGEST_IN_FULL else f"{value:.3g}"


def _model_evidence(flow: CitedFlow, signal: ModelSignal, coin: str) -> tuple[object, ...]:
    sender, recipient, value = flow.from_address, flow.to_address, flow.value_wei
    if signal.token:
        return (*_location(flow), sender, recipient, _base_units(value), str(value))
    incoming = recipient == signal.suspect
    return (*_location(flow), incoming, sender if incoming else recipient, format_wei(value, coin))


def _incident_evidence(evidence: Evidence, chain: Chain) -> tuple[object, ...]:
    flow, amount = evidence.transfer, amount_of(evidence, chain)
    parties = flow.from_address, flow.to_address
    return (
        *_location(flow),
        *parties,
        amount,
        evidence.name,
        evidence.asset,
        round(evidence.value_usd, 2),
    )
