"""Trains the pipelines on each folder by itself, once a seed, and measures them on its holdout."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Self

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.errors import InputError
from txhound.wallets.features import OptionalData
from txhound_training.datasets.folders import FOLDS, HOLDOUT, LabelledFolder, part_of
from txhound_training.evaluation.bias import date_scores
from txhound_training.metrics import DECISION_SCORE, point_estimates
from txhound_training.research.gcn_ppo.graph import GraphSample, TransactionGraph
from txhound_training.research.gcn_ppo.pipelines import PaperPipeline, PipelineRun, run_pipelines
from txhound_training.research.gcn_ppo.preset import Preset
from txhound_training.wallets.self_play.env import detector_rewards


@dataclass(frozen=True)
class Spread:
    """One figure over several seeds."""

    mean: float
    deviation: float | None
    """The sample standard deviation, which one seed does not have."""
    by_seed: list[float]

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(fmean(values), stdev(values) if len(values) > 1 else None, list(values))


@dataclass(frozen=True)
class FolderComparison:
    """Each pipeline's metrics on one folder's holdout."""

    name: str
    nodes: int
    edges: int
    has_gas: bool
    fraud_wallets: int
    benign_wallets: int
    pipelines: dict[PaperPipeline, dict[str, Spread]]
    gan_coverage: Spread


@dataclass(frozen=True)
class Comparison:
    """The results on every folder, with the settings that gave them."""

    preset: Preset
    seeds: list[int]
    folders: list[FolderComparison]


@dataclass(frozen=True)
class PlotData:
    """What one folder's figures are drawn from. It holds no addresses."""

    sample: GraphSample
    is_fraud: NDArray[np.bool_]
    runs: list[PipelineRun]


MIN_WALLETS_PER_CLASS = 10


def compare(
    folders: Sequence[LabelledFolder], preset: Preset, seeds: Sequence[int], progress: Progress
) -> tuple[Comparison, list[PlotData]]:
    """Compare the pipelines on each folder. Also return what its figures are drawn from."""
    for folder in folders:
        _require_both_classes(folder)
    results = [_compare_on(folder, preset, seeds, progress) for folder in folders]
    comparison = Comparison(preset, list(seeds), [result for result, _ in results])
    return comparison, [plot_data for _, plot_data in results]


def _compare_on(
    folder: LabelledFolder, preset: Preset, seeds: Sequence[int], progress: Progress
) -> tuple[FolderComparison, PlotData]:
    graph = TransactionGraph.of(folder, preset.scaling)
    known, test = graph.wallets(folder, FOLDS), graph.wallets(folder, (HOLDOUT,))
    dates = date_scores(folder, with_last_date=True)
    baselines = {
        PaperPipeline.DATE_ONLY: np.array([dates[graph.addresses[node]] for node in test.nodes]),
        PaperPipeline.FLAG_ALL: np.ones(len(test.nodes)),
    }
    runs = []
    for seed in progress.track(seeds, description="Training the pipelines"):
        run = run_pipelines(graph, known, test.nodes, preset, seed)
        runs.append(replace(run, scores=run.scores | baselines))
    result = FolderComparison(
        folder.name,
        nodes=len(graph.addresses),
        edges=len(graph.weights),
        has_gas=OptionalData.GAS in folder.extras,
        fraud_wallets=int(test.is_fraud.sum()),
        benign_wallets=int((~test.is_fraud).sum()),
        pipelines={
            p: _spreads(test.is_fraud, [run.scores[p] for run in runs]) for p in PaperPipeline
        },
        gan_coverage=Spread.of([run.gan_coverage for run in runs]),
    )
    return result, PlotData(GraphSample.of(graph, folder, seeds[0]), test.is_fraud, runs)


def _spreads(
    is_fraud: NDArray[np.bool_], scores_by_seed: Sequence[NDArray[np.float64]]
) -> dict[str, Spread]:
    by_seed = [
        point_estimates(is_fraud, scores)
        | {"mean_reward": float(detector_rewards(is_fraud, scores > DECISION_SCORE).mean())}
        for scores in scores_by_seed
    ]
    return {name: Spread.of([figures[name] for figures in by_seed]) for name in by_seed[0]}


def _require_both_classes(folder: LabelledFolder) -> None:
    counts = Counter((y, part_of(address) == HOLDOUT) for address, y in folder.labels.items())
    for is_fraud, name in ((True, "fraud"), (False, "benign")):
        outside, inside = counts[is_fraud, False], counts[is_fraud, True]
        if outside < MIN_WALLETS_PER_CLASS or not inside:
            raise InputError(
                f"{folder.name} has {outside} {name} wallets outside the holdout and {inside} in "
                f"it; the comparison needs at least {MIN_WALLETS_PER_CLASS} and 1 of each class"
            )
