"""Runs the stages in one process: features and rules, then the scorer, then the alerter."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from txhound.alerts.alerter import Alerter
from txhound.alerts.finding import Finding
from txhound.bundles.bundle import Bundle
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.contracts.captures import TokenCaptures
from txhound.contracts.stage import TokenStage
from txhound.features.layout import Records
from txhound.features.stage import FeatureStage
from txhound.labels.label import Label
from txhound.labels.roster import Roster
from txhound.rules.ancestry import Ancestry
from txhound.rules.stage import RuleStage
from txhound.scoring.contract_scorer import ContractScorer
from txhound.scoring.scorer import Scorer
from txhound.settings import Settings
from txhound.stages import CONTRACTS, RULES, State, Stateful, prefixed, unprefixed

_Result = TypeVar("_Result")

# In less, the two threads would mostly wait for each other's Python.
_LEAST_ROWS_FOR_A_THREAD = 3000


@dataclass(frozen=True)
class Outcome:
    findings: list[Finding]
    evicted: Records
    tokens: TokenCaptures


class Pipeline:
    """`undo_blocks` is how far `rollback` reaches. Leave it at 0 where history is final."""

    def __init__(
        self, chain: Chain, bundle: Bundle, settings: Settings, *, undo_blocks: int = 0
    ) -> None:
        self.chain = chain
        self.bundle = bundle
        self.scorer = Scorer(bundle, settings.device, settings.vram_megabytes)
        self.contract_scorer = ContractScorer(bundle, settings.device, settings.vram_megabytes)
        self.tokens = TokenStage(max_contracts=settings.max_contracts, undo_blocks=undo_blocks)
        self.features = FeatureStage(
            chain, max_addresses=settings.max_addresses, undo_blocks=undo_blocks
        )
        self.rules = RuleStage(chain, settings, undo_blocks=undo_blocks)
        self.alerter = Alerter(
            chain,
            bundle,
            Roster(chain, allow=settings.allow, watch=settings.watch),
            max_findings=settings.max_findings,
            undo_blocks=undo_blocks,
        )
        self._stages: dict[str, Stateful] = {
            "features": self.features,
            CONTRACTS: self.tokens,
            RULES: self.rules,
            "alerter": self.alerter,
        }

    def process(self, batch: ChainBatch, *, final: bool = False) -> Outcome:
        """The first batch after a rollback is taken as all that replaces the orphaned blocks."""
        with beside(batch, partial(self.rules.process, batch, final=final)) as ruled:
            captures = self.features.process(batch, final=final)
            flagger, due = self.alerter.flagger, captures.milestones
            wallets = due.compress(flagger.are_material(due))
            tokens = self.tokens.process(batch, final=final)
            scored = self.contract_scorer.score(tokens.take(tokens.can_alert()))
            flagged = scored.take(self.contract_scorer.flags(scored))
            scores, signals = self.scorer.score(wallets), ruled()
        suspects = wallets.compress(scores.combined >= flagger.manifest.threshold)
        findings = self.alerter.process(
            wallets,
            scores,
            self.features.last_block,
            flagged_tokens=flagged,
            signals=signals,
            ancestry=Ancestry.of(self.rules.origins, [suspects, flagged.captured.tokens]),
            final=final,
        )
        return Outcome(findings + self.alerter.settle(), captures.evicted, tokens)

    def relabel(self, labels: Sequence[Label]) -> list[Finding]:
        """They hold from the next batch on, and may close findings at once."""
        self.rules.roster.update(labels)
        return self.alerter.relabel(labels)

    def rollback(self, block: int) -> None:
        for stage in self._stages.values():
            stage.rollback(block)

    def snapshot(self) -> State:
        parts = [prefixed(name, stage.snapshot()) for name, stage in self._stages.items()]
        return {key: array for part in parts for key, array in part.items()}

    def restore(self, state: State) -> None:
        for name, stage in self._stages.items():
            stage.restore(unprefixed(name, state))


@contextmanager
def beside(batch: ChainBatch, work: Callable[[], _Result]) -> Iterator[Callable[[], _Result]]:
    """Gives a way to get the result. The work on a large batch starts now, on another core."""
    if batch.rows < _LEAST_ROWS_FOR_A_THREAD:
        yield work
        return
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit(work).result
