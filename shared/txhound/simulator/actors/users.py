"""Ordinary users: they withdraw from an exchange, pay friends, trade tokens and cash out."""

import math

from txhound.chain.networks import WEI_PER_COIN
from txhound.simulator.actors import exchanges, tokens
from txhound.simulator.roles import ActorRole
from txhound.simulator.world import MINUTE_SECONDS, Script, Token, TokenPayment, User, World

_TYPICAL_PAYMENT_WEI = 0.12 * WEI_PER_COIN
_FEE_RESERVE_WEI = WEI_PER_COIN // 100
# The sigma of a log-normal: most users act a few times, and a few act hundreds of times.
_ACTIVITY_SPREAD = 1.1
_SAME_SITTING = 0.35


def populate(world: World) -> None:
    for _ in range(world.scenario.users):
        address = world.new_address(ActorRole.USER)
        typical_wei = _TYPICAL_PAYMENT_WEI * world.rng.lognormvariate(0, 1.2)
        world.users.append(User(address, world.rng.choice(world.exchanges), typical_wei))
    for user in world.users:
        joins_seconds = world.moment(0, 0.8) * world.rng.random()
        world.start(_live(world, user), joins_seconds)


def pay(world: World, user: User, recipient: bytes, value_wei: int) -> Script:
    """Make a payment, after a withdrawal if the user is short of it."""
    while world.ledger.spendable_wei(user.address) < value_wei:
        _withdraw(world, user, at_least_wei=value_wei)
        yield world.pause(5 * MINUTE_SECONDS)
    world.ledger.send(user.address, recipient, value_wei)


def _live(world: World, user: User) -> Script:
    rng = world.rng
    friends = [friend.address for friend in rng.choices(world.users, k=rng.randint(1, 4))]
    friends = [friend for friend in friends if friend != user.address]
    favourites = rng.sample(world.tokens, 2)
    activity = math.exp(rng.gauss(-(_ACTIVITY_SPREAD**2) / 2, _ACTIVITY_SPREAD))
    sittings = world.scenario.actions_per_user * activity * (1 - _SAME_SITTING)
    sittings_per_second = sittings / (world.scenario.duration_seconds - world.ledger.now_seconds)
    _withdraw(world, user)
    while True:
        if rng.random() < _SAME_SITTING:
            yield world.pause(4 * MINUTE_SECONDS)
        else:
            yield rng.expovariate(sittings_per_second)
        _act(world, user, friends, favourites)


def _act(world: World, user: User, friends: list[bytes], favourites: list[Token]) -> None:
    value_wei = world.amount_wei(user.typical_wei, 0.8)
    whim = world.rng.random()
    if world.ledger.balances_wei[user.address] < value_wei + _FEE_RESERVE_WEI:
        _withdraw(world, user, at_least_wei=value_wei)
    elif whim < 0.25 and friends:
        world.ledger.send(user.address, world.rng.choice(friends), value_wei)
    elif whim < 0.35:
        exchanges.deposit(world, user.address, user.exchange, value_wei)
    elif whim < 0.39:
        tokens.mint_nft(world, user.address)
    else:
        _use_token(world, user, friends, world.rng.choice(favourites), value_wei)


def _use_token(
    world: World, user: User, friends: list[bytes], token: Token, value_wei: int
) -> None:
    units = int(world.ledger.holdings[token.address, user.address] * world.rng.uniform(0.2, 0.9))
    whim = world.rng.random()
    if units == 0 or whim < 0.3:
        tokens.buy(world, user.address, token, value_wei)
    elif whim < 0.7 and friends:
        friend = world.rng.choice(friends)
        tokens.transfer(world, TokenPayment(token.address, user.address, friend, units))
    else:
        tokens.sell(world, user.address, token, units)


def _withdraw(world: World, user: User, at_least_wei: int = 0) -> None:
    value_wei = at_least_wei + _FEE_RESERVE_WEI + world.amount_wei(4 * user.typical_wei, 0.6)
    world.ledger.send(user.exchange, user.address, value_wei)
