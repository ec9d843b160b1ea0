"""Each finding as the page's script takes it: the latest revision, with amounts put in words."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from txhound.alerts.finding import Finding, RevisionCause
from txhound.alerts.ocsf import evidence_of
from txhound.alerts.signal import CitedFlow, Evidence, ModelSignal, Role, TokenEvidence
from txhound.alerts.wording import text_of
from txhound.chain.addresses import parse_address
from txhound.chain.amounts import format_coins, format_wei
from txhound.chain.assets import ASSETS, NATIVE, amount_in_words
from txhound.chain.networks import NETWORKS, Chain

_LARGEST_IN_FULL = 10**12
# An unlimited approval is for more than exists of any asset.
_LARGEST_AMOUNT = 10**30


@dataclass(frozen=True)
class ReportFinding:
    latest: Finding
    first_alert_timestamp: int
    parties: dict[str, list[Role]] = field(default_factory=dict)
    """With those of the observations that the latest revision no longer has room for."""

    @property
    def score(self) -> float:
        """A rule's finding comes before a model's of the same severity."""
        return (
            1 if self.latest.rule_signals else max(flag.score for flag in self.latest.model_signals)
        )


class ReportFindings:
    """Keeps the latest revision of each finding that is open. Give them in the order raised."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self._cases: dict[str, ReportFinding] = {}
        self.add(findings)

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            case = self._cases.setdefault(
                finding.uid, ReportFinding(finding, finding.block_timestamp)
            )
            self._cases[finding.uid] = replace(case, latest=finding)
            if finding.cause in (RevisionCause.RELABELLED, RevisionCause.RESTATED):
                case.parties.clear()
            case.parties.update(finding.parties)
            if heir := self._cases.get(finding.merged_into or ""):
                for address, roles in case.parties.items():
                    heir.parties.setdefault(address, roles)
            if finding.cause.closes:
                del self._cases[finding.uid]

    def gravest_first(self) -> list[ReportFinding]:
        return sorted(self._cases.values(), key=lambda case: (-case.latest.severity, -case.score))


def case_data(case: ReportFinding) -> dict[str, Any]:
    """Lists stand in for objects where keys would be repeated for every neighbour."""
    finding, flag = case.latest, case.latest.top_model_signal
    return {
        "suspect": [*finding.suspects, *finding.parties][0],
        "detectors": finding.detectors,
        "revision": finding.revision,
        "severity": finding.severity.value,
        "score": round(flag.score, 4) if flag else None,
        "firstAlert": case.first_alert_timestamp,
        "lastAlert": finding.block_timestamp,
        "firstSeen": finding.first_timestamp,
        **(_flag_data(flag, finding) if flag and len(finding.signals) == 1 else _incident(case)),
    }


def _incident(case: ReportFinding) -> dict[str, Any]:
    finding, text = case.latest, text_of(case.latest)
    cited = sorted(evidence_of(finding), key=lambda evidence: evidence.transfer.block_number)
    return {
        "reasons": text.reasons,
        "caveat": " ".join(text.caveats),
        "evidence": [_cited(evidence, finding.chain) for evidence in cited],
        "incident": {
            "title": text.title,
            "stages": finding.phases,
            "parties": list(case.parties.items()),
            "watched": finding.watched,
            "omitted": finding.omitted,
        },
    }


def _flag_data(flag: ModelSignal, finding: Finding) -> dict[str, Any]:
    transfers = sorted(flag.transfers, key=lambda transfer: transfer.block_number)
    coin = NETWORKS[finding.chain].coin
    return {
        "models": [(model, round(score, 4)) for model, score in flag.model_scores],
        "reasons": flag.reasons,
        "caveat": flag.caveat,
        "senders": flag.activity.distinct_senders,
        "evidence": [_evidence(transfer, flag, coin) for transfer in transfers],
        **(_token_data(flag, flag.token) if flag.token else _wallet_data(flag, coin)),
    }


def _wallet_data(flag: ModelSignal, coin: str) -> dict[str, Any]:
    activity = flag.activity
    payers = [(n.address, n.paid_to_suspect) for n in flag.neighbours]
    payees = [(n.address, n.paid_by_suspect) for n in flag.neighbours]
    return {
        "received": _amount(activity.received, coin),
        "sent": _amount(activity.sent, coin),
        "payers": _flows(payers, activity.distinct_senders, activity.received, "sender", coin),
        "payees": _flows(payees, activity.distinct_recipients, activity.sent, "recipient", coin),
    }


def _token_data(flag: ModelSignal, token: TokenEvidence) -> dict[str, Any]:
    related = [
        (
            contract.address,
            round(contract.weight, 4),
            contract.shared_wallets,
            contract.same_creator,
        )
        for contract in token.related
    ]
    return {"token": {"transfers": flag.activity.payments_in, "related": related}}


def _amount(coins: float, coin: str) -> tuple[float, str]:
    return float(f"{coins:.6g}"), format_coins(coins, coin)


def _flows(
    parties: list[tuple[str, float]], distinct: int, total: float, noun: str, coin: str
) -> list[tuple[str, float, str]]:
    """One side of the picture: the named parties, largest first, then the rest as one."""
    flows = sorted((party for party in parties if party[1] > 0), key=lambda party: -party[1])
    others = distinct - len(flows)
    if others > 0:
        name = f"{others:,} {'more ' if flows else ''}{noun}{'s' if others > 1 else ''}"
        flows.append((name, max(total - sum(coins for _, coins in flows), 0.0)))
    return [(name, *_amount(coins, coin)) for name, coins in flows]


def _place(transfer: CitedFlow) -> tuple[object, ...]:
    return transfer.transaction_hash, transfer.block_number, transfer.block_timestamp


def _base_units(value: int) -> str:
    return f"{value:,}" if value < _LARGEST_IN_FULL else f"{value:.3g}"


def _evidence(transfer: CitedFlow, flag: ModelSignal, coin: str) -> tuple[object, ...]:
    sender, recipient, value = transfer.from_address, transfer.to_address, transfer.value_wei
    if flag.token:
        return (*_place(transfer), sender, recipient, _base_units(value), str(value))
    incoming = recipient == flag.suspect
    return (*_place(transfer), incoming, sender if incoming else recipient, format_wei(value, coin))


def _cited(evidence: Evidence, chain: Chain) -> tuple[object, ...]:
    transfer, value = evidence.transfer, evidence.transfer.value_wei
    asset = parse_address(evidence.asset) if evidence.asset.startswith("0x") else NATIVE
    is_known = asset in ASSETS[chain] and value < _LARGEST_AMOUNT
    amount = amount_in_words(chain, asset, value) if is_known else f"{_base_units(value)} units"
    parties = transfer.from_address, transfer.to_address
    return (*_place(transfer), *parties, amount, evidence.name, evidence.asset)
