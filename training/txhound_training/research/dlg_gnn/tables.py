"""Puts a comparison of token models into words and tables, with its curves if it has any."""

from collections.abc import Iterator
from datetime import UTC, datetime

from txhound.chain.networks import NETWORKS, Chain
from txhound_training.evaluation.headline import as_number
from txhound_training.evaluation.report.blocks import (
    Block,
    Caveat,
    EvaluationReport,
    Section,
    Table,
)
from txhound_training.evaluation.report.plots import curve_pictures
from txhound_training.research.dlg_gnn.ablation import ROWS
from txhound_training.research.dlg_gnn.baselines import DOMINANT, TREES
from txhound_training.research.dlg_gnn.results import CorpusResult, Split, Study, TrialResult
from txhound_training.research.dlg_gnn.served import NETWORK_ROW, SCORE_ROW, TREES_ROW
from txhound_training.research.dlg_gnn.trials import Horizon

_IN_LEGEND = {
    DOMINANT: "DOMINANT",
    **{row: variant.value for variant, row in ROWS.items()},
    **{SCORE_ROW: "Served", TREES_ROW: "Its trees", NETWORK_ROW: "Its GNN"},
}
_PUBLISHED_ROWS = (DOMINANT, *ROWS.values())
_PUBLISHED_ROC_AUC = {
    Chain.ETHEREUM: (0.771, 0.918, 0.927, 0.926),
    Chain.BSC: (0.771, 0.783, 0.808, 0.833),
    Chain.POLYGON: (0.744, 0.884, 0.921, 0.905),
}


def study_report(study: Study) -> EvaluationReport:
    sections = [section for corpus in study.corpora for section in _corpus(corpus)]
    if chains := [corpus for corpus in study.corpora if corpus.is_gog]:
        sections.insert(0, _beside_the_paper(chains))
    vram = "not measured" if study.peak_vram_bytes is None else _megabytes(study.peak_vram_bytes)
    memory = Table(
        ["Device", "Peak RAM", "Peak VRAM"],
        [[study.device, _megabytes(study.peak_ram_bytes), vram]],
    )
    return EvaluationReport(
        "Models of token contracts",
        f"Seed {study.seed}. Brackets hold 95% intervals over the test tokens. Cross-validation "
        "pools the scores of five folds. Best F1 takes the threshold that suits the test tokens "
        "best. DOMINANT sees no labels.",
        [*sections, Section("Memory of the whole run", [memory])],
    )


def _beside_the_paper(chains: list[CorpusResult]) -> Section:
    rows = []
    for corpus in chains:
        models = next(
            outcome.models
            for outcome in corpus.outcomes
            if (outcome.horizon, outcome.split) == (Horizon.WHOLE, Split.FOLDS)
        )
        ours = [f"{models[r].roc_auc.value:.3f}" if r in models else "-" for r in _PUBLISHED_ROWS]
        title = NETWORKS[corpus.chain].title
        rows.append([f"{title}, this run", *ours])
        rows.append(
            [f"{title}, published", *(f"{x:.3f}" for x in _PUBLISHED_ROC_AUC[corpus.chain])]
        )
    return Section(
        "The paper's table: ROC-AUC on whole histories",
        [
            Table(["Chain", "PyGOD", *ROWS], rows),
            "The published figures are from one random split, with the best of several PyGOD "
            "detectors. This run's are cross-validated, with DOMINANT. Category 0 is fraud.",
        ],
    )


def _corpus(corpus: CorpusResult) -> Iterator[Section]:
    for horizon in Horizon:
        outcomes = [outcome for outcome in corpus.outcomes if outcome.horizon is horizon]
        blocks: list[Block] = [block for outcome in outcomes for block in _outcome(outcome)]
        if horizon is Horizon.WHOLE:
            counts = f"{corpus.fraud_tokens:,} fraud and {corpus.benign_tokens:,} benign tokens"
            blocks.insert(0, f"{counts}, with {corpus.transfers:,} transfers.")
            blocks.append(
                Caveat("Whole histories include the fraud itself, so these are not forecasts.")
            )
        curves = {_IN_LEGEND.get(row, row): points for row, points in outcomes[0].curves.items()}
        pictures = curve_pictures(curves, f"{horizon}, cross-validated") if curves else ()
        yield Section(f"{corpus.name}: {horizon}", blocks, pictures)


def _outcome(outcome: TrialResult) -> Iterator[Block]:
    title = outcome.split.capitalize()
    if outcome.cut_seconds is not None:
        title = f"Born from {datetime.fromtimestamp(outcome.cut_seconds, UTC):%Y-%m-%d}"
    title += f": {outcome.fraud_tokens:,} fraud, {outcome.benign_tokens:,} benign"
    if not outcome.models:
        yield Caveat(f"{title}. No figures: training and testing each need both classes.")
        return
    rows = [
        [row, as_number(figures.roc_auc), as_number(figures.pr_auc), f"{figures.best_f1:.3f}"]
        for row, figures in outcome.models.items()
    ]
    yield Table([title, "ROC-AUC", "PR-AUC", "Best F1"], rows)
    aucs = {row: figures.roc_auc.value for row, figures in outcome.models.items()}
    if losers := [row for row, auc in aucs.items() if auc < aucs[TREES]]:
        yield f"Losing to {TREES} (ROC-AUC): {', '.join(losers)}."


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
