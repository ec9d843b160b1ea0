"""Evaluates a bundle's wallet models through the production stages, and tabulates the results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.analysis.estimates import Estimate, proportion
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.models.bundle import Bundle
from txhound.models.eligibility import are_medium
from txhound.models.scorers import NO_EVIDENCE, WalletScorer
from txhound_training.datasets.background import Background
from txhound_training.datasets.examples import ExampleLabel, Examples
from txhound_training.datasets.folders import HOLDOUT, PARTS, LabelledFolder
from txhound_training.datasets.replay import View, replay_folders
from txhound_training.evaluation.bias import CrossSetResult, cross_set_results, date_scores
from txhound_training.evaluation.curves import Curves, curve_pictures
from txhound_training.evaluation.report import (
    Block,
    Caveat,
    EvaluationReport,
    Section,
    Table,
    as_number,
    as_percent,
)
from txhound_training.metrics import DECISION_SCORE, measure

Metrics = dict[str, Estimate]

FIRST_TRANSACTIONS = 5
BUSY_VIEW = "among busy neighbours"
_RANKING = {
    "roc_auc": "ROC-AUC",
    "pr_auc": "PR-AUC",
    "recall_at_1pct_fpr": "Recall at 1% FPR",
    "fraud_f1": "F1",
    "accuracy": "Accuracy",
}
_PER_CLASS = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
_LEAKING_AUC = 0.8


@dataclass(frozen=True)
class KeyMetrics:
    """The three figures by which a wallet model is judged. One is None if a class is missing."""

    roc_auc: Estimate | None
    fraud_flagged: Estimate | None
    benign_flagged: Estimate | None


@dataclass(frozen=True)
class FolderResult:
    """A bundle's figures on one folder, or on all folders pooled."""

    name: str
    fraud_wallets: int
    benign_wallets: int
    whole_history: dict[str, Metrics]
    """The metrics of each model, as of each wallet's last activity."""
    first_transactions: dict[str, Metrics]
    ever_flagged: dict[str, Estimate | None]
    """The share of each class that passed the alert threshold at any milestone."""
    ever_medium: dict[str, Estimate | None]
    """The share that had enough evidence for Medium."""
    curves: dict[str, Curves]
    """The curves of each model at last activity. Empty unless they were asked for."""
    views: dict[str, KeyMetrics]
    """The combined score's figures on whole histories and on impaired ones."""


@dataclass(frozen=True)
class Evaluation:
    """Everything that `evaluate` reports of a bundle's wallet models."""

    bundle_version: str
    threshold: float
    wallets: str
    folders: list[FolderResult]
    pooled: FolderResult | None
    across_folders: list[CrossSetResult]


