"""The paper's three variants of DLG-GNN, on whole transfer graphs."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit

from txhound_training.contracts.fitting import Plan, fit
from txhound_training.contracts.losses import Loss
from txhound_training.contracts.network import Variant
from txhound_training.contracts.study.corpus import Corpus
from txhound_training.contracts.study.options import PASSES, Options
from txhound_training.contracts.study.transfer_graphs import PartStore, StoredGraphs
from txhound_training.contracts.study.trials import Scores, Trial
from txhound_training.contracts.study.windows import Neighbours, windows_of

ROWS = {variant: f"DLG-GNN {variant}" for variant in Variant}
_CONTRACTS_PER_STEP = 32
_LEAST_STEPS = 50


class Ablation:
    def __init__(self, corpus: Corpus, options: Options) -> None:
        self._corpus, self._options = corpus, options
        self._plan = Plan(
            contracts_per_step=_CONTRACTS_PER_STEP, loss=Loss(options.loss), seed=options.seed
        )
        self._store = PartStore(corpus, self._plan.most_nodes)
        self._neighbours = Neighbours(corpus)

    def scores(self, trial: Trial) -> Scores:
        windows, known = windows_of(self._corpus, trial), len(trial.training)
        examples = self._neighbours.in_training(trial)
        questions = self._neighbours.in_testing(trial).take(slice(known, None))
        is_fraud = np.array([*trial.training.values()])
        by_passes = max(math.ceil(PASSES * known / _CONTRACTS_PER_STEP), _LEAST_STEPS)
        scores = {}
        for variant, row in ROWS.items():
            model = fit(
                StoredGraphs(self._store, windows[:known]),
                examples,
                is_fraud,
                np.ones(known),
                replace(self._plan, variant=variant, steps=self._options.steps or by_passes),
                self._options.device,
            )
            scores[row] = expit(model.logits(StoredGraphs(self._store, windows), questions))
        return scores
