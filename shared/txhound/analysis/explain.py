"""Explains one address, as a wallet and as a token: why it has an alert, or has none."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import msgspec

from txhound.alerts.finding import Finding
from txhound.alerts.model_signals import neighbours_of, token_evidence
from txhound.alerts.signal import TOKEN_DETECTOR, WALLET_DETECTOR, Neighbour, RelatedToken, Role
from txhound.alerts.wording import listing_of, text_of
from txhound.chain.addresses import to_hex
from txhound.chain.amounts import format_coins
from txhound.chain.assets import NATIVE
from txhound.chain.clock import now_ms
from txhound.chain.columns import Records
from txhound.chain.networks import NETWORKS, WEI_PER_COIN, Chain
from txhound.labels.label import Claim
from txhound.models.eligibility import can_alert, takings_of
from txhound.models.manifest import Manifest
from txhound.models.reasons import TokenExplainer, WalletExplainer
from txhound.models.scorers import ScoredTokens
from txhound.pipeline import Pipeline
from txhound.state.store import BEFORE_GENESIS
from txhound.tokens.captures import MIN_BLOCKS as MIN_TOKEN_BLOCKS
from txhound.tokens.captures import MIN_RECIPIENTS, MIN_TRANSFERS
from txhound.tokens.captures import can_alert as token_can_alert
from txhound.tokens.captures import has_history as token_has_history
from txhound.tokens.features import TOKEN_FEATURES, Roles, token_values
from txhound.wallets.features import WALLET_FEATURES, feature_matrix
from txhound.wallets.kernel import MIN_BLOCKS, MIN_PAYMENTS, has_history, is_contract
from txhound.wallets.story import story_of
from txhound.wallets.tensors import coin_factors

_CLEARED = "It is on the allow-list, is labelled benign or a service, or is a system address."
_LOW_SCORING = "Its score did not reach the threshold."
_MAX_REASONS = 10


class WalletStatus(StrEnum):
    """Whether an address has an alert, or else why the wallet model raised none."""

    ALERTED = "alerted"
    ALLOWED = "allowed"
    LISTED = "listed"
    NAMED = "named"
    EVICTED = "evicted"
    UNSEEN = "unseen"
    CONTRACT = "contract"
    OLDER = "older"
    LOW_SCORING = "low-scoring"
    SHORT_HISTORY = "short-history"
    RECEIVED_TOO_LITTLE = "small-takings"
    AWAITING_MILESTONE = "awaiting-milestone"


class TokenStatus(StrEnum):
    """Whether the token model raised an alert on a token, or else why not."""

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
    """The token model's view of a token at its last transfer, with related tokens as of now."""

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


@dataclass(frozen=True)
class RuleFinding:
    """A summary of an open finding that has a rule's signal, as it now stands."""

    uid: str
    severity: str
    detectors: list[str]
    title: str
    reasons: list[str]
    roles: list[Role]
    """Those that it gives the address."""


@dataclass(frozen=True)
class Explanation:
    """What `explain --json` prints. Scores are as of the last activity, and empty if untracked."""

    address: str
    chain: Chain
    status: WalletStatus
    summary: str
    bundle_version: str
    threshold: float
    finding_uid: str | None
    token: TokenExplanation | None
    """The token model's view, if the address is a token. Other scores are the wallet model's."""
    findings: list[RuleFinding]
    """Those that name it as a suspect."""
    named_in: list[RuleFinding]
    """Those that give it another role."""
    labels: list[Claim]
    last_block: int | None = None
    score: float | None = None
    model_scores: dict[str, float] = field(default_factory=dict)
    reasons: tuple[str, ...] = ()
    """What the wallet did."""
    model_reasons: tuple[str, ...] = ()
    """The features that raised its score most."""
    features: dict[str, float | None] = field(default_factory=dict)
    neighbours: tuple[Neighbour, ...] = ()


