"""Keeps the label store in step with the watched addresses of the settings, and with `lists`.

A list that cannot be read keeps the labels that it had, and its outage is reported.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import httpx
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from txhound.chain.clock import HOUR_SECONDS, now_ms
from txhound.errors import InputError
from txhound.labels.changes import ImportCounts, apply_claims
from txhound.labels.label import CONFIGURED, Claim, LabelKind
from txhound.labels.lists.entries import MAX_XML_BYTES
from txhound.labels.lists.reading import ImportOptions, read_claims
from txhound.labels.store import LabelStore, store_path
from txhound.labels.watch import named_watch_claims
from txhound.setting_tables import ListSettings
from txhound.settings import Settings, load_settings, resolve_secret
from txhound.sources import http
from txhound.state.atomic import atomic_write

_DOWNLOAD_SECONDS = 300
_RETRY_MS = 300_000
_MIN_KEPT_SHARE, _MIN_SUSPICIOUS_LOSS = 0.5, 10
# A file that changed more lately than this may still be being written.
_SETTLE_MS = 1000
# A last part with no extension may be a key, which errors must not show.
_FILE_NAME = re.compile(r"[\w-]{1,100}(\.\w{1,5})+")


class ListStatus(Struct, frozen=True):
    """How the refreshes of one list have gone."""

    tried_at_ms: int = 0
    version: str = ""
    """The times and sizes of its files at that try."""
    failing_since_ms: int | None = None
    cause: str = ""


class Refresh(NamedTuple):
    """One try at one list. It has counts if it succeeded."""

    name: str
    before: ListStatus
    after: ListStatus
    counts: ImportCounts | None


class ListRefresher:
    """Imports each list when its file changes or its time comes, and prunes what has left it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._path = store_path(settings).with_name("lists.json")
        self._statuses: dict[str, ListStatus] = {}
        # Without it, every list is simply due.
        with suppress(OSError, msgspec.DecodeError):
            self._statuses = msgspec.json.decode(
                self._path.read_bytes(), type=dict[str, ListStatus]
            )
        self._watch_file = settings.watch_file
        self._is_first = bool(settings.watch_file or settings.watch_groups or self._statuses)
        """Whether the watched addresses are due, as a variable may have changed them."""
        self._statuses.setdefault(CONFIGURED, ListStatus(0, self._version(CONFIGURED)))

    @property
    def names(self) -> list[str]:
        return [CONFIGURED, *self._settings.lists]

    def due(self) -> list[str]:
        """Return the lists to refresh now. It is quick, and reads none of them."""
        return [name for name in self.names if self._is_due(name)]

    def read(self, name: str) -> Callable[[LabelStore], Refresh]:
        """Fetch a list, which may take minutes, and return the function that saves it."""
        before = self._statuses.get(name, ListStatus())
        after = ListStatus(now_ms(), self._version(name))
        try:
            claims: list[Claim] | InputError = self._claims(name)
        except InputError as error:
            claims = error
        return partial(self._save, Refresh(name, before, after, None), claims)

    def confirm(self, refresh: Refresh) -> None:
        """Record a refresh once its labels and any alert are delivered. Until then it is due."""
        self._statuses[refresh.name] = refresh.after
        self._is_first &= refresh.name != CONFIGURED
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._path) as file:
            file.write(msgspec.json.encode(self._statuses))

    def _is_due(self, name: str) -> bool:
        status = self._statuses.get(name)
        if status is None or (name == CONFIGURED and self._is_first):
            return True
        if self._version(name) != status.version:
            return all(abs(now_ms() - at_ms) > _SETTLE_MS for at_ms, _ in self._stamps(name))
        period_ms = float("inf")
        if name != CONFIGURED:
            period_ms = self._settings.lists[name].refresh_hours * HOUR_SECONDS * 1000
        period_ms = min(period_ms, _RETRY_MS) if status.failing_since_ms else period_ms
        return not 0 <= now_ms() - status.tried_at_ms < period_ms

    def _stamps(self, name: str) -> Iterator[tuple[int, int]]:
        own = self._settings.file, self._watch_file
        for path in filter(None, own if name == CONFIGURED else [self._settings.lists[name].file]):
            with suppress(OSError):
                facts = path.stat()
                yield facts.st_mtime_ns // 10**6, facts.st_size

    def _version(self, name: str) -> str:
        return str(list(self._stamps(name)))

    def _claims(self, name: str) -> list[Claim]:
        if name == CONFIGURED:
            settings = load_settings(self._settings.file) if self._settings.file else self._settings
            self._watch_file = settings.watch_file
            return named_watch_claims(settings)
        table = self._settings.lists[name]
        with tempfile.TemporaryDirectory(dir=self._settings.temp_dir) as folder:
            path = table.file or _download(table, Path(folder))
            try:
                read = read_claims(path, ImportOptions.of(table.kind, source=name))
            except InputError as error:
                raise InputError(error.cause, table.file or path.name, error.row) from error
        return list(read.claims.values())

    def _save(
        self, refresh: Refresh, claims: list[Claim] | InputError, store: LabelStore
    ) -> Refresh:
        with store.transaction():
            known = store.find(source=refresh.name)
            held = sum(not it.withdrawal and it.kind is not LabelKind.WATCH for it in known)
            if isinstance(claims, InputError):
                cause = str(claims)
            elif len(claims) < min(_MIN_KEPT_SHARE * held, held - _MIN_SUSPICIOUS_LOSS):
                cause = (
                    f"it has shrunk from {held:,} addresses to {len(claims):,}, as a download that "
                    "was cut short would. If that is right, import it by hand with --prune"
                )
            else:
                counts = apply_claims(store, known, claims, should_prune=lambda _: True)
                return refresh._replace(counts=counts)
        since_ms = refresh.before.failing_since_ms or refresh.after.tried_at_ms
        return refresh._replace(
            after=replace(refresh.after, failing_since_ms=since_ms, cause=cause)
        )


def _download(table: ListSettings, folder: Path) -> Path:
    """Save a list under the last part of its URL, since some lists are known by their name."""
    assert table.url
    with http.new_client(_DOWNLOAD_SECONDS) as client:
        # OFAC and GitHub both redirect, and the request has no header that is secret.
        client.follow_redirects = True
        try:
            request = client.build_request("GET", resolve_secret("url", table.url))
        except httpx.InvalidURL:
            raise InputError("url should be an http:// or https:// address") from None
        reply = http.exchange(client, request, max_bytes=MAX_XML_BYTES)
    if reply.status != httpx.codes.OK:
        raise InputError(f"{http.redacted(request.url)} answers HTTP {reply.status}")
    name = PurePosixPath(request.url.path).name
    path = folder / (name if _FILE_NAME.fullmatch(name) else "list")
    path.write_bytes(reply.body)
    return path
