"""What a calibration is asked for, and what it finds. The latter is `calibrate --json`."""

import math
from dataclasses import dataclass

from txhound.analysis.estimates import Estimate
from txhound.chain.networks import Chain
from txhound.errors import InputError

USUAL_FLOOR = 0.9
LOWEST_FLOOR = 0.5
"""Below it, a model holds an address more likely benign than not."""


@dataclass(frozen=True)
class Budget:
    alerts_per_day: float = 20
    contract_share: float = 0.25
    floor: float | None = None
    """None: USUAL_FLOOR, or the threshold that a model was trained to if that is lower."""
    warm_up_hours: float | None = None
    """None: a fifth of the replay."""

    def __post_init__(self) -> None:
        if not 0 < self.alerts_per_day < 1e9:
            raise InputError("--alerts-per-day must be above 0, and under a billion")
        if not 0 <= self.contract_share <= 1:
            raise InputError("--contract-share must be from 0 to 1")
        if self.floor is not None and not LOWEST_FLOOR <= self.floor <= 1:
            raise InputError(
                f"--floor must be from {LOWEST_FLOOR} to 1: a lower score speaks for an address"
            )
        if not 0 <= (self.warm_up_hours or 0) < math.inf:
            raise InputError("--warm-up-hours must be 0 or more")


@dataclass(frozen=True)
class ModelResult:
    eligible: int
    """Addresses that only the threshold could keep from alerting. With none, it is unchanged."""
    trained_threshold: float
    old_threshold: float
    threshold: float
    floor: float
    old_findings: int
    findings: int
    """New ones, after the warm-up."""
    score_psi: float | None
    """Against the old bundle's reference, if it has one."""
    feature_psi: dict[str, float]
    has_reference: bool
    """Whether the replay had enough scores to give the new bundle one."""


@dataclass(frozen=True)
class Calibration:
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
    models: dict[str, ModelResult]
    findings_per_day: Estimate
    findings_in_second_half: int
    rule_findings: dict[str, int]
    """New ones after the warm-up, by rule. No threshold governs them."""

    @property
    def findings(self) -> int:
        return sum(model.findings for model in self.models.values())
