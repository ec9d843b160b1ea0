"""A finding as an OCSF Detection Finding. The format is public: see docs/alert-format.md."""

from collections import defaultdict
from typing import Any
from urllib.parse import quote

from txhound import __version__
from txhound.alerts import advice, wording
from txhound.alerts.finding import Finding, RevisionCause, finding_uid, types_of
from txhound.alerts.severity import Severity
from txhound.alerts.signal import GAP_DETECTOR, LIST_DETECTOR, Activity, Evidence, ModelSignal, Role
from txhound.chain.amounts import decimal_coins, exact_coins
from txhound.chain.clock import now_ms
from txhound.chain.networks import NETWORKS, WEI_PER_COIN, Chain, Network
from txhound.errors import printable
from txhound.labels.label import LabelKind
from txhound.settings import LOCAL_CONSOLE

OCSF_VERSION = "1.8.0"
FORMAT_VERSION = 1

_FINDINGS_CATEGORY = 2
_DETECTION_FINDING_CLASS = 2004
_CREATE = (1, "Create")
_UPDATE = (2, "Update")
_CLOSE = (3, "Close")
_RULE = (1, "Rule")
_LEARNING = (4, "Learning (ML/DL)")
_TARGET = (1, "Target")
_ACTOR = (2, "Actor")
_AFFECTED = (3, "Affected")
_RELATED = (4, "Related")
# A resource has one OCSF role, so the first of these that it has decides.
_OCSF_ROLES = {Role.VICTIM: _TARGET, Role.IMPERSONATED: _AFFECTED, Role.SUSPECT: _ACTOR}
# Scores agree across runners and devices to 1e-5, so further places would be noise.
_SCORE_PLACES = 4
_TOTAL_DIGITS = 7
_MAX_EVIDENCE = 300
_NO_ACTIVITY = Activity(0, 0, 0, 0, 0, 0, 0)


def replay_alert(finding: Finding, console: str = LOCAL_CONSOLE) -> dict[str, Any]:
    """Return the alert for a finding that was just raised in stored history."""
    return to_ocsf(finding, detected_at_ms=now_ms(), replay=True, console=console)


def to_ocsf(
    finding: Finding, *, detected_at_ms: int, replay: bool, console: str = LOCAL_CONSOLE
) -> dict[str, Any]:
    """Return a finding's alert. Its keys never vary, and only `processed_time` is from a clock."""
    network, signal, cause = NETWORKS[finding.chain], finding.top_model_signal, finding.cause
    scores = [signal.score for signal in finding.signals if signal.score is not None]
    score, text = _rounded(max(scores, default=0)), wording.text_of(finding)
    is_scored = signal or finding.signals[0].score is not None
    closed_by, closure_note = wording.decided_by(finding.decision)
    return {
        **envelope(finding.uid, finding.revision, finding.severity, detected_at_ms, cause),
        "confidence_score": round(score * 100) if is_scored else 100,
        "time": finding.block_timestamp * 1000 or detected_at_ms,
        "start_time": finding.first_timestamp * 1000,
        "message": text.message,
        "finding_info": {
            "uid": finding.uid,
            "title": text.title,
            "desc": text.description,
            "types": finding.detectors,
            "analytic": _analytic(finding),
            "src_url": finding_url(console, finding.uid),
        },
        "remediation": {"desc": advice.advice_on(finding)},
        "resources": _resources(finding, network),
        "evidences": [_evidence(evidence, finding.chain) for evidence in evidence_of(finding)],
        "unmapped": {
            **common_unmapped(finding.chain, finding.block_number, finding.revision, replay=replay),
            "closure_reason": cause.value if cause.closes else "",
            "closed_by": closed_by,
            "closure_note": closure_note,
            "merged_into": finding.merged_into or "",
            "stages": [phase.value for phase in finding.phases],
            "watched": list(finding.watched),
            "watched_groups": list(map(printable, finding.watched_groups)),
            "omitted": finding.omitted,
            "value_usd": _cents(finding.value_usd),
            "score": score,
            # A list, so that a new model adds no field to an index's mapping.
            "model_scores": [
                {"model": model, "score": _rounded(value)}
                for model, value in (signal.model_scores if signal else ())
            ],
            "reasons": text.reasons,
            "caveats": text.caveats,
            "activity": _activity(signal, network),
        },
    }


def finding_url(console: str, uid: str) -> str:
    """Return the link that opens a finding in the console at this address."""
    return f"{console}/#/findings/{quote(uid, safe='')}"


