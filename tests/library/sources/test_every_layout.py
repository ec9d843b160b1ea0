"""One history, written in every layout, gives the same records and alerts, as far as each holds."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import pyarrow.compute as pc
import pytest

from tests.library.sources import rewriting
from tests.library.sources.exports import csv_text, read
from tests.library.sources.invented_history import invented_history
from tests.pipelines import a_pipeline
from txhound.alerts.ocsf import replay_alert
from txhound.setting_tables import LayoutSettings
from txhound.sources.history import read_history

OWN = {"ledger": LayoutSettings(**rewriting.OWN_LAYOUT)}
INDEXES = "transaction_index log_index "
DETAILS = "transaction_index nonce gas gas_price gas_used selector code "
SUCCESSFUL, FUNGIBLE = pc.field("succeeded"), ~pc.field("is_nft")
WELL_KNOWN = pc.field("token_address").isin(
    [bytes.fromhex(at[2:]) for at in rewriting.KNOWN_TOKENS]
)


@dataclass(frozen=True)
class Layout:
    """For each table, the columns that a layout cannot state. None stands for the whole table."""

    write: object
    transactions: str | None = ""
    internal_transfers: str | None = None
    logs: str | None = None
    token_transfers: str | None = None
    sent: object = None
    """The transactions that it holds, if not all. `tokens` is the same for token transfers."""
    tokens: object = None
    warnings: str = "^$"

    def held(self, records):
        """Return the records without the rows that the layout does not hold."""
        filters = {"transactions": self.sent, "token_transfers": self.tokens}
        tables = {name: getattr(records, name) for name in TABLES}
        tables |= {name: tables[name].filter(it) for name, it in filters.items() if it is not None}
        tables |= {name: tables[name][:0] for name in TABLES if getattr(self, name) is None}
        return replace(records, **tables)

    def stated(self, records):
        tables = {
            name: getattr(records, name).drop_columns((getattr(self, name) or "").split())
            for name in TABLES
        }
        return {
            name: Counter(tuple(r.values()) for r in it.to_pylist()) for name, it in tables.items()
        }


TABLES = "transactions", "internal_transfers", "logs", "token_transfers"
PATHLESS = "transaction_index trace_address"
PAGES = partial(
    Layout,
    transactions=DETAILS + "contract_address",
    internal_transfers=PATHLESS,
    token_transfers=INDEXES,
    tokens=FUNGIBLE & WELL_KNOWN,
    warnings="rounded for display|by its symbol",
)
EXPORTS = partial(Layout, transactions=DETAILS, token_transfers=INDEXES, warnings="are assumed")
LAYOUTS = {
    "BigQuery": Layout(rewriting.as_bigquery, "", "", "", ""),
    **{
        f"cryo {suffix}{' in hex' * is_hex}": Layout(
            partial(rewriting.as_cryo, suffix=suffix, is_hex=is_hex),
            "contract_address",
            None,
            "",
            "",
        )
        for suffix, is_hex in [(".parquet", 0), (".parquet", 1), (".csv", 1), (".json", 1)]
    },
    "explorer API": Layout(rewriting.as_explorer_replies, token_transfers="log_index"),
    "explorer CSV": EXPORTS(rewriting.as_explorer_exports),
    "workbook": EXPORTS(rewriting.as_workbook),
    "old explorer CSV": EXPORTS(
        rewriting.as_old_explorer_exports,
        transactions=DETAILS + "block_number",
        token_transfers=INDEXES + "block_number",
        warnings="are assumed|are estimated",
    ),
    "trimmed txlist": Layout(rewriting.as_trimmed_txlist, DETAILS + "succeeded contract_address"),
    "XBlock": Layout(
        rewriting.as_xblock, "transaction_index nonce gas gas_price gas_used", warnings="as floats"
    ),
    "page data": PAGES(rewriting.as_pages),
    "advanced filter": PAGES(rewriting.as_advanced_filter),
    "Blockscout": Layout(rewriting.as_blockscout, DETAILS, PATHLESS, "transaction_index", INDEXES),
    "Blockscout's filter": Layout(
        rewriting.as_blockscout_filter,
        *(DETAILS + "succeeded contract_address", PATHLESS, None, INDEXES),
        warnings="marks neither failures",
    ),
    "Blockscout's API": Layout(rewriting.as_blockscout_api, token_transfers=""),
    "Dune": Layout(rewriting.as_dune, "contract_address", "", "", ""),
    "Dune's transfers": Layout(
        rewriting.as_dune_transfers,
        DETAILS + "contract_address",
        "",
        None,
        "",
        SUCCESSFUL,
        FUNGIBLE,
    ),
    "AWS": Layout(
        rewriting.as_aws, "value", "value", None, "value is_nft", warnings="lost precision"
    ),
    "Google": Layout(rewriting.as_google, "", "", None, ""),
    "Alchemy": Layout(
        rewriting.as_alchemy,
        *(DETAILS + "succeeded contract_address", "transaction_index", None, "transaction_index"),
        sent=SUCCESSFUL,
    ),
    "Moralis": Layout(rewriting.as_moralis, None, token_transfers="", tokens=FUNGIBLE),
    "Flipside": Layout(rewriting.as_flipside, "contract_address", "", None, "", tokens=FUNGIBLE),
    "Blockchair": Layout(rewriting.as_blockchair),
    "callTracer": Layout(rewriting.as_call_tracer, "", ""),
    "the user's own": Layout(
        rewriting.as_own_layout, DETAILS + "contract_address", None, None, INDEXES, tokens=FUNGIBLE
    ),
}


def files_of(name, records):
    return {file: rows for file, rows in LAYOUTS[name].write(records).items() if rows}


@pytest.fixture(scope="module")
def invented(tmp_path_factory):
    return invented_history(tmp_path_factory.mktemp("invented"))


@pytest.fixture(scope="module")
def block_files(real_data):
    return list((real_data / "samples/rpc").glob("ethereum-18000000-*"))


@pytest.fixture(scope="module")
def real_block(block_files):
    return read_history(block_files).records


def check_records(folder, name, records):
    layout, history = LAYOUTS[name], read(folder, files_of(name, records), layouts=OWN)
    assert layout.stated(history.records) == layout.stated(layout.held(records))
    warnings = [note for note in history.notes if note.startswith("warning")]
    assert [note for note in warnings if not re.search(layout.warnings, note)] == []
    return history.records


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_real_block_gives_its_nodes_records_in_every_layout(tmp_path, real_block, name):
    check_records(tmp_path, name, real_block)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_history_gives_the_same_records_and_alerts_in_every_layout(
    tmp_path, invented, bundle, name
):
    def alerts(records):
        pipeline = a_pipeline(bundle, gather_seconds=0)
        return [
            (
                it["severity_id"],
                it["finding_info"]["types"],
                it["resources"],
                it["unmapped"]["value_usd"],
            )
            for it in map(replay_alert, pipeline.process(records).findings)
        ]

    found = alerts(check_records(tmp_path, name, invented))

    assert found == alerts(LAYOUTS[name].held(invented))
    assert max(severity for severity, *_ in found) == 5


@pytest.mark.parametrize(
    "history", ["invented", pytest.param("real_block", marks=pytest.mark.real_data)]
)
def test_all_layouts_at_once_give_each_event_once(tmp_path, request, history):
    records, files = request.getfixturevalue(history), {}
    for name in LAYOUTS:
        files |= {f"{name}/{file}": content for file, content in files_of(name, records).items()}
    assert read(tmp_path, files, layouts=OWN).records == records


def respelt_dates(text, spelling):
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)[ T](\d\d:\d\d:\d\d)(\.0+)?(Z| UTC)?", spelling, text)


def as_typed_in_europe(rows):
    def cell(value):
        is_decimal = isinstance(value, str) and re.fullmatch(r"\d+\.\d+( ETH)?", value)
        return value.replace(".", ",") if is_decimal else value

    text = csv_text([{name: cell(value) for name, value in row.items()} for row in rows], ";")
    return respelt_dates(text, r"\3.\2.\1 \4")


SAVED_WAYS = {
    "European": as_typed_in_europe,
    "titled, tabs, upper case": lambda rows: (
        "\ufeffCase 7: exports\r\n\r\n" + csv_text(rows, "\t").upper().replace("\n", "\r\n\r\n")
    ),
    "lower case, US dates": lambda rows: respelt_dates(csv_text(rows), r"\2/\3/\1 \4").lower(),
}
IN_CSV = [
    *("old explorer CSV", "trimmed txlist", "page data", "advanced filter", "Blockscout"),
    *("Blockscout's filter", "Dune", "Google", "Flipside", "Blockchair", "the user's own"),
]


@pytest.mark.slow
@pytest.mark.parametrize("name", IN_CSV)
def test_a_layout_saved_as_people_save_it_gives_the_clean_records(tmp_path, invented, name):
    files = files_of(name, invented)
    clean = read(tmp_path, files, layouts=OWN).records
    for way, save in SAVED_WAYS.items():
        saved = {file: save(rows) for file, rows in files.items() if file.endswith(".csv")}
        assert read(tmp_path, files | saved, layouts=OWN).records == clean, way