def evaluate(
    bundle: Bundle,
    folders: Sequence[LabelledFolder],
    chain: Chain,
    progress: Progress,
    *,
    all_wallets: bool = False,
    across_folders: bool = True,
    with_curves: bool = False,
    background: Sequence[ChainBatch] = (),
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
    whole = by_model | {"date only": _date_scores(examples, folders, with_last_date=True)}
    early = {model: _early_scores(examples, values) for model, values in by_model.items()}
    early["date only"] = _date_scores(examples, folders, with_last_date=False)
    flagged = examples.peaks(scores.combined, manifest) >= manifest.threshold
    medium_scores = scores.combined * are_medium(examples.about, scores.combined, manifest)
    medium = examples.peaks(medium_scores, manifest) >= manifest.threshold
    unlabelled = replayed.unlabelled_wallets[:, tested_parts].sum(axis=1)
    names, by_view = manifest.feature_names, {View.WHOLE.value: (examples, scores.combined)}
    impaired = {
        view.value: replay_folders(folders, chain, tested_parts, names, progress, view).examples
        for view in View
        if view is not View.WHOLE
    }
    if background:
        whole_chain = Background.of(background, folders, chain, names, manifest)
        impaired[BUSY_VIEW] = whole_chain.as_neighbours_of(
            examples.take(examples.is_labelled), seed
        )
    for view, seen in impaired.items():
        by_view[view] = seen, scorer.score_inputs(seen.inputs, seen.about["activity"] > 0).combined

    def of_view(view: str, numbers: list[int]) -> KeyMetrics:
        seen, combined = by_view[view]
        ever_flagged = seen.peaks(combined, manifest) >= manifest.threshold
        last = seen.about["is_last"] & np.isin(seen.about["folder"], numbers)
        return key_metrics(seen.is_fraud[last], combined[last], ever_flagged[last], seed)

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
            ever_flagged=_flagged_shares(
                examples.take(rows), flagged[rows], unlabelled[numbers].sum()
            ),
            ever_medium=_flagged_shares(
                examples.take(rows), medium[rows], unlabelled[numbers].sum()
            ),
            curves={m: Curves.of(is_fraud, s[last]) for m, s in drawn.items()},
            views={view: of_view(view, numbers) for view in by_view},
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


def _early_scores(examples: Examples, scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, for each example, its wallet's latest score within its first few transactions."""
    wallets, activity = examples.wallet_numbers(), examples.about["activity"]
    rows = np.flatnonzero(activity <= FIRST_TRANSACTIONS)
    rows = rows[np.argsort(-activity[rows], kind="stable")]
    scored, latest = np.unique(wallets[rows], return_index=True)
    early = np.full(len(examples), NO_EVIDENCE)
    early[scored] = scores[rows[latest]]
    return early[wallets]


def _date_scores(
    examples: Examples, folders: Sequence[LabelledFolder], *, with_last_date: bool
) -> NDArray[np.float64]:
    scores = [date_scores(folder, with_last_date=with_last_date) for folder in folders]
    keys = examples.about[["folder", "address"]].tolist()
    return np.array([scores[folder].get(address, NO_EVIDENCE) for folder, address in keys])


def _flagged_shares(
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


def key_metrics(
    is_fraud: NDArray[np.bool_], scores: NDArray[np.float64], flagged: NDArray[np.bool_], seed: int
) -> KeyMetrics:
    """Compute the key metrics from each wallet's last score and whether it was flagged."""
    fraud, benign = (proportion(int(flagged[c].sum()), int(c.sum())) for c in (is_fraud, ~is_fraud))
    return KeyMetrics(measure(is_fraud, scores, seed).get("roc_auc"), fraud, benign)


def key_metrics_table(by_view: Mapping[str, KeyMetrics]) -> Table:
    rows = [
        [view, as_number(h.roc_auc), as_percent(h.fraud_flagged), as_percent(h.benign_flagged)]
        for view, h in by_view.items()
    ]
    return Table(["Histories", "ROC-AUC", "Fraud ever flagged", "Benign ever flagged"], rows)


def bundle_report(evaluation: Evaluation) -> EvaluationReport:
    """Put an evaluation into words and tables, with its curves if it has any."""
    wallets = "all wallets" if evaluation.wallets == "all" else "the holdout, a fifth of wallets"
    sections = [
        Section(
            f"{f.name}: {f.fraud_wallets:,} fraud, {f.benign_wallets:,} benign",
            list(_folder_blocks(f)),
            curve_pictures(f.curves, "at last activity") if f.curves else (),
        )
        for f in filter(None, [*evaluation.folders, evaluation.pooled])
    ]
    if evaluation.across_folders:
        sections.append(_across_folders(evaluation))
    return EvaluationReport(
        f"Bundle {evaluation.bundle_version} on {wallets}",
        f"Brackets hold 95% intervals. F1, accuracy and per-class figures cut the score at "
        f"{DECISION_SCORE}; alerts cut it at {evaluation.threshold:.4f}.",
        sections,
    )


def _across_folders(evaluation: Evaluation) -> Section:
    names = [folder.name for folder in evaluation.folders]
    rows = [
        [t.trained_on, *(as_number(t.tested_on[name].get("roc_auc")) for name in names)]
        for t in evaluation.across_folders
    ]
    dates = [as_number(f.whole_history["date only"].get("roc_auc")) for f in evaluation.folders]
    return Section(
        "Across folders: ROC-AUC on the holdout of trees fitted afresh",
        [Table(["Trained on", *names], [*rows, ["date only, within each", *dates]])],
    )


def _folder_blocks(folder: FolderResult) -> Iterator[Block]:
    if combined := folder.whole_history["combined"]:
        yield _models_table("At last activity", folder.whole_history)
        yield _models_table(f"After {FIRST_TRANSACTIONS} transactions", folder.first_transactions)
        classes = [
            [c, *(as_number(combined[f"{c}_{m}"]) for m in _PER_CLASS)] for c in ("fraud", "benign")
        ]
        yield Table(["Combined, by class", *_PER_CLASS.values()], classes)
        aucs = {name: metrics["roc_auc"].value for name, metrics in folder.whole_history.items()}
        if (dates := aucs["date only"]) >= _LEAKING_AUC:
            yield Caveat(
                f"Dates alone reach ROC-AUC {dates:.3f}: the classes were not collected alike."
            )
        if losers := [name for name, auc in aucs.items() if auc < dates]:
            yield f"Losing to the date-only baseline: {', '.join(losers)}."
    else:
        yield "Ranking metrics need wallets of both classes."
    shares = [
        [label, as_percent(share), as_percent(folder.ever_medium[label])]
        for label, share in folder.ever_flagged.items()
    ]
    yield Table(["Wallets", "Ever flagged", "At Medium"], shares)
    yield key_metrics_table(folder.views)


def _models_table(title: str, by_model: dict[str, Metrics]) -> Table:
    rows = [
        [name, *(as_number(metrics[m]) for m in _RANKING)] for name, metrics in by_model.items()
    ]
    return Table([title, *_RANKING.values()], rows)
