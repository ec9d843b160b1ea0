"""One call to Chainabuse. It is never retried, as every attempt costs quota."""

import base64

import httpx
import msgspec
from msgspec import Struct

from txhound.errors import InputError, without_secrets
from txhound.settings import Settings
from txhound.sources import http
from txhound.sources.limits import MIB

MAX_REPLY_BYTES = 8 * MIB
PAGE_SIZE = 50
TIMEOUT_SECONDS = 30


class AbuseReport(Struct, frozen=True, kw_only=True):
    id: str
    created_at: str
    category: str
    checked: bool
    """By Chainabuse's moderators. Anybody can file a report."""
    trusted: bool


class Answer(Struct, frozen=True, kw_only=True):
    count: int
    reports: tuple[AbuseReport, ...]
    """The first page only: a second would cost a call and change no outcome."""


class _Named(Struct):
    address: str | None = None


class _Report(Struct, rename="camel"):
    id: str | int = ""
    created_at: str | None = None
    scam_category: str | None = None
    checked: bool | None = None
    trusted: bool | None = None
    addresses: list[_Named | str] | None = None

    def is_about_another(self, address: str) -> bool:
        named = [it if isinstance(it, str) else it.address for it in self.addresses or ()]
        return any(named) and address not in {text.strip().lower() for text in named if text}


class _Page(Struct):
    reports: list[_Report]
    count: int = 0


class _Refusal(Struct):
    reason: str


class Chainabuse:
    def __init__(self, client: httpx.Client, settings: Settings) -> None:
        """Raises InputError if no call could succeed."""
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

    def ask(self, address: str) -> Answer:
        """About every chain at once. Raises InputError unless the answer can be relied on."""
        request = self._client.build_request(
            "GET",
            self._url.copy_merge_params({"address": address, "page": 1, "perPage": PAGE_SIZE}),
            headers={"Authorization": f"Basic {self._login}", "Accept": "application/json"},
        )
        try:
            page = _page(http.exchange(self._client, request, max_bytes=MAX_REPLY_BYTES))
        except InputError as error:
            raise InputError(self._shown(error.cause)) from None
        if page.count and not page.reports:
            raise InputError("Chainabuse counts reports but sends none")
        if page.reports and all(report.is_about_another(address) for report in page.reports):
            raise InputError("Chainabuse sends reports about other addresses")
        reports = tuple(
            AbuseReport(
                id=self._shown(str(report.id)),
                created_at=self._shown(report.created_at or ""),
                category=self._shown(report.scam_category or ""),
                checked=bool(report.checked),
                trusted=bool(report.trusted),
            )
            for report in page.reports[:PAGE_SIZE]
        )
        return Answer(count=max(page.count, len(page.reports)), reports=reports)

    def _shown(self, text: str) -> str:
        return without_secrets(text, self._key, self._login)


def _page(reply: http.Reply) -> _Page:
    unreadable = (ValueError, msgspec.DecodeError, RecursionError)
    if reply.status != 200:
        try:
            reason = f": {msgspec.json.decode(reply.body, type=_Refusal).reason}"
        except unreadable:
            reason = ""
        advice = " (check chainabuse_key)" if reply.status in (401, 403) else ""
        raise InputError(f"Chainabuse answers HTTP {reply.status}{advice}{reason}")
    try:
        return msgspec.json.decode(reply.body, type=_Page)
    except unreadable as error:
        raise InputError(f"the reply is not a page of Chainabuse reports: {error}") from None
