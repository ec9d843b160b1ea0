"""Attacks and their innocent look-alikes, played out on a real EVM node."""

import json
from enum import IntEnum

import pytest

from tests.chains import wei
from tests.library.rules.events import hexes, with_role
from tests.library.rules.running import assert_invariant, findings_of, still_open
from tests.library.rules.staged.market import UNLIMITED, alerts, assert_caught
from tests.ocsf_schema import validate_ocsf
from tests.pipelines import a_pipeline, changed
from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role
from txhound.models.bundle import load_bundle

BUYERS = "ann", "ben", "cy"
TAKE = "take(address,address,address)"
TAKE_BY_PERMIT = "takeByPermit(address,address,address,uint256,uint256,uint8,bytes32,bytes32)"


class Plan(IntEnum):
    ARBITRAGE, MOVE_PRICE, RESCUE = range(3)


def test_a_plain_account_drains_several_owners_to_a_third_address(market):
    token = market.a_token("issuer", ann=100, ben=250)
    for owner, allowed in (("ann", UNLIMITED), ("ben", wei(250))):
        market.approve(owner, token, "thief", allowed)
        function, units = "transferFrom(address,address,uint256)", market.balance(token, owner)
        market.call("thief", token, function, owner, "stash", units)
    drain, warning = alerts(market)
    assert (drain.severity, set(drain.suspects)) == (Severity.HIGH, hexes("thief", "stash"))
    assert with_role(drain, Role.VICTIM) == hexes("ann", "ben")
    assert (warning.severity, with_role(warning, Role.VICTIM)) == (Severity.MEDIUM, hexes("ben"))


def an_owner_who_can_sign(market):
    owner = bytes.fromhex(market.anvil.call("eth_accounts")[0][2:])
    token = market.deploy("issuer", "Permittable", wei(1000))
    market.call("issuer", token, "transfer(address,uint256)", owner, wei(100))
    return owner, token, market.deploy("operator", "Spender")


def test_a_new_contract_drains_an_owner_who_only_signed_a_permit(market):
    owner, token, spender = an_owner_who_can_sign(market)
    signature = market.permit(owner, token, spender, UNLIMITED)
    arguments = token, owner, "operator", UNLIMITED, wei(100), *signature
    market.call("operator", spender, TAKE_BY_PERMIT, *arguments)
    assert_caught(market, "approval-drain", ["operator"], [owner])


def test_a_relayed_payment_is_no_drain(market):
    owner, token, spender = an_owner_who_can_sign(market)
    signature = market.permit(owner, token, spender, wei(30))
    market.call(
        "operator", spender, TAKE_BY_PERMIT, token, owner, "shop", wei(30), wei(30), *signature
    )
    assert market.balance(token, "shop") == wei(30)
    assert alerts(market) == []


def test_new_routers_and_relayers_are_no_drains(market):
    token = market.a_token("issuer", issuer=1000, ann=10, ben=10, cy=10, dee=10)
    pair, relay = market.provide("issuer", token, 1000, 10), market.deploy("operator", "Spender")
    market.sell("ann", token)
    for owner in ("ben", "cy"):
        market.approve(owner, token, relay)
    market.call("operator", relay, "swapFor(address,address,address)", token, "ben", pair)
    function = "cashOutFor(address,address,address,address)"
    market.call("operator", relay, function, token, "cy", pair, market.wrapped)
    market.approve("dee", token, "stranger")
    assert alerts(market) == []


def a_launch(market, deployer="founder"):
    token = market.a_token(deployer, **{deployer: 1000, "provider": 50_000})
    pair = market.provide(deployer, token, 1000, 10)
    for buyer in BUYERS:
        market.buy(buyer, token, 2)
    return token, pair


def through_the_router(market, token, pair):
    market.withdraw("founder", token)


def from_the_pair(market, token, pair):
    market.call("founder", pair, "transfer(address,uint256)", pair, market.balance(pair, "founder"))
    market.call("founder", pair, "burn(address)", "founder")


def in_steps(market, token, pair):
    for _ in range(3):
        market.withdraw("founder", token, 50)


def by_minting_and_selling(market, token, pair):
    market.call("founder", token, "mint(address,uint256)", "founder", wei(10**6))
    market.sell("founder", token)


@pytest.mark.parametrize(
    "pull", [through_the_router, from_the_pair, in_steps, by_minting_and_selling]
)
def test_a_rug_pull_is_caught(market, pull):
    pull(market, *a_launch(market))
    assert_caught(market, "rug-pull", ["founder"], BUYERS)


