"""The rule stage, which turns batches of blocks into signals."""

from collections.abc import Iterator
from itertools import groupby, takewhile
from operator import attrgetter

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from txhound.alerts.incident import KEPT_SIGNALS
from txhound.alerts.inputs import ANCESTORS, Ancestry
from txhound.alerts.signal import Role, RuleSignal
from txhound.chain.addresses import from_hex
from txhound.chain.columns import address_words
from txhound.chain.decoded import DecodedBatch
from txhound.chain.networks import Chain
from txhound.chain.records import TRANSACTIONS, ChainBatch
from txhound.labels.index import LabelIndex
from txhound.rules.origins import OriginTable
from txhound.rules.registry import configured
from txhound.rules.rule import RuleContext
from txhound.settings import Settings
from txhound.state.store import BEFORE_GENESIS, RollbackLimit, StoreGroup

_BY_BLOCK = attrgetter("block_number")


class RuleStage(StoreGroup):
    """Runs every rule that the settings leave on, and holds all that they remember."""

    def __init__(self, chain: Chain, settings: Settings, *, undo_blocks: int = 0) -> None:
        self.chain = chain
        self.label_index = LabelIndex(chain, allow=settings.allow, watch=settings.watch)
        self.origins = OriginTable(chain, settings.max_addresses, undo_blocks)
        self._limit = RollbackLimit(undo_blocks)
        self._signals: list[RuleSignal] = []
        context = RuleContext(
            chain=chain,
            label_index=self.label_index,
            origins=self.origins,
            undo_blocks=undo_blocks,
            rollback_limit=self._limit,
            earlier_signals=self._signals,
        )
        self._rules = [rule(context, options) for rule, options in configured(settings.rules)]
        own = {
            RollbackLimit.STORED_AS: self._limit,
            "roster": self.label_index,
            "origins": self.origins,
        }
        super().__init__(own | {rule.name: StoreGroup(rule.stores) for rule in self._rules})

    @classmethod
    def warm_up(cls, settings: Settings) -> None:
        """Check the rules' options, and compile or load their kernels now."""
        row = {"block_number": 0, "block_timestamp": 0, "value": bytes([1] * 32)}
        row |= {"from_address": bytes([1] * 20), "to_address": bytes([2] * 20)}
        stage = cls(Chain.ETHEREUM, settings.model_copy(update={"max_addresses": 1}), undo_blocks=1)
        records = ChainBatch(pa.Table.from_pylist([row], TRANSACTIONS))
        stage.process(DecodedBatch(records, Chain.ETHEREUM))
        stage.rollback(BEFORE_GENESIS)

    def process(self, batch: DecodedBatch) -> list[tuple[RuleSignal, ...]]:
        """Return signals in block order, in groups that are of one block and fit in one finding."""
        if batch.last_block is None:
            return []
        self._limit.advance(batch.last_block, final=batch.final)
        self.origins.process(batch)
        self._signals.clear()
        for rule in self._rules:
            if found := list(rule.inspect(batch)):
                self._signals += found
                self._signals.sort(key=_BY_BLOCK)
        return list(_groups(self._with_correlation_keys(self._signals)))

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
            yield signal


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
    for _, of_block in groupby(signals, _BY_BLOCK):
        every = tuple(of_block)
        for start in range(0, len(every), KEPT_SIGNALS):
            yield every[start : start + KEPT_SIGNALS]
