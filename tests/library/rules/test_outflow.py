import random
from collections import Counter

import pytest

from tests.chains import DAY, HOUR, address
from tests.library.labels.addresses import a_label
from tests.library.rules.events import USDT, WETH, EventChain, hexes, usdt, with_role
from tests.library.rules.running import assert_invariant, findings_of, signals_of, still_open
from txhound.alerts.ocsf import replay_alert
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain import events
from txhound.chain.addresses import to_hex
from txhound.chain.delegations import Authorization, pack_authorizations
from txhound.sources.history import read_history

TREASURY = to_hex(address("treasury"))
UNLIMITED = 2**256 - 1


def groups(**limits):
    hot = {"addresses": {to_hex(address("hot")): "Hot wallet"}}
    return {"watch_groups": {"Cold": {"addresses": {TREASURY: "Main"}, **limits}, "hot": hot}}


def a_month(seed=0, payee=lambda day: f"vendor {day % 3}"):
    """The treasury pays 2 to 20 coins a day, and tops up its hot wallet with far more."""
    chain, draw = EventChain().call("investor", "treasury", "", 20_000), random.Random(seed)
    for day in range(30):
        chain.later(DAY).call("treasury", payee(day), "", round(draw.uniform(2, 20), 3))
        if day % 7 == 0:
            chain.call("treasury", "hot", "", 1000)
    return chain.later(DAY)


def outflows(chain, labels=(), **limits):
    return signals_of(chain.records(), "outflow", labels=labels, **groups(**limits))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("payee", [lambda day: f"vendor {day % 3}", lambda day: f"vendor {day}"])
def test_a_month_of_habit_raises_nothing(seed, payee):
    assert outflows(a_month(seed, payee)) == []


@pytest.mark.slow
def test_an_emptied_treasury_is_one_critical_finding_with_its_name_and_dollars():
    chain = a_month().call("treasury", "thief", "", 0.01).call("treasury", "thief", "", 14_000)
    records = chain.call("thief", "mule", "", 13_000).records()

    (finding,) = still_open(findings_of(records, **groups()))

    alert = replay_alert(finding)
    assert (alert["severity"], alert["finding_info"]["types"]) == (
        "Critical",
        ["outflow", "laundering"],
    )
    assert f'$42,000,000 from {TREASURY} ("Main")' in alert["finding_info"]["title"]
    assert (alert["unmapped"]["value_usd"], alert["unmapped"]["watched_groups"]) == (42e6, ["cold"])
    assert with_role(finding, Role.VICTIM) == hexes("treasury")
    assert with_role(finding, Role.SUSPECT) == hexes("thief", "mule")
    assert_invariant(records, **groups())


@pytest.mark.parametrize(
    ("payee", "coins", "severities"),
    [
        ("new", 50, []),
        ("new", 150, [Severity.HIGH]),
        ("vendor 1", 150, []),
        ("vendor 1", 300, [Severity.MEDIUM]),
        ("vendor 1", 3000, [Severity.HIGH]),
        ("hot", 15_000, []),
    ],
)
def test_a_new_counterparty_makes_a_smaller_excess_count(payee, coins, severities):
    signals = outflows(a_month().call("treasury", payee, "", coins))

    assert [signal.severity for signal in signals] == severities
    assert all(it.suspects == tuple(hexes(payee) & hexes("new")) for it in signals)


@pytest.mark.parametrize("nonce", [0, 5000])
def test_a_vast_sum_needs_no_habit(nonce):
    (signal,) = outflows(EventChain().call("treasury", "new", "", 99_000, nonce=nonce))

    assert (signal.severity, signal.value_usd) == (Severity.HIGH, 297e6)
    assert outflows(EventChain().call("treasury", "new", "", 99, nonce=nonce)) == []


@pytest.mark.parametrize(("wait", "count"), [(10 * DAY, 1), (DAY, 0)])
def test_savings_that_are_emptied_alert_and_money_that_passes_through_does_not(wait, count):
    chain = EventChain().call("payer", "treasury", "", 50).later(wait)

    assert len(outflows(chain.call("treasury", "new", "", 49.9))) == count


@pytest.mark.parametrize(("pause", "kind"), [(60, "hour"), (2 * HOUR, "day")])
def test_usual_sums_in_unusual_number_add_up(pause, kind):
    chain = a_month()
    for _ in range(11):
        chain.later(pause).call("treasury", "thief", "", 19)

    signals = outflows(chain)

    assert (signals[0].kind, signals[0].severity) == (kind, Severity.HIGH)
    assert signals[0].value_usd > 100 * 3000
    assert len(signals[0].evidence) > 1


