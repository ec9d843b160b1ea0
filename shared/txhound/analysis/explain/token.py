"""What txhound makes of one token contract, and why it has an alert or has none."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum

from txhound.alerts.evidence import token_case
from txhound.alerts.signal import TOKEN_DETECTOR, RelatedToken
from txhound.analysis.explain.findings import CLEARED, uid_of
from txhound.labels.label import now_ms
from txhound.models.reasons import TokenExplainer
from txhound.models.token_scorer import ScoredTokens
from txhound.pipeline import Pipeline
from txhound.tokens.features import TOKEN_FEATURES, token_values
from txhound.tokens.milestones import (
    MIN_BLOCKS,
    MIN_RECIPIENTS,
    MIN_TRANSFERS,
    can_alert,
    has_history,
)
from txhound.tokens.roles import Roles


class TokenStatus(StrEnum):
    ALERTED = "alerted"
    ALLOWED = "allowed"
    NO_MODEL = "no-model"
    EVICTED = "evicted"
    OLDER = "older"
    LOW_SCORING = "low-scoring"
    SHORT_HISTORY = "short-history"
    AWAITING_MILESTONE = "awaiting-milestone"


@dataclass(frozen=True)
class TokenExplanation:
    """The token is as of its last transfer, and the tokens related to it are as they are now."""

    status: TokenStatus
    summary: str
    threshold: float | None
    finding_uid: str | None
    last_block: int | None = None
    score: float | None = None
    model_scores: dict[str, float] = field(default_factory=dict)
    reasons: tuple[str, ...] = ()
    features: dict[str, float | None] = field(default_factory=dict)
    related: tuple[RelatedToken, ...] = ()


def explain_token(pipeline: Pipeline, address: bytes) -> TokenExplanation | None:
    """None if the address is not known as a token."""
    captured, raised = (
        pipeline.features.tokens.capture([address]),
        pipeline.alerter.tokens.get(address),
    )
    evicted_at = pipeline.features.tokens.evicted_at(address)
    if not (captured or raised or evicted_at is not None):
        return None
    scored, model = pipeline.scorer.tokens.score(captured), pipeline.bundle.manifest.contracts
    if pipeline.alerter.label_index.is_cleared(address, now_ms() // 1000):
        status, summary = TokenStatus.ALLOWED, CLEARED
    elif raised:
        status, summary = TokenStatus.ALERTED, raised.in_words()
    elif model is None:
        status, summary = TokenStatus.NO_MODEL, "This bundle has no contract model."
    elif not scored:
        status = TokenStatus.EVICTED
        summary = f"It was idle and was forgotten at block {evicted_at}. Raise max_contracts."
    else:
        status, summary = _why_not(scored, model.threshold)
    uid = uid_of(pipeline.alerter, address, TOKEN_DETECTOR)
    explanation = TokenExplanation(status, summary, model.threshold if model else None, uid)
    if not scored:
        return explanation
    token, names = captured.tokens, list(TOKEN_FEATURES)
    values = token_values(Roles(token), names)[0].tolist()
    return replace(
        explanation,
        last_block=int(captured.blocks[0]),
        score=float(scored.scores.combined[0]),
        model_scores={name: float(own[0]) for name, own in scored.scores.by_model.items()},
        reasons=TokenExplainer(pipeline.bundle).reasons(token)[0],
        features={n: None if math.isnan(v) else v for n, v in zip(names, values, strict=True)},
        related=token_case(scored, 0).related,
    )


def _why_not(scored: ScoredTokens, threshold: float) -> tuple[TokenStatus, str]:
    token = scored.captured.tokens
    if token[0]["is_older"]:
        return TokenStatus.OLDER, (
            "It had holders before the first transfer that was seen. Its score means little, and "
            "raises no alert. That does not mean that it is clean: scan its history from the start."
        )
    if scored.scores.combined[0] < threshold:
        return TokenStatus.LOW_SCORING, "Its score did not reach the threshold."
    if not (has_history(token[0]) and can_alert(token)[0]):
        return TokenStatus.SHORT_HISTORY, (
            f"An alert takes at least {MIN_TRANSFERS} transfers, {MIN_BLOCKS} blocks and "
            f"{MIN_RECIPIENTS} recipients."
        )
    return TokenStatus.AWAITING_MILESTONE, (
        "Its score has passed the threshold since it was last due for scoring. It is due again "
        "when its transfers have grown, or a holder is emptied."
    )
