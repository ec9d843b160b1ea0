from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound_training.research.gcn_ppo.pipelines import PaperPipeline, PipelineRun
from txhound_training.research.gcn_ppo.preset import Preset
from txhound_training.research.gcn_ppo.sample import GraphSample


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
class Exhibits:
    """What one folder's figures are drawn from. It holds no addresses."""

    sample: GraphSample
    is_fraud: NDArray[np.bool_]
    runs: list[PipelineRun]
