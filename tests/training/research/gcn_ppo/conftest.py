"""Simulated data proves that the pipelines learn and repeat, and says nothing of accuracy."""

import pytest
from rich.progress import Progress

from txhound_training.research.gcn_ppo.compare import compare
from txhound_training.research.gcn_ppo.preset import Preset

QUICK = Preset(epochs=20, ppo_steps=200, rollout_steps=100, gan_steps=5)


def compared(folder, seeds):
    comparison, (plot_data,) = compare([folder], QUICK, seeds, Progress(disable=True))
    return comparison.folders[0], plot_data


@pytest.fixture(scope="session")
def two_seeds(folders):
    return compared(folders[0], [0, 1])
