from collections.abc import Sequence

import numpy as np
from rich.progress import Progress

from txhound.models.scorers import NO_EVIDENCE, sigmoid
from txhound_training.datasets.examples import Examples, example_weights
from txhound_training.datasets.folders import HOLDOUT
from txhound_training.evaluation.results import CrossSetResult
from txhound_training.metrics import measure
from txhound_training.recipe import Recipe
from txhound_training.wallets.trees import Trees


def cross_set_results(
    examples: Examples, names: Sequence[str], seed: int, progress: Progress
) -> list[CrossSetResult]:
    """Fit trees on each folder alone and on all but each one, and test on every holdout."""
    about, numbers = examples.about, range(len(names))
    choices = {name: [n] for n, name in enumerate(names)}
    if len(names) > 2:
        choices |= {
            f"all but {name}": [m for m in numbers if m != n] for n, name in enumerate(names)
        }
    tested = examples.take((about["part"] == HOLDOUT) & about["is_last"])
    usable = (about["part"] != HOLDOUT) & (about["activity"] > 0)
    results = []
    for title, chosen in progress.track(choices.items(), description="Fitting across folders"):
        training = examples.take(usable & np.isin(about["folder"], chosen))
        if training.is_fraud.all() or not training.is_fraud.any():
            continue
        trees = Trees.fit(training, example_weights(training), rounds=Recipe.tree_rounds, seed=seed)
        scores = np.where(
            tested.about["activity"], sigmoid(trees.logits(tested.inputs)), NO_EVIDENCE
        )
        rows = {name: tested.about["folder"] == n for n, name in enumerate(names)}
        figures = {name: measure(tested.is_fraud[r], scores[r], seed) for name, r in rows.items()}
        results.append(CrossSetResult(title, figures))
    return results
