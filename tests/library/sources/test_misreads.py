"""Files that could be read wrongly in silence are read rightly, or draw a warning or a refusal."""

import json
import tomllib

import pytest

from tests.library.sources.exports import (
    a_log,
    a_node_block,
    a_node_log,
    a_node_receipt,
    a_node_transaction,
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
    write,
)
from tests.library.sources.rewriting import cryo_file
from tests.library.sources.test_explorer_csv import ETHER, USDT, a_page_row, a_payment, a_token
from txhound.chain.networks import BSC, ETHEREUM, POLYGON
from txhound.setting_tables import LayoutSettings

BSC_USDT = "0x55d398326f99059ff775485246999027b3197955"
MARCH_2024 = 1_709_251_200
HEIGHTS = {"ethereum": 19_336_607, "bsc": 36_580_000, "polygon": 54_130_000, "base": 11_231_000}
"""Each chain's on 1 March 2024."""


def warnings_of(history):
    return " ".join(note for note in history.notes if note.startswith("warning"))


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("success", "true", "false"),
        ("receipts_status", 1, 0),
        ("Tx Status", "SUCCESS", "FAIL"),
        ("status", "ok", "reverted"),
        ("is_error", 0, 1),
        ("failed", False, True),
    ],
)
def test_a_failure_counts_under_any_usual_name(tmp_path, column, good, bad):
    cells = [{column: good}, {column: bad}]
    files = {
        "t.csv": [a_transaction(n, **it) for n, it in enumerate(cells)],
        "k.csv": [a_token_transfer(n, **it) for n, it in enumerate(cells)],
    }
    history = read(tmp_path, files)
    assert history.records.transactions["succeeded"].to_pylist() == [True, False]
    assert (len(history.records.token_transfers), warnings_of(history)) == (1, "")


@pytest.mark.parametrize("suffix", [".csv", ".json", ".parquet"])
@pytest.mark.parametrize(
    ("column", "bearing"),
    [
        ("executionResult", "whether a transaction failed"),
        ("value_unit", "the unit of amounts"),
        ("Currency", "which asset moved"),
        ("source_chain", "the chain"),
    ],
)
def test_an_unread_column_that_may_matter_is_named(tmp_path, suffix, column, bearing):
    harmless = {"note": "a", "tx_fee_eth": "1", "from_label": "b", "receipt_root": ""}
    history = read(tmp_path, {f"t{suffix}": [a_transaction(**harmless, **{column: "x"})]})
    (note,) = history.notes
    assert f"the column '{column}' may tell {bearing}" in note


def test_beside_a_tokens_address_its_symbol_is_harmless_but_its_kind_is_not(tmp_path):
    rows = [a_token_transfer(token_symbol="USDT", token_id=7)]
    (note,) = read(tmp_path, {"t.csv": rows}).notes
    assert "'token_id' may tell which asset" in note


@pytest.mark.parametrize("exact", [{"VALUE_PRECISE_RAW": 7 * ETHER}, {}])
def test_flipsides_values_are_coins(tmp_path, exact):
    row = {name.upper(): cell for name, cell in without(a_transaction(value=7), "hash").items()}
    row |= {"TX_HASH": word(1), "TX_SUCCEEDED": "true", **exact}
    assert amounts(read(tmp_path, {"t.csv": [row]}).records.transactions) == [7 * ETHER]


def test_values_that_look_like_whole_coins_draw_a_warning(tmp_path):
    assert "read as wei" in warnings_of(read(tmp_path, {"t.csv": [a_transaction(value=7)]}))


def test_a_column_of_recipients_that_was_emptied_draws_a_warning(tmp_path):
    rows = [a_transaction(number, to_address="") for number in (1, 2)]
    assert "no row has a recipient" in warnings_of(read(tmp_path, {"t.csv": rows}))


def test_the_largest_amount_survives_a_float_and_a_larger_one_does_not(tmp_path):
    rows = [a_token_transfer(n, value=float(v)) for n, v in enumerate([6e9, 2**256 - 1])]
    history = read(tmp_path, {"t.parquet": cryo_file(rows)})
    assert amounts(history.records.token_transfers) == [6 * 10**9, 2**256 - 1]
    assert "precision" in warnings_of(history)
    assert "2^256" in refusal(tmp_path, {"t.csv": [a_token_transfer(value="2E+77")]}).cause


