"""Puts a comparison into words, tables and figures."""

from collections.abc import Iterator, Mapping

from txhound_training.evaluation.report.blocks import (
    Block,
    Caveat,
    EvaluationReport,
    Section,
    Table,
)
from txhound_training.research.gcn_ppo.pipelines import PaperPipeline
from txhound_training.research.gcn_ppo.results import Comparison, FolderComparison, Spread
from txhound_training.wallets.self_play.env import FN, FP, TN, TP

_OVERALL = {
    "accuracy": "Accuracy",
    "fraud_f1": "F1",
    "roc_auc": "ROC-AUC",
    "pr_auc": "PR-AUC",
    "mean_reward": "Mean reward",
}
_BY_CLASS = {
    "fraud_precision": "Fraud precision",
    "fraud_recall": "Fraud recall",
    "benign_precision": "Benign precision",
    "benign_recall": "Benign recall",
    "benign_f1": "Benign F1",
}
_BASELINES = {
    PaperPipeline.CALIBRATED: "mean_reward",
    PaperPipeline.FLAG_ALL: "mean_reward",
    PaperPipeline.DATE_ONLY: "roc_auc",
}
_MIN_COVERAGE = 0.8


def comparison_report(comparison: Comparison) -> EvaluationReport:
    """Return the comparison's report without figures."""
    seeds = ", ".join(map(str, comparison.seeds))
    return EvaluationReport(
        "The paper's pipelines on the holdout, a fifth of wallets",
        f"Mean ± standard deviation over seeds ({seeds}), on the same test wallets. A wallet's "
        f"reward is {TP:+g} for a fraud flagged, {FN:+g} for one missed, {FP:+g} for a false "
        f"alarm and {TN:+g} for a benign wallet passed.",
        [
            Section(
                f"{f.name}: {f.fraud_wallets:,} fraud, {f.benign_wallets:,} benign",
                list(_folder(f)),
            )
            for f in comparison.folders
        ],
    )


def _folder(folder: FolderComparison) -> Iterator[Block]:
    yield _table("Pipeline", _OVERALL, folder)
    yield _table("By class", _BY_CLASS, folder)
    yield from _losers(folder)
    yield (
        f"The graph has {folder.nodes:,} nodes and {folder.edges:,} edges. The GAN's coverage of "
        f"the fraud transactions is {_cell(folder.gan_coverage)}."
    )
    if min(folder.gan_coverage.by_seed) < _MIN_COVERAGE:
        yield Caveat(f"The GAN missed modes: a seed's coverage is under {_MIN_COVERAGE}.")
    if not folder.has_gas:
        yield Caveat("This folder has no gas used, so that feature is 0 for every wallet.")
    yield Caveat(
        "Node degree, gas and dates can give the crawl away: only labelled wallets have whole "
        "histories, and the classes may come from different years. Expect less on a live chain."
    )


def _losers(folder: FolderComparison) -> Iterator[str]:
    for baseline, metric in _BASELINES.items():
        means = {name: figures[metric].mean for name, figures in folder.pipelines.items()}
        losers = [p for p in PaperPipeline if p not in _BASELINES and means[p] < means[baseline]]
        if losers:
            yield f"Losing to “{baseline}” ({_OVERALL[metric]}): {', '.join(losers)}."


def _table(title: str, columns: Mapping[str, str], folder: FolderComparison) -> Table:
    rows = [[p, *(_cell(figures[c]) for c in columns)] for p, figures in folder.pipelines.items()]
    return Table([title, *columns.values()], rows)


def _cell(spread: Spread) -> str:
    return f"{spread.mean:.3f}" + ("" if spread.deviation is None else f" ± {spread.deviation:.3f}")