@pytest.mark.parametrize(
    ("pull", "severity"),
    [(through_the_router, Severity.MEDIUM), (by_minting_and_selling, Severity.HIGH)],
)
def test_a_rug_pull_is_caught_by_a_stream_that_joined_after_the_launch(market, pull, severity):
    token, pair = a_launch(market)
    joined = market.anvil.head - len(BUYERS) + 1
    pull(market, token, pair)
    assert_caught(market, "rug-pull", ["founder"], BUYERS, severity, joined)


def test_a_partial_removal_and_a_larger_provider_leaving_are_no_rug_pulls(market):
    token, _ = a_launch(market)
    market.withdraw("founder", token, 50)
    market.provide("provider", token, 50_000, 300)
    market.buy("dee", token, 2)
    market.withdraw("provider", token)
    market.sell("ann", token)
    assert alerts(market) == []


@pytest.mark.parametrize("is_at_once", [True, False])
def test_a_migration_is_no_rug_pull(market, is_at_once):
    token, pair = a_launch(market)
    market.call(
        "founder", market.other_factory, "createPair(address,address)", token, market.wrapped
    )
    if is_at_once:
        market.approve("founder", pair, migrator := market.deploy("founder", "Spender"))
        successor = market.pair_of(token, market.other_factory)
        market.call("founder", migrator, "migrate(address,address)", pair, successor)
    else:
        market.withdraw("founder", token)
        market.provide("founder", token, 600, 15, market.other_router)
    market.anvil.call("anvil_mine", 60)
    market.send("ann", "ben", coins=1)
    assert alerts(market) == []


def a_lending_market(market):
    token = market.a_token("issuer", issuer=10_000)
    pair = market.provide("issuer", token, 1000, 100)
    lender, shop = (market.deploy("builder", name) for name in ("Lender", "Pawnshop"))
    market.give_wrapped(lender, 1000)
    market.give_wrapped(shop, 300)
    return token, pair, lender, shop


def borrow(market, trader, lender, coins, plan, *props, is_pair=False):
    """Gives the trader's profit."""
    contract = market.deploy(trader, "Borrower")
    function = "prepare(uint8,address,address,address,address)"
    market.call(trader, contract, function, plan, market.wrapped, *props)
    market.call(trader, contract, "run(address,uint256,bool)", lender, wei(coins), is_pair)
    return market.balance(market.wrapped, trader)


@pytest.mark.parametrize("plan", [Plan.MOVE_PRICE, Plan.RESCUE])
@pytest.mark.parametrize("is_pair", [False, True])
def test_a_flash_loan_exploit_is_caught(market, plan, is_pair):
    token, pair, lender, shop = a_lending_market(market)
    if is_pair:
        lender = market.provide("issuer", token, 9000, 900, market.other_router)
    assert borrow(market, "thief", lender, 400, plan, token, pair, shop, is_pair=is_pair) > wei(20)
    assert_caught(market, ["flash-loan-exploit", "exploit"], ["thief"], [shop])


def test_a_newcomers_arbitrage_is_no_exploit(market):
    token, pair, lender, _ = a_lending_market(market)
    dear = market.provide("issuer", token, 1000, 170, market.other_router)
    assert borrow(market, "trader", lender, 20, Plan.ARBITRAGE, token, pair, dear) > wei(3)
    assert alerts(market) == []


def shipped_findings(market, **settings):
    pipeline = a_pipeline(changed(load_bundle(), least_received=1e30), **settings)
    return still_open(pipeline.process(market.records(traces=True)).findings)


def test_a_contract_aimed_at_a_watched_vault_is_high_before_its_first_call(market):
    _, _, lender, shop = a_lending_market(market)
    tool = market.deploy("thief", "Raider", lender, shop, market.wrapped)
    market.deploy("integrator", "Proxy", shop, "integrator", b"")

    findings = shipped_findings(market, watch=[*hexes(shop)])

    (finding,) = [it for it in findings if it.severity > Severity.LOW]
    assert (finding.detectors, finding.severity) == (["attack-contract"], Severity.HIGH)
    assert finding.suspects == [*hexes("thief")]
    assert (with_role(finding, Role.CONTRACT), finding.watched) == (hexes(tool), (*hexes(shop),))
    assert "flash-loan callback: receiveFlashLoan" in finding.signals[0].reason


def test_an_attack_contract_is_low_then_medium_with_a_mixer_and_joins_its_exploit(market):
    _, _, lender, shop = a_lending_market(market)

    def about(thief):
        (finding,) = [it for it in shipped_findings(market) if hexes(thief) & {*it.suspects}]
        return finding

    market.deploy("loner", "Raider", lender, shop, market.wrapped)
    mix(market, "thief")
    tool = market.deploy("thief", "Raider", lender, shop, market.wrapped)
    prepared = about("thief")
    market.call("thief", tool, "attack(uint256)", wei(100))
    struck = about("thief")

    assert (about("loner").severity, prepared.severity) == (Severity.LOW, Severity.MEDIUM)
    assert (struck.uid, struck.severity) == (prepared.uid, Severity.CRITICAL)
    assert struck.phases == list(AttackPhase)[:3]
    assert with_role(struck, Role.VICTIM) == hexes(shop)


