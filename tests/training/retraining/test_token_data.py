"""Which tokens a retraining gets from the archive and the base data."""

from collections import Counter

import pytest

from tests.chains import a_chain, address
from tests.simulated_folders import write_token_folder
from tests.training.retraining.jobs import a_job
from txhound.chain.networks import ETHEREUM, POLYGON
from txhound.simulator.chain import Simulation
from txhound_training.retraining.archive import Archive, segments_in
from txhound_training.retraining.data import RetrainingData, read_token_transfers, transfer_counts

NAMES = {address(name): name for name in ("early", "long", "busy", "other")}


def some_tokens():
    """`busy` was never minted here, so it is older than this history."""
    chain = a_chain()
    for turn in range(20):
        moving = ["long", "busy", "busy", "busy", "other", *["early"] * (turn < 3)]
        for token in moving:
            chain.later().pay("owner", token, 0)
            if turn == 0 and token != "busy":
                chain.token(bytes(20), "owner", 1000, token)
            else:
                chain.token("owner", turn, 1, token)
    return chain.records()


def archive_in(folder):
    archive = Archive(folder / "archive", ETHEREUM)
    for batch in some_tokens().split(60):
        archive.add(batch)
    return segments_in(folder / "archive")


@pytest.mark.parametrize(
    ("most_rows", "expected"),
    [
        (0, {}),
        (16, {"early": 3, "other": 13}),
        (32, {"early": 3, "long": 20, "other": 9}),
        (200, {"early": 3, "long": 20, "busy": 60, "other": 20}),
    ],
)
def test_labelled_tokens_come_whole_or_not_at_all_and_the_latest_others_fill_the_rows(
    tmp_path, most_rows, expected
):
    segments, every = archive_in(tmp_path), some_tokens().token_transfers.to_pylist()
    counts = transfer_counts(segments, map(address, ["early", "long", "busy", "owner"]))

    found = read_token_transfers(segments, ETHEREUM, counts, most_rows, tmp_path / "x").to_pylist()

    assert len(segments) > 3
    assert Counter(NAMES[row["token_address"]] for row in found) == expected
    for name, rows in expected.items():
        ours, all_of = ([r for r in t if NAMES[r["token_address"]] == name] for t in (found, every))
        assert ours == all_of[-rows:]


def test_a_label_on_a_token_is_no_wallets_and_counts_only_from_the_tokens_birth(tmp_path):
    archive_in(tmp_path)
    labels = {address("long"): True, address("busy"): False, address("owner"): False}
    data = RetrainingData(a_job(tmp_path, labels), tmp_path / "scratch", print)

    (wallets,), (tokens,) = data.wallets(), data.tokens()[ETHEREUM]

    assert (wallets.labels, tokens.labels) == ({address("owner"): False}, {address("long"): True})
    assert address("busy") not in tokens.transfers["token_address"].to_pylist()


@pytest.mark.parametrize("chain", [ETHEREUM, POLYGON, None])
def test_base_labels_yield_to_the_streams_and_reach_the_archive_only_on_its_chain(tmp_path, chain):
    early, long = address("early"), address("long")
    archive_in(tmp_path)
    base = Simulation(some_tokens(), {}, {}, {early: True, long: True})
    write_token_folder(base, tmp_path / "base")
    job = a_job(tmp_path, {long: False}, base_data=[str(tmp_path / "base")], contract_chain=chain)

    folders = RetrainingData(job, tmp_path / "scratch", print).tokens()

    assert folders[chain][0].labels == {early: True, long: False}
    inherited = {early: True} if chain == ETHEREUM else {}
    assert folders[ETHEREUM][-1].labels == {long: False, **inherited}
