"""The rule stage, which turns batches of blocks into signals."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, takewhile
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from polars.exceptions import PanicException

from txhound.alerts.incident import KEPT_SIGNALS
from txhound.alerts.inputs import ANCESTORS, PRICED_TICK, Ancestry
from txhound.alerts.severity import Severity
from txhound.alerts.signal import GAP_DETECTOR, Role, RuleSignal
from txhound.chain.addresses import from_hex
from txhound.chain.assets import NATIVE
from txhound.chain.clock import DAY_SECONDS, block_times
from txhound.chain.columns import Records, address_words
from txhound.chain.decoded import DecodedBatch
from txhound.chain.networks import ETHEREUM, WEI_PER_COIN, Chain
from txhound.chain.records import TRANSACTIONS, ChainBatch
from txhound.labels.label import Label
from txhound.labels.watch import label_index_of
from txhound.prices.book import PriceBook
from txhound.prices.token_lists import assets_of
from txhound.rules.actors import resolve_actors
from txhound.rules.origins import OriginTable
from txhound.rules.registry import RULES, configured
from txhound.rules.rule import BlockMoment, PastFlows, Rule, RuleContext
from txhound.settings import Settings
from txhound.state.database import StorageError
from txhound.state.records import converted
from txhound.state.storage import Storage
from txhound.state.store import BEFORE_GENESIS, RollbackLimit, StoreGroup

_BY_BLOCK = attrgetter("block_number")


class RuleStage(StoreGroup):
    """Runs every rule that the settings leave on, and holds all that they remember."""

    def __init__(self, chain: Chain, settings: Settings, storage: Storage) -> None:
        self.chain, self._clock = chain, storage.clock
        self.label_index = label_index_of(chain, settings)
        self.origins = OriginTable(storage, settings.max_addresses, chain)
        self._limit = RollbackLimit(storage.undo_blocks)
        assets = assets_of(chain, settings)
        capacity = settings.max_contracts or settings.max_addresses
        self.prices = PriceBook(chain, assets, storage, capacity, self._limit)
        self.ticks: Records = np.empty(0, PRICED_TICK)
        """The clock and the coin's price at each block of the latest batch."""
        self._signals: list[RuleSignal] = []
        context = RuleContext(
            chain=chain,
            label_index=self.label_index,
            origins=self.origins,
            prices=self.prices,
            storage=storage,
            rollback_limit=self._limit,
            earlier_signals=self._signals,
            watch_groups=settings.watch_groups,
            past_flows=PastFlows(),
        )
        self._rules = [
            rule.type(context, rule.options)
            for rule in configured(settings.rules)
            if rule.is_enabled and rule.options.runs_on(chain)
        ]
        own = {
            RollbackLimit.STORED_AS: self._limit,
            "roster": self.label_index,
            "origins": self.origins,
            "prices": self.prices.markets,
        }
        super().__init__(own | {rule.name: StoreGroup(rule.stores) for rule in self._rules})

    @classmethod
    def warm_up(cls, settings: Settings) -> None:
        """Check the rules' options, and compile or load their kernels now."""
        row = {"block_number": 0, "block_timestamp": 0, "value": bytes([1] * 32)}
        row |= {"from_address": bytes([1] * 20), "to_address": bytes([2] * 20)}
        # Users' own rules have no kernels, and should see no made-up block.
        own = {
            it.name: {**settings.rules.get(it.name, {}), "enabled": False}
            for it in configured(settings.rules)
            if it.type not in RULES
        }
        small = settings.model_copy(update={"max_addresses": 1, "rules": settings.rules | own})
        stage = cls(ETHEREUM, small, Storage(undo_blocks=1))
        records = ChainBatch(pa.Table.from_pylist([row], TRANSACTIONS))
        stage.process(DecodedBatch(records, ETHEREUM))
        stage.rollback(BEFORE_GENESIS)

    def process(self, batch: DecodedBatch) -> list[tuple[RuleSignal, ...]]:
        """Return signals in block order, in groups that are of one block and fit in one finding."""
        self.price(batch)
        return self.inspect(batch)

    def price(self, batch: DecodedBatch) -> None:
        """Move the clock on, and value the batch's flows. This is the first half of `process`."""
        if batch.last_block is None:
            self.ticks = self.ticks[:0]
            return
        self._limit.advance(batch.last_block, final=batch.final)
        blocks, times = block_times(batch.records)
        self._clock.advance(blocks, times, final=batch.final)
        self.prices.process(batch)
        self.ticks = converted(self._clock.ticks, PRICED_TICK)
        self.ticks["coin_dollars"] = (
            self.prices.trusted_prices(NATIVE, blocks, times) * WEI_PER_COIN
        )

    def inspect(self, batch: DecodedBatch) -> list[tuple[RuleSignal, ...]]:
        """Run the rules on the batch that was last priced."""
        if batch.last_block is None:
            return []
        self.origins.process(batch)
        resolve_actors(batch, self.origins, self.prices.assets.trusted)
        self._signals.clear()
        first, last = batch.first_block or 0, BlockMoment(batch.last_block, self._clock.last_time)
        for rule in self._rules:
            if found := list(self._isolated(rule, partial(rule.inspect, batch), first, last)):
                self._signals += found
                self._signals.sort(key=_BY_BLOCK)
        return list(_groups(self._with_correlation_keys(self._signals)))

    def relabel(self, labels: Sequence[Label]) -> list[tuple[RuleSignal, ...]]:
        """Apply labels, and return what they reveal of earlier blocks, as signals of the latest."""
        self.label_index.update(labels)
        last = BlockMoment(self._clock.last_block, self._clock.last_time)
        if last.block == BEFORE_GENESIS or not labels:
            return []
        signals = [
            signal
            for rule in self._rules
            for signal in self._isolated(rule, partial(rule.look_back, last), last.block, last)
        ]
        return list(_groups(self._with_correlation_keys(signals)))

    def _isolated(
        self,
        rule: Rule[Any],
        run: Callable[[], Iterable[RuleSignal]],
        first: int,
        last: BlockMoment,
    ) -> Iterator[RuleSignal]:
        """Yield a rule's signals and, if it raises, a coverage gap in place of the rest of them."""
        try:
            yield from run()
        except (StorageError, MemoryError):
            raise
        except (Exception, SystemExit, PanicException) as error:
            logging.getLogger(__name__).exception(
                "the rule %s failed on blocks %s to %s", rule.name, first, last.block
            )
            yield RuleSignal(
                detector=GAP_DETECTOR,
                kind=rule.name,
                phase=None,
                severity=Severity.MEDIUM,
                headline=f"The rule {rule.name} failed, and did not examine some blocks",
                reason=f"Blocks {first} to {last.block} were not fully examined by the rule "
                f"{rule.name}, which raised {type(error).__name__}. The other detectors did "
                "examine them.",
                parties=(),
                evidence=(),
                block_number=last.block,
                block_timestamp=last.time,
                # A rule that fails on every block makes one finding a day.
                correlation_keys=(f"{GAP_DETECTOR}:{rule.name}:{self._clock.now // DAY_SECONDS}",),
            )

    def _with_correlation_keys(self, signals: list[RuleSignal]) -> Iterator[RuleSignal]:
        """Give each signal that has no keys of its own its suspects and their ancestors as keys."""
        asked = [
            (suspect, signal.block_number)
            for signal in signals
            if not signal.correlation_keys
            for suspect in signal.suspects
        ]
        rows = np.zeros(len(asked), ANCESTORS)
        rows["address"] = address_words([from_hex(suspect) for suspect, _ in asked])
        rows["last_block"] = [block for _, block in asked]
        ancestry = Ancestry(self.origins.ancestors_of([rows]), self.label_index)
        for signal in signals:
            if not signal.correlation_keys:
                signal = replace(signal, correlation_keys=_default_keys(signal, ancestry))
            yield replace(signal, correlation_keys=(*signal.correlation_keys, *signal.links))


def _default_keys(signal: RuleSignal, ancestry: Ancestry) -> tuple[str, ...]:
    if not signal.suspects:
        # Nothing can join it to other blocks, so it makes a finding of its own.
        about = signal.parties[0][0] if signal.parties else ""
        return (f"{signal.detector}:{signal.kind}:{about}:{signal.block_number}",)
    # A victim's payment may be the first that was seen of the thief's address.
    victims = {address for address, role in signal.parties if role is Role.VICTIM}
    keys = list(signal.suspects)
    for suspect in signal.suspects:
        ancestors = ancestry.of(suspect, signal.block_number, signal.block_timestamp)
        keys += takewhile(lambda ancestor: ancestor not in victims, ancestors)
    return tuple(dict.fromkeys(keys))


def _groups(signals: Iterator[RuleSignal]) -> Iterator[tuple[RuleSignal, ...]]:
    """Group the signals of each block. A candidate, which may be large, is a group of its own."""
    for (_, has_code), alike in groupby(signals, lambda it: (it.block_number, it.code is not None)):
        every, size = tuple(alike), 1 if has_code else KEPT_SIGNALS
        for start in range(0, len(every), size):
            yield every[start : start + size]
