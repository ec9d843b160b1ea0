"""Answers whether an address, a transaction or a payment is risky, and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import (
    Connection,
    LargeBinary,
    Text,
    and_,
    bindparam,
    exists,
    func,
    or_,
    select,
    union_all,
)

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.alerts.wording import listing_of, name_in
from txhound.analysis.score_sheet import TOKEN_KIND, WALLET_KIND
from txhound.chain.addresses import from_hex, to_hex
from txhound.chain.amounts import format_dollars
from txhound.chain.clock import format_span, now_ms
from txhound.chain.columns import address_words
from txhound.chain.networks import Chain
from txhound.labels.index import LabelIndex
from txhound.labels.label import Claim, Label
from txhound.labels.watch import named_watch_claims, watch_claims
from txhound.rules.address_poisoning import AddressPoisoning, PoisoningOptions
from txhound.rules.lookalikes import chance_of, shared_digits
from txhound.rules.registry import configured
from txhound.settings import Settings
from txhound_services.api.documents import (
    AddressScreening,
    AsOf,
    Exposure,
    LabelEntry,
    Lookalike,
    NamingFinding,
    PaymentScreening,
    Risk,
    TransactionScreening,
)
from txhound_services.api.freshness import PROGRESS_COLUMNS, as_of, chain_as_of
from txhound_services.api.queue import SUMMARY_COLUMNS, summary_fields
from txhound_services.api_store import tables
from txhound_services.api_store.activity import END_BYTES, labels_of
from txhound_services.api_store.database import PreparedQuery
from txhound_services.api_store.findings import as_lines, from_lines
from txhound_services.api_store.tables import addresses, exposures, findings, mentions, payments
from txhound_services.api_store.triage import OPEN, Status

MAX_SHOWN = 50
"""The most findings, and the most exposures, in one answer. The gravest come first."""

_LEAST_EXPOSURE_DOLLARS = 20
"""Less than this from a listed address is dust, which anyone can be sent."""
_CHANCE_OF_A_LIKENESS = 1e-3
"""A sender with many payees has look-alikes by chance. Above this chance, the risk is medium."""
_RISK_OF_SEVERITY = {Severity.CRITICAL: Risk.CRITICAL, Severity.HIGH: Risk.HIGH}
_ORDER = list(Risk)

_Ground = tuple[Risk, str]

_ADDRESS, _CHAIN = bindparam("address", type_=LargeBinary), bindparam("chain", type_=Text)


def _score(kind: str) -> Any:
    own = select(tables.scores.c.score).filter_by(address=_ADDRESS, chain=_CHAIN, kind=kind)
    return own.scalar_subquery()


_FACTS = PreparedQuery(
    select(
        *PROGRESS_COLUMNS,
        addresses.c.block.label("seen_block"),
        addresses.c.time.label("seen_time"),
        _score(WALLET_KIND).label("score"),
        _score(TOKEN_KIND).label("token_score"),
        exists().where(tables.labels.c.address == _ADDRESS).label("has_labels"),
        exists().where(mentions.c.subject == _ADDRESS).label("is_named"),
        exists().where(exposures.c.address == _ADDRESS).label("is_exposed"),
    ).select_from(
        tables.store.outerjoin(tables.chains, tables.chains.c.chain == _CHAIN).outerjoin(
            addresses, and_(addresses.c.address == _ADDRESS, addresses.c.chain == _CHAIN)
        )
    )
)
_IS_OPEN = or_(*(findings.c.status == status.value for status in OPEN))
_MENTIONS = (
    select(*SUMMARY_COLUMNS, mentions.c.roles)
    .join_from(mentions, findings, mentions.c.uid == findings.c.uid)
    .where(mentions.c.subject == _ADDRESS, findings.c.chain == _CHAIN)
    .limit(MAX_SHOWN)
)
_GRAVEST = findings.c.severity_id.desc(), findings.c.time_ms.desc(), findings.c.uid
_CITING = PreparedQuery(_MENTIONS.order_by(_IS_OPEN.desc(), *_GRAVEST))
_NAMING = PreparedQuery(
    _MENTIONS.where(findings.c.closure_reason == "", _IS_OPEN | findings.c.verdict).order_by(
        mentions.c.roles.contains(as_lines([Role.SUSPECT])).desc(), *_GRAVEST
    )
)
_EXPOSURES = PreparedQuery(
    select(
        exposures.c.listed,
        exposures.c.is_sent,
        func.sum(exposures.c["count"]),
        func.sum(exposures.c.dollars),
        func.max(exposures.c.block),
    )
    .filter_by(address=_ADDRESS, chain=_CHAIN)
    .group_by(exposures.c.listed, exposures.c.is_sent)
)
_BY_SENDER = and_(payments.c.sender == _ADDRESS, payments.c.chain == _CHAIN)
_ALIKE = PreparedQuery(
    union_all(
        *(
            select(payments.c.recipient, func.min(payments.c.block))
            .where(_BY_SENDER, same_end)
            .group_by(payments.c.recipient)
            for same_end in (
                payments.c.recipient.between(bindparam("lowest"), bindparam("highest")),
                payments.c.tail == bindparam("tail"),
            )
        )
    )
)
_HAS_PAID = PreparedQuery(select(exists().where(_BY_SENDER)))
_PAYEES = select(func.count(payments.c.recipient.distinct())).where(_BY_SENDER)


class RiskScreener:
    """Screens against the store. The settings add the watched and the allowed addresses."""

    def __init__(self, settings: Settings) -> None:
        self._allow, self._stale_seconds = settings.allow, settings.api_stale_seconds
        self._watched = defaultdict[bytes, list[Claim]](list)
        for claim in (*watch_claims(settings.watch), *named_watch_claims(settings)):
            self._watched[from_hex(claim.address)].append(claim)
        (rule,) = (it for it in configured(settings.rules) if it.name == AddressPoisoning.name)
        assert isinstance(rule.options, PoisoningOptions)
        self._min_digits = rule.options.min_digits
        shared_digits(*address_words([bytes(20), bytes(20)]))  # Compiles before the first call.

    def address(self, connection: Connection, chain: Chain, address: bytes) -> AddressScreening:
        subject, now = {"address": address, "chain": chain}, now_ms() // 1000
        (facts,) = _FACTS.rows(connection, subject)
        progress = as_of(chain, facts, self._stale_seconds)
        stored = labels_of(connection, [address]) if facts.has_labels else {}
        index = self._index(chain, {address: stored.get(address, [])})
        claims = [it for it in index.claims(address) if it.holds_at(now * 1000)]
        listings = index.listings(address, now)
        naming = _findings(connection, _NAMING, subject) if facts.is_named else []
        is_cleared = index.is_cleared(address, now)
        accusing = [it for it in naming if Role.SUSPECT in it.roles and not is_cleared]
        exposure = self._exposure(connection, chain, address) if facts.is_exposed else []
        grounds = [
            *((_risk_of_claim(claim, listings), listing_of(claim)) for claim in claims),
            *((_risk_of(it), _in_words(it, "accuses it")) for it in accusing),
            *_grounds_of_exposure(exposure, is_cleared=is_cleared),
        ]
        if facts.seen_block is not None or naming or address in self._allow:
            grounds = grounds or [(Risk.LOW, "No list has it, and no open finding accuses it.")]
        risk, reasons = _judged(grounds, "It was never seen or listed.", progress)
        return AddressScreening(
            **vars(progress),
            address=to_hex(address),
            risk=risk,
            reasons=reasons,
            name=name_in(claims),
            is_accused=bool(accusing),
            is_listed=bool(listings),
            labels=list(map(_label_entry, claims)),
            exposure=exposure[:MAX_SHOWN],
            findings=[finding for finding in naming if finding.status in OPEN],
            score=facts.score,
            token_score=facts.token_score,
            first_block=facts.seen_block,
            first_time=None if facts.seen_time is None else facts.seen_time * 1000,
        )

    def transaction(
        self, connection: Connection, chain: Chain, hashed: bytes
    ) -> TransactionScreening:
        progress = chain_as_of(connection, chain, self._stale_seconds)
        citing = _findings(connection, _CITING, {"address": hashed, "chain": chain})
        standing = (
            it for it in citing if not it.closure_reason and (it.status in OPEN or it.verdict)
        )
        grounds = [(_risk_of(finding), _in_words(finding, "cites it")) for finding in standing]
        absence = "No standing finding cites it, and the hashes of other transactions are not kept."
        risk, reasons = _judged(grounds, absence, progress)
        return TransactionScreening(
            **vars(progress), hash=to_hex(hashed), risk=risk, reasons=reasons, findings=citing
        )

    def payment(
        self, connection: Connection, chain: Chain, sender: bytes, receiver: bytes
    ) -> PaymentScreening:
        screened = self.address(connection, chain, receiver)
        risk, reasons = screened.risk, screened.reasons
        by_sender = {"address": sender, "chain": chain}
        head, rest = receiver[:END_BYTES], len(receiver) - END_BYTES
        ends = {
            "lowest": head + bytes(rest),
            "highest": head + b"\xff" * rest,
            "tail": receiver[rest:],
        }
        first_paid: dict[bytes, int] = dict(_ALIKE.rows(connection, by_sender | ends))
        paid_at = first_paid.pop(receiver, None)
        # Of two payees that look alike, the one that was paid first is the real one.
        lookalikes = [
            Lookalike(to_hex(payee), digits, block)
            for payee, block in sorted(first_paid.items())
            if paid_at is None or block < paid_at
            if (digits := shared_digits(*address_words([payee, receiver]))) >= self._min_digits
        ]
        if lookalikes:
            closest = max(lookalikes, key=lambda payee: payee.shared_digits)
            own, reason = _ground_of_likeness(closest, connection.scalar(_PAYEES, by_sender) or 1)
            risk, reasons = max(risk, own, key=_ORDER.index), [reason, *reasons]
        elif paid_at is None and not _HAS_PAID.rows(connection, by_sender)[0][0]:
            risk = Risk.UNKNOWN if risk is Risk.LOW else risk
            reasons = [
                *reasons,
                "No payment by the sender is known, so a look-alike cannot be told.",
            ]
        return PaymentScreening(
            **{name: getattr(screened, name) for name in AsOf.__dataclass_fields__},
            sender=to_hex(sender),
            risk=risk,
            reasons=reasons,
            was_paid_before=paid_at is not None,
            lookalike_of=lookalikes,
            receiver=screened,
        )

    def _index(self, chain: Chain, labels: dict[bytes, list[Label]]) -> LabelIndex:
        watch = [claim for address in labels for claim in self._watched.get(address, ())]
        index = LabelIndex(chain, allow=self._allow, watch=watch)
        index.update(label for own in labels.values() for label in own)
        return index

    def _exposure(self, connection: Connection, chain: Chain, address: bytes) -> list[Exposure]:
        rows = _EXPOSURES.rows(connection, {"address": address, "chain": chain})
        index = self._index(chain, labels_of(connection, {row.listed for row in rows}))
        found = [
            Exposure(
                address=to_hex(listed),
                name=name_in(listings),
                lists=[label.source for label in listings],
                is_sanctioned=any(label.is_sanction for label in listings),
                direction="sent" if is_sent else "received",
                payments=count,
                value_usd=round(dollars, 2),
                last_block=block,
            )
            for listed, is_sent, count, dollars, block in rows
            if (listings := index.listings(listed, now_ms() // 1000))
        ]
        return sorted(found, key=lambda it: (-_ORDER.index(_risk_of_exposure(it)), -it.value_usd))


def _findings(
    connection: Connection, query: PreparedQuery, subject: dict[str, Any]
) -> list[NamingFinding]:
    rows = query.rows(connection, subject)
    return [NamingFinding(**summary_fields(row), roles=from_lines(row.roles)) for row in rows]


def _judged(grounds: Iterable[_Ground], absence: str, progress: AsOf) -> tuple[Risk, list[str]]:
    """Return the highest risk, and all the reasons from the gravest down."""
    ordered = sorted(grounds, key=lambda ground: -_ORDER.index(ground[0]))
    reasons = [reason for _, reason in ordered] or [f"{absence} Unknown does not mean clean."]
    if progress.is_stale:
        reasons.append(_staleness(progress))
    return ordered[0][0] if ordered else Risk.UNKNOWN, reasons


def _staleness(progress: AsOf) -> str:
    if progress.as_of_block is None or progress.age_seconds is None:
        return "No block of this chain has been seen."
    if progress.examined_block is None:
        return "This is stale: the detectors have not yet finished any block."
    return f"This is stale: it leaves out the last {format_span(progress.age_seconds)}."


def _risk_of(finding: NamingFinding) -> Risk:
    return _RISK_OF_SEVERITY.get(Severity(finding.severity_id), Risk.MEDIUM)


def _in_words(finding: NamingFinding, verb: str) -> str:
    confirmed = ", resolved as true," * (finding.status is Status.RESOLVED)
    return f"A {finding.severity} finding{confirmed} {verb}: {finding.title}."


def _risk_of_claim(claim: Claim, listings: list[Label]) -> Risk:
    if claim not in listings:
        return Risk.LOW
    return Risk.CRITICAL if claim.is_sanction else Risk.HIGH


def _risk_of_exposure(exposure: Exposure) -> Risk:
    """Whoever pays a fraudster is more likely its victim than its accomplice."""
    is_dust = exposure.value_usd < _LEAST_EXPOSURE_DOLLARS
    if exposure.direction == "sent":
        return Risk.MEDIUM if exposure.is_sanctioned else Risk.LOW
    return Risk.LOW if is_dust else Risk.HIGH if exposure.is_sanctioned else Risk.MEDIUM


def _grounds_of_exposure(exposure: list[Exposure], *, is_cleared: bool) -> Iterator[_Ground]:
    for own in exposure[:3]:
        dollars, name = format_dollars(own.value_usd), f' ("{own.name}")' * bool(own.name)
        deed = f"paid {dollars} to" if own.direction == "sent" else f"was paid {dollars} by"
        listed = "sanctioned" if own.is_sanctioned else "listed as a fraud"
        reason = f"It {deed} {own.address}{name}, which is {listed} by {', '.join(own.lists)}."
        yield Risk.LOW if is_cleared else _risk_of_exposure(own), reason


def _ground_of_likeness(payee: Lookalike, payees: int) -> _Ground:
    reason = (
        f"The receiver shares {payee.shared_digits} digits with {payee.address}, which the sender "
        f"paid in block {payee.first_paid_block}, but is another address."
    )
    if payees * chance_of(payee.shared_digits) <= _CHANCE_OF_A_LIKENESS:
        return Risk.HIGH, reason
    return Risk.MEDIUM, f"{reason} Among {payees:,} payees, that may be chance."


def _label_entry(claim: Claim) -> LabelEntry:
    same = "source", "kind", "name", "category", "is_sanction", "author", "note"
    return LabelEntry(**{name: getattr(claim, name) for name in same})
