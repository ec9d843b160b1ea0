"""Steps a second of the game: python -m tests.benchmarks.game [LABELLED_FOLDER]

A step is one wallet's turn: a random move, the rewrite, the feature kernels and the features.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.simulated_folders import write_folder
from txhound.chain.networks import ETHEREUM
from txhound.models.bundle import load_bundle
from txhound.models.scorers import WalletScorer
from txhound.simulator.chain import simulate
from txhound_training.datasets.folders import FOLDS, read_folders
from txhound_training.wallets.self_play.agents import PARALLEL_EPISODES, random_moves
from txhound_training.wallets.self_play.env import DETECTOR, FRAUDSTER, FraudPopulation, SelfPlayEnv
from txhound_training.wallets.self_play.histories import FraudHistories

SECONDS = 5


def steps_per_second(casting, tables, scorer):
    game, rng, steps = SelfPlayEnv(casting, tables), np.random.default_rng(0), 0
    began = time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        game.reset()
        while game.agents:
            flags = np.ones(tables)
            if scorer:
                flags = scorer.score_inputs(game.inputs, flags > 0).combined
            game.step({FRAUDSTER: random_moves(game.episodes, rng), DETECTOR: flags})
            steps += tables
    return steps / (time.perf_counter() - began)


def main(folder):
    folders = read_folders([folder], ETHEREUM, skip_bad_rows=False, note=print)
    bundle, histories = load_bundle(), FraudHistories.of(folders, ETHEREUM, FOLDS)
    casting = FraudPopulation(histories, np.ones(len(histories)), bundle.manifest.feature_names)
    print("| Detector | One table | Batched | Times |\n|---|--:|--:|--:|")
    for title, scorer in (("none", None), ("the shipped bundle", WalletScorer(bundle))):
        alone, batched = (
            steps_per_second(casting, tables, scorer) for tables in (1, PARALLEL_EPISODES)
        )
        print(f"| {title} | {alone:,.0f} | {batched:,.0f} | {batched / alone:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if len(sys.argv) == 1:
            print("The wallets are simulated.")
            write_folder(simulate(seed=1, users=1000, days=20, frauds=100), Path(scratch))
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
