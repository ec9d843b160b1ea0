"""Runs the stages in one process: features, then the scorer, then the alerter."""

from dataclasses import dataclass

from txhound.alerts.alerter import Alerter
from txhound.alerts.finding import Finding
from txhound.bundles.bundle import Bundle
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.contracts.captures import TokenCaptures
from txhound.contracts.stage import TokenStage
from txhound.features.layout import Records
from txhound.features.stage import FeatureStage
from txhound.scoring.contract_scorer import ContractScorer
from txhound.scoring.scorer import Scorer
from txhound.settings import Settings
from txhound.stages import CONTRACTS, State, Stateful, prefixed, unprefixed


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
        self.scorer = Scorer(bundle, settings.device)
        self.contract_scorer = ContractScorer(bundle, settings.device)
        self.tokens = TokenStage(max_contracts=settings.max_contracts, undo_blocks=undo_blocks)
        self.features = FeatureStage(
            chain, max_addresses=settings.max_addresses, undo_blocks=undo_blocks
        )
        self.alerter = Alerter(
            chain,
            bundle,
            allowed=settings.allow,
            max_findings=settings.max_findings,
            undo_blocks=undo_blocks,
        )
        self._stages: dict[str, Stateful] = {
            "features": self.features,
            CONTRACTS: self.tokens,
            "alerter": self.alerter,
        }

    def process(self, batch: ChainBatch, *, final: bool = False) -> Outcome:
        """The first batch after a rollback is taken as all that replaces the orphaned blocks."""
        captures = self.features.process(batch, final=final)
        wallets = captures.milestones.compress(self.alerter.are_material(captures.milestones))
        tokens = self.tokens.process(batch, final=final)
        scored = self.contract_scorer.score(tokens.take(tokens.can_alert()))
        findings = self.alerter.process(
            wallets,
            self.scorer.score(wallets),
            self.features.last_block,
            flagged_tokens=scored.take(self.contract_scorer.flags(scored)),
            final=final,
        )
        return Outcome(findings + self.alerter.settle(), captures.evicted, tokens)

    def rollback(self, block: int) -> None:
        for stage in self._stages.values():
            stage.rollback(block)

    def snapshot(self) -> State:
        parts = [prefixed(name, stage.snapshot()) for name, stage in self._stages.items()]
        return {key: array for part in parts for key, array in part.items()}

    def restore(self, state: State) -> None:
        for name, stage in self._stages.items():
            stage.restore(unprefixed(name, state))
