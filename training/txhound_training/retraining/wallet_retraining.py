"""Trains a candidate's wallet models, and holds them against the current ones."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np
from rich.progress import Progress

from txhound.chain.networks import Chain
from txhound.models.bundle import Bundle, with_token_model_of
from txhound.models.wallet_scorer import WalletScorer
from txhound_training.datasets.folders import LabelledFolder
from txhound_training.datasets.replay import replay_folders
from txhound_training.datasets.split import HOLDOUT, PARTS
from txhound_training.evaluation.evasion import measure_evasion
from txhound_training.recipe import ATTACK_STEPS
from txhound_training.retraining import gate
from txhound_training.retraining.job import (
    RetrainingJob,
    RetrainingOutcome,
    recipe_with,
    within_budget_of,
)
from txhound_training.retraining.material import shortage
from txhound_training.retraining.verdict import Verdict
from txhound_training.wallets.curriculum import MIN_WALLETS_PER_CLASS
from txhound_training.wallets.train import train


def retrain_wallets(
    job: RetrainingJob,
    folders: Sequence[LabelledFolder],
    current: Bundle,
    note: Callable[[str], None],
) -> Verdict:
    labels = (pair for folder in folders for pair in folder.labels.items())
    if reason := shortage(labels, MIN_WALLETS_PER_CLASS, job.least_holdout):
        return Verdict(RetrainingOutcome.WAITING, reason)
    progress = Progress(disable=True)
    recipe = within_budget_of(current.manifest, recipe_with(job.recipe))
    trained = train(folders, job.chain, recipe, progress, note)
    showings = (showing(bundle, folders, job.chain) for bundle in (current, trained))
    figures = gate.compare(next(showings), next(showings), recipe.false_positive_budget)
    trained = _with_threshold(trained, figures[gate.THRESHOLD][1], current)
    candidate = with_token_model_of(current, trained)

    def recall_under_attack(bundle: Bundle) -> float:
        steps = job.attack_steps or ATTACK_STEPS
        evasion = measure_evasion(
            bundle, folders, job.chain, progress, fraudster_steps=steps, seed=recipe.seed
        )
        return evasion.pooled.strongest.value

    if not gate.shortfalls(figures):
        figures[gate.ATTACKED] = recall_under_attack(current), recall_under_attack(candidate)
    if reasons := gate.shortfalls(figures):
        return Verdict(RetrainingOutcome.REJECTED, "; ".join(reasons), candidate, figures)
    return Verdict(
        RetrainingOutcome.PUBLISHED, "it wins on the holdout and under attack", candidate, figures
    )


def showing(bundle: Bundle, folders: Sequence[LabelledFolder], chain: Chain) -> gate.Showing:
    """Unlabelled wallets of every part count, since they are what makes the volume of alerts."""
    manifest, progress = bundle.manifest, Progress(disable=True)
    replayed = replay_folders(folders, chain, PARTS, manifest.feature_names, progress)
    examples = replayed.examples
    examples = examples.take((examples.about["part"] == HOLDOUT) | ~examples.is_labelled)
    scores = (
        WalletScorer(bundle).score_inputs(examples.inputs, examples.about["activity"] > 0).combined
    )
    peaks = examples.peaks(scores, manifest.least_received)
    last = examples.about["is_last"]
    one_each = np.unique(examples.wallet_numbers(), return_index=True)[1]
    unlabelled = peaks[one_each[~examples.is_labelled[one_each]]]
    # The budget is a share of all of them, also of those that were never scored.
    unlabelled = np.pad(unlabelled, (0, int(replayed.unlabelled_wallets.sum()) - len(unlabelled)))
    return gate.Showing(
        manifest.threshold, examples.is_fraud[last], scores[last], peaks[last], unlabelled
    )


def _with_threshold(trained: Bundle, threshold: float, current: Bundle) -> Bundle:
    provenance = {**trained.manifest.provenance, "retrained_from": current.manifest.version}
    manifest = msgspec.structs.replace(trained.manifest, threshold=threshold, provenance=provenance)
    version = hashlib.sha256(msgspec.json.encode(manifest)).hexdigest()[:12]
    return replace(trained, manifest=msgspec.structs.replace(manifest, version=version))
