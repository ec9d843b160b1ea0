"""Measures a chain's state. Each part has the name that it has in a snapshot."""

from collections import Counter

from txhound.alerts.alerter import Alerter
from txhound.chain.networks import Chain
from txhound.contracts.stage import TokenStage
from txhound.features.stage import FeatureStage
from txhound.rules.stage import RuleStage
from txhound.stages import CONTRACTS, RULES, State, Usage
from txhound_services.streaming import metrics


class StateMeter:
    """For the thread that changes the state, and for the time between blocks."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._counted: dict[str, Usage] = {}

    def count_features(self, wallets: FeatureStage, tokens: TokenStage, rules: RuleStage) -> None:
        self._count("features", wallets.usage())
        self._count(CONTRACTS, tokens.usage())
        for name, usage in rules.usage().items():
            self._count(f"{RULES}.{name}", usage)

    def count_findings(self, alerter: Alerter) -> None:
        for name, usage in alerter.usage().items():
            self._count(f"alerter.{name}", usage)

    def weighed(self, state: State) -> State:
        sizes = Counter[str]()
        for key, array in state.items():
            sizes[key if key in self._counted else key.rpartition(".")[0]] += array.nbytes
        for part in filter(None, sizes):
            metrics.STATE_BYTES.labels(self._chain, part).set(sizes[part])
        return state

    def _count(self, part: str, usage: Usage) -> None:
        before = self._counted.get(part, Usage(0, -1, 0))
        if usage != before:
            self._counted[part], labels = usage, (self._chain, part)
            metrics.STATE_ENTRIES.labels(*labels).set(usage.entries)
            metrics.STATE_CAPACITY.labels(*labels).set(usage.capacity)
            metrics.STATE_EVICTIONS.labels(*labels).inc(usage.evictions - before.evictions)
