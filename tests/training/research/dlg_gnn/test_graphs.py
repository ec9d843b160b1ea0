"""Transfer graphs, and the links between them."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from tests.training.research.dlg_gnn.tokens import (
    DAY,
    START,
    ZERO,
    Token,
    Transfer,
    address,
    dataset_of,
    simulate,
)
from txhound_training.research.dlg_gnn import trials
from txhound_training.research.dlg_gnn.models import PartStore, plain_statistics, transfer_graph
from txhound_training.research.dlg_gnn.trials import (
    Horizon,
    Neighbours,
    Window,
    fold_trials,
    time_trial,
    windows_of,
)
from txhound_training.tokens.graphs import partition

A, B = address("a"), address("b")


def history_of(transfers):
    return dataset_of([Token(address("token"), True, transfers)]).histories[0]


def test_a_graph_has_log_degrees_and_one_edge_each_way_for_a_pair():
    transfers = [(0, ZERO, A, 9999), (10, A, B, 9), (70, A, B, 89)]
    graph = transfer_graph(history_of([Transfer(START + age, *rest) for age, *rest in transfers]))
    assert np.expm1(graph.nodes).round().tolist() == [[0, 1, 0, 1], [1, 2, 1, 1], [2, 0, 1, 0]]
    assert graph.edge_index.tolist() == [[0, 1, 1, 2], [1, 2, 0, 1]]
    facts = [2, -2, *np.log1p([2, 10, 70])]
    np.testing.assert_allclose(graph.edges[[1, 3]], [[1, *facts], [-1, *facts]], rtol=1e-6)


def test_features_tell_neither_dates_nor_addresses():
    transfers = simulate(2)[1].transfers
    moved = [
        Transfer(seconds + 364 * DAY, a if a == ZERO else address(a), address(b), value)
        for seconds, a, b, value in transfers
    ]
    before, after = history_of(transfers), history_of(moved)
    np.testing.assert_equal(astuple(transfer_graph(before)), astuple(transfer_graph(after)))
    np.testing.assert_equal(plain_statistics(before), plain_statistics(after))


def test_look_alike_addresses_are_different_wallets():
    alike = [A[:n] + bytes([A[n] ^ 1]) + A[n + 1 :] for n in range(20)]
    assert len(history_of([Transfer(START, A, other) for other in alike]).wallets()) == 21


def test_parts_come_back_from_disk_as_the_partition_made_them():
    dataset = dataset_of(simulate(3))
    store = PartStore(dataset, most_nodes=4)
    for token in (2, 0, 2):
        expected = [*map(astuple, partition(transfer_graph(dataset.histories[token]), 4))]
        assert len(expected) > 1
        np.testing.assert_equal([*map(astuple, store.parts(Window(token, 2**32)))], expected)


@pytest.mark.parametrize("at_a_time", [5, 10**6])
def test_links_equal_those_of_a_plain_count(monkeypatch, at_a_time):
    monkeypatch.setattr(trials, "HUB_TOKENS", 4)
    monkeypatch.setattr(trials, "SHARD_WALLETS", 20 * at_a_time)
    monkeypatch.setattr(trials, "TOKENS_AT_A_TIME", at_a_time)
    random = np.random.default_rng(0)
    wallets = [{*random.choice(200, size).tolist()} for size in random.integers(0, 120, 12)]
    wallets += [set(range(199, 600)), set()]
    moments = random.integers(0, 5, len(wallets))
    expected = np.zeros((len(wallets), len(wallets)))
    for i, own in enumerate(wallets):
        known = np.flatnonzero(moments <= moments[i])
        hubs = {w for w in own if sum(w in wallets[j] for j in known) > 4}
        for j in known[known != i]:
            shared = len((own & wallets[j]) - hubs)
            jaccard = shared / max(len(own) + len(wallets[j]) - shared, 1)
            expected[i, j] = jaccard if jaccard > 0.01 else 0

    links = trials.shared_wallet_links(lambda n: np.array([*wallets[n]], np.uint64), moments)
    np.testing.assert_allclose(links.toarray(), expected)
    nearest = trials.strongest(links)
    weights = np.sort(expected)[:, ::-1][:, : trials.PLACES]
    np.testing.assert_allclose(nearest.links[..., 0], weights, rtol=1e-6)
    named = np.take_along_axis(expected, nearest.related, axis=1)
    np.testing.assert_allclose(np.where(nearest.related < 0, 0, named), weights)


def seen_by(dataset, trial, neighbourhoods, token):
    """Its own transfers, its links, and the transfers of the tokens at their other ends."""
    windows, row = windows_of(dataset, trial), [*trial.training, *trial.testing].index(token)
    graphs = [row, *(n for n in neighbourhoods.related[row] if n >= 0)]
    return neighbourhoods.links[row], [astuple(windows[n].of(dataset)) for n in graphs]


def up_to(moment, tokens):
    cut = [replace(t, transfers=[x for x in t.transfers if x.seconds < moment]) for t in tokens]
    return [token for token in cut if token.transfers]


def test_a_first_day_is_seen_the_same_without_anything_later(monkeypatch):
    monkeypatch.setattr(trials, "HUB_TOKENS", 2)
    tokens = simulate()
    for token in tokens[10:20:3]:
        views = []
        for dataset in map(dataset_of, (tokens, up_to(token.transfers[0].seconds + DAY, tokens))):
            folds = fold_trials(dataset, Horizon.FIRST_DAY)
            trial = next(t for t in folds if token.address in t.testing)
            views.append(
                seen_by(dataset, trial, Neighbours(dataset).in_testing(trial), token.address)
            )
        np.testing.assert_equal(*views)


@pytest.mark.parametrize("horizon", Horizon)
def test_training_in_time_is_the_same_without_anything_after_the_cut(horizon):
    tokens = simulate()
    trial = time_trial(dataset_of(tokens), horizon)
    assert set(trial.testing) == {token.address for token in tokens[21:]}
    views = []
    for dataset, asked in (
        (dataset_of(tokens), trial),
        (dataset_of(up_to(trial.cut_seconds, tokens)), replace(trial, testing=[])),
    ):
        examples = Neighbours(dataset).in_training(asked)
        views.append([seen_by(dataset, asked, examples, token) for token in trial.training])
    np.testing.assert_equal(*views)


def test_test_tokens_make_no_link_and_no_hub_in_training(monkeypatch):
    monkeypatch.setattr(trials, "HUB_TOKENS", 3)
    tokens = simulate()
    dataset = dataset_of(tokens)
    trial = fold_trials(dataset, Horizon.WHOLE)[0]
    alone = Neighbours(dataset_of([token for token in tokens if token.address in trial.training]))
    np.testing.assert_equal(
        astuple(Neighbours(dataset).in_training(trial)),
        astuple(alone.in_testing(replace(trial, testing=[]))),
    )


def test_published_links_serve_only_where_the_whole_of_time_may_be_seen():
    dataset = dataset_of(simulate())
    counted = trials.shared_wallet_links(lambda n: dataset.histories[n].wallets(), np.zeros(30))
    neighbours = Neighbours(replace(dataset, published_links=counted * 1000))

    def uses_published(trial):
        return neighbours.in_testing(trial).links[..., 0].max() > 1

    assert uses_published(fold_trials(dataset, Horizon.WHOLE)[0])
    assert not uses_published(fold_trials(dataset, Horizon.FIRST_DAY)[0])
    assert not uses_published(time_trial(dataset, Horizon.WHOLE))