def test_a_thief_cannot_teach_the_habit_by_growing_its_sums():
    chain = a_month()
    for step in range(1, 6):
        chain.call("treasury", "thief", "", 15 * 3**step)

    first, *_ = outflows(chain)

    assert (first.kind, first.severity, first.value_usd) == ("hour", Severity.HIGH, 180 * 3000)


def test_a_habit_of_millions_alerts_only_on_its_first_payment():
    chain = EventChain()
    for _ in range(30):
        chain.later(DAY).call("treasury", "custodian", "", 600)

    assert [signal.block_number for signal in outflows(chain)] == [1002]


def test_a_theft_does_not_become_the_habit():
    chain = a_month().call("treasury", "thief", "", 9000).later(3 * DAY)

    first, second = outflows(chain.call("treasury", "another", "", 5000))

    assert second.severity is Severity.HIGH
    assert first.subject != second.subject


def test_a_swap_a_wrapping_and_a_spoofed_transfer_are_no_outflows():
    chain = (
        a_month().call("treasury", "router", coins=5000).token("pool", "treasury", usdt(15e6), USDT)
    )
    chain.call("treasury", WETH, coins=5000).call("spammer", "fake")
    for token in range(5):
        chain.token("treasury", "new", 10**30, f"fake {token}")

    assert outflows(chain) == []
    assert outflows(chain.call("treasury", USDT).token("treasury", "new", usdt(15e6), USDT))


def test_many_assets_leaving_at_once_alert_though_no_sum_is_unusual():
    chain = a_month().call("treasury", "thief", "", 5)
    for token in ("one", "two"):
        chain.call("treasury", token).token("treasury", "thief", 10**20, token)

    (signal,) = outflows(chain)

    assert (signal.kind, signal.severity) == ("assets", Severity.HIGH)


@pytest.mark.parametrize("span", ["payment", "hour", "day"])
def test_a_groups_limit_holds_from_the_first_payment(span):
    def paying(*sums):
        chain = EventChain()
        for coins in sums:
            chain.call("treasury", "vendor", "", coins).call("hot", "vendor", "", coins)
        return outflows(chain, **{f"max_{span}_dollars": 5000})

    (signal,) = paying(2) if span == "payment" else paying(1, 1)

    assert (signal.kind, signal.severity) == (span, Severity.HIGH)
    assert "limit of $5,000" in signal.reason
    assert paying(1) == []


def approving(chain, spender, units=UNLIMITED, token=USDT, sender="treasury"):
    return chain.call(sender, token).log(token, events.APPROVAL, ["treasury", spender], [units])


def test_an_approval_of_a_stranger_alerts_once_and_one_of_an_old_contract_does_not():
    chain = a_month().call("user", "router").log("router", events.SYNC, data=[1, 1])
    chain.call("plain", "anyone").create("maker", "fresh")
    for spender in ("router", "hot", "plain", "plain", "fresh", "unseen"):
        approving(chain, spender)
    approving(approving(chain, "small", usdt(100)), "forged", token="fake", sender="spammer")

    signals = outflows(chain)

    assert [{*it.suspects} for it in signals] == [hexes("plain"), hexes("fresh"), hexes("unseen")]
    assert {(it.kind, it.severity) for it in signals} == {("approval", Severity.HIGH)}
    (listed,) = outflows(approving(EventChain(), "x"), labels=[a_label(*hexes("x"))])
    assert listed.severity is Severity.CRITICAL


@pytest.mark.parametrize(("delegate", "count"), [("code", 1), (bytes(20), 0), ("hot", 0)])
def test_a_delegation_alerts_unless_it_is_ended_or_to_ones_own_contract(delegate, count):
    signed = pack_authorizations([Authorization(address("treasury"), address(delegate), 0)])

    signals = outflows(EventChain().call("anyone", "treasury", authorizations=signed))

    assert [(it.kind, it.severity) for it in signals] == [("delegation", Severity.HIGH)] * count


@pytest.mark.parametrize("run", ["2017-03-16", "2017-03-29"])
def test_the_busiest_accounts_of_real_blocks_page_at_most_once_a_day(real_data, run):
    records = read_history([real_data / f"traffic/ethereum-run-{run}"]).records
    senders = Counter(records.transactions["from_address"].to_pylist())
    times = records.transactions["block_timestamp"].to_numpy()

    findings = findings_of(records, watch=[sender for sender, _ in senders.most_common(20)])

    print(run, Counter(it.severity.name for it in still_open(findings) if it.watched))
    paged = {finding.uid for finding in findings if finding.severity >= Severity.HIGH}
    assert len(paged) <= (times[-1] - times[0]) / DAY
    assert not any({*finding.watched} & {*finding.suspects} for finding in findings)
