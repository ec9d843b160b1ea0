"""Puts every token model through every trial, and reports the metrics beside the paper's."""

import resource
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.analysis.estimates import Estimate
from txhound.chain.networks import BSC, ETHEREUM, NETWORKS, POLYGON, Chain
from txhound.errors import InputError
from txhound.settings import Device
from txhound_training.datasets.folders import HOLDOUT
from txhound_training.evaluation.curves import Curves, curve_pictures
from txhound_training.evaluation.report import (
    Block,
    Caveat,
    EvaluationReport,
    Section,
    Table,
    as_number,
)
from txhound_training.metrics import measure
from txhound_training.research.dlg_gnn.dataset import TokenDataset
from txhound_training.research.dlg_gnn.models import (
    DOMINANT,
    NETWORK_ROW,
    ROWS,
    SCORE_ROW,
    TREES,
    TREES_ROW,
    Ablation,
    Baselines,
    ServedEnsemble,
)
from txhound_training.research.dlg_gnn.options import LossName, StudyOptions
from txhound_training.research.dlg_gnn.trials import (
    Horizon,
    Scores,
    Trial,
    fold_trials,
    time_trial,
)

MODELS = (Baselines, Ablation, ServedEnsemble)
"""The models that are compared, in the order of a table's rows."""
MIN_TOKENS_PER_CLASS = 10

_IN_LEGEND = {
    DOMINANT: "DOMINANT",
    **{row: variant.value for variant, row in ROWS.items()},
    **{SCORE_ROW: "Served", TREES_ROW: "Its trees", NETWORK_ROW: "Its GNN"},
}
_PUBLISHED_ROWS = (DOMINANT, *ROWS.values())
_PUBLISHED_ROC_AUC = {
    ETHEREUM: (0.771, 0.918, 0.927, 0.926),
    BSC: (0.771, 0.783, 0.808, 0.833),
    POLYGON: (0.744, 0.884, 0.921, 0.905),
}


class Split(StrEnum):
    """How tokens were divided between training and testing."""

    FOLDS = "cross-validation"
    HOLDOUT = "holdout"
    TIME = "split in time"


@dataclass(frozen=True)
class ModelMetrics:
    """One model's metrics on some test tokens."""

    roc_auc: Estimate
    pr_auc: Estimate
    best_f1: float
    """F1 at the best threshold for the test tokens, as in the paper: more than use would give."""

    @classmethod
    def of(cls, is_fraud: NDArray[np.bool_], scores: NDArray[np.float64], seed: int) -> Self:
        metrics, curves = measure(is_fraud, scores, seed), Curves.of(is_fraud, scores)
        points = zip(curves.precision, curves.recall, strict=True)
        best_f1 = max(2 * p * r / (p + r) for p, r in points if r)
        return cls(metrics["roc_auc"], metrics["pr_auc"], best_f1)


@dataclass(frozen=True)
class TrialResult:
    """Every model's metrics for one horizon and one split."""

    horizon: Horizon
    split: Split
    fraud_tokens: int
    """The frauds among the tokens tested."""
    benign_tokens: int
    models: dict[str, ModelMetrics]
    """Empty where the split leaves a side without both classes."""
    curves: dict[str, Curves]
    cut_seconds: int | None = None


@dataclass(frozen=True)
class DatasetResult:
    """The results of every trial on one data set."""

    name: str
    chain: Chain
    is_gog: bool
    fraud_tokens: int
    benign_tokens: int
    transfers: int
    outcomes: list[TrialResult]


@dataclass(frozen=True)
class Study:
    """The results on every data set, with the options and the memory used."""

    seed: int
    steps: int | None
    loss: LossName
    device: str
    corpora: list[DatasetResult]
    peak_ram_bytes: int
    peak_vram_bytes: int | None
    """The peak of tensors alone, without CUDA's own context. None without a GPU."""


def torch_device(device: Device) -> str:
    if device is Device.CUDA and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no GPU")
    return "cuda" if device is not Device.CPU and torch.cuda.is_available() else "cpu"


def require_both_classes(name: str, labels: Iterable[bool]) -> None:
    benign, fraud = np.bincount([*labels], minlength=2)
    if min(benign, fraud) < MIN_TOKENS_PER_CLASS:
        raise InputError(
            f"{name} has {fraud} fraud and {benign} benign tokens with transfers; the comparison "
            f"needs at least {MIN_TOKENS_PER_CLASS} of each"
        )


