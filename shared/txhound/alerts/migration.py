"""Reads the alerter's state of snapshot formats 1 to 3, in which a finding was one model's flag."""

import zlib
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from txhound.alerts.docket import Raised
from txhound.alerts.finding import finding_uid
from txhound.alerts.flag import CONTRACT_DETECTOR, WALLET_DETECTOR, Activity, Flag
from txhound.alerts.incident import Incident
from txhound.alerts.severity import Severity
from txhound.chain.addresses import to_hex
from txhound.chain.networks import Chain
from txhound.stages import CONTRACTS, State, pack, unpack, unprefixed

_NOT_KEPT = "The state that it was raised in did not keep its reasons, evidence or time."


class _Entry(NamedTuple):
    address: bytes
    revision: int
    """0 in the journal, for a suspect that had no entry."""
    raised: Raised
    incident: Incident

    def dated(self, value: object) -> tuple[int, object] | None:
        return (self.raised.block, value) if self.revision else None


def with_incidents(chain: Chain, old: State) -> State:
    """Each finding becomes an incident with its id and revision, and can still be undone."""
    new = {"undo_floor": old["undo_floor"], "roster.labels": pack([])}
    incidents, undos, ties = [], [], []
    sent: dict[str, tuple[int, bool]] = {}
    doubts: dict[str, bytes] = {}
    for name, detector, docket in (
        ("wallets", WALLET_DETECTOR, old),
        ("tokens", CONTRACT_DETECTOR, unprefixed(CONTRACTS, old)),
    ):
        standing, earlier, doubted = (
            list(_entries(chain, detector, docket, table))
            for table in ("findings", "undo_findings", "in_doubt")
        )
        changes = list(zip(docket["undo_blocks"].tolist() if docket else [], earlier, strict=True))
        new[name] = _memory(
            [(it.address, it.dated(it.raised)) for it in standing],
            [(block, it.address, it.dated(it.raised)) for block, it in changes],
        )
        incidents += [(it.incident.uid, it.dated(it.incident.packed())) for it in standing]
        undos += [(b, it.incident.uid, it.dated(it.incident.packed())) for b, it in changes]
        ties += [(to_hex(it.address), it.raised.block, it.incident.uid) for it in standing]
        doubts |= {it.incident.uid: it.incident.packed() for it in doubted}
        sent |= {it.incident.uid: (it.revision, True) for it in (*standing, *doubted)}
        renumbered = unpack(docket["last_sent"], dict[bytes, int]) if "last_sent" in docket else {}
        for address, revision in renumbered.items():
            uid = finding_uid(chain, detector, to_hex(address))
            sent[uid] = revision, uid in sent
    return {
        **new,
        "incidents": _memory(incidents, sorted(undos, key=itemgetter(0))),
        "ties": _memory([(suspect, (block, uid)) for suspect, block, uid in ties], []),
        "accusers": _memory([(suspect, (block, [uid])) for suspect, block, uid in ties], []),
        "sent": pack(sent),
        "doubts": pack(doubts),
    }


def _entries(chain: Chain, detector: str, docket: State, table: str) -> Iterator[_Entry]:
    rows = docket[table].tolist() if table in docket else []
    has_text = f"{table}_said" in docket
    texts = unpack(docket[f"{table}_said"], list[bytes]) if has_text else [b""] * len(rows)
    for (address, revision, block, score, stake), text in zip(rows, texts, strict=True):
        suspect = to_hex(address)
        if text:
            flag = msgspec.json.decode(zlib.decompress(text), type=Flag)
        else:
            known = detector, suspect, Severity.MEDIUM, score
            activity = Activity(0, 0, stake, 0, 0, 0, 0)
            flag = Flag(*known, (), (), _NOT_KEPT, activity, (), block, 0, "")
        uid = finding_uid(chain, detector, suspect)
        incident = Incident(uid, flag.bundle_version, (flag,), alerted_block=block)
        yield _Entry(address, revision, Raised(block, flag.block_timestamp, score, stake), incident)


def _memory(entries: list[Any], changes: list[Any]) -> Any:
    return np.frombuffer(msgspec.json.encode((entries, changes)), np.uint8)
