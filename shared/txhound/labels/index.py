"""The in-memory index through which the stages look up an address's labels."""

from collections.abc import Iterable, Set

from txhound.chain.addresses import from_hex, is_reserved
from txhound.chain.networks import Chain
from txhound.labels.label import VERDICT, Claim, Label, LabelKind, standing
from txhound.state.store import State, Store, pack, unpack


class LabelIndex(Store):
    """Holds one chain's labels, with the allow-list and watch-list. `seconds` is block time.

    A claim of `watch` holds until a label with the same key replaces it, and is never saved.
    """

    def __init__(
        self, chain: Chain, *, allow: Set[bytes] = frozenset(), watch: Iterable[Claim] = ()
    ) -> None:
        self._chain, self._allow = chain, allow
        self._labels: dict[bytes, dict[str, Label]] = {}
        self._watch: dict[bytes, dict[str, Claim]] = {}
        for claim in watch:
            if claim.holds_on(chain):
                self._watch.setdefault(from_hex(claim.address), {})[claim.key] = claim
        self.accused: set[bytes] = set()
        """Addresses with a fraud label, for a quick first test. It may be overruled or expired."""
        self.sanctioned: frozenset[bytes] = frozenset()
        """Those of them whose label is a sanction."""
        self.watched: set[bytes] = set(self._watch)

    def __len__(self) -> int:
        return len(self._labels)

    def news_among(self, labels: Iterable[Label]) -> list[Label]:
        """Select the labels that apply on this chain, and are new or outrank the one held."""
        return [label for label in labels if label.holds_on(self._chain) and self._is_new(label)]

    def update(self, labels: Iterable[Label]) -> None:
        """Add labels. Their order does not matter, and neither do repeats."""
        sanctioned = set(self.sanctioned)
        for label in self.news_among(labels):
            address = from_hex(label.address)
            held = self._labels.setdefault(address, {})
            if self._is_new(label):
                held[label.key] = label
            claims = self.claims(address)
            for addresses, belongs in (
                (self.accused, any(claim.kind is LabelKind.FRAUD for claim in claims)),
                (self.watched, any(claim.kind is LabelKind.WATCH for claim in claims)),
                (sanctioned, any(claim.is_sanction for claim in claims)),
            ):
                (addresses.add if belongs else addresses.discard)(address)
        self.sanctioned = frozenset(sanctioned)

    def claims(self, address: bytes) -> list[Claim]:
        """Return all that is said of an address and is not withdrawn, in order of source."""
        held = self._labels.get(address, {})
        claims = [claim for key, claim in self._watch.get(address, {}).items() if key not in held]
        claims += (label for label in held.values() if not label.withdrawal)
        return sorted(claims, key=lambda claim: (claim.source, claim.scope))

    def groups(self, address: bytes) -> list[str]:
        """Return the groups that a watched address is in, sorted."""
        return sorted({group for claim in self.claims(address) for group in claim.groups})

    def standing(self, address: bytes, seconds: int) -> LabelKind | None:
        """Return what an address counts as.

        Watched and system addresses are benign. So are allowed ones, unless they are sanctioned.
        """
        if address in self.watched or is_reserved(address):
            return LabelKind.BENIGN
        if address in self._allow and address not in self.sanctioned:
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

    def decision(self, address: bytes) -> Label | None:
        """Return the label of an address that an analyst last gave or withdrew."""
        held = self._labels.get(address, {}).values()
        decided = (it for it in held if it.source == VERDICT or it.is_withdrawn_by_analyst)
        return max(decided, key=lambda label: label.rank, default=None)

    def checkpoint(self) -> State:
        labels = [label for held in self._labels.values() for label in held.values()]
        return {"labels": pack(labels)}

    def restore(self, state: State) -> None:
        """Add a snapshot's labels to those already held."""
        self.update(unpack(state["labels"], list[Label]))

    def rollback(self, block: int) -> None:
        """Do nothing, since labels belong to no block."""

    def _is_new(self, label: Label) -> bool:
        held = self._labels.get(from_hex(label.address), {}).get(label.key)
        return held is None or label.rank > held.rank

    def _in_force(self, address: bytes, seconds: int) -> list[Label]:
        held = self._labels[address].values()
        return [label for label in held if not label.withdrawal and label.holds_at(seconds * 1000)]
