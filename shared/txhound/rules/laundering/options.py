"""The table `[rules.laundering]` of the settings."""

from pydantic import Field

from txhound.rules.rule import RuleOptions


class LaunderingOptions(RuleOptions):
    min_dollars: float = Field(1000, gt=0)
    """For a chain or a fan."""
    quick_minutes: int = Field(60, ge=1, le=10**7)
    slow_hours: int = Field(24, ge=1, le=10**6)
    alert_hops: int = Field(4, ge=2)
    alert_relays: int = Field(5, ge=2)
    alert_deposits: int = Field(5, ge=2)
    proceeds_dollars: float = Field(100, gt=0)
    proceeds_hops: int = Field(3, ge=1)
    proceeds_days: float = Field(30, gt=0)
    signals_per_day: int = Field(25, ge=1)
    """For each thief, source or depositor."""
