"""What is remembered of each pool: who launched it, who bought from it, and who is emptying it."""

from msgspec import Struct
from msgspec.structs import replace

from txhound.chain.logs import Log
from txhound.chain.signatures import BURN, MINT
from txhound.rules.rug_pull.shifts import Pair, Shift
from txhound.state.map import UndoableMap

_MAX_BUYERS = 4
_MIN_GROWTH = 1e-30


class Pool(Struct, frozen=True):
    tokens: tuple[bytes, ...] = ()
    """As a PairCreated log claimed, if one was seen."""
    opener: bytes | None = None
    """Who signed for that log."""
    launcher: bytes | None = None
    """Who signed for its first liquidity."""
    seed: Pair = (0, 0)
    launch_share: float = 0
    """How much of the liquidity is the launcher's, whoever holds it now."""
    buyers: tuple[tuple[bytes, ...], tuple[bytes, ...]] = ((), ())
    """The first few of each token."""


class Opening(Struct, frozen=True):
    pool: bytes
    time: int


class Run(Struct, frozen=True):
    """One account's recent dealings with one pool."""

    since: int
    peak: Pair
    kept: Pair
    """The shares of the reserves that its own transactions left."""
    was_told: bool = False


_UNKNOWN = Pool()


class PoolBook:
    def __init__(
        self,
        pools: UndoableMap[bytes, Pool],
        openings: UndoableMap[bytes, Opening],
        runs: UndoableMap[bytes, Run],
        window_seconds: float,
    ) -> None:
        self._pools, self._openings, self._runs = pools, openings, runs
        self._window_seconds = window_seconds

    def __getitem__(self, address: bytes) -> Pool:
        return self._pools.get(address) or _UNKNOWN

    def open(self, log: Log) -> None:
        address, signer = log.unindexed_party(0), log.signer
        if signer and len(log.topics) == 3 and address not in self._pools.keys:
            tokens = log.party(1), log.party(2)
            self._pools.put(address, Pool(tokens, signer), log.block)
            for token in tokens:
                self._openings.put(signer + token, Opening(address, log.time), log.block)

    def successor(self, log: Log, signer: bytes, token: bytes) -> Pool | None:
        """Another pool of the token, which the signer has lately opened."""
        opening = self._openings.get(signer + token)
        if not opening or opening.pool == log.address:
            return None
        return self[opening.pool] if log.time - opening.time <= self._window_seconds else None

    def add_buyer(self, address: bytes, side: int, buyer: bytes, block: int) -> None:
        pool = self._pools.get(address) or _UNKNOWN
        buyers = pool.buyers[side]
        if len(buyers) < _MAX_BUYERS and buyer not in buyers and buyer != pool.launcher:
            buyers = (*buyers, buyer)
            both = (pool.buyers[0], buyers) if side else (buyers, pool.buyers[1])
            self._pools.put(address, replace(pool, buyers=both), block)

    def weigh(self, shift: Shift, signer: bytes) -> None:
        """Takes what anyone but the launcher removes to be their own, for as long as it can be."""
        log, (first, second) = shift.log, shift.kept
        pool = self[log.address]
        if shift.is_launch:
            seed = float(shift.gained[0]), float(shift.gained[1])
            pool = replace(pool, launcher=signer, seed=seed, launch_share=1)
        elif pool.launcher and not shift.signatures.isdisjoint((MINT, BURN)):
            growth = max((first * second) ** 0.5, _MIN_GROWTH)
            own = pool.launch_share + (growth - 1 if signer == pool.launcher else 0)
            pool = replace(pool, launch_share=min(max(own / growth, 0), 1))
        else:
            return
        self._pools.put(log.address, pool, log.block)

    def extend_run(self, shift: Shift, signer: bytes) -> Run | None:
        """None unless this shift took something out."""
        log, kept, before = shift.log, shift.kept, shift.before
        run = self._runs.get(log.address + signer)
        if run is None or log.time - run.since > self._window_seconds:
            if min(kept) >= 1:
                return None
            run = Run(log.time, before, (1, 1))
        run = replace(
            run,
            peak=(max(run.peak[0], before[0]), max(run.peak[1], before[1])),
            kept=(min(run.kept[0] * kept[0], 1), min(run.kept[1] * kept[1], 1)),
            was_told=run.was_told and MINT not in shift.signatures,
        )
        self._runs.put(log.address + signer, run, log.block)
        return run if min(kept) < 1 else None

    def mark_told(self, log: Log, signer: bytes, run: Run) -> None:
        self._runs.put(log.address + signer, replace(run, was_told=True), log.block)
