import pytest
from msgspec.structs import replace

from txhound.chain.networks import BSC, ETHEREUM, NETWORKS
from txhound.errors import InputError
from txhound.models.manifest import Pin
from txhound.settings import Settings
from txhound_services.alerter.service import has_earned_promotion
from txhound_services.kafka.batches import ShadowCounts
from txhound_services.kafka.bundles import promotions, rollbacks
from txhound_services.kafka.raw import SwitchCause, UseBundle
from txhound_services.kafka.schedule import BundleSchedule, BundleSwitch

FIRST = BundleSchedule((BundleSwitch(0, Pin("a")),), "a", shipped=True)


def an_order(version, block=None, cause=SwitchCause.PROMOTION, shipped=False):
    order = UseBundle.of(ETHEREUM, Pin(version), cause, from_block=block)
    return replace(order, shipped=shipped, sent_at_ms=block or 0)


def after(*orders, schedule=FIRST, next_block=0):
    for order in orders:
        schedule = schedule if schedule.is_stale(order) else schedule.after(order, next_block)
    return schedule


def versions(schedule, *blocks):
    return "".join(schedule.at(block).bundle.version for block in blocks)


def test_a_switch_falls_at_its_block_or_at_the_next_if_that_has_passed():
    assert versions(after(an_order("b", 10)), 9, 10) == "ab"
    assert versions(after(an_order("b", 10), next_block=20), 10, 19, 20) == "aab"


def test_an_earlier_switch_cancels_one_that_is_still_due():
    schedule = after(an_order("b", 10), an_order("c", 5))

    assert (versions(schedule, 4, 5, 10), schedule.earlier) == ("acc", (Pin("a"),))


def test_rollbacks_go_ever_further_back_and_then_stop():
    schedule = after(an_order("b", 10), an_order("c", 20))

    for block in (30, 40):
        (pin,) = rollbacks({ETHEREUM: schedule}, None).values()
        schedule = after(an_order(pin.version, block, SwitchCause.ROLLBACK), schedule=schedule)

    assert versions(schedule, 20, 30, 40) == "cba"
    with pytest.raises(InputError, match="no earlier bundle"):
        rollbacks({ETHEREUM: schedule}, None)


def test_orders_with_no_chain_leave_unconcerned_chains_alone():
    schedules = {
        ETHEREUM: after(an_order("c", 20)).shadowing(Pin("d")),
        BSC: after(an_order("b", 10)),
    }

    assert rollbacks(schedules, None) == {ETHEREUM: Pin("a")}
    assert promotions(schedules, None, None, list(NETWORKS)) == {ETHEREUM: Pin("d")}
    assert promotions(schedules, Pin("d"), None, list(NETWORKS)) == {ETHEREUM: Pin("d")}
    assert list(promotions(schedules, Pin("e"), None, list(NETWORKS))) == list(NETWORKS)
    with pytest.raises(InputError, match="no candidate"):
        promotions(schedules, None, BSC, list(NETWORKS))


def test_an_upgrade_brings_its_bundle_unless_another_was_promoted():
    upgrade = an_order("new", cause=SwitchCause.CONFIGURED, shipped=True)

    assert versions(after(upgrade), 50) == "new"
    assert versions(after(an_order("b", 10), upgrade), 50) == "b"


def test_naming_another_model_overrules_a_promotion_but_only_once():
    restart = an_order("mine", cause=SwitchCause.CONFIGURED)

    assert versions(after(an_order("b", 10), restart), 50) == "mine"
    assert versions(after(restart, an_order("b", 10), restart), 50) == "b"


def test_an_automatic_promotion_that_is_sent_again_does_not_undo_a_rollback():
    automatic, shadowed = an_order("b", 10, SwitchCause.AUTOMATIC), FIRST.shadowing(Pin("b"))
    back = an_order("a", 20, SwitchCause.ROLLBACK)

    schedule = after(automatic, back, automatic, schedule=shadowed)

    assert (versions(schedule, 10, 20), schedule.candidate) == ("ba", None)


@pytest.mark.parametrize(
    ("tally", "scores", "earned"),
    [
        (ShadowCounts(100, active=10, candidate=10, both=5), 100, True),
        (ShadowCounts(100, active=10, candidate=10, both=5), None, False),
        (ShadowCounts(99, active=10, candidate=10, both=5), 100, False),
        (ShadowCounts(100, active=10, candidate=11, both=10), 100, False),
        (ShadowCounts(100, active=10, candidate=4, both=4), 100, False),
        (ShadowCounts(100, active=0, candidate=0, both=0), 100, False),
        (ShadowCounts(100, active=10, candidate=10, both=10, failures=1), 100, False),
    ],
)
def test_what_earns_an_automatic_promotion(tally, scores, earned):
    assert has_earned_promotion(tally, Settings(auto_promote_scores=scores)) is earned
