"""The in-memory index through which the stages look up an address's labels."""

from collections.abc import Iterable, Set

from txhound.chain.addresses import is_reserved
from txhound.chain.networks import Chain
from txhound.labels.label import Label, LabelKind, standing
from txhound.state.store import State, Store, pack, unpack


class LabelIndex(Store):
    """Holds one chain's labels, with the allow-list and watch-list. `seconds` is block time."""

    def __init__(
        self, chain: Chain, *, allow: Set[bytes] = frozenset(), watch: Set[bytes] = frozenset()
    ) -> None:
        self._chain, self._allow, self._watch = chain, allow, watch
        self._labels: dict[bytes, dict[str, Label]] = {}
        self.accused: set[bytes] = set()
        """Addresses with a fraud label, for a quick first test. It may be overruled or expired."""
        self.watched: set[bytes] = set(watch)

    def __len__(self) -> int:
        return len(self._labels)

    def news_among(self, labels: Iterable[Label]) -> list[Label]:
        """Select the labels that apply on this chain, and are new or outrank the one held."""
        return [label for label in labels if label.holds_on(self._chain) and self._is_new(label)]

    def update(self, labels: Iterable[Label]) -> None:
        """Add labels. Their order does not matter, and neither do repeats."""
        for label in self.news_among(labels):
            address = bytes.fromhex(label.address[2:])
            held = self._labels.setdefault(address, {})
            if self._is_new(label):
                held[label.key] = label
            kinds = {other.kind for other in held.values() if not other.withdrawal}
            if LabelKind.FRAUD in kinds:
                self.accused.add(address)
            else:
                self.accused.discard(address)
            if LabelKind.WATCH in kinds:
                self.watched.add(address)
            elif address not in self._watch:
                self.watched.discard(address)

    def standing(self, address: bytes, seconds: int) -> LabelKind | None:
        """Return what an address counts as. Allowed and system addresses are always benign."""
        if address in self._allow or is_reserved(address):
            return LabelKind.BENIGN
        if address not in self._labels:
            return None
        return standing(self._in_force(address, seconds), self._chain)

    def is_cleared(self, address: bytes, seconds: int) -> bool:
        """Return whether an address is benign or a service, so that no alert may accuse it."""
        return self.standing(address, seconds) in (LabelKind.BENIGN, LabelKind.SERVICE)

    def is_delisted(self, address: bytes) -> bool:
        """Return whether an address has or had labels, but has no fraud label left."""
        return address in self._labels and address not in self.accused

    def is_service(self, address: bytes, seconds: int) -> bool:
        return self.standing(address, seconds) is LabelKind.SERVICE

    def listings(self, address: bytes, seconds: int) -> list[Label]:
        """Return an address's fraud labels in order of source, or none if they are overruled."""
        if self.standing(address, seconds) is not LabelKind.FRAUD:
            return []
        in_force = self._in_force(address, seconds)
        frauds = (label for label in in_force if label.kind is LabelKind.FRAUD)
        return sorted(frauds, key=lambda label: label.source)

    def checkpoint(self) -> State:
        labels = [label for held in self._labels.values() for label in held.values()]
        return {"labels": pack(labels)}

    def restore(self, state: State) -> None:
        """Add a snapshot's labels to those already held."""
        self.update(unpack(state["labels"], list[Label]))

    def rollback(self, block: int) -> None:
        """Do nothing, since labels belong to no block."""

    def _is_new(self, label: Label) -> bool:
        held = self._labels.get(bytes.fromhex(label.address[2:]), {}).get(label.key)
        return held is None or label.rank > held.rank

    def _in_force(self, address: bytes, seconds: int) -> list[Label]:
        held = self._labels[address].values()
        return [label for label in held if not label.withdrawal and label.holds_at(seconds * 1000)]
