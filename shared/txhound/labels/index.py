"""What the lists, verdicts and settings say of each address, as the stages ask it."""

from collections.abc import Iterable, Set

from txhound.chain.addresses import is_reserved
from txhound.chain.networks import Chain
from txhound.labels.kinds import LabelKind
from txhound.labels.label import Label, standing
from txhound.state.store import State, Store, pack, unpack


class LabelIndex(Store):
    """Labels are not of any block, so a reorg leaves them be. Times are those of blocks."""

    def __init__(
        self, chain: Chain, *, allow: Set[bytes] = frozenset(), watch: Set[bytes] = frozenset()
    ) -> None:
        self._chain, self._allow, self._watch = chain, allow, watch
        self._labels: dict[bytes, dict[str, Label]] = {}
        self.accused: set[bytes] = set()
        """A quick first test: each has a fraud label, though it may be overruled or expired."""
        self.watched: set[bytes] = set(watch)

    def __len__(self) -> int:
        return len(self._labels)

    def news_among(self, labels: Iterable[Label]) -> list[Label]:
        """Those that `update` would not pass over."""
        return [
            label
            for label in labels
            if label.holds_on(self._chain) and _outranks(label, self._held(label).get(label.key))
        ]

    def update(self, labels: Iterable[Label]) -> None:
        """Their order does not matter, and neither do repeats."""
        for label in self.news_among(labels):
            address = bytes.fromhex(label.address[2:])
            held = self._labels.setdefault(address, {})
            if _outranks(label, held.get(label.key)):
                held[label.key] = label
            kinds = {it.kind for it in held.values() if not it.withdrawal}
            is_watched = LabelKind.WATCH in kinds or address in self._watch
            (self.accused.add if LabelKind.FRAUD in kinds else self.accused.discard)(address)
            (self.watched.add if is_watched else self.watched.discard)(address)

    def standing(self, address: bytes, seconds: int) -> LabelKind | None:
        if address in self._allow or is_reserved(address):
            return LabelKind.BENIGN
        if address not in self._labels:
            return None
        return standing(self._in_force(address, seconds), self._chain)

    def is_cleared(self, address: bytes, seconds: int) -> bool:
        """Whether it must not be named as a suspect."""
        return self.standing(address, seconds) in (LabelKind.BENIGN, LabelKind.SERVICE)

    def is_delisted(self, address: bytes) -> bool:
        """It has labels, or has had some, and none that is left says fraud."""
        return address in self._labels and address not in self.accused

    def is_service(self, address: bytes, seconds: int) -> bool:
        return self.standing(address, seconds) is LabelKind.SERVICE

    def listings(self, address: bytes, seconds: int) -> list[Label]:
        """Its fraud labels, by source, unless something overrules them."""
        if self.standing(address, seconds) is not LabelKind.FRAUD:
            return []
        frauds = (it for it in self._in_force(address, seconds) if it.kind is LabelKind.FRAUD)
        return sorted(frauds, key=lambda label: label.source)

    def checkpoint(self) -> State:
        return {"labels": pack([it for held in self._labels.values() for it in held.values()])}

    def restore(self, state: State) -> None:
        """Adds to what it holds."""
        self.update(unpack(state["labels"], list[Label]))

    def rollback(self, block: int) -> None:
        """Do nothing, since labels belong to no block."""

    def _held(self, label: Label) -> dict[str, Label]:
        return self._labels.get(bytes.fromhex(label.address[2:]), {})

    def _in_force(self, address: bytes, seconds: int) -> list[Label]:
        held = self._labels[address].values()
        return [label for label in held if not label.withdrawal and label.holds_at(seconds * 1000)]


def _outranks(label: Label, held: Label | None) -> bool:
    return held is None or label.rank > held.rank
