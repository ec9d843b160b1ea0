"""Runs one retraining. The wallet models and the token model each compete separately.

Those that beat the current bundle's make the candidate.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace
from rich.progress import Progress

from txhound.chain.networks import NETWORKS, Chain, Network
from txhound.errors import InputError
from txhound.models.bundle import (
    Bundle,
    load_bundle,
    save_bundle,
    with_code_model_of,
    with_token_model,
    with_token_model_of,
)
from txhound.models.scorers import TokenScorer, WalletScorer
from txhound.models.smoke_test import smoke_test
from txhound.state.atomic import atomic_write
from txhound_training.datasets.folders import (
    HOLDOUT,
    PARTS,
    LabelledFolder,
    TokenFolder,
    agreed_labels,
    part_of,
)
from txhound_training.datasets.replay import replay_folders
from txhound_training.evaluation.evasion import measure_evasion
from txhound_training.recipe import ATTACK_STEPS
from txhound_training.retraining import gate
from txhound_training.retraining.data import RetrainingData, shortage
from txhound_training.retraining.job import (
    CANDIDATE_BUNDLE,
    CURRENT_BUNDLE,
    JOB_FILE,
    RESULT_FILE,
    RetrainingJob,
    RetrainingOutcome,
    RetrainingResult,
    recipe_with,
    token_recipe_with,
    within_budget_of,
)
from txhound_training.tokens.replay import ReplayedTokens, first_day
from txhound_training.tokens.train import train_tokens
from txhound_training.wallets.train import train

# Waiting is last, or each new block would train again the kind that was just rejected.
_PRECEDENCE = (
    RetrainingOutcome.PUBLISHED,
    RetrainingOutcome.FAILED,
    RetrainingOutcome.REJECTED,
    RetrainingOutcome.WAITING,
)


@dataclass(frozen=True)
class ModelResult:
    """How the retraining of one kind of model ended."""

    outcome: RetrainingOutcome
    reason: str
    candidate: Bundle | None = None
    """The current bundle with this kind's new models, if any were trained."""
    figures: gate.Figures = field(default_factory=dict)

    @property
    def winner(self) -> Bundle | None:
        return self.candidate if self.outcome is RetrainingOutcome.PUBLISHED else None

    def __str__(self) -> str:
        return f"({'new model' if self.winner else 'unchanged'}): {self.reason}"


def run_job(folder: Path) -> None:
    """Read the job in `folder`, run it, and write its result there."""
    job = msgspec.json.decode((folder / JOB_FILE).read_bytes(), type=RetrainingJob)
    NETWORKS.update(
        {chain: Network.model_validate_json(it) for chain, it in job.added_chains.items()}
    )
    try:
        result = retrain(job, folder, note=print)
    except InputError as error:
        result = RetrainingResult(RetrainingOutcome.FAILED, str(error))
    with atomic_write(folder / RESULT_FILE) as file:
        file.write(msgspec.json.encode(result))


def retrain(job: RetrainingJob, folder: Path, note: Callable[[str], None]) -> RetrainingResult:
    """Run a job, and leave a winning candidate in `folder` for the service to publish."""
    current = load_bundle(folder / CURRENT_BUNDLE)
    data = RetrainingData(job, folder / "scratch", note)
    wallets = _attempt(lambda: retrain_wallets(job, data.wallets(), current, note))
    tokens = _attempt(lambda: retrain_tokens(job, data.tokens(), current))
    if winner := _joined(wallets.winner, tokens.winner):
        smoke_test(winner)
        save_bundle(winner, folder / CANDIDATE_BUNDLE)
    candidate = winner or _joined(wallets.candidate, tokens.candidate)
    return RetrainingResult(
        outcome=min(wallets.outcome, tokens.outcome, key=_PRECEDENCE.index),
        reason=f"wallets {wallets}. Tokens {tokens}",
        candidate=candidate.manifest.version if candidate else None,
        figures=wallets.figures | tokens.figures,
    )


def _attempt(retrain_kind: Callable[[], ModelResult]) -> ModelResult:
    """Retrain one kind of model, so that bad input for it does not stop the other."""
    try:
        return retrain_kind()
    except InputError as error:
        return ModelResult(RetrainingOutcome.FAILED, str(error))


def _joined(wallets: Bundle | None, tokens: Bundle | None) -> Bundle | None:
    return with_token_model_of(tokens, wallets) if wallets and tokens else wallets or tokens


