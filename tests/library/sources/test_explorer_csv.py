import csv
import io
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.library.sources.exports import (
    TIME,
    a_log,
    a_token_transfer,
    a_trace,
    a_transaction,
    address,
    amounts,
    csv_text,
    read,
    refusal,
    without,
    word,
)
from txhound.chain.networks import BSC, ETHEREUM, POLYGON

ETHER = 10**18
USDT = "0xdac17f958d2ee523a2206206994597c13d831ec7"


def an_event(number=1):
    place = {"Txhash": word(number), "Blockno": 100, "UnixTimestamp": TIME + 1200}
    return place | {"DateTime": "1/2/2023 3:04:05 PM", "From": address(0xA), "To": address(0xB)}


def a_payment(received="0", sent="1.5", number=1, coin="ETH", **cells):
    values = {f"Value_IN({coin})": received, f"Value_OUT({coin})": sent}
    rest = {f"CurrentValue @ $1,803.5/{coin}": "9", "Status": "", "ErrCode": ""}
    return an_event(number) | {"ContractAddress": ""} | values | rest | cells


def an_internal(sent="1.5", **cells):
    return a_payment(sent=sent, **{"Status": "0", "Type": "call"} | cells)


def a_token(value="1.5", number=1, **cells):
    token = {"ContractAddress": address(0xC), "TokenName": "A, B", "TokenSymbol": "AB"}
    return an_event(number) | {"TokenValue": value} | token | cells


def a_page_row(amount="1.5 ETH", **cells):
    place = {"Transaction Hash": word(1), "Blockno": 100, "DateTime (UTC)": "2023-11-14 22:33:20"}
    parties = {"From": address(0xA), "To": address(0xB), "To_Nametag": ""}
    rest = {"Status": "Success", "Amount": amount, "Value (USD)": "$3,000.10", "Txn Fee": "0.001"}
    return place | parties | rest | cells


def scaled(amount, decimals):
    whole, fraction = divmod(amount, 10**decimals)
    return f"{whole:,}.{fraction:0{decimals}}".rstrip("0").rstrip(".")


@pytest.mark.slow
@given(
    wei=st.lists(st.integers(0, 2**256 - 1) | st.integers(0, 10**22), min_size=1, max_size=5),
    is_european=st.booleans(),
)
def test_coins_become_their_exact_wei(tmp_path, wei, is_european):
    swap = str.maketrans(",.", ".," if is_european else ",.")
    cells = [scaled(amount, 18).translate(swap) for amount in [ETHER // 2, *wei]]
    rows = [a_payment(sent=cell, number=number) for number, cell in enumerate(cells)]
    history = read(tmp_path, {"t.csv": csv_text(rows, ";" if is_european else ",")})
    assert amounts(history.records.transactions)[1:] == wei


@pytest.mark.parametrize(
    ("cells", "delimiter", "first"),
    [
        (["1,234"], ",", "1234"),
        (["1.234"], ",", "1.234"),
        (["1,234", "0,5"], ",", "1.234"),
        (["1.234", "0,5"], ";", "1234"),
        (["1,234", "0.5"], ";", "1234"),
        (["1\u202f234,5"], ";", "1234.5"),
        (["1,2E-05"], ";", "0.000012"),
    ],
)
def test_the_other_amounts_show_what_a_comma_means(tmp_path, cells, delimiter, first):
    rows = [a_payment(sent=cell, number=number) for number, cell in enumerate(cells)]
    history = read(tmp_path, {"t.csv": csv_text(rows, delimiter)})
    assert amounts(history.records.transactions)[0] == Decimal(first) * ETHER


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (csv_text([a_payment(sent="1,234")], ";"), "ambiguous"),
        ([a_payment(sent=cell) for cell in ("1,234", "0,5", "0.5")], "ambiguous"),
        ([a_payment(sent="-1")], "not an amount"),
        ([a_payment(sent="1,23,4")], "not an amount"),
        ([a_payment(sent="")], "Value_OUT is empty"),
        ([a_payment(sent="1e-19")], "more decimal places"),
        ([a_payment(sent="1e999")], "2^256"),
        ([a_payment(received="1")], "two different amounts"),
        ([a_payment(Status="Pending")], "Status is not"),
        ([a_payment(coin="AVAX")], "one of ETH, BNB, POL, MATIC"),
        ([a_payment(UnixTimestamp="1.7E+09")], "not a time"),
        ([without(a_token(), "ContractAddress")], "export-token-0x"),
        ([a_page_row(From="0x1234ab...cdef12")], "From is shortened"),
        ([a_page_row("1.5 USDT")], "not an amount of the coin"),
        ([a_page_row("1.5 ETH", Token="ETH")], "CSV Export"),
        (csv_text([a_payment(sent="SPLIT")]).replace("SPLIT", "1,234.5"), "Status is not"),
    ],
)
def test_an_export_that_could_be_misread_is_refused(tmp_path, content, cause):
    assert cause in refusal(tmp_path, {"t.csv": content}).cause


