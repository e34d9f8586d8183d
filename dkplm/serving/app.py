"""The endpoints of a model's operations, their schema, the front page, and what turns a request away."""

import json
import re
from collections.abc import Awaitable, Callable, Collection
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from secrets import compare_digest
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dkplm.core.errors import excerpt
from dkplm.inference.explain.explanation import Explanation
from dkplm.serving import schemas
from dkplm.serving.batches import Batcher

ENDPOINTS: dict[str, tuple[type[schemas.Request], Any, str]] = {
    "ask": (schemas.Question, schemas.Answers, "Answer a question from the graph's facts, or say why not"),
    "predict": (schemas.Row, schemas.Prediction, "Predict for one row of the model's task"),
    "explain": (schemas.RowToExplain, Explanation, "Show the facts that the model chose for a text"),
    "extract": (schemas.Document, list[schemas.Statement], "List the facts that a text states"),
    "link": (schemas.Text, schemas.Linked, "Find the graph's entities in a text"),
    "entities": (schemas.Name, list[schemas.Entity], "Search the graph's entities by name"),
}
FAULTS = {
    400: "The Host header is not loopback's, or the body is unreadable",
    401: "The token is missing or wrong",
    413: "The body is too large",
    415: "The body is not JSON",
    422: "A field is wrong",
    503: "The queue is full",
}
PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
PUBLIC = (*PAGE, "/health")
"""These tell nothing of the model or its graph."""
_TYPE = re.compile(r"str|int|.*\[.*\]")
# An explanation brings its own styles.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def json_response(value: Any, status: int = 200, headers: Any = None) -> Response:
    """In ASCII, as a text may hold half of an emoji, which UTF-8 cannot."""
    return Response(json.dumps(value, separators=(",", ":")), status, headers, "application/json")


def fault(status: int, detail: str, headers: Any = None) -> Response:
    return json_response({"detail": detail}, status, headers or _HEADERS.get(status))


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    """Of the alternatives that a field failed, the one that went deepest is the one that was meant."""
    one = max(error.errors(), key=lambda one: len(one["loc"]))
    if one["type"] == "json_invalid":
        return fault(422, f"the request: is not JSON, at character {one['loc'][-1]} ({one['ctx']['error']}).")
    if not (place := one["loc"][1:]):
        return fault(422, "the request: is not a JSON object. Send one, as /openapi.json describes.")
    # The place also names each alternative's type.
    path = ".".join(str(part) for at, part in enumerate(place) if not at or not _TYPE.fullmatch(str(part)))
    return fault(422, f"the request, at {excerpt(path)}: {one['msg']}.")


def _operation(batcher: Batcher, name: str, kind: type[schemas.Request]) -> Callable[..., Awaitable[Response]]:
    async def endpoint(body: kind, request: Request) -> Response:  # type: ignore[valid-type]
        fields = kind.model_dump(body, exclude_defaults=True)
        return json_response(await batcher.call(name, fields, len(await request.body())))

    return endpoint


def _file(name: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = (files(__package__) / "page" / name).read_bytes()

    async def endpoint(_: Request) -> Response:
        return Response(content, 200, {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}, media_type)

    return endpoint


def _build(batcher: Batcher, offers: tuple[str, ...], has_token: bool) -> FastAPI:
    # FastAPI's own pages of documentation load scripts from the network.
    app = FastAPI(title="DKPLM", version=version("dkplm"), docs_url=None, redoc_url=None)
    shared: dict[str, Any] = {
        "responses": {status: {"model": schemas.Fault, "description": words} for status, words in FAULTS.items()},
        # This only puts the token in the schema. `App` checks it.
        "dependencies": [Depends(HTTPBearer(auto_error=False))] if has_token else [],
    }
    for name in offers:
        kind, result, summary = ENDPOINTS[name]
        route = app.post(f"/{name}", response_model=result, summary=summary, operation_id=name, **shared)
        route(_operation(batcher, name, kind))

    @app.get("/model", response_model=schemas.Description, operation_id="model", **shared)
    async def model() -> Response:
        """What the model offers, the fields of its rows, and some questions that it answers."""
        return json_response(await batcher.call("model", {}))

    @app.get("/health", operation_id="health")
    async def health() -> schemas.Health:
        """It answers however busy the model is. `loads` counts the models that were taken up."""
        return schemas.Health(status="ok", loads=batcher.model.loads, update_failed=batcher.model.update_failed)

    for path, (name, media_type) in PAGE.items():
        app.add_route(path, _file(name, media_type), include_in_schema=False)

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        missing = f"There is no such endpoint. This model offers {', '.join(f'/{name}' for name in offers)}."
        return fault(error.status_code, missing if error.detail == "Not Found" else error.detail, error.headers)

    app.exception_handler(RequestValidationError)(_invalid)
    return app


class App:
    """Refuses a request before its body is parsed: for its host, its token, its type or its size.

    With no `hosts`, any name is let in, and a web page could reach loopback through a name of its own.
    """

    def __init__(self, batcher: Batcher, hosts: Collection[str] | None, token: str, max_bytes: int) -> None:
        self.model, self.hosts, self.token, self.max_bytes = batcher.model, hosts, token, max_bytes
        # An updated model may offer other endpoints, and then has a schema of its own.
        self.offering = cache(lambda offers: _build(batcher, offers, bool(token)))

    def _route(self, path: str, headers: Headers) -> ASGIApp:
        if self.hosts and re.sub(r":\d*$", "", headers.get("host", "")).lower() not in self.hosts:
            return fault(400, "The Host header names another machine. Use localhost.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_open = not self.token or path in PUBLIC
        if is_open or (scheme.lower() == "bearer" and compare_digest(given.strip().encode(), self.token.encode())):
            return self.offering(tuple(self.model.operations.offers))
        return fault(401, "The token is missing or wrong. Send the header Authorization: Bearer TOKEN.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size, headers = 0, Headers(scope=scope)

        async def checked() -> Message:
            nonlocal size
            # Another site's page may post any other type without the browser asking us first.
            if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise HTTPException(415, "Send JSON, with the header Content-Type: application/json.")
            # A chunked body declares no length, so the bytes are counted too.
            if int(headers.get("content-length", 0)) <= self.max_bytes:
                message = await receive()
                if (size := size + len(message.get("body", b""))) <= self.max_bytes:
                    return message
            raise HTTPException(413, f"The request is larger than {self.max_bytes:,} bytes. Send less at a time.")

        await self._route(scope["path"], headers)(scope, checked, send)
