"""The rule `rug-pull`, which tells an emptied pool from liquidity that moved to another."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple, Self, TypeAlias

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.assets import NATIVE
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.decoded import DecodedBatch
from txhound.chain.events import BURN, MINT, V3_MINT, V4_MODIFY_LIQUIDITY
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.logs import Log
from txhound.prices.book import PriceBook
from txhound.rules.origins import PartyOrigins
from txhound.rules.rug_pull_honeypots import Honeypots
from txhound.rules.rug_pull_pools import (
    BlockActivity,
    PoolDrain,
    PoolHistory,
    PoolTracker,
    PoolTransaction,
    ReserveChange,
    activity_by_block,
    reserve_changes,
    times_by_block,
)
from txhound.rules.rug_pull_ranges import RangedPools
from txhound.rules.rule import Rule, RuleContext, RuleOptions
from txhound.state.map import UndoableMap

_MIN_MOVED = 0.5
"""A migration puts at least this share of the money into a pool again."""
_NEW_TOKEN_DAYS = 30
_MAX_PENDING = 16
_MIN_DOLLARS_ELSEWHERE = 50_000
"""A token that trades against so much in other pools is established."""


class RugPullOptions(RuleOptions):
    """The settings in `[rules.rug-pull]`."""

    collapse: float = Field(0.8, gt=0, le=1)
    window_seconds: int = Field(86_400, ge=0)
    least_dollars: float = Field(100, ge=0)
    grace_seconds: int = Field(0, ge=0)
    migration_seconds: int = Field(600, ge=0)
    established_days: float = Field(1, ge=0)
    blocked_sellers: int = Field(3, ge=1)


class RemovedAssets(Struct, frozen=True):
    """What left a pool: the token that it is for, and the money that was paid for that token."""

    token: bytes
    token_units: int
    money: bytes
    money_units: int

    def is_put_back(self, deposits: Mapping[bytes, float], prices: PriceBook, at: Log) -> bool:
        """Return whether the deposits hold enough of it to make the removal a migration."""
        if dollars := prices.trusted_dollars(self.money, self.money_units, at):
            each = (prices.trusted_dollars(asset, units, at) for asset, units in deposits.items())
            return sum(filter(None, each)) >= _MIN_MOVED * dollars
        if self.money in deposits:
            return deposits[self.money] >= _MIN_MOVED * self.money_units
        return deposits.get(self.token, 0) >= _MIN_MOVED * self.token_units > 0


def _liquidity_added(transaction: PoolTransaction, pools: PoolTracker) -> Counter[bytes]:
    """Return the liquidity that the transaction added to any pool, by asset."""
    deposits, others, may_take_coins = Counter[bytes](), set(), False
    for log in transaction.logs:
        if log.event is MINT and (tokens := pools[log.address].tokens):
            amounts = log.arguments.amount0, log.arguments.amount1
            deposits.update(dict(zip(tokens, amounts, strict=True)))
        elif log.event in (MINT, V3_MINT):
            others.add(log.address)
        elif log.event is V4_MODIFY_LIQUIDITY and log.arguments.liquidity_delta > 0:
            others.add(log.address)
            may_take_coins = True
    for pool in others:
        for flow in transaction.transfers[pool]:
            deposits[flow.asset] += flow.value if flow.recipient == pool else 0
    if may_take_coins and NATIVE not in deposits:
        # Without traces, the coins that a v4 pool took show only as the transaction's value.
        flows = transaction.batch.transaction_flows(transaction.log)
        deposits[NATIVE] = sum(flow.value for flow in flows if flow.kind is FlowKind.TRANSACTION)
    return +deposits


class Assessment(NamedTuple):
    """How grave it is that this account emptied the pool, and why."""

    severity: Severity
    phase: AttackPhase | None
    why: str


def _tokens_of(
    change: ReserveChange, pool: PoolHistory, flows: Sequence[Flow]
) -> tuple[bytes, ...]:
    """Return the pool's tokens by side, if known. Its flows outweigh what PairCreated claimed."""
    moved = sorted({flow.asset for flow in flows} - {change.log.address})
    if len(moved) != 2 or change.pool != change.log.address:
        return pool.tokens
    amounts = {(flow.asset, flow.value) for flow in flows}

    def matches(order: list[bytes]) -> int:
        return len(amounts.intersection(zip(order, map(abs, change.gained), strict=True)))

    return tuple(max(moved, moved[::-1], key=matches))