def on(chain, build=a_token, **cells):
    return build(Blockno=HEIGHTS[chain], UnixTimestamp=MARCH_2024, **cells)


@pytest.mark.parametrize(
    ("row", "chain"),
    [
        (on("bsc", ContractAddress=BSC_USDT), BSC),
        (on("polygon"), POLYGON),
        (on("base", a_payment), "base"),
        (a_token(ContractAddress=BSC_USDT), BSC),
        (a_transaction(blockchain="bnb"), BSC),
        (a_transaction(network="matic-mainnet"), POLYGON),
        (a_transaction(chainId="0x2105"), "base"),
        (on("ethereum", ContractAddress=BSC_USDT), None),
        (on("polygon", ContractAddress=USDT), None),
    ],
)
def test_the_data_shows_its_chain_unless_some_of_it_speaks_for_ethereum(tmp_path, row, chain):
    assert read(tmp_path, {"t.csv": [row]}).chain == chain


@pytest.mark.parametrize("row", [on("bsc", ContractAddress=BSC_USDT), on("polygon")])
def test_a_chain_that_the_data_disproves_is_refused(tmp_path, row):
    assert "not ethereum: pass --chain" in refusal(tmp_path, {"t.csv": [row]}, chain=ETHEREUM).cause


@pytest.mark.parametrize(
    ("row", "options", "warning"),
    [
        (a_token(ContractAddress=BSC_USDT), {"chain": ETHEREUM}, "is BSC data, by its tokens"),
        (a_transaction(block=900_000_000, block_timestamp=MARCH_2024), {}, "had not reached"),
        (a_transaction(chain_id=43114), {}, "names the chain '43114'"),
        (a_transaction(blockchain="avalanche_c"), {}, "names the chain 'avalanche_c'"),
    ],
)
def test_a_chain_that_the_data_puts_in_doubt_draws_a_warning(tmp_path, row, options, warning):
    assert warning in warnings_of(read(tmp_path, {"t.csv": [row]}, **options))


def test_two_chains_in_one_column_are_refused(tmp_path):
    rows = [a_transaction(1, chain="ethereum"), a_transaction(2, chain="Polygon")]
    assert "Read them apart" in refusal(tmp_path, {"t.csv": rows}).cause


def receipts(*indexes):
    """Of two transactions, the second of which logs the same transfer twice."""
    logs = [a_node_log(n, logIndex=hex(i)) for n, i in zip((1, 2, 2), indexes, strict=True)]
    return [a_node_receipt(logs[0], number=1), a_node_receipt(*logs[1:], number=2)]


def transfers(*indexes, build=a_token_transfer, **cells):
    return [build(n, log_index=i, **cells) for n, i in zip((1, 2, 2), indexes, strict=True)]


def as_dune(row):
    names = {"token_address": "contract_address", "from_address": "from", "to_address": "to"}
    names |= {"transaction_hash": "evt_tx_hash", "log_index": "evt_index"}
    names |= {"block_number": "evt_block_number", "block_timestamp": "evt_block_time"}
    return {names.get(name, name): cell for name, cell in row.items()}


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": receipts(0, 1, 2), "b.json": receipts(0, 0, 1)},
        {"a.json": receipts(0, 1, 2), "b.json": receipts(0, 0, 1)[1:]},
        {"a.json": receipts(0, 1, 2), "b.csv": transfers(0, 0, 1) * 2},
        {"a.csv": transfers(0, 1, 2), "b.csv": transfers(0, 0, 1)},
        {"a.csv": transfers(0, 1, 2, build=a_log), "b.csv": transfers(0, 0, 1, build=a_log)},
        {"a.csv": transfers(0, 1, 2), "b.csv": [as_dune(transfers(0, 0, 1)[1])]},
        {"a.csv": transfers(0, 1, 2)[:2], "b.csv": transfers(0, 1, 2)[2:]},
    ],
    ids=["nodes", "one receipt", "node and table", "tables", "logs", "two layouts", "two parts"],
)
@pytest.mark.parametrize("memory_rows", [2, 1000])
def test_an_event_counts_once_however_its_sources_number_it(tmp_path, files, memory_rows):
    files |= {"block.json": [a_node_block()]}
    records = read(tmp_path, files, memory_rows=memory_rows).records
    assert records.token_transfers["log_index"].to_pylist() == [0, 1, 2]


