import numpy as np
import pyarrow as pa
import pytest

from txhound.chain.records import TRANSACTIONS, ChainBatch
from txhound_training.datasets.folders import FOLDS, HOLDOUT, LabelledFolder, part_of
from txhound_training.research.gcn_ppo.graph import (
    TRANSACTION_VALUES,
    PaperFeature,
    TransactionGraph,
)
from txhound_training.research.gcn_ppo.pipelines import as_senders
from txhound_training.research.gcn_ppo.preset import Scaling

ADDRESSES = [bytes([n]) * 20 for n in range(1, 60)]
FRAUD, BENIGN, PEER, IDLE = [a for a in ADDRESSES if part_of(a) != HOLDOUT][:4]
TESTED = next(a for a in ADDRESSES if part_of(a) == HOLDOUT)
LABELS = {FRAUD: True, BENIGN: False, IDLE: False, TESTED: True}
# Sender, receiver, coins, gas used, time.
PAYMENTS = [
    (None, BENIGN, 7, 0, 0),
    (BENIGN, PEER, 2, 100, 10),
    (BENIGN, PEER, 4, 200, 20),
    (BENIGN, FRAUD, 6, 300, 70),
    (FRAUD, PEER, 10, 400, 80),
    (PEER, PEER, 5, 100, 90),
    (TESTED, FRAUD, 1000, 9000, 100),
]


def a_folder(payments=PAYMENTS):
    rows = [
        {
            "block_number": time,
            "block_timestamp": time,
            "from_address": sender,
            "to_address": receiver,
            "value": (coins * 10**18).to_bytes(32),
            "gas_used": gas,
        }
        for sender, receiver, coins, gas, time in payments
    ]
    return LabelledFolder("made up", ChainBatch(pa.Table.from_pylist(rows, TRANSACTIONS)), LABELS)


def test_features_are_of_what_a_wallet_sent_and_are_scaled_without_the_test_wallets():
    graph = TransactionGraph.of(a_folder())

    features = dict(zip(graph.addresses, graph.features.tolist(), strict=True))
    assert features[BENIGN] == pytest.approx([4 / 10, 200 / 400, 1, 1])
    assert features[FRAUD] == pytest.approx([1, 1, 0, 1 / 3])
    assert features[TESTED] == pytest.approx([1, 1, 0, 1 / 3])
    assert features[IDLE] == [0, 0, 0, 0]
    assert graph.scaler[-1].data_max_.tolist() == pytest.approx([10, 400, 30, 3])


@pytest.mark.parametrize("scaling", [Scaling.LOG, Scaling.QUANTILE])
def test_other_scalings_keep_one_whale_from_flattening_everyone_else(scaling):
    folder = a_folder([*PAYMENTS, (PEER, IDLE, 10**6, 100, 99)])
    flat, spread = (TransactionGraph.of(folder, each) for each in (Scaling.MIN_MAX, scaling))

    cell = flat.addresses.index(FRAUD), PaperFeature.MEAN_AMOUNT
    assert flat.features[cell] < 1e-4 < 0.1 < spread.features[cell] < 1
    assert np.median(flat.weights) < 1e-4 < 0.01 < np.median(spread.weights)


def test_an_edge_points_at_the_receiver_and_adds_up_the_scaled_amounts():
    graph = TransactionGraph.of(a_folder())

    pairs = [(graph.addresses[s], graph.addresses[r]) for s, r in graph.edges.T]
    assert dict(zip(pairs, graph.weights, strict=True)) == pytest.approx(
        {(BENIGN, PEER): 0.25, (BENIGN, FRAUD): 0.5, (FRAUD, PEER): 1, (TESTED, FRAUD): 1}
    )


def test_a_transaction_is_fraud_when_either_end_is_unless_a_test_wallet_is_in_it():
    folder = a_folder()
    graph = TransactionGraph.of(folder)

    transactions = graph.fraud_transactions(graph.wallets(folder, FOLDS))

    assert transactions.shape == (2, 7)
    assert transactions[:, TRANSACTION_VALUES.index("amount")] == pytest.approx([6, 10])
    fraud = graph.features[graph.addresses.index(FRAUD)]
    assert as_senders(graph, transactions)[1] == pytest.approx(fraud)


def test_without_gas_that_feature_is_zero_and_the_others_are_unchanged():
    folder = a_folder()
    bare = a_folder([(s, r, coins, None, time) for s, r, coins, _, time in PAYMENTS])

    expected = TransactionGraph.of(folder).features
    expected[:, PaperFeature.MEAN_GAS] = 0

    graph = TransactionGraph.of(bare)
    assert np.array_equal(graph.features, expected)
    assert np.isfinite(graph.fraud_transactions(graph.wallets(folder, FOLDS))).all()
