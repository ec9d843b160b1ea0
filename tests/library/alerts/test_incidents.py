"""How signals and flags become findings, and what labels do to them."""

from dataclasses import replace
from itertools import groupby

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chains import DAY, a_chain, a_phishing_chain, address
from tests.findings import BLOCK, TIMESTAMP, a_flag, a_signal, an_address
from tests.library.labels.addresses import a_label
from tests.library.rules.running import still_open
from tests.ocsf_schema import validate_ocsf
from tests.pipelines import a_pipeline, copied, findings_of, scored_batch
from txhound.alerts.alerter import Alerter
from txhound.alerts.finding import RevisionCause, finding_uid
from txhound.alerts.incident import MAX_SIGNALS, severity_of
from txhound.alerts.inputs import RuleOutput
from txhound.alerts.ocsf import to_ocsf
from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role
from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM
from txhound.labels.label import Withdrawal
from txhound.settings import Settings
from txhound_services.kafka.topics import MAX_MESSAGE_BYTES

INFO, LOW, MEDIUM, HIGH, CRITICAL = Severity
FUNDING, PREPARATION, EXPLOITATION, LAUNDERING = AttackPhase
DRAINER, OWNER = an_address("drainer"), an_address("owner")


@pytest.fixture(scope="module")
def an_alerter(fixed_bundle):
    def make(max_findings=100, **lists):
        lists = {name: list(map(address, names)) for name, names in lists.items()}
        settings = Settings(max_findings=max_findings, **lists)
        return Alerter(ETHEREUM, fixed_bundle, settings, undo_blocks=10**6)

    return make


def told(alerter, *signals):
    groups = [tuple(group) for _, group in groupby(signals, lambda it: it.block_number)]
    return alerter.process(scored_batch(rules=RuleOutput(groups)), BLOCK + 10**4)


def alert_of(finding):
    alert = to_ocsf(finding, detected_at_ms=1, replay=False)
    validate_ocsf(alert)
    return alert


def step(stage, severity, block, suspect="drainer", **changes):
    return a_signal(suspect, block=BLOCK + block, phase=stage, severity=severity, **changes)


def test_evidence_alone_raises_nothing_and_each_stage_then_adds_to_one_finding(an_alerter):
    alerter = an_alerter()
    assert told(alerter, step(FUNDING, INFO, 0, detector="mixer-funding")) == []

    findings = told(
        alerter, step(PREPARATION, INFO, 1), step(EXPLOITATION, LOW, 2), step(LAUNDERING, INFO, 3)
    )

    assert [(f.revision, f.severity) for f in findings] == [(1, LOW), (2, HIGH), (3, CRITICAL)]
    assert {f.uid for f in findings} == {finding_uid(ETHEREUM, "mixer-funding", DRAINER)}
    alert = alert_of(findings[-1])
    assert alert["unmapped"]["stages"] == list(AttackPhase)
    assert alert["finding_info"]["types"] == ["approval-drain", "mixer-funding"]
    assert [(it["uid"], it["labels"]) for it in alert["resources"]] == [
        (DRAINER, ["suspect"]),
        (OWNER, ["victim"]),
    ]


@pytest.mark.parametrize(
    ("flag", "signals", "watched", "severity"),
    [
        (MEDIUM, [], "", MEDIUM),
        (LOW, [], "suspect", MEDIUM),
        (MEDIUM, [], "suspect", HIGH),
        (None, [(PREPARATION, LOW)] * 40, "", LOW),
        (None, [(PREPARATION, LOW)], "owner", HIGH),
        (None, [(EXPLOITATION, HIGH)], "owner", CRITICAL),
        (None, [(FUNDING, INFO)], "owner", INFO),
        (MEDIUM, [(FUNDING, INFO), (PREPARATION, LOW), (LAUNDERING, LOW)], "", MEDIUM),
        (None, [(EXPLOITATION, HIGH), (None, MEDIUM)], "", HIGH),
        (None, [(EXPLOITATION, HIGH), (LAUNDERING, INFO)], "", CRITICAL),
    ],
)
def test_severity_follows_the_table(flag, signals, watched, severity):
    flags = [a_flag(severity=flag)] if flag else []

    assert (
        severity_of([*flags, *(step(*it, 0) for it in signals)], {an_address(watched)}) is severity
    )