def test_equal_events_in_two_parts_of_one_layout_both_count_with_a_warning(tmp_path):
    first, *twins = transfers(0, 1, 2)
    history = read(tmp_path, {"a.csv": [first, twins[0]], "b.csv": twins[1:]})
    assert "under different numbers" in warnings_of(history)


def test_an_amount_that_went_through_a_float_meets_its_renumbered_twin(tmp_path):
    exact = 12_345_678_901_234_567_890_123
    files = {
        "a.parquet": cryo_file([a_token_transfer(log_index=9, value=float(exact))]),
        "b.csv": [as_dune(a_token_transfer(log_index=2, value=exact))],
    }
    assert amounts(read(tmp_path, files).records.token_transfers) == [exact]


def a_call(value=0, *calls, to=0xB, **fields):
    parties = {"from": address(0xA), "to": address(to), "value": hex(value)}
    return (
        {"type": "CALL", "gasUsed": "0x1", "input": "0x", "calls": list(calls)} | parties | fields
    )


def test_a_call_counts_once_though_one_tracer_leaves_others_out(tmp_path):
    tree = a_call(5000, a_call(0, to=1, error="out of gas"), a_call(5000))
    files = {"t.csv": [a_trace("0")], "c.json": [{"txHash": word(1), "result": tree}]}
    assert amounts(read(tmp_path, files).records.internal_transfers) == [5000]


TREE = a_call(
    5000, a_call(7), a_call(8, a_call(9), error="reverted"), a_call(3, type="DELEGATECALL")
)


@pytest.mark.parametrize(
    ("name", "reply", "sent"),
    [
        ("c.json", {"jsonrpc": "2.0", "result": [{"txHash": word(2), "result": TREE}]}, 5000),
        (f"trace-{word(2)}.json", {"jsonrpc": "2.0", "id": 1, "result": TREE}, 5000),
        ("c.json", TREE, 1),
        ("c.json", [{"result": TREE}], 1),
    ],
)
def test_a_call_tree_finds_its_transaction_by_hash_or_by_its_top_call(tmp_path, name, reply, sent):
    block = a_node_block(a_node_transaction(1, value=hex(sent)), a_node_transaction(2))
    records = read(tmp_path, {name: json.dumps(reply, indent=1), "b.json": [block]}).records
    (call,) = records.internal_transfers.to_pylist()
    assert (call["transaction_hash"], call["block_number"]) == ((2).to_bytes(32), 100)
    assert amounts(records.internal_transfers) == [7]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"c.json": [{"txHash": word(1), "result": TREE}]}, "pass the block"),
        ({"c.json": [TREE], "t.csv": [a_transaction(1), a_transaction(2)]}, "hash in the reply's"),
        ({"c.json": [{"txHash": word(1), "error": "timeout"}]}, "could not trace"),
    ],
)
def test_a_call_tree_that_has_no_sure_place_is_refused(tmp_path, files, cause):
    assert cause in refusal(tmp_path, files).cause


