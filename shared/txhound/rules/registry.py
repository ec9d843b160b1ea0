"""Lists every rule, in the order in which they run. Each sees the signals of those before it."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from txhound.errors import InputError
from txhound.rules.address_poisoning import AddressPoisoning
from txhound.rules.approval_drain import ApprovalDrain
from txhound.rules.attack_contract import AttackContract
from txhound.rules.control_change import ControlChange
from txhound.rules.exploit import Exploit
from txhound.rules.exposure import Exposure
from txhound.rules.laundering import Laundering
from txhound.rules.mixer_funding import MixerFunding
from txhound.rules.rug_pull import RugPull
from txhound.rules.rule import Rule, RuleOptions

RULES: list[type[Rule[Any]]] = [
    AddressPoisoning,
    Exposure,
    MixerFunding,
    AttackContract,
    ControlChange,
    ApprovalDrain,
    Exploit,
    RugPull,
    Laundering,
]


def configured(
    tables: Mapping[str, Mapping[str, Any]],
) -> list[tuple[type[Rule[Any]], RuleOptions]]:
    """Return the enabled rules with their options, or raise InputError."""
    names = [name for rule in RULES for name in (rule.name, *rule.layered_tables)]
    given = {name.lower().replace("_", "-"): table for name, table in tables.items()}
    if unknown := sorted(given.keys() - set(names)):
        raise InputError(f"rules: {unknown[0]!r} is not a rule. These are: {', '.join(names)}")
    chosen = []
    for rule in RULES:
        own = given.get(rule.name, {})
        options = _options(rule, rule.name, own)
        layers = {
            option: _options(rule, name, {**own, **given[name]})
            for name, option in rule.layered_tables.items()
            if name in given
        }
        if any(each.enabled for each in (options, *layers.values())):
            chosen.append((rule, options.model_copy(update=layers)))
    return chosen


def _options(rule: type[Rule[Any]], name: str, table: Mapping[str, Any]) -> RuleOptions:
    try:
        return rule.options_type.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            fields = rule.options_type.model_fields
            known = [option for option, field in fields.items() if not field.exclude]
            cause = f"is not an option. These are: {', '.join(known)}"
        place = ".".join(map(str, ("rules", name, *problem["loc"][:1])))
        raise InputError(f"{place}: {cause}") from error
