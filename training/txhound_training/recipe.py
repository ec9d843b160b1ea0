"""The hyperparameters of a training run, and the check that the `train` extra is installed.

The command line imports this module, so it loads nothing of that extra.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from importlib.util import find_spec
from typing import Any, TypeVar

from txhound.errors import InputError

ATTACK_STEPS = 150_000
"""PPO steps for the fresh fraudster that a finished bundle is evaluated against."""

_MODULES = (
    "matplotlib",
    "onnxscript",
    "pettingzoo",
    "pygod",
    "sklearn",
    "stable_baselines3",
    "torch",
    "torch_geometric",
    "xgboost",
)


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of the wallet models."""

    seed: int = 0
    tree_rounds: int = 500
    gcn_steps: int = 2000
    false_positive_budget: float = 0.0175
    """The share of any folder's benign wallets that may ever be flagged."""
    least_received: float = 0.5
    """A wallet that has received fewer coins raises no alert, whatever its score."""
    least_payment: float = 0.05
    """A wallet that is usually paid fewer coins at a time, such as a shop, raises no alert."""
    medium_per_million: float = 25
    """The Medium findings allowed for each million transactions of the background."""
    self_play_rounds: int = 6
    """Each round adds a fraudster to the pool. With 0 there is no adversarial training."""
    fraudster_steps: int = 40_000
    detector_steps: int = 200_000
    gan_steps: int = 1000


@dataclass(frozen=True)
class TokenRecipe:
    """The hyperparameters of the token model."""

    seed: int = 0
    trees: int = 120
    dlg_steps: int = 200
    precision: float = 0.8
    """The share of the tokens ever flagged, out of fold, that must be labelled fraud."""


@dataclass(frozen=True)
class CodeRecipe:
    """The hyperparameters of the attack-contract model."""

    seed: int = 0
    inverse_penalty: float = 30
    code_false_positive_budget: float = 0.01
    """The share of benign families of contracts that may be flagged, out of fold."""
    targeted_false_positive_budget: float = 0.05
    """The same for code that holds a watched address."""


_Recipe = TypeVar("_Recipe", Recipe, TokenRecipe, CodeRecipe)


def recipe_from(kind: type[_Recipe], values: Mapping[str, Any]) -> _Recipe:
    """Make a recipe from those of `values` that are named after its fields."""
    return kind(**{f.name: values[f.name] for f in fields(kind) if f.name in values})


def require_train_extra() -> None:
    for module in _MODULES:
        if find_spec(module) is None:
            raise InputError(
                f"this command needs the train extra, and {module} is missing. "
                "Run `make install` in a checkout, or: pip install '/path/to/txhound[train]'"
            )
