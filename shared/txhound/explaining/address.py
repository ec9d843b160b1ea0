"""What txhound makes of one address, and why it has an alert or has none."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum

from txhound.alerts.evidence import neighbours_of
from txhound.alerts.flag import WALLET_DETECTOR, Neighbour
from txhound.chain.addresses import to_hex
from txhound.chain.amounts import format_coins
from txhound.chain.networks import NETWORKS, Chain
from txhound.explaining.findings import CLEARED, RuleFinding, rule_findings, uid_of
from txhound.explaining.token import TokenExplanation, explain_token
from txhound.features.catalog import FEATURES, feature_matrix
from txhound.features.layout import Records
from txhound.features.milestones import LEAST_BLOCKS, LEAST_PAYMENTS, has_history, is_contract
from txhound.labels.label import now_ms
from txhound.pipeline import Pipeline
from txhound.scoring.reasons import Explainer


class Status(StrEnum):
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
    status: Status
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
    wallet = pipeline.features.lookup(address)
    scores = pipeline.scorer.score(wallet)
    score = float(scores.combined[0]) if len(wallet) else None
    status, summary = _status(pipeline, address, wallet, score)
    token = explain_token(pipeline, address)
    if token and status is Status.UNSEEN:
        status, summary = Status.CONTRACT, "It is a token, and the wallet model alerts on none."
    evicted_at = pipeline.features.evicted_at(address)
    if evicted_at is not None and status is not Status.EVICTED:
        summary += f" It was evicted at block {evicted_at}, and its history until then is lost."
    findings = rule_findings(pipeline.alerter, address)
    uid = uid_of(pipeline.alerter, address, WALLET_DETECTOR)
    if findings and status is not Status.ALERTED:
        status, uid = Status.ALERTED, findings[0].uid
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
    values = feature_matrix(wallet, list(FEATURES))[0].tolist()
    explainer = Explainer(pipeline.bundle, NETWORKS[pipeline.chain].coin)
    return replace(
        explanation,
        last_block=int(wallet[0]["last_block"]),
        score=score,
        model_scores={model: float(own[0]) for model, own in scores.by_model.items()},
        reasons=explainer.reasons(wallet)[0] if wallet[0]["activity"] else (),
        features={n: None if math.isnan(v) else v for n, v in zip(FEATURES, values, strict=True)},
        neighbours=neighbours_of(wallet[0]),
    )


def _status(
    pipeline: Pipeline, address: bytes, wallet: Records, score: float | None
) -> tuple[Status, str]:
    if pipeline.alerter.roster.is_cleared(address, now_ms() // 1000):
        return Status.ALLOWED, CLEARED
    if raised := pipeline.alerter.wallets.get(address):
        return Status.ALERTED, raised.in_words()
    if score is None:
        if (block := pipeline.features.evicted_at(address)) is not None:
            return Status.EVICTED, (
                f"It was idle and was forgotten at block {block}, with no alert until then. "
                "Raise max_addresses to remember more."
            )
        return Status.UNSEEN, (
            "There is no record of a transaction that it signed or a payment to it. Dust, failed "
            "transactions and tokens sent to it do not count. Unseen does not mean clean."
        )
    if is_contract(wallet[0]):
        return Status.CONTRACT, "It behaves as a contract, and the wallet model alerts on none."
    manifest = pipeline.bundle.manifest
    if score < manifest.threshold:
        return Status.LOW_SCORING, "Its score did not reach the threshold."
    if not has_history(wallet[0]):
        return Status.SHORT_HISTORY, (
            f"An alert takes at least {LEAST_PAYMENTS} payments and {LEAST_BLOCKS} blocks."
        )
    if wallet[0]["incoming"]["total"] < manifest.least_received:
        least = format_coins(manifest.least_received, NETWORKS[pipeline.chain].coin)
        return Status.SMALL_TAKINGS, f"It has received less than {least}, the least for an alert."
    return Status.AWAITING_MILESTONE, (
        "Its score has passed the threshold since it was last due for scoring. It is due again "
        "when its activity or turnover has grown."
    )
