"""The addresses that take part in one event, and how they are related."""

from collections.abc import Iterable

from txhound.chain.clock import DAY_SECONDS
from txhound.chain.flows import Flow
from txhound.chain.logs import Log
from txhound.rules.origins.keeper import Origin, OriginTable


class PartyOrigins:
    """Asks for all their origins at once. It knows nothing of an address that it was not given."""

    def __init__(
        self, origins: OriginTable, at: Flow | Log, addresses: Iterable[bytes | None]
    ) -> None:
        asked = [address for address in dict.fromkeys(addresses) if address]
        known = origins.each_at(asked, [at.block] * len(asked))
        self._origins: dict[bytes | None, Origin | None] = dict(zip(asked, known, strict=True))
        self._now = at.time
        self._unseen = Origin(at.time, False, False, False, False, None, None)

    def __getitem__(self, address: bytes | None) -> Origin:
        return self._origins.get(address) or self._unseen

    def is_new(self, address: bytes | None, days: float) -> bool:
        """Nothing shows that it was in use longer ago than this."""
        origin = self[address]
        return not origin.is_older and self._now - origin.first_time <= days * DAY_SECONDS

    def is_new_contract(self, address: bytes | None, days: float) -> bool:
        """Its creation was seen, and it is not yet in wide use."""
        origin = self[address]
        return origin.creator is not None and not origin.is_hub and self.is_new(address, days)

    def parent(self, address: bytes | None) -> bytes | None:
        """Anyone can pay a stranger, so a funder counts only once a nonce shows the account new."""
        origin = self[address]
        return origin.creator or (
            origin.funder if origin.is_plain and not origin.is_older else None
        )

    def are_kin(self, one: bytes | None, other: bytes | None) -> bool:
        """They are the same, or one created or funded the other."""
        return bool(one and other) and (
            one in (other, self.parent(other)) or other == self.parent(one)
        )
