"""Runs the actors and returns the simulated chain that they made."""

from collections.abc import Mapping
from dataclasses import dataclass

from txhound.chain.clock import DAY_SECONDS
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.simulator import actors, attacks, defi, launches
from txhound.simulator.finale import stage_finale
from txhound.simulator.world import IS_FRAUD, IS_FRAUD_TOKEN, ActorRole, Scenario, World

# Each may rely on those before it.
_ADD_ACTORS = (
    actors.add_exchanges,
    actors.add_tokens,
    actors.add_users,
    actors.add_merchants,
    attacks.add_phishing,
    attacks.add_poisoning,
    launches.add_honest_launches,
    attacks.add_rug_pulls,
    defi.add_defi,
)


@dataclass(frozen=True)
class Simulation:
    """A simulated chain, and the truth about its addresses."""

    records: ChainBatch
    roles: Mapping[bytes, ActorRole]
    labels: Mapping[bytes, bool]
    """True for planted fraud collectors and False for ordinary wallets. The rest have none."""
    token_labels: Mapping[bytes, bool]
    """True for the tokens of rug pulls and False for honest launches."""


def simulate(
    *,
    seed: int = 0,
    users: int = 2000,
    days: float = 30,
    frauds: int = 12,
    poisoners: int = 2,
    actions_per_user: float = 10,
    rugs: int = 0,
    honest_tokens: int = 0,
    mistakes: int = 0,
    exploits: int = 0,
    bots: int = 0,
    finale: bool = False,
) -> Simulation:
    """Simulate a chain. The same arguments always give the same records.

    There are about `users * (actions_per_user + 2)` transactions however many the `days`, so many
    users in part of a day make dense blocks, with exchanges and routers as their hubs.
    The `finale` comes after all that, and its actors get no label.
    """
    if users < 1 or days <= 0 or actions_per_user <= 0:
        raise InputError("a simulation needs users, days and actions per user above zero")
    if min(frauds, poisoners, rugs, honest_tokens, mistakes, exploits, bots) < 0:
        raise InputError("a simulation cannot have fewer than zero of any actor")
    scenario = Scenario(
        users=users,
        duration_seconds=days * DAY_SECONDS,
        frauds=frauds,
        poisoners=poisoners,
        actions_per_user=actions_per_user,
        rugs=rugs,
        honest_tokens=honest_tokens,
        mistakes=mistakes,
        exploits=exploits,
        bots=bots,
    )
    world = World(scenario, seed)
    for add in _ADD_ACTORS:
        add(world)
    world.run()
    labels, token_labels = _labels(world, IS_FRAUD), _labels(world, IS_FRAUD_TOKEN)
    if finale:
        stage_finale(world)
    return Simulation(
        records=world.ledger.recorder.records(),
        roles=world.roles,
        labels=labels,
        token_labels=token_labels,
    )


def _labels(world: World, is_fraud: Mapping[ActorRole, bool]) -> dict[bytes, bool]:
    return {address: is_fraud[role] for address, role in world.roles.items() if role in is_fraud}