@pytest.mark.parametrize(
    ("coin", "chain"),
    [("ETH", ETHEREUM), ("BNB", BSC), ("MATIC", POLYGON), ("POL", POLYGON)],
)
def test_the_coin_names_the_chain(tmp_path, coin, chain):
    assert read(tmp_path, {"t.csv": [a_payment(coin=coin)]}).chain == chain
    assert read(tmp_path, {"t.csv": [a_page_row(f"1 {coin}")]}).chain == chain


def test_direction_failure_and_creation(tmp_path):
    rows = [
        a_payment("2", "0", 1),
        a_payment("3", "3", 2, To=address(0xA)),
        a_payment("0", "4", 3, Status="Error(0)"),
        a_payment("0", "0", 4, To="", ContractAddress=address(0xC)),
    ]
    transactions = read(tmp_path, {"t.csv": rows}).records.transactions
    assert amounts(transactions) == [2 * ETHER, 3 * ETHER, 4 * ETHER, 0]
    assert transactions["succeeded"].to_pylist() == [True, True, False, True]
    assert transactions["contract_address"].to_pylist() == [None, None, None, (0xC).to_bytes(20)]


def test_an_error_inside_is_a_doubtful_failure_that_a_status_corrects(tmp_path):
    files = {"t.csv": [a_payment(Status="Error(1)")], "i.csv": [an_internal()]}
    alone = read(tmp_path, files)
    assert alone.records.transactions["succeeded"].to_pylist() == [False]
    assert len(alone.records.internal_transfers) == 1
    assert "Error(1)" in alone.notes[0]
    files["b.csv"] = [a_transaction(value=15 * 10**17, receipt_status=1)]
    assert read(tmp_path, files).records.transactions["succeeded"].to_pylist() == [True]


def test_an_internal_transfer_is_undone_by_its_own_failure_or_its_transactions(tmp_path):
    rows = [an_internal("1"), an_internal("2", Status="1"), an_internal("3", number=2)]
    failure = a_transaction(2, transaction_index=0, receipt_status=0)
    history = read(tmp_path, {"i.csv": rows, "t.csv": [failure]})
    assert amounts(history.records.internal_transfers) == [ETHER]


@pytest.mark.parametrize(("quoting", "spare"), [(csv.QUOTE_ALL, "a note"), (csv.QUOTE_MINIMAL, "")])
def test_rows_may_be_one_cell_wider_than_the_header(tmp_path, quoting, spare):
    rows = [an_internal(), an_internal("2")]
    text = io.StringIO()
    csv.writer(text, quoting=quoting).writerows([rows[0], *([*r.values(), spare] for r in rows)])
    wide = read(tmp_path, {"wide.csv": text.getvalue()})
    assert wide.records == read(tmp_path, {"clean.csv": rows}).records


def test_an_unquoted_thousands_comma_does_not_pass_for_a_spare_cell(tmp_path):
    rows = [an_event() | {"Quantity": cell, "Method": ""} for cell in ("5", "SPLIT")]
    text = csv_text(rows).replace("SPLIT", "1,234")
    error = refusal(tmp_path, {f"export-token-{USDT}.csv": text})
    assert (error.row, "more cells" in error.cause) == (3, True)


@pytest.mark.parametrize(
    "name", [f"export-token-{USDT} (1).csv", f"{address(1)}-token-{USDT}.csv", f"{USDT}.csv"]
)
def test_a_tokens_own_export_takes_its_contract_from_the_files_name(tmp_path, name):
    history = read(tmp_path, {name: [an_event() | {"Quantity": "1,000.5", "Method": "Mint"}]})
    (transfer,) = history.records.token_transfers.to_pylist()
    assert transfer["token_address"].hex() == USDT[2:]
    assert amounts(history.records.token_transfers) == [1_000_500_000]
    assert not any("decimals" in note for note in history.notes)


def test_a_wallets_address_in_the_files_name_is_not_taken_for_a_token(tmp_path):
    files = {f"export-address-token-{USDT}.csv": [without(a_token(), "ContractAddress")]}
    assert "ContractAddress" in refusal(tmp_path, files).cause


