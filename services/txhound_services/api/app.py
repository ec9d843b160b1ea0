"""The API's routes, and the console's files."""

import re
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, FastAPI, HTTPException, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from sqlalchemy import Connection, select

from txhound import __version__
from txhound.chain.addresses import parse_typed_address
from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError, printable
from txhound.settings import Settings
from txhound_services.api import casework, documents, queue
from txhound_services.api.console_page import console_files
from txhound_services.api.documents import ADDRESS_PATTERN, HASH_PATTERN
from txhound_services.api.feed import Feed
from txhound_services.api.freshness import every_as_of
from txhound_services.api.guard import Guard, RateLimit
from txhound_services.api.screening import RiskScreener
from txhound_services.api.tokens import Caller, Rights, Tokens
from txhound_services.api_store import tables
from txhound_services.api_store.database import Database, StoreError
from txhound_services.kafka.outages import OutageError

_Result = TypeVar("_Result")
_Chain = Annotated[str, Path(examples=["ethereum"])]
_Address = Annotated[str, Path(pattern=ADDRESS_PATTERN)]

_STATUS_OF_ERROR: dict[type, HTTPStatus] = {
    StoreError: HTTPStatus.SERVICE_UNAVAILABLE,
    casework.NotFoundError: HTTPStatus.NOT_FOUND,
    casework.ConflictError: HTTPStatus.CONFLICT,
    OutageError: HTTPStatus.SERVICE_UNAVAILABLE,
}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": documents.Problem} for status in (400, 401, 403, 404, 409, 413, 422, 429, 503)
}


@dataclass(frozen=True)
class _Backend:
    """What the routes work with."""

    settings: Settings
    database: Database
    feed: Feed
    screener: RiskScreener
    rate_limit: RateLimit

    def read(self, query: Callable[[Connection], object]) -> Response:
        with self.database.reading() as connection:
            return Response(msgspec.json.encode(query(connection)), media_type="application/json")

    async def look_up(self, query: Callable[[Connection], object]) -> Response:
        """Run a quick query. On SQLite it takes less time than handing it to a thread would."""
        if self.database.is_embedded:
            return self.read(query)
        return await run_in_threadpool(self.read, query)

    async def each(
        self,
        request: Request,
        items: Sequence[_Result],
        query: Callable[[Connection, _Result], object],
    ) -> Response:
        self.rate_limit.add_debt(request.state.caller, max(len(items) - 1, 0))
        return await run_in_threadpool(self.read, lambda it: [query(it, item) for item in items])


class _LookupRoute(APIRoute):
    """Hands a GET's path to its endpoint, which checks it. FastAPI's checks cost as much again."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        async def look_up(request: Request) -> Response:
            response: Response = await self.endpoint(**request.path_params)
            return response

        return look_up if self.methods == {"GET"} else super().get_route_handler()


def create_app(settings: Settings, database: Database, feed: Feed, tokens: Tokens) -> FastAPI:
    """Return the API over a store that `feed` keeps up to date."""
    rate_limit = RateLimit(settings.api_calls_per_second)
    backend = _Backend(settings, database, feed, RiskScreener(settings), rate_limit)
    app = FastAPI(
        title="txhound",
        version=__version__,
        # The pages that FastAPI makes of the schema would load their scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # Or the host's OTEL_* variables would send away which addresses are screened.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.router.routes += [*_screening_routes(backend).routes, *_queue_routes(backend).routes]
    for path, (text, media_type) in console_files().items():
        app.add_route(path, Response(text, media_type=media_type), ["GET"])  # type: ignore[arg-type]
    app.add_exception_handler(InputError, _refusal)
    app.add_exception_handler(RequestValidationError, _refusal)
    app.add_middleware(Guard, tokens=tokens, rate_limit=rate_limit)
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"token": []}]
    return app


def _screening_routes(backend: _Backend) -> APIRouter:
    router = APIRouter(
        prefix="/v1", tags=["Screening"], responses=_REFUSALS, route_class=_LookupRoute
    )
    screener = backend.screener

    @router.get("/addresses/{chain}/{address}", response_model=documents.AddressScreening)
    async def screen_address(chain: _Chain, address: _Address) -> Response:
        """An address's risk and why, its labels, exposure, open findings and score."""
        on, wanted = _known(chain), parse_typed_address(address)
        return await backend.look_up(lambda it: screener.address(it, on, wanted))

    @router.post("/addresses/{chain}", response_model=list[documents.AddressScreening])
    async def screen_addresses(
        request: Request, chain: _Chain, batch: documents.AddressBatch
    ) -> Response:
        """The same for several addresses, in their order."""
        on, wanted = _known(chain), list(map(parse_typed_address, batch.addresses))
        return await backend.each(request, wanted, lambda it, one: screener.address(it, on, one))

    @router.get("/transactions/{chain}/{hash}", response_model=documents.TransactionScreening)
    async def screen_transaction(
        chain: _Chain, hash: Annotated[str, Path(pattern=HASH_PATTERN)]
    ) -> Response:
        """The findings that cite a transaction."""
        on, wanted = _known(chain), _parse_hash(hash)
        return await backend.look_up(lambda it: screener.transaction(it, on, wanted))

    @router.post("/transactions/{chain}", response_model=list[documents.TransactionScreening])
    async def screen_transactions(
        request: Request, chain: _Chain, batch: documents.TransactionBatch
    ) -> Response:
        """The same for several transactions, in their order."""
        on, wanted = _known(chain), list(map(_parse_hash, batch.hashes))
        return await backend.each(
            request, wanted, lambda it, one: screener.transaction(it, on, one)
        )

    @router.get("/payments/{chain}/{sender}/{receiver}", response_model=documents.PaymentScreening)
    async def screen_payment(chain: _Chain, sender: _Address, receiver: _Address) -> Response:
        """Whether the receiver is accused, listed, or a look-alike of the sender's payee."""
        on, pair = _known(chain), (parse_typed_address(sender), parse_typed_address(receiver))
        return await backend.look_up(lambda it: screener.payment(it, on, *pair))

    @router.post("/payments/{chain}", response_model=list[documents.PaymentScreening])
    async def screen_payments(
        request: Request, chain: _Chain, batch: documents.PaymentBatch
    ) -> Response:
        """The same for several payments, in their order."""
        on, parse = _known(chain), parse_typed_address
        pairs = [(parse(payment.sender), parse(payment.receiver)) for payment in batch.payments]
        return await backend.each(request, pairs, lambda it, pair: screener.payment(it, on, *pair))

    return router


