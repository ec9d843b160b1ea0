import json
import tomllib
from types import SimpleNamespace

import eth_abi
import pytest
from eth_hash.auto import keccak
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import ROOT
from tests.chains import address
from tests.library.labels.addresses import a_label
from tests.library.rules.events import USDT, EventChain, hexes, usdt
from tests.library.rules.running import (
    a_quiet_pipeline,
    assert_invariant,
    findings_of,
    signals_of,
)
from tests.pipelines import copied
from txhound.alerts.ocsf import replay_alert
from txhound.chain import events
from txhound.chain.addresses import to_hex
from txhound.chain.networks import BSC
from txhound.errors import InputError
from txhound.rules.own.conditions import compile_expression
from txhound.rules.own.tables import BatchTables
from txhound.rules.registry import configured

EXAMPLES = ROOT / "examples/rules.toml"
HOT, ANN = (to_hex(address(name)) for name in ("hot", "ann"))
WATCH = {"watch_groups": {"hot": {"addresses": {HOT: "Hot wallet"}}}}


def a_rule(**options):
    return {"rules": {"mine": {"on": "flows", "message": "{value_usd}", **options}}, **WATCH}


def an_event(canonical):
    return SimpleNamespace(topic=keccak(canonical.encode()))


def reasons(chain, **options):
    return [signal.reason for signal in signals_of(chain.records(), "mine", **a_rule(**options))]


@pytest.mark.slow
def test_each_example_fires_on_its_case_alone_and_in_any_batches():
    chain = EventChain().call("whale", USDT).token("whale", "ann", usdt(6e6), USDT)
    chain.call("whale", "fake").token("whale", "ann", usdt(6e6), "fake")
    for contract in ("hot", "other"):
        chain.call("ann", contract).log(contract, an_event("Paused(address)"), data=["ann"])
    for pause in (12, 12, 12, 12, 700, 12, 12, 12, 12):
        chain.later(pause).also_call("hot", "router", succeeded=False)
    for customer in ("ann", "bob", "ann", "ann"):
        chain.call("hot", customer, "", 30)
    rules = tomllib.loads(EXAMPLES.read_text())["rules"]

    signals = assert_invariant(chain.records(), rules=rules, **WATCH)

    assert [(it.detector, it.reason) for it in signals if it.detector in rules] == [
        ("large-stablecoin-payment", f"{to_hex(address('whale'))} sent 6,000,000 USDT to {ANN}."),
        ("paused", f"{HOT} was paused by {ANN}."),
        ("failing-sender", f"5 transactions of {HOT} failed within ten minutes."),
        ("one-customer-withdraws-much", f"{ANN} took $270,000 in 3 withdrawals within a day."),
    ]


def test_it_alerts_with_names_and_advice_survives_a_restart_and_is_closed_by_a_reorg():
    rule = a_rule(
        window_seconds=60,
        min_count=2,
        severity="Low",
        action="Call us.",
        message="{from_address} again",
    )
    chain = EventChain().call("hot", "ann", "", 1).call("hot", "ann", "", 2)
    records, first = chain.records(), a_quiet_pipeline(undo_blocks=8, **rule)
    assert first.process(records.between(0, chain.block - 1)).findings == []
    second = copied(first, a_quiet_pipeline(undo_blocks=8, **rule))

    (alert,) = map(replay_alert, second.process(records.after(chain.block - 1)).findings)
    second.rollback(chain.block - 1)
    replacing = EventChain(block=chain.block, time=chain.time).also_call("x", "y").records()
    (closure,) = map(replay_alert, second.process(replacing).findings)

    assert (alert["severity"], alert["finding_info"]["types"]) == ("Low", ["mine"])
    assert alert["finding_info"]["title"] == f'mine: {HOT} ("Hot wallet") again on Ethereum'
    assert (alert["unmapped"]["watched_groups"], alert["remediation"]) == (
        ["hot"],
        {"desc": "Call us."},
    )
    assert closure["unmapped"]["closure_reason"] == "reorg"


@pytest.mark.parametrize(
    "when",
    [
        f"TO_ADDRESS = {ANN}",
        f"to_address in ('0x{ANN[2:].upper()}', '0x{'1' * 40}')",
        "value > 1500000000000000000 and value < 100000000000000000000000000",
        "amount between 1.5 and 2_000 AND kind = 'coin' AND asset = 'ETH'",
        "to_listed",
        "to_group is null and not to_watched",
        "case when value_usd >= 6e3 then true else false end",
        f"starts_with(to_address, '{ANN[:8].upper()}')",
    ],
)
def test_a_condition_may_be_written_in_the_usual_ways(when):
    records = EventChain().call("bob", "hot", "", 1).call("bob", "ann", "", 2).records()

    signals = signals_of(records, "mine", labels=[a_label(ANN)], **a_rule(when=when))

    assert [signal.reason for signal in signals] == ["6,000."]


