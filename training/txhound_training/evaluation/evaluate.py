"""Evaluates a bundle's wallet models through the production feature stage and scorer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.analysis.estimates import Estimate, proportion
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.models.bundle import Bundle
from txhound.models.manifest import Manifest
from txhound.models.scorers import NO_EVIDENCE, WalletScorer
from txhound_training.datasets.examples import ExampleLabel, Examples
from txhound_training.datasets.folders import HOLDOUT, PARTS, LabelledFolder
from txhound_training.datasets.replay import View, replay_folders
from txhound_training.evaluation.cross_set import cross_set_results
from txhound_training.evaluation.date_baseline import date_scores
from txhound_training.evaluation.headline import headline
from txhound_training.evaluation.report.curves import Curves
from txhound_training.evaluation.results import Evaluation, FolderResult, Headline
from txhound_training.metrics import measure

FIRST_TRANSACTIONS = 5


@dataclass(frozen=True)
class _Ends:
    """Labelled wallets' scores at their last activity, and whether each was ever flagged."""

    about: NDArray[np.void]
    scores: NDArray[np.float64]
    flagged: NDArray[np.bool_]

    @classmethod
    def of(cls, examples: Examples, scores: NDArray[np.float64], manifest: Manifest) -> Self:
        flagged = examples.peaks(scores, manifest.least_received) >= manifest.threshold
        last = examples.about["is_last"]
        return cls(examples.about[last], scores[last], flagged[last])

    def headline(self, folders: list[int], seed: int) -> Headline:
        rows = np.isin(self.about["folder"], folders)
        is_fraud = self.about["label"][rows] == ExampleLabel.FRAUD
        return headline(is_fraud, self.scores[rows], self.flagged[rows], seed)


def evaluate(
    bundle: Bundle,
    folders: Sequence[LabelledFolder],
    chain: Chain,
    progress: Progress,
    *,
    all_wallets: bool = False,
    across_folders: bool = True,
    with_curves: bool = False,
    seed: int = 0,
) -> Evaluation:
    """Evaluate a bundle on the holdout. Use `all_wallets` only if it saw none of the wallets."""
    manifest = bundle.manifest
    across_folders = across_folders and len(folders) > 1
    tested_parts = PARTS if all_wallets else (HOLDOUT,)
    replayed_parts = PARTS if across_folders else tested_parts
    replayed = replay_folders(folders, chain, replayed_parts, manifest.feature_names, progress)
    examples = replayed.examples.take(np.isin(replayed.examples.about["part"], tested_parts))
    if not examples.is_labelled.any():
        raise InputError("no labelled wallet is in the holdout: see --all-wallets")

    scorer = WalletScorer(bundle)
    scores = scorer.score_inputs(examples.inputs, examples.about["activity"] > 0)
    by_model = {"combined": scores.combined, **scores.by_model}
    whole = by_model | {"date only": _dates(examples, folders, with_last_date=True)}
    early = {model: _early(examples, values) for model, values in by_model.items()}
    early["date only"] = _dates(examples, folders, with_last_date=False)
    flagged = examples.peaks(scores.combined, manifest.least_received) >= manifest.threshold
    unlabelled = replayed.unlabelled_wallets[:, tested_parts].sum(axis=1)
    ends = {View.WHOLE: _Ends.of(examples, scores.combined, manifest)}
    for view in (View.MIDWAY, View.MASKED):
        names = manifest.feature_names
        seen = replay_folders(folders, chain, tested_parts, names, progress, view).examples
        combined = scorer.score_inputs(seen.inputs, seen.about["activity"] > 0).combined
        ends[view] = _Ends.of(seen, combined, manifest)

    def result(name: str, numbers: list[int]) -> FolderResult:
        rows = np.isin(examples.about["folder"], numbers)
        last = rows & examples.about["is_last"]
        is_fraud = examples.is_fraud[last]
        drawn = whole if with_curves and is_fraud.any() and not is_fraud.all() else {}
        return FolderResult(
            name,
            fraud_wallets=int(is_fraud.sum()),
            benign_wallets=int((~is_fraud).sum()),
            whole_history={m: measure(is_fraud, s[last], seed) for m, s in whole.items()},
            first_transactions={m: measure(is_fraud, s[last], seed) for m, s in early.items()},
            ever_flagged=_shares(examples.take(rows), flagged[rows], unlabelled[numbers].sum()),
            curves={m: Curves.of(is_fraud, s[last]) for m, s in drawn.items()},
            views={view.value: each.headline(numbers, seed) for view, each in ends.items()},
        )

    numbers = list(range(len(folders)))
    return Evaluation(
        manifest.version,
        manifest.threshold,
        wallets="all" if all_wallets else "holdout",
        folders=[
            result(folders[n].name, [n]) for n in progress.track(numbers, description="Measuring")
        ],
        pooled=result("all folders, pooled", numbers) if len(folders) > 1 else None,
        across_folders=(
            cross_set_results(replayed.examples, [f.name for f in folders], seed, progress)
            if across_folders
            else []
        ),
    )


def _early(examples: Examples, scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, for each example, its wallet's latest score within its first few transactions."""
    wallets, activity = examples.wallet_numbers(), examples.about["activity"]
    rows = np.flatnonzero(activity <= FIRST_TRANSACTIONS)
    rows = rows[np.argsort(-activity[rows], kind="stable")]
    scored, latest = np.unique(wallets[rows], return_index=True)
    early = np.full(len(examples), NO_EVIDENCE)
    early[scored] = scores[rows[latest]]
    return early[wallets]


def _dates(
    examples: Examples, folders: Sequence[LabelledFolder], *, with_last_date: bool
) -> NDArray[np.float64]:
    scores = [date_scores(folder, with_last_date=with_last_date) for folder in folders]
    keys = examples.about[["folder", "address"]].tolist()
    return np.array([scores[folder].get(address, NO_EVIDENCE) for folder, address in keys])


def _shares(
    examples: Examples, flagged: NDArray[np.bool_], unlabelled_wallets: int
) -> dict[str, Estimate | None]:
    one_each = examples.one_per_wallet()
    labels, flagged = examples.about["label"][one_each], flagged[one_each]
    shares = {}
    for label in (ExampleLabel.FRAUD, ExampleLabel.BENIGN, ExampleLabel.UNLABELLED):
        rows = labels == label
        total = unlabelled_wallets if label == ExampleLabel.UNLABELLED else rows.sum()
        shares[label.name.lower()] = proportion(int(flagged[rows].sum()), int(total))
    return shares
