"""The input and output of a calibration. The command line loads this, so it imports little."""

import math
from dataclasses import dataclass

from txhound.analysis.estimates import Estimate
from txhound.chain.networks import Chain
from txhound.errors import InputError

DEFAULT_FLOOR = 0.9
MIN_FLOOR = 0.5
"""A lower score means that an address is more likely benign than not."""


@dataclass(frozen=True)
class AlertBudget:
    """How many new findings a day the models may raise, and how those are counted."""

    alerts_per_day: float = 20
    contract_share: float = 0.25
    floor: float | None = None
    """The lowest threshold. None means DEFAULT_FLOOR, or the trained threshold if that is lower."""
    warm_up_hours: float | None = None
    """None means a fifth of the replay."""

    def __post_init__(self) -> None:
        if not 0 < self.alerts_per_day < 1e9:
            raise InputError("--alerts-per-day must be above 0, and under a billion")
        if not 0 <= self.contract_share <= 1:
            raise InputError("--contract-share must be from 0 to 1")
        if self.floor is not None and not MIN_FLOOR <= self.floor <= 1:
            raise InputError(
                f"--floor must be from {MIN_FLOOR} to 1: a lower score speaks for an address"
            )
        if not 0 <= (self.warm_up_hours or 0) < math.inf:
            raise InputError("--warm-up-hours must be 0 or more")


@dataclass(frozen=True)
class ModelCalibration:
    """What a calibration found for one model."""

    eligible: int
    """How many addresses only the threshold could keep from alerting. With none, it is kept."""
    trained_threshold: float
    old_threshold: float
    threshold: float
    floor: float
    old_findings: int
    findings: int
    """The number of new findings after the warm-up."""
    score_psi: float | None
    """The population stability index against the old bundle's reference, if it has one."""
    feature_psi: dict[str, float]
    has_reference: bool
    """Whether the replay had enough scores to give the new bundle one."""


@dataclass(frozen=True)
class Calibration:
    """What a calibration found, as `calibrate --json` prints it."""

    old_version: str
    chain: Chain
    alerts_per_day: float
    first_block: int
    last_block: int
    first_time: int
    last_time: int
    first_counted_block: int
    warm_up_days: float
    counted_days: float
    gaps: int
    gap_days: float
    share_of_blocks: float
    models: dict[str, ModelCalibration]
    findings_per_day: Estimate
    findings_in_second_half: int
    rule_findings: dict[str, int]
    """The number of new findings after the warm-up, by rule. No threshold governs them."""

    @property
    def findings(self) -> int:
        return sum(model.findings for model in self.models.values())
