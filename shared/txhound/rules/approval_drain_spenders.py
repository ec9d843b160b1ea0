"""Learns which spenders sweep their own deposit wallets, and which drain strangers."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from txhound.rules.rule import Rule

_SWEEPS_PER_STRANGER = 4
"""A sweeper had paid the gas of at least so many owners for each one that it had not."""
_MIN_SWEEPS = 2


class Spender(Struct, frozen=True):
    """What one spender has done with its allowances. An owner counts again only after another."""

    first_approver: bytes | None = None
    has_more_approvers: bool = False
    last_owner: bytes | None = None
    swept: int = 0
    """Owners that it took from for nothing, and whose gas it had paid."""
    taken: int = 0
    """Other owners that it took from for nothing."""
    was_reported: bool = False

    @property
    def is_sweeper(self) -> bool:
        return self.swept >= max(_SWEEPS_PER_STRANGER * self.taken, _MIN_SWEEPS)


_UNKNOWN = Spender()


class Spenders:
    """Remembers each spender that is no established contract, and each other suspect of a drain."""

    def __init__(self, rule: Rule[Any]) -> None:
        self._labels = rule.label_index
        self.records = rule.add_map("spenders", bytes, Spender)

    def __getitem__(self, address: bytes) -> Spender:
        return self.records.get(address) or _UNKNOWN

    def is_listed(self, address: bytes, now: int) -> bool:
        return address in self._labels.accused and bool(self._labels.listings(address, now))

    def is_accused(self, address: bytes, now: int) -> bool:
        """Return whether it is listed, or was reported for a drain and is not cleared since."""
        spender = self[address]
        if spender.was_reported and not spender.is_sweeper:
            return not self._labels.is_cleared(address, now)
        return self.is_listed(address, now)

    def note_report(self, address: bytes, block: int) -> None:
        if not (spender := self[address]).was_reported:
            self.records.put(address, replace(spender, was_reported=True), block)

    def note_approval(self, address: bytes, owner: bytes, block: int) -> None:
        spender = self[address]
        if spender.first_approver is None:
            self.records.put(address, replace(spender, first_approver=owner), block)
        elif spender.first_approver != owner and not spender.has_more_approvers:
            self.records.put(address, replace(spender, has_more_approvers=True), block)

    def count_taking(self, address: bytes, owner: bytes, block: int, *, paid_gas: bool) -> bool:
        """Count a taking for nothing, and return True if it is a sweep of a deposit wallet.

        A sweeper is excused the odd owner whose gas it did not pay, and a drainer is not excused by
        paying for some.
        """
        before = after = self[address]
        if owner != before.last_owner:
            swept, taken = before.swept + paid_gas, before.taken + (not paid_gas)
            after = replace(before, last_owner=owner, swept=swept, taken=taken)
            self.records.put(address, after, block)
        if paid_gas:
            return after.swept >= _SWEEPS_PER_STRANGER * after.taken
        return before.is_sweeper
