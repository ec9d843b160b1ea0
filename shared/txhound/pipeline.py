"""The one wiring of the stages: features and rules, then the scorer, then the alerter.

`Pipeline` runs all three in one process. The Kafka services each run one of them, and send the same
`FeatureBatch` and `ScoredBatch` between them as messages.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from txhound.alerts.alerter import Alerter
from txhound.alerts.code_signals import CodeScore, scored_signals
from txhound.alerts.finding import Finding
from txhound.alerts.inputs import TOKEN_SCORE, WALLET_SCORE, RuleOutput, ScoredBatch
from txhound.alerts.signal import RuleSignal
from txhound.chain.columns import Records, addresses_of, concatenate_records
from txhound.chain.decoded import DecodedBatch
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.labels.label import Label
from txhound.models.bundle import Bundle
from txhound.models.code_scorer import CodeScorer
from txhound.models.eligibility import can_alert
from txhound.models.scorers import ScoredTokens, Scores, Timer, TokenScorer, WalletScorer
from txhound.rules.stage import RuleStage
from txhound.settings import Settings
from txhound.state.compiled import expect_rows
from txhound.state.storage import Storage
from txhound.state.store import (
    ALERTER_PREFIX,
    OWN,
    RULES_PREFIX,
    TOKENS_PREFIX,
    WALLETS_PREFIX,
    Store,
    StoreGroup,
)
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.stage import TokenStage
from txhound.wallets.layout import WALLET
from txhound.wallets.stage import WalletStage

# With fewer rows, the two threads would mostly wait for each other's Python.
_MIN_ROWS_FOR_A_THREAD = 3000


@dataclass(frozen=True)
class FeatureBatch:
    """The wallets and tokens that are due a score, and what the rules found in the same blocks."""

    wallets: Records = field(default_factory=lambda: np.empty(0, WALLET))
    tokens: TokenCaptures = field(default_factory=TokenCaptures)
    rules: RuleOutput = field(default_factory=RuleOutput)


@dataclass(frozen=True)
class FeatureRun:
    """A batch whose wallets and tokens are done, while the rules may still be running."""

    due: FeatureBatch
    rule_output: Callable[[Records, TokenCaptures], RuleOutput]
    """Waits for the rules, and adds the ancestors of the wallets and tokens that it is given."""


class FeatureStage(StoreGroup):
    """The first stage: decodes each batch once, for the wallets, the tokens and the rules."""

    def __init__(self, chain: Chain, settings: Settings, *, undo_blocks: int = 0) -> None:
        self.timer: Timer = nullcontext
        self.storage = Storage.of(settings, undo_blocks=undo_blocks)
        self.storages = {WALLETS_PREFIX: self.storage}
        self.wallets = WalletStage(self.storage, settings.max_addresses)
        self.tokens = TokenStage(self.storage, settings.max_contracts)
        self.rules = RuleStage(chain, settings, self.storage)
        stores: dict[str, Store] = {
            WALLETS_PREFIX: self.wallets,
            TOKENS_PREFIX: self.tokens,
            RULES_PREFIX: self.rules,
        }
        super().__init__({"storage": self.storage, **stores})

    def rollback(self, block: int) -> None:
        # A snapshot from before there was a clock has its limit only in the tables.
        self.wallets.rollback(block)
        super().rollback(block)

    @staticmethod
    def warm_up(settings: Settings) -> None:
        """Check the rules' options, and compile or load every kernel before the first block."""
        expect_rows(None)
        WalletStage.warm_up()
        TokenStage.warm_up()
        RuleStage.warm_up(settings)

    @property
    def last_block(self) -> int:
        """The last block with records that was applied."""
        return self.wallets.last_block

    @contextmanager
    def start(self, records: ChainBatch, *, final: bool = False) -> Iterator[FeatureRun]:
        """Apply whole blocks that follow those already applied. `final` ones cannot be undone.

        The rules of a large batch run on another core, so the caller can score in the meantime.
        It must call `rule_output` once before the `with` block ends, and `tidy` after it.
        """
        with ThreadPoolExecutor(1) as thread:
            with self.timer("wallets"):
                batch = DecodedBatch(records, self.rules.chain, final=final)
                self.rules.price(batch)
                is_large = records.rows >= _MIN_ROWS_FOR_A_THREAD
                running = thread.submit(self._run_rules, batch) if is_large else None
                wallets = self.wallets.process(batch)
            with self.timer("tokens"):
                tokens = self.tokens.process(batch)

            def rule_output(wallets: Records, tokens: TokenCaptures) -> RuleOutput:
                signals = running.result() if running else self._run_rules(batch)
                ancestors = self.rules.origins.ancestors_of([wallets, tokens.tokens])
                return RuleOutput(signals, ancestors, self.rules.ticks)

            yield FeatureRun(FeatureBatch(wallets, tokens), rule_output)

    def relabel(self, labels: Sequence[Label]) -> FeatureBatch:
        """Apply labels, and return the signals that they raise on what is remembered."""
        return FeatureBatch(rules=RuleOutput(self.rules.relabel(labels)))

    def tidy(self) -> None:
        """Move state to disk. It is a step of its own so that a service can send results first."""
        with self.timer("storage"):
            self.storage.tidy()

    def _run_rules(self, batch: DecodedBatch) -> list[tuple[RuleSignal, ...]]:
        with self.timer("rules"):
            return self.rules.inspect(batch)


