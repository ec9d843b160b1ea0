"""The API's tokens. Only their hashes are stored, in a file that is read again when it changes."""

import hashlib
import secrets
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec import Struct

from txhound.chain.clock import now_ms
from txhound.errors import InputError
from txhound.settings import Settings, resolve_secret
from txhound.state.atomic import atomic_write

FORMAT_VERSION = 1
ADMIN_NAME = "admin"
_MAX_NAME = 100


class Rights(StrEnum):
    """A reader screens and looks. An analyst also acts, and `admin` does so in anyone's name."""

    READ = "read"
    ANALYST = "analyst"
    ADMIN = "admin"


@dataclass(frozen=True)
class Caller:
    """Whose token a request has."""

    name: str
    rights: Rights


class StoredToken(Struct, frozen=True):
    """A token is 256 random bits, so a plain hash cannot be searched for it."""

    name: str
    rights: Rights
    sha256: str
    created_at_ms: int


class _TokenFile(Struct):
    format_version: int
    tokens: list[StoredToken]


def new_secret() -> str:
    return f"txh_{secrets.token_urlsafe(32)}"


class Tokens:
    """A stream's tokens: those of its file, and `api_token`."""

    def __init__(self, settings: Settings) -> None:
        default = settings.state_dir / settings.stream / "api-tokens.json"
        self.path: Path = settings.api_tokens_file or default
        self._admins: dict[str, Caller] = {}
        self._callers: dict[str, Caller] = {}
        self._read_version: tuple[int, int] | None = None
        if settings.api_token and (secret := resolve_secret("api_token", settings.api_token)):
            self.allow_everything(secret)

    def __bool__(self) -> bool:
        return bool(self._admins or self.stored())

    def allow_everything(self, secret: str) -> None:
        """Give a token every right, in this process alone."""
        self._admins[_digest(secret.encode())] = Caller(ADMIN_NAME, Rights.ADMIN)

    def caller_with(self, secret: bytes) -> Caller | None:
        """Look a token up. Its hash is what is compared, so the time taken tells nothing of it."""
        digest = _digest(secret)
        if digest in self._admins:
            return self._admins[digest]
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        if (version := (status.st_ino, status.st_mtime_ns)) != self._read_version:
            self._callers = {it.sha256: Caller(it.name, it.rights) for it in self.stored()}
            self._read_version = version
        return self._callers.get(digest)

    def stored(self) -> list[StoredToken]:
        try:
            file = msgspec.json.decode(self.path.read_bytes(), type=_TokenFile)
        except FileNotFoundError:
            return []
        except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"cannot be read as a file of tokens: {error}", self.path) from error
        if file.format_version > FORMAT_VERSION:
            raise InputError("is of a later txhound: upgrade", self.path)
        return file.tokens

    def add(self, name: str, rights: Rights) -> str:
        """Store a new token, and return it. It cannot be found out again."""
        if not (0 < len(name) <= _MAX_NAME and name.isprintable() and name == name.strip()):
            raise InputError(f"a token's name should be 1 to {_MAX_NAME} printable characters")
        secret = new_secret()
        with self._lock():
            tokens = self.stored()
            if name.casefold() in {ADMIN_NAME, *(token.name.casefold() for token in tokens)}:
                raise InputError(f"the name {name} is taken: choose another, or revoke its token")
            self._write([*tokens, StoredToken(name, rights, _digest(secret.encode()), now_ms())])
        return secret

    def revoke(self, name: str) -> None:
        with self._lock():
            tokens = self.stored()
            if not any(token.name == name for token in tokens):
                raise InputError("there is no token of that name: see `txhound tokens list`")
            self._write([token for token in tokens if token.name != name])

    def _lock(self) -> FileLock:
        return FileLock(self.path.with_name(f"{self.path.name}.lock"))

    def _write(self, tokens: list[StoredToken]) -> None:
        with atomic_write(self.path) as file:
            file.write(msgspec.json.format(msgspec.json.encode(_TokenFile(FORMAT_VERSION, tokens))))


def _digest(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()
