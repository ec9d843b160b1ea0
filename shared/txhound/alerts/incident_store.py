"""Files each signal and flag with the incident that it belongs to, and merges incidents."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from txhound.alerts.finding import Signal, finding_uid
from txhound.alerts.incident import Incident
from txhound.chain.networks import Chain
from txhound.state.map import UndoableMap
from txhound.state.store import RollbackLimit, StoreGroup

_INCIDENTS_PER_SUSPECT = 16
_NEVER = float("inf")


@dataclass(frozen=True)
class Filing:
    """Incidents that changed, by id. Those that were merged away are as they were before."""

    grown: dict[str, Incident]
    absorbed: dict[str, Incident]


class IncidentStore(StoreGroup):
    def __init__(self, chain: Chain, capacity: int, limit: RollbackLimit) -> None:
        self._chain = chain
        self.incidents = UndoableMap(str, bytes, capacity, limit)
        self._by_key = UndoableMap(str, str, 4 * capacity, limit)
        self._accusers = UndoableMap(str, tuple[str, ...], 4 * capacity, limit)
        super().__init__(
            {"incidents": self.incidents, "ties": self._by_key, "accusers": self._accusers}
        )

    def get(self, uid: str) -> Incident | None:
        packed = self.incidents.get(uid)
        return Incident.unpacked(packed) if packed else None

    def accusing(self, suspects: Iterable[str]) -> list[Incident]:
        """The latest incidents in which any of them is or was a suspect."""
        uids = (uid for suspect in suspects for uid in self._accusers.get(suspect) or ())
        return list(self._current(uids, {}).values())

    def gather(self, leads: Sequence[Signal], bundle_version: str) -> Filing:
        """The leads are of one block. Each grown incident is then to be given to `keep`."""
        filing = Filing({}, {})
        open_files: dict[str, Incident] = {}
        for signal in leads:
            block, own = (
                signal.block_number,
                finding_uid(self._chain, signal.detector, signal.subject),
            )
            tied = self._current(
                [*filter(None, map(self._by_key.get, signal.correlation_keys)), own], open_files
            )
            home, *others = sorted(tied.values(), key=_seniority) or [Incident(own, bundle_version)]
            for other in others:
                home = replace(
                    home.with_signals(other.signals), omitted=home.omitted + other.omitted
                )
                filing.grown.pop(other.uid, None)
                filing.absorbed[other.uid] = self.get(other.uid) or other
                open_files[other.uid] = Incident(other.uid, bundle_version, merged_into=home.uid)
                self.keep(open_files[other.uid], block)
            home = replace(home.with_signals([signal]), bundle_version=bundle_version)
            filing.grown[home.uid] = open_files[home.uid] = home
            self._index(signal, home.uid)
        return filing

    def keep(self, incident: Incident, block: int) -> None:
        self.incidents.put(incident.uid, incident.packed(), block)

    def heir(self, uid: str) -> str | None:
        """The incident that now holds what this one did, if it was merged."""
        return next((heir for heir in self._current([uid], {}) if heir != uid), None)

    def _current(self, uids: Iterable[str], open_files: dict[str, Incident]) -> dict[str, Incident]:
        current = {}
        for uid in dict.fromkeys(uids):
            incident = open_files.get(uid) or self.get(uid)
            while incident and (heir := incident.merged_into):
                incident = open_files.get(heir) or self.get(heir)
            if incident:
                current[incident.uid] = incident
        return current

    def _index(self, signal: Signal, uid: str) -> None:
        for key in signal.correlation_keys:
            self._by_key.put(key, uid, signal.block_number)
        for suspect in signal.suspects:
            others = (it for it in self._accusers.get(suspect) or () if it != uid)
            self._accusers.put(
                suspect, (*others, uid)[-_INCIDENTS_PER_SUSPECT:], signal.block_number
            )


def _seniority(incident: Incident) -> tuple[float, str]:
    """The finding that people have known longest goes on."""
    return (_NEVER if incident.alerted_block is None else incident.alerted_block), incident.uid
