"""The alerter: decides which scores are worth a person's time."""

from collections.abc import Callable, Set
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from txhound.alerts.docket import Docket
from txhound.alerts.drafts import Drafter
from txhound.alerts.finding import Finding
from txhound.alerts.ledger import Raised
from txhound.bundles.bundle import Bundle
from txhound.chain.addresses import is_reserved
from txhound.chain.networks import Chain
from txhound.features.layout import Records, addresses_of
from txhound.scoring.contract_scorer import ScoredTokens
from txhound.scoring.scorer import Scores
from txhound.stages import BEFORE_GENESIS, CONTRACTS, RollbackError, State, prefixed, unprefixed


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
        self.wallets, self.contracts = Docket(max_findings), Docket(max_findings)

    @property
    def bundle_version(self) -> str:
        return self._manifest.version

    def use(self, bundle: Bundle) -> None:
        """The bundle that the scores from now on are from."""
        self._drafter = Drafter(self._chain, bundle)
        self._manifest = bundle.manifest

    def is_allowed(self, address: bytes) -> bool:
        return address in self._allowed or is_reserved(address)

    def are_material(self, wallets: Records) -> NDArray[np.bool_]:
        """The others raise no alert whatever their score."""
        return np.asarray(wallets["incoming"]["total"] >= self._manifest.least_received)

    def process(
        self,
        wallets: Records,
        scores: Scores,
        last_block: int,
        *,
        flagged_tokens: ScoredTokens | None = None,
        final: bool = False,
    ) -> list[Finding]:
        """Takes milestones up to `last_block`, in block order. `final` ones cannot be undone.

        Within a block, findings on wallets come before those on contracts.
        """
        findings = self._on_wallets(wallets, scores)
        if flagged_tokens:
            findings += self._on_contracts(flagged_tokens)
        self._undo_floor = max(self._undo_floor, last_block - (0 if final else self._undo_blocks))
        for docket in (self.wallets, self.contracts):
            docket.ledger.settle_through(self._undo_floor)
        return sorted(findings, key=attrgetter("block_number"))

    def settle(self) -> list[Finding]:
        """After a rollback and the blocks that replace it: takes back what no longer holds."""
        return self.wallets.settle() + self.contracts.settle()

    def rollback(self, block: int) -> None:
        if block < self._undo_floor:
            raise RollbackError(block, self._undo_floor)
        self.wallets.rollback(block)
        self.contracts.rollback(block)

    def snapshot(self) -> State:
        return {
            "undo_floor": np.array(self._undo_floor),
            **self.wallets.snapshot(),
            **prefixed(CONTRACTS, self.contracts.snapshot()),
        }

    def restore(self, state: State) -> None:
        self._undo_floor = int(state["undo_floor"])
        self.wallets.restore(state)
        self.contracts.restore(unprefixed(CONTRACTS, state))

    def _on_wallets(self, wallets: Records, scores: Scores) -> list[Finding]:
        high = self.are_material(wallets) & (scores.combined >= self._manifest.threshold)
        wallets, scores = wallets[high], scores.take(high)
        return self._raise(
            self.wallets,
            wallets,
            scores.combined,
            wallets["incoming"]["total"],
            lambda rows: self._drafter.wallets(wallets[rows], scores.take(rows)),
        )

    def _on_contracts(self, flagged: ScoredTokens) -> list[Finding]:
        tokens = flagged.captured.tokens
        return self._raise(
            self.contracts,
            tokens,
            flagged.scores.combined,
            tokens["recipients"]["peers"],
            lambda rows: self._drafter.contracts(flagged.take(rows)),
        )

    def _raise(
        self,
        docket: Docket,
        records: Records,
        scores: NDArray[np.float64],
        stakes: NDArray[np.floating],
        draft: Callable[[NDArray[np.int64]], list[Finding]],
    ) -> list[Finding]:
        """Explaining costs far more than scoring, so only what is news gets drafted."""
        news: dict[int, tuple[bytes, Raised]] = {}
        for row, suspect in enumerate(addresses_of(records)):
            facts = int(records[row]["last_block"]), float(scores[row]), float(stakes[row])
            if not self.is_allowed(suspect) and (raised := docket.admit(suspect, *facts)):
                news[row] = suspect, raised
        drafts = draft(np.array(list(news))) if news else []
        return [
            docket.issue(*entry, text) for entry, text in zip(news.values(), drafts, strict=True)
        ]
