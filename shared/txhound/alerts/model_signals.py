"""Turns scores over the threshold into signals with reasons, and suppresses repeats."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from txhound.alerts.severity import Severity
from txhound.alerts.signal import (
    TOKEN_DETECTOR,
    WALLET_DETECTOR,
    Activity,
    CitedFlow,
    ModelSignal,
    Neighbour,
    RelatedToken,
    TokenEvidence,
)
from txhound.chain.addresses import to_hex
from txhound.chain.columns import Record, Records, addresses_of
from txhound.chain.networks import NETWORKS, Chain
from txhound.labels.index import LabelIndex
from txhound.models.bundle import Bundle
from txhound.models.eligibility import are_medium, takings_of
from txhound.models.reasons import TokenExplainer, WalletExplainer
from txhound.models.scorers import ScoredTokens, Scores, flagged_wallets
from txhound.state.map import UndoableMap
from txhound.state.storage import Storage
from txhound.state.store import RollbackLimit
from txhound.tokens.features import Roles
from txhound.tokens.layout import NO_GRAPH
from txhound.tokens.money import dollars_lost, money_story
from txhound.wallets.story import story_of

WORSE_FACTOR = 10
"""A signal is renewed when the odds of fraud, or what is at stake, have grown by this factor."""


class LastSignal(Struct, frozen=True):
    """When a model last raised a signal on a suspect, and how bad it was."""

    block: int
    seconds: int
    score: float
    stake: float
    """What a wallet has received, or the number of addresses that a token has reached."""
    is_medium: bool = True
    """Whether its evidence was enough for Medium."""

    def in_words(self) -> str:
        return f"It was last flagged at block {self.block}, with a score of {self.score:.4f}."


class SignalSuppressor(UndoableMap[bytes, LastSignal]):
    """Remembers one model's last signal on each suspect, so that it is not raised again."""

    def __init__(
        self,
        storage: Storage,
        name: str,
        label_index: LabelIndex,
        *,
        capacity: int,
        limit: RollbackLimit,
    ) -> None:
        super().__init__(storage, name, bytes, LastSignal, capacity=capacity, limit=limit)
        self._label_index = label_index

    def admit(self, suspect: bytes, now: LastSignal) -> bool:
        """Record a flagged score, and return True if it should raise a signal.

        It should if it is new, more severe or much worse, or if a label that closed it has expired.
        """
        before, is_cleared = self.get(suspect), self._label_index.is_cleared
        if is_cleared(suspect, now.seconds):
            return False
        if before and not _is_worse(now, before) and not is_cleared(suspect, before.seconds):
            return False
        self.put(suspect, now, now.block)
        return True


def _is_worse(now: LastSignal, before: LastSignal) -> bool:
    if now.is_medium != before.is_medium:
        return now.is_medium
    if now.score < before.score:
        return False
    # Odds are compared cross-multiplied, since a score can be exactly 1.
    surer = now.score * (1 - before.score) > WORSE_FACTOR * before.score * (1 - now.score)
    return surer or now.stake > WORSE_FACTOR * before.stake


