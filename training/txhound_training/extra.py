"""Checks that the `train` extra is installed, without importing any of it."""

from importlib.util import find_spec

from txhound.errors import InputError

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


def require_train_extra() -> None:
    for module in _MODULES:
        if find_spec(module) is None:
            raise InputError(
                f"this command needs the train extra, and {module} is missing. "
                "Run `make install` in a checkout, or: pip install '/path/to/txhound[train]'"
            )
