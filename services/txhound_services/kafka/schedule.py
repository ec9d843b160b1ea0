"""One chain's schedule of bundles, as the control messages in its raw partition have left it."""

from typing import Annotated, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from txhound.models.manifest import Pin, Version
from txhound_services.kafka.raw import SwitchCause, UseBundle

_MAX_REMEMBERED = 50


class BundleSwitch(Struct, frozen=True):
    """A bundle that scores from a block on."""

    from_block: int
    bundle: Pin
    cause: SwitchCause = SwitchCause.CONFIGURED
    at_ms: int = 0
    fallback: Pin | None = None
    """What scores in its place if a scorer cannot use it."""


class BundleSchedule(Struct, frozen=True):
    """Which bundle scores which blocks. It goes by block number, so a reorg undoes nothing."""

    switches: Annotated[tuple[BundleSwitch, ...], Meta(min_length=1)]
    configured: Version
    """What the `model` setting last named."""
    shipped: bool = False
    """Whether that was the bundle that ships with txhound."""
    earlier: tuple[Pin, ...] = ()
    """The bundles that were used before. A rollback goes to the last of them."""
    candidate: Pin | None = None
    offset: int = -1
    """The offset of the last control message that was applied."""

    @property
    def latest(self) -> BundleSwitch:
        """The last switch, whose block may be yet to come."""
        return self.switches[-1]

    def at(self, block: int) -> BundleSwitch:
        """Return the switch that is in force at a block."""
        return next(
            (switch for switch in reversed(self.switches) if switch.from_block <= block),
            self.switches[0],
        )

    def is_stale(self, request: UseBundle) -> bool:
        """Return True for a request that was repeated after a crash, and is now stale."""
        if request.cause is SwitchCause.AUTOMATIC:
            return self.candidate is None or self.candidate.version != request.bundle
        is_repeat = (request.bundle, request.shipped) == (self.configured, self.shipped)
        return request.cause is SwitchCause.CONFIGURED and is_repeat

    def after(self, request: UseBundle, next_block: int) -> Self:
        """Return the schedule after a request, which cancels any switches later than its own.

        A request whose block has passed holds from `next_block`.
        """
        cause = request.cause or (
            SwitchCause.CONFIGURED if request.from_block is None else SwitchCause.PROMOTION
        )
        schedule = self
        if cause is SwitchCause.CONFIGURED:
            schedule = replace(self, configured=request.bundle, shipped=request.shipped)
            is_upgrade = request.shipped and self.shipped
            was_overruled = self.latest.bundle.version != self.configured
            if request.cause and (
                request.bundle == self.configured or (is_upgrade and was_overruled)
            ):
                return schedule
        block = max(request.from_block or 0, next_block)
        earlier = self._earlier_than(request.bundle, cause, self.at(block - 1).bundle)
        # With no block it holds for all that follows in the log, also after a reorg.
        block = 0 if request.from_block is None else block
        added = BundleSwitch(
            from_block=block,
            bundle=request.pin,
            cause=cause,
            at_ms=request.sent_at_ms,
            fallback=earlier[-1] if earlier else None,
        )
        kept = [switch for switch in self.switches if switch.from_block < block]
        is_candidate = self.candidate is not None and self.candidate.version == request.bundle
        return replace(
            schedule,
            switches=(*kept[-_MAX_REMEMBERED:], added),
            earlier=earlier[-_MAX_REMEMBERED:],
            candidate=None if is_candidate else self.candidate,
        )

    def shadowing(self, candidate: Pin | None) -> Self:
        """Return the schedule with this candidate, unless that is the bundle in use."""
        is_in_use = candidate is not None and candidate.version == self.latest.bundle.version
        return self if is_in_use else replace(self, candidate=candidate)

    def _earlier_than(self, version: str, cause: SwitchCause, replaced: Pin) -> tuple[Pin, ...]:
        versions = [pin.version for pin in self.earlier]
        if cause is SwitchCause.ROLLBACK and version in versions:
            return self.earlier[: versions.index(version)]
        others = [pin for pin in self.earlier if pin.version != replaced.version]
        return tuple(pin for pin in (*others, replaced) if pin.version != version)
