"""Completes the candidate signals on new contracts whose code the model flags."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, RuleSignal
from txhound.bytecode.description import describe
from txhound.bytecode.disassembly import instructions_of
from txhound.models.code_scorer import CodeScorer


class CodeScore(NamedTuple):
    """The score of a contract's code. `contract` is in hex."""

    contract: str
    score: float


def scored_signals(
    groups: Iterable[tuple[RuleSignal, ...]], scorer: CodeScorer
) -> tuple[list[tuple[RuleSignal, ...]], list[CodeScore]]:
    """Return the groups with each candidate completed or dropped, and every candidate's score."""
    kept, scores = [], list[CodeScore]()
    for group in groups:
        # A candidate is always a group of its own.
        candidate, model = group[0], scorer.model
        if candidate.code is None:
            kept.append(group)
        elif model:
            score = scorer.score(instructions := instructions_of(candidate.code))
            scores += (CodeScore(contract, score) for contract in candidate.links)
            is_targeted = any(role is Role.VICTIM for _, role in candidate.parties)
            threshold = model.targeted_threshold if is_targeted else model.threshold
            if candidate.suspects and score >= threshold:
                like = f"The model scored its code at {score:.3f}, as like that of past attacks."
                reason = " ".join([candidate.reason, like, *describe(instructions)])
                signal = replace(candidate, code=None, score=score, reason=reason)
                kept.append((replace(signal, severity=Severity.LOW),))
    return kept, scores
