"""Reads from an OCSF alert which detectors accuse which addresses."""

from collections.abc import Iterator, Mapping
from typing import Any

from txhound.chain.addresses import parse_address


def accusations(alert: Mapping[str, Any]) -> Iterator[tuple[str, bytes]]:
    """Each detector with each of its suspects. A closure accuses nobody."""
    if not alert["is_alert"]:
        return
    for resource in alert["resources"]:
        if "suspect" in resource["labels"]:
            for detector in resource["data"]["detectors"]:
                yield detector, parse_address(resource["uid"])
