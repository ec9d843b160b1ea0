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
from txhound_training.recipe import Recipe, TokenRecipe, recipe_from

JOB_FILE = "job.json"
RESULT_FILE = "result.json"
CURRENT_BUNDLE = "current"
CANDIDATE_BUNDLE = "candidate"

_ALERT_BUDGET = ("false_positive_budget", "least_received", "least_payment")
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
    added_chains: dict[Chain, str] = {}
    """The chains of the settings, each as JSON."""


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
    return recipe_from(Recipe, overrides)


def token_recipe_with(overrides: Mapping[str, Any], current: TokenModel | None) -> TokenRecipe:
    """Return the token recipe of checked overrides. The precision defaults to `current`'s."""
    precision = _recorded(current, "precision", TokenRecipe.precision)
    return recipe_from(TokenRecipe, {"precision": precision, **overrides})


def within_budget_of(current: Manifest, recipe: Recipe) -> Recipe:
    """Return the recipe with the current bundle's alert budget."""
    budget = _recorded(current, "false_positive_budget", recipe.false_positive_budget)
    return replace(
        recipe,
        false_positive_budget=budget,
        least_received=current.least_received,
        least_payment=current.least_payment,
    )


def _recorded(model: Manifest | TokenModel | None, name: str, default: float) -> float:
    """Look up a value of the recipe that a model was trained with."""
    recipe = model.provenance.get("recipe") if model else None
    value = recipe.get(name) if isinstance(recipe, dict) else None
    return default if value is None else float(value)
