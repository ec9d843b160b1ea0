"""`evaluate --backtest` with a list of attack transactions."""

import json

import pytest

from tests.chains import HOUR, address
from tests.library.rules.events import USDT, EventChain, hexes, usdt
from tests.library.rules.test_exploit import an_attack
from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM
from txhound_training.retraining.archive import write_records


@pytest.fixture
def history(tmp_path):
    """Two attacks of which one is missed, a second by the same thief, and one that is unlisted."""
    chain, rows = EventChain(), []

    def listed(label):
        rows.append((to_hex(chain.rows["transactions"][-1]["transaction_hash"]), label))

    an_attack(chain, dollars=2000), listed("unclear")
    an_attack(chain.later(2 * HOUR), vault="second"), listed("attack")
    chain.call("sneak", "bridge").token("bridge", "sneak", usdt(10**6), USDT), listed("attack")
    an_attack(chain, "unlisted", 2000, vault="third")
    write_records(chain.records(), ETHEREUM, tmp_path / "blocks")
    return tmp_path / "blocks", rows


def as_typed(rows, delimiter=","):
    lines = [
        ("Transaction Hash", "Label"),
        *((hashed.upper().replace("X", "x"), it) for hashed, it in rows),
    ]
    return "Our incidents\n\n" + "".join(delimiter.join(line) + "\r\n" for line in lines)


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_it_reports_recall_false_alarms_and_lead_time(txhound, history, delimiter):
    folder, rows = history
    folder.with_suffix(".csv").write_text(as_typed(rows, delimiter), encoding="utf-8-sig")

    figures = json.loads(txhound("evaluate", folder, "--backtest", "--json").out)

    medium, high = figures["levels"]["medium"], figures["levels"]["high"]
    assert (figures["attacks"], medium["caught"], high["recall"]["value"]) == (2, 1, 0.5)
    assert (medium["false_alarms"], high["false_alarms"]) == (1, 0)
    assert medium["false_alarms_per_million"]["value"] == pytest.approx(1e6 / 4)
    assert (figures["warned"], figures["median_lead_seconds"]) == (1, 2 * HOUR + 24)


def test_it_counts_the_listed_senders_and_contracts_that_were_accused(txhound, history):
    folder, rows = history
    (_, (caught, _), (missed, _)), unseen = rows, to_hex(address("any") + bytes(12))
    lines = [
        ("transaction_hash", "label", "sender", "incident"),
        (caught, "attack", *hexes("thief"), "the vault"),
        (missed, "attack", *hexes("sneak"), ""),
        (unseen, "benign", *hexes("unlisted"), ""),
        ("", "benign", "", *hexes("quiet pool")),
    ]
    folder.with_suffix(".csv").write_text("".join(",".join(line) + "\n" for line in lines))

    figures = json.loads(txhound("evaluate", folder, "--backtest", "--json").out)

    medium = figures["levels"]["medium"]
    assert figures["senders"] == {"attack": 2, "benign": 1}
    assert medium["senders_accused"] == {"attack": 1, "benign": 1}
    assert (figures["contracts"]["benign"], medium["contracts_named"]["benign"]) == (1, 0)
    assert medium["other_suspects"] == len({"unlisted", "tool of thief"})


def test_the_report_has_the_figures_in_words(txhound, history, tmp_path):
    folder, rows = history
    (listed := tmp_path / "attacks.csv").write_text(as_typed(rows))
    assert "50.0%" in txhound("evaluate", folder, "--backtest", "--labels", listed).out


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0x12,attack,", "is not a hash"),
        ("{},hack,", "is not one of"),
        ("{},attack,me", "not an address"),
    ],
)
def test_a_bad_row_is_named(txhound, history, row, cause):
    folder, _ = history
    text = "transaction_hash,label,sender\n" + row.format(to_hex(address("any") + bytes(12)))
    folder.with_suffix(".csv").write_text(text)

    refused = txhound("evaluate", folder, "--backtest")

    assert refused.code == 2
    assert cause in refused.err
    assert "row 2" in refused.err
