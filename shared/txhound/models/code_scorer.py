"""Runs the attack-contract model on a contract's code."""

import numpy as np

from txhound.bytecode.disassembly import Instructions, instructions_of
from txhound.bytecode.features import inputs_of
from txhound.models.bundle import Bundle
from txhound.models.runtime import open_sessions, run
from txhound.models.scorers import as_bundle_error, sigmoid
from txhound.settings import Device


class CodeScorer:
    """Scores code. The model is one sparse sum, so it runs on the processor on any device."""

    def __init__(self, bundle: Bundle) -> None:
        self.model = bundle.manifest.code
        if self.model:
            with as_bundle_error(bundle):
                (self._session,) = open_sessions(
                    [bundle.files[self.model.file]], Device.CPU
                ).sessions

    @staticmethod
    def warm_up() -> None:
        """Compile or load the kernels now, rather than on the first deployment."""
        instructions_of(b"\0")

    def score(self, instructions: Instructions) -> float:
        """Return the probability, at even odds, that an attacker wrote it. This needs a model."""
        logit = run(self._session, inputs_of(instructions)._asdict())["logit"]
        return float(sigmoid(logit.astype(np.float64)).item())
