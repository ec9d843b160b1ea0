"""Address poisoning on real baits and payoffs."""

import csv
import json
from collections import Counter

import polars as pl
import pytest

from tests.chains import DAY, a_chain, address
from tests.library.rules.running import findings_of, signals_of, still_open
from txhound.alerts.severity import Severity
from txhound.chain.addresses import parse_address, to_hex

USDT = parse_address("0xdac17f958d2ee523a2206206994597c13d831ec7")


def rows_of(real_data, name):
    with (real_data / "samples/poisoning" / name).open() as file:
        return list(csv.DictReader(file))


def transfer(chain, signer, sender, recipient, units, token):
    chain.later().pay(signer, token, 0).token(sender, recipient, units, token)
    return chain.block


def bait(chain, sort, victim, lookalike, units, token):
    if sort == "dust":
        return transfer(chain, lookalike, lookalike, victim, units // 10**4 + 1, token)
    if sort == "zero":
        return transfer(chain, "operator", victim, lookalike, 0, token)
    return transfer(chain, "operator", victim, lookalike, units + 12_345, address("counterfeit"))


def found_in(chain, has_signers):
    if not has_signers:
        chain.rows["transactions"].clear()
    signals = signals_of(chain.records(), "address-poisoning")
    return {signal.block_number: signal for signal in signals}


def suspects_of(found):
    return {suspect for signal in found.values() for suspect in signal.suspects}


@pytest.mark.parametrize(("turn", "has_signers"), [(0, True), (1, False), (2, False)])
def test_real_payoffs_are_caught_at_the_bait_and_again_at_the_payment(real_data, turn, has_signers):
    chain, cases, innocent, small = a_chain(), [], set(), set()
    for number, row in enumerate(rows_of(real_data, "payoffs-ethereum.csv")):
        names = "topics_from_addr", "topics_to_addr", "intended_addr", "addr"
        victim, lookalike, payee, token = (parse_address(row[name]) for name in names)
        units, sort = int(float(row["value"])), ("zero", "dust", "fake")[(number + turn) % 3]
        transfer(chain, victim, victim, payee, units, token)
        baited = bait(chain, sort, victim, lookalike, units, token)
        cases.append((baited, transfer(chain, victim, victim, lookalike, units, token)))
        innocent |= {to_hex(victim), to_hex(payee)}
        if float(row["value_usd"]) < 20:
            small.add(chain.block)

    found = found_in(chain, has_signers)

    severities = {block: signal.severity for block, signal in found.items()}
    for step, blocks in zip(("bait", "payment"), zip(*cases, strict=True), strict=True):
        print(step, Counter(severities[block].name for block in blocks if block in severities))
    assert len(cases) == 1738
    assert sum(severities.get(baited) is Severity.LOW for baited, _ in cases) >= 1737
    are_right = [(severities.get(it) is Severity.CRITICAL) != (it in small) for _, it in cases]
    assert sum(are_right) >= 1730
    assert sum(severities.get(paid) is Severity.MEDIUM for paid in small) >= 0.9 * len(small)
    assert innocent.isdisjoint(suspects_of(found))


@pytest.mark.parametrize("has_signers", [True, False])
def test_real_baits_are_caught_after_their_real_delays(real_data, has_signers):
    rows, events = rows_of(real_data, "baits-ethereum.csv"), []
    for number, row in enumerate(rows):
        block = int(row["block_number"])
        events += [(block - int(row["block_distance"]), False, number), (block, True, number)]
    chain, baited, last = a_chain(), [], min(events)[0]
    for block, is_bait, number in sorted(events):
        row = rows[number]
        names = "victim", "attacker", "similar_norm"
        victim, lookalike, payee = (parse_address(row[name]) for name in names)
        chain.later(12 * (block - last))
        last = block
        if is_bait:
            baited.append(bait(chain, row["phishing_type"], victim, lookalike, 5 * 10**9, USDT))
        else:
            transfer(chain, victim, victim, payee, 5 * 10**9, USDT)

    found = found_in(chain, has_signers)

    assert max(int(row["block_distance"]) for row in rows) * 12 > 60 * DAY
    print("real baits", len(found.keys() & set(baited)), "of", len(baited))
    assert (len(baited), len(found.keys() & set(baited))) == (150, 148)
    innocent = {row[name] for row in rows for name in ("victim", "similar_norm")}
    assert innocent.isdisjoint(suspects_of(found))


def test_a_scan_of_real_logs_shows_the_baits_in_a_few_findings(real_data, txhound, tmp_path):
    (logs,) = (real_data / "samples/cryo").glob("*logs*")
    times = pl.col("block_number") * 12 + 1_477_000_000
    pl.read_parquet(logs).with_columns(timestamp=times).write_parquet(tmp_path / logs.name)
    rows = rows_of(real_data, "cryo-lookalikes.csv")

    alerts = poisoning_alerts(txhound, tmp_path)

    cited = {
        (it["data"]["transaction_hash"], it["data"]["to_address"])
        for alert in alerts
        for it in alert["evidences"]
    }
    suspects = with_role(alerts, "suspect")
    covered = [row for row in rows if (row["transaction_hash"], row["lookalike"]) in cited]
    print("in real logs", len(covered), "in", len({it["finding_info"]["uid"] for it in alerts}))
    assert (len(rows), len(covered)) == (285, 285)
    assert {row["lookalike"] for row in rows} <= suspects
    assert suspects.isdisjoint(row[name] for row in rows for name in ("victim", "impersonated"))
    assert {alert["severity"] for alert in alerts} == {"Low"}
    assert len({alert["finding_info"]["uid"] for alert in alerts}) <= 20


def test_a_real_receipt_of_counterfeit_logs_is_one_campaign(real_data):
    receipt = json.loads((real_data / "samples/rpc/ethereum-poisoning-receipt.json").read_text())
    receipt = receipt.get("result", receipt)
    logs = [
        (*(bytes.fromhex(it[-40:]) for it in log["topics"][1:]), log) for log in receipt["logs"]
    ]
    chain, innocent = a_chain(), set()
    for victim, lookalike, _ in logs:
        payee = lookalike[:2] + address(lookalike[:2].hex())[:16] + lookalike[-2:]
        transfer(chain, victim, victim, payee, 10**9, USDT)
        innocent |= {to_hex(victim), to_hex(payee)}
    chain.later().pay(parse_address(receipt["from"]), parse_address(receipt["to"]), 0)
    for victim, lookalike, log in logs:
        chain.token(victim, lookalike, int(log["data"], 16), parse_address(log["address"]))

    (finding,) = still_open(findings_of(chain.records()))

    assert (len(logs), len(finding.rule_signals)) == (61, 60)
    (vanity,) = {receipt["from"], *(to_hex(it) for _, it, _ in logs)} - set(finding.suspects)
    assert vanity.startswith("0x8888")
    assert innocent.isdisjoint(finding.suspects)


def poisoning_alerts(txhound, folder):
    txhound("scan", folder, "--alerts", folder / "alerts.out")
    alerts = map(json.loads, (folder / "alerts.out").read_text().splitlines())
    return [alert for alert in alerts if "address-poisoning" in alert["finding_info"]["types"]]


def with_role(alerts, role):
    return {it["uid"] for alert in alerts for it in alert["resources"] if role in it["labels"]}
