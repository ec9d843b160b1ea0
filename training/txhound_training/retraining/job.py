"""What the trainer service and its child process hand each other, as files in one folder."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from enum import StrEnum
from typing import Any

from msgspec import Struct

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.models.manifest import Manifest, TokenModel
from txhound_training.recipe import ContractRecipe, Recipe

JOB_FILE = "job.json"
RESULT_FILE = "result.json"
CURRENT_BUNDLE = "current"
CANDIDATE_BUNDLE = "candidate"

_ALERT_BUDGET = ("false_positive_budget", "least_received")
_RANGES = {"trees": (1, math.inf), "dlg_steps": (10, math.inf), "precision": (0, 1)}


class RetrainingJob(Struct, frozen=True, kw_only=True):
    chain: Chain
    archive: str
    base_data: list[str]
    labels: dict[str, bool]
    """By address. True is fraud."""
    recipe: dict[str, int | float]
    attack_steps: int | None
    least_holdout: int
    most_rows: int
    contract_chain: Chain | None = None
    """Of the token folders in `base_data`."""


class RetrainingOutcome(StrEnum):
    PUBLISHED = "published"
    REJECTED = "rejected"
    WAITING = "waiting"
    FAILED = "failed"


class RetrainingResult(Struct, frozen=True):
    outcome: RetrainingOutcome
    reason: str
    candidate: str | None = None
    figures: dict[str, tuple[float, float]] = {}
    """Of the current bundle, then of the candidate."""


def recipe_with(overrides: Mapping[str, Any]) -> Recipe:
    """Raises InputError for a field that the `trainer_recipe` setting cannot give."""
    every = (*fields(Recipe), *fields(ContractRecipe))
    known = {f.name: f.default for f in every if f.name not in _ALERT_BUDGET}
    for name, value in overrides.items():
        if name not in known:
            raise InputError(f"trainer_recipe: {name} is not one of {', '.join(known)}")
        least, most = _RANGES.get(name, (0, math.inf))
        is_fraction = isinstance(known[name], int) and not isinstance(value, int)
        if is_fraction or not least <= value <= most:
            raise InputError(f"trainer_recipe: {name} cannot be {value}")
    return Recipe(**_own(Recipe, overrides))


def contract_recipe_with(
    overrides: Mapping[str, Any], current: TokenModel | None
) -> ContractRecipe:
    """`overrides` have passed `recipe_with`. Unless they give one, the precision is `current`'s."""
    theirs = current.provenance.get("recipe") if current else None
    precision = theirs.get("precision") if isinstance(theirs, dict) else None
    inherited = {} if precision is None else {"precision": float(precision)}
    return ContractRecipe(**_own(ContractRecipe, {**inherited, **overrides}))


def within_budget_of(current: Manifest, recipe: Recipe) -> Recipe:
    theirs = current.provenance.get("recipe")
    budget = theirs.get("false_positive_budget") if isinstance(theirs, dict) else None
    return replace(
        recipe,
        false_positive_budget=recipe.false_positive_budget if budget is None else float(budget),
        least_received=current.least_received,
    )


def _own(recipe: type[Recipe | ContractRecipe], overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {f.name: overrides[f.name] for f in fields(recipe) if f.name in overrides}