def test_a_reentrant_withdrawal_is_caught_with_traces_and_a_plain_one_is_not(market):
    bank = market.deploy("builder", "Bank")
    market.call("saver", bank, "deposit()", coins=200)
    for owner, repeats in (("owner", 0), ("thief", 8)):
        tool = market.deploy(owner, "Reenterer")
        market.call(owner, tool, "put(address)", bank, coins=10)
        market.call(owner, tool, "take(uint256)", repeats)

    (finding,) = still_open(findings_of(market.records(traces=True)))

    assert (finding.suspects, finding.severity) == ([*hexes("thief")], Severity.HIGH)
    assert (with_role(finding, Role.VICTIM), finding.detectors) == (hexes(bank), ["exploit"])


def test_a_token_that_fakes_its_price_and_its_transfers_pages_nobody(market):
    wrapped = market.well_known_wrapper()
    liar = market.deploy("forger", "Liar")
    market.call("forger", wrapped, "deposit()", coins=300)
    market.call("forger", wrapped, "transfer(address,uint256)", liar, wei(300))
    for _ in range(3):
        market.call("forger", liar, "fakeTrade(address)", wrapped)

    market.call("innocent", liar, "approve(address,uint256)", "router", 1)

    findings = findings_of(market.records(traces=True))
    accusing = [it.severity for it in findings if hexes("innocent") & {*it.suspects}]
    assert max(accusing, default=Severity.LOW) < Severity.HIGH
    assert len(market.records().token_transfers) > 20


def test_only_a_watched_proxy_raises_an_alert_by_its_upgrade(market):
    old, new = (market.deploy("team", "Pawnshop") for _ in range(2))
    watched, other = (market.deploy("team", "Proxy", old, "team", b"") for _ in range(2))
    for proxy in (watched, other):
        market.call("team", proxy, "upgradeTo(address)", new)
    (finding,) = alerts(market, watch=[*hexes(watched)])
    assert [signal.kind for signal in finding.rule_signals] == ["upgrade"]
    assert (finding.severity, with_role(finding, Role.CONTRACT)) == (Severity.HIGH, hexes(watched))


def mix(market, recipient):
    market.call("depositor", market.mixer, "deposit()", coins=10)
    market.call("relayer", market.mixer, "withdraw(address)", recipient)


def test_a_privacy_user_raises_no_alert(market):
    token, _ = a_launch(market)
    mix(market, "shy")
    market.buy("shy", token, 1)
    market.send("shy", "charity", coins=8)
    assert alerts(market) == []


def exploit_a_shop(market):
    token, pair, lender, shop = a_lending_market(market)
    mix(market, "thief")
    profit = borrow(market, "thief", lender, 400, Plan.MOVE_PRICE, token, pair, shop)
    market.call("thief", market.wrapped, "withdraw(uint256)", profit)


def drain_an_owner(market):
    token = market.a_token("issuer", issuer=1000, ann=900)
    market.provide("issuer", token, 1000, 100)
    mix(market, "thief")
    market.send("thief", "helper", coins=1)
    market.approve("ann", token, spender := market.deploy("helper", "Spender"))
    market.call("helper", spender, TAKE, token, "ann", "thief")
    market.sell("thief", token)


def pull_a_rug(market):
    mix(market, "thief")
    market.withdraw("thief", a_launch(market, "thief")[0])


@pytest.mark.parametrize("attack", [exploit_a_shop, drain_an_owner, pull_a_rug])
def test_a_staged_attack_is_one_incident(market, attack, txhound, tmp_path):
    attack(market)
    market.call("thief", market.mixer, "deposit()", coins=10)

    records = market.records()
    signals = [signal for signal in assert_invariant(records) if signal.code is None]
    assert {signal.phase for signal in signals} == set(AttackPhase)
    (finding,) = still_open(findings_of(records))
    assert (finding.phases, finding.severity) == (list(AttackPhase), Severity.CRITICAL)
    assert set(finding.suspects) - hexes("helper") == hexes("thief")

    span = "--from-block", 0, "--to-block", market.anvil.head
    places = "--no-kafka", "--no-console", "--state", tmp_path / "s"
    followed = txhound("follow", "--node", market.anvil.url, *span, *places)
    printed = [json.loads(line) for line in followed.out.splitlines()]
    own = [it for it in printed if hexes("thief") & {r["uid"] for r in it["resources"]}]
    validate_ocsf(own[-1])
    assert len({alert["finding_info"]["uid"] for alert in own}) == 1
    assert set(own[-1]["finding_info"]["types"]) >= set(finding.detectors)