def evidence_of(finding: Finding) -> list[Evidence]:
    """Return a finding's evidence, that of its most severe signal first."""
    network, cited = NETWORKS[finding.chain], list[Evidence]()
    for signal in finding.signals:
        if not isinstance(signal, ModelSignal):
            cited += signal.evidence
        elif signal.token:
            cited += (Evidence("transfer", signal.suspect, flow) for flow in signal.transfers)
        else:
            for peer in signal.neighbours:
                flow, asset = peer.largest_transfer, peer.token or network.coin
                coins = peer.token_coins if peer.token else flow.value_wei / WEI_PER_COIN
                cited.append(
                    Evidence("transfer", asset, flow, value_usd=coins * signal.coin_dollars)
                )
    return list(dict.fromkeys(cited))[:_MAX_EVIDENCE]


def envelope(
    uid: str,
    revision: int,
    severity: Severity,
    detected_at_ms: int,
    cause: RevisionCause = RevisionCause.RAISED,
) -> dict[str, Any]:
    """Return the top-level fields that all kinds of alert share."""
    is_new, is_closed = revision == 1 or cause is RevisionCause.REOPENED, cause.closes
    activity_id, activity_name = _CLOSE if is_closed else _CREATE if is_new else _UPDATE
    return {
        "category_uid": _FINDINGS_CATEGORY,
        "category_name": "Findings",
        "class_uid": _DETECTION_FINDING_CLASS,
        "class_name": "Detection Finding",
        "activity_id": activity_id,
        "activity_name": activity_name,
        "type_uid": _DETECTION_FINDING_CLASS * 100 + activity_id,
        "type_name": f"Detection Finding: {activity_name}",
        "severity_id": severity.value,
        "severity": severity.name.title(),
        "is_alert": not is_closed,
        "metadata": {
            "version": OCSF_VERSION,
            "uid": f"{uid}:{revision}",
            "processed_time": detected_at_ms,
            "product": {"name": "txhound", "vendor_name": "txhound", "version": __version__},
        },
    }


def common_unmapped(
    chain: Chain, block_number: int, revision: int, *, replay: bool
) -> dict[str, Any]:
    """Return the fields under `unmapped` that all kinds of alert share."""
    return {
        "format_version": FORMAT_VERSION,
        "revision": revision,
        "replay": replay,
        "chain": chain,
        "chain_id": NETWORKS[chain].chain_id,
        "block_number": block_number,
    }


def _rounded(score: float) -> float:
    return round(float(score), _SCORE_PLACES)


def _cents(dollars: float) -> float:
    return round(float(dollars), 2)


def _resources(finding: Finding, network: Network) -> list[dict[str, Any]]:
    accusers: defaultdict[str, set[str]] = defaultdict(set)
    for signal in finding.signals:
        for suspect in signal.suspects:
            accusers[suspect].update(types_of(signal))
    lost: defaultdict[str, float] = defaultdict(float)
    for loss in (loss for signal in finding.rule_signals for loss in signal.losses):
        lost[loss.victim] += loss.value_usd
    related = {
        contract.address: {
            "weight": _rounded(contract.weight),
            "shared_wallets": contract.shared_wallets,
            "same_creator": contract.same_creator,
        }
        for signal in finding.model_signals
        for contract in (signal.token.related if signal.token else ())
    }
    return [
        {
            "uid": address,
            "type": "address",
            "name": wording.name_in(finding.labels.get(address, ())),
            "labels": [role.value for role in roles],
            **_ocsf_role(roles),
            "data": {
                "explorer_url": network.address_url(address),
                "detectors": sorted(accusers[address]) if "suspect" in roles else [],
                "lists": _lists(finding, address),
                **related.get(address, {}),
                **({"lost_usd": _cents(lost[address])} if address in lost else {}),
            },
        }
        for address, roles in finding.parties.items()
    ]


def _ocsf_role(roles: list[Role]) -> dict[str, Any]:
    role_id, name = next((it for role, it in _OCSF_ROLES.items() if role in roles), _RELATED)
    return {"role_id": role_id, "role": name}


def _lists(finding: Finding, address: str) -> list[str]:
    claims = finding.labels.get(address, ())
    return sorted({claim.source for claim in claims if claim.kind is not LabelKind.WATCH})


def _asset(signal: ModelSignal | None, network: Network) -> str:
    return signal.suspect if signal and signal.token else network.coin