def retrain_wallets(
    job: RetrainingJob,
    folders: Sequence[LabelledFolder],
    current: Bundle,
    note: Callable[[str], None],
) -> ModelResult:
    """Train wallet models, and compare them with the current ones, also under attack."""
    labels = (pair for folder in folders for pair in folder.labels.items())
    if reason := shortage(labels, min_holdout=job.least_holdout):
        return ModelResult(RetrainingOutcome.WAITING, reason)
    progress = Progress(disable=True)
    recipe = within_budget_of(current.manifest, recipe_with(job.recipe))
    trained = train(folders, job.chain, recipe, progress, note)
    old, new = (_wallet_scores(bundle, folders, job.chain) for bundle in (current, trained))
    figures = gate.compare(old, new, recipe.false_positive_budget)
    provenance = {**trained.manifest.provenance, "retrained_from": current.manifest.version}
    _, threshold = figures[gate.THRESHOLD]
    manifest = replace(trained.manifest, threshold=threshold, provenance=provenance)
    manifest = replace(manifest, version=sha256(msgspec.json.encode(manifest)).hexdigest()[:12])
    candidate = with_token_model_of(current, Bundle(manifest, trained.files))
    candidate = with_code_model_of(current, candidate)

    def recall_under_attack(bundle: Bundle) -> float:
        steps = job.attack_steps or ATTACK_STEPS
        evasion = measure_evasion(
            bundle, folders, job.chain, progress, fraudster_steps=steps, seed=recipe.seed
        )
        return evasion.pooled.strongest.value

    if not gate.shortfalls(figures):
        figures[gate.ATTACKED] = recall_under_attack(current), recall_under_attack(candidate)
    if reasons := gate.shortfalls(figures):
        return ModelResult(RetrainingOutcome.REJECTED, "; ".join(reasons), candidate, figures)
    reason = "it wins on the holdout and under attack"
    return ModelResult(RetrainingOutcome.PUBLISHED, reason, candidate, figures)


def _wallet_scores(
    bundle: Bundle, folders: Sequence[LabelledFolder], chain: Chain
) -> gate.HoldoutScores:
    """Score the holdout, and unlabelled wallets of every part as they set the volume of alerts."""
    manifest, progress = bundle.manifest, Progress(disable=True)
    replayed = replay_folders(folders, chain, PARTS, manifest.feature_names, progress)
    examples = replayed.examples
    examples = examples.take((examples.about["part"] == HOLDOUT) | ~examples.is_labelled)
    is_active = examples.about["activity"] > 0
    scores = WalletScorer(bundle).score_inputs(examples.inputs, is_active).combined
    peaks = examples.peaks(scores, manifest)
    last = examples.about["is_last"]
    one_each = examples.one_per_wallet()
    unlabelled = peaks[one_each[~examples.is_labelled[one_each]]]
    # The budget is a share of all of them, also of those that were never scored.
    unlabelled = np.pad(unlabelled, (0, int(replayed.unlabelled_wallets.sum()) - len(unlabelled)))
    return gate.HoldoutScores(
        threshold=manifest.threshold,
        is_fraud=examples.is_fraud[last],
        last_scores=scores[last],
        peaks=peaks[last],
        unlabelled_peaks=unlabelled,
    )


def retrain_tokens(
    job: RetrainingJob, by_chain: Mapping[Chain | None, Sequence[TokenFolder]], current: Bundle
) -> ModelResult:
    """Train a token model, and compare it with the current one."""
    folders = [folder for group in by_chain.values() for folder in group]
    labels = agreed_labels(folders)
    if reason := shortage(labels.items(), min_holdout=job.least_holdout):
        return ModelResult(RetrainingOutcome.WAITING, reason)
    recipe = token_recipe_with(job.recipe, current.manifest.contracts)
    labelled = [folder for folder in folders if folder.labels]
    trained = train_tokens(current, labelled, [], recipe, Progress(disable=True))
    holdout, model = _TokenHoldout(folders), trained.manifest.contracts
    new = holdout.scores(trained)
    assert model
    assert new
    figures = gate.compare_tokens(holdout.scores(current), new)

    def is_validated(group: Sequence[TokenFolder]) -> bool:
        own = {token: y for token, y in agreed_labels(group).items() if token in labels}
        if shortage(own.items(), min_holdout=job.least_holdout):
            return False
        rows = np.array([token in own for token in holdout.tokens])
        return gate.lower_bound(new.is_fraud[rows], new.last_scores[rows]) > gate.CHANCE

    chains = tuple(chain for chain in NETWORKS if is_validated(by_chain.get(chain, [])))
    model = replace(
        model,
        threshold=figures[gate.TOKEN_THRESHOLD][1],
        validated_chains=chains,
        provenance={**model.provenance, "retrained_from": current.manifest.version},
    )
    candidate = with_token_model(current, model, trained.files)
    if reasons := gate.token_shortfalls(figures):
        return ModelResult(RetrainingOutcome.REJECTED, "; ".join(reasons), candidate, figures)
    reason = f"it wins on the holdout, and is validated on {', '.join(chains) or 'no chain'}"
    if by_chain.get(None):
        reason += " (trainer_contract_chain is not set)"
    return ModelResult(RetrainingOutcome.PUBLISHED, reason, candidate, figures)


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

    def scores(self, bundle: Bundle) -> gate.TokenHoldoutScores | None:
        """Score the tokens with a bundle. Return None if it has no token model."""
        if bundle.manifest.contracts is None:
            return None
        score = TokenScorer(bundle).score
        whole, early = (score(r.captured).scores.combined for r in (self._whole, self._early))
        # Captures are in block order, so each token's last one stands.
        lasts = dict(zip(self._whole.addresses, whole, strict=True))
        firsts = dict(zip(self._early.addresses, early, strict=True))
        peaks = self._whole.peaks(whole)
        return gate.TokenHoldoutScores(
            threshold=bundle.manifest.contracts.threshold,
            is_fraud=self._is_fraud,
            last_scores=np.array([lasts[token] for token in self.tokens]),
            peaks=np.array([peaks[token] for token in self.tokens]),
            unlabelled_peaks=np.array([peaks[token] for token in self._unlabelled]),
            first_day_scores=np.array([firsts[token] for token in self.tokens]),
        )
