"""Decides which scores are worth a person's time, and writes those up with their reasons."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from txhound.alerts.docket import Docket, Raised
from txhound.alerts.evidence import activity_of, neighbours_of
from txhound.alerts.flag import CONTRACT_DETECTOR, WALLET_DETECTOR, Activity, Flag
from txhound.alerts.severity import Severity
from txhound.alerts.token_evidence import token_activity, token_case
from txhound.bundles.bundle import Bundle
from txhound.chain.addresses import to_hex
from txhound.chain.networks import NETWORKS, Chain
from txhound.features.layout import Record, Records, addresses_of
from txhound.scoring.contract_scorer import ScoredTokens
from txhound.scoring.reasons import Explainer, TokenExplainer
from txhound.scoring.scorer import Scores


class Flagger:
    """Explaining costs far more than scoring, so only what is news gets written up."""

    def __init__(self, chain: Chain, bundle: Bundle) -> None:
        self._chain, self.manifest = chain, bundle.manifest
        self._explainer = Explainer(bundle, NETWORKS[chain].coin)
        self._token_explainer = TokenExplainer(bundle)

    def are_material(self, wallets: Records) -> NDArray[np.bool_]:
        """The others raise no alert whatever their score."""
        return np.asarray(wallets["incoming"]["total"] >= self.manifest.least_received)

    def wallets(self, wallets: Records, scores: Scores, docket: Docket) -> list[Flag]:
        high = self.are_material(wallets) & (scores.combined >= self.manifest.threshold)
        wallets, scores = wallets[high], scores.take(high)
        if not len(news := _news(docket, wallets, scores, wallets["incoming"]["total"])):
            return []
        wallets, scores = wallets[news], scores.take(news)
        reasons = self._explainer.reasons(wallets)
        return [
            replace(
                self._flag(WALLET_DETECTOR, wallet, activity_of(wallet), scores, i),
                reasons=reasons[i],
                neighbours=neighbours_of(wallet),
            )
            for i, wallet in enumerate(wallets)
        ]

    def contracts(self, flagged: ScoredTokens, docket: Docket) -> list[Flag]:
        tokens = flagged.captured.tokens
        if not len(news := _news(docket, tokens, flagged.scores, tokens["recipients"]["peers"])):
            return []
        flagged = flagged.take(news)
        tokens = flagged.captured.tokens
        reasons = self._token_explainer.reasons(tokens)
        return [
            replace(
                self._flag(CONTRACT_DETECTOR, token, token_activity(token), flagged.scores, i),
                reasons=reasons[i],
                token=token_case(flagged, i),
            )
            for i, token in enumerate(tokens)
        ]

    def _flag(
        self, detector: str, record: Record, activity: Activity, scores: Scores, row: int
    ) -> Flag:
        model = self.manifest if detector == WALLET_DETECTOR else self.manifest.contracts
        validated = model is not None and self._chain in model.validated_chains
        caveat = f"The model was not validated on {NETWORKS[self._chain].title}."
        return Flag(
            detector=detector,
            suspect=to_hex(record["address"].tobytes()),
            severity=Severity.MEDIUM if validated else Severity.LOW,
            score=float(scores.combined[row]),
            model_scores=tuple((name, float(p[row])) for name, p in scores.by_model.items()),
            reasons=(),
            caveat=None if validated else caveat,
            activity=activity,
            neighbours=(),
            block_number=int(record["last_block"]),
            block_timestamp=int(record["last_time"]),
            bundle_version=self.manifest.version,
        )


def _news(
    docket: Docket, records: Records, scores: Scores, stakes: NDArray[np.floating]
) -> NDArray[np.int64]:
    columns = records["last_block"], records["last_time"], scores.combined, stakes
    moments = map(Raised._make, zip(*(column.tolist() for column in columns), strict=True))
    return np.flatnonzero(list(map(docket.admit, addresses_of(records), moments)))
