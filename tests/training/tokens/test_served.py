"""Simulated data proves that training learns and serving agrees, and says nothing of accuracy."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.chains import decoded
from tests.library.tokens.tokens import a_token_stage, contents_of
from tests.simulated_folders import write_token_folder
from txhound.chain.addresses import to_hex
from txhound.chain.networks import BSC
from txhound.chain.records import ChainBatch
from txhound.models.bundle import load_bundle
from txhound.models.reasons import Forest
from txhound.models.runtime import open_sessions
from txhound.settings import Device
from txhound.simulator.chain import simulate
from txhound.tokens.captures import TokenCaptures
from txhound_training.datasets.folders import HOLDOUT, each_folder, part_of, token_folders
from txhound_training.export import forest_to_onnx
from txhound_training.metrics import precise_threshold
from txhound_training.tokens import train
from txhound_training.tokens.replay import BoundedGraphs, ReplayedTokens, first_day
from txhound_training.tokens.train import NAMES, TokenTrees


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("tokens")
    write_token_folder(simulate(users=60, days=10, frauds=0, rugs=35, honest_tokens=35), path)
    return path


@pytest.fixture(scope="module")
def folder(path):
    return token_folders(each_folder([path], None, skip_bad_rows=False, note=print), print)[0]


def test_train_keeps_the_wallet_models_and_scan_then_gives_the_scores_that_torch_does(
    txhound, bundle, path, folder, tmp_path, monkeypatch
):
    seen, learn = [], train.TokenEnsemble.of
    monkeypatch.setattr(
        train.TokenEnsemble, "of", lambda *args: seen.append((args[0], learn(*args))) or seen[0][1]
    )
    out, scores = tmp_path / "bundle", tmp_path / "scores.csv"

    ending = txhound("train", path, "--out", out, "--contract-chain", "BSC", "--dlg-steps", 20)
    txhound("scan", path, "--model", out, "--scores", scores, "--batch-size", 500)

    assert ending.code == 0, ending.err
    ((examples, ensemble),), trained = seen, load_bundle(out)
    assert trained.files["gcn.onnx"] == bundle.files["gcn.onnx"]
    assert trained.manifest.validated_chains == bundle.manifest.validated_chains
    assert trained.manifest.contracts.validated_chains == (BSC,)
    held = {token for token in folder.labels if part_of(token) == HOLDOUT}
    assert not held & set(map(bytes, examples.replayed.captured.graphs["address"]))

    latest = ReplayedTokens.of(folder.transfers, held).latest()
    by_torch = ensemble.stack.probabilities(
        ensemble.final.logits(BoundedGraphs(latest.captured, NAMES))
    )
    served = dict(pl.read_csv(scores).filter(kind="contract").select("address", "score").rows())
    assert [served[to_hex(t)] for t in latest.addresses] == pytest.approx(by_torch, abs=2e-4)
    assert (latest.captured.related >= 0).any()
    assert roc_auc_score([folder.labels[t] for t in latest.addresses], by_torch) > 0.9


def test_training_sees_the_graphs_and_links_that_a_stream_captures(folder):
    stage = a_token_stage(max_contracts=1000, undo_blocks=9)
    records = ChainBatch(token_transfers=folder.transfers)
    streamed = TokenCaptures.joined(stage.process(decoded(batch)) for batch in records.split(50))

    replayed = ReplayedTokens.of(folder.transfers, set(streamed.addresses)).captured

    assert contents_of(replayed.take(replayed.captures["is_due"])) == contents_of(streamed)


def test_the_first_day_is_each_tokens_own(folder):
    def spans(transfers):
        time = pl.col("block_timestamp")
        return pl.DataFrame(transfers).group_by("token_address").agg(time.max() - time.min())

    whole, early = spans(folder.transfers), spans(first_day(folder.transfers))

    assert len(early) == len(whole)
    assert early["block_timestamp"].max() < 86_400 < whole["block_timestamp"].max()


def test_too_few_tokens_are_refused_before_any_training(txhound, tmp_path):
    write_token_folder(simulate(users=30, days=5, rugs=4, honest_tokens=4), tmp_path / "few")

    ending = txhound("train", tmp_path / "few", "--out", tmp_path / "bundle")

    assert ending.code == 2
    assert "fraud tokens outside the holdout" in ending.err


def test_exported_trees_agree_even_on_values_next_to_their_cuts():
    rng = np.random.default_rng(0)
    summaries = rng.normal(size=(300, 3)).astype(np.float32)
    trees = TokenTrees.fit(summaries, summaries.sum(axis=1) > 0, np.ones(300), trees=5, seed=0)
    forest = Forest.from_bytes(trees.forest().to_bytes())
    cuts = np.repeat(forest.threshold[:, None], 3, axis=1)
    rows = np.r_[summaries, cuts, np.nextafter(cuts, np.float32(-np.inf))]

    (session,) = open_sessions([forest_to_onnx(forest, 3)], Device.CPU).sessions

    expected = trees.logits(rows)
    assert session.run(None, {"features": rows})[0].ravel() == pytest.approx(expected, abs=1e-4)
    credits = forest.attributions(rows).sum(axis=1) + forest.expected[forest.roots].sum()
    assert credits == pytest.approx(expected, abs=1e-4)


def test_the_threshold_gives_the_precision_asked_for_or_no_alerts_where_there_is_none():
    rng = np.random.default_rng(0)
    peaks = rng.random(20_000) * (rng.random(20_000) < 0.8)
    is_fraud = rng.random(len(peaks)) < peaks

    assert precise_threshold(is_fraud, peaks, 0.9) == pytest.approx(0.8, abs=0.01)
    assert precise_threshold(rng.permutation(is_fraud), peaks, 0.9) == 1
    assert precise_threshold(is_fraud, 0 * peaks, 0.9) == 1
