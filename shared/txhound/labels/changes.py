"""How labels change: by an import, a verdict or a withdrawal."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.labels.label import MAX_TEXT, Claim, Label, Withdrawal, now_ms
from txhound.labels.store import LabelStore


@dataclass
class ImportCounts:
    added: int = 0
    changed: int = 0
    unchanged: int = 0
    kept_withdrawn: int = 0
    delisted: int = 0


def take_in(
    store: LabelStore,
    known: Iterable[Label],
    claims: Iterable[Claim],
    *,
    prunes: Callable[[Label], bool],
    restore: bool = False,
) -> ImportCounts:
    """Call it inside `store.changing()`, with the `known` labels of the claims' one source.

    Of those that are claimed no more, the ones that `prunes` picks are withdrawn.
    """
    unclaimed = {label.key: label for label in known}
    barred = defaultdict(list)
    for label in unclaimed.values():
        if label.is_withdrawn_by_analyst:
            barred[label.address].append(label)
    tally, revised = ImportCounts(), []
    for claim in claims:
        old = unclaimed.pop(claim.key, None)
        is_barred = any(label.holds_on(claim.chain) for label in barred.get(claim.address, ()))
        if old and not old.withdrawal and old.claim == claim:
            tally.unchanged += 1
        elif old and not old.withdrawal:
            tally.changed += 1
            revised.append(_stated(claim, old, is_decision=False))
        elif is_barred and not restore:
            tally.kept_withdrawn += 1
        else:
            tally.added += 1
            revised.append(_stated(claim, old, is_decision=is_barred))
    for label in unclaimed.values():
        if prunes(label) and not label.withdrawal:
            tally.delisted += 1
            revised.append(_withdrawn(label, Withdrawal(by_analyst=False)))
    store.save(revised)
    return tally


def record_verdict(store: LabelStore, verdict: Claim) -> Label:
    _check_texts(verdict.author, verdict.note)
    with store.changing():
        earlier = store.find(address=verdict.address, source=verdict.source)
        # After those for other chains too, as the latest verdict is the one that counts.
        at = _after(*earlier)
        label = Label(**asdict(verdict), recorded_at_ms=at, changed_at_ms=at, decided_at_ms=at)
        store.save([label])
    return label


def withdraw(
    store: LabelStore,
    *,
    address: str | None,
    source: str | None,
    chain: Chain | None,
    author: str,
    note: str,
) -> list[Label]:
    """Returns those that were not withdrawn by an analyst already."""
    _check_texts(author, note)
    with store.changing():
        found = store.find(address=address, source=source)
        matching = [label for label in found if chain in (None, label.chain)]
        if not matching:
            scopes = ", ".join(sorted({label.scope for label in found}))
            hint = f" for {chain} alone, only for: {scopes}" if found else ": see `labels sources`"
            raise InputError(f"there is no such label{hint}")
        open_to_it = [label for label in matching if not label.is_withdrawn_by_analyst]
        if len(sources := sorted({label.source for label in open_to_it})) > 1:
            raise InputError(f"say with --source which label to withdraw: {', '.join(sources)}")
        withdrawal = Withdrawal(by_analyst=True, author=author, note=note)
        withdrawn = [_withdrawn(label, withdrawal) for label in open_to_it]
        store.save(withdrawn)
    return withdrawn


def _stated(claim: Claim, old: Label | None, *, is_decision: bool) -> Label:
    at = _after(old) if old else now_ms()
    goes_on = old is not None and not old.withdrawal and old.kind is claim.kind
    return Label(
        **asdict(claim),
        recorded_at_ms=old.recorded_at_ms if old and goes_on else at,
        changed_at_ms=at,
        decided_at_ms=at if is_decision else old.decided_at_ms if old else 0,
    )


def _withdrawn(label: Label, withdrawal: Withdrawal) -> Label:
    at = _after(label)
    decided_at = at if withdrawal.by_analyst else label.decided_at_ms
    return replace(label, withdrawal=withdrawal, changed_at_ms=at, decided_at_ms=decided_at)


def _after(*labels: Label) -> int:
    """Now, unless the clock that made one of them was ahead of ours."""
    return max([now_ms(), *(max(it.changed_at_ms, it.decided_at_ms) + 1 for it in labels)])


def _check_texts(author: str, note: str) -> None:
    if not author.strip():
        raise InputError("--author is empty")
    for option, text in {"--author": author, "--note": note}.items():
        if len(text) > MAX_TEXT:
            raise InputError(f"{option} is longer than the limit of {MAX_TEXT:,} characters")
        if text != text.encode(errors="replace").decode():
            raise InputError(f"{option} is not UTF-8 text")
