"""Puts a comparison into words, tables and figures."""

from collections.abc import Iterator, Mapping, Sequence

import networkx
import numpy as np
from matplotlib.collections import LineCollection
from scipy.stats import rankdata
from sklearn.manifold import TSNE

from txhound_training.datasets.examples import ExampleLabel
from txhound_training.evaluation.curves import Curves, curve_pictures, new_axes, picture
from txhound_training.evaluation.report import (
    Block,
    Caveat,
    EvaluationReport,
    Picture,
    Section,
    Table,
)
from txhound_training.research.gcn_ppo.compare import Comparison, FolderComparison, PlotData, Spread
from txhound_training.research.gcn_ppo.graph import MAX_NODES, GraphSample
from txhound_training.research.gcn_ppo.pipelines import PaperPipeline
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
_COLOURS = {
    ExampleLabel.UNLABELLED: "#a9b8ce",
    ExampleLabel.BENIGN: "#2459c4",
    ExampleLabel.FRAUD: "#cc3340",
}
# The calibrated classifier ranks as XGBoost does, and flagging all is the line of chance.
_WITHOUT_CURVES = (PaperPipeline.CALIBRATED, PaperPipeline.FLAG_ALL)
_PERPLEXITY = 30


def comparison_report(comparison: Comparison, plot_data: Sequence[PlotData]) -> EvaluationReport:
    """Return the comparison's report, with the paper's figures if there is `plot_data`."""
    seeds, scaling = ", ".join(map(str, comparison.seeds)), comparison.preset.scaling
    sections = [
        Section(
            f"{f.name}: {f.fraud_wallets:,} fraud, {f.benign_wallets:,} benign",
            list(_folder(f)),
            _pictures(plot_data[number], comparison) if plot_data else (),
        )
        for number, f in enumerate(comparison.folders)
    ]
    return EvaluationReport(
        "The paper's pipelines on the holdout, a fifth of wallets",
        f"Mean ± standard deviation over seeds ({seeds}), with {scaling} scaling, "
        "on the same test wallets. A wallet's "
        f"reward is {TP:+g} for a fraud flagged, {FN:+g} for one missed, {FP:+g} for a false "
        f"alarm and {TN:+g} for a benign wallet passed.",
        sections,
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


def _pictures(plot_data: PlotData, comparison: Comparison) -> list[Picture]:
    seed = comparison.seeds[0]
    curves = {
        str(pipeline): Curves.of(plot_data.is_fraud, scores)
        for pipeline, scores in plot_data.runs[0].scores.items()
        if pipeline not in _WITHOUT_CURVES
    }
    return [
        *curve_pictures(curves, f"seed {seed}"),
        _rewards(plot_data, comparison.preset.rollout_steps),
        _graph(plot_data.sample, seed),
        _embeddings(plot_data, seed),
    ]


def _rewards(plot_data: PlotData, rollout_steps: int) -> Picture:
    axes = new_axes()
    for agent in plot_data.runs[0].rewards:
        rewards = np.array([run.rewards[agent] for run in plot_data.runs])
        steps = rollout_steps * np.arange(1, rewards.shape[1] + 1)
        axes.plot(steps, rewards.mean(axis=0), marker=".", label=agent)
        axes.fill_between(steps, rewards.min(axis=0), rewards.max(axis=0), alpha=0.2)
    axes.set(xlabel="Steps of the agent", ylabel="Mean reward of a step")
    return picture(
        axes, "Rewards in training: mean and range over seeds. Only the hybrid meets GAN samples."
    )


def _graph(sample: GraphSample, seed: int) -> Picture:
    graph = networkx.empty_graph(len(sample.labels))
    graph.add_edges_from(sample.edges.T.tolist())
    layout = networkx.forceatlas2_layout(graph, max_iter=60, strong_gravity=True, seed=seed)
    places = np.array([layout[node] for node in graph])
    sizes = 3 + 30 * (rankdata(sample.volumes) / len(places)) ** 4
    axes = new_axes()
    lines = list(places[sample.edges.T])
    axes.add_collection(LineCollection(lines, colors="#c5cedb", linewidths=0.4, zorder=0))
    for label, colour in _COLOURS.items():
        rows = sample.labels == label
        x, y = places[rows].T
        axes.scatter(x, y, s=sizes[rows], color=colour, linewidths=0, label=label.name.lower())
    axes.set_axis_off()
    return picture(
        axes,
        f"Transaction graph: {len(places):,} nodes, of random labelled wallets and some of "
        "their neighbours. Larger nodes moved more.",
    )


def _embeddings(plot_data: PlotData, seed: int) -> Picture:
    rows = np.random.default_rng(seed).permutation(len(plot_data.is_fraud))[:MAX_NODES]
    embeddings, is_fraud = plot_data.runs[0].embeddings[rows], plot_data.is_fraud[rows]
    # The usual start, from principal components, is undefined when all embeddings are equal.
    tsne = TSNE(perplexity=min(_PERPLEXITY, len(rows) / 3), init="random", random_state=seed)
    places = tsne.fit_transform(embeddings)
    axes = new_axes()
    for label in (ExampleLabel.BENIGN, ExampleLabel.FRAUD):
        x, y = places[is_fraud == label].T
        axes.scatter(x, y, s=10, color=_COLOURS[label], alpha=0.6, lw=0, label=label.name.lower())
    axes.set_axis_off()
    return picture(axes, f"t-SNE of the GCN embeddings of {len(rows):,} test wallets, seed {seed}.")
