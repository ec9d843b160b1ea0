import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chains import DAY, a_chain, a_phishing_chain, address, chains, decoded, wei
from tests.library.rules.events import USDT, WETH, usdt
from tests.library.wallets.running import a_stage, after, contents, features_of
from tests.pipelines import records_of
from txhound.chain.columns import addresses_of
from txhound.chain.delegations import Authorization, pack_authorizations
from txhound.chain.networks import BSC
from txhound.wallets.kernel import is_contract

SPOOFS = {
    "zero value": lambda chain, target: chain.pay("spoofer", target, 0),
    "dust": lambda chain, target: chain.pay("spoofer", target, 0.001),
    "failed fortune": lambda chain, target: chain.pay("spoofer", target, 900, succeeded=False),
    "call": lambda chain, target: chain.pay("spoofer", target, 1e-6, selector=b"\1\2\3\4"),
    "internal dust": lambda c, target: c.pay("spoofer", "sprayer", 0).internal(
        "sprayer", target, 1e-9
    ),
    "forged sender": lambda c, target: c.pay("spoofer", "token", 0).token(target, "twin", 10**21),
    "airdrop": lambda c, target: c.pay("spoofer", "token", 0).token("spoofer", target, 10**21),
    "real tokens of no value": lambda c, target: c.pay("spoofer", USDT, 0).token(
        target, "twin", 0, USDT
    ),
    "real dust": lambda c, target: c.pay("spoofer", USDT, 0).token(
        "spoofer", target, usdt(2), USDT
    ),
    "unknown signer": lambda chain, target: chain.token(target, "twin", 10**21),
}


@given(chains(), st.lists(st.tuples(st.sampled_from(list(SPOOFS)), st.integers(0, 8)), min_size=1))
def test_dust_and_spoofed_transfers_change_nothing_about_their_target(chain, spoofs):
    targets = [address(number) for number in range(9)]
    before = after(chain)
    for spoof, target in spoofs:
        SPOOFS[spoof](chain.later(DAY), target)

    spoofed = after(chain)

    for target in targets:
        assert contents(spoofed.lookup(target)) == contents(before.lookup(target))


def test_dust_counts_against_its_sender():
    stage = after(a_chain().pay("spoofer", "a", 1e-6).pay("spoofer", "b", 1))

    assert features_of(stage, "spoofer")["dust_share"] == 0.5


def test_one_wei_above_dust_is_a_payment():
    stage = after(a_chain().pay("a", "b", "0.001000000000000001"))

    assert features_of(stage, "b")["payments_in"] == 1


def test_token_transfers_count_for_the_wallet_that_signed_them():
    chain = a_chain().pay("ann", "router", 0).token("ann", "pool", 5).token("pool", "ann", 7)

    features = features_of(after(chain), "ann")

    assert (features["tokens_sent"], features["tokens_obtained"]) == (1, 1)


def test_system_transactions_and_genesis_rows_make_no_wallet():
    validator_set = bytes(18) + b"\x10\x00"
    chain = a_chain().pay(None, "heir", 9).pay(bytes(20), bytes(20), 0)
    chain.pay("miner", validator_set, 1, gas_price=0).pay("staker", validator_set, 1, gas_price=5)

    stage = after(chain, chain=BSC)

    assert set(addresses_of(records_of(stage))) == {address("staker"), validator_set}


@pytest.mark.parametrize(
    "sign",
    [
        lambda chain: chain.pay("deployer", None, 0, contract_address=address("pool")),
        lambda chain: chain.pay("user", "pool", 1).token("a", "b", 1, token="pool"),
        lambda chain: chain.pay("user", "pool", 1).internal("pool", "user", 1),
        lambda chain: [chain.pay(n, "pool", 1, selector=b"\1\2\3\4") for n in range(20)],
        lambda chain: [chain.pay(n, "pool", 1, selector=None, gas_used=90_000) for n in range(20)],
        lambda c: [
            c.pay(n, "pool", 1, selector=None, gas_used=None, gas=250_000) for n in range(20)
        ],
        lambda chain: chain.pay("user", "router", 0).token("pool", "user", usdt(900), USDT),
    ],
    ids=[
        "deployed",
        "logs",
        "pays from code",
        "is called",
        "uses gas",
        "is given gas",
        "pays tokens",
    ],
)
def test_a_contract_is_never_put_up_for_scoring(sign):
    chain = a_chain()
    sign(chain)
    for payer in range(10):
        chain.later().pay(payer, "pool", 1).pay(payer, "plain", 1)

    due = addresses_of(a_stage().process(decoded(chain.records())))

    assert address("plain") in due
    assert address("pool") not in due


def test_a_wallet_cannot_pass_for_a_contract_once_it_has_signed():
    chain = a_phishing_chain(victims=10)
    for payer in range(40):
        chain.later().pay(payer, "thief", 1, selector=b"\1\2\3\4")

    milestones = a_stage().process(decoded(chain.records()))

    assert milestones[-1]["activity"] > 40


PAYMENTS = [
    ("ann", "it", 0.5),
    ("ben", "it", 2),
    ("it", "mule", 2),
    ("cy", "it", 1),
    ("it", "ann", 1),
]
# These depend on the unit that an amount was typed in, or on the kind of transaction.
UNLIKE = ("digits", "round", "tokens", "mean_gas")


@pytest.mark.parametrize("has_transactions", [True, False])
@pytest.mark.parametrize(("token", "units"), [(USDT, usdt(3000)), (WETH, wei(1))])
def test_a_payment_in_a_trusted_token_counts_as_the_coin_does(token, units, has_transactions):
    in_coins, in_tokens = a_chain(), a_chain()
    for payer, payee, coins in PAYMENTS:
        in_coins.later(DAY).pay(payer, payee, coins)
        in_tokens.later(DAY).pay(payer, token, 0, selector=b"\1\2\3\4")
        in_tokens.token(payer, payee, int(coins * units), token)
    if not has_transactions:
        in_tokens.rows["transactions"].clear()

    wanted, actual = (features_of(after(chain), "it") for chain in (in_coins, in_tokens))

    for name in (name for name in wanted if not name.startswith((*UNLIKE, "failure"))):
        assert actual[name] == pytest.approx(wanted[name], rel=1e-5, nan_ok=True), name


def test_an_amount_of_a_token_is_round_in_that_tokens_units():
    chain = a_chain().pay("ann", USDT, 0).token("ann", "it", usdt(1000), USDT)
    assert features_of(after(chain), "it")["digits_in"] == 1


def test_a_pool_in_a_file_of_transfers_alone_is_a_contract():
    chain = a_chain().token("ann", "pool", 10**20).token("pool", "ann", usdt(900), USDT)
    assert is_contract(after(chain).lookup(address("pool"))[0])


def test_a_collector_that_runs_code_by_a_delegation_is_still_scored():
    signed = pack_authorizations([Authorization(address("it"), address("code"), 0)])
    chain = a_chain().pay("sponsor", "it", 0, authorizations=signed)
    for payer in range(10):
        chain.later().pay(payer, "it", 1).token("a", "b", 1, token="it")

    assert address("it") in addresses_of(a_stage().process(decoded(chain.records())))


def test_nonces_show_the_transactions_that_were_not_seen():
    chain = (
        a_chain()
        .pay("it", "a", 1, nonce=40)
        .pay("it", "b", 1, nonce=41)
        .pay("new", "a", 1, nonce=0)
    )
    stage = after(chain)
    assert [features_of(stage, it)["unseen_transactions"] for it in ("it", "new", "a")] == [
        40,
        0,
        0,
    ]
