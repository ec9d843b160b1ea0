"""The alerter: decides which scores are worth a person's time."""

from collections.abc import Set

import numpy as np
from numpy.typing import NDArray

from txhound.alerts.evidence import activity_of, neighbours_of
from txhound.alerts.finding import Finding, Severity, finding_uid
from txhound.alerts.ledger import Ledger, Raised
from txhound.alerts.retractions import Retractions
from txhound.bundles.bundle import Bundle
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.networks import NETWORKS, Chain
from txhound.features.layout import Records, addresses_of
from txhound.scoring.reasons import Explainer
from txhound.scoring.scorer import Scores
from txhound.stages import BEFORE_GENESIS, RollbackError, State

DETECTOR = "wallet-model"
WORSE_FACTOR = 10
"""A finding is updated when the odds of fraud, or the takings, have grown by this factor."""


class Alerter:
    def __init__(
        self,
        chain: Chain,
        bundle: Bundle,
        *,
        allowed: Set[bytes] = frozenset(),
        max_findings: int,
        undo_blocks: int = 0,
    ) -> None:
        self._chain = chain
        self.use(bundle)
        self._allowed = allowed
        self._undo_blocks = undo_blocks
        self._undo_floor = BEFORE_GENESIS
        self.ledger = Ledger(max_findings)
        self._retractions = Retractions(max_findings)

    @property
    def bundle_version(self) -> str:
        return self._manifest.version

    def use(self, bundle: Bundle) -> None:
        """The bundle that the scores from now on are from."""
        self._manifest = bundle.manifest
        self._explainer = Explainer(bundle, NETWORKS[self._chain].coin)

    def is_allowed(self, address: bytes) -> bool:
        return address in self._allowed or is_reserved(address)

    def are_material(self, wallets: Records) -> NDArray[np.bool_]:
        """The others raise no alert whatever their score."""
        return np.asarray(wallets["incoming"]["total"] >= self._manifest.least_received)

    def process(
        self, wallets: Records, scores: Scores, last_block: int, *, final: bool = False
    ) -> list[Finding]:
        """Takes milestones up to `last_block`, in block order. `final` ones cannot be undone."""
        high = np.flatnonzero(
            self.are_material(wallets) & (scores.combined >= self._manifest.threshold)
        )
        rows, entries = [], []
        for row, address in zip(high.tolist(), addresses_of(wallets[high]), strict=True):
            before = self.ledger.get(address)
            now = Raised(
                revision=1 if before is None else before.revision + 1,
                block=int(wallets[row]["last_block"]),
                score=float(scores.combined[row]),
                received=float(wallets[row]["incoming"]["total"]),
            )
            if not self.is_allowed(address) and (before is None or _is_worse(now, before)):
                self.ledger.put(address, now)
                rows.append(row)
                entries.append((address, now))
        self._undo_floor = max(self._undo_floor, last_block - (0 if final else self._undo_blocks))
        self.ledger.settle_through(self._undo_floor)
        if not rows:
            return []
        revisions = [raised.revision for _, raised in entries]
        drafts = self._findings(wallets[rows], scores.take(np.array(rows)), revisions)
        findings = []
        for (address, raised), draft in zip(entries, drafts, strict=True):
            raised.keep(draft)
            findings.append(self._retractions.renumbered(address, draft))
        return findings

    def settle(self) -> list[Finding]:
        """After a rollback and the blocks that replace it: takes back what no longer holds."""
        return self._retractions.settle(self.ledger)

    def rollback(self, block: int) -> None:
        if block < self._undo_floor:
            raise RollbackError(block, self._undo_floor)
        self._retractions.doubt(self.ledger.undo_after(block))

    def snapshot(self) -> State:
        return {
            "undo_floor": np.array(self._undo_floor),
            **self.ledger.snapshot(),
            **self._retractions.snapshot(),
        }

    def restore(self, state: State) -> None:
        self._undo_floor = int(state["undo_floor"])
        self.ledger.restore(state)
        self._retractions.restore(state)

    def _findings(self, wallets: Records, scores: Scores, revisions: list[int]) -> list[Finding]:
        validated = self._chain in self._manifest.validated_chains
        caveat = f"The model was not validated on {NETWORKS[self._chain].title}."
        reasons = self._explainer.reasons(wallets)
        return [
            Finding(
                uid=finding_uid(self._chain, DETECTOR, to_hex(address)),
                revision=revisions[i],
                detector=DETECTOR,
                chain=self._chain,
                suspect=to_hex(address),
                severity=Severity.MEDIUM if validated else Severity.LOW,
                score=float(scores.combined[i]),
                model_scores=tuple((name, float(p[i])) for name, p in scores.by_model.items()),
                reasons=reasons[i],
                caveat=None if validated else caveat,
                activity=activity_of(wallets[i]),
                neighbours=neighbours_of(wallets[i]),
                block_number=int(wallets[i]["last_block"]),
                block_timestamp=int(wallets[i]["last_time"]),
                bundle_version=self._manifest.version,
            )
            for i, address in enumerate(addresses_of(wallets))
        ]


def _is_worse(now: Raised, before: Raised) -> bool:
    if now.score < before.score:
        return False
    # Odds are compared cross-multiplied, since a score can be exactly 1.
    surer = now.score * (1 - before.score) > WORSE_FACTOR * before.score * (1 - now.score)
    return surer or now.received > WORSE_FACTOR * before.received
