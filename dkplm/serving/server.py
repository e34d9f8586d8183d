"""Listens on an address, under the rules for that address, until it is told to stop."""

import logging
import re
import socket
from ipaddress import ip_address

import uvicorn

from dkplm.core.errors import DkplmError
from dkplm.serving.app import App
from dkplm.serving.batches import Batcher

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 60
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")


def _in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host.lower()


def bind(host: str, port: int, token: str) -> socket.socket:
    """Takes the port before the model is loaded, so that a fault shows at once. It does not listen yet."""
    if token and not re.fullmatch(r"[!-~]+", token):
        raise DkplmError("The token has a space, or a character that is not ASCII. Use letters, digits and marks.")
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not token and not ip_address(address[0]).is_loopback:
            raise DkplmError(
                f"--host {host} can be reached from other machines, so it needs a token. "
                "Set DKPLM_TOKEN to a long random one, or give --token-file."
            )
        # asyncio turns off Nagle's algorithm, and its wait of 40 ms, only if the socket names its protocol.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise DkplmError(f"Cannot listen on {host}, port {port} ({error}). Change --host or --port.") from None
    return listener


def make_server(batcher: Batcher, host: str, address: str, token: str, max_bytes: int) -> uvicorn.Server:
    """`address` is the one that `host` stood for."""
    hosts = {*LOOPBACK_NAMES, _in_url(host), _in_url(address)} if ip_address(address).is_loopback else None
    config = uvicorn.Config(
        App(batcher, hosts, token, max_bytes),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    return uvicorn.Server(config)


def serve(batcher: Batcher, listener: socket.socket, host: str, token: str, max_bytes: int) -> None:
    """On SIGTERM or SIGINT, uvicorn answers the requests that have begun, and then raises the signal again."""
    address, port, *_ = listener.getsockname()
    server = make_server(batcher, host, address, token, max_bytes)
    listener.listen(server.config.backlog)
    offers = ", ".join(f"/{name}" for name in batcher.model.operations.offers)
    logger.info("Serving %s at http://%s:%d", offers, _in_url(address), port)
    server.run([listener])
