from collections.abc import Iterator

from txhound_training.evaluation.evaluate import FIRST_TRANSACTIONS
from txhound_training.evaluation.headline import as_number, as_percent, headline_table
from txhound_training.evaluation.report.blocks import (
    Block,
    Caveat,
    EvaluationReport,
    Section,
    Table,
)
from txhound_training.evaluation.report.plots import curve_pictures
from txhound_training.evaluation.results import Evaluation, FolderResult, Metrics
from txhound_training.metrics import DECISION_SCORE

_RANKING = {
    "roc_auc": "ROC-AUC",
    "pr_auc": "PR-AUC",
    "recall_at_1pct_fpr": "Recall at 1% FPR",
    "fraud_f1": "F1",
    "accuracy": "Accuracy",
}
_PER_CLASS = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
_LEAKING_AUC = 0.8


def bundle_report(evaluation: Evaluation) -> EvaluationReport:
    """Put an evaluation into words and tables, with its curves if it has any."""
    wallets = "all wallets" if evaluation.wallets == "all" else "the holdout, a fifth of wallets"
    sections = [
        Section(
            f"{f.name}: {f.fraud_wallets:,} fraud, {f.benign_wallets:,} benign",
            list(_folder(f)),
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


def _folder(folder: FolderResult) -> Iterator[Block]:
    if combined := folder.whole_history["combined"]:
        yield _models("At last activity", folder.whole_history)
        yield _models(f"After {FIRST_TRANSACTIONS} transactions", folder.first_transactions)
        classes = [
            [c, *(as_number(combined[f"{c}_{m}"]) for m in _PER_CLASS)] for c in ("fraud", "benign")
        ]
        yield Table(["Combined, by class", *_PER_CLASS.values()], classes)
        yield from _date_warnings(folder.whole_history)
    else:
        yield "Ranking metrics need wallets of both classes."
    shares = [[label, as_percent(share)] for label, share in folder.ever_flagged.items()]
    yield Table(["Wallets", "Ever flagged"], shares)
    yield headline_table(folder.views)


def _date_warnings(by_model: dict[str, Metrics]) -> Iterator[Block]:
    dates = by_model["date only"]["roc_auc"].value
    if dates >= _LEAKING_AUC:
        yield Caveat(
            f"Dates alone reach ROC-AUC {dates:.3f}: the classes were not collected alike."
        )
    if losers := [name for name, metrics in by_model.items() if metrics["roc_auc"].value < dates]:
        yield f"Losing to the date-only baseline: {', '.join(losers)}."


def _models(title: str, by_model: dict[str, Metrics]) -> Table:
    rows = [
        [name, *(as_number(metrics[m]) for m in _RANKING)] for name, metrics in by_model.items()
    ]
    return Table([title, *_RANKING.values()], rows)