def explain(pipeline: Pipeline, address: bytes) -> Explanation:
    """Explain an address from the state that the pipeline has reached."""
    wallet = pipeline.features.wallets.lookup(address)
    scores = pipeline.scorer.wallets.score(wallet)
    score = float(scores.combined[0]) if len(wallet) else None
    status, summary = _wallet_status(pipeline, address, wallet, score)
    open_findings = pipeline.alerter.findings_on(to_hex(address))
    token = _explain_token(pipeline, address, open_findings)
    if token and status is WalletStatus.UNSEEN:
        status = WalletStatus.CONTRACT
        summary = "It is a token, and the wallet model alerts on none."
    evicted_at = pipeline.features.wallets.forgotten_at(address)
    if evicted_at is not None and status is not WalletStatus.EVICTED:
        summary += f" It was evicted at block {evicted_at}, and its history until then is lost."
    if (cut := pipeline.features.storage.cut_before) != BEFORE_GENESIS:
        summary += f" The disk limit has dropped addresses that were idle since block {cut}."
    by_rules = [_summarise(it, to_hex(address)) for it in open_findings if it.rule_signals]
    findings = [finding for finding in by_rules if Role.SUSPECT in finding.roles]
    named_in = [finding for finding in by_rules if Role.SUSPECT not in finding.roles]
    by_model = _model_finding(open_findings, address, WALLET_DETECTOR)
    uid, summary = by_model.uid if by_model else None, summary + _present_severity(by_model)
    listings = pipeline.alerter.label_index.listings(address, now_ms() // 1000)
    if findings and status is not WalletStatus.ALERTED:
        status, uid = WalletStatus.ALERTED, findings[0].uid
        summary = f"A rule names it as a suspect. For the wallet model: {summary}"
    elif listings and status is not WalletStatus.ALERTED:
        status = WalletStatus.LISTED
        summary = f"{listing_of(listings[0])} For the wallet model: {summary}"
    elif named_in and status is WalletStatus.UNSEEN:
        status, roles = WalletStatus.NAMED, " and ".join(named_in[0].roles)
        summary = (
            f"A {named_in[0].severity} finding names it as {roles}, and does not accuse it. "
            "The wallet model has no record of a payment by it or to it."
        )
    explanation = Explanation(
        address=to_hex(address),
        chain=pipeline.chain,
        status=status,
        summary=summary,
        bundle_version=pipeline.bundle.manifest.version,
        threshold=pipeline.bundle.manifest.threshold,
        finding_uid=uid,
        token=token,
        findings=findings,
        named_in=named_in,
        labels=pipeline.alerter.label_index.claims(address),
    )
    if score is None:
        return explanation
    values = feature_matrix(wallet, list(WALLET_FEATURES))[0].tolist()
    coin, is_active = NETWORKS[pipeline.chain].coin, wallet[0]["activity"] > 0
    blocks, times = wallet["last_block"], wallet["last_time"]
    price = WEI_PER_COIN * pipeline.features.rules.prices.trusted_prices(NATIVE, blocks, times)[0]
    return replace(
        explanation,
        last_block=int(wallet[0]["last_block"]),
        score=score,
        model_scores={name: float(row[0]) for name, row in scores.by_model.items()},
        reasons=story_of(wallet[0], coin, price) if is_active else (),
        model_reasons=WalletExplainer(pipeline.bundle, coin).reasons(wallet)[0]
        if is_active
        else (),
        features=_by_name(WALLET_FEATURES, values),
        neighbours=neighbours_of(wallet[0]),
    )


def explanation_document(explanation: Explanation) -> dict[str, Any]:
    """Return an explanation as JSON values."""
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(explanation))
    # An amount in wei is too large for a JSON number.
    for shown, neighbour in zip(document["neighbours"], explanation.neighbours, strict=True):
        shown["largest_transfer"]["value_wei"] = str(neighbour.largest_transfer.value_wei)
    return document


