"""Finds new tokens that can be bought but not sold, for the rule `rug-pull`.

A failed transaction logs nothing, and so does not say which token it tried to sell. It is taken to
be the one that its sender had lately bought, and had approved or was calling a router to sell.
"""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.events import APPROVAL
from txhound.chain.flows import Flow, transaction_flows, unpack_flows
from txhound.rules.origins import PartyOrigins
from txhound.rules.rug_pull_pools import BlockActivity, PoolTracker, ReserveChange
from txhound.rules.rule import Rule
from txhound.state.clock import times_at

_WATCH_SECONDS = 7 * DAY_SECONDS
_MAX_TRADERS = 32
_BLOCKED_PER_SELLER = 2
"""Insiders can sell, so a honeypot needs this many blocked sellers for each that got through."""
# A v2 router's functions that sell a token for the coin or for another token.
_SELLING_CALLS = set(
    map(bytes.fromhex, ["18cbafe5", "791ac947", "4a25d94a", "38ed1739", "5c11d795"])
)


class Launch(Struct, frozen=True):
    """A new pool of a token against money, and how its first buyers have fared."""

    time: int
    launcher: bytes
    token: bytes
    token_side: int
    buyers: tuple[bytes, ...] = ()
    sellers: tuple[bytes, ...] = ()
    blocked: tuple[bytes, ...] = ()
    was_reported: bool = False


class Purchase(Struct, frozen=True):
    """The launch that an account last bought from."""

    pool: bytes
    is_approved: bool = False
    """It has since approved a spender of the token, as it must in order to sell."""


class Attempt(NamedTuple):
    """A step towards a sale: an approval of `token`, or else a call that failed."""

    account: bytes
    token: bytes | None = None
    failure: Flow | None = None
    selector: bytes | None = None
    block: int = 0


class Honeypots:
    """Watches the first week of each launch for buyers whose sales fail."""

    def __init__(self, rule: Rule[Any], pools: PoolTracker, min_blocked: int) -> None:
        self._rule: Rule[Any] = weakref.proxy(rule)
        self._pools, self._min_blocked = pools, min_blocked
        self._launches = rule.add_map("launches", bytes, Launch, keep_seconds=_WATCH_SECONDS)
        self._purchases = rule.add_map("purchases", bytes, Purchase, keep_seconds=_WATCH_SECONDS)

    def record_launch(self, change: ReserveChange, launcher: bytes) -> None:
        tokens, log = self._pools[change.pool].tokens, change.log
        sides = [side for side, token in enumerate(tokens) if token not in self._rule.trusted]
        if len(sides) == 2:
            origins = PartyOrigins(self._rule.origins, log, tokens)
            sides = [side for side in sides if origins[tokens[side]].creator == launcher]
        if len(sides) == 1:
            launch = Launch(log.time, launcher, token=tokens[sides[0]], token_side=sides[0])
            self._launches.put(change.pool, launch, log.block)

    def record_purchase(self, pool: bytes, side: int, trader: bytes, block: int) -> None:
        """Record a swap. Buying the money is selling the token."""
        launch = self._launches.get(pool)
        if not launch or trader == launch.launcher or not self._is_watched(launch, block):
            return
        if side == launch.token_side:
            if trader not in launch.buyers and len(launch.buyers) < _MAX_TRADERS:
                self._launches.put(pool, replace(launch, buyers=(*launch.buyers, trader)), block)
                self._purchases.put(trader, Purchase(pool), block)
        elif trader not in launch.sellers and len(launch.sellers) < _MAX_TRADERS:
            blocked = tuple(buyer for buyer in launch.blocked if buyer != trader)
            launch = replace(launch, sellers=(*launch.sellers, trader), blocked=blocked)
            self._launches.put(pool, launch, block)

    def attempts_by_block(
        self, batch: DecodedBatch, activities: Iterable[BlockActivity]
    ) -> dict[int, list[Attempt]]:
        """Return the approvals and failed calls of those who have bought, or do in this batch."""
        traders, pools = set[bytes](), set[bytes]()
        for activity in activities:
            traders.update(actor for _, actor in activity.transactions)
            traders.update(buyer for *_, buyer in activity.purchases)
            pools.update(pool for pool, *_ in activity.purchases)
        if not (traders or self._purchases):
            return {}
        self._launches.fetch(pools)
        approvals = batch.logs.rows(APPROVAL)
        owners = batch.logs.array["actor"][approvals].tolist() if len(approvals) else []
        transactions = batch.transactions
        failures = transaction_flows(transactions, transactions.failed & transactions.by_user)
        failures = failures.compress(failures["amount"] == 0)
        senders = as_bytes(failures["sender"])
        known = self._purchases.fetch([*owners, *senders])
        attempts = defaultdict[int, list[Attempt]](list)
        is_wanted = np.array([it in known or it in traders for it in (*owners, *senders)], bool)
        for log in batch.logs.at(approvals[is_wanted[: len(owners)]]):
            if log.actor and log.arguments.owner == log.actor:
                attempts[log.block].append(Attempt(log.actor, log.address, block=log.block))
        for flow in unpack_flows(failures.compress(is_wanted[len(owners) :])):
            selector = batch.transaction_details(flow).selector
            attempts[flow.block].append(Attempt(flow.sender, None, flow, selector, flow.block))
        return attempts

    def judge(self, attempts: Sequence[Attempt]) -> Iterator[RuleSignal]:
        """Apply one block's attempts, and report each launch that they prove a honeypot."""
        for account, token, failure, selector, block in attempts:
            purchase = self._purchases.get(account)
            launch = self._launches.get(purchase.pool) if purchase else None
            if not (purchase and launch and self._is_watched(launch, block)):
                continue
            if not failure:
                if token == launch.token and not purchase.is_approved:
                    self._purchases.put(account, replace(purchase, is_approved=True), block)
                continue
            is_sale = purchase.is_approved or selector in _SELLING_CALLS
            if not is_sale or account in launch.blocked or account in launch.sellers:
                continue
            launch = replace(launch, blocked=(*launch.blocked, account))
            least = max(self._min_blocked, _BLOCKED_PER_SELLER * len(launch.sellers))
            if len(launch.blocked) >= least:
                yield self._signal(launch, purchase.pool[:20], failure)
                launch = replace(launch, was_reported=True)
            self._launches.put(purchase.pool, launch, block)

    def _is_watched(self, launch: Launch, block: int) -> bool:
        now = int(times_at(self._rule.storage.clock.ticks, block))
        return now <= launch.time + _WATCH_SECONDS and not launch.was_reported

    def _signal(self, launch: Launch, pool: bytes, failure: Flow) -> RuleSignal:
        rule, token = self._rule, launch.token
        creator = PartyOrigins(rule.origins, failure, [token])[token].creator
        return rule.signal(
            failure,
            kind="honeypot",
            phase=AttackPhase.PREPARATION,
            severity=Severity.MEDIUM,
            headline=f"Token {to_hex(token)} can be bought but not sold",
            reason=f"{len(launch.blocked)} buyers of token {to_hex(token)} have failed to sell it, "
            f"and {len(launch.sellers) or 'none'} succeeded. {to_hex(launch.launcher)} launched "
            f"its pool, {to_hex(pool)}.",
            parties=[
                (launch.launcher, Role.SUSPECT),
                (token, Role.CONTRACT),
                (pool, Role.CONTRACT),
                (creator, Role.SUSPECT),
                *((buyer, Role.VICTIM) for buyer in launch.blocked),
            ],
            evidence=[rule.cite(failure, "failed sale")],
        )
