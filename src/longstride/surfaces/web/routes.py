"""The routes. Each takes a request apart, and hands it to a view or an action."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Mount, Route

from longstride.errors import StrideError, UsageError
from longstride.journal.store import Journal, Kind, Stream
from longstride.journal.web_events import Responded
from longstride.policy.devices import Devices
from longstride.release import VERSION
from longstride.surfaces.web import actions, evidence, live, measures, receipts, standing
from longstride.surfaces.web.guard import API, OWNER, Access
from longstride.surfaces.web.hosting import Host
from longstride.surfaces.web.replies import Fields, Refusal, as_json, shown, with_journal
from longstride.workflows import library
from longstride.workspace.place import Place

LARGEST_BODY = 2**20
LONGEST_WAIT = 600
_PATIENCE = 30
_STATIC = {path.name: path for path in (Path(__file__).parent / "static").iterdir()}
_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html", ".svg": "image/svg+xml"}
Endpoint = Callable[[Request], Awaitable[Response]]
Index = Annotated[int, Meta(ge=0, lt=2**31)]
S = TypeVar("S", bound=Struct)


class Query(Struct, frozen=True, forbid_unknown_fields=True):
    """All that any route takes."""

    kind: Kind | None = None
    workspace: actions.Name | None = None
    todo: str | None = None
    offset: Index = 0
    start: Index | None = None
    before: Index | None = None
    after: Index = 0
    block: Index | None = None
    columns: Annotated[int, Meta(ge=10, le=400)] = 100
    days: Annotated[int, Meta(ge=1, le=366)] = 30
    wait: Annotated[float, Meta(ge=0, le=LONGEST_WAIT)] = 0


class Invite(Struct, frozen=True, forbid_unknown_fields=True):
    read_only: bool = False


class Pair(Struct, frozen=True, forbid_unknown_fields=True):
    code: Annotated[str, Meta(max_length=100)]
    name: Annotated[str, Meta(max_length=1000)] = ""


_OF_WORK: dict[str, Callable[[Journal, Stream, Query], Fields]] = {
    "transcript": lambda journal, work, query: (
        evidence.transcript(journal, work, query.start)
        if query.block is None
        else evidence.whole_block(journal, work, query.block)
    ),
    "diff": lambda journal, work, query: evidence.diff(journal, work, query.todo, query.offset),
    "proof": lambda journal, work, query: evidence.proof(journal, work, query.todo),
    "todo": lambda journal, work, query: evidence.todo(journal, work, query.todo or ""),
    "log": lambda journal, work, query: evidence.log(journal, work, query.before),
    "timeline": lambda journal, work, query: measures.timeline(journal, work, query.columns),
}


class Routes:
    def __init__(self, access: Access, host: Host, pulse: live.Pulse, address: str | None) -> None:
        """`address` is where another device can reach us, if anywhere."""
        self._access, self._host, self._pulse, self._address = access, host, pulse, address

    def app(self) -> Starlette:
        api = [
            Route("/me", self._me),
            Route("/changes", self._changes),
            _read("/gates", lambda journal, query: standing.inbox(journal, query.offset)),
            _read("/work", lambda journal, it: standing.listing(journal, it.kind, it.workspace, it.offset)),
            _read("/spend", lambda journal, query: measures.spend(journal, query.days)),
            _read("/devices", lambda journal, _: {"devices": [it.fields for it in Devices(journal).paired]}),
            _read("/workflows", _workflows),
            Route("/work/{id}", self._work),
            Route("/work/{id}/events", self._events),
            *(Route(f"/work/{{id}}/{name}", _of_work(view)) for name, view in _OF_WORK.items()),
            self._write("/work", actions.Start),
            *(self._write(f"/work/{{id}}/{name}", action) for name, action in actions.OF_WORK.items()),
            self._write("/gates/{id}/answer", actions.Answer),
            self._write("/devices/{id}/revoke", actions.Revoke),
            Route("/invite", self._invite, methods=["POST"]),
            Route("/pair", self._pair, methods=["POST"]),
        ]
        routes = [Route("/", self._page), Route("/static/{name}", _file), Mount(API, routes=api)]
        errors = (Refusal, StrideError, OSError, HTTPException, ClientDisconnect, Exception)
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _refused))

    async def _page(self, request: Request) -> Response:
        return self._access.let_in(request.state.device, request, await _file(request))

    async def _me(self, request: Request) -> Response:
        device = request.state.device
        fields = device.fields | {"version": VERSION, "folder": os.getcwd(), "address": self._address}
        return self._access.let_in(device, request, as_json(fields))

    async def _work(self, request: Request) -> Response:
        id, wait = request.path_params["id"], _query(request).wait

        def read(journal: Journal, *, whole: bool) -> Fields:
            return standing.of(journal, standing.find(journal, id), whole=whole)

        if wait:
            async for _ in self._pulse.beats(self._admitted(request), wait):
                working = (await with_journal(lambda it: read(it, whole=False)))["state"] == standing.State.WORKING
                if not working or await request.is_disconnected():
                    break
            if not await self._access.device_of(request):
                raise Refusal(401, "token", "The token has been revoked.")
        return await with_journal(lambda journal: as_json(read(journal, whole=True)))

    async def _changes(self, request: Request) -> Response:
        return _streamed(live.changes(self._pulse, self._admitted(request)))

    async def _events(self, request: Request) -> Response:
        last = request.headers.get("last-event-id")
        after = _query(request, {"after": last} if last else {}).after
        work = await with_journal(lambda journal: standing.find(journal, request.path_params["id"]))
        return _streamed(live.events(self._pulse, self._admitted(request), work, after))

    async def _invite(self, request: Request) -> Response:
        """A device cannot invite others, or revoking it would not be enough. No receipt could hold the code."""
        if request.state.device.id != OWNER:
            raise Refusal(403, "owner", "A paired device cannot pair others. Run `stride serve pair`.")
        asked = await _body(request, Invite)
        code, until = await with_journal(lambda journal: Devices(journal).invite(read_only=asked.read_only))
        return as_json({"code": code, "until": until, "read_only": asked.read_only}, 201)

    async def _pair(self, request: Request) -> Response:
        try:
            asked = await _body(request, Pair, largest=4096)
            device, token = await with_journal(lambda journal: Devices(journal).redeem(asked.code, asked.name))
        except (Refusal, UsageError) as error:
            raise Refusal(401, "code", str(error)) from error
        return self._access.let_in(device, request, as_json(device.fields | {"token": token}, 201))

    def _write(self, path: str, kind: type[actions.Action]) -> Route:
        async def endpoint(request: Request) -> Response:
            action, id = await _body(request, kind), request.path_params.get("id", "")

            def write(journal: Journal) -> Response:
                def act(attempt: receipts.Attempt) -> Responded:
                    fields = action.carry_out(actions.Desk(journal, self._host, attempt, id))
                    if kind is not actions.Revoke:
                        work = standing.find(journal, fields.get("id", id))
                        fields = standing.brief(journal, work) | shown(fields, work.root)
                    return Responded(action.status, fields)

                key, route = request.headers.get("idempotency-key"), request.scope["path"]
                answer, again = receipts.once(journal, request.state.device.id, key, route, action, act)
                response = as_json(answer.body, answer.status)
                response.headers.update({"Idempotent-Replayed": "true"} if again else {})
                return response

            return await with_journal(write)

        return Route(path, endpoint, methods=["POST"])

    def _admitted(self, request: Request) -> live.Admitted:
        return lambda: self._access.device_of(request)


def _read(path: str, view: Callable[[Journal, Query], Fields]) -> Route:
    async def endpoint(request: Request) -> Response:
        query = _query(request)
        return await with_journal(lambda journal: as_json(view(journal, query)))

    return Route(path, endpoint)


def _of_work(view: Callable[[Journal, Stream, Query], Fields]) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        id, query = request.path_params["id"], _query(request)
        return await with_journal(lambda journal: as_json(view(journal, standing.find(journal, id), query)))

    return endpoint


def _workflows(journal: Journal, query: Query) -> Fields:
    place = Place.find(query.workspace)
    saved = library.saved(place, journal.home).values()
    return shown({"workflows": [{"name": it.name, "about": it.about} for it in saved]}, str(place.root))


async def _file(request: Request) -> Response:
    if not (path := _STATIC.get(request.path_params.get("name", "index.html"))):
        raise HTTPException(404)
    return Response(path.read_bytes(), media_type=_TYPES.get(path.suffix))


def _streamed(events: AsyncIterator[bytes]) -> Response:
    return StreamingResponse(events, headers={"X-Accel-Buffering": "no"}, media_type="text/event-stream")


def _query(request: Request, more: dict[str, str] | None = None) -> Query:
    try:
        return msgspec.convert({**request.query_params, **(more or {})}, Query, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(400, "invalid", f"The query is wrong: {error}.") from error


async def _body(request: Request, kind: type[S], largest: int = LARGEST_BODY) -> S:
    too_large = Refusal(413, "too_large", f"The body has more than {largest:,} bytes. Name a file for the bulk.")
    if int(request.headers.get("content-length", 0)) > largest:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_PATIENCE):
            async for chunk in request.stream():
                body += chunk
                if len(body) > largest:
                    raise too_large
        return msgspec.json.decode(body.strip() or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refusal(400, "invalid", f"The body is wrong: {error}.") from error
    except TimeoutError as error:
        raise Refusal(408, "too_slow", f"The body did not come within {_PATIENCE} seconds.") from error


async def _refused(_: Request, error: Any) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, "not_found", "There is no such route, or it takes another method.")
    if not isinstance(error, Refusal | StrideError | OSError):
        error = Refusal(500, "failed", "Longstride itself failed. The output of `stride serve` has the details.")
    refusal = Refusal.of(error)
    return as_json(refusal.body, refusal.status)
