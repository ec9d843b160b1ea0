import json
import shlex
import time
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.certificates import no_system_certificates  # noqa: F401
from tests.library.sources.explorers.mock_etherscan import (
    KEY,
    WALLET,
    MockEtherscan,
    a_row,
    refusal,
)
from tests.library.sources.explorers.mock_server import CUT_OFF, HANG_UP, WEB_PAGE, Answer, serving
from txhound.sources import etherscan as client

FILE = Path(f"ethereum-{WALLET}.jsonl")
TRANSIENT = {
    "rate limit": (refusal("Max calls per sec rate limit reached (3/sec)"), "rate limit reached"),
    "timeout": (
        refusal(None, "ListingQuery Timeout occured. Please select a smaller"),
        "ListingQuery Timeout",
    ),
    "429": (Answer(status=429), "HTTP 429"),
    "502": (Answer(WEB_PAGE, 502), "HTTP 502"),
    "web page": (Answer(WEB_PAGE), "a web page"),
    "half a document": (Answer(b'{"status":"1","result":[{"blockN'), "cut off"),
    "empty body": (Answer(), "cut off"),
    "cut off": (CUT_OFF, "does not answer"),
    "hang-up": (HANG_UP, "does not answer"),
    "deep": (Answer(b'{"status":"1","x":' + b"[" * 100_000), "not JSON"),
}
PERMANENT = {
    "bad key": (refusal("Invalid API Key"), "Invalid API Key"),
    "daily limit": (refusal("Max daily rate limit reached"), "daily rate limit"),
    "error with an empty list": (refusal([]), "NOTOK"),
    "nothing found, with a cause": (refusal("Error!", "No transactions found"), "Error!"),
    "success with a text": (Answer({"status": "1", "result": "Upgrading"}), "Upgrading"),
    "success with nothing": (Answer({"status": "1", "result": None}), "no result"),
    "partial": (Answer({"status": "2", "message": "Not yet processed", "result": []}), "Not yet"),
    "401": (Answer({"status": "0", "message": "No transactions found", "result": []}, 401), "401"),
    "403": (Answer(WEB_PAGE, 403), "HTTP 403"),
    "redirect": (Answer(status=302, headers={"Location": "/elsewhere"}), "HTTP 302"),
    "other JSON": (Answer({"jsonrpc": "2.0", "result": []}), "not in Etherscan's format"),
    "no block": (Answer({"status": "1", "result": [{"hash": "0x"}]}), "no block number"),
    "unsorted": (
        Answer({"status": "1", "result": [a_row("txlist", 9), a_row("txlist", 8)]}),
        "not in the order of blocks",
    ),
}


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """A clock that moves only by sleeping, which takes no time."""
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: 1000 + sum(slept))
    return slept


@pytest.fixture(autouse=True)
def etherscan(monkeypatch, tmp_path):
    server = MockEtherscan(
        txlist=[a_row("txlist", block) for block in range(10, 22)],
        txlistinternal=[a_row("txlistinternal", 30)],
        tokentx=[a_row("tokentx", 40), *[a_row("tokentx", 41)] * 2, a_row("tokentx", 42)],
        tokennfttx=[a_row("tokennfttx", 50)],
    )
    with serving(server):
        monkeypatch.setenv("TXHOUND_ETHERSCAN_URL", f"{server.url}/v2/api")
        monkeypatch.setenv("TXHOUND_ETHERSCAN_KEY", KEY)
        monkeypatch.chdir(tmp_path)
        yield server


def written(path=FILE):
    listings = {}
    for line in map(json.loads, path.read_text().splitlines()):
        assert (line["txhound_download"], line["status"]) == (1, "1" if line["result"] else "0")
        for row in line["result"]:
            del row["confirmations"]
            listings.setdefault(line["action"], []).append(row)
    return listings


@pytest.mark.slow
@pytest.mark.parametrize(("chain", "title"), [("ethereum", "Ethereum"), ("polygon", "Polygon")])
def test_the_printed_command_explains_the_downloaded_wallet(txhound, etherscan, chain, title):
    etherscan.cap = 2

    download = txhound("download", "0x" + WALLET[2:].upper(), "--chain", chain)

    program, *arguments = shlex.split(download.out)
    assert (download.code, program) == (0, "txhound")
    assert written(Path(arguments[2])) == etherscan.listings
    assert "12 transactions, 1 internal transfers, 4 token transfers, 1 NFT" in download.err
    counts = json.loads(txhound("inspect", arguments[2]).out)
    assert [counts[k] for k in ("transactions", "token_transfers", "nft_transfers")] == [12, 4, 1]
    explanation = txhound(*arguments)
    assert f"\n{WALLET} on {title}: " in explanation.out
    assert "Score at block" in explanation.out


def test_genesis_rows_and_a_zero_written_0x_are_kept_as_they_came(txhound, etherscan):
    genesis = {"from": "GENESIS", "hash": f"GENESIS_{WALLET[2:]}", "gas": "0", "gasUsed": "0"}
    etherscan.listings = {"txlist": [a_row("txlist", 0, **genesis), a_row("txlist", 5, value="0x")]}

    txhound("download", WALLET)

    assert written() == etherscan.listings
    assert json.loads(txhound("inspect", FILE).out)["native_value"] == str(10**18)


