import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import DAY, HOUR, a_chain, address, chains, decoded
from tests.library.wallets import twin
from tests.library.wallets.running import a_stage, after, features_of
from tests.pipelines import records_of
from txhound.chain.columns import address_words, addresses_of
from txhound.wallets.features import WALLET_FEATURES
from txhound.wallets.kernel import significant_digits
from txhound.wallets.layout import FANOUT, SKETCH_SIZE
from txhound.wallets.sketch import fingerprint


@pytest.mark.slow
@settings(max_examples=80)
@given(chains())
def test_every_feature_equals_its_plain_python_twin(chain):
    stage, expected = after(chain), twin.replay(chain.rows)

    assert set(addresses_of(records_of(stage))) == expected.keys()
    for wallet_address, wallet in expected.items():
        actual = features_of(stage, wallet_address)
        wanted = twin.features(wallet) | twin.neighbour_features(wallet)
        # Rounding down a single-precision balance can land one step lower.
        assert actual.pop("balance") == pytest.approx(wanted.pop("balance"), rel=1e-4, abs=0.011)
        assert actual == pytest.approx(wanted, rel=2e-3, abs=1e-3, nan_ok=True)


@pytest.mark.slow
@settings(max_examples=60)
@given(chains(most_blocks=60))
def test_neighbour_lists_equal_their_plain_python_twin(chain):
    stage = after(chain)

    for wallet_address, wallet in twin.replay(chain.rows).items():
        (record,) = stage.lookup(wallet_address)
        listed = record["neighbours"][: record["neighbour_count"]]
        assert addresses_of(listed) == [entry.address for entry in wallet.neighbours]
        for actual, wanted in zip(listed, wallet.neighbours, strict=True):
            assert int.from_bytes(actual["evidence_wei"].tobytes()) == wanted.largest_wei
            for field in ("paid_in", "paid_out", "profile", "second_hop", "second_hop_weight"):
                assert actual[field] == pytest.approx(getattr(wanted, field), rel=1e-4, abs=1e-5)


@pytest.mark.slow
@given(chains(wallets=4, most_blocks=60))
def test_milestones_equal_their_plain_python_twin(chain):
    stage, due, captured, scored = a_stage(), set(), set(), {}

    for batch in chain.records().split(1):
        captured |= {(batch.last_block, a) for a in addresses_of(stage.process(decoded(batch)))}
        for name, wallet in zip(addresses_of(records_of(stage)), records_of(stage), strict=True):
            incoming, outgoing = wallet["incoming"], wallet["outgoing"]
            activity, turnover = wallet["activity"], incoming["total"] + outgoing["total"]
            was_active, had_turned = scored.get(name, (0, 0))
            mostly_called = wallet["calls_in"] > incoming["count"] / 2
            if (
                incoming["count"] + outgoing["count"] >= 3
                and wallet["active_blocks"] >= 2
                and (wallet["signed"] or not (wallet["ran_code"] or mostly_called))
                and (activity >= 1.15 * was_active or turnover >= 1.3 * float(had_turned))
            ):
                scored[name] = activity, np.float32(turnover)
                due.add((batch.last_block, name))

    assert captured == due


def test_the_papers_four_features_have_the_values_worked_out_by_hand():
    chain = a_chain().pay("ann", "bob", 1).later(HOUR).pay("ann", "cat", 2, gas_used=63_000)
    chain.later(DAY).pay("bob", "ann", 50).later(HOUR).pay("ann", "bob", 6)

    features = features_of(after(chain), "ann")

    assert features["mean_sent"] == 3
    assert features["mean_gas"] == 35_000
    assert features["mean_send_interval"] == (DAY + 2 * HOUR) / 2
    assert features["transactions_sent"] == 3


@pytest.mark.parametrize("senders", [1, SKETCH_SIZE, SKETCH_SIZE + 1, 300, 5000])
def test_distinct_senders_are_exact_at_first_and_then_the_sketchs_estimate(senders):
    chain = a_chain()
    for sender in [*range(senders), *range(senders)]:
        chain.pay(sender, "hub", 1)
    prints = sorted(fingerprint(address_words([address(s)])[0]) for s in range(senders))

    stage = after(chain, max_addresses=10_000)

    counted = features_of(stage, "hub")["distinct_senders"]
    if senders <= SKETCH_SIZE:
        assert counted == senders
    else:
        estimate = (SKETCH_SIZE - 1) * 2**32 / (prints[SKETCH_SIZE - 1] + 1)
        assert counted == pytest.approx(max(estimate, SKETCH_SIZE + 1))
        assert senders / 2 < counted < senders * 2
    assert stage.lookup(address("hub"))[0]["neighbour_count"] == min(senders, FANOUT)


@given(st.integers(1, 10**11), st.integers(-3, 3))
def test_significant_digits_are_those_of_the_decimal_amount(digits, exponent):
    amount = Decimal(f"0.{digits}").scaleb(exponent + 1).normalize()

    assert significant_digits(float(amount)) == min(len(amount.as_tuple().digits), 9)


def test_the_largest_possible_amount_and_a_clock_that_steps_back_leave_features_sane():
    chain = a_chain().pay("a", "b", 1).later(-500).pay("a", "b", Decimal(2**255) / 10**18)
    chain.later(10**9).pay("b", "a", Decimal(2**255) / 10**18).later().pay("a", "b", 1)

    for name in "ab":
        features = features_of(after(chain), name)
        assert features.keys() == WALLET_FEATURES.keys()
        assert all(math.isnan(value) or 0 <= value < math.inf for value in features.values())