class Scorer:
    """The second stage: runs a bundle's models. It keeps no state."""

    def __init__(self, bundle: Bundle, settings: Settings, *, quick: bool = True) -> None:
        self.manifest, device = bundle.manifest, (settings.device, settings.vram_megabytes)
        self.wallets = WalletScorer(bundle, *device, quick=quick)
        self.tokens = TokenScorer(bundle, *device, quick=quick)
        self.code = CodeScorer(bundle)

    def process(self, batches: Sequence[FeatureBatch]) -> list[ScoredBatch]:
        """Score each batch. The models run once over them all, which matters on a GPU."""
        if len(batches) == 1:
            wallets, tokens = batches[0].wallets, batches[0].tokens
        else:
            wallets = concatenate_records((batch.wallets for batch in batches), WALLET)
            tokens = TokenCaptures.joined(batch.tokens for batch in batches)
        scores, scored = self.wallets.score(wallets), self.tokens.score(tokens)
        wallet_rows = _consecutive([len(batch.wallets) for batch in batches])
        token_rows = _consecutive([len(batch.tokens) for batch in batches])
        return [
            self._scored(batch, scores.take(own), scored.take(held) if scored else scored)
            for batch, own, held in zip(batches, wallet_rows, token_rows, strict=True)
        ]

    def score_code(self, rules: RuleOutput) -> tuple[RuleOutput, list[CodeScore]]:
        """Return the rules' output with its candidates judged, and the score of each."""
        signals, scores = scored_signals(rules.signals, self.code)
        return replace(rules, signals=signals), scores

    def _scored(self, batch: FeatureBatch, scores: Scores, tokens: ScoredTokens) -> ScoredBatch:
        wallet_scores = np.empty(len(batch.wallets), WALLET_SCORE)
        wallet_scores["address"] = np.ascontiguousarray(batch.wallets["address"]).view("V20")[:, 0]
        wallet_scores["block"], wallet_scores["score"] = (
            batch.wallets["last_block"],
            scores.combined,
        )
        is_high = scores.combined >= self.manifest.threshold
        return ScoredBatch(
            wallet_scores=wallet_scores,
            suspects=batch.wallets.compress(is_high),
            suspect_scores=scores.take(is_high),
            token_scores=_token_scores(tokens),
            flagged_tokens=tokens.take(self.tokens.flags(tokens)) if tokens else tokens,
            rules=self.score_code(batch.rules)[0],
        )


@dataclass(frozen=True)
class BatchResult:
    """What the pipeline made of one batch."""

    findings: list[Finding]
    due: FeatureBatch = field(default_factory=FeatureBatch)
    """All wallets and tokens that were due a score, whether or not they could alert."""
    code_scores: Sequence[CodeScore] = ()


class Pipeline(StoreGroup):
    """All stages in one process. `undo_blocks` is how far `rollback` reaches: 0 for history.

    The models' `quick` forms change no alert, but lower scores vary in their last digits.
    """

    def __init__(
        self,
        chain: Chain,
        bundle: Bundle,
        settings: Settings,
        *,
        undo_blocks: int = 0,
        quick: bool = False,
    ) -> None:
        self.chain, self.bundle = chain, bundle
        self.scorer = Scorer(bundle, settings, quick=quick)
        self.features = FeatureStage(chain, settings, undo_blocks=undo_blocks)
        self.alerter = Alerter(chain, bundle, settings, undo_blocks=undo_blocks)
        self.storages = self.features.storages | self.alerter.storages
        super().__init__({OWN: self.features, ALERTER_PREFIX: self.alerter})

    def process(self, records: ChainBatch, *, final: bool = False) -> BatchResult:
        """Run whole blocks through every stage.

        The first batch after a rollback is taken to be all that replaces the orphaned blocks.
        """
        with self.features.start(records, final=final) as run:
            # Nothing here reads the scores of what cannot alert, so those are not computed.
            wallets, tokens = run.due.wallets, run.due.tokens
            wallets = wallets.compress(can_alert(wallets, self.bundle.manifest))
            (scored,) = self.scorer.process(
                [FeatureBatch(wallets, tokens.take(tokens.can_alert()))]
            )
            rules = run.rule_output(scored.suspects, scored.flagged_tokens.captured)
        self.features.tidy()
        rules, code_scores = self.scorer.score_code(rules)
        last_block = self.features.last_block
        findings = self.alerter.process(replace(scored, rules=rules), last_block, final=final)
        return BatchResult(findings + self.alerter.settle(), run.due, code_scores)

    def relabel(self, labels: Sequence[Label]) -> list[Finding]:
        """Apply labels from the next batch on, and return the findings that they change at once."""
        revealed, findings = self.features.relabel(labels), self.alerter.relabel(labels)
        if revealed.rules.signals:
            (scored,) = self.scorer.process([revealed])
            findings += self.alerter.process(scored, self.features.last_block)
        return findings


def _consecutive(sizes: list[int]) -> list[NDArray[np.int64]]:
    return np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1], dtype=np.int64))


def _token_scores(scored: ScoredTokens) -> Records:
    captured, rows = scored.captured, np.zeros(len(scored), TOKEN_SCORE)
    if not scored:
        return rows
    rows["address"], rows["block"] = captured.addresses, captured.blocks
    rows["score"] = scored.scores.combined
    related, links = rows["related"], captured.captures["links"]
    addresses = np.array([*addresses_of(captured.graphs), bytes(20)], "V20")
    related["address"], related["weight"] = addresses[captured.related], scored.attention
    related["shared"], related["same_creator"] = links["shared"], links["same_creator"]
    return rows
