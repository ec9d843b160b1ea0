from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace
from rich.progress import Progress

from txhound.chain.networks import Chain
from txhound.models.bundle import Bundle, with_token_model
from txhound.models.scorers import TokenScorer
from txhound_training.datasets.split import HOLDOUT, part_of
from txhound_training.retraining import token_gate
from txhound_training.retraining.job import RetrainingJob, RetrainingOutcome, contract_recipe_with
from txhound_training.retraining.material import shortage
from txhound_training.retraining.verdict import Verdict
from txhound_training.tokens.folders import TokenFolder
from txhound_training.tokens.replay import ReplayedTokens, first_day
from txhound_training.tokens.train import MIN_TOKENS_PER_CLASS, agreed_labels, train_contracts


def retrain_contracts(
    job: RetrainingJob, by_chain: Mapping[Chain | None, Sequence[TokenFolder]], current: Bundle
) -> Verdict:
    """Train a token model, and compare it with the current one."""

    def lacking(labels: Mapping[bytes, bool]) -> str | None:
        return shortage(
            labels.items(), min_training=MIN_TOKENS_PER_CLASS, min_holdout=job.least_holdout
        )

    folders = [folder for group in by_chain.values() for folder in group]
    labels = agreed_labels(folders)
    if reason := lacking(labels):
        return Verdict(RetrainingOutcome.WAITING, reason)
    recipe = contract_recipe_with(job.recipe, current.manifest.contracts)
    labelled = [folder for folder in folders if folder.labels]
    trained = train_contracts(current, labelled, [], recipe, Progress(disable=True))
    holdout, model = _TokenHoldout(folders), trained.manifest.contracts
    new = holdout.scores(trained)
    assert model
    assert new
    figures = token_gate.compare(holdout.scores(current), new)

    def is_validated(group: Sequence[TokenFolder]) -> bool:
        own = {token: y for token, y in agreed_labels(group).items() if token in labels}
        if lacking(own):
            return False
        rows = np.array([token in own for token in holdout.tokens])
        bound = token_gate.lower_bound(new.is_fraud[rows], new.last_scores[rows])
        return bound > token_gate.CHANCE

    chains = tuple(chain for chain in Chain if is_validated(by_chain.get(chain, [])))
    model = replace(
        model,
        threshold=figures[token_gate.THRESHOLD][1],
        validated_chains=chains,
        provenance={**model.provenance, "retrained_from": current.manifest.version},
    )
    candidate = with_token_model(current, model, trained.files)
    if reasons := token_gate.shortfalls(figures):
        return Verdict(RetrainingOutcome.REJECTED, "; ".join(reasons), candidate, figures)
    reason = f"it wins on the holdout, and is validated on {', '.join(chains) or 'no chain'}"
    if by_chain.get(None):
        reason += " (trainer_contract_chain is not set)"
    return Verdict(RetrainingOutcome.PUBLISHED, reason, candidate, figures)


class _TokenHoldout:
    """The holdout's tokens and all unlabelled ones, each with the links that a stream would see."""

    def __init__(self, folders: Sequence[TokenFolder]) -> None:
        labels = {t: y for t, y in agreed_labels(folders).items() if part_of(t) == HOLDOUT}
        self.tokens, self._is_fraud = list(labels), np.array([*labels.values()])
        seen = {t for f in folders for t in f.transfers["token_address"].unique().to_pylist()}
        self._unlabelled = seen.difference(*(folder.labels for folder in folders))
        whole, early = [], []
        for folder in folders:
            held = labels.keys() & folder.labels.keys()
            whole.append(ReplayedTokens.of(folder.transfers, held | self._unlabelled))
            early.append(ReplayedTokens.of(first_day(folder.transfers), held).latest())
        self._whole, self._early = ReplayedTokens.joined(whole), ReplayedTokens.joined(early)

    def scores(self, bundle: Bundle) -> token_gate.TokenShowing | None:
        """Score the tokens with a bundle. Return None if it has no token model."""
        if bundle.manifest.contracts is None:
            return None
        scorer = TokenScorer(bundle)
        whole, early = (
            scorer.score(r.captured).scores.combined for r in (self._whole, self._early)
        )
        # Captures are in block order, so each token's last one stands.
        lasts = dict(zip(self._whole.addresses, whole, strict=True))
        firsts = dict(zip(self._early.addresses, early, strict=True))
        peaks = self._whole.peaks(whole)
        return token_gate.TokenShowing(
            threshold=bundle.manifest.contracts.threshold,
            is_fraud=self._is_fraud,
            last_scores=np.array([lasts[token] for token in self.tokens]),
            peaks=np.array([peaks[token] for token in self.tokens]),
            unlabelled_peaks=np.array([peaks[token] for token in self._unlabelled]),
            first_day_scores=np.array([firsts[token] for token in self.tokens]),
        )
