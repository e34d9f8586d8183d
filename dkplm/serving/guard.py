"""Turns a request away before its body is parsed: for its host, its token, its type or its size."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from secrets import compare_digest
from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def json_response(value: Any, status: int = 200, headers: Any = None) -> Response:
    """In ASCII, as a text may hold half of an emoji, which UTF-8 cannot."""
    return Response(json.dumps(value, separators=(",", ":")), status, headers, "application/json")


def fault(status: int, detail: str, headers: Any = None) -> Response:
    return json_response({"detail": detail}, status, headers or _HEADERS.get(status))


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    hosts: Collection[str] | None
    """If any name were let in, a web page could reach loopback through a name of its own. None lets in any."""
    token: str
    """Empty if none is needed."""
    public: Collection[str]
    """The paths that need no token."""
    max_bytes: int

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        if self.hosts and re.sub(r":\d*$", "", headers.get("host", "")).lower() not in self.hosts:
            return fault(400, "The Host header names another machine. Use localhost.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_open = not self.token or path in self.public
        if is_open or (scheme.lower() == "bearer" and compare_digest(given.strip().encode(), self.token.encode())):
            return None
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

        await (self._refusal(scope["path"], headers) or self.app)(scope, checked, send)
