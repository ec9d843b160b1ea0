"""Changes the stored labels: by an import, an analyst's verdict or a withdrawal."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
from msgspec.structs import asdict, replace

from txhound.chain.clock import now_ms
from txhound.chain.networks import Chain
from txhound.errors import InputError, printable
from txhound.labels.label import MAX_TEXT, Claim, Label, LabelKind, Withdrawal
from txhound.labels.store import LabelStore

_UNIT_SECONDS = {"minute": 60, "hour": 3600, "day": 86_400, "week": 7 * 86_400}
# A verdict travels with its whole history, in one Kafka message.
_MAX_VERDICT_BYTES = 400_000
_SPAN = re.compile(r"([0-9]{1,5}) *([a-z]+?)s?")


@dataclass
class ImportCounts:
    """What an import did with one source's labels. `labels import` prints these names."""

    added: int = 0
    changed: int = 0
    unchanged: int = 0
    kept_withdrawn: int = 0
    delisted: int = 0


def apply_claims(
    store: LabelStore,
    known: Iterable[Label],
    claims: Iterable[Claim],
    *,
    should_prune: Callable[[Label], bool],
    restore: bool = False,
) -> ImportCounts:
    """Save one source's claims, given the `known` labels of that source. Use in a transaction.

    A known label that is no longer claimed is withdrawn if `should_prune` returns True for it.
    A label that an analyst withdrew comes back only with `restore`.
    """
    unclaimed = {label.key: label for label in known}
    blocked = defaultdict(list)
    for label in unclaimed.values():
        if label.is_withdrawn_by_analyst:
            blocked[label.address].append(label)
    counts, revised = ImportCounts(), []
    for claim in claims:
        old = unclaimed.pop(claim.key, None)
        is_blocked = any(label.holds_on(claim.chain) for label in blocked.get(claim.address, ()))
        if old and not old.withdrawal and old.claim == claim:
            counts.unchanged += 1
        elif old and not old.withdrawal:
            counts.changed += 1
            revised.append(_label_from(claim, old, is_decision=False))
        elif is_blocked and not restore:
            counts.kept_withdrawn += 1
        else:
            counts.added += 1
            revised.append(_label_from(claim, old, is_decision=is_blocked))
    for label in unclaimed.values():
        if should_prune(label) and not label.withdrawal:
            counts.delisted += 1
            revised.append(withdrawn_label(label, Withdrawal(by_analyst=False)))
    store.save(revised)
    return counts


def record_verdict(store: LabelStore, verdict: Claim) -> Label:
    """Save an analyst's verdict, and return it as a label."""
    _check_texts(verdict.author, verdict.note)
    with store.transaction():
        label = verdict_label(verdict, store.find(address=verdict.address))
        store.save([label])
    return label


def verdict_label(verdict: Claim, known: Sequence[Label]) -> Label:
    """Return the label of a verdict, given all the `known` ones of its address."""
    earlier = [label for label in known if label.source == verdict.source]
    sanctions = sanctions_among(known, verdict)
    # It must follow the verdicts for other chains too, as only the latest one counts.
    at = _time_after(*earlier, *sanctions)
    label = Label(**asdict(verdict), recorded_at_ms=at, changed_at_ms=at, decided_at_ms=at)
    if verdict.kind is LabelKind.BENIGN and not all(map(label.overrides, sanctions)):
        raise _sanctioned(sanctions[0])
    label = label.replacing(*(old for old in earlier if old.key == label.key))
    if len(msgspec.json.encode(label)) > _MAX_VERDICT_BYTES:
        limit = f"{_MAX_VERDICT_BYTES // 1000} kB"
        raise InputError(f"this address's verdicts have reached the limit of {limit}")
    return label


def sanctions_among(labels: Iterable[Label], claim: Claim) -> list[Label]:
    """Select the sanctions that stand on any chain that a claim covers."""
    return [
        it for it in labels if it.is_sanction and not it.withdrawal and it.holds_on(claim.chain)
    ]


