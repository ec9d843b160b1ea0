"""Screens addresses with Chainabuse, using a cache and keeping within the monthly quota."""

import base64
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property

import httpx
import msgspec
from msgspec import Struct

from txhound.chain.amounts import format_count
from txhound.chain.clock import now_ms
from txhound.errors import InputError, without_secrets
from txhound.labels.changes import apply_claims
from txhound.labels.label import CHAINABUSE, MAX_TEXT, Claim, LabelKind
from txhound.labels.store import DatabaseSchema, LabelStore, open_database, transaction
from txhound.settings import Settings
from txhound.sources import http
from txhound.sources.limits import MIB

MAX_REPLY_BYTES = 8 * MIB
_PAGE_SIZE = 50
_TIMEOUT_SECONDS = 30
_DAY_MS = 86_400_000
_SCHEMA = DatabaseSchema(
    "Chainabuse cache",
    application_id=int.from_bytes(b"txCA"),
    version=1,
    statements=(
        """CREATE TABLE answers (
            address TEXT PRIMARY KEY, asked_at_ms INTEGER NOT NULL, answer TEXT NOT NULL
        )""",
        "CREATE TABLE calls (month TEXT PRIMARY KEY, count INTEGER NOT NULL)",
    ),
)


class AbuseReport(Struct, frozen=True, kw_only=True):
    """One report that somebody filed with Chainabuse."""

    id: str
    created_at: str
    category: str
    checked: bool
    """Whether Chainabuse's moderators checked it. Anybody can file a report."""
    trusted: bool


class AbuseReports(Struct, frozen=True, kw_only=True):
    """The reports that Chainabuse has about one address."""

    count: int
    reports: tuple[AbuseReport, ...]
    """The first page only: a second would cost a call and change no outcome."""


class _ReportedAddress(Struct):
    address: str | None = None


class _ApiReport(Struct, rename="camel"):
    id: str | int = ""
    created_at: str | None = None
    scam_category: str | None = None
    checked: bool | None = None
    trusted: bool | None = None
    addresses: list[_ReportedAddress | str] | None = None

    def is_about_another(self, address: str) -> bool:
        named = [item if isinstance(item, str) else item.address for item in self.addresses or ()]
        return any(named) and address not in {text.strip().lower() for text in named if text}


class _ApiPage(Struct):
    reports: list[_ApiReport]
    count: int = 0


class _ApiError(Struct):
    reason: str


class ChainabuseClient:
    """Calls the Chainabuse API. It never retries, as every attempt costs quota."""

    def __init__(self, client: httpx.Client, settings: Settings) -> None:
        """Raise InputError if the settings are such that no call could succeed."""
        key = settings.chainabuse_key.get_secret_value().strip() if settings.chainabuse_key else ""
        if not key:
            raise InputError("set TXHOUND_CHAINABUSE_KEY to a key from your Chainabuse profile")
        try:
            base = httpx.URL(settings.chainabuse_url)
        except httpx.InvalidURL:
            raise InputError("chainabuse_url is not a valid URL") from None
        self._url = base.copy_with(path=base.path.rstrip("/") + "/reports")
        self._client = client
        self._key = key
        # Its guide asks for the key as both the user name and the password.
        self._login = base64.b64encode(f"{key}:{key}".encode()).decode()

    def fetch_reports(self, address: str) -> AbuseReports:
        """Fetch an address's reports on all chains. Raise InputError on any doubtful reply."""
        request = self._client.build_request(
            "GET",
            self._url.copy_merge_params({"address": address, "page": 1, "perPage": _PAGE_SIZE}),
            headers={"Authorization": f"Basic {self._login}", "Accept": "application/json"},
        )
        try:
            page = _parse_reply(http.exchange(self._client, request, max_bytes=MAX_REPLY_BYTES))
        except InputError as error:
            raise InputError(self._redact(error.cause)) from None
        if page.count and not page.reports:
            raise InputError("Chainabuse counts reports but sends none")
        if page.reports and all(report.is_about_another(address) for report in page.reports):
            raise InputError("Chainabuse sends reports about other addresses")
        reports = tuple(
            AbuseReport(
                id=self._redact(str(report.id)),
                created_at=self._redact(report.created_at or ""),
                category=self._redact(report.scam_category or ""),
                checked=bool(report.checked),
                trusted=bool(report.trusted),
            )
            for report in page.reports[:_PAGE_SIZE]
        )
        return AbuseReports(count=max(page.count, len(page.reports)), reports=reports)

    def _redact(self, text: str) -> str:
        return without_secrets(text, self._key, self._login)


def _parse_reply(reply: http.Reply) -> _ApiPage:
    unreadable = (ValueError, msgspec.DecodeError, RecursionError)
    if reply.status != 200:
        try:
            reason = f": {msgspec.json.decode(reply.body, type=_ApiError).reason}"
        except unreadable:
            reason = ""
        advice = " (check chainabuse_key)" if reply.status in (401, 403) else ""
        raise InputError(f"Chainabuse answers HTTP {reply.status}{advice}{reason}")
    try:
        return msgspec.json.decode(reply.body, type=_ApiPage)
    except unreadable as error:
        raise InputError(f"the reply is not a page of Chainabuse reports: {error}") from None


