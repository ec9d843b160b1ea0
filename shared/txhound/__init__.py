"""Fraud detection for Ethereum, BSC, Polygon and other EVM chains.

The names in `__all__`, here and in `txhound.plugin`, are the public Python API. Other submodules
may change in any release.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from txhound.errors import InputError

if TYPE_CHECKING:
    from txhound.python_api import explain, features, scan, scores, trace

__all__ = ["InputError", "__version__", "explain", "features", "scan", "scores", "trace"]

__version__ = version("txhound")


def __getattr__(name: str) -> object:
    """Import the functions when one is first used, as that loads the compiler and the runtime."""
    if name in __all__:
        return getattr(import_module("txhound.python_api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
