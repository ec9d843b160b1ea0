import pytest

from tests.chains import DAY
from tests.library.labels.addresses import a_label
from tests.library.rules.events import USDT, WETH, EventChain, hexes, with_role
from tests.library.rules.running import a_quiet_pipeline, assert_invariant, findings_of, signals_of
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain.events import APPROVAL, APPROVAL_FOR_ALL, PERMIT2_PERMIT, TRANSFER_SINGLE
from txhound.rules.approval_drain_allowances import PERMIT2

UNLIMITED, SUM = 2**256 - 1, 5000 * 10**6
TRANSFER_FROM = "23b872dd"


def approved(spender="thief", token="token", chain=None, units=UNLIMITED, owner="owner", **call):
    chain = (chain or EventChain()).call(owner, token, "095ea7b3", **call)
    return chain.log(token, APPROVAL, [owner, spender], [units])


def take(chain, token="token", to="thief", units=SUM, owner="owner", **call):
    return chain.call("thief", token, TRANSFER_FROM, **call).token(owner, to, units, token)


def through_a_contract(token="token", signer="thief", days=0):
    chain = EventChain().create("thief", "tool").later(days * DAY)
    return approved("tool", token, chain).call(signer, "tool").token("owner", "tool", SUM, token)


def signals(chain, **settings):
    return signals_of(chain.records(), "approval-drain", **settings)


def assert_drain(chain, severity=Severity.HIGH, suspects=("thief",)):
    (signal,) = (it for it in assert_invariant(chain.records()) if it.detector == "approval-drain")
    assert (signal.severity, with_role(signal, Role.SUSPECT)) == (severity, hexes(*suspects))
    assert with_role(signal, Role.VICTIM) == hexes("owner")
    return signal


def test_a_drain_cites_the_transfer_and_the_approval_long_before():
    signal = assert_drain(take(approved().later(90 * DAY)))
    cited = [(it.name, it.transfer.block_number, it.transfer.value_wei) for it in signal.evidence]
    assert cited == [("transfer", 1003, SUM), ("approval", 1001, UNLIMITED)]


def test_nfts_are_drained_after_an_approval_for_all():
    chain = (
        EventChain().call("owner", "apes").log("apes", APPROVAL_FOR_ALL, ["owner", "thief"], [1])
    )
    chain.call("thief", "apes", "42842e0e").token("owner", "thief", 0, "apes", is_nft=True)
    assert "NFT 0 of" in assert_drain(chain).reason


def test_a_permit_or_a_permit2_signature_needs_no_transaction_of_the_owner():
    chain = EventChain().call("thief", "token").log("token", APPROVAL, ["owner", "thief"], [SUM])
    assert_drain(take(chain))
    chain = EventChain().call("thief", PERMIT2)
    chain.log(PERMIT2, PERMIT2_PERMIT, ["owner", "token", "thief"], [SUM, 0, 0])
    assert_drain(chain.call("thief", PERMIT2, "36c78516").token("owner", "thief", SUM))


@pytest.mark.parametrize("selector", ["30f28b7a", "edd9444b", "137c29fe", "fe8ec1a7"])
def test_each_form_of_a_signature_that_permit2_uses_once_is_a_drain(selector):
    chain = EventChain().call("thief", PERMIT2, selector).token("owner", "thief", SUM, USDT)
    assert_drain(chain, Severity.MEDIUM)


def test_erc1155_tokens_are_drained_after_an_approval_for_all():
    chain = EventChain().call("owner", "game")
    chain.log("game", APPROVAL_FOR_ALL, ["owner", "thief"], [1]).call("thief", "game", "f242432a")
    assert_drain(chain.log("game", TRANSFER_SINGLE, ["thief", "owner", "thief"], [7, 30]))


@pytest.mark.slow
@pytest.mark.parametrize("has_traces", [True, False])
def test_a_spender_that_a_factory_makes_in_the_draining_transaction_is_high(has_traces):
    chain = approved("empty", USDT, nonce=40).call("thief", "factory")
    if has_traces:
        chain.create_inside("factory", "empty")
    assert_drain(chain.token("owner", "stash", SUM, USDT), suspects=["thief", "stash"])


@pytest.mark.slow
@pytest.mark.parametrize("nonce", [600, 90_000])
def test_being_busy_does_not_clear_a_drainer(nonce):
    assert_drain(take(approved(nonce=40), nonce=nonce))