def _sanctioned(label: Label) -> InputError:
    name = f" as {printable(label.name)}" if label.name else ""
    return InputError(
        f"{label.address} is sanctioned by {label.source}{name}. To override that for a while, "
        "give a benign verdict with a reason (--note) and an end (--until)"
    )


def withdraw(
    store: LabelStore,
    *,
    address: str | None,
    source: str | None,
    chain: Chain | None,
    author: str,
    note: str,
) -> list[Label]:
    """Withdraw one source's matching labels, and return those no analyst had withdrawn yet."""
    _check_texts(author, note)
    with store.transaction():
        found = store.find(address=address, source=source)
        matching = [label for label in found if chain in (None, label.chain)]
        if not matching:
            scopes = ", ".join(sorted({label.scope for label in found}))
            hint = f" for {chain} alone, only for: {scopes}" if found else ": see `labels sources`"
            raise InputError(f"there is no such label{hint}")
        withdrawable = [label for label in matching if not label.is_withdrawn_by_analyst]
        if len(sources := sorted({label.source for label in withdrawable})) > 1:
            raise InputError(f"say with --source which label to withdraw: {', '.join(sources)}")
        if sanctions := [label for label in withdrawable if label.is_sanction]:
            if address:
                raise _sanctioned(sanctions[0])
            if not note.strip():
                raise InputError("this is a list of sanctions: say with --note why it should go")
        withdrawal = Withdrawal(by_analyst=True, author=author, note=note)
        withdrawn = [withdrawn_label(label, withdrawal) for label in withdrawable]
        store.save(withdrawn)
    return withdrawn


def _label_from(claim: Claim, old: Label | None, *, is_decision: bool) -> Label:
    at = _time_after(old) if old else now_ms()
    is_continued = old is not None and not old.withdrawal and old.kind is claim.kind
    last_decided_at = old.decided_at_ms if old else 0
    return Label(
        **asdict(claim),
        recorded_at_ms=old.recorded_at_ms if old and is_continued else at,
        changed_at_ms=at,
        decided_at_ms=at if is_decision else last_decided_at,
    )


def withdrawn_label(label: Label, withdrawal: Withdrawal) -> Label:
    """Return the label that replaces one which is withdrawn."""
    at = _time_after(label)
    decided_at = at if withdrawal.by_analyst else label.decided_at_ms
    withdrawn = replace(label, withdrawal=withdrawal, changed_at_ms=at, decided_at_ms=decided_at)
    return withdrawn.replacing(label)


def _time_after(*labels: Label) -> int:
    """Return the time now, or just after the labels if another machine's clock was ahead."""
    times = (max(label.changed_at_ms, label.decided_at_ms) + 1 for label in labels)
    return max([now_ms(), *times])


def _check_texts(author: str, note: str) -> None:
    if not author.strip():
        raise InputError("--author is empty")
    for option, text in {"--author": author, "--note": note}.items():
        if len(text) > MAX_TEXT:
            raise InputError(f"{option} is longer than the limit of {MAX_TEXT:,} characters")
        if text != text.encode(errors="replace").decode():
            raise InputError(f"{option} is not UTF-8 text")


def parse_expiry_ms(text: str, from_ms: int) -> int:
    """Parse a verdict's end: a date or time, in UTC by default, or a span after `from_ms`."""
    if span := _SPAN.fullmatch(text.strip().lower()):
        # A bare "m" could be months.
        units = [seconds for unit, seconds in _UNIT_SECONDS.items() if unit.startswith(span[2])]
        if units and span[2] != "m":
            return from_ms + int(span[1]) * units[0] * 1000
    try:
        moment = datetime.fromisoformat(text.strip().upper().removesuffix("UTC").strip())
    except ValueError as error:
        raise InputError(
            f"--until: {printable(text[:40])!r} is neither a date, such as 2027-01-31 or "
            "2027-01-31T18:00, nor a span, such as 30min, 12h, 7d or 2w"
        ) from error
    timestamp = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    return min(max(timestamp, 1), 2**37) * 1000
