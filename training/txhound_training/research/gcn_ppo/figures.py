from collections.abc import Sequence
from dataclasses import replace

import networkx
import numpy as np
from matplotlib.collections import LineCollection
from scipy.stats import rankdata
from sklearn.manifold import TSNE

from txhound_training.datasets.examples import ExampleLabel
from txhound_training.evaluation.report.blocks import EvaluationReport, Picture
from txhound_training.evaluation.report.curves import Curves
from txhound_training.evaluation.report.plots import curve_pictures, new_axes, picture
from txhound_training.research.gcn_ppo.pipelines import PaperPipeline
from txhound_training.research.gcn_ppo.results import Comparison, Exhibits
from txhound_training.research.gcn_ppo.sample import MAX_NODES, GraphSample
from txhound_training.research.gcn_ppo.tables import comparison_report

_COLOURS = {
    ExampleLabel.UNLABELLED: "#a9b8ce",
    ExampleLabel.BENIGN: "#2459c4",
    ExampleLabel.FRAUD: "#cc3340",
}
# The calibrated classifier ranks as XGBoost does, and flagging all is the line of chance.
_WITHOUT_CURVES = (PaperPipeline.CALIBRATED, PaperPipeline.FLAG_ALL)
_PERPLEXITY = 30


def illustrated_report(comparison: Comparison, plot_data: Sequence[Exhibits]) -> EvaluationReport:
    """Return the comparison's report with the paper's figures, and ROC and PR curves."""
    report = comparison_report(comparison)
    sections = [
        replace(section, pictures=_pictures(shown, comparison))
        for section, shown in zip(report.sections, plot_data, strict=True)
    ]
    return replace(report, sections=sections)


def _pictures(plot_data: Exhibits, comparison: Comparison) -> list[Picture]:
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


def _rewards(plot_data: Exhibits, rollout_steps: int) -> Picture:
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


def _embeddings(plot_data: Exhibits, seed: int) -> Picture:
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
