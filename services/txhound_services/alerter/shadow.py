"""Adds up how a candidate compares with the active bundle, and promotes it where that is set."""

import math
import time

import structlog
from msgspec import Struct
from msgspec.structs import replace

from txhound.alerts.ocsf import now_ms
from txhound.chain.networks import Chain
from txhound.models.manifest import Pin
from txhound.settings import Settings
from txhound_services.kafka import metrics
from txhound_services.kafka.batches import BatchHeader, ShadowCounts
from txhound_services.kafka.notices import ComparisonNotice, announce
from txhound_services.kafka.raw import SwitchCause, UseBundle
from txhound_services.kafka.service import ServiceContext
from txhound_services.kafka.topics import PARTITION_OF, Topic

MIN_AGREEMENT = 0.5
"""The share of what the active bundle flags that a candidate must flag too."""

_ANNOUNCE_SECONDS = 5

log = structlog.get_logger()


class ShadowTrial(Struct, frozen=True):
    """One candidate's comparison with one active bundle so far."""

    active: str
    candidate: Pin
    tally: ShadowCounts = ShadowCounts()
    promoted: bool = False


def has_earned_promotion(tally: ShadowCounts, settings: Settings) -> bool:
    """Return whether a candidate agrees enough with the active bundle to replace it unasked."""
    return (
        settings.auto_promote_scores is not None
        and tally.wallets >= settings.auto_promote_scores
        and tally.failures == 0
        and tally.both >= max(MIN_AGREEMENT * tally.active, 1)
        and tally.candidate <= settings.auto_promote_ratio * tally.active
    )


class ShadowComparer:
    """Adds up the scorers' comparisons for one chain, announces them, and promotes a winner."""

    def __init__(self, context: ServiceContext, chain: Chain) -> None:
        self._context, self._chain = context, chain
        self.trial: ShadowTrial | None = None
        self._announced: ShadowTrial | None = None
        self._announced_at = -math.inf
        self._flagged = {
            by: metrics.SHADOW_FLAGS.labels(chain, by) for by in ("active", "candidate", "both")
        }

    def add(self, header: BatchHeader) -> None:
        trial, tally = self.trial, header.tally
        if trial and (trial.active, trial.candidate) != (header.bundle, header.shadow):
            self._announce()
            trial = self.trial = None
        if header.shadow is None or tally is None:
            return
        trial = trial or ShadowTrial(header.bundle, header.shadow)
        self.trial = trial = replace(trial, tally=trial.tally + tally)
        metrics.SHADOW_SCORES.labels(self._chain).inc(tally.wallets)
        for by, counter in self._flagged.items():
            counter.inc(getattr(tally, by))
        if not trial.promoted and has_earned_promotion(trial.tally, self._context.settings):
            self.trial = replace(trial, promoted=True)
            self._promote(trial, header)

    def tick(self) -> None:
        if time.monotonic() > self._announced_at + _ANNOUNCE_SECONDS:
            self._announce()

    def _promote(self, trial: ShadowTrial, header: BatchHeader) -> None:
        block = header.last_block + 1 + self._context.settings.switch_lead_blocks
        request = UseBundle.of(
            self._chain, trial.candidate, SwitchCause.AUTOMATIC, from_block=block
        )
        self._context.publisher.send(Topic.RAW, PARTITION_OF[self._chain], request)
        log.info("promoting", chain=self._chain, bundle=request.bundle, tally=repr(trial.tally))

    def _announce(self) -> None:
        if (trial := self.trial) and trial != self._announced:
            comparison = ComparisonNotice(
                chain=self._chain,
                active=trial.active,
                candidate=trial.candidate.version,
                tally=trial.tally,
                at_ms=now_ms(),
            )
            announce(self._context.publisher, comparison)
            self._announced, self._announced_at = trial, time.monotonic()