class ScreeningStatus(StrEnum):
    """Whether Chainabuse has reports about an address, if it could be asked."""

    REPORTED = "reported"
    NOT_REPORTED = "not-reported"
    COULD_NOT_CHECK = "could-not-check"


@dataclass(frozen=True)
class Screening:
    """The result of screening one address, as `labels screen --json` prints it."""

    address: str
    answer: AbuseReports | None = None
    asked_at_ms: int | None = None
    cached: bool = False
    cause: str | None = None
    """Why there is no answer."""

    @property
    def status(self) -> ScreeningStatus:
        if self.answer is None:
            return ScreeningStatus.COULD_NOT_CHECK
        return ScreeningStatus.REPORTED if self.answer.count else ScreeningStatus.NOT_REPORTED

    @property
    def claim(self) -> Claim | None:
        """The fraud label that the reports amount to, or None if there are none."""
        if self.answer is None or not self.answer.count:
            return None
        count, reports = self.answer.count, self.answer.reports
        among = f" of the first {len(reports)}" if count > len(reports) else ""
        checked = sum(report.checked for report in reports)
        categories = sorted({report.category.lower() for report in reports if report.category})
        dates = [report.created_at for report in reports if report.created_at]
        return Claim(
            address=self.address,
            chain=None,
            source=CHAINABUSE,
            kind=LabelKind.FRAUD,
            name=f"{format_count(count, 'report')}, {checked}{among} checked by moderators",
            category=", ".join(categories)[:MAX_TEXT],
            listed_on=min(dates, default="")[:MAX_TEXT],
        )


class Screener:
    """Screens addresses. After a call fails it makes no more, as they would only spend quota."""

    def __init__(
        self, database: sqlite3.Connection, client: httpx.Client, settings: Settings
    ) -> None:
        self._database = database
        self._client = client
        self._settings = settings
        self._failure: str | None = None

    def screen(self, address: str, *, refresh: bool = False) -> Screening:
        """Answer from the cache if its entry is fresh and not to be refreshed, or else call."""
        earlier = self._cached(address)
        if earlier and not refresh and self._is_fresh(earlier):
            return earlier
        if self._failure is None:
            try:
                return self._ask(address)
            except InputError as error:
                self._failure = error.cause
        was_reported = earlier is not None and earlier.status is ScreeningStatus.REPORTED
        reminder = ". It was reported when last checked" if was_reported else ""
        return Screening(address, cause=self._failure + reminder)

    def calls_this_month(self) -> int:
        query = "SELECT coalesce(sum(count), 0) FROM calls WHERE month = ?"
        return int(self._database.execute(query, [_month()]).fetchone()[0])

    @cached_property
    def _chainabuse(self) -> ChainabuseClient:
        return ChainabuseClient(self._client, self._settings)

    def _ask(self, address: str) -> Screening:
        chainabuse = self._chainabuse
        self._spend_a_call()
        answer, at = chainabuse.fetch_reports(address), now_ms()
        values = (address, at, msgspec.json.encode(answer).decode())
        self._database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", values)
        return Screening(address, answer, at)

    def _spend_a_call(self) -> None:
        """Count a call against the quota before it is made, so that a crash cannot hide it."""
        quota = self._settings.chainabuse_monthly_calls
        with transaction(self._database):
            if self.calls_this_month() >= quota:
                raise InputError(
                    f"the quota of {quota:,} calls for {_month()} is spent "
                    "(chainabuse_monthly_calls)"
                )
            self._database.execute(
                "INSERT INTO calls VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1",
                [_month()],
            )

    def _cached(self, address: str) -> Screening | None:
        query = "SELECT answer, asked_at_ms FROM answers WHERE address = ?"
        row = self._database.execute(query, [address]).fetchone()
        if row is None:
            return None
        return Screening(
            address, msgspec.json.decode(row[0], type=AbuseReports), row[1], cached=True
        )

    def _is_fresh(self, earlier: Screening) -> bool:
        age_ms = now_ms() - (earlier.asked_at_ms or 0)
        return 0 <= age_ms < self._settings.chainabuse_cache_days * _DAY_MS


def record_screening(store: LabelStore, screening: Screening) -> None:
    """Add or withdraw the address's Chainabuse label. A failed screening changes nothing."""
    if screening.answer is not None:
        with store.transaction():
            known = store.find(address=screening.address, source=CHAINABUSE)
            apply_claims(store, known, filter(None, [screening.claim]), should_prune=lambda _: True)


@contextmanager
def open_screener(settings: Settings) -> Iterator[Screener]:
    """Open the cache that all streams share, as they share the key and its quota."""
    path = settings.state_dir / "chainabuse.sqlite"
    with open_database(path, _SCHEMA) as database, http.new_client(_TIMEOUT_SECONDS) as client:
        yield Screener(database, client, settings)


def _month() -> str:
    return f"{datetime.fromtimestamp(now_ms() / 1000, UTC):%Y-%m}"