def test_the_wallet_that_gets_a_tokens_tax_is_no_suspect():
    assert_drain(take(approved(), to="tax wallet", units=SUM // 20).token("owner", "thief", SUM))


def pulled(gas_paid):
    """One owner is pulled from for each entry, which says whether the spender paid its gas."""
    chain = EventChain()
    for number, is_paid in enumerate(gas_paid):
        if is_paid:
            chain.call("thief", f"owner {number}", "", coins=0.001)
        take(approved(chain=chain, owner=f"owner {number}"), owner=f"owner {number}")
    return chain


def test_a_sweeper_pays_its_wallets_gas_and_is_excused_the_odd_one_that_had_its_own():
    assert signals(pulled([True] * 8 + [False] + [True] * 8)) == []


def test_a_drainer_is_not_excused_by_paying_some_victims_gas():
    found = signals(pulled([False, False, True, False, True]))
    assert [signal.kind for signal in found].count("drain") == 5


@pytest.mark.slow
def test_an_approval_of_an_accused_or_listed_spender_is_warned_of_before_the_loss():
    accused = approved(chain=approved(chain=take(approved()), owner="next"), owner="next")
    listed = approved(owner="next")
    for found in (signals(accused)[1:], signals(listed, labels=[a_label(*hexes("thief"))])):
        (warning,) = found
        assert (warning.kind, warning.severity, warning.phase) == (
            "approval",
            Severity.MEDIUM,
            None,
        )
        assert with_role(warning, Role.VICTIM) == hexes("next")
    assert signals(listed) == []
    assert_invariant(accused.records())


def test_an_owner_that_approves_by_calling_itself_is_drained_too():
    chain = EventChain().call("owner", "owner").log("token", APPROVAL, ["owner", "thief"], [SUM])
    assert_drain(take(chain))


def test_an_approval_that_was_not_seen_counts_for_a_known_token_and_a_new_account():
    assert_drain(take(EventChain(), USDT), Severity.MEDIUM)
    assert signals(take(EventChain(), USDT, nonce=30)) == signals(take(EventChain())) == []


@pytest.mark.slow
def test_a_new_contract_drains_and_a_stranger_running_it_is_less_sure():
    assert with_role(assert_drain(through_a_contract()), Role.CONTRACT) == hexes("tool")
    assert_drain(through_a_contract(signer="keeper"), Severity.MEDIUM, ["keeper"])


def through_an_unseen_contract(*recipients):
    chain = approved("tool", USDT).call("thief", "tool").token("owner", "tool", SUM, USDT)
    for recipient, units in recipients:
        chain.token("tool", recipient, units, USDT)
    return chain


@pytest.mark.slow
@pytest.mark.parametrize("recipients", [[], [("thief", SUM)]])
def test_a_contract_whose_creation_was_not_seen_is_told_once_and_never_pages(recipients):
    chain = through_an_unseen_contract(*recipients)
    chain.call("claimant", "tool").token("owner", "claimant", SUM, USDT)
    assert assert_drain(chain, Severity.MEDIUM).phase is None


def test_a_known_tokens_log_is_believed_whatever_was_called():
    assert_drain(approved(token=USDT).call("thief", USDT).token("owner", "thief", SUM, USDT))


def test_clearing_a_receiver_afterwards_leaves_the_drain_open():
    pipeline = a_quiet_pipeline()
    (before,) = pipeline.process(take(approved(), to="fund").records()).findings
    assert set(before.suspects) == hexes("thief", "fund")
    (after,) = pipeline.relabel([a_label(*hexes("fund"), "benign", "verdict")])
    assert (after.cause.closes, after.severity) == (False, Severity.HIGH)
    assert set(after.suspects) == hexes("thief")
    (closure,) = pipeline.relabel([a_label(*hexes("thief"), "benign", "verdict")])
    assert closure.cause.closes


def test_dust_in_return_excuses_nothing():
    assert_drain(
        through_a_contract(USDT).token("tool", "owner", 1, WETH).token("tool", "owner", 1, USDT)
    )


def test_an_allowed_receiver_is_not_named_and_does_not_hide_the_drain():
    (finding,) = findings_of(take(approved(), to="fund").records(), allow=[*hexes("fund")])
    assert set(finding.suspects) == hexes("thief")


INNOCENT = {
    "an old contract": lambda: through_a_contract(days=8),
    "a swap": lambda: through_a_contract().token("pool", "owner", 1, "other"),
    "a sale for coins": lambda: through_a_contract().internal("tool", "owner", 2),
    "a relayer's fee": lambda: through_an_unseen_contract(("shop", SUM * 9 // 10), ("thief", 9)),
    "an exchange that sweeps a new wallet": lambda: take(approved(), nonce=90_000),
    "a sweep": lambda: take(approved(chain=EventChain().call("thief", "owner", coins=0.1))),
    "a small sum": lambda: take(approved(token=USDT), USDT, units=10**6),
    "no value": lambda: take(approved(), units=0),
    "a revoked approval": lambda: take(approved(chain=approved(), units=0)),
    "another spender": lambda: take(approved("router")),
    "the owner's own contract": lambda: (
        approved("tool", chain=EventChain().create("owner", "tool"))
        .call("keeper", "tool")
        .token("owner", "payee", SUM)
    ),
    "a purchase without traces": lambda: (
        approved("shop", chain=EventChain().create("team", "shop"))
        .call("buyer", "shop", coins=2)
        .token("owner", "buyer", SUM)
    ),
}


@pytest.mark.parametrize("case", INNOCENT)
def test_a_look_alike_is_no_drain(case):
    assert signals(INNOCENT[case]()) == []


@pytest.mark.slow
def test_a_token_cannot_frame_a_bystander_or_someone_who_only_uses_it():
    chain = EventChain().call("forger", "token").log("token", APPROVAL, ["owner", "user"], [SUM])
    chain.token("owner", "user", SUM).call("user", "token", "a9059cbb").token("owner", "user", SUM)
    assert signals(chain) == []
    forged = EventChain().call("thief", "token").log("token", APPROVAL, ["owner", "thief"], [SUM])
    assert_drain(take(forged, to="bystander"))
    assert_drain(take(approved(chain=EventChain().create("thief", "token")), to="bystander"))


def test_forged_permits_do_not_push_out_what_the_owner_sent():
    chain = approved().call("thief", "forger")
    for spender in range(20):
        chain.log("forger", PERMIT2_PERMIT, ["owner", "token", str(spender)], [1, 0, 0])
    assert_drain(take(chain))
