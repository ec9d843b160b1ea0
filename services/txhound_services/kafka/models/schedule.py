"""One chain's bundles, as the control messages in its raw partition have left them."""

from typing import Annotated, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from txhound.models.manifest import Pin, Version
from txhound_services.kafka.raw import SwitchCause, UseBundle

_REMEMBERED = 50


class BundleSwitch(Struct, frozen=True):
    from_block: int
    bundle: Pin
    cause: SwitchCause = SwitchCause.CONFIGURED
    at_ms: int = 0
    fallback: Pin | None = None
    """What scores in its place if a scorer cannot use it."""


class BundleSchedule(Struct, frozen=True):
    """It goes by block number, so a reorg needs no undoing here."""

    switches: Annotated[tuple[BundleSwitch, ...], Meta(min_length=1)]
    configured: Version
    """What the `model` setting last named."""
    shipped: bool = False
    """That was the bundle that ships with txhound."""
    earlier: tuple[Pin, ...] = ()
    """Where rollbacks lead, the last one first."""
    candidate: Pin | None = None
    offset: int = -1
    """Of the last control message that was dealt with."""

    @property
    def latest(self) -> BundleSwitch:
        """Its block may be yet to come."""
        return self.switches[-1]

    def at(self, block: int) -> BundleSwitch:
        return next((s for s in reversed(self.switches) if s.from_block <= block), self.switches[0])

    def is_moot(self, order: UseBundle) -> bool:
        """Services repeat their orders after a crash, and must not undo what came between."""
        if order.cause is SwitchCause.AUTOMATIC:
            return self.candidate is None or self.candidate.version != order.bundle
        is_repeat = (order.bundle, order.shipped) == (self.configured, self.shipped)
        return order.cause is SwitchCause.CONFIGURED and is_repeat

    def after(self, order: UseBundle, next_block: int) -> Self:
        """An order whose block has passed holds from `next_block`, and cancels those after it."""
        cause = order.cause or (
            SwitchCause.CONFIGURED if order.from_block is None else SwitchCause.PROMOTION
        )
        lineup = self
        if cause is SwitchCause.CONFIGURED:
            lineup = replace(self, configured=order.bundle, shipped=order.shipped)
            is_upgrade = order.shipped and self.shipped
            was_overruled = self.latest.bundle.version != self.configured
            if order.cause and (order.bundle == self.configured or (is_upgrade and was_overruled)):
                return lineup
        block = max(order.from_block or 0, next_block)
        earlier = self._earlier_than(order.bundle, cause, self._before(block))
        # With no block it holds for all that follows in the log, also after a reorg.
        block = 0 if order.from_block is None else block
        switch = BundleSwitch(
            block, order.pin, cause, order.sent_at_ms, earlier[-1] if earlier else None
        )
        kept = [s for s in self.switches if s.from_block < block]
        is_candidate = self.candidate is not None and self.candidate.version == order.bundle
        return replace(
            lineup,
            switches=(*kept[-_REMEMBERED:], switch),
            earlier=earlier[-_REMEMBERED:],
            candidate=None if is_candidate else self.candidate,
        )

    def shadowing(self, candidate: Pin | None) -> Self:
        is_in_use = candidate is not None and candidate.version == self.latest.bundle.version
        return self if is_in_use else replace(self, candidate=candidate)

    def _before(self, block: int) -> Pin:
        return self.at(block - 1).bundle

    def _earlier_than(self, version: str, cause: SwitchCause, replaced: Pin) -> tuple[Pin, ...]:
        versions = [pin.version for pin in self.earlier]
        if cause is SwitchCause.ROLLBACK and version in versions:
            return self.earlier[: versions.index(version)]
        others = [pin for pin in self.earlier if pin.version != replaced.version]
        return tuple(pin for pin in (*others, replaced) if pin.version != version)
