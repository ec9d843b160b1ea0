"""What txhound makes of one address, and why it has an alert or has none."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum

from txhound.alerts.evidence import neighbours_of
from txhound.alerts.signal import WALLET_DETECTOR, Neighbour
from txhound.analysis.explain.findings import CLEARED, RuleFinding, rule_findings, uid_of
from txhound.analysis.explain.token import TokenExplanation, explain_token
from txhound.chain.addresses import to_hex
from txhound.chain.amounts import format_coins
from txhound.chain.columns import Records
from txhound.chain.networks import NETWORKS, Chain
from txhound.labels.label import now_ms
from txhound.models.reasons import WalletExplainer
from txhound.pipeline import Pipeline
from txhound.wallets.features import WALLET_FEATURES, feature_matrix
from txhound.wallets.milestones import MIN_BLOCKS, MIN_PAYMENTS, has_history, is_contract


class WalletStatus(StrEnum):
    ALERTED = "alerted"
    ALLOWED = "allowed"
    EVICTED = "evicted"
    UNSEEN = "unseen"
    CONTRACT = "contract"
    LOW_SCORING = "low-scoring"
    SHORT_HISTORY = "short-history"
    SMALL_TAKINGS = "small-takings"
    AWAITING_MILESTONE = "awaiting-milestone"


@dataclass(frozen=True)
class Explanation:
    """Scores and features are as of the address's last activity, and empty if it is untracked."""

    address: str
    chain: Chain
    status: WalletStatus
    summary: str
    bundle_version: str
    threshold: float
    finding_uid: str | None
    token: TokenExplanation | None
    """The contract model's view, if the address is a token. All else is the wallet model's."""
    findings: list[RuleFinding]
    last_block: int | None = None
    score: float | None = None
    model_scores: dict[str, float] = field(default_factory=dict)
    reasons: tuple[str, ...] = ()
    features: dict[str, float | None] = field(default_factory=dict)
    neighbours: tuple[Neighbour, ...] = ()


def explain(pipeline: Pipeline, address: bytes) -> Explanation:
    wallet = pipeline.features.wallets.lookup(address)
    scores = pipeline.scorer.wallets.score(wallet)
    score = float(scores.combined[0]) if len(wallet) else None
    status, summary = _status(pipeline, address, wallet, score)
    token = explain_token(pipeline, address)
    if token and status is WalletStatus.UNSEEN:
        status, summary = (
            WalletStatus.CONTRACT,
            "It is a token, and the wallet model alerts on none.",
        )
    evicted_at = pipeline.features.wallets.evicted_at(address)
    if evicted_at is not None and status is not WalletStatus.EVICTED:
        summary += f" It was evicted at block {evicted_at}, and its history until then is lost."
    findings = rule_findings(pipeline.alerter, address)
    uid = uid_of(pipeline.alerter, address, WALLET_DETECTOR)
    if findings and status is not WalletStatus.ALERTED:
        status, uid = WalletStatus.ALERTED, findings[0].uid
        summary = f"A rule names it as a suspect. For the wallet model: {summary}"
    manifest = pipeline.bundle.manifest
    explanation = Explanation(
        to_hex(address),
        pipeline.chain,
        status,
        summary,
        manifest.version,
        manifest.threshold,
        uid,
        token,
        findings,
    )
    if score is None:
        return explanation
    values = feature_matrix(wallet, list(WALLET_FEATURES))[0].tolist()
    explainer = WalletExplainer(pipeline.bundle, NETWORKS[pipeline.chain].coin)
    return replace(
        explanation,
        last_block=int(wallet[0]["last_block"]),
        score=score,
        model_scores={model: float(own[0]) for model, own in scores.by_model.items()},
        reasons=explainer.reasons(wallet)[0] if wallet[0]["activity"] else (),
        features={
            n: None if math.isnan(v) else v for n, v in zip(WALLET_FEATURES, values, strict=True)
        },
        neighbours=neighbours_of(wallet[0]),
    )


def _status(
    pipeline: Pipeline, address: bytes, wallet: Records, score: float | None
) -> tuple[WalletStatus, str]:
    if pipeline.alerter.label_index.is_cleared(address, now_ms() // 1000):
        return WalletStatus.ALLOWED, CLEARED
    if raised := pipeline.alerter.wallets.get(address):
        return WalletStatus.ALERTED, raised.in_words()
    if score is None:
        if (block := pipeline.features.wallets.evicted_at(address)) is not None:
            return WalletStatus.EVICTED, (
                f"It was idle and was forgotten at block {block}, with no alert until then. "
                "Raise max_addresses to remember more."
            )
        return WalletStatus.UNSEEN, (
            "There is no record of a transaction that it signed or a payment to it. Dust, failed "
            "transactions and tokens sent to it do not count. Unseen does not mean clean."
        )
    if is_contract(wallet[0]):
        return (
            WalletStatus.CONTRACT,
            "It behaves as a contract, and the wallet model alerts on none.",
        )
    manifest = pipeline.bundle.manifest
    if score < manifest.threshold:
        return WalletStatus.LOW_SCORING, "Its score did not reach the threshold."
    if not has_history(wallet[0]):
        return WalletStatus.SHORT_HISTORY, (
            f"An alert takes at least {MIN_PAYMENTS} payments and {MIN_BLOCKS} blocks."
        )
    if wallet[0]["incoming"]["total"] < manifest.least_received:
        least = format_coins(manifest.least_received, NETWORKS[pipeline.chain].coin)
        return (
            WalletStatus.SMALL_TAKINGS,
            f"It has received less than {least}, the least for an alert.",
        )
    return WalletStatus.AWAITING_MILESTONE, (
        "Its score has passed the threshold since it was last due for scoring. It is due again "
        "when its activity or turnover has grown."
    )