def test_unknown_decimals_are_assumed_aloud_and_lose_no_digit(tmp_path):
    cells = ["1.5", "0." + "0" * 23 + "7", f"{2**256 - 1:,}"]
    history = read(tmp_path, {"t.csv": [a_token(cell, n) for n, cell in enumerate(cells)]})
    assert amounts(history.records.token_transfers) == [15 * 10**17, 7, 2**256 - 1]
    assert "18 are assumed" in history.notes[0]


@pytest.mark.slow
@given(
    values=st.lists(st.sampled_from([0, 5, 50, 53, 10**9, 10**20 + 1]), min_size=1, max_size=6),
    decimals=st.sampled_from([0, 6, 18, 24]),
    data=st.data(),
)
def test_scaled_rows_and_their_exact_twins_count_once(tmp_path, values, decimals, data):
    exact = [a_log(log_index=index, data=word(value)) for index, value in enumerate(values)]
    rows = [a_token(scaled(value, decimals)) for value in data.draw(st.permutations(values))]
    part = data.draw(st.integers(1, len(values)))
    files = {"a.csv": rows, "b.csv": rows[:part]}
    assert len(read(tmp_path, files).records.token_transfers) == len(values)
    whole = read(tmp_path, files | {"logs.csv": exact}).records
    assert whole == read(tmp_path, {"logs.csv": exact}).records
    some = read(tmp_path, files | {"logs.csv": exact[:part]}).records
    assert len(some.token_transfers) == len(values)


@pytest.mark.parametrize(
    ("cell", "twin", "count"),
    [
        ("1.23457", a_token_transfer(value=123456789), 1),
        ("1.5", a_token_transfer(value=1500, transaction_hash=None, log_index=None), 1),
        ("1.5", a_token_transfer(value=7700), 2),
        ("1.5", a_token_transfer(2, value=1500), 2),
    ],
)
def test_a_scaled_row_gives_way_only_to_its_own_transfer(tmp_path, cell, twin, count):
    transfers = read(tmp_path, {"a.csv": [a_token(cell)], "b.csv": [twin]}).records.token_transfers
    assert (len(transfers), twin["value"] in amounts(transfers)) == (count, True)


def test_internal_transfers_that_differ_by_a_wei_are_two_and_a_rounded_twin_is_none(tmp_path):
    rows = [an_internal("0.5"), an_internal("0.500000000000000001"), an_internal("0.5")]
    assert len(read(tmp_path, {"i.csv": rows}).records.internal_transfers) == 3
    files = {
        "i.csv": [an_internal("2.079696005"), an_internal("2")],
        "t.csv": [a_trace("0", value=2079696004929649789)],
    }
    assert amounts(read(tmp_path, files).records.internal_transfers) == [
        2079696004929649789,
        2 * ETHER,
    ]


def test_an_nft_export_gives_erc_721_transfers_and_skips_erc_1155(tmp_path):
    nft = without(a_token(), "TokenValue") | {"Token ID": "7", "Type": "721", "Quantity": "1"}
    history = read(tmp_path, {"n.csv": [nft, nft | {"Type": "1155"}]})
    assert history.records.token_transfers["is_nft"].to_pylist() == [True]
    assert (amounts(history.records.token_transfers), history.skipped) == ([7], 1)


def test_a_page_is_read_with_a_warning_and_gives_way_to_the_exact_export(tmp_path):
    rows = [
        a_page_row("1,000.12345679 ETH"),
        a_page_row("3 wei", Status="Error in Main Txn : Reverted", **{"Transaction Hash": word(2)}),
    ]
    history = read(tmp_path, {"page.csv": rows})
    assert amounts(history.records.transactions) == [100012345679 * 10**10, 3]
    assert history.records.transactions["succeeded"].to_pylist() == [True, False]
    assert "rounded" in history.notes[0]
    both = read(tmp_path, {"page.csv": rows, "t.csv": [a_payment(sent="1000.123456789")]})
    assert amounts(both.records.transactions) == [1000123456789 * 10**9, 3]


def test_a_page_of_internal_transactions_is_not_taken_for_transactions(tmp_path):
    row = without(a_page_row(), "Transaction Hash", "Txn Fee")
    records = read(tmp_path, {"page.csv": [{"Parent Transaction Hash": word(1)} | row]}).records
    assert (records.rows, amounts(records.internal_transfers)) == (1, [15 * 10**17])
