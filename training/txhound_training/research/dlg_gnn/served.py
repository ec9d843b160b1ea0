"""The token model that txhound serves: trained afresh in each trial, and as a bundle has it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txhound.errors import InputError
from txhound.models.bundle import load_bundle
from txhound.models.scorers import TokenScorer, sigmoid
from txhound.tokens.captures import TokenCaptures
from txhound_training.datasets.folders import HOLDOUT
from txhound_training.recipe import TokenRecipe
from txhound_training.research.dlg_gnn.corpus import Corpus
from txhound_training.research.dlg_gnn.options import StudyOptions
from txhound_training.research.dlg_gnn.trials import Horizon, Scores, Trial
from txhound_training.tokens.replay import BoundedGraphs, ReplayedTokens, first_day, without
from txhound_training.tokens.train import NAMES, TokenEnsemble, TokenExamples, shortage

SCORE_ROW, TREES_ROW, NETWORK_ROW = "Served score", "Served: its trees", "Served: its DLG-GNN"


class Served:
    """Trains the served ensemble without the test tokens, and scores them in a whole replay."""

    def __init__(self, corpus: Corpus, options: StudyOptions) -> None:
        self._folder = corpus.folder
        self._recipe = TokenRecipe(options.seed, dlg_steps=options.steps or TokenRecipe.dlg_steps)
        self._bundle = load_bundle(options.model)
        if options.model and not self._bundle.manifest.contracts:
            raise InputError("this bundle has no contract model", options.model)
        self._ensembles: dict[tuple[int | None, int | None], TokenEnsemble] = {}

    def scores(self, trial: Trial) -> Scores:
        if self._folder is None or shortage(trial.training):
            return {}
        transfers = self._folder.transfers
        ensemble = self._fit(transfers, trial)
        is_early = trial.horizon is Horizon.FIRST_DAY
        captured = _latest(first_day(transfers) if is_early else transfers, trial.testing)
        logits = ensemble.final.logits(BoundedGraphs(captured, NAMES))
        scores = {
            SCORE_ROW: ensemble.stack.probabilities(logits),
            TREES_ROW: sigmoid(logits[:, 0]),
            NETWORK_ROW: sigmoid(logits[:, 1]),
        }
        if trial.part == HOLDOUT:
            scored = TokenScorer(self._bundle).score(captured)
            scores[f"Bundle {self._bundle.manifest.version}"] = scored.scores.combined
        return scores

    def _fit(self, transfers: pa.Table, trial: Trial) -> TokenEnsemble:
        """Train the ensemble of a split, once for both horizons."""
        key = trial.part, trial.cut_seconds
        if key not in self._ensembles:
            if trial.cut_seconds is not None:
                transfers = transfers.filter(
                    pc.less(transfers["block_timestamp"], trial.cut_seconds)
                )
            examples = TokenExamples.of([without(transfers, trial.testing)], trial.training)
            self._ensembles[key] = TokenEnsemble.of(examples, self._recipe)
        return self._ensembles[key]


def _latest(transfers: pa.Table, tokens: Sequence[bytes]) -> TokenCaptures:
    replayed = ReplayedTokens.of(transfers, set(tokens)).latest()
    rows = {token: row for row, token in enumerate(replayed.addresses)}
    return replayed.captured.take(np.array([rows[token] for token in tokens]))
