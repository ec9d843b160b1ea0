"""Lists every rule, in the order in which they run. Each sees the signals of those before it."""

import logging
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from txhound.alerts.signal import GAP_DETECTOR, LIST_DETECTOR, TOKEN_DETECTOR, WALLET_DETECTOR
from txhound.errors import InputError
from txhound.rules.address_poisoning import AddressPoisoning
from txhound.rules.approval_drain import ApprovalDrain
from txhound.rules.attack_contract import AttackContract
from txhound.rules.control_change import ControlChange
from txhound.rules.exploit import Exploit
from txhound.rules.exposure import Exposure
from txhound.rules.laundering import Laundering
from txhound.rules.mixer_funding import MixerFunding
from txhound.rules.outflow import Outflow
from txhound.rules.own.declared import DeclaredRule
from txhound.rules.own.plugins import PluginRule, installed_plugins
from txhound.rules.rug_pull import RugPull
from txhound.rules.rule import Rule, RuleOptions
from txhound.rules.sanctions import Sanctions

RULES: list[type[Rule[Any]]] = [
    AddressPoisoning,
    Exposure,
    Sanctions,
    MixerFunding,
    AttackContract,
    ControlChange,
    ApprovalDrain,
    Exploit,
    RugPull,
    Outflow,
    Laundering,
]


DETECTORS = (
    WALLET_DETECTOR,
    TOKEN_DETECTOR,
    GAP_DETECTOR,
    LIST_DETECTOR,
    *(rule.name for rule in RULES),
)
"""The built-in ones."""
OTHER_NAMES = [name for rule in RULES for name in rule.layered_tables]

# A rule's stores are saved under its name, beside these of the stage's own.
_TAKEN = {*DETECTORS, *OTHER_NAMES, "roster", "origins", "prices"}
_OWN_NAME = re.compile(r"[a-z][a-z0-9-]{0,47}")


class ConfiguredRule(NamedTuple):
    """A rule with its options."""

    name: str
    type: type[Rule[Any]]
    options: RuleOptions
    is_enabled: bool


def configured(tables: Mapping[str, Mapping[str, Any]]) -> list[ConfiguredRule]:
    """Return the built-in rules, the declared ones and the plug-ins, or raise InputError."""
    given = {name.lower().replace("_", "-"): table for name, table in tables.items()}
    rules = []
    for rule in RULES:
        own = given.pop(rule.name, {})
        options = _options(rule, rule.name, own)
        layers = {
            option: _options(rule, name, {**own, **given.pop(name)})
            for name, option in rule.layered_tables.items()
            if name in given
        }
        is_enabled = any(each.enabled for each in (options, *layers.values()))
        rules.append(ConfiguredRule(rule.name, rule, options.model_copy(update=layers), is_enabled))
    plugins = [name for name in installed_plugins() if _is_free(name)]
    for name in installed_plugins().keys() - plugins:
        logging.getLogger(__name__).warning(
            "the plug-in %r is not run, as no rule can have that name", name
        )
    for name in sorted({*given, *plugins}):
        table = given.get(name, {})
        if name not in plugins and table.keys().isdisjoint(("on", "when", "event")):
            known = ", ".join([*(rule.name for rule in RULES), *OTHER_NAMES, *plugins])
            raise InputError(
                f"rules: {name!r} is not a rule. These are: {known}. A new one needs `on`"
            )
        if not _is_free(name):
            raise InputError(f"rules: {name!r} is taken, or is not up to 48 letters, digits and -")
        kind: type[Rule[Any]] = PluginRule if name in plugins else DeclaredRule
        options = _options(kind, name, {**table, "name": name})
        rules.append(ConfiguredRule(name, kind, options, options.enabled))
    return rules


def _is_free(name: str) -> bool:
    return name not in _TAKEN and bool(_OWN_NAME.fullmatch(name))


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
        # What checks several options together names the one at fault itself.
        is_named = not problem["loc"] and rule is DeclaredRule
        raise InputError(f"{place}{'.' if is_named else ': '}{cause}") from error
