"""Runs Neo4j transactions that end in bounded time, whatever becomes of the server or network."""

import asyncio
import threading
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlsplit

from neo4j import READ_ACCESS, WRITE_ACCESS, AsyncGraphDatabase, NotificationMinimumSeverity
from neo4j.exceptions import AuthError, ClientError, ConfigurationError, DriverError, Neo4jError

from txhound.errors import InputError
from txhound.settings import Settings

CypherRow = dict[str, Any]
_T = TypeVar("_T")

_NO_ANSWER_SECONDS = 4
_PROBE_EVERY_SECONDS = 1
_WRITE_SECONDS = 30
_READ_SECONDS = 300
# Neo4j files these under client errors, though the same transaction may succeed next time.
_TRANSIENT_CODES = (
    "Neo.ClientError.Transaction.LockClientStopped",
    "Neo.ClientError.Transaction.Terminated",
    "Neo.ClientError.Transaction.TransactionTimedOut",
    "Neo.ClientError.Schema.EquivalentSchemaRuleAlreadyExists",
)


class GraphUnavailableError(Exception):
    """Neo4j is down, or gave a transient error. The same call may be made again."""


@dataclass(frozen=True)
class Statement:
    """A Cypher statement with its parameters."""

    cypher: str
    parameters: Mapping[str, object] = field(default_factory=dict)


class GraphConnection:
    """A blocking connection to Neo4j that never retries.

    It raises GraphUnavailableError, or InputError for settings that Neo4j refuses. The blocking
    driver has no read timeout, and waits minutes on a silent socket. The asynchronous one can be
    cancelled, so that one runs here, on a private thread.
    """

    def __init__(self, settings: Settings) -> None:
        if settings.neo4j_password is None:
            raise InputError("Neo4j needs a password: set TXHOUND_NEO4J_PASSWORD")
        if settings.neo4j_database.lower() == "system":
            raise InputError("neo4j_database cannot be system, which holds no graph")
        self._settings = settings
        try:
            # The driver would take a mistyped port for a service's name, and report an outage.
            _ = urlsplit(settings.neo4j_uri).port
            self._driver = AsyncGraphDatabase.driver(
                settings.neo4j_uri,
                auth=(settings.neo4j_username, settings.neo4j_password.get_secret_value()),
                connection_timeout=_NO_ANSWER_SECONDS,
                connection_acquisition_timeout=_NO_ANSWER_SECONDS,
                liveness_check_timeout=_PROBE_EVERY_SECONDS,
                notifications_min_severity=NotificationMinimumSeverity.OFF,
                telemetry_disabled=True,
            )
        except (ConfigurationError, ValueError) as error:
            raise InputError("neo4j_uri should be like bolt://HOST:PORT") from error
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="neo4j", daemon=True)
        self._thread.start()

    def read(self, statement: Statement) -> list[CypherRow]:
        return self._transact((statement,), READ_ACCESS, _READ_SECONDS)

    def write(self, *statements: Statement) -> list[CypherRow]:
        """Run the statements in one transaction, and return the rows of the last."""
        return self._transact(statements, WRITE_ACCESS, _WRITE_SECONDS)

    def close(self) -> None:
        if self._loop.is_closed():
            return
        with suppress(TimeoutError):
            self._wait(asyncio.wait_for(self._driver.close(), _NO_ANSWER_SECONDS))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _wait(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _transact(
        self, statements: tuple[Statement, ...], access: str, seconds: int
    ) -> list[CypherRow]:
        place = f"Neo4j at {self._settings.neo4j_uri}"
        try:
            work = self._run(statements, access, seconds)
            return self._wait(self._run_while_alive(work, seconds))
        except ClientError as error:
            code = error.code or ""
            if error.is_retryable() or code.startswith(_TRANSIENT_CODES):
                raise GraphUnavailableError(f"{place} gave up a transaction: {code}") from error
            if isinstance(error, AuthError) or ".Security." in code:
                raise InputError(
                    f"{place} refused the credentials ({code}): "
                    "check neo4j_username and neo4j_password"
                ) from error
            if code.endswith(".DatabaseNotFound"):
                name = self._settings.neo4j_database
                raise InputError(
                    f"{place} has no database {name!r}: check neo4j_database"
                ) from error
            raise
        except Neo4jError as error:
            raise GraphUnavailableError(f"{place} failed: {error.code}") from error
        except TimeoutError as error:
            raise GraphUnavailableError(f"{place} does not answer") from error
        except (DriverError, OSError) as error:
            cause = str(error).partition("\n")[0].rstrip(":")
            raise GraphUnavailableError(f"{place} cannot be reached: {cause}") from error

    async def _run_while_alive(
        self, work: Coroutine[Any, Any, list[CypherRow]], seconds: int
    ) -> list[CypherRow]:
        """Let a slow transaction go on while the server still answers on another connection."""
        task = asyncio.create_task(work)
        try:
            async with asyncio.timeout(seconds + _NO_ANSWER_SECONDS):
                while not (await asyncio.wait([task], timeout=_PROBE_EVERY_SECONDS))[0]:
                    await self._probe(task)
            return task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def _probe(self, task: asyncio.Task[list[CypherRow]]) -> None:
        try:
            await asyncio.wait_for(self._driver.verify_connectivity(), _NO_ANSWER_SECONDS)
        except (DriverError, Neo4jError, OSError):
            if not task.done():
                raise

    async def _run(
        self, statements: tuple[Statement, ...], access: str, seconds: int
    ) -> list[CypherRow]:
        database = self._settings.neo4j_database
        async with (
            self._driver.session(database=database, default_access_mode=access) as session,
            await session.begin_transaction(timeout=seconds) as transaction,
        ):
            for statement in statements:
                result = await transaction.run(statement.cypher, dict(statement.parameters))
                rows = [dict(record) async for record in result]
            return rows