def run_study(
    datasets: Iterable[TokenDataset],
    options: StudyOptions,
    progress: Progress,
    *,
    with_curves: bool,
) -> Study:
    """Run the trials one data set at a time, so that each one's temporary files are freed."""

    def run(dataset: TokenDataset) -> DatasetResult:
        require_both_classes(dataset.name, dataset.labels.values())
        fraud = sum(dataset.labels.values())
        return DatasetResult(
            name=dataset.name,
            chain=dataset.chain,
            is_gog=dataset.folder is None,
            fraud_tokens=fraud,
            benign_tokens=len(dataset.labels) - fraud,
            transfers=dataset.histories.transfers,
            outcomes=list(_run_trials(dataset, options, progress, with_curves)),
        )

    results = [*map(run, datasets)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Study(
        seed=options.seed,
        steps=options.steps,
        loss=options.loss,
        device=options.device,
        corpora=results,
        peak_ram_bytes=peak if sys.platform == "darwin" else peak * 1024,
        peak_vram_bytes=torch.cuda.max_memory_allocated() if options.device == "cuda" else None,
    )


def _run_trials(
    dataset: TokenDataset, options: StudyOptions, progress: Progress, with_curves: bool
) -> Iterator[TrialResult]:
    models = [make(dataset, options) for make in MODELS]

    def score(trial: Trial) -> tuple[Trial, Scores]:
        able = models if len(set(trial.training.values())) == 2 else []
        return trial, {row: s for model in able for row, s in model.scores(trial).items()}

    def pool(split: Split, scored: Sequence[tuple[Trial, Scores]]) -> TrialResult:
        is_fraud = np.array([dataset.labels[t] for trial, _ in scored for t in trial.testing])
        trial, first = scored[0]
        pooled = {
            row: np.concatenate([scores[row] for _, scores in scored])
            for row in first
            if all(row in scores for _, scores in scored) and 0 < is_fraud.mean() < 1
        }
        return TrialResult(
            horizon=trial.horizon,
            split=split,
            fraud_tokens=int(is_fraud.sum()),
            benign_tokens=int((~is_fraud).sum()),
            models={row: ModelMetrics.of(is_fraud, s, options.seed) for row, s in pooled.items()},
            curves={row: Curves.of(is_fraud, s) for row, s in pooled.items() if with_curves},
            cut_seconds=trial.cut_seconds,
        )

    for horizon in Horizon:
        trials = [
            *(t for t in fold_trials(dataset, horizon) if t.testing),
            time_trial(dataset, horizon),
        ]
        *folds, in_time = map(
            score, progress.track(trials, description=f"{dataset.name}: {horizon}")
        )
        yield (all_folds := pool(Split.FOLDS, folds))
        for trial, scores in folds:
            if trial.part == HOLDOUT and scores.keys() - all_folds.models.keys():
                yield pool(Split.HOLDOUT, [(trial, scores)])
        yield pool(Split.TIME, [in_time])


def study_report(study: Study) -> EvaluationReport:
    sections = [section for dataset in study.corpora for section in _sections(dataset)]
    if chains := [dataset for dataset in study.corpora if dataset.is_gog]:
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


def _beside_the_paper(chains: list[DatasetResult]) -> Section:
    rows = []
    for dataset in chains:
        models = next(
            outcome.models
            for outcome in dataset.outcomes
            if (outcome.horizon, outcome.split) == (Horizon.WHOLE, Split.FOLDS)
        )
        ours = [f"{models[r].roc_auc.value:.3f}" if r in models else "-" for r in _PUBLISHED_ROWS]
        title = NETWORKS[dataset.chain].title
        theirs = [f"{auc:.3f}" for auc in _PUBLISHED_ROC_AUC[dataset.chain]]
        rows += [[f"{title}, this run", *ours], [f"{title}, published", *theirs]]
    return Section(
        "The paper's table: ROC-AUC on whole histories",
        [
            Table(["Chain", "PyGOD", *ROWS], rows),
            "The published figures are from one random split, with the best of several PyGOD "
            "detectors. This run's are cross-validated, with DOMINANT. Category 0 is fraud.",
        ],
    )


def _sections(dataset: DatasetResult) -> Iterator[Section]:
    for horizon in Horizon:
        outcomes = [outcome for outcome in dataset.outcomes if outcome.horizon is horizon]
        blocks: list[Block] = [block for outcome in outcomes for block in _trial_blocks(outcome)]
        if horizon is Horizon.WHOLE:
            counts = f"{dataset.fraud_tokens:,} fraud and {dataset.benign_tokens:,} benign tokens"
            blocks.insert(0, f"{counts}, with {dataset.transfers:,} transfers.")
            blocks.append(
                Caveat("Whole histories include the fraud itself, so these are not forecasts.")
            )
        curves = {_IN_LEGEND.get(row, row): points for row, points in outcomes[0].curves.items()}
        pictures = curve_pictures(curves, f"{horizon}, cross-validated") if curves else ()
        yield Section(f"{dataset.name}: {horizon}", blocks, pictures)


def _trial_blocks(outcome: TrialResult) -> Iterator[Block]:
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
