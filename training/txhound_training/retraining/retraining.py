"""One retraining: each kind of model competes by itself, and the winners make the candidate."""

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
    """Leaves a candidate that has won in `folder`, for the service to publish."""
    current = load_bundle(folder / CURRENT_BUNDLE)
    material = Material(job, folder / "excerpt", note)
    wallets = _attempt(lambda: retrain_wallets(job, material.wallets(), current, note))
    tokens = _attempt(lambda: retrain_contracts(job, material.tokens(), current))
    if winner := _joined(wallets.winner, tokens.winner):
        smoke_test(winner)
        save_bundle(winner, folder / CANDIDATE_BUNDLE)
    candidate = winner or _joined(wallets.candidate, tokens.candidate)
    return RetrainingResult(
        min(wallets.outcome, tokens.outcome, key=_PRECEDENCE.index),
        f"{_told('wallets', wallets)}. {_told('Tokens', tokens)}",
        candidate.manifest.version if candidate else None,
        wallets.figures | tokens.figures,
    )


def _attempt(retrain_kind: Callable[[], Verdict]) -> Verdict:
    """Bad input for one kind does not cost the other its turn."""
    try:
        return retrain_kind()
    except InputError as error:
        return Verdict(RetrainingOutcome.FAILED, str(error))


def _joined(wallets: Bundle | None, tokens: Bundle | None) -> Bundle | None:
    return with_token_model_of(tokens, wallets) if wallets and tokens else wallets or tokens


def _told(kind: str, verdict: Verdict) -> str:
    return f"{kind} ({'new model' if verdict.winner else 'unchanged'}): {verdict.reason}"