@pytest.mark.parametrize(
    ("when", "complaint"),
    [
        ("valeu_usd > 1", "character 1 .*Did you mean value_usd"),
        ("value_usd > ", "character 13 .the end.: a value is missing"),
        ("value_usd > 1 amount", "character 15 .*an operator is missing"),
        ("value_usd > 1 AND AND true", "character 19 .*a value is missing"),
        ("(value_usd > 1", "character 1 .*never closed"),
        ("symbol = 'USDT", "character 10 .*no closing quote"),
        ("symbol = USDT", "character 10 .*single quotes"),
        ("to_address = 0x" + "1" * 39, "character 14 .*is not an address"),
        ("value > avg(value)", "character 9 .*unknown function"),
        ("value IN (SELECT a FROM read_csv('x.csv'))", "character 11 .*unknown column"),
        ("value IN (read_parquet('x'))", "character 11 .*unknown function"),
        ("__import__('os')", "character 1 .*unknown function"),
        ("true; DROP TABLE x", "character 5 .*unknown symbol"),
        ("value_usd", "should be true or false"),
        ("symbol > 5", "cannot be evaluated"),
        ("(" * 5000 + "true" + ")" * 5000, "limit of 20 brackets"),
        ("1" + " + 1" * 5000 + " > 0", "200 operators"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_condition_is_refused_with_its_place(when, complaint):
    with pytest.raises(InputError, match=f"rules.mine.when: .*{complaint}"):
        configured(a_rule(when=when)["rules"])


_TOKENS = """value symbol to_watched 1 'a' null ( ) , - * = > and not in is like between
    case when then end pow -- /* ' select"""


@pytest.mark.slow
@settings(max_examples=400)
@given(st.lists(st.sampled_from(_TOKENS.split()), max_size=9))
def test_any_text_is_a_condition_or_a_plain_refusal(tokens):
    table = BatchTables.empty().flows()
    try:
        condition = compile_expression(" ".join(tokens), table, is_condition=True)
    except ValueError:
        return
    assert set(condition.meta.root_names()) <= {"value", "symbol", "to_watched"}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"on": "events"}, "event: goes with"),
        ({"on": "events", "event": "Paused(adress a)"}, "event: 'adress' is not an ABI type"),
        ({"min_count": 2}, "window_seconds: goes with"),
        ({"message": "{nothing}"}, "message: 'nothing' is none of"),
        ({"suspect": "value"}, "suspect: 'value' is none of"),
        ({"severity": "loud"}, "severity: should be one of"),
        ({"chains": ["moon"]}, "chains: 'moon' is not a chain"),
        ({"wehn": "true"}, "wehn: is not an option"),
    ],
)
def test_a_bad_option_is_named(options, complaint):
    with pytest.raises(InputError, match=f"rules.mine.{complaint}"):
        configured(a_rule(**options)["rules"])


def test_an_events_arguments_are_decoded_as_eth_abi_encodes_them():
    types = ["(uint8,bool)[2]", "int24", "string", "uint256[]", "bytes4", "bool"]
    data = eth_abi.encode(types, [[(1, True), (2, False)], -7, "a\nb", [1], b"abcd", True])
    event = an_event(f"Did(address,{','.join(types)})")
    signature = (
        "event Did(address indexed from, (uint8 a, bool b)[2] pairs, int24 tick, string text, "
        "uint[] ids, bytes4 tag, bool signer);"
    )
    chain = EventChain().call("bob", "c").log("c", event, ["ann"], data)
    chain.log("c", event, ["ann"], data[:40]).log("c", event, [], data)

    found = reasons(
        chain,
        on="events",
        event=signature,
        when=f"from = {ANN} and tick < 0",
        message="{tick} {text} {tag} {signer_argument}",
    )

    assert found == ["-7 a\\nb 0x61626364 True."]


def test_a_signature_that_marks_nothing_as_indexed_takes_the_topics_first():
    chain = EventChain().call("bob", "c").log("c", events.APPROVAL, ["ann", "bob"], [5])

    for signature, message in (
        ("Approval(address a, address b, uint c)", "{c}"),
        ("Approval(address,address,uint256)", "5"),
    ):
        assert reasons(chain, on="events", event=signature, message=message) == ["5."]


def test_a_rule_that_matches_everything_is_cut_short_in_each_block():
    chain = EventChain()
    for payer in range(50):
        chain.also_call(payer, "shop", "", 1)

    found = reasons(chain)

    assert (len(found), found[-1]) == (20, "3,000. The rule matched 30 more times in this block.")


def test_a_rule_runs_on_its_chains_and_never_accuses_a_watched_address():
    records = EventChain().call("ann", "hot", "", 1).records()
    rule = a_rule(suspect="to_address", chains="ethereum")

    (finding,) = findings_of(records, **rule)

    assert (finding.suspects, {*finding.watched}) == ([], hexes("hot"))
    assert findings_of(records, chain=BSC, **rule) == []


def test_the_commands_list_rules_and_try_one_on_a_file(txhound, tmp_path):
    header = "block_number,block_timestamp,hash,from_address,to_address,value"
    (path := tmp_path / "t.csv").write_text(
        f"{header}\n5,1700000000,0x{'7' * 64},{HOT},{ANN},{10**20}\n"
    )
    (config := tmp_path / "c.toml").write_text(
        f'[watch_groups.hot.addresses]\n{HOT} = "Hot"\n{EXAMPLES.read_text()}enabled = false\n'
    )
    name = "one-customer-withdraws-much"

    listed = txhound("rules", "list", "--config", config).out.splitlines()
    tried = txhound("rules", "test", name, path, "--config", config)
    as_json = txhound("rules", "test", name, path, "--config", config, "--json")

    assert [name, "off", "settings"] in [line.split()[:3] for line in listed]
    assert ["outflow", "on", "built"] in [line.split()[:3] for line in listed]
    assert tried.out.startswith(f"5  HIGH      0x{'7' * 64}  {ANN} took $300,000")
    assert "matched 1 time in 1 record" in tried.err
    assert json.loads(as_json.out)["unmapped"]["value_usd"] == 300_000
    assert txhound("rules", "test", "nothing", path).code == 2