def test_findings_that_come_to_share_a_tie_merge_into_the_older(an_alerter):
    alerter = an_alerter()
    older, newer = told(alerter, a_signal("one"), a_signal("two", block=BLOCK + 1))

    link = a_signal("two", block=BLOCK + 2, correlation_keys=(an_address("two"), an_address("one")))
    grown, closed = told(alerter, link)

    assert (grown.uid, len(grown.rule_signals), closed.uid) == (older.uid, 3, newer.uid)
    closure = alert_of(closed)
    assert (closure["activity_id"], closure["unmapped"]["closure_reason"]) == (3, "merged")
    assert closure["unmapped"]["merged_into"] == older.uid
    assert [f.uid for f in told(alerter, a_signal("two", block=BLOCK + 3))] == [older.uid]


def test_a_shared_victim_joins_nothing(an_alerter):
    assert len({f.uid for f in told(an_alerter(), a_signal("one"), a_signal("two"))}) == 2


def test_a_victim_of_one_signal_is_no_suspect_of_another(an_alerter):
    accusation = a_signal("owner", "other", BLOCK + 1, correlation_keys=(DRAINER,))

    *_, finding = told(an_alerter(), a_signal(), accusation)

    assert (finding.suspects, finding.parties[OWNER]) == ([DRAINER], [Role.VICTIM])


def test_a_benign_verdict_closes_the_finding_and_stops_repeats_until_withdrawn(an_alerter):
    alerter, verdict = an_alerter(), a_label(DRAINER, "benign", "verdict")
    (raised,) = told(alerter, a_signal())

    (closed,) = alerter.relabel([verdict])

    assert (closed.uid, alert_of(closed)["unmapped"]["closure_reason"]) == (raised.uid, "verdict")
    assert alerter.relabel([verdict]) == told(alerter, a_signal(block=BLOCK + 1)) == []
    withdrawal = {"withdrawal": Withdrawal(by_analyst=True), "decided_at_ms": 9}
    (reopened,) = alerter.relabel([msgspec.structs.replace(verdict, **withdrawal)])
    assert (reopened.revision, alert_of(reopened)["activity_id"]) == (3, 1)


def test_a_verdict_on_one_suspect_leaves_the_others(an_alerter):
    alerter = an_alerter()
    told(alerter, a_signal(), a_signal("mate", correlation_keys=(DRAINER,)))

    (updated,) = alerter.relabel([a_label(DRAINER, "benign", "verdict")])

    assert (updated.cause, updated.suspects) == (RevisionCause.RELABELLED, [an_address("mate")])


def test_a_suppression_expires_by_block_time(an_alerter):
    alerter, until = an_alerter(), (TIMESTAMP + DAY) * 1000
    (raised,) = told(alerter, a_signal())
    alerter.relabel([a_label(DRAINER, "benign", "verdict", expires_at_ms=until)])

    (reopened,) = told(alerter, a_signal(block=BLOCK + 7199), a_signal(block=BLOCK + 7200))

    assert (reopened.uid, reopened.cause, len(reopened.rule_signals)) == (
        raised.uid,
        RevisionCause.REOPENED,
        2,
    )


def test_a_model_alerts_again_once_its_suppression_has_expired(fixed_bundle):
    pipeline, records = a_pipeline(fixed_bundle), a_phishing_chain().records()
    first, *_ = findings_of(a_pipeline(fixed_bundle), records)
    findings_of(pipeline, records.between(0, first.block_number))
    until = (first.block_timestamp + 1) * 1000
    verdict = a_label(first.top_model_signal.suspect, "benign", "verdict", expires_at_ms=until)
    assert [f.cause for f in pipeline.relabel([verdict])] == [RevisionCause.CLEARED]

    again, *_ = findings_of(pipeline, records.after(first.block_number))

    assert (again.uid, again.cause) == (first.uid, RevisionCause.REOPENED)


@pytest.mark.parametrize("kind", ["service", "benign"])
def test_a_listed_service_or_allowed_address_is_never_a_suspect(an_alerter, kind):
    listed = an_alerter()
    listed.relabel([a_label(DRAINER, kind)])

    assert told(listed, a_signal()) == told(an_alerter(allow=["drainer"]), a_signal()) == []