@pytest.mark.parametrize("memory_rows", [1, 1000])
def test_rows_with_no_block_take_their_transactions_or_fall_between_the_others(
    tmp_path, memory_rows
):
    sent = [
        a_payment(number=n, Blockno=b, UnixTimestamp=MARCH_2024 + s)
        for n, b, s in ((1, 500, 0), (2, 503, 900))
    ]
    times = {2: 900, 3: 0, 4: 1, 5: 2, 6: 5000}
    old = [
        without(a_token(number=n, UnixTimestamp=MARCH_2024 + s), "Blockno")
        for n, s in times.items()
    ]
    history = read(tmp_path, {"t.csv": sent, "old.csv": old}, memory_rows=memory_rows)
    *between, last = history.records.token_transfers["block_number"].to_pylist()
    assert (between, last > 503) == ([500, 501, 502, 503], True)
    assert "estimated from its times" in warnings_of(history)
    crowded = [*old, old[2] | {"Txhash": word(7), "UnixTimestamp": MARCH_2024 + 3}]
    assert "do not fit between" in refusal(tmp_path, {"t.csv": sent, "old.csv": crowded}).cause


def test_alone_such_rows_get_numbers_near_the_chains_own(tmp_path):
    old = [without(a_token(UnixTimestamp=MARCH_2024), "Blockno")]
    first_block = read(tmp_path, {"old.csv": old}).records.first_block
    assert first_block == pytest.approx(HEIGHTS["ethereum"], rel=0.002)


def a_filter_row(number, kind, asset, dollars, **cells):
    row = a_page_row("5", Type=kind, Asset=asset, **{"Value (USD)": dollars}, **cells)
    return row | {"Transaction Hash": word(number)}


def test_a_token_that_only_claims_a_known_symbol_is_skipped(tmp_path):
    rows = [
        a_filter_row(1, "Tx", "Ethereum(ETH)", "$0.00"),
        a_filter_row(2, "ERC-20", "Tether USD(USDT)", "$5.00"),
        a_filter_row(3, "ERC-20", "Tether USD(USDT)", "$0.00"),
        a_filter_row(4, "ERC-20", "Ethereum(ETH)", "$0.00"),
        a_filter_row(5, "ERC-20", "Tether USD(U\u0405DT)", "$5.00"),
    ]
    history = read(tmp_path, {"f.csv": rows})
    records = history.records
    assert (amounts(records.transactions), amounts(records.token_transfers)) == (
        [5 * ETHER],
        [5 * 10**6],
    )
    assert history.skipped == 3


def test_priced_ether_is_the_coin_whatever_its_type_but_on_bsc_a_token(tmp_path):
    rows = [a_filter_row(n, "ERC-20", "Ethereum(ETH)", it) for n, it in enumerate(["$9", "$0.00"])]
    assert len(read(tmp_path, {"f.csv": rows}).records.transactions) == 2
    on_bsc = read(tmp_path, {"f.csv": rows}, chain=BSC).records
    assert (len(on_bsc.transactions), len(on_bsc.token_transfers)) == (0, 1)


def test_token_rows_that_lost_their_names_do_not_pass_for_payments(tmp_path):
    row = {"blockNumber": 1, "timeStamp": MARCH_2024, "hash": word(1), "value": 5000}
    row |= {"from": address(1), "to": address(2), "contractAddress": USDT}
    assert "as a token transfer does" in refusal(tmp_path, {"t.csv": [row]}).cause


def test_a_reply_that_promises_more_pages_says_so_only_if_it_is_the_last(tmp_path):
    pages = [
        {"cursor": "next", "result": [a_transaction(1)]},
        {"cursor": None, "result": [a_transaction(2)]},
    ]
    assert warnings_of(read(tmp_path, {"a.jsonl": pages})) == ""
    assert "more pages follow" in warnings_of(read(tmp_path, {"a.jsonl": pages[:1]}))


def test_alchemys_transfers_without_times_say_how_to_get_them(tmp_path):
    row = {"blockNum": "0x1", "category": "external", "hash": word(1), "from": address(1)}
    row |= {"to": address(2), "value": 1.5, "rawContract": {"value": "0x5"}}
    assert "withMetadata" in refusal(tmp_path, {"a.json": [{"transfers": [row]}]}).cause


@pytest.mark.parametrize(
    "text", ["[" + "[]," * 400_000 + "[]]", "[]\n" * 400_000, "[\n" + "0," * 3_000_000], ids=len
)
def test_json_of_tiny_values_is_refused_before_it_is_parsed(tmp_path, text):
    assert "limit on empty" in refusal(tmp_path, {"t.json": text}, skip_bad_rows=True).cause