def _queue_routes(backend: _Backend) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Queue"], responses=_REFUSALS)
    stale_seconds = backend.settings.api_stale_seconds

    @router.get("/findings", response_model=documents.QueuePage)
    def list_findings(query: Annotated[queue.QueueQuery, Query()]) -> Response:
        """A page of the queue."""

        def page(connection: Connection) -> documents.QueuePage:
            as_of = every_as_of(connection, stale_seconds)
            return documents.QueuePage(*queue.queue_page(connection, query), as_of)

        return backend.read(page)

    @router.get("/findings/{uid}", response_model=documents.FindingDetail)
    def show_finding(uid: str) -> Response:
        """A finding with its latest alert and its history."""
        return backend.read(lambda it: casework.finding_detail(it, uid, stale_seconds))

    @router.post("/findings/{uid}/actions", response_model=documents.FindingDetail)
    def act_on_finding(request: Request, uid: str, action: documents.ActionRequest) -> Response:
        """Acknowledge, assign, comment on, resolve or reopen a finding. It needs an analyst."""
        author = _author(request.state.caller, action.author)
        with backend.database.writing() as connection:
            casework.act(connection, uid, action, author)
        backend.feed.publish_soon()
        return show_finding(uid)

    @router.get("/overview", response_model=documents.Overview)
    def show_overview() -> Response:
        """Each detector's precision by analysts' verdicts, and the values to filter by."""
        return backend.read(queue.overview)

    @router.get("/status", response_model=documents.ServerStatus)
    def show_status(request: Request) -> Response:
        """Who is calling, how fresh each chain is, and whether the queue has changed."""
        caller: Caller = request.state.caller
        return backend.read(
            lambda connection: documents.ServerStatus(
                stream=backend.settings.stream,
                source=backend.feed.source,
                caller=caller.name,
                rights=caller.rights,
                changes=connection.scalar(select(tables.store.c.changes)) or 0,
                trouble=backend.feed.trouble,
                as_of=every_as_of(connection, stale_seconds),
            )
        )

    return router


def _known(chain: str) -> Chain:
    if chain.lower() not in NETWORKS:
        raise casework.NotFoundError(f"there is no such chain. These are: {', '.join(NETWORKS)}")
    return Chain(chain.lower())


def _parse_hash(text: str) -> bytes:
    if not re.fullmatch(HASH_PATTERN, text):
        raise InputError("a transaction's hash should be 0x and 64 hexadecimal digits")
    return bytes.fromhex(text[2:])


def _author(caller: Caller, named: str | None) -> str:
    if caller.rights is Rights.READ:
        raise HTTPException(HTTPStatus.FORBIDDEN, "this token may only read")
    name = printable((named or "").strip()) or caller.name
    if name != caller.name and caller.rights is not Rights.ADMIN:
        raise HTTPException(HTTPStatus.FORBIDDEN, f"this token acts only as {caller.name}")
    return name


def _refusal(_request: Request, error: Exception) -> Response:
    """Name what was wrong, and repeat nothing that was sent."""
    detail = str(error)
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        detail = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    status = _STATUS_OF_ERROR.get(type(error), HTTPStatus.UNPROCESSABLE_ENTITY)
    return JSONResponse({"detail": printable(detail[:500])}, status)
