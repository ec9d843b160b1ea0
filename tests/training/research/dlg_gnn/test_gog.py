"""The reader of Graphs of Graphs, on simulated files in its layout."""

import shutil
from dataclasses import astuple, replace

import numpy as np
import pytest
from rich.progress import Progress

from tests.training.research.dlg_gnn.tokens import (
    START,
    ZERO,
    Transfer,
    address,
    dataset_of,
    simulate,
    transfers_file,
    write_download,
    write_folder,
)
from txhound.chain.networks import BSC, ETHEREUM
from txhound.errors import InputError
from txhound_training.research.dlg_gnn import gog
from txhound_training.research.dlg_gnn.gog import is_download, open_download
from txhound_training.research.dlg_gnn.trials import shared_wallet_links

TOKENS = simulate(5)
LINKS = "global_graph/polygon_graph_more_than_1_ratio.csv"
IDS = "global_graph/polygon_contract_to_number_mapping.json"
FIRST = f"transactions/polygon/0x{TOKENS[0].address.hex()}.csv"
WALLET = f"0x{address('someone').hex()}"


@pytest.fixture
def root(tmp_path):
    return write_download(tmp_path / "gog", polygon=TOKENS)


def read(root, chain=None, *, skip_bad_rows=False, note=print, temp_dir=None):
    chains = open_download(root, chain, skip_bad_rows=skip_bad_rows, note=note)
    return [one.read(temp_dir, Progress(disable=True), note) for one in chains]


def assert_holds(dataset, tokens):
    expected = dataset_of(tokens)
    assert list(dataset.labels.items()) == list(expected.labels.items())
    for n in range(len(tokens)):
        np.testing.assert_equal(astuple(dataset.histories[n]), astuple(expected.histories[n]))
    links = shared_wallet_links(lambda n: expected.histories[n].wallets(), np.zeros(len(tokens)))
    assert links.nnz
    np.testing.assert_allclose(dataset.published_links.toarray(), links.toarray(), rtol=1e-6)


def test_category_zero_is_fraud_and_every_other_is_benign(root):
    rows = [
        f"polygon,0x{t.address.hex()},{c}" for t, c in zip(TOKENS, [1, 0, 10, 2, 0], strict=True)
    ]
    (root / "labels.csv").write_text("\n".join(["Chain,Contract,Category", *rows]))
    (dataset,) = read(root)
    assert [dataset.labels[t.address] for t in TOKENS] == [False, True, False, False, True]


def test_unsorted_files_read_in_small_chunks_equal_a_labelled_folder(root, monkeypatch):
    monkeypatch.setattr(gog, "CHUNK_CHARACTERS", 500)
    assert_holds(*read(root), TOKENS)


def test_values_go_from_zero_to_the_largest_uint256(tmp_path):
    transfers = [Transfer(START + n, ZERO, ZERO, v) for n, v in enumerate([0, 999, 2**256 - 1])]
    (dataset,) = read(write_download(tmp_path, bsc=[replace(TOKENS[0], transfers=transfers)]))
    assert dataset.histories[0].size == pytest.approx([0, 3, 77.0637], abs=1e-4)


def test_every_chain_present_is_read_unless_one_is_named(tmp_path):
    write_download(tmp_path, Polygon=TOKENS[:2], BNB=TOKENS, ethereum=TOKENS)
    shutil.rmtree(tmp_path / "transactions/ethereum")
    assert [(c.chain, len(c.labels)) for c in read(tmp_path)] == [("bsc", 5), ("polygon", 2)]
    assert [c.chain for c in read(tmp_path, BSC)] == ["bsc"]
    with pytest.raises(InputError, match="transactions/ethereum/ADDRESS"):
        read(tmp_path, ETHEREUM)


