"""A finding as an OCSF Detection Finding. The format is public: see docs/alert-format.md."""

import time
from typing import Any

from txhound import __version__
from txhound.alerts.finding import Finding, RelatedContract, Severity, Transfer, Turn
from txhound.chain.amounts import decimal_coins, exact_coins, format_coins
from txhound.chain.networks import NETWORKS, Chain, Network

OCSF_VERSION = "1.8.0"
FORMAT_VERSION = 1

_FINDINGS_CATEGORY = 2
_DETECTION_FINDING_CLASS = 2004
_CREATE = (1, "Create")
_UPDATE = (2, "Update")
_CLOSE = (3, "Close")
_RULE = (1, "Rule")
_LEARNING = (4, "Learning (ML/DL)")
# Scores agree across runners and devices to 1e-5, so further places would be noise.
_SCORE_PLACES = 4
_TOTAL_DIGITS = 7
_PREFACES = {
    Turn.ORPHANED: "Closed: a reorg removed the blocks that raised this finding.",
    Turn.RESTATED: "A reorg removed the blocks of the last update. The finding stands as before.",
    Turn.REOPENED: "Reopened, after a reorg had closed it.",
}


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def replayed_now(finding: Finding) -> dict[str, Any]:
    """The alert for a finding that was just made in stored history."""
    return to_ocsf(finding, detected_at_ms=now_ms(), replay=True)


def to_ocsf(finding: Finding, *, detected_at_ms: int, replay: bool) -> dict[str, Any]:
    """Every such alert has the same keys, and only `metadata.processed_time` is from a clock."""
    network = NETWORKS[finding.chain]
    charge = "fraudulent token" if finding.token else "fraud by"
    title = f"Suspected {charge} {finding.suspect} on {network.title}"
    score, turn = _rounded(finding.score), finding.turn
    preface = [_PREFACES[turn]] if turn in _PREFACES else []
    return {
        **envelope(finding.uid, finding.revision, finding.severity, detected_at_ms, turn),
        "confidence_score": round(score * 100),
        "time": finding.block_timestamp * 1000,
        "start_time": finding.activity.first_timestamp * 1000,
        "message": " ".join([*preface, f"{title}.", *finding.reasons[:1], *_caveats(finding)]),
        "finding_info": {
            "uid": finding.uid,
            "title": title,
            "desc": " ".join([*preface, _description(finding, network)]),
            "types": [finding.detector],
            "analytic": _analytic(finding),
        },
        "resources": _resources(finding, network),
        "evidences": [_evidence(transfer, finding, network) for transfer in finding.transfers],
        "unmapped": {
            **bearings(finding.chain, finding.block_number, finding.revision, replay=replay),
            "closure_reason": "reorg" if turn is Turn.ORPHANED else "",
            "score": score,
            # A list, so that a new model adds no field to an index's mapping.
            "model_scores": [
                {"model": model, "score": _rounded(value)} for model, value in finding.model_scores
            ],
            "reasons": list(finding.reasons),
            "caveats": _caveats(finding),
            "activity": _activity(finding, network),
        },
    }


def envelope(
    uid: str, revision: int, severity: Severity, detected_at_ms: int, turn: Turn = Turn.RAISED
) -> dict[str, Any]:
    """The top-level fields that every kind of alert has alike."""
    is_new, is_closed = revision == 1 or turn is Turn.REOPENED, turn is Turn.ORPHANED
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


def bearings(chain: Chain, block_number: int, revision: int, *, replay: bool) -> dict[str, Any]:
    """The fields under `unmapped` that every kind of alert has alike."""
    return {
        "format_version": FORMAT_VERSION,
        "revision": revision,
        "replay": replay,
        "chain": chain.value,
        "chain_id": NETWORKS[chain].chain_id,
        "block_number": block_number,
    }


def _rounded(score: float) -> float:
    return round(float(score), _SCORE_PLACES)


def _caveats(finding: Finding) -> list[str]:
    return [finding.caveat] if finding.caveat else []


def _description(finding: Finding, network: Network) -> str:
    activity = finding.activity
    if finding.token:
        totals = f"So far it has had {activity.payments_in:,} transfers."
        if related := ", ".join(contract.address for contract in finding.token.related):
            totals += f" It shares holders with these tokens, the weightiest first: {related}."
    else:
        totals = (
            f"So far it has received {format_coins(activity.received, network.coin)} "
            f"and sent {format_coins(activity.sent, network.coin)}."
        )
    return " ".join([*finding.reasons, totals, *_caveats(finding)])


def _resources(finding: Finding, network: Network) -> list[dict[str, Any]]:
    def resource(address: str, labels: list[str], **data: object) -> dict[str, Any]:
        data = {"explorer_url": network.address_url(address), **data}
        return {"uid": address, "type": "address", "labels": labels, "data": data}

    def related(contract: RelatedContract) -> dict[str, Any]:
        return resource(
            contract.address,
            ["contract"],
            weight=_rounded(contract.weight),
            shared_wallets=contract.shared_wallets,
            same_creator=contract.same_creator,
        )

    if finding.token is None:
        return [resource(finding.suspect, ["suspect"])]
    return [
        resource(finding.suspect, ["suspect", "contract"]),
        *map(related, finding.token.related),
    ]


def _asset(finding: Finding, network: Network) -> str:
    return finding.suspect if finding.token else network.coin


def _analytic(finding: Finding) -> dict[str, Any]:
    type_id, type_name = _LEARNING if finding.detector.endswith("-model") else _RULE
    return {
        "name": finding.detector,
        "type_id": type_id,
        "type": type_name,
        "version": finding.bundle_version,
    }


def _evidence(transfer: Transfer, finding: Finding, network: Network) -> dict[str, Any]:
    if transfer.transaction_hash is None:
        url = network.block_url(transfer.block_number)
    else:
        url = network.transaction_url(transfer.transaction_hash)
    return {
        "name": "transfer",
        "url": {"url_string": url},
        "data": {
            "transaction_hash": transfer.transaction_hash,
            "block_number": transfer.block_number,
            "block_time": transfer.block_timestamp * 1000,
            "from_address": transfer.from_address,
            "to_address": transfer.to_address,
            "asset": _asset(finding, network),
            # Transfers do not say how many decimals a token has.
            "amount": str(transfer.value_wei) if finding.token else exact_coins(transfer.value_wei),
            "amount_wei": str(transfer.value_wei),
        },
    }


def _activity(finding: Finding, network: Network) -> dict[str, Any]:
    activity = finding.activity
    return {
        "asset": _asset(finding, network),
        "amount_received": decimal_coins(activity.received, _TOTAL_DIGITS),
        "amount_sent": decimal_coins(activity.sent, _TOTAL_DIGITS),
        "payments_in": activity.payments_in,
        "payments_out": activity.payments_out,
        "distinct_senders": activity.distinct_senders,
        "distinct_recipients": activity.distinct_recipients,
    }
