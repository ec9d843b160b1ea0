"""Screens addresses with Chainabuse: from the cache where it can, and within the month's quota."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property

import httpx
import msgspec

from txhound.errors import InputError
from txhound.labels.chainabuse import TIMEOUT_SECONDS, Answer, Chainabuse
from txhound.labels.changes import take_in
from txhound.labels.database import Schema, open_database, transaction
from txhound.labels.kinds import LabelKind
from txhound.labels.label import CHAINABUSE, MAX_TEXT, Claim, now_ms
from txhound.labels.store import LabelStore
from txhound.settings import Settings
from txhound.sources import http

_DAY_MS = 86_400_000
_SCHEMA = Schema(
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


class ScreeningStatus(StrEnum):
    REPORTED = "reported"
    NOT_REPORTED = "not-reported"
    COULD_NOT_CHECK = "could-not-check"


@dataclass(frozen=True)
class Screening:
    address: str
    answer: Answer | None = None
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
        if self.answer is None or not self.answer.count:
            return None
        count, reports = self.answer.count, self.answer.reports
        among = f" of the first {len(reports)}" if count > len(reports) else ""
        checked = sum(report.checked for report in reports)
        return Claim(
            address=self.address,
            chain=None,
            source=CHAINABUSE,
            kind=LabelKind.FRAUD,
            name=f"{count:,} report{'s' * (count > 1)}, {checked}{among} checked by moderators",
            category=", ".join(sorted({r.category.lower() for r in reports} - {""}))[:MAX_TEXT],
            listed_on=min(filter(None, (r.created_at for r in reports)), default="")[:MAX_TEXT],
        )


class Screener:
    """After one call fails it makes no more, as they would spend quota on the same failure."""

    def __init__(
        self, database: sqlite3.Connection, client: httpx.Client, settings: Settings
    ) -> None:
        self._database = database
        self._client = client
        self._settings = settings
        self._failure: str | None = None

    def screen(self, address: str, *, refresh: bool = False) -> Screening:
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
    def _chainabuse(self) -> Chainabuse:
        return Chainabuse(self._client, self._settings)

    def _ask(self, address: str) -> Screening:
        chainabuse = self._chainabuse
        self._spend_a_call()
        answer, at = chainabuse.ask(address), now_ms()
        values = (address, at, msgspec.json.encode(answer).decode())
        self._database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", values)
        return Screening(address, answer, at)

    def _spend_a_call(self) -> None:
        """Committed before the call, so that a crash cannot leave one uncounted."""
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
        return Screening(address, msgspec.json.decode(row[0], type=Answer), row[1], cached=True)

    def _is_fresh(self, earlier: Screening) -> bool:
        age_ms = now_ms() - (earlier.asked_at_ms or 0)
        return 0 <= age_ms < self._settings.chainabuse_cache_days * _DAY_MS


def record_screening(store: LabelStore, screening: Screening) -> None:
    """A failure to check changes no label."""
    if screening.answer is not None:
        with store.changing():
            known = store.find(address=screening.address, source=CHAINABUSE)
            take_in(store, known, filter(None, [screening.claim]), prunes=lambda _: True)


@contextmanager
def open_screener(settings: Settings) -> Iterator[Screener]:
    # Beside the streams and not in one, as they share the key and its quota.
    path = settings.state_dir / "chainabuse.sqlite"
    with open_database(path, _SCHEMA) as database, http.new_client(TIMEOUT_SECONDS) as client:
        yield Screener(database, client, settings)


def _month() -> str:
    return f"{datetime.fromtimestamp(now_ms() / 1000, UTC):%Y-%m}"
