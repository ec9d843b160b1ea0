"""One each of the attacks that only rules see, staged after the rest of the chain."""

from txhound.chain import events
from txhound.chain.clock import HOUR_SECONDS
from txhound.chain.networks import ETHEREUM, NETWORKS, WEI_PER_COIN
from txhound.simulator.actors import new_funded_address
from txhound.simulator.ledger import ZERO_ADDRESS, SimulatedCall
from txhound.simulator.world import ActorRole, World

_NETWORK = NETWORKS[ETHEREUM]
_USDT = next(key for key, asset in _NETWORK.assets.items() if asset.symbol == "USDT")
_CALL = SimulatedCall(bytes.fromhex("e8e33700"), gas=300_000, gas_used=180_000)
_APPROVE = SimulatedCall(bytes.fromhex("095ea7b3"), gas=70_000, gas_used=46_000)
_TRANSFER_FROM = SimulatedCall(bytes.fromhex("23b872dd"), gas=90_000, gas_used=60_000)


def stage_finale(world: World) -> None:
    """Stage a drain, a pulled pool, and a team that pays a sanctioned group and is then robbed."""
    world.roles[_USDT] = world.roles[_NETWORK.wrapped_coin] = ActorRole.PROTOCOL
    for scene in (_drain_a_wallet, _pull_a_pool, _rob_a_team):
        scene(world)


def _send(world: World, sender: bytes, recipient: bytes, call: SimulatedCall = _CALL) -> None:
    world.ledger.now_seconds += HOUR_SECONDS
    world.ledger.send(sender, recipient, 0, call)


def _drain_a_wallet(world: World) -> None:
    ledger, savings = world.ledger, 48_000 * 10**6
    owner = new_funded_address(world, ActorRole.USER, WEI_PER_COIN)
    ledger.move_tokens(_USDT, ZERO_ADDRESS, owner, savings)
    drainer = new_funded_address(world, ActorRole.DRAINER, WEI_PER_COIN)
    _send(world, owner, _USDT, _APPROVE)
    ledger.recorder.log(_USDT, events.APPROVAL, (owner, drainer), [2**256 - 1])
    _send(world, drainer, _USDT, _TRANSFER_FROM)
    ledger.move_tokens(_USDT, owner, drainer, savings)


def _pull_a_pool(world: World) -> None:
    ledger, log, money = world.ledger, world.ledger.recorder.log, _NETWORK.wrapped_coin
    founder = new_funded_address(world, ActorRole.RUG_PULLER, WEI_PER_COIN)
    buyer = new_funded_address(world, ActorRole.USER, WEI_PER_COIN)
    token, factory = world.new_address(ActorRole.RUG_TOKEN), world.new_address(ActorRole.PROTOCOL)
    pool, router = world.new_address(ActorRole.POOL), world.routers[0]
    sides, stake = sorted([token, money]), 20 * WEI_PER_COIN
    ledger.create(founder, token)
    for asset, owner in ((token, founder), (money, founder), (money, buyer)):
        ledger.move_tokens(asset, ZERO_ADDRESS, owner, stake)
    _send(world, founder, factory)
    log(factory, events.PAIR_CREATED, sides, [int.from_bytes(pool), 1])

    def trade(trader: bytes, event: events.EventType, gains: dict[bytes, int]) -> None:
        _send(world, trader, router)
        for asset, units in gains.items():
            ledger.move_tokens(
                asset, *((trader, pool) if units > 0 else (pool, trader)), abs(units)
            )
        log(pool, events.SYNC, (), [ledger.holdings[asset, pool] for asset in sides])
        paid, got = ([max(sign * gains[asset], 0) for asset in sides] for sign in (1, -1))
        amounts = paid if event is events.MINT else got if event is events.BURN else paid + got
        log(pool, event, (router,) if event is events.MINT else (router, trader), amounts)

    trade(founder, events.MINT, {token: stake, money: stake})
    trade(buyer, events.SWAP, {token: -stake // 2, money: stake})
    trade(founder, events.BURN, {token: -stake // 2, money: -2 * stake})


def _rob_a_team(world: World) -> None:
    ledger = world.ledger
    treasury = new_funded_address(world, ActorRole.TREASURY, 900 * WEI_PER_COIN)
    vendor, vault = (
        world.new_address(ActorRole.MERCHANT),
        world.new_address(ActorRole.TEAM_CONTRACT),
    )
    ledger.create(treasury, vault)
    for recipient in (*[vendor] * 8, world.new_address(ActorRole.SANCTIONED)):
        ledger.now_seconds += 6 * HOUR_SECONDS
        ledger.send(treasury, recipient, WEI_PER_COIN)
    thief = world.new_address(ActorRole.KEY_THIEF)
    _send(world, treasury, vault)
    ledger.recorder.log(
        vault, events.OWNERSHIP_TRANSFERRED, (treasury, world.new_address(ActorRole.KEY_THIEF)), ()
    )
    ledger.now_seconds += HOUR_SECONDS
    ledger.send(treasury, thief, 850 * WEI_PER_COIN)
    ledger.now_seconds += HOUR_SECONDS
    ledger.send(thief, world.new_address(ActorRole.MULE), 849 * WEI_PER_COIN)