def _wallet_status(
    pipeline: Pipeline, address: bytes, wallet: Records, score: float | None
) -> tuple[WalletStatus, str]:
    if pipeline.alerter.label_index.is_cleared(address, now_ms() // 1000):
        return WalletStatus.ALLOWED, _CLEARED
    if raised := pipeline.alerter.wallets.get(address):
        return WalletStatus.ALERTED, raised.in_words()
    if score is None:
        if (block := pipeline.features.wallets.forgotten_at(address)) is not None:
            return WalletStatus.EVICTED, (
                f"It was idle and was forgotten at block {block}, with no alert until then. "
                "That was an earlier txhound, which kept no state on disk."
            )
        return WalletStatus.UNSEEN, (
            "There is no record of a transaction that it signed or a payment to it. Dust, failed "
            "transactions and untrusted tokens do not count. Unseen does not mean clean."
        )
    if is_contract(wallet[0]):
        summary = "It behaves as a contract, and the wallet model alerts on none."
        return WalletStatus.CONTRACT, summary
    manifest = pipeline.bundle.manifest
    if score < manifest.threshold:
        return WalletStatus.LOW_SCORING, _LOW_SCORING
    if not has_history(wallet[0]):
        return WalletStatus.SHORT_HISTORY, (
            f"An alert takes at least {MIN_PAYMENTS} payments and {MIN_BLOCKS} blocks."
        )
    if not can_alert(wallet, manifest)[0]:
        return _why_not_eligible(wallet, manifest, NETWORKS[pipeline.chain].coin)
    return WalletStatus.AWAITING_MILESTONE, (
        "Its score has passed the threshold since it was last due for scoring. It is due again "
        "when its activity or turnover has grown."
    )


def _why_not_eligible(wallet: Records, manifest: Manifest, coin: str) -> tuple[WalletStatus, str]:
    (takings,) = takings_of(wallet, manifest.coin_dollars)
    (factor,) = coin_factors(wallet, manifest.coin_dollars)
    if takings["is_old"]:
        return WalletStatus.OLDER, (
            f"Its nonce shows {wallet[0]['unseen_signed']:,} transactions that were not seen, so "
            "its score means little. Scan its history from the start."
        )
    if takings["received"] < manifest.least_received:
        lack = f"has received less than {format_coins(manifest.least_received / factor, coin)}"
    else:
        lack = f"is usually paid less than {format_coins(manifest.least_payment / factor, coin)}"
    return WalletStatus.RECEIVED_TOO_LITTLE, f"It {lack}, the least for an alert."


def _explain_token(
    pipeline: Pipeline, address: bytes, open_findings: list[Finding]
) -> TokenExplanation | None:
    """Explain an address as a token, or return None if it is not known as one."""
    captured = pipeline.features.tokens.capture([address])
    raised = pipeline.alerter.tokens.get(address)
    evicted_at = pipeline.features.tokens.forgotten_at(address)
    if not (captured or raised or evicted_at is not None):
        return None
    scored, model = pipeline.scorer.tokens.score(captured), pipeline.bundle.manifest.contracts
    if pipeline.alerter.label_index.is_cleared(address, now_ms() // 1000):
        status, summary = TokenStatus.ALLOWED, _CLEARED
    elif raised:
        status, summary = TokenStatus.ALERTED, raised.in_words()
    elif model is None:
        status, summary = TokenStatus.NO_MODEL, "This bundle has no contract model."
    elif not scored:
        status = TokenStatus.EVICTED
        summary = (
            f"It was idle and was forgotten at block {evicted_at}. That was an earlier txhound."
        )
    else:
        status, summary = _token_status(scored, model.threshold)
    finding = _model_finding(open_findings, address, TOKEN_DETECTOR)
    uid, summary = finding.uid if finding else None, summary + _present_severity(finding)
    explanation = TokenExplanation(status, summary, model.threshold if model else None, uid)
    if not scored:
        return explanation
    token, names = captured.tokens, list(TOKEN_FEATURES)
    values = token_values(Roles(token), names)[0].tolist()
    return replace(
        explanation,
        last_block=int(captured.blocks[0]),
        score=float(scored.scores.combined[0]),
        model_scores={name: float(row[0]) for name, row in scored.scores.by_model.items()},
        reasons=TokenExplainer(pipeline.bundle).reasons(token)[0],
        features=_by_name(names, values),
        related=token_evidence(scored, 0).related,
    )


def _token_status(scored: ScoredTokens, threshold: float) -> tuple[TokenStatus, str]:
    token = scored.captured.tokens
    if token[0]["is_older"]:
        return TokenStatus.OLDER, (
            "It had holders before the first transfer that was seen. Its score means little, and "
            "raises no alert. That does not mean that it is clean: scan its history from the start."
        )
    if scored.scores.combined[0] < threshold:
        return TokenStatus.LOW_SCORING, _LOW_SCORING
    if not (token_has_history(token[0]) and token_can_alert(token)[0]):
        return TokenStatus.SHORT_HISTORY, (
            f"An alert takes at least {MIN_TRANSFERS} transfers, {MIN_TOKEN_BLOCKS} blocks and "
            f"{MIN_RECIPIENTS} recipients."
        )
    return TokenStatus.AWAITING_MILESTONE, (
        "Its score has passed the threshold since it was last due for scoring. It is due again "
        "when its transfers have grown, or a holder is emptied."
    )


def _summarise(finding: Finding, address: str) -> RuleFinding:
    text = text_of(finding)
    return RuleFinding(
        uid=finding.uid,
        severity=finding.severity.name.title(),
        detectors=finding.detectors,
        title=text.title,
        reasons=text.reasons[:_MAX_REASONS],
        roles=finding.parties[address],
    )


def _model_finding(findings: list[Finding], address: bytes, detector: str) -> Finding | None:
    """Return the finding, if any, that holds a model's signal on the address."""
    for finding in findings:
        for signal in finding.model_signals:
            if signal.detector == detector and signal.suspect == to_hex(address):
                return finding
    return None


def _present_severity(finding: Finding | None) -> str:
    return f" Its finding is now {finding.severity.name.title()}." if finding else ""


def _by_name(names: Iterable[str], values: list[float]) -> dict[str, float | None]:
    pairs = zip(names, values, strict=True)
    return {name: None if math.isnan(value) else value for name, value in pairs}
