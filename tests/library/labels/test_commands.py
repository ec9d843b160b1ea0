import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.library.labels.addresses import A, B, C, D
from txhound.chain.addresses import parse_address, to_hex
from txhound_training.datasets.folders import read_labels

STORE = Path("txhound-state/txhound/labels.sqlite")
FRAUD = ("--as", "fraud")


def addresses(labels):
    return [label["address"] for label in labels]


def test_importing_again_changes_nothing_and_a_new_name_keeps_the_first_time(imported, listed):
    first = imported("ours.csv", f"address,name\n{A},x\n{B},y\n", *FRAUD)
    before = listed()

    again = imported("ours.csv", f"name,address\ny,{B}\nx,{A}\n", *FRAUD)

    assert first.out.startswith("ours: 2 added, 0 changed")
    assert "Kafka was not used" in first.err
    assert again.out.startswith("ours: 0 added, 0 changed, 2 unchanged")
    assert listed() == before
    assert "1 changed" in imported("ours.csv", f"address,name\n{A},z\n", *FRAUD).out
    renamed, kept = listed()
    assert (renamed["name"], kept) == ("z", before[1])
    assert renamed["changed_at_ms"] > renamed["recorded_at_ms"] == before[0]["recorded_at_ms"]


def test_what_an_analyst_withdrew_stays_withdrawn_until_restored(txhound, imported, listed):
    imported("ours.txt", f"{A}\n{B}\n", *FRAUD, "--chain", "bsc")
    txhound("labels", "withdraw", A, "--note", "a victim", "--author", "soc")

    assert "1 kept withdrawn" in imported("ours.txt", f"{A}\n{B}\n", *FRAUD, "--chain", "bsc").out
    imported("ours.txt", f"{B}\n", *FRAUD, "--prune")
    imported("ours.txt", f"{A}\n{B}\n", *FRAUD)

    assert addresses(listed()) == [B]
    assert "UTC by soc\n  why       a victim" in txhound("labels", "show", A).out
    imported("ours.txt", f"{A}\n{B}\n", *FRAUD, "--restore")
    assert addresses(listed()) == [A, B]


def test_prune_withdraws_what_left_that_list_and_it_returns_with_the_list(imported, listed):
    imported("ours.txt", f"{A}\n{B}\n", *FRAUD)
    imported("theirs.txt", f"{C}\n", *FRAUD)

    assert imported("ours.txt", "", *FRAUD, "--prune").code == 2
    assert "1 delisted" in imported("ours.txt", f"{A}\n", *FRAUD, "--prune").out

    assert (addresses(listed()), addresses(listed("--withdrawn"))) == ([A, C], [B])
    imported("ours.txt", f"{A}\n{B}\n", *FRAUD)
    assert addresses(listed()) == [A, B, C]


def test_prune_takes_the_files_of_a_source_together_and_keeps_to_its_chain(imported, listed):
    options = (*FRAUD, "--source", "Feed", "--prune", "--chain")
    imported("1.txt", A, *options, "bsc")
    Path("2.txt").write_text(B)

    imported("3.txt", C, "2.txt", *options, "polygon")

    assert addresses(listed("--source", "feed")) == [A, B, C]
    assert addresses(listed("--chain", "polygon")) == [B, C]


def test_one_bad_file_stops_the_whole_import(imported):
    Path("bad.txt").write_text(f"{B}\n0x12\n")

    ending = imported("good.txt", A, "bad.txt", *FRAUD)

    assert (ending.code, STORE.exists()) == (2, False)
    assert "bad.txt, row 2" in ending.err


def test_a_whole_source_is_withdrawn_and_an_unclear_withdrawal_is_refused(txhound, imported):
    imported("ours.txt", f"{A}\n{B}\n", *FRAUD)
    imported("theirs.txt", A, "--as", "service")

    assert "which label to withdraw: ours, theirs" in txhound("labels", "withdraw", A).err
    assert "only for: all" in txhound("labels", "withdraw", B, "--chain", "bsc").err
    assert "Withdrew 2 " in txhound("labels", "withdraw", "--source", "ours").out

    assert txhound("labels", "sources").out == "ours: 2 withdrawn\ntheirs: 1 service\n"


def test_the_latest_verdict_on_a_chain_outranks_lists_until_it_is_withdrawn(txhound, imported):
    def standing():
        return list(json.loads(txhound("labels", "show", A, "--json").out)["standing"].values())

    imported("ours.txt", A, *FRAUD)

    txhound("labels", "verdict", A, "benign", "--note", "our treasury", "--author", "soc")
    assert standing() == ["benign"] * 6
    txhound("labels", "verdict", A, "FRAUD", "--chain", "bsc")
    assert standing() == ["benign", "fraud", *["benign"] * 4]
    shown = txhound("labels", "show", A).out
    assert shown.startswith(f"{A}: benign on ethereum, fraud on bsc, benign on polygon, ")
    assert "author    soc\n  note      our treasury" in shown
    txhound("labels", "withdraw", A, "--source", "verdict")
    assert standing() == ["fraud"] * 6


