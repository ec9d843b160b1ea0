import pytest

from tests.chains import a_chain, address
from tests.library.tokens.tokens import SUPPLY, ZERO, eager_for_tokens
from tests.pipelines import a_pipeline, findings_of
from txhound.analysis.explain import explain
from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM, NETWORKS

DOLLAR, NAMED = next(it for it in NETWORKS[ETHEREUM].assets.items() if it[1].is_fixed)
UNIT = 10**NAMED.decimals


def a_funded_launch(money=DOLLAR, chain=None, token="token"):
    """The creator opens a pool with $5,000, and six buyers pay $500 each, in two transfers."""
    chain, creator, pool = chain or a_chain(), f"creator of {token}", f"pool of {token}"
    chain.later().pay(creator, token, 0).token(ZERO, creator, SUPPLY, token)
    chain.later(300).pay(creator, "router", 0).token(creator, pool, SUPPLY // 2, token)
    chain.token(creator, pool, 5000 * UNIT, money)
    for buyer in (f"buyer {number} of {token}" for number in range(6)):
        chain.later(600).pay(buyer, "router", 0).token(buyer, pool, 500 * UNIT, money)
        chain.token(pool, buyer, SUPPLY // 2000, token).token(pool, buyer, SUPPLY // 2000, token)
    return chain


def pulled(chain, dollars=7200, token="token"):
    creator, pool = f"creator of {token}", f"pool of {token}"
    chain.later(3600).pay(creator, "router", 0).token(pool, creator, dollars * UNIT, DOLLAR)
    return chain.token(pool, creator, SUPPLY * 49 // 100, token)


def features_of(bundle, chain, rows=10**6):
    pipeline = a_pipeline(bundle)
    for batch in chain.records().split(rows):
        pipeline.process(batch)
    return explain(pipeline, address("token")).token.features


@pytest.mark.parametrize("rows", [1, 10**6])
def test_money_paid_with_a_token_is_counted_once(bundle, rows):
    features = features_of(bundle, pulled(a_funded_launch()), rows)

    expected = {"pool_peak_dollars": 8000, "pool_money_left": 0.1, "creator_gain": 2200}
    expected |= {"creator_stake": 0, "holders_stake": 3000}
    assert {name: features[name] for name in expected} == pytest.approx(expected)


def test_counterfeit_money_and_payments_in_other_transactions_do_not_count(bundle):
    chain = a_funded_launch(money="counterfeit")
    chain.pay("friend", DOLLAR, 0).token("friend", "pool of token", 900 * UNIT, DOLLAR)

    features = features_of(bundle, chain)

    assert features["pool_peak_dollars"] is None
    assert features["holders_stake"] == 0


def test_an_alert_gives_the_money_that_left_the_pool(bundle):
    pipeline, records = a_pipeline(eager_for_tokens(bundle)), pulled(a_funded_launch()).records()
    with pipeline.features.start(records.between(0, records.last_block - 1)):
        pass  # Unscored, so that the pull is its first alert.

    findings = findings_of(pipeline, records.between(records.last_block, records.last_block))

    (signal,) = (
        s for it in findings for s in it.signals if s.suspects == (to_hex(address("token")),)
    )
    assert signal.value_usd == pytest.approx(7200)
    assert signal.reasons[:2] == (
        "Its main pool has held up to $8,000, and has $800 left.",
        "Its creator has taken out $2,200 more than it was seen to put in.",
    )
