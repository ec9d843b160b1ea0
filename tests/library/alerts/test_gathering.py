"""News is sent at once, other growth is gathered, and no suspect goes unnamed."""

from itertools import groupby

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import DAY, HOUR, a_chain, a_phishing_chain, address
from tests.findings import BLOCK, TIMESTAMP, a_signal, an_address
from tests.library.rules.running import a_quiet_pipeline
from tests.library.rules.test_poisoning import OPERATOR, USDT, like
from tests.pipelines import a_pipeline, copied, eager, findings_of, scored_batch
from txhound.alerts.alerter import Alerter
from txhound.alerts.incident import MAX_MODEL_SIGNALS
from txhound.alerts.inputs import RuleOutput
from txhound.alerts.ocsf import to_ocsf
from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase
from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM
from txhound.settings import Settings
from txhound.state.clock import TICK


@pytest.fixture(scope="module")
def an_alerter(fixed_bundle):
    return lambda **changes: Alerter(ETHEREUM, fixed_bundle, Settings(**changes), undo_blocks=10**6)


def bait(name, block, campaigns="a", **changes):
    own = {"phase": AttackPhase.PREPARATION, "severity": Severity.LOW, "victim": f"prey of {name}"}
    return a_signal(name, block=BLOCK + block, correlation_keys=tuple(campaigns), **own | changes)


def told(alerter, *signals, until=None):
    """As one batch, which ends with the last signal's block or with `until`."""
    groups = [tuple(group) for _, group in groupby(signals, lambda it: it.block_number)]
    last = signals[-1].block_number if until is None else BLOCK + until
    blocks = sorted({last, *(signal.block_number for signal in signals)})
    ticks = np.array([(block, TIMESTAMP + 12 * (block - BLOCK)) for block in blocks], TICK)
    return alerter.process(scored_batch(rules=RuleOutput(groups, ticks=ticks)), last)


def alert_of(finding):
    return to_ocsf(finding, detected_at_ms=1, replay=False)


def named_by(findings):
    """The suspects that a consumer reads in alerts that close nothing."""
    alerts = [alert_of(finding) for finding in findings if not finding.cause.closes]
    return {it["uid"] for alert in alerts for it in alert["resources"] if "suspect" in it["labels"]}


@pytest.mark.parametrize(
    "news",
    [
        {"campaigns": "b"},
        {"severity": Severity.MEDIUM},
        {"phase": AttackPhase.FUNDING},
        {"detector": "laundering"},
        {"victim": "watched"},
    ],
    ids=["finding", "severity", "phase", "detector", "watched address"],
)
def test_news_is_sent_at_once(an_alerter, news):
    alerter = an_alerter(watch=[address("watched")])
    assert len(told(alerter, bait("first", 0), bait("second", 1))) == 1

    (finding,) = told(alerter, bait("news", 2, **news))

    assert an_address("news") in finding.suspects


def test_a_watched_address_is_news_even_where_the_severity_cannot_rise(an_alerter):
    alerter = an_alerter(watch=[address("watched")])
    signals = [bait(n, n, severity=Severity.CRITICAL, victim="watched") for n in range(3)]

    assert [finding.revision for finding in told(alerter, *signals)] == [1, 2, 3]


@pytest.mark.parametrize(("severity", "wait_blocks"), [(Severity.LOW, 50), (Severity.HIGH, 5)])
def test_other_growth_is_sent_once_when_its_time_comes(an_alerter, severity, wait_blocks):
    alerter = an_alerter()
    (first,) = told(alerter, *(bait(n, n, severity=severity) for n in range(4)))
    assert told(alerter, until=wait_blocks - 1) == []

    (second,) = told(alerter, until=wait_blocks)

    assert (second.uid, second.revision, len(second.suspects)) == (first.uid, 2, 4)
    assert told(alerter, until=10**5) == alerter.flush() == []
    assert len(told(alerter, bait("after a lull", 10**5 + 1, severity=severity))) == 1


def test_gathered_growth_outlasts_a_restart_and_is_sent_at_the_end_of_input(an_alerter):
    alerter = an_alerter(max_findings=1)
    told(alerter, *(bait(f"{key} {n}", n, key) for n in range(2) for key in "abc"))

    findings = copied(alerter, an_alerter(max_findings=1)).flush()

    assert [(finding.revision, len(finding.suspects)) for finding in findings] == [(2, 2)] * 3


def daily_thefts(days):
    return [bait("drainer", 7200 * day, victim=day, severity=Severity.HIGH) for day in range(days)]


@pytest.mark.slow
def test_a_known_suspects_daily_victims_make_few_revisions_that_name_them_all(an_alerter):
    alerter, thefts = an_alerter(), daily_thefts(300)

    sent = told(alerter, *thefts) + alerter.flush()

    assert len(sent) <= 25
    assert {signal for finding in sent for signal in finding.rule_signals} == set(thefts)


