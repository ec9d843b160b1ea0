"""The scorer: wallet records in, calibrated probabilities out. It keeps no state."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.errors import InputError, short_error
from txhound.models.bundle import Bundle
from txhound.models.manifest import Manifest, TokenModel
from txhound.models.runtime import Session, open_sessions, run
from txhound.settings import VRAM_MEGABYTES, Device
from txhound.wallets.layout import WALLET
from txhound.wallets.tensors import ModelInputs

NO_EVIDENCE = 0.5
"""The score of an address that has done nothing: the even odds that scores are calibrated to."""

Timer: TypeAlias = Callable[[str], AbstractContextManager[object]]
"""Is entered around each run of the model that it is given the name of."""

_WALLETS_PER_RUN = {Device.CPU: 1024, Device.CUDA: 8192}


@dataclass(frozen=True)
class Scores:
    combined: NDArray[np.float64]
    by_model: Mapping[str, NDArray[np.float64]]

    @classmethod
    def calibrated(
        cls, model: Manifest | TokenModel, logits: NDArray[np.float64], known: NDArray[np.bool_]
    ) -> Self:
        """`logits` has a row for each of its models."""
        combined = np.full(len(known), model.intercept)
        by_model = {}
        for entry, logit in zip(model.models, logits, strict=True):
            combined += entry.weight * logit
            own = sigmoid(entry.slope * logit + entry.intercept)
            by_model[entry.name] = np.where(known, own, NO_EVIDENCE)
        return cls(np.where(known, sigmoid(combined), NO_EVIDENCE), by_model)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        return type(self)(self.combined[rows], {m: p[rows] for m, p in self.by_model.items()})


class WalletScorer:
    def __init__(
        self, bundle: Bundle, device: Device = Device.CPU, vram_megabytes: int = VRAM_MEGABYTES
    ) -> None:
        self.timer: Timer = nullcontext
        self._manifest = bundle.manifest
        self._feature_names = bundle.manifest.feature_names
        models = [bundle.files[model.file] for model in bundle.manifest.models]
        with as_bundle_error(bundle):
            self._runtime = open_sessions(models, device, vram_megabytes)
            self.used = self._runtime.device
            self._most = _WALLETS_PER_RUN[self.used]
            # Too low a cap on VRAM must show now, and not in the first large batch.
            self.score(np.zeros(self._most if self.used is Device.CUDA else 1, WALLET))

    @property
    def device(self) -> str:
        """The device in use and, when `auto` found no GPU, why."""
        return self._runtime.describe()

    def score(self, wallets: Records) -> Scores:
        logits = [
            self._logits(ModelInputs.of(wallets[rows], self._feature_names))
            for rows in row_slices(len(wallets), self._most)
        ]
        return self._calibrated(logits, wallets["activity"] > 0)

    def score_inputs(self, inputs: ModelInputs, has_activity: NDArray[np.bool_]) -> Scores:
        logits = [self._logits(inputs.take(rows)) for rows in row_slices(len(inputs), self._most)]
        return self._calibrated(logits, has_activity)

    def _logits(self, inputs: ModelInputs) -> NDArray[np.float64]:
        logits = np.empty((len(self._manifest.models), len(inputs)))
        for number, entry in enumerate(self._manifest.models):
            with self.timer(entry.name):
                logits[number] = run_model(self._runtime.sessions[number], inputs)
        return logits

    def _calibrated(self, parts: list[NDArray[np.float64]], known: NDArray[np.bool_]) -> Scores:
        logits = np.hstack([np.empty((len(self._manifest.models), 0)), *parts])
        return Scores.calibrated(self._manifest, logits, known)


def can_alert(wallets: Records, manifest: Manifest) -> NDArray[np.bool_]:
    """Select the wallets that have received enough to alert, so that the rest need no scoring."""
    return np.asarray(wallets["incoming"]["total"] >= manifest.least_received)


def flagged_wallets(wallets: Records, scores: Scores, manifest: Manifest) -> NDArray[np.bool_]:
    """Select the wallets that can alert and whose score reaches the threshold."""
    return can_alert(wallets, manifest) & (scores.combined >= manifest.threshold)


@contextmanager
def as_bundle_error(bundle: Bundle, failure: str = "a model fails") -> Iterator[None]:
    """Turns whatever goes wrong in running its models into an InputError."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base class.
        cause = short_error(error)
        raise InputError(f"damaged bundle: {failure}: {cause}", bundle.folder) from error


def row_slices(rows: int, most: int) -> list[slice]:
    return [slice(start, start + most) for start in range(0, rows, most)]


def run_model(session: Session, inputs: ModelInputs) -> NDArray[np.float32]:
    """One logit per wallet."""
    return run(session, inputs.arrays())["logit"].ravel()


def sigmoid(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))
