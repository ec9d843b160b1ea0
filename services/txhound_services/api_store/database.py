"""Opens the store, brings its tables up to date, and runs its transactions."""

import sqlite3
import threading
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.sql.expression import CompoundSelect, Select

from txhound.errors import InputError, short_error
from txhound.settings import Settings, resolve_secret
from txhound_services.api_store import tables
from txhound_services.kafka.outages import OutageError

_LOCK_WAIT_SECONDS = 30
_CONNECT_SECONDS = 5
_CONNECTIONS = 20
_MIGRATION_LOCK = int.from_bytes(b"txhound")
_SQLITE_PRAGMAS = "journal_mode = WAL", "synchronous = NORMAL", "mmap_size = 1073741824"


class StoreError(InputError):
    """The store is damaged, or refuses what txhound asks of it. Trying again will not help."""


def database_url(settings: Settings) -> URL:
    """Return where the store is: a PostgreSQL server, or a SQLite file."""
    if settings.api_database is None:
        return sqlite_url(settings.state_dir / settings.stream / "api.sqlite")
    text = resolve_secret("api_database", settings.api_database)
    if "://" not in text and "=" not in text:
        return sqlite_url(Path(text))
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = URL.create("")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return sqlite_url(Path(url.database or ""))
    raise InputError("api_database should be a file's path, or like postgresql://USER@HOST/NAME")


def sqlite_url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path.absolute()))


def check_server(url: URL) -> None:
    """Connect to a PostgreSQL server, and change nothing. Raises InputError if that fails."""
    engine = create_engine(url, connect_args={"connect_timeout": _CONNECT_SECONDS})
    try:
        engine.connect().close()
    except DBAPIError as error:
        raise InputError(f"PostgreSQL cannot be used: {short_error(error.orig)}") from error
    finally:
        engine.dispose()


class Database:
    """One stream's store. It raises OutageError while the database cannot be reached or written."""

    def __init__(self, url: URL, stream: str) -> None:
        self.is_embedded = url.drivername == "sqlite"
        self.name = (
            str(url.database) if self.is_embedded else f"PostgreSQL at {url.host or 'its socket'}"
        )
        self._writer, self._reader = self._engine(url), self._engine(url, "AUTOCOMMIT")
        # SQLite's own waiting is by polling, so a busy thread could keep the others out.
        self._turn = threading.Lock()
        try:
            if self.is_embedded:
                Path(self.name).parent.mkdir(parents=True, exist_ok=True)
            with self._errors(), self._writer.begin() as connection:
                self._migrate(connection, stream)
        except OSError as error:
            raise InputError(f"cannot be created: {error.strerror}", self.name) from error
        except OutageError as error:
            raise InputError(error.cause) from None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._errors(), self._reader.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Run a transaction while no other thread or process writes."""
        with self._turn, self._errors(), self._writer.begin() as connection:
            connection.execute(tables.store.update().values(changes=tables.store.c.changes))
            yield connection

    def close(self) -> None:
        self._writer.dispose()
        self._reader.dispose()

    def _engine(self, url: URL, isolation: str | None = None) -> Engine:
        wait = {"timeout": _LOCK_WAIT_SECONDS}
        engine = create_engine(
            url,
            connect_args=wait if self.is_embedded else {"connect_timeout": _CONNECT_SECONDS},
            pool_pre_ping=not self.is_embedded,
            max_overflow=_CONNECTIONS,
            hide_parameters=True,
            **({"isolation_level": isolation} if isolation else {}),
        )
        if self.is_embedded:
            event.listen(engine, "connect", _set_pragmas)
        return engine

    def _migrate(self, connection: Connection, stream: str) -> None:
        lock = f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
        connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_embedded else lock)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", f"{__package__}:migrations")
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise InputError("is of a later txhound: upgrade", self.name) from error
        owner = connection.scalar(select(tables.store.c.stream))
        if owner is None:
            row = {"stream": stream, "changes": 0, "is_built": False}
            connection.execute(tables.store.insert(), row)
        elif owner != stream:
            raise InputError(f"holds the stream {owner}: give each stream its own", self.name)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OperationalError, sqlite3.OperationalError, PoolTimeoutError) as error:
            cause = short_error(getattr(error, "orig", error))
            raise OutageError(f"the API's store, {self.name}, cannot be used: {cause}") from error
        except (DBAPIError, sqlite3.Error) as error:
            cause = (
                f"cannot be used as the API's store: {short_error(getattr(error, 'orig', error))}"
            )
            raise StoreError(cause, self.name) from error


class PreparedQuery:
    """A query for screening, which on SQLite goes straight to the driver to save time.

    Its rows are named tuples, in which a boolean may be 0 or 1.
    """

    def __init__(self, query: Select[*tuple[Any, ...]] | CompoundSelect[*tuple[Any, ...]]) -> None:
        compiled = query.compile(dialect=sqlite.dialect(paramstyle="named"))
        self._query, self._text, self._constants = query, str(compiled), compiled.params
        self._row: Any = namedtuple("Row", query.selected_columns.keys(), rename=True)  # type: ignore[misc]

    def rows(self, connection: Connection, parameters: Mapping[str, object]) -> Sequence[Any]:
        driver = connection.connection.dbapi_connection
        if not isinstance(driver, sqlite3.Connection):
            return connection.execute(self._query, parameters).all()
        rows = driver.execute(self._text, {**self._constants, **parameters})
        return list(map(self._row._make, rows))


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """Return an insert that can say what to do when the key is taken."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def put_rows(
    connection: Connection, table: Table, rows: list[dict[str, Any]], *, replace: bool = True
) -> None:
    """Insert rows. One whose key is taken replaces the columns that it has, or is left out."""
    if rows:
        insert, key = upsert(connection, table), table.primary_key.columns.keys()
        changed = {name: insert.excluded[name] for name in rows[0] if name not in key}
        if replace:
            connection.execute(insert.on_conflict_do_update(index_elements=key, set_=changed), rows)
        else:
            connection.execute(insert.on_conflict_do_nothing(), rows)


def _set_pragmas(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
