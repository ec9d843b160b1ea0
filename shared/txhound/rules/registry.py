"""Lists every rule, in the order in which they run. Each sees the signals of those before it."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from txhound.errors import InputError
from txhound.rules.address_poisoning import AddressPoisoning
from txhound.rules.approval_drain import ApprovalDrain
from txhound.rules.control_change import ControlChange
from txhound.rules.exposure import Exposure
from txhound.rules.flash_loan_exploit import FlashLoanExploit
from txhound.rules.laundering import Laundering
from txhound.rules.mixer_funding import MixerFunding
from txhound.rules.rug_pull import RugPull
from txhound.rules.rule import Rule, RuleOptions

RULES: list[type[Rule[Any]]] = [
    AddressPoisoning,
    Exposure,
    MixerFunding,
    ControlChange,
    ApprovalDrain,
    FlashLoanExploit,
    RugPull,
    Laundering,
]


def configured(
    tables: Mapping[str, Mapping[str, Any]],
) -> list[tuple[type[Rule[Any]], RuleOptions]]:
    """Return the enabled rules with their options, or raise InputError."""
    names = [rule.name for rule in RULES]
    given = {name.lower().replace("_", "-"): table for name, table in tables.items()}
    if unknown := sorted(given.keys() - set(names)):
        raise InputError(f"rules: {unknown[0]!r} is not a rule. These are: {', '.join(names)}")
    chosen = [(rule, _options(rule, given.get(rule.name, {}))) for rule in RULES]
    return [(rule, options) for rule, options in chosen if options.enabled]


def _options(rule: type[Rule[Any]], table: Mapping[str, Any]) -> RuleOptions:
    try:
        return rule.options_type.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            cause = f"is not an option. These are: {', '.join(rule.options_type.model_fields)}"
        place = ".".join(map(str, ("rules", rule.name, *problem["loc"][:1])))
        raise InputError(f"{place}: {cause}") from error