def test_the_export_is_what_train_reads_and_can_be_imported_again(txhound, imported, listed):
    imported("ours.txt", f"{A}\n{B}\n", *FRAUD)
    imported("exchanges.txt", f"{A}\n{C}\n", "--as", "service")
    imported("bsc.txt", D, *FRAUD, "--chain", "bsc")
    txhound("labels", "verdict", B, "benign")

    ending = txhound("labels", "export", "--out", "labels.csv")

    assert read_labels(Path("labels.csv")) == {parse_address(A): True, parse_address(B): False}
    assert "1 services left out" in ending.err
    assert f"{C},benign,exchanges," in txhound("labels", "export", "--services-as-benign").out
    txhound("labels", "import", "labels.csv", "--stream", "copy")
    assert [label["kind"] for label in listed("--stream", "copy")] == ["fraud", "benign"]


def test_a_name_stays_text_in_a_spreadsheet_and_on_a_terminal(txhound, imported):
    names = {A: "=1+1", B: " @x;=2", C: "\x1b[2J\x9b\u202e\nforged", D: "[bold]é"}
    imported("names.json", json.dumps(names), *FRAUD)

    exported = txhound("labels", "export").out

    cells = [row["name"] for row in csv.DictReader(exported.splitlines())]
    assert cells == ["'=1+1", "'@x;'=2", "\\x1b[2J\\x9b\\u202e\\nforged", "[bold]é"]
    for command in (["list"], ["list", "--json"], ["show", C], ["show", C, "--json"]):
        out = txhound("labels", *command).out
        assert out.replace("\n", "").isprintable()
        assert "nforged" in out


def test_looking_creates_nothing_and_no_label_is_not_called_clean(txhound):
    ending = txhound("labels", "show", A)

    assert (ending.code, ending.out) == (0, f"{A}: no label\n")
    assert "does not mean clean" in ending.err
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["import", "missing.csv"], "missing.csv: cannot be read"),
        (["import", "list.txt", *FRAUD, "--source", "verdict"], "cannot name a list"),
        (["import", "list.txt", *FRAUD, "--source", "a:b"], "cannot name a list"),
        (["verdict", "0x12", "fraud"], "is not an address"),
        (["verdict", A, "fraud", "--note", "x" * 1001], "limit of 1,000 characters"),
        (["verdict", A, "fraud", "--note", "\udcff"], "not UTF-8"),
        (["verdict", A, "fraud", "--author", " "], "--author is empty"),
        (["withdraw"], "give an ADDRESS"),
        (["withdraw", "--source", "typo"], "no such label"),
        (["export"], "no labels for ethereum"),
        (["export", "--out", STORE], "already an input"),
        (["sync"], "set kafka_servers"),
    ],
)
def test_bad_usage_is_refused(txhound, arguments, cause):
    Path("list.txt").write_text(A)

    ending = txhound("labels", *arguments)

    assert (ending.code, ending.out) == (2, "")
    assert cause in ending.err


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("PRAGMA user_version = 2", "its format, 2, is not one that this txhound reads"),
        ("PRAGMA application_id = 0", "is not a label store"),
        ("UPDATE labels SET label = '{'", "cannot be used as a label store"),
        ("DROP TABLE labels", "cannot be used as a label store"),
    ],
)
def test_a_later_or_damaged_store_is_refused_and_not_read_as_empty(txhound, statement, cause):
    txhound("labels", "verdict", A, "fraud")
    with closing(sqlite3.connect(STORE, isolation_level=None)) as database:
        database.execute(statement)

    ending = txhound("labels", "show", A)

    assert (ending.code, ending.out) == (2, "")
    assert f"{STORE}: {cause}" in ending.err


@pytest.mark.slow
def test_labels_change_no_score(txhound, imported, simulation, simulated_folder):
    txhound("scan", simulated_folder, "--scores", "before.csv")

    assert imported("all.txt", "\n".join(map(to_hex, simulation.labels)), *FRAUD).code == 0

    txhound("scan", simulated_folder, "--scores", "after.csv")
    assert Path("after.csv").read_text() == Path("before.csv").read_text()


def test_a_sanction_is_overridden_only_with_a_reason_and_an_end(txhound, imported):
    imported("ofac.csv", f"address,name\n{A},EXAMPLE GROUP\n")
    benign = "labels", "verdict", A, "benign"

    for refused in (
        benign,
        (*benign, "--note", "x"),
        (*benign, "--until", "7d"),
        ("labels", "withdraw", A, "--note", "x"),
    ):
        assert "is sanctioned by ofac as EXAMPLE GROUP" in txhound(*refused).err
    assert txhound("labels", "withdraw", "--source", "ofac").code == 2
    assert txhound("labels", "show", A).out.startswith(f"{A}: fraud")

    assert "overrides the sanction" in txhound(*benign, "--note", "licence", "--until", "7d").err
    assert txhound("labels", "show", A).out.startswith(f"{A}: benign")


@pytest.mark.parametrize(
    ("text", "options"),
    [(f"{A}\n", ("--as", "sanction")), (f"address,label\n{A},Sanctioned\n", ())],
)
def test_anybodys_list_may_be_of_sanctions(txhound, imported, text, options):
    imported("un.csv", text, *options)

    assert "is sanctioned by un" in txhound("labels", "verdict", A, "benign").err


def test_verdicts_keep_their_whole_history(txhound, listed):
    txhound("labels", "verdict", A, "benign", "--author", "soc", "--note", "first")
    txhound("labels", "withdraw", A, "--author", "lead", "--note", "second")
    txhound("labels", "verdict", A, "fraud", "--author", "soc", "--note", "third")

    *_, later, earlier = txhound("labels", "show", A).out.splitlines()

    assert later.endswith("withdrawn by lead: second")
    assert earlier.endswith("benign by soc: first")
    assert len(listed()[0]["history"]) == 2
