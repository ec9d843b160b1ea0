"""The paper's three variants of DLG-GNN, on whole transfer graphs whose parts are on disk."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit

from txhound_training.research.dlg_gnn.corpus import Corpus
from txhound_training.research.dlg_gnn.options import PASSES, StudyOptions
from txhound_training.research.dlg_gnn.transfer_graphs import PartStore, StoredGraphs
from txhound_training.research.dlg_gnn.trials import Scores, Trial
from txhound_training.research.dlg_gnn.windows import Neighbours, windows_of
from txhound_training.tokens.fitting import FitPlan, Loss, fit
from txhound_training.tokens.network import Variant

ROWS = {variant: f"DLG-GNN {variant}" for variant in Variant}
_TOKENS_PER_STEP = 32
_MIN_STEPS = 50


class Ablation:
    """Trains and scores each variant of DLG-GNN."""

    def __init__(self, corpus: Corpus, options: StudyOptions) -> None:
        self._corpus, self._options = corpus, options
        self._plan = FitPlan(
            contracts_per_step=_TOKENS_PER_STEP, loss=Loss(options.loss), seed=options.seed
        )
        self._store = PartStore(corpus, self._plan.most_nodes)
        self._neighbours = Neighbours(corpus)

    def scores(self, trial: Trial) -> Scores:
        windows, known = windows_of(self._corpus, trial), len(trial.training)
        examples = self._neighbours.in_training(trial)
        tested = self._neighbours.in_testing(trial).take(slice(known, None))
        is_fraud = np.array([*trial.training.values()])
        by_passes = max(math.ceil(PASSES * known / _TOKENS_PER_STEP), _MIN_STEPS)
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
            scores[row] = expit(model.logits(StoredGraphs(self._store, windows), tested))
        return scores