def test_brackets_in_a_tokens_name_do_not_count_as_values(tmp_path):
    rows = [a_token_transfer(name='[{\\",' * 300_000)]
    assert len(read(tmp_path, {"t.json": rows}).records.token_transfers) == 1


def test_a_file_of_alerts_is_called_so(txhound, tmp_path):
    alert = {"class_uid": 2004, "type_uid": 200401, "finding_info": {"uid": "a"}}
    ending = txhound("scan", write(tmp_path / "alerts.jsonl", [alert]), "--skip-bad-rows")
    assert ending.code == 2
    assert "txhound's own alerts" in ending.err
    assert "--skip-bad-rows" not in ending.err


LEDGER = {
    **{"Mined at": "2024-03-01 00:00:00", "Tx ID": word(1)[2:], "Sender": address(1)},
    **{"Recipient": address(2), "Amount (ETH)": "1.5", "Amount (USD)": "5000", "Outcome": "failed"},
}


@pytest.mark.parametrize(
    "content", ["Ledger of May\n" + csv_text([LEDGER]), json.dumps([LEDGER])], ids=["CSV", "JSON"]
)
def test_the_mapping_that_a_refusal_proposes_reads_the_table(txhound, tmp_path, content):
    table = write(tmp_path / "ledger", content)
    refused = txhound("inspect", table)
    config = write(tmp_path / "txhound.toml", refused.err[refused.err.index("[layouts") :])

    found = json.loads(txhound("inspect", table, "--config", config).out)

    assert (refused.code, found["transactions"], found["failed_transactions"]) == (2, 1, 1)
    layouts = {"mine": LayoutSettings(**tomllib.loads(config.read_text())["layouts"]["mine"])}
    records = read(tmp_path, {"ledger": content}, layouts=layouts).records
    assert amounts(records.transactions) == [15 * 10**17]


def test_a_hostile_name_stays_text_in_the_proposed_mapping(tmp_path):
    name = 'from"\\\x1b'
    notes = refusal(tmp_path, {"t.json": [{name: 1, "b": 2, "c": 3, "d": 4}]}).__notes__
    assert all(line.isprintable() for line in notes)
    assert tomllib.loads("\n".join(notes[1:]))["layouts"]["mine"]["columns"]["from_address"] == name


COLUMNS = {"block_timestamp": "Mined at", "from_address": "Sender", "to_address": "Recipient"}


@pytest.mark.parametrize(
    ("mapping", "table", "value"),
    [
        ({"unit": "gwei"}, "transactions", 15 * 10**8),
        ({"unit": "Ether", "internal": True}, "internal_transfers", 15 * 10**17),
        ({"unit": "whole", "token": USDT}, "token_transfers", 15 * 10**5),
        ({"unit": "whole", "token": address(9), "decimals": 2}, "token_transfers", 150),
    ],
)
def test_a_mapping_gives_the_unit_and_the_kind_of_row(tmp_path, mapping, table, value):
    layout = LayoutSettings(
        columns=COLUMNS | {"value": "amount (eth)"}, ignored=["Outcome"], **mapping
    )
    history = read(tmp_path, {"t.csv": [LEDGER]}, layouts={"mine": layout})
    assert amounts(getattr(history.records, table)) == [value]
    assert "Outcome" not in warnings_of(history)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"columns": COLUMNS | {"value": "A"}}, "should give the unit"),
        ({"unit": "wei", "columns": {"value": "A"}}, "should also have block_timestamp"),
        ({"unit": "wei", "columns": COLUMNS | {"valeu": "A"}}, "columns.valeu"),
        ({"unit": "wei", "columns": COLUMNS | {"value": "A"}, "chain": "moon"}, "not a chain"),
    ],
)
def test_a_bad_mapping_is_refused_with_its_place(txhound, monkeypatch, table, cause):
    monkeypatch.setenv("TXHOUND_LAYOUTS", json.dumps({"mine": table}))
    ending = txhound("inspect", "t.csv")
    assert (ending.code, cause in ending.err, "mine" in ending.err) == (2, True, True)
