import numpy as np
import pytest

from txhound.chain.networks import Chain
from txhound.features.catalog import FEATURES
from txhound_training.datasets.split import PARTS
from txhound_training.game.env import Casting
from txhound_training.game.histories import Histories

NAMES = list(FEATURES)


@pytest.fixture(scope="session")
def histories(folders):
    return Histories.of(folders, Chain.ETHEREUM, PARTS)


@pytest.fixture(scope="session")
def casting(histories):
    return Casting(histories, np.ones(len(histories)), NAMES)
