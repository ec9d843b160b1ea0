"""Peak tensor memory of DLG-GNN: python -m tests.benchmarks.contract_memory

The graphs are simulated, and made anew whenever they are loaded. On a GPU the figure is CUDA's
own. On a CPU it counts every storage that an operation reads or makes, until it is freed, so a
loaded pack counts although NumPy owns it. Counting slows the run, so no times are given.
"""

import weakref
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.training.tokens.toys import a_graph, neighbourhoods, noise
from txhound_training.tokens.graphs import EDGES_PER_NODE, partition
from txhound_training.tokens.network import FitPlan, fit

MAX_MEGABYTES = 200
PLAN = FitPlan(steps=10)
SUMMARY_FEATURES = 64
PLACES = 8


class LiveTensors(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.peak_bytes = self._live_bytes = 0
        self._storages = weakref.WeakSet()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        for leaf in tree_leaves((args, kwargs, result)):
            if torch.is_tensor(leaf) and (storage := leaf.untyped_storage()) not in self._storages:
                self._storages.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size):
        self._live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)


@dataclass(frozen=True)
class Simulated:
    sizes: np.ndarray
    """[contracts, 2]: wallets and transfers."""
    summaries: np.ndarray
    most_nodes: int

    def parts(self, graph):
        return partition(a_graph(np.random.default_rng(graph), *self.sizes[graph]), self.most_nodes)


def measured(work, device):
    """The result, and the peak in megabytes."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        return work(), torch.cuda.max_memory_allocated() / 1e6
    with LiveTensors() as live:
        return work(), live.peak_bytes / 1e6


def peak_megabytes(sizes, plan, device="cpu"):
    """In training, and in scoring every contract."""
    random, contracts = np.random.default_rng(0), len(sizes)
    graphs = Simulated(sizes, noise(random, contracts, SUMMARY_FEATURES), plan.most_nodes)
    examples = neighbourhoods(random, contracts, PLACES)
    # Weighing by size makes sure that the largest are trained on.
    is_fraud, weights = np.arange(contracts) % 3 == 0, sizes[:, 1].astype(float)
    model, training = measured(
        lambda: fit(graphs, examples, is_fraud, weights, plan, device), device
    )
    return training, measured(lambda: model.logits(graphs, examples), device)[1]


def ordinary(contracts):
    wallets = np.random.default_rng(0).lognormal(4.5, 1, contracts).astype(int) + 1
    return np.stack([wallets, 4 * wallets], axis=1)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    brief = replace(PLAN, steps=2)
    fullest = np.array([[PLAN.most_nodes, EDGES_PER_NODE * PLAN.most_nodes]] * 3)
    cases = [
        ("1,000 contracts", ordinary(1000), PLAN),
        ("10,000 contracts", ordinary(10_000), PLAN),
        ("a million transfers, 200,000 wallets", np.r_[ordinary(99), [[200_000, 10**6]]], brief),
        ("a million transfers, 3 wallets", np.r_[ordinary(99), [[3, 10**6]]], brief),
        ("parts at both limits", fullest, brief),
    ]
    print(
        f"On {device}, with a budget of {PLAN.memory_bytes / 1e6:.0f} MB: K = {PLAN.most_nodes:,}"
    )
    print("| Graphs | Transfers | Training, MB | Scoring, MB |\n|---|--:|--:|--:|")
    for title, sizes, plan in cases:
        training, scoring = peak_megabytes(sizes, plan, device)
        print(f"| {title} | {sizes[:, 1].sum():,} | {training:.0f} | {scoring:.0f} |", flush=True)
        if max(training, scoring) >= MAX_MEGABYTES:
            raise SystemExit(f"{title}: over {MAX_MEGABYTES} MB")


if __name__ == "__main__":
    main()