@dataclass(frozen=True)
class EmptiedPool:
    """A pool that one account emptied: which token was the money, and who that account is."""

    change: ReserveChange
    pool: PoolHistory
    """The pool as it was before the transaction."""
    actor: bytes
    origins: PartyOrigins
    removed: RemovedAssets
    money_side: int
    was_minted: bool
    """The actor minted the token, or had it minted."""
    buyers: list[bytes]
    has_sellers: bool
    """Others have sold the token here, so they hold it too."""
    is_established: bool
    """Even its own token is established."""

    @classmethod
    def of(
        cls,
        change: ReserveChange,
        pool: PoolHistory,
        actor: bytes,
        origins: PartyOrigins,
        *,
        tokens: Sequence[bytes],
        priced: Set[bytes],
        established: Set[bytes],
        minted: Set[bytes],
    ) -> Self:
        """Take the token that is most like a project's own to be that, and the other the money."""
        buyers = [
            [buyer for buyer in side if not origins.are_related(buyer, actor)]
            for side in pool.buyers
        ]

        def likeness_to_a_project_token(side: int) -> tuple[float, ...]:
            token, origin = tokens[side], origins[tokens[side]]
            is_own = origin.creator is not None and origin.creator in (actor, pool.launcher)
            was_sold = change.gained[side] > 0 and token in minted
            standing = token not in priced, token not in established
            return *standing, is_own, was_sold, len(buyers[side]), origin.first_time

        own = max((0, 1), key=likeness_to_a_project_token)
        token, taken = tokens[own], [max(-units, 0) for units in change.gained]
        return cls(
            change=change,
            pool=pool,
            actor=actor,
            origins=origins,
            removed=RemovedAssets(token, taken[own], tokens[1 - own], taken[1 - own]),
            money_side=1 - own,
            was_minted=token in minted,
            buyers=buyers[own],
            has_sellers=bool(buyers[1 - own]),
            is_established=token in established,
        )

    @property
    def is_removal(self) -> bool:
        return BURN in self.change.events

    def assess(self) -> Assessment | None:
        """Return how grave it is, or None if the actor is an outsider."""
        if self.is_removal and self.is_established:
            why = "The token was established in other pools, where its holders may still sell"
            return Assessment(Severity.LOW, None, why) if self._as_insider() else None
        if insider := self._as_insider():
            severity, why = insider
            if not self.buyers:
                severity = Severity.MEDIUM if self.has_sellers else Severity.LOW
            return Assessment(severity, AttackPhase.EXPLOITATION, why)
        is_unknown = not (self.pool.launcher or self.origins[self.removed.token].creator)
        if self.is_removal and is_unknown:
            # It may be an old pool's last provider, whose next payment is no laundering.
            severity = Severity.MEDIUM if self.buyers else Severity.LOW
            return Assessment(severity, None, "Who launched the pool is not known")
        return None

    def _as_insider(self) -> tuple[Severity, str] | None:
        pool, actor, origins, token = self.pool, self.actor, self.origins, self.removed.token
        creator, is_launch_liquidity = origins[token].creator, pool.launch_share >= 0.5
        if actor == creator:
            return Severity.HIGH, "It deployed the token"
        if not self.is_removal and self.was_minted:
            return Severity.HIGH, "It sold newly minted tokens"
        if actor == (pool.launcher or pool.opener):
            is_new = origins.is_new_contract(token, _NEW_TOKEN_DAYS)
            return Severity.HIGH if is_new else Severity.MEDIUM, "It launched the pool"
        # A provider that the deployer once paid is still free to take its own liquidity back.
        if self.is_removal and pool.launcher and not is_launch_liquidity:
            return None
        if creator and origins.parent(actor) == creator:
            return Severity.HIGH, "The token's deployer funded it"
        if self.is_removal and is_launch_liquidity:
            return Severity.MEDIUM, "The liquidity was that of the pool's launch"
        return None


class PendingSignal(Struct, frozen=True, rename={"removed": "haul"}):
    """A signal that a migration may still cancel, until the block time `due`."""

    signal: RuleSignal
    removed: RemovedAssets
    due: int


PendingSignals: TypeAlias = tuple[PendingSignal, ...]


