"""Reads the queue: a page of findings, and each detector's record."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from sqlalchemy import ColumnElement, Connection, Row, func, or_, select

from txhound.alerts.severity import Severity
from txhound.chain.addresses import from_hex
from txhound.errors import printable
from txhound_services.api.documents import MAX_NAME, DetectorRecord, FindingSummary, Overview
from txhound_services.api_store.findings import ADDRESS_OR_HASH, as_lines, from_lines
from txhound_services.api_store.tables import findings, mentions
from txhound_services.api_store.triage import OPEN, Status

MAX_PAGE = 500
SUMMARY_COLUMNS = [column for column in findings.c if column.name != "words"]

_MAX_SEARCH_WORDS = 8
_LOWER = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Word = Annotated[str, Field(max_length=MAX_NAME)]
_Time = Annotated[int, Field(ge=0, le=2**53)]


class SortKey(StrEnum):
    SEVERITY = "severity"
    DOLLARS = "dollars"
    TIME = "time"
    CHAIN = "chain"
    DETECTOR = "detector"
    GROUP = "group"


_SORT_COLUMNS = {
    SortKey.SEVERITY: findings.c.severity_id,
    SortKey.DOLLARS: findings.c.value_usd,
    SortKey.TIME: findings.c.time_ms,
    SortKey.CHAIN: findings.c.chain,
    SortKey.DETECTOR: findings.c.detectors,
    SortKey.GROUP: findings.c.watched_groups,
}


class QueueQuery(BaseModel):
    """Which findings to list, and in what order."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    status: Annotated[
        Literal["open", "new", "acknowledged", "resolved", "closed", "all"], _LOWER
    ] = "open"
    """`open` is new or acknowledged."""
    severity: Annotated[Literal["informational", "low", "medium", "high", "critical"], _LOWER] = (
        "informational"
    )
    """This or above."""
    min_dollars: float = Field(0, ge=0)
    since: _Time = 0
    until: _Time = 2**53
    chain: _Word = ""
    detector: _Word = ""
    group: _Word = ""
    assignee: _Word = ""
    q: str = Field("", max_length=300)
    """Words that must all be in the finding: an address, a hash, an id, a name or any text."""
    sort: SortKey = SortKey.SEVERITY
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(50, ge=1, le=MAX_PAGE)
    offset: int = Field(0, ge=0, lt=2**31)


def queue_page(connection: Connection, query: QueueQuery) -> tuple[int, list[FindingSummary]]:
    """Return how many findings match, and one page of them."""
    conditions = _conditions(query)
    total = connection.scalar(select(func.count()).select_from(findings).where(*conditions)) or 0
    keys = dict.fromkeys([_SORT_COLUMNS[query.sort], findings.c.time_ms, findings.c.uid])
    order = [key.asc() if query.order == "asc" else key.desc() for key in keys]
    page = select(*SUMMARY_COLUMNS).where(*conditions).order_by(*order)
    rows = connection.execute(page.limit(query.limit).offset(query.offset)) if total else ()
    return total, [FindingSummary(**summary_fields(row)) for row in rows]


def summary_fields(row: Row[*tuple[Any, ...]]) -> dict[str, Any]:
    """Convert a row of `SUMMARY_COLUMNS` to the fields of a `FindingSummary`."""
    same = "uid", "chain", "title", "severity_id", "value_usd", "assignee", "closure_reason"
    return {name: getattr(row, name) for name in same} | {
        "verdict": None if row.verdict is None else bool(row.verdict),
        "severity": Severity(row.severity_id).name.title(),
        "time": row.time_ms,
        "detectors": from_lines(row.detectors),
        "watched_groups": from_lines(row.watched_groups),
        "status": Status(row.status),
    }


def overview(connection: Connection) -> Overview:
    """Count the findings of each detector. One with several detectors counts for each."""
    own = findings.c
    keys = own.detectors, own.watched_groups, own.chain, own.status, own.verdict
    counts, groups, chains = defaultdict[str, Counter[str]](Counter), set[str](), set[str]()
    for row in connection.execute(select(*keys, func.count().label("size")).group_by(*keys)):
        groups.update(from_lines(row.watched_groups))
        chains.add(row.chain)
        for detector in from_lines(row.detectors):
            counts[detector].update(
                findings=row.size,
                open=row.size * (row.status in OPEN),
                true=row.size * (row.verdict is True),
                false=row.size * (row.verdict is False),
            )
    records = [
        DetectorRecord(name, precision=it["true"] / judged if judged else None, **it)
        for name, it in sorted(counts.items())
        for judged in [it["true"] + it["false"]]
    ]
    return Overview(records, sorted(groups), sorted(chains))


def _conditions(query: QueueQuery) -> Sequence[ColumnElement[bool]]:
    own = findings.c
    statuses = [it.value for it in OPEN] if query.status == "open" else [query.status]
    optional = (
        (query.status != "all", own.status.in_(statuses)),
        (
            query.severity != "informational",
            own.severity_id >= Severity[query.severity.upper()].value,
        ),
        (query.min_dollars, own.value_usd >= query.min_dollars),
        (query.since, own.time_ms >= query.since),
        ("until" in query.model_fields_set, own.time_ms <= query.until),
        (query.chain, own.chain == printable(query.chain).lower()),
        (
            query.detector,
            own.detectors.contains(as_lines([query.detector.lower()]), autoescape=True),
        ),
        (
            query.group,
            own.watched_groups.contains(as_lines([query.group.lower()]), autoescape=True),
        ),
        (query.assignee, own.assignee == printable(query.assignee)),
    )
    words = [printable(word).lower() for word in query.q.split(maxsplit=_MAX_SEARCH_WORDS)]
    return [*(condition for is_asked, condition in optional if is_asked), *map(_has_word, words)]


def _has_word(word: str) -> ColumnElement[bool]:
    if ADDRESS_OR_HASH.fullmatch(word):
        return findings.c.uid.in_(select(mentions.c.uid).filter_by(subject=from_hex(word)))
    return or_(findings.c.uid == word, findings.c.words.contains(word, autoescape=True))
