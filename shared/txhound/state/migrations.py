"""Brings snapshots of earlier format versions up to today's, one step at a time.

A new field or store needs no step here: see `Snapshot.restore_into`. Each step describes the old
and the new format as plain data, so that no later change to a class can change what it does.
"""

import uuid
import zlib
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from txhound.chain.addresses import to_hex
from txhound.chain.networks import NETWORKS, Chain
from txhound.state.store import State, pack, prefixed, unpack, unprefixed

FORMAT_VERSION = 6


def migrated(state: State, version: int, chain: Chain) -> State:
    """Return the arrays of a snapshot of `version` as today's format has them."""
    state = _with_bundle_schedule(state)
    if version < 4 and "alerter.findings" in state:
        alerter = _with_incidents(chain, unprefixed("alerter", state))
        state = {**state, **prefixed("alerter", alerter)}
    if version < 5:
        state = _with_field_names(state)
    if version < 6:
        state = {**state, **_revisions_as_a_map(state), **_peer_counts(state)}
    return state


def _with_bundle_schedule(state: State) -> State:
    """The first feature services stored one bundle's version, and no schedule of switches."""
    if "bundle" not in state:
        return state
    version = str(state["bundle"])
    switch = {"from_block": 0, "bundle": {"version": version}}
    return {**state, "lineup": pack({"switches": [switch], "configured": version})}


# Versions 1 to 3 had no incidents: a finding was one model's signal on one address.

_FINDING_NAMESPACE = uuid.UUID("6f0f5c0e-3f0b-4c57-9a55-7d1f0d6b8a21")
_NOT_KEPT = "The state that it was raised in did not keep its reasons, evidence or time."
_MEDIUM = 3


class _OldFinding(NamedTuple):
    address: bytes
    uid: str
    revision: int
    """0 in the journal, for a suspect that had no entry."""
    block: int
    last_signal: tuple[int, int, float, float]
    """Its block, time, score and stake."""
    incident: bytes

    def entry(self, value: object) -> tuple[int, object] | None:
        return (self.block, value) if self.revision else None


def _with_incidents(chain: Chain, old: State) -> State:
    """Make each finding an incident that keeps its id and revision, and can still be undone."""
    new = {"undo_floor": old["undo_floor"]}
    incidents, undos, suspects = [], [], []
    sent: dict[str, tuple[int, bool]] = {}
    doubts: dict[str, bytes] = {}
    for name, detector, part in (
        ("wallets", "wallet-model", old),
        ("tokens", "contract-model", unprefixed("contracts", old)),
    ):
        standing, earlier, doubted = (
            list(_old_findings(chain, detector, part, table))
            for table in ("findings", "undo_findings", "in_doubt")
        )
        changes = list(zip(part["undo_blocks"].tolist() if part else [], earlier, strict=True))
        new[name] = _map(
            [(row.address, row.entry(row.last_signal)) for row in standing],
            [(block, row.address, row.entry(row.last_signal)) for block, row in changes],
        )
        incidents += [(row.uid, row.entry(row.incident)) for row in standing]
        undos += [(block, row.uid, row.entry(row.incident)) for block, row in changes]
        suspects += [(to_hex(row.address), row.block, row.uid) for row in standing]
        doubts |= {row.uid: row.incident for row in doubted}
        sent |= {row.uid: (row.revision, True) for row in (*standing, *doubted)}
        renumbered = unpack(part["last_sent"], dict[bytes, int]) if "last_sent" in part else {}
        for address, revision in renumbered.items():
            uid = _finding_uid(chain, detector, address)
            sent[uid] = revision, uid in sent
    return {
        **new,
        "incidents": _map(incidents, sorted(undos, key=itemgetter(0))),
        "ties": _map([(suspect, (block, uid)) for suspect, block, uid in suspects], []),
        "accusers": _map([(suspect, (block, [uid])) for suspect, block, uid in suspects], []),
        "sent": pack(sent),
        "doubts": pack(doubts),
    }


def _old_findings(chain: Chain, detector: str, part: State, table: str) -> Iterator[_OldFinding]:
    rows = part[table].tolist() if table in part else []
    has_text = f"{table}_said" in part
    texts = unpack(part[f"{table}_said"], list[bytes]) if has_text else [b""] * len(rows)
    for (address, revision, block, score, stake), text in zip(rows, texts, strict=True):
        if text:
            signal = msgspec.json.decode(zlib.decompress(text))
        else:
            signal = _bare_signal(detector, address, block=block, score=score, received=stake)
        uid = _finding_uid(chain, detector, address)
        incident = {
            "uid": uid,
            "bundle_version": signal["bundle_version"],
            "flags": [signal],
            "alerted_block": block,
        }
        yield _OldFinding(
            address=address,
            uid=uid,
            revision=revision,
            block=block,
            last_signal=(block, signal["block_timestamp"], score, stake),
            incident=zlib.compress(msgspec.json.encode(incident), level=1),
        )


