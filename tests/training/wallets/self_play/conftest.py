import numpy as np
import pytest

from txhound.chain.networks import ETHEREUM
from txhound.wallets.features import WALLET_FEATURES
from txhound_training.datasets.folders import PARTS
from txhound_training.wallets.self_play.env import FraudPopulation
from txhound_training.wallets.self_play.histories import FraudHistories

NAMES = list(WALLET_FEATURES)


@pytest.fixture(scope="session")
def histories(folders):
    return FraudHistories.of(folders, ETHEREUM, PARTS)


@pytest.fixture(scope="session")
def population(histories):
    return FraudPopulation(histories, np.ones(len(histories)), NAMES)
