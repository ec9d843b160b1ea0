import dataclasses
import hashlib
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace
from rich.progress import Progress

from txhound.chain.networks import Chain
from txhound.models.bundle import Bundle, with_token_model_of
from txhound.models.scorers import WalletScorer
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
    """Train wallet models, and compare them with the current ones, also under attack."""
    labels = (pair for folder in folders for pair in folder.labels.items())
    if reason := shortage(
        labels, min_training=MIN_WALLETS_PER_CLASS, min_holdout=job.least_holdout
    ):
        return Verdict(RetrainingOutcome.WAITING, reason)
    progress = Progress(disable=True)
    recipe = within_budget_of(current.manifest, recipe_with(job.recipe))
    trained = train(folders, job.chain, recipe, progress, note)
    old, new = (_wallet_scores(bundle, folders, job.chain) for bundle in (current, trained))
    figures = gate.compare(old, new, recipe.false_positive_budget)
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


def _wallet_scores(bundle: Bundle, folders: Sequence[LabelledFolder], chain: Chain) -> gate.Showing:
    """Score the holdout, and unlabelled wallets of every part as they set the volume of alerts."""
    manifest, progress = bundle.manifest, Progress(disable=True)
    replayed = replay_folders(folders, chain, PARTS, manifest.feature_names, progress)
    examples = replayed.examples
    examples = examples.take((examples.about["part"] == HOLDOUT) | ~examples.is_labelled)
    scores = (
        WalletScorer(bundle).score_inputs(examples.inputs, examples.about["activity"] > 0).combined
    )
    peaks = examples.peaks(scores, manifest.least_received)
    last = examples.about["is_last"]
    one_each = examples.one_per_wallet()
    unlabelled = peaks[one_each[~examples.is_labelled[one_each]]]
    # The budget is a share of all of them, also of those that were never scored.
    unlabelled = np.pad(unlabelled, (0, int(replayed.unlabelled_wallets.sum()) - len(unlabelled)))
    return gate.Showing(
        threshold=manifest.threshold,
        is_fraud=examples.is_fraud[last],
        last_scores=scores[last],
        peaks=peaks[last],
        unlabelled_peaks=unlabelled,
    )


def _with_threshold(trained: Bundle, threshold: float, current: Bundle) -> Bundle:
    provenance = {**trained.manifest.provenance, "retrained_from": current.manifest.version}
    manifest = replace(trained.manifest, threshold=threshold, provenance=provenance)
    version = hashlib.sha256(msgspec.json.encode(manifest)).hexdigest()[:12]
    return dataclasses.replace(trained, manifest=replace(manifest, version=version))
