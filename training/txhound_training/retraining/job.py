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
from txhound_training.recipe import Recipe, TokenRecipe

JOB_FILE = "job.json"
RESULT_FILE = "result.json"
CURRENT_BUNDLE = "current"
CANDIDATE_BUNDLE = "candidate"

_ALERT_BUDGET = ("false_positive_budget", "least_received")
_RANGES = {"trees": (1, math.inf), "dlg_steps": (10, math.inf), "precision": (0, 1)}


class RetrainingJob(Struct, frozen=True, kw_only=True):
    """What the child process is asked to train from."""

    chain: Chain
    archive: str
    base_data: list[str]
    labels: dict[str, bool]
    """The stream's label of each address. True is fraud."""
    recipe: dict[str, int | float]
    attack_steps: int | None
    least_holdout: int
    most_rows: int
    contract_chain: Chain | None = None
    """The chain of the token folders in `base_data`."""


class RetrainingOutcome(StrEnum):
    """How a retraining ended. WAITING means that there was too little data."""

    PUBLISHED = "published"
    REJECTED = "rejected"
    WAITING = "waiting"
    FAILED = "failed"


class RetrainingResult(Struct, frozen=True):
    """What the child process reports back."""

    outcome: RetrainingOutcome
    reason: str
    candidate: str | None = None
    figures: dict[str, tuple[float, float]] = {}
    """Each figure of the current bundle, then of the candidate."""


def recipe_with(overrides: Mapping[str, Any]) -> Recipe:
    """Check the `trainer_recipe` setting, and return its wallet recipe. May raise InputError."""
    every = (*fields(Recipe), *fields(TokenRecipe))
    known = {f.name: f.default for f in every if f.name not in _ALERT_BUDGET}
    for name, value in overrides.items():
        if name not in known:
            raise InputError(f"trainer_recipe: {name} is not one of {', '.join(known)}")
        minimum, maximum = _RANGES.get(name, (0, math.inf))
        is_fraction = isinstance(known[name], int) and not isinstance(value, int)
        if is_fraction or not minimum <= value <= maximum:
            raise InputError(f"trainer_recipe: {name} cannot be {value}")
    return Recipe(**_overrides_for(Recipe, overrides))


def token_recipe_with(overrides: Mapping[str, Any], current: TokenModel | None) -> TokenRecipe:
    """Return the token recipe of checked overrides. The precision defaults to `current`'s."""
    recorded = current.provenance.get("recipe") if current else None
    precision = recorded.get("precision") if isinstance(recorded, dict) else None
    inherited = {} if precision is None else {"precision": float(precision)}
    return TokenRecipe(**_overrides_for(TokenRecipe, {**inherited, **overrides}))


def within_budget_of(current: Manifest, recipe: Recipe) -> Recipe:
    """Return the recipe with the current bundle's alert budget."""
    recorded = current.provenance.get("recipe")
    budget = recorded.get("false_positive_budget") if isinstance(recorded, dict) else None
    return replace(
        recipe,
        false_positive_budget=recipe.false_positive_budget if budget is None else float(budget),
        least_received=current.least_received,
    )


def _overrides_for(
    recipe: type[Recipe | TokenRecipe], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    return {f.name: overrides[f.name] for f in fields(recipe) if f.name in overrides}