def test_a_watched_victim_raises_the_severity_and_is_named(an_alerter):
    (finding,) = told(an_alerter(watch=["owner"]), step(PREPARATION, LOW, 0))

    assert (finding.severity, alert_of(finding)["unmapped"]["watched"]) == (HIGH, [OWNER])


def test_a_long_campaign_fits_a_message_and_keeps_its_gravest_signal(an_alerter):
    baits = [step(PREPARATION, LOW, 1 + n // 40, victim=n) for n in range(3 * MAX_SIGNALS)]

    *_, finding = told(an_alerter(), step(EXPLOITATION, CRITICAL, 0), *baits)

    assert (finding.severity, finding.omitted) == (CRITICAL, 2 * MAX_SIGNALS + 1)
    assert finding.signals[0].phase is EXPLOITATION
    assert len(msgspec.json.encode(alert_of(finding))) < MAX_MESSAGE_BYTES


@pytest.mark.parametrize(("others", "findings"), [(0, 1), (30, 2)])
def test_wallets_that_one_account_funded_are_one_finding_unless_it_funds_many(
    fixed_bundle, others, findings
):
    chain = a_chain(block=1, time=1_500_000_000)
    for name in (*range(others), "first", "second"):
        chain.pay("boss", name, 0.05).pay(name, name, 0, nonce=0)
    for number, name in enumerate(("first", "second"), start=1):
        start = {"block": number * 1000, "time": 1_500_000_000 + number * DAY}
        for row in a_phishing_chain(20, name, **start).rows["transactions"]:
            chain.rows["transactions"].append(row)

    standing = still_open(findings_of(a_pipeline(fixed_bundle), chain.records()))

    both = {an_address("first"), an_address("second")}
    flagged = [finding for finding in standing if both & set(finding.suspects)]
    assert len(flagged) == findings
    assert both <= {flag.suspect for finding in flagged for flag in finding.model_signals}
    if findings == 1:
        assert flagged[0].parties[to_hex(address("boss"))] == [Role.FUNDER]


@st.composite
def histories(draw):
    actors, block, signals = st.sampled_from("abcde"), 0, []
    for _ in range(draw(st.integers(1, 12))):
        block += draw(st.integers(0, 2))
        suspect, mates = draw(actors), draw(st.lists(actors, max_size=1))
        ties = tuple(map(an_address, [suspect, *mates]))
        grading = draw(st.sampled_from([*AttackPhase, None])), draw(st.sampled_from(Severity))
        signals.append(step(*grading, block, suspect, correlation_keys=ties))
    return signals


def contents(findings):
    return {f.uid: replace(f, revision=0, cause=RevisionCause.RAISED) for f in still_open(findings)}


@pytest.mark.slow
@given(histories(), histories(), st.integers(BLOCK - 1, BLOCK + 9), st.sampled_from([1, 100]))
def test_after_a_reorg_and_a_restart_the_open_findings_are_those_of_the_final_chain(
    an_alerter, first, second, fork, capacity
):
    kept = [signal for signal in first if signal.block_number <= fork]
    replacing = [signal for signal in second if signal.block_number > fork]
    alerter, restarted = an_alerter(capacity), an_alerter(capacity)
    sent = told(alerter, *first)

    alerter.rollback(fork)
    copied(alerter, restarted)
    sent += told(restarted, *replacing) + restarted.settle()

    assert contents(sent) == contents(told(an_alerter(), *kept, *replacing))
    for uid in {finding.uid for finding in sent}:
        revisions = [finding.revision for finding in sent if finding.uid == uid]
        assert revisions == list(range(1, len(revisions) + 1))


def test_withdrawing_the_label_that_a_finding_rests_on_closes_it(fixed_bundle):
    pipeline, label = a_pipeline(fixed_bundle), a_label(an_address("listed"))
    pipeline.relabel([label])
    (raised,) = findings_of(pipeline, a_chain().pay("listed", "mule", 5).records())

    withdrawal = {"withdrawal": Withdrawal(by_analyst=True), "decided_at_ms": 9}
    (closed,) = pipeline.relabel([msgspec.structs.replace(label, **withdrawal)])

    assert (raised.detectors, closed.uid, closed.cause) == (
        ["exposure"],
        raised.uid,
        RevisionCause.CLEARED,
    )
