"""Each finding as the page's script takes it: the latest revision, with amounts put in words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from txhound.alerts.finding import Finding, TokenCase, Transfer
from txhound.chain.amounts import format_coins, format_wei
from txhound.chain.networks import NETWORKS

_LARGEST_IN_FULL = 10**12


@dataclass(frozen=True)
class Case:
    latest: Finding
    first_alert_timestamp: int


def gather_cases(findings: Sequence[Finding]) -> list[Case]:
    """One case per finding, the gravest first. `findings` are in the order raised."""
    cases: dict[str, Case] = {}
    for finding in findings:
        case = cases.setdefault(finding.uid, Case(finding, finding.block_timestamp))
        if finding.revision > case.latest.revision:
            cases[finding.uid] = replace(case, latest=finding)
    return sorted(cases.values(), key=lambda case: (-case.latest.severity, -case.latest.score))


def case_data(case: Case) -> dict[str, Any]:
    """Lists stand in for objects where keys would be repeated for every neighbour."""
    finding, activity = case.latest, case.latest.activity
    transfers = sorted(finding.transfers, key=lambda transfer: transfer.block_number)
    return {
        "suspect": finding.suspect,
        "detector": finding.detector,
        "revision": finding.revision,
        "severity": finding.severity.value,
        "score": round(float(finding.score), 4),
        "models": [(model, round(float(score), 4)) for model, score in finding.model_scores],
        "reasons": finding.reasons,
        "caveat": finding.caveat,
        "firstAlert": case.first_alert_timestamp,
        "lastAlert": finding.block_timestamp,
        "firstSeen": activity.first_timestamp,
        "senders": activity.distinct_senders,
        "evidence": [_evidence(transfer, finding) for transfer in transfers],
        **(_token_data(finding, finding.token) if finding.token else _wallet_data(finding)),
    }


def _wallet_data(finding: Finding) -> dict[str, Any]:
    activity, coin = finding.activity, NETWORKS[finding.chain].coin
    payers = [(n.address, n.paid_to_suspect) for n in finding.neighbours]
    payees = [(n.address, n.paid_by_suspect) for n in finding.neighbours]
    return {
        "received": _amount(activity.received, coin),
        "sent": _amount(activity.sent, coin),
        "payers": _flows(payers, activity.distinct_senders, activity.received, "sender", coin),
        "payees": _flows(payees, activity.distinct_recipients, activity.sent, "recipient", coin),
    }


def _token_data(finding: Finding, token: TokenCase) -> dict[str, Any]:
    related = [
        (
            contract.address,
            round(contract.weight, 4),
            contract.shared_wallets,
            contract.same_creator,
        )
        for contract in token.related
    ]
    return {"token": {"transfers": finding.activity.payments_in, "related": related}}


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


def _evidence(transfer: Transfer, finding: Finding) -> tuple[object, ...]:
    place = transfer.transaction_hash, transfer.block_number, transfer.block_timestamp
    sender, recipient, value = transfer.from_address, transfer.to_address, transfer.value_wei
    if finding.token:
        amount = f"{value:,}" if value < _LARGEST_IN_FULL else f"{value:.3g}"
        return (*place, sender, recipient, amount, str(value))
    incoming = recipient == finding.suspect
    amount = format_wei(value, NETWORKS[finding.chain].coin)
    return (*place, incoming, sender if incoming else recipient, amount)