def test_a_new_suspect_does_not_wait_with_a_known_ones_victims(an_alerter):
    alerter, thefts = an_alerter(), daily_thefts(100)
    last_sent = told(alerter, *thefts)[-1]
    assert last_sent.block_number < thefts[-1].block_number

    (finding,) = told(alerter, bait("accomplice", 7200 * 99 + 1, severity=Severity.HIGH))

    assert an_address("accomplice") in finding.suspects


def test_with_gathering_off_every_block_is_sent(an_alerter):
    assert len(told(an_alerter(gather_seconds=0), *(bait(n, n) for n in range(4)))) == 4


@st.composite
def campaigns(draw, start=0, name="bait"):
    """Bursts of baits, long enough to overflow a finding, some of which join two campaigns."""
    signals, block = [], start
    for _ in range(draw(st.integers(2, 7))):
        keys = draw(st.sampled_from(["a", "a", "b", "b", "c", "ab", "bc"]))
        for _ in range(draw(st.sampled_from([1, 2, 6]))):
            block += draw(st.sampled_from([1, 1, 1, 90, 3000]))
            count = draw(st.sampled_from([1, 30, 50]))
            signals += [bait(f"{name} {block} {n}", block, keys) for n in range(count)]
    return signals


@pytest.mark.slow
@settings(max_examples=12)
@given(campaigns())
def test_neither_batch_size_nor_cache_size_changes_what_is_gathered(an_alerter, signals):
    whole, pieces = an_alerter(), an_alerter(max_findings=1)
    blocks = [list(own) for _, own in groupby(signals, lambda it: it.block_number)]

    sent = [finding for block in blocks for finding in told(pieces, *block)] + pieces.flush()

    assert sent == told(whole, *signals) + whole.flush()


@pytest.mark.slow
@settings(max_examples=15)
@given(campaigns(), st.data())
def test_every_suspect_is_named_through_merges_a_reorg_and_a_restart(an_alerter, first, data):
    fork = data.draw(st.sampled_from(first)).block_number
    second = data.draw(campaigns(fork - BLOCK, "other"))
    alerter = an_alerter(max_findings=2)
    sent = told(alerter, *first)

    alerter.rollback(fork)
    alerter = copied(alerter, an_alerter(max_findings=2))
    sent += told(alerter, second[0]) + alerter.settle()
    sent += told(alerter, *second[1:]) + alerter.flush()

    final = [*(signal for signal in first if signal.block_number <= fork), *second]
    assert {signal.suspects[0] for signal in final} <= named_by(sent)


def test_growth_that_was_gathered_before_a_merge_is_named_by_an_open_finding(an_alerter):
    alerter = an_alerter()
    signals = [bait(f"{key} {n}", 1 + n // 5, key) for n in range(100) for key in "ab"]
    # The newer finding's baits are too old by then for the older finding to keep them all.
    first = [bait("first a", -1, "a"), bait("first b", 0, "b")]
    sent = told(alerter, *first, *signals, bait("link", 21, "ab", block_timestamp=TIMESTAMP + HOUR))

    assert {signal.suspects[0] for signal in signals} <= named_by(sent + alerter.flush())


@pytest.mark.slow
def test_every_wallet_is_named_though_a_finding_holds_few_model_signals(fixed_bundle, monkeypatch):
    monkeypatch.setattr("txhound.alerts.inputs.Ancestry.of", lambda *_: (an_address("boss"),))
    chain, thieves = a_chain(), [f"thief {n}" for n in range(3 * MAX_MODEL_SIGNALS)]
    for number, thief in enumerate(thieves):
        rows = a_phishing_chain(9, thief, block=2000 + 10 * number).rows["transactions"]
        chain.rows["transactions"] += [
            row | {"block_timestamp": chain.time + row["block_number"]} for row in rows
        ]
    gathering, plain = (a_pipeline(eager(fixed_bundle), gather_seconds=it) for it in (60, 0))

    sent = findings_of(gathering, chain.records()) + gathering.alerter.flush()

    every = findings_of(plain, chain.records())
    assert len({finding.uid for finding in sent}) == 1
    assert len(sent) < len(every) / 4
    assert named_by(sent) == named_by(every) >= set(map(an_address, thieves))


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [HOUR, 30 * DAY], ids=["an hour", "30 days"])
def test_a_campaign_costs_at_most_4_kb_of_alerts_a_bait(seconds):
    count, chain, pipeline = 5000, a_chain(), a_quiet_pipeline()
    fakes = [like(address(f"payee {n}"), first=7, last=7) for n in range(count)]
    for victim in range(count):
        chain.pay(victim, f"payee {victim}", 1)
    start = chain.time
    for victim, fake in enumerate(fakes):
        if (blocks := (start + victim * seconds // count - chain.time) // 12 + 1) > 0:
            chain.later(12 * blocks, blocks)
        chain.pay(OPERATOR, USDT, 0).token(victim, fake, 0, USDT)

    sent = findings_of(pipeline, chain.records()) + pipeline.alerter.flush()

    assert named_by(sent) >= set(map(to_hex, fakes))
    size = sum(len(msgspec.json.encode(alert_of(finding))) for finding in sent)
    assert size <= 4000 * count
