"""Fraud detection for Ethereum, BSC, Polygon and other EVM chains.

The names in `__all__`, here and in `txhound.plugin`, are the public Python API. Other submodules
may change in any release.
"""

from collections.abc import Iterable, Iterator
from importlib.metadata import version
from os import PathLike
from typing import Any

from txhound.errors import InputError

__all__ = ["InputError", "__version__", "scan"]

__version__ = version("txhound")

_Path = str | PathLike[str]


def scan(
    paths: _Path | Iterable[_Path], *, chain: str | None = None, model: _Path | None = None
) -> Iterator[dict[str, Any]]:
    """Yield the OCSF alerts that `txhound scan` prints. TXHOUND_* variables apply here too.

    Raises InputError for bad input before it returns. What the command would note on standard
    error, such as a loss of precision, is logged as a warning.
    """
    # Imported here so that importing the package does not load the compiler and the runtime.
    import logging
    from pathlib import Path

    from txhound.alerts.ocsf import replay_alert
    from txhound.chain.networks import parse_chain
    from txhound.labels.store import stored_labels
    from txhound.scan_job import ScanJob
    from txhound.settings import load_settings
    from txhound.sources.history import files_source

    files = [Path(paths)] if isinstance(paths, str | PathLike) else [Path(p) for p in paths]
    if not files:
        raise InputError("there are no paths to scan")
    settings = load_settings(model=model)
    source, named = files_source(files, settings), parse_chain(chain) if chain else None
    job = ScanJob(source, settings, chain=named, labels=stored_labels(settings))
    for note in job.notes:
        logging.getLogger(__name__).warning("%s", note)
    return (replay_alert(finding) for _, result in job.run() for finding in result.findings)