def test_a_real_reply_survives_paging(txhound, etherscan, real_data):
    sample = real_data / "samples/explorer/api-txlist.json"
    etherscan.listings, etherscan.cap = {"txlist": json.loads(sample.read_text())["result"]}, 3

    txhound("download", WALLET)

    ours, theirs = (json.loads(txhound("inspect", path).out) for path in (FILE, sample))
    assert ours["transactions"] == len(etherscan.listings["txlist"])
    assert ours["native_value"] == theirs["native_value"]


def test_a_range_of_blocks_is_inclusive_and_has_a_file_of_its_own(txhound):
    txhound("download", WALLET, "--from-block", 12, "--to-block", 13)

    listings = written(Path(f"ethereum-{WALLET}-12-13.jsonl"))
    assert listings == {"txlist": [a_row("txlist", 12), a_row("txlist", 13)]}


def test_blocks_past_a_hundred_million_are_asked_for(txhound, etherscan):
    etherscan.listings = {"txlist": [a_row("txlist", 123_456_789)]}

    txhound("download", WALLET)

    assert written() == etherscan.listings


def test_a_wallet_with_no_activity_is_not_called_clean(txhound, etherscan):
    etherscan.listings = {}

    ending = txhound("download", WALLET)

    assert (ending.code, ending.out, written()) == (0, "", {})
    assert "does not mean clean" in ending.err


@pytest.mark.parametrize("fault", TRANSIENT)
def test_a_transient_fault_midway_changes_nothing(txhound, etherscan, fault):
    etherscan.script = [None, *[TRANSIENT[fault][0]] * 2]

    assert txhound("download", WALLET).code == 0
    assert written() == etherscan.listings


@pytest.mark.slow
@pytest.mark.parametrize("fault", TRANSIENT | PERMANENT)
def test_a_lasting_fault_is_named_and_leaves_the_old_file(txhound, etherscan, fault):
    answer, cause = (TRANSIENT | PERMANENT)[fault]
    etherscan.script = [None] * 3 + [answer] * 20
    FILE.write_text("old")

    ending = txhound("download", WALLET)

    assert (ending.code, ending.out) == (2, "")
    assert "could not download the internal transfers" in ending.err
    assert cause in ending.err
    assert len(etherscan.calls) == 3 + (client.ATTEMPTS if fault in TRANSIENT else 1)
    assert [(path, path.read_text()) for path in Path().iterdir()] == [(FILE, "old")]


def test_a_chain_outside_the_plan_is_an_error(txhound):
    ending = txhound("download", WALLET, "--chain", "bsc")

    assert ending.code == 2
    assert "not supported for this chain" in ending.err


def test_a_server_that_ignores_startblock_is_not_looped_on(txhound, etherscan):
    etherscan.ignores = {"startblock"}

    assert "ignores the range of blocks" in txhound("download", WALLET).err
    assert not FILE.exists()


@pytest.mark.parametrize(
    "echo",
    [
        refusal(f"Invalid API Key {KEY} \x1b[2J"),
        refusal(f"bad request: apikey={quote(KEY, safe='').lower()}"),
        refusal("." * 265 + KEY),
        Answer(f"NOT HTTP {KEY}\r\n\r\n".encode(), status=None),
    ],
)
def test_a_key_that_the_server_echoes_is_not_shown(txhound, etherscan, echo):
    etherscan.script = [echo] * 10

    ending = txhound("download", WALLET)

    assert "[key]" in ending.err
    assert "invented" not in ending.err.lower()
    assert "\x1b" not in ending.err


def test_a_key_echoed_in_a_success_is_not_written(txhound, etherscan):
    rows = [a_row("txlist", 9), a_row("txlist", 10)]
    etherscan.script = [Answer({"status": "1", "message": KEY, "apikey": KEY, "result": rows})]

    assert txhound("download", WALLET).code == 0
    assert KEY not in FILE.read_text()


def test_calls_are_paced_and_retries_back_off(txhound, etherscan, pauses, monkeypatch):
    monkeypatch.setenv("TXHOUND_ETHERSCAN_CALLS_PER_SECOND", "4")
    etherscan.script = [Answer(status=503)] * 2 + [Answer(status=429, headers={"Retry-After": 20})]

    txhound("download", WALLET)

    first, second, asked, *paced = filter(None, pauses)
    assert 1 <= first < second < asked == 20
    assert paced == pytest.approx([0.25] * (len(etherscan.calls) - 4))


def test_the_limits_on_records_and_reply_size_refuse_and_write_nothing(
    txhound, etherscan, monkeypatch
):
    assert txhound("download", WALLET, "--max-records", 18, "--out", "whole").code == 0
    assert "limit of 17 records" in txhound("download", WALLET, "--max-records", 17).err
    monkeypatch.setattr(client, "MAX_REPLY_BYTES", 1000)
    assert "more than the limit of 1,000 bytes" in txhound("download", WALLET).err
    assert not FILE.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["0x12"], "is not an address"),
        ([WALLET, "--from-block", 9, "--to-block", 8], "before --from-block"),
        ([WALLET, "--from-block", 2**31], "2147483647"),
        ([WALLET, "--out", "missing/file"], "cannot be written"),
    ],
)
def test_bad_usage_costs_no_call(txhound, etherscan, arguments, cause):
    ending = txhound("download", *arguments)

    assert (ending.code, etherscan.calls) == (2, [])
    assert cause in ending.err


def test_a_missing_key_is_asked_for_by_name(txhound, etherscan, monkeypatch):
    monkeypatch.delenv("TXHOUND_ETHERSCAN_KEY")

    assert "TXHOUND_ETHERSCAN_KEY" in txhound("download", WALLET).err
    assert not etherscan.calls
