"""The alert that some blocks went unexamined, so that silence is not taken for safety."""

from typing import Any

from txhound.alerts.finding import finding_uid
from txhound.alerts.ocsf import common_unmapped, envelope
from txhound.alerts.severity import Severity
from txhound.chain.networks import NETWORKS, Chain

DETECTOR = "coverage-gap"


def coverage_gap_alert(
    chain: Chain,
    first_block: int,
    last_block: int,
    cause: str,
    *,
    detected_at_ms: int,
    replay: bool,
) -> dict[str, Any]:
    """Return the alert for a gap. Its `time` is that of detection, as the blocks' own are lost."""
    uid = finding_uid(chain, DETECTOR, f"{first_block}-{last_block}")
    title = (
        f"Blocks {first_block} to {last_block} of {NETWORKS[chain].title} were not fully examined"
    )
    reason = f"They were not read: {cause}."
    return {
        **envelope(uid, 1, Severity.MEDIUM, detected_at_ms),
        "time": detected_at_ms,
        "message": f"{title}. {reason}",
        "finding_info": {"uid": uid, "title": title, "desc": reason, "types": [DETECTOR]},
        "resources": [],
        "evidences": [],
        "unmapped": {
            **common_unmapped(chain, last_block, 1, replay=replay),
            "reasons": [reason],
            "caveats": [],
        },
    }