@pytest.mark.parametrize(
    "place", ["polygon", "transactions/polygon/polygon", "transactions/Polygon_transactions"]
)
def test_archives_may_be_unpacked_in_several_ways(root, place):
    unpacked = (root / "transactions/polygon").rename(root / "unpacked")
    shutil.copytree(unpacked, root / "transactions/__MACOSX/polygon")
    (root / "transactions/polygon.zip").touch()
    (root / place).parent.mkdir(exist_ok=True)
    unpacked.rename(root / place)
    (root / "global_graph").rename(root / "global graph")
    assert is_download(root.parent)
    assert_holds(*read(root.parent), TOKENS)


def test_files_saved_by_a_spreadsheet_give_the_same_dataset(root):
    for path in root.rglob("*.csv"):
        text = path.read_text().upper().replace(",", ";").replace(".", ",")
        path.write_text(f"My copy\n\n{text};;\n\n", encoding="utf-8-sig", newline="\r\n")
    assert_holds(*read(root), TOKENS)


def test_a_labelled_folder_is_no_download_even_with_a_chain_and_a_category(tmp_path):
    write_folder(tmp_path, TOKENS)
    (tmp_path / "labels.csv").write_text(f"chain,address,label,category\nbsc,{WALLET},fraud,rug")
    assert not is_download(tmp_path)


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("labels.csv", "needs its labels.csv"),
        (LINKS, f"{LINKS} is missing"),
        (IDS, f"{IDS} is missing"),
        (FIRST, f"labels.csv, row 2: the token has no file .*{TOKENS[0].address.hex()}"),
    ],
)
def test_a_missing_file_is_named_before_any_transfer_is_read(root, missing, message):
    (root / missing).unlink()
    assert is_download(root)
    with pytest.raises(InputError, match=message):
        open_download(root, None, skip_bad_rows=False, note=print)


def test_an_archive_that_is_still_packed_is_named(root):
    (root / "transactions/bsc.zip").touch()
    with pytest.raises(InputError, match=r"bsc\.zip: unpack"):
        read(root)


@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [
        (FIRST, f"1,{WALLET},0x12,,5,{START}", "to is not an address"),
        (FIRST, f"1,{WALLET},{WALLET},,{2**256},{START}", "value is not a whole number"),
        (FIRST, f"1,{WALLET},{WALLET},,5,16500", "truncated"),
        (FIRST, f"1,{WALLET},{WALLET},,5", "timestamp is empty"),
        (FIRST, f"1,{WALLET},{WALLET},,5,01/02/2022 10:00:00", "day first or month first"),
        (FIRST, f"1,{WALLET},{WALLET},,5,{START},7", "more cells"),
        (FIRST, f'1,"{WALLET},{WALLET},,5,{START}', "stray quote"),
        (LINKS, "5,99,0.5", "Contract2 is not an id in polygon_contract_to_number_mapping"),
        (LINKS, "5,6,inf", "weight is not a number"),
        ("labels.csv", f"solana,{WALLET},0", "Chain is not one of"),
        ("labels.csv", f"polygon,{WALLET},fraud", "Category is not a whole number"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(root, file, line, cause, monkeypatch):
    monkeypatch.setattr(gog, "CHUNK_CHARACTERS", 700)
    text = (root / file).read_text() + "\n"
    (root / file).write_text(text + line)
    with pytest.raises(InputError, match=cause) as raised:
        read(root)
    assert (raised.value.path, raised.value.row) == (root / file, text.count("\n") + 1)


def test_tokens_that_cannot_be_used_are_left_out_with_their_links(tmp_path):
    empty, fileless, disputed, *sound = tokens = simulate(8)
    write_download(tmp_path, polygon=tokens)
    transfers_file(tmp_path, empty).write_text("from,to,value,timestamp\n")
    transfers_file(tmp_path, fileless).unlink()
    with (tmp_path / "labels.csv").open("a") as labels:
        labels.write(f"polygon,0x{disputed.address.hex()},4\n")
    notes = []
    assert_holds(*read(tmp_path, skip_bad_rows=True, note=notes.append), sound)
    for cause in ("have no transfers", "has no file", "both fraud"):
        assert any(cause in note for note in notes)