class RugPull(Rule[RugPullOptions]):
    """Reports a token's insider who empties its pool, by removing liquidity or by selling."""

    name = "rug-pull"
    options_type = RugPullOptions

    def __init__(self, context: RuleContext, options: RugPullOptions) -> None:
        super().__init__(context, options)
        self._pools = PoolTracker(self, options.window_seconds)
        self._ranged = RangedPools(self)
        self._honeypots = Honeypots(self, self._pools, options.blocked_sellers)
        self._minters = self.add_map("minters", bytes, bool)
        self._pending = self.add_map("held", bytes, PendingSignals)
        self._reported = self.add_map("told", bytes, PendingSignals)
        """Reported removals, by actor. Each is withdrawn if it proves a migration in time."""

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        if not (len(batch.records.transactions) or len(batch.records.logs) or self._pending):
            return
        activities = activity_by_block(batch)
        self._pools.fetch(pool for own in activities.values() for pool, _, _ in own.purchases)
        self._ranged.fetch(activities.values())
        attempts = self._honeypots.attempts_by_block(batch, activities.values())
        may_wait = self._pending or any(activity.transactions for activity in activities.values())
        times = times_by_block(batch) if may_wait else {}
        for block in sorted(times.keys() | activities.keys() | attempts.keys()):
            if activity := activities.get(block):
                yield from self._apply(activity, block)
            yield from self._honeypots.judge(attempts.get(block, ()))
            if self._pending:
                yield from self._release(block, times.get(block, 0))

    def _apply(self, activity: BlockActivity, block: int) -> Iterator[RuleSignal]:
        for mint in activity.mints:
            for party in dict.fromkeys(filter(None, (mint.actor, mint.recipient))):
                self._minters.put(mint.asset + party, True, block)
        for log in activity.openings:
            opened = self._pools.record_opening(log)
            self._ranged.record_opening(log, opened)
        for pool, side, buyer in activity.purchases:
            self._pools.add_buyer(pool, side, buyer, block)
        for transaction in activity.transactions.values():
            swapped = transaction.ranged_swaps
            if swapped is None or any(map(self._ranged.follows, swapped)):
                yield from self._follow(transaction)
        for pool, side, buyer in activity.purchases:
            self._honeypots.record_purchase(pool, side, buyer, block)

    def _follow(self, transaction: PoolTransaction) -> Iterator[RuleSignal]:
        log, actor = transaction.log, transaction.actor
        pending = before = self._pending.get(actor) or ()
        ranged, purchases = self._ranged.apply(transaction)
        for pool, side in purchases:
            self._pools.add_buyer(pool, side, actor, log.block)
            self._honeypots.record_purchase(pool, side, actor, log.block)
        for change in (*reserve_changes(transaction.logs), *ranged):
            drain = self._pools.extend_drain(change, actor)
            is_empty = drain and min(drain.kept) <= 1 - self.options.collapse
            if drain and is_empty and not drain.was_reported and len(pending) < _MAX_PENDING:
                pending += tuple(self._judge(change, drain, transaction))
            self._pools.update_launch_share(change, actor)
            if change.is_launch:
                self._honeypots.record_launch(change, actor)
        if pending or actor in self._reported:
            deposits = _liquidity_added(transaction, self._pools)
            yield from self._withdraw(transaction, deposits)
            pending = tuple(
                entry
                for entry in pending
                if not entry.removed.is_put_back(deposits, self.prices, log)
            )
        if pending != before:
            _set_signals(self._pending, actor, pending, log.block)

    def _withdraw(
        self, transaction: PoolTransaction, deposits: Mapping[bytes, float]
    ) -> Iterator[RuleSignal]:
        """Withdraw the actor's reported removals that these deposits prove to be migrations."""
        log, actor, left = transaction.log, transaction.actor, []
        reported = self._reported.get(actor) or ()
        for removal in (entry for entry in reported if log.time <= entry.due):
            token = removal.removed.token
            # The same token must go back: a thief's proceeds often seed its next token's pool.
            if not (
                deposits.get(token) and removal.removed.is_put_back(deposits, self.prices, log)
            ):
                left.append(removal)
                continue
            units = int(deposits[token])
            signal = self.signal(
                log,
                kind="migration",
                phase=None,
                severity=Severity.INFORMATIONAL,
                headline=f"Liquidity of token {to_hex(token)} put back",
                reason=f"In block {log.block}, {to_hex(actor)} put the liquidity that it had "
                f"removed back into a pool of token {to_hex(token)}.",
                parties=[(actor, Role.SUSPECT), (token, Role.CONTRACT)],
                evidence=[self.cite_event(log, "deposit", token, (actor, log.address), units)],
            )
            yield replace(signal, withdraws=removal.signal.evidence[0])
        if len(left) < len(reported):
            _set_signals(self._reported, actor, tuple(left), log.block)

    def _judge(
        self, change: ReserveChange, drain: PoolDrain, transaction: PoolTransaction
    ) -> Iterator[PendingSignal]:
        log, actor, options = change.log, transaction.actor, self.options
        pool, flows = self._pools[change.pool], transaction.transfers[log.address]
        tokens, priced = _tokens_of(change, pool, flows), self.trusted
        if not tokens or priced >= set(tokens):
            return
        buyers = pool.buyers[0] + pool.buyers[1]
        origins = PartyOrigins(self.origins, log, [actor, *tokens, *buyers])
        minted = {token for token in tokens if token + actor in self._minters}
        minted |= transaction.minted
        established = {it for it in tokens if self._is_established(it, change, actor, origins)}
        emptied = EmptiedPool.of(
            change,
            pool,
            actor,
            origins,
            tokens=tokens,
            priced=priced,
            established=established,
            minted=minted,
        )
        removed, side = emptied.removed, emptied.money_side
        share_of_peak = (change.before[side] + change.gained[side]) / max(drain.peak[side], 1)
        left = max(drain.kept[side], share_of_peak)
        dollars = self.prices.trusted_dollars(removed.money, drain.peak[side], log)
        if left > 1 - options.collapse or not removed.money_units:
            return
        if dollars is not None and dollars < options.least_dollars:
            return
        wait = options.grace_seconds if emptied.is_removal else 0
        if emptied.is_removal and (successor := self._pools.successor(log, actor, removed.token)):
            seed = dict(zip(successor.tokens, successor.seed, strict=False))
            if removed.is_put_back(seed, self.prices, log):
                return
            wait = max(wait, options.migration_seconds)
        if signal := self._signal_for(emptied, left, flows):
            self._pools.mark_reported(log, actor, drain)
            yield PendingSignal(signal, removed, due=log.time + wait)

    def _is_established(
        self, token: bytes, change: ReserveChange, actor: bytes, origins: PartyOrigins
    ) -> bool:
        """Return whether the token had a market before this pool, which others stand behind."""
        log, opened_at = change.log, self._pools[change.pool].opened_at
        if token in self.trusted:
            return True
        if origins[token].creator and origins.is_new(token, _NEW_TOKEN_DAYS):
            return False
        since = self._pools.listed_since(token, not_by=actor)
        if since and opened_at and opened_at - since >= self.options.established_days * DAY_SECONDS:
            return True
        # A token that is older than the stream shows its standing only by its trade.
        is_own = origins.are_related(actor, origins[token].creator)
        depth = self.prices.depth_elsewhere(token, log.address, log)
        return depth >= _MIN_DOLLARS_ELSEWHERE and not is_own

    def _signal_for(
        self, emptied: EmptiedPool, left: float, flows: list[Flow]
    ) -> RuleSignal | None:
        if not (assessment := emptied.assess()):
            return None
        log, removed, actor = emptied.change.log, emptied.removed, emptied.actor
        how = "removing liquidity" if emptied.is_removal else "selling the token"
        bought = "Others had bought it" if emptied.buyers else "Nobody else was seen to buy it"
        bought += ", but others had sold it" * (emptied.has_sellers and not emptied.buyers)
        flows = [flow for flow in flows if flow.asset in (removed.money, removed.token)]
        cited = sorted(flows, key=lambda flow: (flow.asset != removed.money, -flow.value))[:3]
        money, units = removed.money, removed.money_units
        taken = self.cite_event(log, "transfer", money, (log.address, actor), units)
        return self.signal(
            log,
            kind="liquidity" if emptied.is_removal else "dump",
            phase=assessment.phase,
            severity=assessment.severity,
            headline=f"Rug pull of token {to_hex(removed.token)}",
            reason=f"By {how}, {to_hex(actor)} took {1 - left:.0%} of the money in "
            f"{to_hex(log.address)}, the pool of token {to_hex(removed.token)}. This transaction "
            f"took {self.amount(money, units)}. {bought}. {assessment.why}.",
            parties=[
                (actor, Role.SUSPECT),
                (removed.token, Role.CONTRACT),
                (log.address, Role.CONTRACT),
                *((buyer, Role.VICTIM) for buyer in emptied.buyers),
            ],
            evidence=[taken] * (not cited or cited[0].asset != money) + list(map(self.cite, cited)),
        )

    def _release(self, block: int, now: int) -> Iterator[RuleSignal]:
        """Report the pending signals that are due."""
        for actor, pending in sorted(self._pending.items(), key=itemgetter(0)):
            if not (due := [entry for entry in pending if entry.due <= now]):
                continue
            for entry in due:
                yield replace(entry.signal, block_number=block, block_timestamp=now)
            waiting = tuple(entry for entry in pending if entry.due > now)
            _set_signals(self._pending, actor, waiting, block)
            until = now + self.options.migration_seconds
            if removals := [entry for entry in due if entry.signal.kind == "liquidity"]:
                removals = [replace(entry, due=until) for entry in removals]
                reported = (*(self._reported.get(actor) or ()), *removals)
                _set_signals(self._reported, actor, reported[-_MAX_PENDING:], block)


def _set_signals(
    store: UndoableMap[bytes, PendingSignals], actor: bytes, pending: PendingSignals, block: int
) -> None:
    if pending:
        store.put(actor, pending, block)
    else:
        store.remove(actor, block)