def _bare_signal(
    detector: str, address: bytes, *, block: int, score: float, received: float
) -> dict[str, Any]:
    """Version 1 kept only a finding's numbers."""
    zeros = "payments_in payments_out sent distinct_senders distinct_recipients first_timestamp"
    return {
        "detector": detector,
        "suspect": to_hex(address),
        "severity": _MEDIUM,
        "score": score,
        "model_scores": [],
        "reasons": [],
        "caveat": _NOT_KEPT,
        "activity": {**dict.fromkeys(zeros.split(), 0), "received": received},
        "neighbours": [],
        "block_number": block,
        "block_timestamp": 0,
        "bundle_version": "",
    }


def _finding_uid(chain: Chain, detector: str, suspect: bytes) -> str:
    name = f"{NETWORKS[chain].chain_id}:{detector}:{to_hex(suspect)}"
    return str(uuid.uuid5(_FINDING_NAMESPACE, name))


# Up to version 4, some maps stored their records as JSON arrays, by position.

_Namer = Callable[[Any], Any]


def _record(fields: str, **nested: _Namer) -> _Namer:
    def name(values: list[Any]) -> dict[str, Any]:
        record = dict(zip(fields.split(), values, strict=False))
        return record | {field: inner(record[field]) for field, inner in nested.items()}

    return name


def _each(name: _Namer) -> _Namer:
    return lambda records: [name(record) for record in records]


_LAST_SIGNAL = _record("block seconds score stake")
_HELD = _each(_record("signal haul due", haul=_record("token token_units money money_units")))
_POSITIONAL_MAPS = {
    "alerter.wallets": _LAST_SIGNAL,
    "alerter.tokens": _LAST_SIGNAL,
    "rules.approval-drain.grants": _each(_record("spender keeper units hash block time by_owner")),
    "rules.laundering.deposits": _record("count last_time"),
    "rules.mixer-funding.funded": _record("pool relayer withdrawal is_proven was_told"),
    "rules.rug-pull.pools": _record("tokens opener launcher seed launch_share buyers"),
    "rules.rug-pull.openings": _record("pool time"),
    "rules.rug-pull.runs": _record("since peak kept was_told"),
    "rules.rug-pull.held": _HELD,
    "rules.rug-pull.told": _HELD,
}


def _with_field_names(state: State) -> State:
    named = dict(state)
    for key in _POSITIONAL_MAPS.keys() & state.keys():
        name, (entries, journal) = _POSITIONAL_MAPS[key], msgspec.json.decode(state[key].tobytes())
        for *_, entry in (*entries, *journal):
            if entry:
                entry[1] = name(entry[1])
        named[key] = _map(entries, journal)
    return named


# Up to version 5, all state was in memory.


def _revisions_as_a_map(state: State) -> State:
    if "alerter.sent" not in state:
        return {}
    block, sent = int(state["alerter.undo_floor"]), unpack(state["alerter.sent"], dict[str, Any])
    name = _record("number is_open")
    return {
        "alerter.revisions": _map([(uid, (block, name(last))) for uid, last in sent.items()], [])
    }


def _peer_counts(state: State) -> State:
    """Count each address's credible flows, which the poisoning rule did afresh at each start."""
    rows = state.get("rules.address-poisoning.ledger.dealings")
    if rows is None or not len(rows):
        return {}
    addresses, owners = np.unique(rows["parties"].reshape(-1, 5).view("V20"), return_inverse=True)
    layout = [("last_block", "i8"), ("flows", "f8"), ("address", "<u4", (5,)), ("ends", "u1", 48)]
    counts = np.zeros(len(addresses), layout)
    counts["address"] = addresses.view("<u4").reshape(-1, 5)
    counts["last_block"] = rows["block"][-1]
    counts["flows"] = np.bincount(owners.ravel(), weights=rows["standings"].ravel() > 1)
    # Set every bit of the filter of peers' digits, so that no search of the disk is skipped.
    counts["ends"] = 255
    return {"rules.address-poisoning.counts.peer_counts": counts}


def _map(entries: list[Any], journal: list[Any]) -> NDArray[np.uint8]:
    """Return an `UndoableMap` as a snapshot holds it."""
    return np.frombuffer(msgspec.json.encode((entries, journal)), np.uint8)
