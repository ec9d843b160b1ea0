"""Writes up what a model flagged, with reasons and evidence."""

from dataclasses import replace

from txhound.alerts.evidence import activity_of, neighbours_of
from txhound.alerts.finding import Activity, Finding, Severity, finding_uid
from txhound.alerts.token_evidence import token_activity, token_case
from txhound.bundles.bundle import Bundle
from txhound.chain.addresses import to_hex
from txhound.chain.networks import NETWORKS, Chain
from txhound.features.layout import Record, Records
from txhound.scoring.contract_scorer import ScoredTokens
from txhound.scoring.reasons import Explainer, TokenExplainer
from txhound.scoring.scorer import Scores

WALLET_DETECTOR = "wallet-model"
CONTRACT_DETECTOR = "contract-model"


class Drafter:
    def __init__(self, chain: Chain, bundle: Bundle) -> None:
        self._chain, self._manifest = chain, bundle.manifest
        self._explainer = Explainer(bundle, NETWORKS[chain].coin)
        self._token_explainer = TokenExplainer(bundle)

    def wallets(self, wallets: Records, scores: Scores) -> list[Finding]:
        reasons = self._explainer.reasons(wallets)
        return [
            replace(
                self._draft(WALLET_DETECTOR, wallet, activity_of(wallet), scores, i),
                reasons=reasons[i],
                neighbours=neighbours_of(wallet),
            )
            for i, wallet in enumerate(wallets)
        ]

    def contracts(self, scored: ScoredTokens) -> list[Finding]:
        tokens, scores = scored.captured.tokens, scored.scores
        reasons = self._token_explainer.reasons(tokens)
        return [
            replace(
                self._draft(CONTRACT_DETECTOR, token, token_activity(token), scores, i),
                reasons=reasons[i],
                token=token_case(scored, i),
            )
            for i, token in enumerate(tokens)
        ]

    def _draft(
        self, detector: str, record: Record, activity: Activity, scores: Scores, row: int
    ) -> Finding:
        model = self._manifest if detector == WALLET_DETECTOR else self._manifest.contracts
        validated = model is not None and self._chain in model.validated_chains
        caveat = f"The model was not validated on {NETWORKS[self._chain].title}."
        suspect = to_hex(record["address"].tobytes())
        return Finding(
            uid=finding_uid(self._chain, detector, suspect),
            revision=1,
            detector=detector,
            chain=self._chain,
            suspect=suspect,
            severity=Severity.MEDIUM if validated else Severity.LOW,
            score=float(scores.combined[row]),
            model_scores=tuple((name, float(p[row])) for name, p in scores.by_model.items()),
            reasons=(),
            caveat=None if validated else caveat,
            activity=activity,
            neighbours=(),
            block_number=int(record["last_block"]),
            block_timestamp=int(record["last_time"]),
            bundle_version=self._manifest.version,
        )
