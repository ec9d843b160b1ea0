import pytest
from msgspec.structs import replace

from tests.chains import DAY, address
from tests.library.labels.addresses import a_label
from tests.library.rules.events import USDT, EventChain, hexes, usdt, with_role
from tests.library.rules.running import (
    a_quiet_pipeline,
    assert_invariant,
    findings_of,
    signals_of,
    still_open,
)
from tests.pipelines import copied, tiny_caches
from txhound.alerts.ocsf import replay_alert
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain.addresses import to_hex
from txhound.labels.label import LabelKind, Withdrawal

GROUP = to_hex(address("group"))
LISTED = [a_label(GROUP, source="ofac", name="EXAMPLE GROUP", category="sanction")]
WATCH = {"watch": [*hexes("ours")]}


def paying(*payments):
    chain = EventChain()
    for sender, recipient, coins in payments:
        chain.call(sender, recipient, "", coins)
    return chain


def sanctions(chain, labels=LISTED, **options):
    return signals_of(chain.records(), "sanctions", labels=labels, **WATCH, **options)


@pytest.mark.parametrize(
    ("payment", "severity", "role"),
    [
        (("ours", "group", 1e-9), Severity.CRITICAL, "funder"),
        (("group", "ours", 1e-9), Severity.HIGH, "service"),
        (("other", "group", 1e-9), Severity.MEDIUM, "funder"),
        (("group", "other", 5), Severity.MEDIUM, "suspect"),
        (("group", "other", 1e-9), Severity.LOW, "victim"),
    ],
)
def test_any_sum_counts_and_the_alert_names_the_entity_and_the_list(payment, severity, role):
    (finding,) = findings_of(paying(payment).records(), LISTED, **WATCH)

    alert = replay_alert(finding)
    listed, party = alert["resources"]
    assert (finding.severity, party["labels"]) == (severity, [role])
    assert (listed["name"], listed["data"]["lists"]) == ("EXAMPLE GROUP", ["ofac"])
    assert "EXAMPLE GROUP" in alert["finding_info"]["title"]
    assert "sanctions list ofac" in alert["message"]
    assert alert["finding_info"]["types"] == ["sanctions", "exposure"]


@pytest.mark.slow
def test_indirect_exposure_gives_its_share_and_hops_and_ends_at_a_watched_address():
    chain = paying(("group", "a", 10), ("honest", "a", 30), ("a", "ours", 20), ("ours", "user", 20))

    signals = assert_invariant(chain.records(), labels=LISTED, **WATCH)

    _, exposed = (signal for signal in signals if signal.detector == "sanctions")
    assert (exposed.severity, exposed.value_usd) == (Severity.HIGH, 15_000)
    assert "(2 hops)" in exposed.reason
    assert "25% of that sum, $15,000" in exposed.reason
    assert not hexes("ours", "user") & {it for signal in signals for it in signal.suspects}


def test_a_withdrawal_that_is_passed_on_to_a_sanctioned_address_is_told():
    _, ours = sanctions(paying(("ours", "customer", 10), ("customer", "group", 5)))

    assert (ours.kind, ours.severity, ours.value_usd) == ("payment-indirect", Severity.HIGH, 15_000)
    assert with_role(ours, Role.FUNDER) == hexes("ours")


def test_a_payment_through_a_contract_is_the_callers():
    chain = EventChain().call("ours", "router", coins=1).token("pool", "group", usdt(3000), USDT)

    (signal,) = sanctions(chain)

    assert (signal.severity, with_role(signal, Role.FUNDER)) == (Severity.HIGH, hexes("ours"))


def test_a_spoofed_or_empty_transfer_is_no_dealing():
    chain = EventChain().call("spammer", "fake").token("ours", "group", 10**20, "fake")

    assert sanctions(chain.call("spammer", USDT).token("ours", "group", 0, USDT)) == []