def _analytic(finding: Finding) -> dict[str, Any]:
    most_severe = finding.signals[0]
    type_id, type_name = _RULE if most_severe.score is None else _LEARNING
    return {
        "name": most_severe.detector,
        "type_id": type_id,
        "type": type_name,
        "version": finding.bundle_version,
    }


def _evidence(evidence: Evidence, chain: Chain) -> dict[str, Any]:
    network = NETWORKS[chain]
    transfer, is_native = evidence.transfer, evidence.asset == network.coin
    if transfer.transaction_hash is None:
        url = network.block_url(transfer.block_number)
    else:
        url = network.transaction_url(transfer.transaction_hash)
    return {
        "name": evidence.name,
        "url": {"url_string": url},
        "data": {
            "transaction_hash": transfer.transaction_hash,
            "block_number": transfer.block_number,
            "block_time": transfer.block_timestamp * 1000,
            "from_address": transfer.from_address,
            "to_address": transfer.to_address,
            "asset": evidence.asset,
            # Transfers do not say how many decimals a token has.
            "amount": exact_coins(transfer.value_wei) if is_native else str(transfer.value_wei),
            "amount_wei": str(transfer.value_wei),
            "amount_text": wording.amount_of(evidence, chain),
            "value_usd": _cents(evidence.value_usd),
        },
    }


def _activity(signal: ModelSignal | None, network: Network) -> dict[str, Any]:
    activity = signal.activity if signal else _NO_ACTIVITY
    return {
        "asset": _asset(signal, network),
        "amount_received": decimal_coins(activity.received, _TOTAL_DIGITS),
        "amount_sent": decimal_coins(activity.sent, _TOTAL_DIGITS),
        "payments_in": activity.payments_in,
        "payments_out": activity.payments_out,
        "distinct_senders": activity.distinct_senders,
        "distinct_recipients": activity.distinct_recipients,
    }


def coverage_gap_alert(
    chain: Chain,
    first_block: int,
    last_block: int,
    cause: str,
    *,
    detected_at_ms: int,
    replay: bool,
    console: str = LOCAL_CONSOLE,
) -> dict[str, Any]:
    """Return the alert for a gap. Its `time` is that of detection, as the blocks' own are lost."""
    uid = finding_uid(chain, GAP_DETECTOR, f"{first_block}-{last_block}")
    title = (
        f"Blocks {first_block} to {last_block} of {NETWORKS[chain].title} were not fully examined"
    )
    head = envelope(uid, 1, Severity.MEDIUM, detected_at_ms)
    unmapped = common_unmapped(chain, last_block, 1, replay=replay)
    return _notice(head, GAP_DETECTOR, title, f"They were not read: {cause}.", unmapped, console)


def list_outage_alert(
    chain: Chain, name: str, since_ms: int, cause: str | None, console: str = LOCAL_CONSOLE
) -> dict[str, Any]:
    """Return the alert that a list cannot be refreshed or, with no `cause`, its closure."""
    uid = finding_uid(chain, LIST_DETECTOR, f"{name}:{since_ms}")
    revision, ending = (1, RevisionCause.RAISED) if cause else (2, RevisionCause.WITHDRAWN)
    head = envelope(uid, revision, Severity.HIGH, now_ms(), ending)
    unmapped = common_unmapped(chain, 0, revision, replay=False)
    unmapped["closure_reason"] = "" if cause else ending.value
    reason = "It has been refreshed since."
    if cause:
        reason = f"The addresses that it had are still in force. The cause: {printable(cause)}."
    return _notice(
        head, LIST_DETECTOR, f"The list {name} could not be refreshed", reason, unmapped, console
    )


def _notice(
    head: dict[str, Any],
    detector: str,
    title: str,
    reason: str,
    unmapped: dict[str, Any],
    console: str,
) -> dict[str, Any]:
    """Return an alert about txhound's own work, which names no address."""
    uid = head["metadata"]["uid"].rpartition(":")[0]
    return {
        **head,
        "time": head["metadata"]["processed_time"],
        "message": f"{title}. {reason}",
        "finding_info": {
            "uid": uid,
            "title": title,
            "desc": reason,
            "types": [detector],
            "src_url": finding_url(console, uid),
        },
        "remediation": {"desc": advice.ADVICE[detector] if head["is_alert"] else advice.CLOSED},
        "resources": [],
        "evidences": [],
        "unmapped": {**unmapped, "value_usd": 0.0, "reasons": [reason], "caveats": []},
    }