class ModelSignalBuilder:
    """Makes signals of flagged scores. Explaining is costly, so repeats are suppressed first."""

    def __init__(self, chain: Chain, bundle: Bundle, *, with_internals: bool = False) -> None:
        self._chain, self._manifest, self._with_internals = chain, bundle.manifest, with_internals
        self._explainer = WalletExplainer(bundle, NETWORKS[chain].coin)
        self._token_explainer = TokenExplainer(bundle)

    def for_wallets(
        self,
        wallets: Records,
        scores: Scores,
        suppressor: SignalSuppressor,
        coin_dollars_at: Callable[[int], float],
    ) -> list[ModelSignal]:
        is_flagged = flagged_wallets(wallets, scores, self._manifest)
        wallets, scores = wallets[is_flagged], scores.take(is_flagged)
        is_medium = are_medium(takings_of(wallets), scores.combined, self._manifest)
        admitted = _admitted(suppressor, wallets, scores, wallets["incoming"]["total"], is_medium)
        wallets, scores, is_medium = wallets[admitted], scores.take(admitted), is_medium[admitted]
        internals = self._explainer.reasons(wallets) if self._with_internals else []
        signals = []
        for row, wallet in enumerate(wallets):
            signal = self._signal(WALLET_DETECTOR, wallet, activity_of(wallet), scores, row)
            price = coin_dollars_at(signal.block_number)
            story = story_of(wallet, NETWORKS[self._chain].coin, price)
            signals.append(
                replace(
                    signal,
                    severity=signal.severity if is_medium[row] else Severity.LOW,
                    reasons=story + (internals[row] if internals else ()),
                    neighbours=neighbours_of(wallet),
                )
            )
        return signals

    def for_tokens(self, flagged: ScoredTokens, suppressor: SignalSuppressor) -> list[ModelSignal]:
        tokens = flagged.captured.tokens
        stakes, is_medium = tokens["recipients"]["peers"], np.ones(len(tokens), np.bool_)
        if not len(admitted := _admitted(suppressor, tokens, flagged.scores, stakes, is_medium)):
            return []
        flagged = flagged.take(admitted)
        tokens = flagged.captured.tokens
        reasons, roles = self._token_explainer.reasons(tokens), Roles(tokens)
        lost = dollars_lost(roles).tolist()
        return [
            replace(
                self._signal(TOKEN_DETECTOR, token, token_activity(token), flagged.scores, i),
                reasons=(*money_story(roles, i), *reasons[i]),
                token=replace(token_evidence(flagged, i), dollars_lost=lost[i]),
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
    suppressor: SignalSuppressor,
    records: Records,
    scores: Scores,
    stakes: NDArray[np.floating],
    is_medium: NDArray[np.bool_],
) -> NDArray[np.int64]:
    columns = records["last_block"], records["last_time"], scores.combined, stakes, is_medium
    candidates = map(LastSignal, *(column.tolist() for column in columns))
    suppressor.fetch(suspects := addresses_of(records))
    return np.flatnonzero(list(map(suppressor.admit, suspects, candidates)))


def activity_of(wallet: Record) -> Activity:
    """Return the totals of a wallet's payments."""
    incoming, outgoing = wallet["incoming"], wallet["outgoing"]
    return Activity(
        payments_in=int(incoming["count"]),
        payments_out=int(outgoing["count"]),
        received=float(incoming["total"]),
        sent=float(outgoing["total"]),
        distinct_senders=round(float(incoming["peers"])),
        distinct_recipients=round(float(outgoing["peers"])),
        first_timestamp=int(wallet["first_time"]),
    )


def neighbours_of(wallet: Record) -> tuple[Neighbour, ...]:
    """Return a wallet's counterparties, the largest first."""
    suspect = to_hex(wallet["address"].tobytes())
    listed = wallet["neighbours"][: wallet["neighbour_count"]]
    neighbours = [_neighbour(entry, suspect) for entry in listed]
    return tuple(sorted(neighbours, key=lambda n: -n.paid_to_suspect - n.paid_by_suspect))


def _neighbour(entry: Record, suspect: str) -> Neighbour:
    address = to_hex(entry["address"].tobytes())
    payer, payee = (address, suspect) if entry["evidence_amount"] > 0 else (suspect, address)
    transaction_hash = entry["evidence_hash"].tobytes()
    transfer = CitedFlow(
        transaction_hash=to_hex(transaction_hash) if any(transaction_hash) else None,
        block_number=int(entry["evidence_block"]),
        block_timestamp=int(entry["evidence_time"]),
        from_address=payer,
        to_address=payee,
        value_wei=int.from_bytes(entry["evidence_wei"].tobytes(), "big"),
    )
    neighbour = Neighbour(address, float(entry["paid_in"]), float(entry["paid_out"]), transfer)
    if any(token := entry["evidence_asset"].tobytes()):
        return replace(
            neighbour, token=to_hex(token), token_coins=abs(float(entry["evidence_amount"]))
        )
    return neighbour


def token_activity(token: Record) -> Activity:
    """Return the totals of a token's transfers, each of which counts as both sent and received."""
    transfers, volume = int(token["senders"]["count"]), float(token["volume"])
    return Activity(
        payments_in=transfers,
        payments_out=transfers,
        received=volume,
        sent=volume,
        distinct_senders=round(float(token["senders"]["peers"])),
        distinct_recipients=round(float(token["recipients"]["peers"])),
        first_timestamp=int(token["first_time"]),
    )


def token_evidence(scored: ScoredTokens, row: int) -> TokenEvidence:
    """Return the related tokens and the cited transfers of one scored token."""
    graphs, capture = scored.captured.graphs, scored.captured.captures[row]
    related = [
        RelatedToken(
            address=to_hex(graphs[link["graph"]]["address"].tobytes()),
            weight=float(weight),
            shared_wallets=int(link["shared"]),
            same_creator=bool(link["same_creator"]),
        )
        for link, weight in zip(capture["links"], scored.attention[row], strict=True)
        if link["graph"] != NO_GRAPH
    ]
    token = graphs[capture["graph"]]
    cited = (token[name] for name in ("last_withdrawal", "last_transfer", "first_transfer"))
    transfers = dict.fromkeys(_transfer(entry) for entry in cited if entry["value"].any())
    return TokenEvidence(tuple(sorted(related, key=lambda r: -r.weight)), tuple(transfers))


def _transfer(evidence: Record) -> CitedFlow:
    return CitedFlow(
        transaction_hash=to_hex(evidence["hash"].tobytes()) if evidence["hash"].any() else None,
        block_number=int(evidence["block"]),
        block_timestamp=int(evidence["time"]),
        from_address=to_hex(evidence["sender"].tobytes()),
        to_address=to_hex(evidence["recipient"].tobytes()),
        value_wei=int.from_bytes(evidence["value"].tobytes(), "big"),
    )
