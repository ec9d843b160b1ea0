import pytest

from tests.chains import DAY, wei
from tests.library.rules.events import EventChain, hexes, with_role
from tests.library.rules.running import assert_invariant, findings_of, signals_of
from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role
from txhound.chain.events import MIXER_WITHDRAWAL

TEN_ETHER_POOL = bytes.fromhex("910cbd523d972eb0a6f4cae4618ad62622b39dbf")


def withdraw(chain, account="account", pool="pool", sender="relayer"):
    return chain.call(sender, pool).log(pool, MIXER_WITHDRAWAL, [sender], [account, 1, 0])


def signals(chain):
    return signals_of(chain.records(), "mixer-funding")


def test_a_funded_account_is_evidence_once_it_signs_and_no_alert():
    chain = withdraw(EventChain()).internal("pool", "account", 10)
    assert signals(chain) == []
    chain.call("account", "shop").call("account", "shop")
    (signal,) = assert_invariant(chain.records())
    assert (signal.phase, signal.severity) == (AttackPhase.FUNDING, Severity.INFORMATIONAL)
    roles = [with_role(signal, role) for role in (Role.SUSPECT, Role.FUNDER, Role.SERVICE)]
    assert roles == [hexes("account"), hexes("pool"), hexes("relayer")]
    assert (signal.evidence[0].asset, signal.evidence[0].transfer.value_wei) == ("ETH", wei(10))
    assert findings_of(chain.records()) == []


def test_an_account_may_send_its_own_withdrawal():
    (signal,) = signals(withdraw(EventChain(), sender="account"))
    assert (with_role(signal, Role.SUSPECT), with_role(signal, Role.SERVICE)) == (
        hexes("account"),
        set(),
    )


@pytest.mark.slow
@pytest.mark.parametrize("deployer", ["account", "helper"])
def test_a_deployment_by_it_or_by_an_account_that_it_funded_is_preparation(deployer):
    chain = withdraw(EventChain()).call("account", "helper", coins=1).create(deployer, "tool")
    chain.create("bystander", "other").later(31 * DAY).create(deployer, "late")
    funding, preparation = assert_invariant(chain.records())
    assert (preparation.phase, preparation.severity) == (
        AttackPhase.PREPARATION,
        Severity.INFORMATIONAL,
    )
    assert with_role(preparation, Role.CONTRACT) == hexes("tool")
    assert funding.subject in preparation.correlation_keys


def test_accounts_with_a_past_are_passed_over():
    chain = EventChain().call("seen before", "shop").later(8 * DAY)
    for account, nonce in (("seen before", 1), ("used before", 3)):
        withdraw(chain, account).call(account, "shop", nonce=nonce)
    assert signals(chain) == []


@pytest.mark.parametrize(("pool", "count"), [("forger", 0), (TEN_ETHER_POOL, 1)])
def test_only_a_known_pool_is_believed_about_an_account_that_someone_else_funded(pool, count):
    chain = withdraw(EventChain(), pool=pool).call("employer", "account", coins=1)
    assert len(signals(chain.call("account", "shop"))) == count
