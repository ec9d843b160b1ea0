import math

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import MinMaxScaler

from txhound_training.research.gcn_ppo.graph import (
    TRANSACTION_VALUES,
    PaperFeature,
    PaperWallets,
    TransactionGraph,
)
from txhound_training.research.gcn_ppo.preset import Preset
from txhound_training.wallets.gan import Gan, coverage

_CHECKED_SAMPLES = 5000


def synthetic_frauds(
    graph: TransactionGraph, training: PaperWallets, preset: Preset, seed: int
) -> tuple[NDArray[np.float32], float]:
    """Fit a GAN on fraud transactions. Return synthetic node features, and the GAN's coverage."""
    transactions = graph.fraud_transactions(training)
    if not len(transactions):
        return np.empty((0, len(PaperFeature)), np.float32), 0.0
    scaler = MinMaxScaler().fit(transactions)
    real = scaler.transform(transactions).astype(np.float32)
    gan = Gan.fit(
        real, steps=preset.gan_steps, seed=seed, noise=preset.gan_noise, hidden=preset.gan_hidden
    )
    count = math.ceil(preset.synthetic_share * training.is_fraud.sum())
    samples = scaler.inverse_transform(gan.sample(count, seed).clip(0, 1).astype(np.float64))
    covered = coverage(real, gan.sample(_CHECKED_SAMPLES, seed).clip(0, 1), seed)
    return as_senders(graph, samples), covered


def as_senders(graph: TransactionGraph, transactions: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return the features of new wallets that have each sent one of these, and nothing else.

    The other five values are dropped. A generated address number names no wallet, and the time,
    block and gas price are in no real wallet's features.
    """
    features = np.zeros((len(transactions), len(PaperFeature)))
    features[:, PaperFeature.MEAN_AMOUNT] = transactions[:, TRANSACTION_VALUES.index("amount")]
    features[:, PaperFeature.MEAN_GAS] = transactions[:, TRANSACTION_VALUES.index("gas_used")]
    features[:, PaperFeature.COUNT] = 1
    return np.asarray(graph.scaler.transform(features), np.float32)