def test_dust_for_many_strangers_is_cut_short_but_never_for_a_watched_address():
    signals = sanctions(paying(*(("group", n, 1e-6) for n in range(60)), ("group", "ours", 1e-6)))

    assert [signal.severity for signal in signals] == [*[Severity.LOW] * 25, Severity.HIGH]


@pytest.mark.parametrize("caches", [{}, tiny_caches()], ids=["in memory", "on disk"])
def test_a_new_listing_looks_back_at_once_and_its_trails_go_on(caches):
    chain = paying(("ours", "group", 2), ("group", "a", 10), ("a", "ours", 4), ("x", "y", 1))
    listed_at = chain.later(30 * DAY).call("x", "y", "", 1).block
    records = chain.call("a", "ours", "", 6).records()
    earlier = a_quiet_pipeline(**WATCH, **caches)
    assert earlier.process(records.between(0, listed_at)).findings == []
    pipeline = copied(earlier, a_quiet_pipeline(**WATCH, **caches))

    (ours,) = (it for it in pipeline.relabel(LISTED) if it.watched)

    assert [(it.kind, it.value_usd) for it in ours.rule_signals] == [
        ("payment", 6000),
        ("receipt-indirect", 12_000),
    ]
    assert ours.severity is Severity.CRITICAL
    assert pipeline.relabel([replace(LISTED[0], name="RENAMED", changed_at_ms=9)]) == []
    (later,) = pipeline.process(records.after(listed_at)).findings
    assert (later.uid, later.rule_signals[-1].value_usd) == (ours.uid, 18_000)


def test_a_reorg_of_the_block_at_which_it_looked_back_does_not_close_the_finding():
    chain = paying(("ours", "group", 2), ("x", "y", 1))
    pipeline = a_quiet_pipeline(undo_blocks=8, **WATCH)
    pipeline.process(chain.records())
    findings = pipeline.relabel(LISTED)

    pipeline.rollback(chain.block - 1)
    findings += pipeline.process(chain.records().after(chain.block - 1)).findings

    assert [finding.severity for finding in still_open(findings)] == [Severity.CRITICAL]


def test_only_a_later_verdict_with_a_reason_and_an_end_overrides_a_sanction():
    chain = paying(("ours", "group", 1))
    listed = [replace(LISTED[0], recorded_at_ms=5)]
    full = {"note": "licence 12", "expires_at_ms": (chain.time + DAY) * 1000, "decided_at_ms": 6}

    def count(**changes):
        verdict = a_label(GROUP, kind=LabelKind.BENIGN, source="verdict", **(full | changes))
        return len(sanctions(chain, [*listed, verdict]))

    assert count() == 0
    assert [count(note=""), count(expires_at_ms=None), count(decided_at_ms=4)] == [1, 1, 1]
    assert count(expires_at_ms=1000) == len(sanctions(chain, allow=[GROUP])) == 1


def test_a_closure_says_who_decided_and_why_and_a_delisting_closes_too():
    end = {"expires_at_ms": 2**45, "decided_at_ms": 2**41}
    verdict = a_label(
        GROUP, kind=LabelKind.BENIGN, source="verdict", author="legal", note="licence 12", **end
    )
    delisted = replace(LISTED[0], withdrawal=Withdrawal(by_analyst=False), changed_at_ms=9)
    for label, decided in ((verdict, ("legal", "licence 12")), (delisted, ("", ""))):
        pipeline = a_quiet_pipeline(**WATCH)
        pipeline.relabel(LISTED)
        pipeline.process(paying(("ours", "group", 1)).records())

        (closure,) = map(replay_alert, pipeline.relabel([label]))

        assert (closure["unmapped"]["closed_by"], closure["unmapped"]["closure_note"]) == decided
        assert decided[1] in closure["message"]
        assert not closure["is_alert"]


def test_the_listing_of_a_watched_address_is_told_and_accuses_nobody():
    (finding,) = findings_of(paying(("group", "user", 5)).records(), LISTED, watch=[GROUP])

    assert (finding.severity, finding.suspects) == (Severity.CRITICAL, [])
