"""Turns scores over the threshold into signals with reasons, and suppresses repeats."""

from dataclasses import replace

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from txhound.alerts.evidence import activity_of, neighbours_of, token_activity, token_case
from txhound.alerts.severity import Severity
from txhound.alerts.signal import TOKEN_DETECTOR, WALLET_DETECTOR, Activity, ModelSignal
from txhound.chain.addresses import to_hex
from txhound.chain.columns import Record, Records, addresses_of
from txhound.chain.networks import NETWORKS, Chain
from txhound.labels.index import LabelIndex
from txhound.models.bundle import Bundle
from txhound.models.reasons import TokenExplainer, WalletExplainer
from txhound.models.scorers import ScoredTokens, Scores, flagged_wallets
from txhound.state.map import UndoableMap
from txhound.state.store import RollbackLimit

WORSE_FACTOR = 10
"""A signal is renewed when the odds of fraud, or what is at stake, have grown by this factor."""


class LastSignal(Struct, frozen=True):
    """When a model last raised a signal on a suspect, and how bad it was."""

    block: int
    seconds: int
    score: float
    stake: float
    """What a wallet has received, or the number of addresses that a token has reached."""

    def in_words(self) -> str:
        return f"It was last flagged at block {self.block}, with a score of {self.score:.4f}."


class SignalSuppressor(UndoableMap[bytes, LastSignal]):
    """Remembers one model's last signal on each suspect, so that it is not raised again."""

    def __init__(self, label_index: LabelIndex, capacity: int, limit: RollbackLimit) -> None:
        super().__init__(bytes, LastSignal, capacity, limit)
        self._label_index = label_index

    def admit(self, suspect: bytes, now: LastSignal) -> bool:
        """Record a flagged score, and return True if it should raise a signal.

        It should if it is new, if it is much worse, or if a label that closed it has expired.
        """
        before, is_cleared = self.get(suspect), self._label_index.is_cleared
        if is_cleared(suspect, now.seconds):
            return False
        if before and not _is_worse(now, before) and not is_cleared(suspect, before.seconds):
            return False
        self.put(suspect, now, now.block)
        return True


def _is_worse(now: LastSignal, before: LastSignal) -> bool:
    if now.score < before.score:
        return False
    # Odds are compared cross-multiplied, since a score can be exactly 1.
    surer = now.score * (1 - before.score) > WORSE_FACTOR * before.score * (1 - now.score)
    return surer or now.stake > WORSE_FACTOR * before.stake


class ModelSignalBuilder:
    """Makes signals of flagged scores. Explaining is costly, so repeats are suppressed first."""

    def __init__(self, chain: Chain, bundle: Bundle) -> None:
        self._chain, self._manifest = chain, bundle.manifest
        self._explainer = WalletExplainer(bundle, NETWORKS[chain].coin)
        self._token_explainer = TokenExplainer(bundle)

    def for_wallets(
        self, wallets: Records, scores: Scores, suppressor: SignalSuppressor
    ) -> list[ModelSignal]:
        is_flagged = flagged_wallets(wallets, scores, self._manifest)
        wallets, scores = wallets[is_flagged], scores.take(is_flagged)
        if not len(
            admitted := _admitted(suppressor, wallets, scores, wallets["incoming"]["total"])
        ):
            return []
        wallets, scores = wallets[admitted], scores.take(admitted)
        reasons = self._explainer.reasons(wallets)
        return [
            replace(
                self._signal(WALLET_DETECTOR, wallet, activity_of(wallet), scores, i),
                reasons=reasons[i],
                neighbours=neighbours_of(wallet),
            )
            for i, wallet in enumerate(wallets)
        ]

    def for_tokens(self, flagged: ScoredTokens, suppressor: SignalSuppressor) -> list[ModelSignal]:
        tokens = flagged.captured.tokens
        if not len(
            admitted := _admitted(suppressor, tokens, flagged.scores, tokens["recipients"]["peers"])
        ):
            return []
        flagged = flagged.take(admitted)
        tokens = flagged.captured.tokens
        reasons = self._token_explainer.reasons(tokens)
        return [
            replace(
                self._signal(TOKEN_DETECTOR, token, token_activity(token), flagged.scores, i),
                reasons=reasons[i],
                token=token_case(flagged, i),
            )
            for i, token in enumerate(tokens)
        ]

    def _signal(
        self, detector: str, record: Record, activity: Activity, scores: Scores, row: int
    ) -> ModelSignal:
        model = self._manifest if detector == WALLET_DETECTOR else self._manifest.contracts
        validated = model is not None and self._chain in model.validated_chains
        caveat = f"The model was not validated on {NETWORKS[self._chain].title}."
        return ModelSignal(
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
            bundle_version=self._manifest.version,
        )


def _admitted(
    suppressor: SignalSuppressor, records: Records, scores: Scores, stakes: NDArray[np.floating]
) -> NDArray[np.int64]:
    columns = records["last_block"], records["last_time"], scores.combined, stakes
    candidates = map(LastSignal, *(column.tolist() for column in columns))
    return np.flatnonzero(list(map(suppressor.admit, addresses_of(records), candidates)))
