"""The table `[rules.flash-loan-exploit]`."""

from pydantic import Field

from txhound.rules.rule import RuleOptions


class FlashLoanExploitOptions(RuleOptions):
    new_days: float = Field(7, gt=0)
    highest_nonce: int = Field(20, ge=0)
    least_gain: float = Field(0.05, gt=0)
    least_trade_gain: float = Field(0.2, gt=0)
    least_swap_gain: float = Field(0.5, gt=0)
    least_dollars: float = Field(1000, ge=0)
    large_dollars: float = Field(100_000, gt=0)
