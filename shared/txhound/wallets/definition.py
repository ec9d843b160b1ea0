"""What it takes to declare a feature."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records

Column: TypeAlias = NDArray[Any]


class Unit(Enum):
    COUNT = auto()
    PEERS = auto()  # a count that is estimated when it is large
    COINS = auto()
    SECONDS = auto()
    SHARE = auto()
    SLIVER = auto()  # a share that matters even when it is tiny
    FACTOR = auto()
    FLAG = auto()


class OptionalData(StrEnum):
    """Data that some sources lack. Its presence says where a history came from, not what it is."""

    GAS = "gas used"
    STATUS = "failed transactions"
    TOKENS = "token transfers"


@dataclass(frozen=True)
class Feature:
    name: str
    unit: Unit
    topic: str
    """An alert gives one reason a topic, so that its reasons do not repeat each other."""
    wording: str
    """The feature's meaning, as a sentence with `{}` for its value."""
    compute: Callable[[Records], Column]
    """Never negative, and NaN where there is nothing to measure."""
    needs: OptionalData | None = None


def ratio(top: Column, bottom: Column) -> Column:
    """NaN where `bottom` is not positive."""
    quotient = np.full(len(top), np.nan)
    np.divide(top, bottom, out=quotient, where=bottom > 0, dtype=np.float64)
    return quotient


def given(samples: Column, values: Column) -> Column:
    """NaN where there are no samples."""
    return np.where(samples > 0, values, np.nan)


def typical_seconds(log_moments: Records, samples: Column) -> Column:
    return given(samples, np.expm1(log_moments["mean"], dtype=np.float64))


def spread(log_moments: Records, samples: Column) -> Column:
    """The geometric standard deviation: the factor by which values typically differ."""
    return np.exp(np.sqrt(ratio(log_moments["squares"], np.where(samples > 1, samples, 0))))
