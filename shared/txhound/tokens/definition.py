"""What it takes to declare a feature of a token."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from txhound.tokens.roles import Roles
from txhound.wallets.definition import Column, Unit

_SMALLEST_SHARE = 1e-12


@dataclass(frozen=True)
class TokenFeature:
    name: str
    unit: Unit
    topic: str
    wording: str
    """The feature's meaning, as a sentence with `{}` for its value. A flag's says that it holds."""
    compute: Callable[[Roles], Column]
    """Never negative, and NaN where there is nothing to measure."""
    if_absent: float = 0
    """What the models take in place of NaN."""

    def encoded(self, values: Column) -> Column:
        """As the models take it: finite, and on a scale where equal steps matter about equally."""
        values = np.where(np.isnan(values), self.if_absent, values)
        if self.unit is Unit.SLIVER:
            return log_share(values)
        return values if self.unit in (Unit.SHARE, Unit.FLAG) else np.log1p(values)


def log_share(shares: Column) -> Column:
    return np.asarray(np.log(np.clip(shares, _SMALLEST_SHARE, 1)))


def share(part: Column, whole: Column) -> Column:
    """From 0 to 1, of amounts or counts: a whole below 1 is nothing."""
    return np.asarray(np.clip(part / np.maximum(whole, 1), 0, 1))


def seconds(earlier: Column, later: Column) -> Column:
    return np.asarray(np.subtract(later, earlier, dtype=np.float64))
