"""Fits every pipeline from one seed. The wallets to score come without their labels."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import torch
import xgboost
from numpy.typing import NDArray
from scipy.special import expit, logit
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MinMaxScaler

from txhound_training.metrics import Logistic
from txhound_training.research.gcn_ppo.game import train_alone, train_together
from txhound_training.research.gcn_ppo.graph import (
    TRANSACTION_VALUES,
    PaperFeature,
    PaperWallets,
    TransactionGraph,
)
from txhound_training.research.gcn_ppo.networks import (
    Neighbourhood,
    PaperGat,
    PaperGcn,
    PaperNetwork,
)
from txhound_training.research.gcn_ppo.preset import Preset
from txhound_training.wallets.gan import Gan, coverage
from txhound_training.wallets.self_play.env import BEST_CUT

_CHECKED_SAMPLES = 5000


class PaperPipeline(StrEnum):
    """The pipelines and baselines that are compared, by their names in the tables."""

    XGBOOST = "XGBoost"
    GCN = "GCN"
    GAT = "GAT"
    PPO = "PPO"
    HYBRID = "Hybrid"
    CALIBRATED = "Calibrated, cut at 1/6"
    DATE_ONLY = "Date only"
    FLAG_ALL = "Flag all"


@dataclass(frozen=True)
class PipelineRun:
    """What the pipelines gave for one seed."""

    scores: dict[PaperPipeline, NDArray[np.float64]]
    """Each pipeline flags a wallet whose score is over 0.5."""
    embeddings: NDArray[np.float32]
    rewards: dict[str, list[float]]
    gan_coverage: float


def run_pipelines(
    graph: TransactionGraph,
    known: PaperWallets,
    tested: NDArray[np.int64],
    preset: Preset,
    seed: int,
) -> PipelineRun:
    """Fit every pipeline on the `known` wallets, and score the `tested` nodes."""
    rows = train_test_split(
        np.arange(len(known.nodes)),
        test_size=preset.validation_share,
        stratify=known.is_fraud,
        random_state=seed,
    )
    training, validation = map(known.take, rows)
    around_training, around_tested = (Neighbourhood.of(graph, n) for n in (training.nodes, tested))

    def fitted(kind: type[PaperGcn | PaperGat], hidden: int) -> PaperNetwork:
        torch.manual_seed(seed)
        return kind(hidden).fit(around_training, training.is_fraud, preset)

    trees, calibrated = _tree_scores(graph, training, validation, tested, preset, seed)
    alone = train_alone(graph.features[training.nodes], training.is_fraud, preset, seed)

    encoder = fitted(PaperGcn, preset.embedding_width)
    synthetic, gan_coverage = synthetic_frauds(graph, training, preset, seed)
    seen = [encoder.embeddings(a) for a in (around_training, Neighbourhood.isolated(synthetic))]
    is_fraud = np.r_[training.is_fraud, np.ones(len(synthetic), np.bool_)]
    detector, fraudster = train_together(np.concatenate(seen), is_fraud, preset, seed)
    embeddings = encoder.embeddings(around_tested)

    scores = {
        PaperPipeline.XGBOOST: trees,
        PaperPipeline.GCN: fitted(PaperGcn, preset.hidden).probabilities(around_tested),
        PaperPipeline.GAT: fitted(PaperGat, preset.hidden).probabilities(around_tested),
        PaperPipeline.PPO: alone.probabilities(graph.features[tested]),
        PaperPipeline.HYBRID: detector.probabilities(embeddings),
        PaperPipeline.CALIBRATED: calibrated,
    }
    rewards = {
        "Hybrid detector": detector.rewards,
        "Hybrid fraudster": fraudster.rewards,
        "PPO alone": alone.rewards,
    }
    return PipelineRun(scores, embeddings, rewards, gan_coverage)


def _tree_scores(
    graph: TransactionGraph,
    training: PaperWallets,
    validation: PaperWallets,
    tested: NDArray[np.int64],
    preset: Preset,
    seed: int,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return XGBoost's scores, and the same calibrated and shifted to put BEST_CUT at 0.5."""
    trees = xgboost.XGBClassifier(
        n_estimators=preset.most_tree_rounds,
        max_depth=preset.tree_depth,
        early_stopping_rounds=preset.early_stopping_rounds,
        random_state=seed,
    ).fit(
        graph.features[training.nodes],
        training.is_fraud,
        eval_set=[(graph.features[validation.nodes], validation.is_fraud)],
        verbose=False,
    )
    on_validation, on_tested = (
        trees.predict(graph.features[nodes], output_margin=True).astype(np.float64)[:, None]
        for nodes in (validation.nodes, tested)
    )
    platt = Logistic.fit(on_validation, validation.is_fraud, np.ones(len(on_validation)))
    return expit(on_tested[:, 0]), expit(logit(platt.probabilities(on_tested)) - logit(BEST_CUT))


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
