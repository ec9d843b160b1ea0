import csv

import pyarrow.parquet as pq
import pytest

from tests.simulated_folders import write_folder, write_token_folder
from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM
from txhound.errors import InputError
from txhound.simulator.chain import simulate


@pytest.fixture(scope="module")
def simulation():
    return simulate(users=100, frauds=2, rugs=2, honest_tokens=1)


@pytest.fixture(scope="module")
def folder(simulation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated") / "new" / "folder"
    write_folder(simulation, folder)
    return folder


def test_transactions_are_written_as_bigquery_exports_them(simulation, folder):
    written = pq.read_table(folder / "transactions.parquet").to_pylist()
    for row, record in zip(written, simulation.records.transactions.to_pylist(), strict=True):
        assert row["hash"] == to_hex(record["transaction_hash"])
        assert row["block_timestamp"].timestamp() == record["block_timestamp"]
        assert row["to_address"] == (record["to_address"] and to_hex(record["to_address"]))
        assert row["value"] == str(int.from_bytes(record["value"]))
        assert row["input"] == to_hex(record["selector"])
        assert row["receipt_status"] == int(record["succeeded"])


def test_token_transfers_keep_exact_amounts_and_leave_nfts_out(simulation, folder):
    records = simulation.records.token_transfers.to_pylist()
    assert pq.read_table(folder / "token_transfers.parquet")["value"].to_pylist() == [
        str(int.from_bytes(record["value"])) for record in records if not record["is_nft"]
    ]


def test_every_label_is_written_and_is_of_an_address_with_transactions(simulation, folder):
    with (folder / "labels.csv").open() as file:
        labels = {row["address"]: row["label"] for row in csv.DictReader(file)}
    assert labels == {
        to_hex(address): "fraud" if is_fraud else "benign"
        for address, is_fraud in simulation.labels.items()
    }
    recipients = pq.read_table(folder / "transactions.parquet")["to_address"]
    assert set(labels) <= set(recipients.to_pylist())


@pytest.mark.training
def test_training_reads_a_token_folder_with_every_label(simulation, tmp_path):
    from txhound_training.datasets.folders import each_folder, token_folders

    write_token_folder(simulation, tmp_path)
    (read,) = token_folders(
        each_folder([tmp_path], ETHEREUM, skip_bad_rows=False, note=print), print
    )
    assert read.labels == simulation.token_labels
    assert len(read.transfers) == simulation.records.token_transfers["is_nft"].to_pylist().count(
        False
    )


def test_a_file_in_place_of_the_folder_is_bad_input(simulation, tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match="taken: cannot be created"):
        write_folder(simulation, tmp_path / "taken")
