"""Runs one retraining. The wallet models and the token model each compete separately.

Those that beat the current bundle's make the candidate.
"""

from collections.abc import Callable
from pathlib import Path

from txhound.errors import InputError
from txhound.models.bundle import Bundle, load_bundle, save_bundle, with_token_model_of
from txhound.models.smoke_test import smoke_test
from txhound_training.retraining.job import (
    CANDIDATE_BUNDLE,
    CURRENT_BUNDLE,
    RetrainingJob,
    RetrainingOutcome,
    RetrainingResult,
)
from txhound_training.retraining.material import Material
from txhound_training.retraining.token_retraining import retrain_contracts
from txhound_training.retraining.verdict import Verdict
from txhound_training.retraining.wallet_retraining import retrain_wallets

# Waiting is last, or each new block would train again the kind that was just rejected.
_PRECEDENCE = (
    RetrainingOutcome.PUBLISHED,
    RetrainingOutcome.FAILED,
    RetrainingOutcome.REJECTED,
    RetrainingOutcome.WAITING,
)


def retrain(job: RetrainingJob, folder: Path, note: Callable[[str], None]) -> RetrainingResult:
    """Run a job, and leave a winning candidate in `folder` for the service to publish."""
    current = load_bundle(folder / CURRENT_BUNDLE)
    data = Material(job, folder / "excerpt", note)
    wallets = _attempt(lambda: retrain_wallets(job, data.wallets(), current, note))
    tokens = _attempt(lambda: retrain_contracts(job, data.tokens(), current))
    if winner := _joined(wallets.winner, tokens.winner):
        smoke_test(winner)
        save_bundle(winner, folder / CANDIDATE_BUNDLE)
    candidate = winner or _joined(wallets.candidate, tokens.candidate)
    return RetrainingResult(
        outcome=min(wallets.outcome, tokens.outcome, key=_PRECEDENCE.index),
        reason=f"{_describe('wallets', wallets)}. {_describe('Tokens', tokens)}",
        candidate=candidate.manifest.version if candidate else None,
        figures=wallets.figures | tokens.figures,
    )


def _attempt(retrain_kind: Callable[[], Verdict]) -> Verdict:
    """Retrain one kind of model, so that bad input for it does not stop the other."""
    try:
        return retrain_kind()
    except InputError as error:
        return Verdict(RetrainingOutcome.FAILED, str(error))


def _joined(wallets: Bundle | None, tokens: Bundle | None) -> Bundle | None:
    return with_token_model_of(tokens, wallets) if wallets and tokens else wallets or tokens


def _describe(kind: str, result: Verdict) -> str:
    return f"{kind} ({'new model' if result.winner else 'unchanged'}): {result.reason}"
