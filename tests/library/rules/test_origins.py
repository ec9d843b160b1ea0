import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chains import a_chain, address, blocks_of, chains, decoded
from tests.library.rules.events import USDT, usdt
from tests.library.rules.running import a_stage, findings_of, still_open
from tests.library.rules.test_approval_drain import approved

EVERYONE = [address(number) for number in range(9)]


def test_an_address_has_the_funder_or_creator_that_was_first_seen():
    chain = a_chain().pay("duster", "new", 1e-9).pay("boss", "new", 1).pay("other", "new", 1)
    chain.later().pay("new", None, 0, nonce=0, contract_address=address("made"))
    stage = a_stage()
    stage.process(decoded(chain.records()))

    new, made = stage.origins.each_at([address("new"), address("made")], [chain.block] * 2)

    assert (new.funder, new.is_plain, new.is_older) == (address("boss"), True, False)
    assert (made.creator, made.is_contract) == (address("new"), True)
    assert stage.origins.at(address("made"), chain.block - 1) is None


def is_service(chain, name):
    (stage := a_stage()).process(decoded(chain.records()))
    origin = stage.origins.at(address(name), chain.block)
    return bool(origin and origin.is_service)


def paid_by(payers, dollars):
    chain = a_chain()
    for payer in payers:
        chain.later().pay(payer, USDT, 0).token(payer, "it", usdt(dollars), USDT)
    return chain


def test_an_address_that_many_pay_is_a_service_though_it_only_holds_tokens():
    assert is_service(paid_by(range(80), 500), "it")
    assert not is_service(paid_by(range(80), 0.01), "it")
    assert not is_service(paid_by([1, 2, 3] * 30, 500), "it")


def test_one_accounts_transaction_through_many_pools_makes_no_hub_of_its_contract():
    chain = a_chain().pay("thief", "it", 0)
    for pool in range(80):
        chain.token(pool, "it", usdt(500), USDT).token("it", pool, usdt(400), USDT)
    (stage := a_stage()).process(decoded(chain.internal("it", "thief", 1).records()))
    assert not stage.origins.at(address("it"), chain.block).is_hub


def test_a_wallet_that_pays_only_one_exchange_is_its_deposit_wallet():
    chain = a_chain().pay("exchange", "customer", 1, nonce=9000)
    for _ in range(2):
        chain.later().pay("customer", "it", 1).later().pay("it", "exchange", 1)
    assert is_service(chain, "it")
    assert not is_service(chain.later().pay("it", "friend", 1), "it")


@pytest.mark.parametrize(
    ("nonce", "customers", "incidents"), [(0, 0, 1), (150, 0, 2), (None, 30, 2)]
)
def test_a_funder_joins_two_suspects_unless_it_acts_as_an_exchange(nonce, customers, incidents):
    chain = approved("one", USDT, owner="victim of one", nonce=40)
    approved("two", USDT, chain, owner="victim of two", nonce=40)
    for funded in (*range(customers), "one", "two"):
        chain.later().pay("funder", funded, 1, nonce=nonce)
    for thief in ("one", "two"):
        chain.call(thief, USDT, "23b872dd").token(f"victim of {thief}", thief, usdt(900), USDT)
    assert len(still_open(findings_of(chain.records()))) == incidents


@pytest.mark.slow
@given(chains(), st.sampled_from([2, 5, 100]))
def test_what_was_known_at_a_block_does_not_depend_on_the_batch(chain, capacity):
    records = chain.records()
    whole, pieces = a_stage(max_addresses=capacity), a_stage(max_addresses=capacity)
    whole.process(decoded(records))

    for block in blocks_of(records):
        pieces.process(decoded(records.between(block, block)))
        asked = EVERYONE, [block] * len(EVERYONE)
        assert whole.origins.each_at(*asked) == pieces.origins.each_at(*asked)
