"""Writes OCSF alerts as Alert nodes, each linked to the addresses that it names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from txhound.alerts.ocsf import FORMAT_VERSION
from txhound.alerts.severity import Severity
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound_services.graph.connection import Statement
from txhound_services.graph.removal import DELETE_IF_UNUSED

_CLOSE = 3
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_10000_MS = 253_402_300_800_000
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]

_WRITE = f"""
UNWIND $rows AS row
MERGE (f:Alert {{stream: $stream, chain: $chain, uid: row.alert.uid}})
WITH f, row WHERE row.alert.revision > coalesce(f.revision, -1)
SET f += row.alert
WITH f, row, [(f)-[:NAMES]->(a) | a] AS named_before
CALL (f) {{ MATCH (f)-[link:NAMES]->() DELETE link }}
CALL (f, row) {{
  UNWIND row.names AS name
  MERGE (a:Address {{stream: $stream, chain: $chain, address: name[0]}}) ON CREATE SET a:Wallet
  CREATE (f)-[:NAMES {{role: name[1]}}]->(a)
  WITH a, name WHERE name[1] = 'contract'
  SET a:Contract
  REMOVE a:Wallet
}}
WITH collect(named_before) AS lists
UNWIND lists AS list
UNWIND list AS a
{DELETE_IF_UNUSED}
"""


class _Analytic(Struct, frozen=True):
    version: str | None = None


class _NodeFindingInfo(Struct, frozen=True):
    uid: Annotated[str, Meta(min_length=1, max_length=256)]
    title: str
    types: list[str]
    analytic: _Analytic = _Analytic()


class _NodeResource(Struct, frozen=True):
    uid: Annotated[str, Meta(pattern=r"\A0x[0-9a-f]{40}\Z")]
    labels: Annotated[list[str], Meta(min_length=1)]


class _NodeUnmapped(Struct, frozen=True):
    format_version: Annotated[int, Meta(ge=1, le=FORMAT_VERSION)]
    revision: _Count
    replay: bool
    chain: Chain
    block_number: _Count
    reasons: list[str]
    caveats: list[str]
    score: float | None = None


class AlertNode(Struct, frozen=True):
    """The part of an alert that the graph keeps."""

    class_uid: Literal[2004]
    activity_id: int
    severity_id: Severity
    time: Annotated[int, Meta(ge=0, lt=_YEAR_10000_MS)]
    finding_info: _NodeFindingInfo
    resources: list[_NodeResource]
    unmapped: _NodeUnmapped


def latest_by_chain(documents: Sequence[Mapping[str, Any]]) -> dict[Chain, list[AlertNode]]:
    """Return each finding's highest revision. Raises InputError if any is not a txhound alert."""
    try:
        # Through JSON, which also refuses text that the driver could not encode.
        alerts = [
            msgspec.json.decode(msgspec.json.encode(document), type=AlertNode)
            for document in documents
        ]
    except (msgspec.MsgspecError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"not a txhound alert: {error}") from error
    latest: defaultdict[Chain, dict[str, AlertNode]] = defaultdict(dict)
    for alert in sorted(alerts, key=lambda alert: alert.unmapped.revision):
        latest[alert.unmapped.chain][alert.finding_info.uid] = alert
    return {chain: list(by_uid.values()) for chain, by_uid in latest.items()}


def write_alerts(alerts: Sequence[AlertNode]) -> Statement:
    """Return the statement that writes these alerts, unless a later revision is stored."""
    rows = []
    for alert in alerts:
        names = {(resource.uid, role) for resource in alert.resources for role in resource.labels}
        rows.append({"alert": _properties(alert), "names": sorted(names)})
    return Statement(_WRITE, {"rows": rows})


def _properties(alert: AlertNode) -> dict[str, object]:
    return {
        "uid": alert.finding_info.uid,
        "revision": alert.unmapped.revision,
        "title": alert.finding_info.title,
        "detectors": alert.finding_info.types,
        "severity_id": alert.severity_id.value,
        "severity": alert.severity_id.name.title(),
        "closed": alert.activity_id == _CLOSE,
        "block": alert.unmapped.block_number,
        "time": _EPOCH + timedelta(milliseconds=alert.time),
        "score": alert.unmapped.score,
        "bundle": alert.finding_info.analytic.version,
        "reasons": alert.unmapped.reasons,
        "caveats": alert.unmapped.caveats,
        "replay": alert.unmapped.replay,
    }
