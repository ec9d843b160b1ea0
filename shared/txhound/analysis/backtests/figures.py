"""How well one detector did, or all of them together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.analysis.backtests.sightings import Sightings
from txhound.analysis.estimates import Estimate, proportion

_RESAMPLES = 500
_MIN_RESAMPLED = 5


class FirstAlert(NamedTuple):
    block: int
    time: int
    is_in_period: bool


@dataclass(frozen=True)
class Statistic:
    """Of too few frauds to resample, it has no interval."""

    value: float
    low: float | None
    high: float | None
    frauds: int


@dataclass(frozen=True)
class DetectorFigures:
    fraud_suspects: int
    benign_suspects: int
    unlabelled_suspects: int
    """These three are addresses that were first accused in the period."""
    precision: Estimate | None
    """Among labelled suspects. None with no benign label in the period, as it could only be 1."""
    least_precision: Estimate | None
    """If every unlabelled suspect is benign."""
    caught: int
    caught_before: int
    """Those of `caught` that were already accused when the period began."""
    recall: Estimate | None
    median_seconds_to_alert: Statistic | None
    takings_after_alert: Statistic | None
    """The mean share, over the frauds that were caught and paid."""
    all_coin_after_alert: Statistic | None
    """Of the native coin that all frauds took, the missed ones too."""

    @property
    def is_silent(self) -> bool:
        return not (self.caught or self.least_precision)


def figures_of(
    alerts: Mapping[bytes, FirstAlert], labels: Mapping[bytes, bool], seen: Sightings, seed: int
) -> DetectorFigures:
    new = {address: alert for address, alert in alerts.items() if alert.is_in_period}
    verdicts = [labels.get(address) for address in new]
    right, wrong = verdicts.count(True), verdicts.count(False)
    frauds = sorted(address for address in seen.in_period if labels[address])
    caught = [address for address in frauds if address in alerts]
    takings = seen.takings({address: alerts[address].block for address in caught})
    delays = [max(new[a].time - seen.first_seen[a], 0) for a in caught if a in new]
    shares = [takings[address].share_after for address in caught if address in takings]
    paid = (takings[address] for address in frauds if address in takings)
    coins = [(own.coin_wei_after, own.coin_wei) for own in paid if own.coin_wei]
    has_benign = wrong or len(frauds) < len(seen.in_period)
    return DetectorFigures(
        fraud_suspects=right,
        benign_suspects=wrong,
        unlabelled_suspects=len(new) - right - wrong,
        precision=proportion(right, right + wrong) if has_benign else None,
        least_precision=proportion(right, len(new)),
        caught=len(caught),
        caught_before=sum(address not in new for address in caught),
        recall=proportion(len(caught), len(frauds)),
        median_seconds_to_alert=_resampled(delays, np.median, seed),
        takings_after_alert=_resampled(shares, np.mean, seed),
        all_coin_after_alert=_resampled(coins, lambda c: c[:, 0].sum() / c[:, 1].sum(), seed),
    )


def _resampled(
    of_frauds: Sequence[object], measure: Callable[[NDArray[np.float64]], Any], seed: int
) -> Statistic | None:
    if not of_frauds:
        return None
    rows, rng = np.array(of_frauds, np.float64), np.random.default_rng(seed)
    low = high = None
    if len(rows) >= _MIN_RESAMPLED:
        draws = [measure(rng.choice(rows, len(rows))) for _ in range(_RESAMPLES)]
        low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return Statistic(float(measure(rows)), low, high, len(rows))
