"""Keeps incidents, finds the one that each signal belongs to, and merges those that it links."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from txhound.alerts.finding import Signal, finding_uid
from txhound.alerts.incident import Incident
from txhound.chain.networks import Chain
from txhound.state.map import UndoableMap
from txhound.state.storage import Storage
from txhound.state.store import RollbackLimit, StoreGroup

_INCIDENTS_PER_SUSPECT = 16
_NEVER = float("inf")


@dataclass(frozen=True)
class IncidentChanges:
    """The incidents that some signals changed, by id."""

    grown: dict[str, Incident] = field(default_factory=dict)
    absorbed: dict[str, Incident] = field(default_factory=dict)
    """Those that were merged into another, as they were before."""


class IncidentStore(StoreGroup):
    """Incidents by id, with indexes by correlation key and by suspect."""

    def __init__(self, chain: Chain, storage: Storage, capacity: int, limit: RollbackLimit) -> None:
        self._chain = chain
        self.packed = UndoableMap(storage, "incidents", str, bytes, capacity=capacity, limit=limit)
        self._by_key = UndoableMap(storage, "ties", str, str, capacity=4 * capacity, limit=limit)
        self._by_suspect = UndoableMap(
            storage, "accusers", str, tuple[str, ...], capacity=4 * capacity, limit=limit
        )
        super().__init__(
            {"incidents": self.packed, "ties": self._by_key, "accusers": self._by_suspect}
        )

    def get(self, uid: str) -> Incident | None:
        packed = self.packed.get(uid)
        return Incident.unpacked(packed) if packed else None

    def put(self, incident: Incident, block: int) -> None:
        self.packed.put(incident.uid, incident.packed(), block)

    def accusing(self, suspects: Iterable[str]) -> list[Incident]:
        """Return the latest incidents in which any of these addresses is or was a suspect."""
        uids = (uid for suspect in suspects for uid in self._by_suspect.get(suspect) or ())
        return list(self._resolved(uids, unsaved={}).values())

    def naming(self, address: str) -> list[Incident]:
        """Return the incidents that mention an address in any way. It reads them all."""
        every = sorted(self.packed.items())
        return [Incident.unpacked(it) for _, it in every if Incident.mentions(it, address)]

    def merged_into(self, uid: str) -> str | None:
        """Return the id of the incident that now holds this one's signals, if it was merged."""
        return next((other for other in self._resolved([uid], unsaved={}) if other != uid), None)

    def correlate(self, signals: Sequence[Signal], bundle_version: str) -> IncidentChanges:
        """Add one block's signals to their incidents. The caller must `put` each grown one."""
        changes = IncidentChanges()
        unsaved: dict[str, Incident] = {}
        for signal in signals:
            own_uid = finding_uid(self._chain, signal.detector, signal.subject)
            linked_uids = filter(None, map(self._by_key.get, signal.correlation_keys))
            linked = self._resolved([*linked_uids, own_uid], unsaved).values()
            survivor, *others = sorted(linked, key=_seniority) or [
                Incident(own_uid, bundle_version)
            ]
            for other in others:
                survivor = replace(
                    survivor.with_signals(other.signals),
                    omitted=survivor.omitted + other.omitted,
                    omitted_usd=survivor.omitted_usd + other.omitted_usd,
                )
                changes.grown.pop(other.uid, None)
                changes.absorbed[other.uid] = self.get(other.uid) or other
                unsaved[other.uid] = Incident(other.uid, bundle_version, merged_into=survivor.uid)
                self.put(unsaved[other.uid], signal.block_number)
            survivor = replace(survivor.with_signals([signal]), bundle_version=bundle_version)
            changes.grown[survivor.uid] = unsaved[survivor.uid] = survivor
            self._index(signal, survivor.uid)
        return changes

    def _resolved(self, uids: Iterable[str], unsaved: dict[str, Incident]) -> dict[str, Incident]:
        """Return the incidents with these ids, or those that they were merged into."""
        resolved = {}
        for uid in dict.fromkeys(uids):
            incident = unsaved.get(uid) or self.get(uid)
            while incident and (survivor := incident.merged_into):
                incident = unsaved.get(survivor) or self.get(survivor)
            if incident:
                resolved[incident.uid] = incident
        return resolved

    def _index(self, signal: Signal, uid: str) -> None:
        for key in signal.correlation_keys:
            self._by_key.put(key, uid, signal.block_number)
        for suspect in signal.suspects:
            others = (other for other in self._by_suspect.get(suspect) or () if other != uid)
            latest = (*others, uid)[-_INCIDENTS_PER_SUSPECT:]
            self._by_suspect.put(suspect, latest, signal.block_number)


def _seniority(incident: Incident) -> tuple[float, str]:
    """In a merge, the finding that people have known longest survives."""
    return (_NEVER if incident.alerted_block is None else incident.alerted_block), incident.uid
