"""Who really acted, and that a relayer is never accused in an account's place."""

import pytest

from tests.chains import address, decoded
from tests.library.rules.events import NOBODY, USDT, EventChain, hexes, usdt, with_role
from tests.library.rules.running import a_stage, assert_invariant, signals_of
from tests.library.rules.test_poisoning import FAKE, PAYEE, VICTIM
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain import events
from txhound.chain.addresses import ENTRY_POINTS
from txhound.chain.flows import FlowKind

ENTRY_POINT = min(ENTRY_POINTS)


def bundle(chain, *operations, entry_point=ENTRY_POINT, bundler="bundler", **call):
    """Each operation is an account, and the arguments of a token transfer that it makes."""
    chain.call(bundler, entry_point, "765e827f", **call).log(entry_point, events.BEFORE_EXECUTION)
    for account, *transfer in operations:
        chain.token(*transfer)
        chain.log(entry_point, events.USER_OPERATION, [1, account, NOBODY], [0, 1, 0, 0])
    return chain


def actors(chain):
    """Of the token transfers, in order."""
    a_stage().process(batch := decoded(chain.records()))
    flows = batch.flows_at(range(len(batch.flows)))
    return [flow.actor for flow in flows if flow.kind is FlowKind.TOKEN]


@pytest.mark.parametrize("entry_point", sorted(ENTRY_POINTS))
def test_each_operation_of_a_bundle_is_its_own_accounts(entry_point):
    operations = ("ann", "ann", "shop", 5), ("ben", "owner", "ben", 5)
    chain = bundle(EventChain(), *operations, entry_point=entry_point)
    assert actors(chain) == [address("ann"), address("ben")]


def test_an_unknown_entry_point_is_believed_about_an_accounts_own_assets_or_a_known_contract():
    chain = EventChain().create("maker", "known")
    operations = ("ann", "ann", "shop", 5), ("ben", "owner", "ben", 5), ("known", "owner", "x", 5)
    assert actors(bundle(chain, *operations, entry_point="other")) == [
        address("ann"),
        address("bundler"),
        address("known"),
    ]


def test_a_thief_cannot_blame_a_plain_account_by_logging_an_operation():
    chain = EventChain().call("bystander", "shop").create("thief", "forger")
    bundle(chain, ("bystander", "owner", "thief", 5), entry_point="forger", bundler="thief")
    assert actors(chain) == [address("thief")]


@pytest.mark.parametrize(("maker", "actor"), [("team", "safe"), ("signer", "signer")])
def test_a_safe_acts_for_itself_unless_its_signer_made_it(maker, actor):
    chain = EventChain().create(maker, "safe").call("signer", "safe", "6a761202")
    chain.token("owner", "safe", 5).token("safe", "shop", 5)
    chain.log("safe", events.SAFE_EXECUTED, data=[1, 0])
    assert actors(chain) == [address(actor), address("safe")]


@pytest.mark.parametrize(("token", "actor"), [(USDT, "payer"), ("token", "relayer")])
def test_a_trusted_tokens_signed_transfer_is_the_payers(token, actor):
    chain = EventChain().call("relayer", token).log(token, events.AUTHORIZATION_USED, ["payer", 1])
    assert actors(chain.token("payer", "shop", 5, token)) == [address(actor)]


def test_a_plain_account_that_runs_code_when_called_acts_for_itself():
    chain = EventChain().call("account", "shop").call("sponsor", "account")
    assert actors(chain.token("account", "shop", 5)) == [address("account")]


def test_a_contract_made_by_a_factory_is_the_signers_and_one_made_in_a_bundle_is_nobodys():
    chain = EventChain().call("thief", "factory").create_inside("factory", "tool")
    bundle(chain, ("ann", "ann", "shop", 5)).create_inside("factory", "ann")
    (stage := a_stage()).process(decoded(chain.records()))
    tool, ann = stage.origins.each_at([address("tool"), address("ann")], [chain.block] * 2)
    assert (tool.creator, ann.creator, ann.is_contract) == (address("thief"), None, True)


@pytest.mark.parametrize("entry_point", [*sorted(ENTRY_POINTS), "other"])
def test_a_bait_in_a_bundle_does_not_accuse_the_bundler(entry_point):
    chain = EventChain().call(VICTIM, USDT).token(VICTIM, PAYEE, usdt(5000), USDT)
    bundle(chain, (FAKE, FAKE, VICTIM, 1000, USDT), entry_point=entry_point)
    (signal,) = signals_of(chain.records())
    assert with_role(signal, Role.SUSPECT) == hexes(FAKE)


def by_a_bundle(chain, payee):
    return bundle(chain, (VICTIM, VICTIM, payee, 10**20))


def by_a_safe(chain, payee):
    chain.call("signer", VICTIM, "6a761202").token(VICTIM, payee, 10**20)
    return chain.log(VICTIM, events.SAFE_EXECUTED, data=[1, 0])


@pytest.mark.slow
@pytest.mark.parametrize("pay", [by_a_bundle, by_a_safe])
def test_a_smart_account_that_pays_a_look_alike_in_an_unlisted_token_is_critical(pay):
    chain = pay(EventChain(), PAYEE).call("operator", "token").token(VICTIM, FAKE, 0)
    signals = assert_invariant(pay(chain, FAKE).records())
    assert [(it.kind, it.severity, set(it.suspects)) for it in signals] == [
        ("bait", Severity.LOW, hexes(FAKE, "operator")),
        ("payment", Severity.CRITICAL, hexes(FAKE)),
    ]


def test_a_smart_account_that_drains_is_accused_and_its_bundler_is_not():
    chain = EventChain().call("owner", USDT, "095ea7b3")
    chain.log(USDT, events.APPROVAL, ["owner", "thief"], [usdt(9000)])
    bundle(chain, ("thief", "owner", "thief", usdt(9000), USDT))
    (signal,) = signals_of(chain.records(), "approval-drain")
    assert (signal.severity, set(signal.suspects)) == (Severity.HIGH, hexes("thief"))
