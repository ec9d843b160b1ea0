"""One retraining: each kind of model competes by itself, and the winners make the candidate."""

from collections.abc import Callable
from pathlib import Path

from txhound.bundles.bundle import Bundle, load_bundle, save_bundle, with_contracts_of
from txhound.bundles.vetting import vet
from txhound.errors import InputError
from txhound_training.trainer.contract_retraining import retrain_contracts
from txhound_training.trainer.job import CANDIDATE_BUNDLE, CURRENT_BUNDLE, Job, Outcome, Result
from txhound_training.trainer.material import Material
from txhound_training.trainer.verdict import Verdict
from txhound_training.trainer.wallet_retraining import retrain_wallets

# Waiting is last, or each new block would train again the kind that was just rejected.
_PRECEDENCE = (Outcome.PUBLISHED, Outcome.FAILED, Outcome.REJECTED, Outcome.WAITING)


def retrain(job: Job, folder: Path, note: Callable[[str], None]) -> Result:
    """Leaves a candidate that has won in `folder`, for the service to publish."""
    current = load_bundle(folder / CURRENT_BUNDLE)
    material = Material(job, folder / "excerpt", note)
    wallets = _attempt(lambda: retrain_wallets(job, material.wallets(), current, note))
    tokens = _attempt(lambda: retrain_contracts(job, material.tokens(), current))
    if winner := _joined(wallets.winner, tokens.winner):
        vet(winner)
        save_bundle(winner, folder / CANDIDATE_BUNDLE)
    candidate = winner or _joined(wallets.candidate, tokens.candidate)
    return Result(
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
        return Verdict(Outcome.FAILED, str(error))


def _joined(wallets: Bundle | None, tokens: Bundle | None) -> Bundle | None:
    return with_contracts_of(tokens, wallets) if wallets and tokens else wallets or tokens


def _told(kind: str, verdict: Verdict) -> str:
    return f"{kind} ({'new model' if verdict.winner else 'unchanged'}): {verdict.reason}"
